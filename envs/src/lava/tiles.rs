//! What a cell looks like, with and without the agent on it.

use cil_core::Art;

use super::grid::Cell;

type Rgb = [u8; 3];
/// `[x, y]`, each from 0 to 1 across the cell.
type Point = [f64; 2];

const AGENT: Rgb = [255, 0, 0];
const BLACK: Rgb = [0, 0, 0];

fn flat(cell: Cell) -> Rgb {
    match cell {
        Cell::Floor => BLACK,
        Cell::Wall => [100, 100, 100],
        Cell::Goal | Cell::Crop => [0, 255, 0],
        Cell::Lava => [255, 128, 0],
        Cell::Water => [0, 0, 255],
        Cell::Berry => [112, 39, 195],
    }
}

/// Samples along a side of a tile. MiniGrid takes three for each of its 32 pixels.
pub fn side(art: Art) -> usize {
    match art {
        Art::Flat => 1,
        Art::Minigrid => 96,
    }
}

/// Row by row.
pub fn tile(art: Art, cell: Cell, has_agent: bool) -> Vec<Rgb> {
    let side = side(art);
    let point = |at: usize| [at % side, at / side].map(|index| (index as f64 + 0.5) / side as f64);
    let color = |point @ [x, y]: Point| match (art, cell) {
        (Art::Flat, _) if has_agent => AGENT,
        (Art::Flat, _) => flat(cell),
        _ if has_agent && is_on_arrow(point) => AGENT,
        (_, Cell::Lava) if is_on_zigzag(point) => BLACK,
        (_, Cell::Berry | Cell::Crop) if (x - 0.5).hypot(y - 0.5) <= 0.31 => flat(cell),
        (_, Cell::Floor | Cell::Berry | Cell::Crop) => flat(if x.min(y) <= 0.031 { Cell::Wall } else { Cell::Floor }),
        _ => flat(cell),
    };
    (0..side * side).map(point).map(color).collect()
}

/// A triangle that points east.
fn is_on_arrow([x, y]: Point) -> bool {
    x >= 0.12 && (y - 0.5).abs() <= 0.31 * (0.87 - x) / 0.75
}

/// Three lines, of four strokes each.
fn is_on_zigzag([x, y]: Point) -> bool {
    let corner =
        |line: usize, index: usize| [0.1 + 0.2 * index as f64, 0.3 + 0.2 * line as f64 + 0.1 * (index % 2) as f64];
    (0..3).flat_map(|line| (0..4).map(move |index| [corner(line, index), corner(line, index + 1)])).any(|[from, to]| {
        let ([dx, dy], [px, py]) = ([to[0] - from[0], to[1] - from[1]], [x - from[0], y - from[1]]);
        let along = ((px * dx + py * dy) / (dx * dx + dy * dy)).clamp(0.0, 1.0);
        (px - along * dx).powi(2) + (py - along * dy).powi(2) <= 0.03f64.powi(2)
    })
}
