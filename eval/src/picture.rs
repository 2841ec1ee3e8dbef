//! An RGB image to draw on.

use std::convert::Infallible;

use anyhow::Result;
use embedded_graphics::{pixelcolor::Rgb888, prelude::*};

#[derive(Clone, Debug, PartialEq)]
pub struct Picture {
    pub width: usize,
    pub height: usize,
    pub pixels: Vec<[u8; 3]>,
}

impl Picture {
    pub fn new(width: usize, bytes: &[u8]) -> Self {
        Self { width, height: bytes.len() / 3 / width, pixels: bytes.as_chunks().0.to_vec() }
    }

    pub fn filled(width: usize, height: usize, color: [u8; 3]) -> Self {
        Self { width, height, pixels: vec![color; width * height] }
    }

    /// Pictures of one width, each under the one before.
    pub fn column(parts: &[&Self]) -> Self {
        Self::new(parts[0].width, &parts.iter().map(|part| part.pixels.as_flattened()).collect::<Vec<_>>().concat())
    }

    /// Stretches `source` over a box, without smoothing.
    pub fn paste(&mut self, source: &Self, [left, top]: [usize; 2], [width, height]: [usize; 2]) {
        for (y, row) in self.pixels.chunks_mut(self.width).skip(top).take(height).enumerate() {
            let from = &source.pixels[y * source.height / height * source.width..];
            row[left..][..width].iter_mut().enumerate().for_each(|(x, pixel)| *pixel = from[x * source.width / width]);
        }
    }

    pub fn to_png(&self) -> Result<Vec<u8>> {
        let mut file = Vec::new();
        let mut encoder = png::Encoder::new(&mut file, self.width as u32, self.height as u32);
        encoder.set_color(png::ColorType::Rgb);
        encoder.set_compression(png::Compression::Fast);
        encoder.write_header()?.write_image_data(self.pixels.as_flattened())?;
        Ok(file)
    }
}

impl OriginDimensions for Picture {
    fn size(&self) -> Size {
        Size::new(self.width as u32, self.height as u32)
    }
}

impl DrawTarget for Picture {
    type Color = Rgb888;
    type Error = Infallible;

    fn draw_iter<I: IntoIterator<Item = Pixel<Rgb888>>>(&mut self, pixels: I) -> Result<(), Infallible> {
        let bounds = self.bounding_box();
        for Pixel(at, color) in pixels.into_iter().filter(|Pixel(at, _)| bounds.contains(*at)) {
            self.pixels[at.y as usize * self.width + at.x as usize] = [color.r(), color.g(), color.b()];
        }
        Ok(())
    }
}
