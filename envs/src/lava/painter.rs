//! Draws tiles straight at the frame's resolution: a pixel is the exact mean of the area that it covers.

use std::ops::Range;

use cil_core::Art;

use super::{
    grid::{Area, Cell, Grid, Position},
    tiles,
};

/// Red, green and blue, each times an area, in one word, so that one addition sums all three.
type Color = u64;
/// A pixel's sum is at most 255.5 x 63 x 63, which fits this many bits.
const CHANNEL_BITS: u32 = 21;

fn color([red, green, blue]: [u64; 3]) -> Color {
    red | green << CHANNEL_BITS | blue << (2 * CHANNEL_BITS)
}

/// Along a side of size x pixels units, a cell is `pixels` long and a pixel `size`.
fn overlap(a: Range<usize>, b: Range<usize>) -> Range<usize> {
    a.start.max(b.start)..a.end.min(b.end)
}

fn stretch(index: usize, length: usize) -> Range<usize> {
    index * length..(index + 1) * length
}

pub struct Painter {
    size: usize,
    pixels: usize,
    /// For each pixel along a side, the cells under it, each with the strip of it that the pixel covers.
    overlaps: Vec<Vec<(usize, usize)>>,
    strips: usize,
    /// `[cell, has the agent, strip of rows, strip of columns]`: the sum of the tile's colors where the strips cross.
    crossings: Vec<Color>,
    /// For each cell along a side, the pixels that it touches.
    footprints: Vec<Range<usize>>,
}

/// The colors of a tile with `side` samples, summed over each crossing of `strips` of a cell that is `length` long.
fn sum_crossings(tile: &[[u8; 3]], side: usize, strips: &[Range<usize>], length: usize) -> Vec<Color> {
    let sum = |strip: &Range<usize>, value: &dyn Fn(usize) -> [u64; 3]| {
        let fine = strip.start * side..strip.end * side;
        (fine.start / length..fine.end.div_ceil(length)).fold([0; 3], |sums: [u64; 3], sample| {
            let (share, value) = (overlap(stretch(sample, length), fine.clone()).len() as u64, value(sample));
            [0, 1, 2].map(|channel| sums[channel] + share * value[channel])
        })
    };
    let area = (side * side) as u64;
    let crossings = strips.iter().flat_map(|rows| {
        let columns: Vec<_> = (0..side).map(|x| sum(rows, &|y| tile[y * side + x].map(u64::from))).collect();
        strips.iter().map(move |strip| color(sum(strip, &|x| columns[x]).map(|total| (total + area / 2) / area)))
    });
    crossings.collect()
}

impl Painter {
    pub fn new(size: usize, pixels: usize, art: Art) -> Self {
        let mut strips = Vec::new();
        let mut cells_under = |pixel| {
            let covered = (0..size).map(|cell| (cell, overlap(stretch(pixel, size), stretch(cell, pixels))));
            let numbered = covered.filter(|(_, part)| !part.is_empty()).map(|(cell, part)| {
                strips.push(part.start - cell * pixels..part.end - cell * pixels);
                (cell, strips.len() - 1)
            });
            numbered.collect()
        };
        let overlaps = (0..pixels).map(&mut cells_under).collect();
        let looks =
            Cell::ALL.into_iter().flat_map(|cell| [false, true].map(|has_agent| tiles::tile(art, cell, has_agent)));
        let crossings = looks.flat_map(|tile| sum_crossings(&tile, tiles::side(art), &strips, pixels)).collect();
        let footprint = |cell: usize| cell * pixels / size..((cell + 1) * pixels).div_ceil(size);
        Self { size, pixels, overlaps, strips: strips.len(), crossings, footprints: (0..size).map(footprint).collect() }
    }

    pub fn frame_bytes(&self) -> usize {
        self.pixels * self.pixels * 3
    }

    /// Redraws the pixels that the cells of `area` touch.
    pub fn paint(&self, grid: &Grid, agent: Option<Position>, area: Area, frame: &mut [u8]) {
        let [ys, xs] = area.map(|cells| self.footprints[cells.start].start..self.footprints[cells.end - 1].end);
        let pixel_area = (self.size * self.size) as u32;
        let half = u64::from(pixel_area / 2) * color([1; 3]);
        let frame = frame.as_chunks_mut::<3>().0;
        for y in ys {
            for x in xs.clone() {
                let mut sum = half;
                for &(row, rows) in &self.overlaps[y] {
                    for &(column, columns) in &self.overlaps[x] {
                        let look = 2 * grid.get([row, column]) as usize + usize::from(agent == Some([row, column]));
                        sum += self.crossings[(look * self.strips + rows) * self.strips + columns];
                    }
                }
                let channel = |index: u32| (sum >> (index * CHANNEL_BITS)) as u32 & ((1 << CHANNEL_BITS) - 1);
                frame[y * self.pixels + x] = [0, 1, 2].map(|index| (channel(index) / pixel_area).min(255) as u8);
            }
        }
    }
}
