//! An unroll's `packed` column: where each part ends, as a `u32`, then the parts. An image is a frame and its bases.

use std::ops::Range;

use bytes::Bytes;
use cil_core::{End, Layout, Unroll, values};

use crate::{Codec, Damaged, image::verify};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Frame = 0,
    Bases = 1,
}

impl Part {
    /// Before compression.
    pub fn bytes(self, layout: &Layout) -> usize {
        match self {
            Self::Frame => layout.frame_bytes(),
            Self::Bases => layout.basis_bytes(),
        }
    }
}

/// The order of an unroll's images: the observations that no earlier unroll held, then the true last frames.
#[derive(Clone, Copy)]
pub struct Rows {
    envs: usize,
    first: usize,
    last: usize,
}

impl Rows {
    pub fn new(layout: &Layout, fresh: bool) -> Self {
        Self { envs: layout.envs, first: usize::from(!fresh), last: layout.steps }
    }

    /// The image of one environment's observation `row`, which is 0 only in a fresh unroll.
    pub fn observation(self, row: usize, env: usize) -> usize {
        (row - self.first) * self.envs + env
    }

    /// The image of the truncation that follows those in `ends`.
    pub fn last_frame_after(self, ends: &[u8]) -> usize {
        self.observation(self.last + 1, 0) + ends.iter().filter(|&&end| end == End::Truncated as u8).count()
    }

    /// Of an unroll with these `ends`.
    pub fn images(self, ends: &[u8]) -> usize {
        self.last_frame_after(ends)
    }
}

/// `unroll` with its new frames and bases compressed, each on its own.
pub fn pack(unroll: &Unroll) -> Unroll {
    let (layout, columns) = (unroll.layout(), unroll.columns());
    let rows = Rows::new(&layout, unroll.is_fresh());
    let (images, known) = (rows.images(&columns.ends), rows.first * layout.envs);
    let (frame, basis) = (layout.frame_bytes(), layout.basis_bytes());
    let history = (layout.stack - 1) * layout.envs;
    let frames = columns.frames[(history + known) * frame..].chunks(frame).chain(columns.last_frames.chunks(frame));
    let mut bases = columns.bases[known * basis..].chunks(basis.max(1)).chain(columns.last_bases.chunks(basis.max(1)));

    let mut codec = Codec::new(&layout);
    let mut out = Vec::with_capacity(images * (8 + layout.image_bytes()));
    out.resize(8 * images, 0);
    for (image, frame) in frames.enumerate() {
        codec.compress_frame(frame, &mut out);
        let middle = out.len();
        codec.compress_bases(bases.next().unwrap_or_default(), &mut out);
        let ends = [middle, out.len()].map(|end| (end as u32).to_le_bytes());
        out[8 * image..][..8].copy_from_slice(ends.as_flattened());
    }
    unroll.clone().into_packed(Bytes::from(out))
}

/// A `packed` column that should hold `images` images.
#[derive(Clone, Copy)]
pub struct Packed<'a> {
    pub column: &'a [u8],
    pub images: usize,
}

impl<'a> Packed<'a> {
    /// Still compressed. `None` if the column does not hold it.
    pub fn get(self, image: usize, part: Part) -> Option<&'a [u8]> {
        self.column.get(self.range(image, part)?)
    }

    fn range(self, image: usize, part: Part) -> Option<Range<usize>> {
        let ends = self.column.get(..8 * self.images)?;
        let end = |index: usize| values::<u32>(ends.get(4 * index..)?).next().map(|end| end as usize);
        let index = 2 * image + part as usize;
        Some(index.checked_sub(1).map_or(Some(ends.len()), end)?..end(index)?)
    }

    /// Checks every part's place and checksum.
    pub fn verify(self, layout: &Layout) -> Result<(), Damaged> {
        const MISPLACED: Damaged = Damaged("their index does not fit the unroll");
        let last = self.range(self.images.saturating_sub(1), Part::Bases);
        last.filter(|last| last.end == self.column.len()).ok_or(MISPLACED)?;
        for image in 0..self.images {
            for part in [Part::Frame, Part::Bases] {
                verify(self.get(image, part).ok_or(MISPLACED)?, part.bytes(layout))?;
            }
        }
        Ok(())
    }
}
