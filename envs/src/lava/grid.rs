//! The cells of a level, and how lava is laid across them.

use std::ops::Range;

use cil_core::seed::Generator;
use rand::{RngExt, seq::SliceRandom};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    Floor,
    Wall,
    Goal,
    Lava,
    Water,
    Berry,
    Crop,
}

impl Cell {
    pub const ALL: [Self; 7] = [Self::Floor, Self::Wall, Self::Goal, Self::Lava, Self::Water, Self::Berry, Self::Crop];
}

/// `[row, column]`, so that an axis is an index.
pub type Position = [usize; 2];
/// The rows and the columns of a rectangle.
pub type Area = [Range<usize>; 2];

pub const START: Position = [1, 1];

#[derive(Clone)]
pub struct Grid {
    size: usize,
    cells: Vec<Cell>,
}

impl Grid {
    /// Walls around a floor, with the goal in the corner across from [`START`].
    pub fn room(size: usize) -> Self {
        let mut grid = Self { size, cells: vec![Cell::Wall; size * size] };
        grid.fill([1..size - 1, 1..size - 1], Cell::Floor);
        grid.fill(area_of([size - 2; 2]), Cell::Goal);
        grid
    }

    pub fn get(&self, [row, column]: Position) -> Cell {
        self.cells[row * self.size + column]
    }

    pub fn copy_from(&mut self, other: &Self) {
        self.cells.copy_from_slice(&other.cells);
    }

    /// Lays `crossings` lines of lava across a room, on even rows and columns, and returns their areas.
    ///
    /// The lines cut the room into chambers. A random walk down and right leads from the start's chamber to the
    /// goal's and puts water wherever it crosses a line, so every level can be solved.
    pub fn add_lava(&mut self, crossings: usize, rng: &mut Generator) -> Vec<Area> {
        let far_wall = self.size - 1;
        let mut candidates = Vec::with_capacity(self.size);
        candidates.extend((2..far_wall).step_by(2).flat_map(|index| [(0, index), (1, index)]));
        let (lines, _) = candidates.partial_shuffle(rng, crossings);

        let area_of_line = |&(axis, index): &(usize, usize)| {
            let mut area = [1..far_wall, 1..far_wall];
            area[axis] = index..index + 1;
            area
        };
        let areas: Vec<Area> = lines.iter().map(area_of_line).collect();
        areas.iter().for_each(|area| self.fill(area.clone(), Cell::Lava));

        let next_border = |axis: usize, after: usize| {
            let ahead = lines.iter().filter(|line| line.0 == axis && line.1 > after);
            ahead.map(|line| line.1).min().unwrap_or(far_wall)
        };
        // The lines are in random order, so their axes are a random walk already.
        let mut chamber_corner = [0, 0];
        for &(axis, _) in lines.iter() {
            let along = 1 - axis;
            chamber_corner[axis] = next_border(axis, chamber_corner[axis]);
            let mut gap = chamber_corner;
            gap[along] = rng.random_range(gap[along] + 1..next_border(along, gap[along]));
            self.fill(area_of(gap), Cell::Water);
        }
        areas
    }

    /// Puts two berries and two crops on free cells, as far as there are any, and returns where.
    pub fn add_harvest(&mut self, rng: &mut Generator) -> Vec<Position> {
        let harvest = [Cell::Berry, Cell::Crop, Cell::Berry, Cell::Crop];
        let positions = (0..self.cells.len()).map(|at| [at / self.size, at % self.size]);
        let mut free: Vec<_> = positions.filter(|&at| self.get(at) == Cell::Floor && at != START).collect();
        let (chosen, _) = free.partial_shuffle(rng, harvest.len());
        chosen.iter().zip(harvest).for_each(|(&at, cell)| self.fill(area_of(at), cell));
        chosen.to_vec()
    }

    pub fn fill(&mut self, [rows, columns]: Area, cell: Cell) {
        rows.for_each(|row| self.cells[row * self.size..][columns.clone()].fill(cell));
    }
}

pub fn area_of(position: Position) -> Area {
    position.map(|index| index..index + 1)
}
