//! Asking for memory before it is needed. A batch's images outgrow the caches, and the products leave the bus idle.

use std::collections::VecDeque;
use std::ops::Range;

const LINE_BYTES: usize = 64;

/// Only a hint, so the memory need not be valid.
#[inline(always)]
fn request(address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch has no effect that a program can see.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(std::ptr::without_provenance(address));
    }
}

fn addresses(values: &[f32]) -> Range<usize> {
    values.as_ptr().addr()..values.as_ptr_range().end.addr()
}

#[inline(always)]
pub fn prefetch(values: &[f32]) {
    addresses(values).step_by(LINE_BYTES).for_each(request);
}

/// Memory that is wanted soon, to be asked for a little at a time.
#[derive(Default)]
pub struct Wanted(VecDeque<Range<usize>>);

impl Wanted {
    /// Drops what has been waiting for too long to be of use.
    pub fn push(&mut self, values: &[f32]) {
        self.0.drain(..self.0.len().saturating_sub(1));
        self.0.push_back(addresses(values));
    }

    #[inline(always)]
    pub fn advance(&mut self, lines: usize) {
        let Some(next) = self.0.front_mut() else { return };
        (0..lines).for_each(|line| request(next.start + line * LINE_BYTES));
        next.start += lines * LINE_BYTES;
        if next.start >= next.end {
            self.0.pop_front();
        }
    }
}
