//! Turns an environment's image into a frame: RGB, channels last, at the run's size.
//!
//! This is a library of its own, with no dependencies, which `python/cil_rl/host/frames.py` loads into the child. There
//! it reads an image where it was drawn and while it is in the core's cache, and only the small frame is copied.

mod changes;
mod lanes;
mod resize;

use std::slice;

use resize::Resizer;

#[derive(Clone, Copy, Debug, PartialEq)]
struct Size {
    height: usize,
    width: usize,
}

impl Size {
    fn pixels(self) -> usize {
        self.height * self.width
    }
}

/// Keeps one frame up to date.
pub struct Converter {
    from: Size,
    to: Size,
    /// Gray, RGB or RGBA. Alpha is dropped.
    channels: usize,
    channels_first: bool,
    rgb: Vec<[u8; 3]>,
    resizer: Option<Resizer>,
}

impl Converter {
    pub fn convert(&mut self, image: &[u8], frame: &mut [u8]) {
        let is_rgb = self.channels == 3 && !self.channels_first;
        if !is_rgb {
            self.unpack(image);
        }
        let rgb = if is_rgb { image } else { self.rgb.as_flattened() };
        match &mut self.resizer {
            Some(resizer) => resizer.resize(rgb, frame),
            None => frame.copy_from_slice(rgb),
        }
    }

    fn unpack(&mut self, image: &[u8]) {
        let pixels = self.rgb.iter_mut();
        if self.channels == 1 {
            pixels.zip(image).for_each(|(pixel, &gray)| *pixel = [gray; 3]);
        } else if self.channels_first {
            let [reds, greens, blues] = [0, 1, 2].map(|plane| &image[plane * self.from.pixels()..]);
            pixels.zip(reds).zip(greens).zip(blues).for_each(|(((pixel, &r), &g), &b)| *pixel = [r, g, b]);
        } else {
            pixels.zip(image.as_chunks().0).for_each(|(pixel, &[r, g, b, _])| *pixel = [r, g, b]);
        }
    }
}

/// It lasts as long as the child. No side may be zero.
#[unsafe(no_mangle)]
pub extern "C" fn new_converter(
    height: usize,
    width: usize,
    channels: usize,
    channels_first: usize,
    frame_height: usize,
    frame_width: usize,
) -> Box<Converter> {
    let (from, to) = (Size { height, width }, Size { height: frame_height, width: frame_width });
    let (rgb, resizer) = (vec![[0; 3]; from.pixels()], (from != to).then(|| Resizer::new(from, to)));
    Box::new(Converter { from, to, channels, channels_first: channels_first != 0, rgb, resizer })
}

/// # Safety
/// `image` and `frame` are separate, contiguous and of the sizes that the converter was made for.
/// `frame` is always the same, starts out black, and is written by nobody else.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn convert(converter: &mut Converter, image: *const u8, frame: *mut u8) {
    let (image_bytes, frame_bytes) = (converter.from.pixels() * converter.channels, converter.to.pixels() * 3);
    // SAFETY: the caller's promise.
    unsafe {
        converter.convert(slice::from_raw_parts(image, image_bytes), slice::from_raw_parts_mut(frame, frame_bytes))
    }
}
