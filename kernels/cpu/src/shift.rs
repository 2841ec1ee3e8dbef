//! Moves each image of a batch by a few pixels, and repeats its edge into the gap.

/// Images `[B, height, width, channels]` and their `offsets` `[B, 2]`: pixel (y, x) of a result shows pixel
/// (y + dy, x + dx), or the nearest that exists.
#[derive(Clone, Copy)]
pub struct Shift<'a> {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
    pub offsets: &'a [i64],
}

impl Shift<'_> {
    /// Overwrites `out`.
    pub fn forward(&self, images: &[f32], out: &mut [f32]) {
        self.for_each_run(images.len(), |from, to, count| out[to..][..count].copy_from_slice(&images[from..][..count]));
    }

    /// Overwrites `grad_images`.
    pub fn backward(&self, grad_out: &[f32], grad_images: &mut [f32]) {
        grad_images.fill(0.0);
        self.for_each_run(grad_out.len(), |from, to, count| {
            grad_images[from..][..count].iter_mut().zip(&grad_out[to..]).for_each(|(sum, part)| *sum += part);
        });
    }

    /// Calls `visit` with the start in the images, the start in the result, and the length of each run of values.
    fn for_each_run(&self, length: usize, mut visit: impl FnMut(usize, usize, usize)) {
        let Self { height, width, channels, offsets } = *self;
        assert_eq!(
            length * 2,
            offsets.len() * height * width * channels,
            "images must be [B, height, width, channels]"
        );
        let moved = |at: usize, by: i64, side: usize| at.saturating_add_signed(by as isize).min(side - 1);
        for (image, &[dy, dx]) in offsets.as_chunks().0.iter().enumerate() {
            // The columns whose source is inside the image.
            let inside = moved(0, -dx, width + 1)..moved(width, -dx, width + 1);
            for y in 0..height {
                let [from, to] = [moved(y, dy, height), y].map(|row| (image * height + row) * width);
                let mut run =
                    |x, count| visit((from + moved(x, dx, width)) * channels, (to + x) * channels, count * channels);
                (0..inside.start).chain(inside.end..width).for_each(|x| run(x, 1));
                run(inside.start, inside.len());
            }
        }
    }
}
