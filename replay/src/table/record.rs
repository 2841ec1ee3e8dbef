//! What a table keeps of one unroll, as one run of bytes that is the same in memory and on disk.

use bytes::Bytes;
use cil_codec::{Packed, Part, Rows};
use cil_core::{End, Layout, Unroll, values};

use super::arena::Arena;

/// The rollout and group of an unroll. Tables hold unrolls in this order.
pub type Key = (u64, usize);

/// The rollout as a `u64`, the group as a `u32` and whether the unroll is fresh.
const HEAD: usize = 13;

/// After the head come the columns `ends`, `rewards`, `actions` and `packed`.
pub struct Record {
    bytes: Bytes,
}

impl Record {
    pub fn new(unroll: &Unroll, arena: &mut Arena) -> Self {
        let (ticket, columns) = (unroll.ticket(), unroll.columns());
        let (rollout, group) = (ticket.rollout.to_le_bytes(), (ticket.group as u32).to_le_bytes());
        let parts: [&[u8]; _] =
            [&rollout, &group, &columns.fresh, &columns.ends, &columns.rewards, &columns.actions, &columns.packed];
        Self { bytes: arena.store(&parts) }
    }

    /// `None` if `bytes` cannot be a record of this layout.
    pub fn from_bytes(bytes: Bytes, layout: &Layout) -> Option<Self> {
        (bytes.len() >= packed_start(layout)).then_some(Self { bytes })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn value<T: bytemuck::Pod>(&self, at: usize) -> T {
        bytemuck::pod_read_unaligned(&self.bytes[at..at + size_of::<T>()])
    }

    pub fn key(&self) -> Key {
        (self.value(0), self.value::<u32>(8) as usize)
    }

    pub fn is_fresh(&self) -> bool {
        self.bytes[HEAD - 1] == 1
    }

    pub fn rows(&self, layout: &Layout) -> Rows {
        Rows::new(layout, self.is_fresh())
    }

    /// The ends of the steps before step `index` of `[T, E]`.
    pub fn ends_before(&self, index: usize) -> &[u8] {
        &self.bytes[HEAD..HEAD + index]
    }

    pub fn end(&self, index: usize) -> End {
        match self.bytes[HEAD + index] {
            0 => End::Continues,
            2 => End::Truncated,
            _ => End::Terminated,
        }
    }

    pub fn reward(&self, layout: &Layout, index: usize) -> f32 {
        self.value(HEAD + layout.transitions() + 4 * index)
    }

    pub fn action(&self, layout: &Layout, index: usize) -> impl Iterator<Item = f32> {
        let width = layout.env.actions.width();
        values(&self.bytes[HEAD + 5 * layout.transitions() + 4 * width * index..]).take(width)
    }

    fn packed(&self, layout: &Layout) -> Packed<'_> {
        let images = self.rows(layout).images(self.ends_before(layout.transitions()));
        Packed { column: &self.bytes[packed_start(layout)..], images }
    }

    /// Shares the record's memory.
    pub fn image(&self, layout: &Layout, image: usize, part: Part) -> Option<Bytes> {
        self.packed(layout).get(image, part).map(|compressed| self.bytes.slice_ref(compressed))
    }
}

fn packed_start(layout: &Layout) -> usize {
    HEAD + layout.transitions() * (5 + 4 * layout.env.actions.width())
}
