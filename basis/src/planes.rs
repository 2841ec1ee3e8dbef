//! An observation regrouped so that each color of each patch is contiguous.

use std::ops::Range;

use cil_core::{BasisSpec, FrameShape, Neighborhood};

use crate::blocks::{BLOCK, BlockSimd};
use crate::buffer::Buffer;

/// Short patch rows are copied as this many bytes.
const COPY: usize = 32;
const _: () = assert!(COPY <= 3 * BLOCK, "the slack must hold the excess of a copy");

/// How a frame is cut into patches.
#[derive(Clone, Copy)]
pub struct Grid {
    frame: FrameShape,
    /// A patch, less the padding that would be zero in all of them.
    patch: FrameShape,
    pub rows: usize,
    pub cols: usize,
    pub global: bool,
}

impl Grid {
    pub fn new(spec: &BasisSpec) -> Self {
        let FrameShape { height, width } = spec.frame;
        Self {
            frame: spec.frame,
            patch: FrameShape { height: spec.patch.min(height), width: spec.patch.min(width) },
            rows: height.div_ceil(spec.patch),
            cols: width.div_ceil(spec.patch),
            global: spec.neighborhood == Neighborhood::Global,
        }
    }

    pub fn patch_pixels(&self) -> usize {
        self.patch.height * self.patch.width
    }

    /// The pixels in one row of patches.
    pub fn strip_pixels(&self) -> usize {
        self.cols * self.patch_pixels()
    }

    pub fn pixels(&self) -> usize {
        self.rows * self.strip_pixels()
    }

    /// The part of a plane that a basis serves.
    pub fn served_by(&self, basis: usize) -> Range<usize> {
        if self.global { 0..self.pixels() } else { basis * self.patch_pixels()..(basis + 1) * self.patch_pixels() }
    }
}

/// One plane `[rows, cols, pixels of a patch]` for each color of each frame.
pub struct Planes {
    grid: Grid,
    /// One frame in patch order, its colors still interleaved.
    staged: Buffer<u8>,
    values: Buffer<i16>,
    stride: usize,
}

impl Planes {
    pub fn new(grid: Grid, stack: usize) -> Self {
        let stride = grid.pixels().next_multiple_of(BLOCK) + BLOCK;
        Self { grid, staged: Buffer::zeros(3 * stride), values: Buffer::zeros(3 * stack * stride), stride }
    }

    /// The planes of the frames that are summed over a neighborhood.
    #[inline(always)]
    pub fn older<const D: usize>(&self) -> [&[i16]; D] {
        split(&self.values, self.stride)
    }

    /// The planes of the layer's input.
    #[inline(always)]
    pub fn newer<const D: usize>(&self) -> [&[i16]; D] {
        split(&self.values[self.values.len() - D * self.stride..], self.stride)
    }

    #[inline(always)]
    pub fn load(&mut self, simd: impl BlockSimd, observation: &[u8]) {
        let stride = self.stride;
        let frames = observation.chunks_exact(self.grid.frame.bytes());
        for (frame, planes) in frames.zip(self.values.chunks_exact_mut(3 * stride)) {
            stage(simd, &self.grid, frame, &mut self.staged);
            let (red, rest) = planes.as_chunks_mut().0.split_at_mut(stride / BLOCK);
            let (green, blue) = rest.split_at_mut(stride / BLOCK);
            for (((pixels, red), green), blue) in self.staged.as_chunks().0.iter().zip(red).zip(green).zip(blue) {
                [*red, *green, *blue] = simd.split_colors(pixels);
            }
        }
    }
}

/// The first `D` runs of `stride` values.
#[inline(always)]
pub fn split<T, const D: usize>(values: &[T], stride: usize) -> [&[T]; D] {
    let mut planes = [values; D];
    for (index, plane) in planes.iter_mut().enumerate() {
        *plane = &values[index * stride..][..stride];
    }
    planes
}

/// Copies a frame into patch order, with zeros beyond its bottom and right edges.
#[inline(always)]
fn stage(simd: impl BlockSimd, grid: &Grid, frame: &[u8], staged: &mut [u8]) {
    let (line, full) = (3 * grid.frame.width, 3 * grid.patch.width);
    let patch = grid.patch.bytes();
    for row in 0..grid.rows {
        let top = row * grid.patch.height;
        let height = grid.patch.height.min(grid.frame.height - top);
        for col in 0..grid.cols {
            let width = full.min(line - col * full);
            let (from, to) = (&frame[top * line + col * full..], &mut staged[(row * grid.cols + col) * patch..]);
            let last = height - 1;
            if width <= COPY && last * line + COPY <= from.len() && last * full + COPY <= to.len() {
                // A fixed-size copy is far cheaper than an exact one, and the next row overwrites its excess.
                for y in 0..height {
                    // The hardware does not foresee this order of reads.
                    simd.prefetch(from.as_ptr().wrapping_add((y + height) * line));
                    // SAFETY: the last row's copy was just checked to fit both slices, and the others come earlier.
                    unsafe { from.as_ptr().add(y * line).copy_to_nonoverlapping(to.as_mut_ptr().add(y * full), COPY) };
                }
            } else {
                for y in 0..height {
                    to[y * full..][..width].copy_from_slice(&from[y * line..][..width]);
                }
            }
            if width < full {
                to[..patch].chunks_exact_mut(full).for_each(|row| row[width..].fill(0));
            }
            if height < grid.patch.height {
                to[height * full..patch].fill(0);
            }
        }
    }
}
