//! Resizes RGB images so that a pixel is the mean of the area that it covers, to within a level.
//!
//! The box filter of `fast_image_resize` counts a partly covered pixel wholly or not at all.

use std::ops::Range;

use super::{
    Size,
    changes::Changes,
    lanes::{LANES, LaneSimd, Lanes, Portable},
};

/// The old pixels under new pixel `pixel`: the first, and the share of each in 32768ths.
fn coverage(pixel: usize, from: usize, to: usize) -> (usize, Vec<i16>) {
    // Along a side of from x to units, an old pixel is `to` long and a new one `from`.
    let (start, end) = (pixel * from, (pixel + 1) * from);
    // Rounding the edges, not the shares, keeps their sum whole.
    let edge = |old: usize| (((old * to).clamp(start, end) - start) << 15) / from;
    let shares = (start / to..end.div_ceil(to)).map(|old| (edge(old + 1) - edge(old)).min(0x7fff) as i16);
    (start / to, shares.collect())
}

#[inline(always)]
fn vectors_over(bytes: Range<usize>) -> Range<usize> {
    bytes.start / LANES..bytes.end.div_ceil(LANES)
}

/// Each new row is first mixed from old rows. Then every pixel of that line is mixed with those on its right, which
/// takes whole vectors where picking the inputs would not, and the results at which a new pixel starts are kept.
pub struct Resizer {
    rows: Vec<(usize, Vec<i16>)>,
    old_row_bytes: usize,
    changes: Changes,
    /// To widen an image, each pixel is repeated this many times and the result is narrowed.
    repeats: usize,
    /// Where each new pixel starts in the line.
    starts: Vec<usize>,
    /// For each vector of the line, the shares of the pixels 0, 1, .. `taps - 1` further right.
    column_shares: Vec<Lanes>,
    taps: usize,
    line: Vec<i16>,
    mixed: Vec<[u8; LANES]>,
}

impl Resizer {
    pub fn new(from: Size, to: Size) -> Self {
        let repeats = to.width.div_ceil(from.width);
        let width = from.width * repeats;
        let columns: Vec<_> = (0..to.width).map(|x| coverage(x, width, to.width)).collect();
        let taps = columns.iter().map(|(_, shares)| shares.len()).max().unwrap_or(1);
        let vectors = (3 * width).div_ceil(LANES);
        let mut column_shares = vec![[0; LANES]; vectors * taps];
        for (first, shares) in &columns {
            for (tap, &share) in shares.iter().enumerate() {
                (3 * first..3 * first + 3).for_each(|at| column_shares[at / LANES * taps + tap][at % LANES] = share);
            }
        }
        Self {
            rows: (0..to.height).map(|y| coverage(y, from.height, to.height)).collect(),
            old_row_bytes: 3 * from.width,
            changes: Changes::new(from.height, 3 * from.width),
            repeats,
            starts: columns.iter().map(|(first, _)| 3 * first).collect(),
            column_shares,
            taps,
            line: vec![0; vectors * LANES + 3 * taps],
            mixed: vec![[0; LANES]; vectors + 1],
        }
    }

    /// `frame` must be as the last call left it, and black at first: only what has changed is written.
    pub fn resize(&mut self, image: &[u8], frame: &mut [u8]) {
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = super::lanes::Avx2::detect() {
            #[target_feature(enable = "avx2")]
            fn with_avx2(resizer: &mut Resizer, simd: impl LaneSimd, image: &[u8], frame: &mut [u8]) {
                resizer.resize_with(simd, image, frame);
            }
            // SAFETY: AVX2 has been detected.
            return unsafe { with_avx2(self, simd, image, frame) };
        }
        self.resize_with(Portable, image, frame);
    }

    #[inline(always)]
    fn resize_with(&mut self, simd: impl LaneSimd, image: &[u8], frame: &mut [u8]) {
        self.changes.compare(image);
        for (y, row) in frame.chunks_exact_mut(3 * self.starts.len()).enumerate() {
            let (first, shares) = &self.rows[y];
            let Some(changed) = self.changes.within(*first..first + shares.len()) else { continue };
            let pixels = self.pixels_over(changed);
            let bytes = self.starts[pixels.start]..self.starts[pixels.end - 1] + 3;
            self.mix_rows(simd, image, y, vectors_over(bytes.start..self.old_row_bytes.min(bytes.end + 3 * self.taps)));
            self.repeat_pixels();
            self.mix_columns(simd, vectors_over(bytes));
            self.pick(row, pixels);
        }
    }

    /// The new pixels of a row that may depend on these bytes of an old one.
    #[inline(always)]
    fn pixels_over(&self, bytes: Range<usize>) -> Range<usize> {
        if self.repeats > 1 {
            return 0..self.starts.len();
        }
        let first = self.starts.partition_point(|start| start + 3 * self.taps <= bytes.start);
        first..self.starts.partition_point(|&start| start < bytes.end)
    }

    /// What a vector reads beyond the end of a row gets no share later.
    #[inline(always)]
    fn mix_rows(&mut self, simd: impl LaneSimd, image: &[u8], y: usize, vectors: Range<usize>) {
        let (first, shares) = &self.rows[y];
        let line = &mut self.line.as_chunks_mut().0[vectors.clone()];
        for (tap, &share) in shares.iter().enumerate() {
            let (whole, rest) = image[(first + tap) * self.old_row_bytes + vectors.start * LANES..].as_chunks();
            let weigh = |sums: &mut Lanes, levels| {
                let earlier = if tap == 0 { [0; LANES] } else { *sums };
                *sums = simd.add_weighted(earlier, simd.widen(levels), [share; LANES]);
            };
            for (sums, &levels) in line.iter_mut().zip(whole) {
                weigh(sums, levels);
            }
            if let Some(sums) = line.get_mut(whole.len()) {
                let mut padded = [0; LANES];
                padded[..rest.len()].copy_from_slice(rest);
                weigh(sums, padded);
            }
        }
    }

    #[inline(always)]
    fn repeat_pixels(&mut self) {
        if self.repeats > 1 {
            let pixels = self.line.as_chunks_mut::<3>().0;
            for x in (0..self.old_row_bytes / 3).rev() {
                let pixel = pixels[x];
                pixels[x * self.repeats..][..self.repeats].fill(pixel);
            }
        }
    }

    #[inline(always)]
    fn mix_columns(&mut self, simd: impl LaneSimd, vectors: Range<usize>) {
        let line = &self.line[..];
        for (mixed, vector) in self.mixed[vectors.clone()].iter_mut().zip(vectors) {
            let shares = &self.column_shares[vector * self.taps..][..self.taps];
            // Half a level, for rounding.
            let mut sums = [64; LANES];
            for (tap, &shares) in shares.iter().enumerate() {
                let values = line[vector * LANES + 3 * tap..].first_chunk().expect("the line is padded");
                sums = simd.add_weighted(sums, *values, shares);
            }
            *mixed = simd.narrow(sums);
        }
    }

    /// Four bytes move faster than three, and the next pixel overwrites the fourth.
    #[inline(always)]
    fn pick(&self, row: &mut [u8], pixels: Range<usize>) {
        let (mixed, last) = (self.mixed.as_flattened(), pixels.end - 1);
        for (&start, x) in self.starts[pixels.start..last].iter().zip(pixels) {
            row[3 * x..3 * x + 4].copy_from_slice(&mixed[start..start + 4]);
        }
        row[3 * last..][..3].copy_from_slice(&mixed[self.starts[last]..][..3]);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rand::{Rng, SeedableRng};

    use super::*;

    fn exact_mean(image: &[u8], from: Size, to: Size, at: usize) -> f64 {
        let (y, x, channel) = (at / 3 / to.width, at / 3 % to.width, at % 3);
        let share = |new: usize, old: usize, from: usize, to: usize| {
            let scale = from as f64 / to as f64;
            (((new + 1) as f64 * scale).min((old + 1) as f64) - (new as f64 * scale).max(old as f64)).max(0.0) / scale
        };
        let weighted = |pixel: usize| {
            let down = share(y, pixel / from.width, from.height, to.height);
            down * share(x, pixel % from.width, from.width, to.width) * f64::from(image[3 * pixel + channel])
        };
        (0..from.pixels()).map(weighted).sum()
    }

    fn sizes() -> impl Strategy<Value = Size> {
        (1..12usize, 1..50usize).prop_map(|(height, width)| Size { height, width })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(0), ..Default::default() })]

        #[test]
        fn a_pixel_is_the_mean_of_its_area_on_every_cpu(from in sizes(), to in sizes(), seed: u64) {
            let mut image = vec![0; 3 * from.pixels()];
            let mut rng = cil_core::seed::Generator::seed_from_u64(seed);
            rng.fill_bytes(&mut image);
            let (mut frame, mut portable) = (vec![0; 3 * to.pixels()], vec![0; 3 * to.pixels()]);
            let mut resizer = Resizer::new(from, to);
            resizer.resize(&image, &mut frame);
            // The second image differs in two places.
            for _ in 0..2 {
                image[rng.next_u32() as usize % (3 * from.pixels())] ^= 128;
            }
            resizer.resize(&image, &mut frame);
            Resizer::new(from, to).resize_with(Portable, &image, &mut portable);
            prop_assert_eq!(&frame, &portable);
            for (at, &level) in frame.iter().enumerate() {
                prop_assert!((f64::from(level) - exact_mean(&image, from, to, at)).abs() < 0.75);
            }
        }
    }

    #[test]
    fn flat_colors_stay_as_they_are() {
        let (from, to) = (Size { height: 400, width: 600 }, Size { height: 21, width: 32 });
        let (mut resizer, mut frame) = (Resizer::new(from, to), vec![0; 3 * to.pixels()]);
        for level in [0, 1, 100, 254, 255] {
            resizer.resize(&vec![level; 3 * from.pixels()], &mut frame);
            assert!(frame.iter().all(|&found| found == level));
        }
    }
}
