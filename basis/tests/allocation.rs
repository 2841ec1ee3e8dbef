//! A kernel allocates only when it is made.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use cil_basis::BasisKernel;
use cil_core::{BasisSpec, Fold, FrameShape, Neighborhood};

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every request goes unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the pointer came from `System.alloc` with this layout.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn computing_does_not_allocate_even_on_a_new_thread() {
    for (side, neighborhood) in [(14, Neighborhood::Global), (96, Neighborhood::Global), (84, Neighborhood::Local(5))] {
        let frame = FrameShape { height: side, width: side };
        let spec =
            BasisSpec { basis: cil_core::Basis::Svd, frame, stack: 3, patch: 8, neighborhood, fold: Fold::Signed };
        let frames: Vec<u8> = (0..4 * spec.stack * frame.bytes()).map(|at| (at * at % 251) as u8).collect();
        let (mut kernel, mut bases) = (BasisKernel::new(spec).unwrap(), vec![0; 4 * spec.values()]);
        let allocations = std::thread::spawn(move || {
            let before = ALLOCATIONS.get();
            kernel.compute(&frames, &mut bases);
            ALLOCATIONS.get() - before
        });
        assert_eq!(allocations.join().unwrap(), 0);
    }
}
