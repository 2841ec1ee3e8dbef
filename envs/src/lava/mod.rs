//! `lava-river`: reach the goal by crossing each line of lava at its one cell of water. `lava-harvest` adds berries and
//! crops to pick.

mod grid;
mod painter;
mod tiles;

use cil_core::{Art, End, EnvName, config::EnvConfig, seed::Generator};
use rand::{Rng, SeedableRng};
use serde::{Deserialize, Serialize};

use crate::{EnvError, StepRow, VecEnv};
use grid::{Cell, Grid, Position, START, area_of};
use painter::Painter;

/// North, east, south and west, as changes of row and column.
const MOVES: [[isize; 2]; 4] = [[-1, 0], [0, 1], [1, 0], [0, -1]];

const HARVEST_REWARD: f32 = 0.1;

/// The settings that a saved state depends on.
pub fn rules(config: &EnvConfig) -> String {
    let EnvConfig { size, crossings, pixels, time_limit, art, .. } = config;
    let art = if *art == Art::Flat { "" } else { ", MiniGrid's art" };
    format!("size {size}, crossings {crossings}, pixels {pixels}, time_limit {time_limit}{art}")
}

/// All that is saved of one environment, but what it has picked.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Episode {
    level_seed: u64,
    agent: Position,
    steps: usize,
}

impl Episode {
    fn begin(rng: &mut Generator) -> Self {
        Self { level_seed: rng.next_u64(), agent: START, steps: 0 }
    }
}

/// A grid and its picture without the agent.
#[derive(Clone)]
struct Level {
    grid: Grid,
    background: Vec<u8>,
    /// Where the berries and crops were at the start.
    harvest: Vec<Position>,
}

pub struct Lava {
    size: usize,
    crossings: usize,
    time_limit: usize,
    painter: Painter,
    /// What all levels have in common.
    room: Level,
    rng: Generator,
    episodes: Vec<Episode>,
    levels: Vec<Level>,
    /// For each environment, a bit for each of its level's harvest that is gone. Empty in `lava-river`.
    picked: Vec<u8>,
}

impl Lava {
    pub fn new(config: &EnvConfig, count: usize, mut rng: Generator) -> Self {
        let &EnvConfig { size, crossings, pixels, time_limit, .. } = config;
        let painter = Painter::new(size, pixels, config.art);
        let mut room =
            Level { grid: Grid::room(size), background: vec![0; painter.frame_bytes()], harvest: Vec::new() };
        painter.paint(&room.grid, None, [0..size, 0..size], &mut room.background);
        let episodes = (0..count).map(|_| Episode::begin(&mut rng)).collect();
        let levels = vec![room.clone(); count];
        let picked = vec![0; if config.name == EnvName::LavaHarvest { count } else { 0 }];
        let mut envs = Self { size, crossings, time_limit, painter, room, rng, episodes, levels, picked };
        (0..count).for_each(|env| envs.build_level(env));
        envs
    }

    fn build_level(&mut self, env: usize) {
        let Level { grid, background, harvest } = &mut self.levels[env];
        grid.copy_from(&self.room.grid);
        background.copy_from_slice(&self.room.background);
        let rng = &mut Generator::seed_from_u64(self.episodes[env].level_seed);
        let mut changed = grid.add_lava(self.crossings, rng);
        if let Some(picked) = self.picked.get(env) {
            *harvest = grid.add_harvest(rng);
            let gone = harvest.iter().enumerate().filter(|(index, _)| picked & (1 << index) != 0);
            gone.for_each(|(_, &at)| grid.fill(area_of(at), Cell::Floor));
            changed.extend(harvest.iter().copied().map(area_of));
        }
        changed.into_iter().for_each(|area| self.painter.paint(grid, None, area, background));
    }

    fn draw(&self, env: usize, frame: &mut [u8]) {
        let (level, agent) = (&self.levels[env], self.episodes[env].agent);
        frame.copy_from_slice(&level.background);
        self.painter.paint(&level.grid, Some(agent), area_of(agent), frame);
    }

    /// Moves the agent unless a wall is in the way, and returns the cell that it tried to enter.
    fn advance(&mut self, env: usize, action: f32) -> Cell {
        let episode = &mut self.episodes[env];
        let target = [0, 1].map(|axis| episode.agent[axis].wrapping_add_signed(MOVES[action as usize][axis]));
        let cell = self.levels[env].grid.get(target);
        if cell != Cell::Wall {
            episode.agent = target;
        }
        episode.steps += 1;
        if matches!(cell, Cell::Berry | Cell::Crop) {
            let index = self.levels[env].harvest.iter().position(|&at| at == target).expect("it was put there");
            self.picked[env] |= 1 << index;
            self.build_level(env);
        }
        cell
    }

    /// Independent of `time_limit`, so that a shorter limit truncates the task without changing it.
    fn goal_reward(&self, steps: usize) -> f32 {
        (1.0 - 0.9 * steps as f64 / (4 * self.size * self.size) as f64).max(0.1) as f32
    }

    fn is_possible(&self, episode: &Episode) -> bool {
        episode.steps < self.time_limit && episode.agent.iter().all(|index| (1..self.size - 1).contains(index))
    }
}

impl VecEnv for Lava {
    fn observe(&mut self, frames: &mut [u8]) {
        for (env, frame) in frames.chunks_exact_mut(self.painter.frame_bytes()).enumerate() {
            self.draw(env, frame);
        }
    }

    fn step(&mut self, actions: &[f32], row: StepRow<'_>) -> Result<(), EnvError> {
        for (env, frame) in row.frames.chunks_exact_mut(self.painter.frame_bytes()).enumerate() {
            let cell = self.advance(env, actions[env]);
            let steps = self.episodes[env].steps;
            let end = match cell {
                Cell::Goal | Cell::Lava => End::Terminated,
                _ if steps >= self.time_limit => End::Truncated,
                _ => End::Continues,
            };
            row.rewards[env] = match cell {
                Cell::Goal => self.goal_reward(steps),
                Cell::Berry | Cell::Crop => HARVEST_REWARD,
                _ => 0.0,
            };
            row.ends[env] = end;
            row.successes[env] = cell == Cell::Goal;
            if end == End::Truncated {
                self.draw(env, frame);
                row.last_frames.extend_from_slice(frame);
            }
            if end != End::Continues {
                self.episodes[env] = Episode::begin(&mut self.rng);
                if let Some(picked) = self.picked.get_mut(env) {
                    *picked = 0;
                }
                self.build_level(env);
            }
            self.draw(env, frame);
        }
        Ok(())
    }

    fn save(&mut self) -> Vec<u8> {
        [&postcard::to_stdvec(&(&self.rng, &self.episodes)).expect("integers can be serialized")[..], &self.picked]
            .concat()
    }

    fn restore(&mut self, state: &[u8]) -> Result<(), EnvError> {
        let ((rng, episodes), picked): ((Generator, Vec<Episode>), _) =
            postcard::take_from_bytes(state).map_err(|_| EnvError::CorruptState)?;
        let fits = (episodes.len(), picked.len()) == (self.episodes.len(), self.picked.len());
        if !fits || !episodes.iter().all(|episode| self.is_possible(episode)) {
            return Err(EnvError::CorruptState);
        }
        self.rng = rng;
        let picked_before = std::mem::replace(&mut self.picked, picked.into());
        for (env, episode) in episodes.into_iter().enumerate() {
            let previous = std::mem::replace(&mut self.episodes[env], episode);
            if (previous.level_seed, picked_before.get(env)) != (episode.level_seed, self.picked.get(env)) {
                self.build_level(env);
            }
        }
        Ok(())
    }
}
