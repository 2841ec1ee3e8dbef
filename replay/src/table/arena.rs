//! Memory for records. They leave in about the order they came, so they are laid end to end in slabs, and a slab is
//! freed with its last record. Nothing fragments, and huge pages make a table that is still filling cheap to extend.

use bytes::{Bytes, BytesMut};

/// The newest and the oldest slab are partly unused.
const SLABS_PER_BUDGET: usize = 64;
const MAX_SLAB_BYTES: usize = 64 << 20;
/// A record that does not fit wastes the rest of a slab, so one that is over this share of a slab is kept apart.
const MIN_RECORDS_PER_SLAB: usize = 16;

pub struct Arena {
    slab_bytes: usize,
    unused: BytesMut,
}

impl Arena {
    pub fn new(budget: usize) -> Self {
        Self { slab_bytes: (budget / SLABS_PER_BUDGET).min(MAX_SLAB_BYTES), unused: BytesMut::new() }
    }

    /// A copy of `parts`, end to end.
    pub fn store(&mut self, parts: &[&[u8]]) -> Bytes {
        let bytes: usize = parts.iter().map(|part| part.len()).sum();
        if bytes > self.slab_bytes / MIN_RECORDS_PER_SLAB {
            return parts.concat().into();
        }
        if bytes > self.unused.capacity() {
            self.unused = BytesMut::with_capacity(self.slab_bytes);
            ask_for_huge_pages(&mut self.unused);
        }
        parts.iter().for_each(|part| self.unused.extend_from_slice(part));
        self.unused.split().freeze()
    }
}

fn ask_for_huge_pages(slab: &mut BytesMut) {
    const HUGE_PAGE: usize = 2 << 20;
    let memory = slab.spare_capacity_mut();
    let start = memory.as_ptr().align_offset(HUGE_PAGE);
    let aligned = memory.get_mut(start..).unwrap_or_default();
    #[cfg(target_os = "linux")]
    // SAFETY: the range is within the slab, and the advice does not change its contents. A refusal costs only speed.
    unsafe {
        libc::madvise(aligned.as_mut_ptr().cast(), aligned.len() / HUGE_PAGE * HUGE_PAGE, libc::MADV_HUGEPAGE)
    };
}
