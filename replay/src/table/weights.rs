//! The sampling weights of a moving range of steps, with sums that find the step at any point of their mass.

use std::collections::VecDeque;

const FAN_OUT_BITS: usize = 5;
const LEVELS: usize = 6;

/// An entry of level k sums the steps whose numbers agree above their lowest 5k bits. The sums are integers, so they
/// never drift, and a draw depends on the weights alone and not on how they came about.
#[derive(Default)]
pub struct Weights {
    first: u64,
    levels: [VecDeque<u64>; LEVELS],
}

fn entry_of(step: u64, level: usize) -> u64 {
    step >> (FAN_OUT_BITS * level)
}

impl Weights {
    /// A deque's capacity is up to twice its length, and the higher levels add a little.
    pub const BYTES_PER_STEP: usize = 2 * size_of::<u64>() + 1;

    pub fn starting_at(first: u64) -> Self {
        Self { first, ..Self::default() }
    }

    pub fn end(&self) -> u64 {
        self.first + self.levels[0].len() as u64
    }

    pub fn total(&self) -> u64 {
        self.levels[LEVELS - 1].iter().sum()
    }

    /// Zero outside the range.
    pub fn get(&self, step: u64) -> u32 {
        step.checked_sub(self.first).and_then(|at| self.levels[0].get(at as usize)).map_or(0, |&weight| weight as u32)
    }

    /// Does nothing outside the range.
    pub fn set(&mut self, step: u64, weight: u32) {
        if (self.first..self.end()).contains(&step) {
            let change = i64::from(weight) - i64::from(self.get(step));
            for (level, sums) in self.levels.iter_mut().enumerate() {
                let sum = &mut sums[(entry_of(step, level) - entry_of(self.first, level)) as usize];
                *sum = sum.wrapping_add_signed(change);
            }
        }
    }

    /// Moves the range's start forward to `first` and its end to `end`. New steps get the weight `new`.
    pub fn cover(&mut self, first: u64, end: u64, new: u32) {
        if first >= self.end().min(end) || first < self.first {
            *self = Self::starting_at(first);
        }
        let old_end = self.end();
        (self.first..first).chain(end..old_end).for_each(|step| self.set(step, 0));
        for (level, sums) in self.levels.iter_mut().enumerate() {
            sums.drain(..(entry_of(first, level) - entry_of(self.first, level)) as usize);
            let entries = if end > first { entry_of(end - 1, level) - entry_of(first, level) + 1 } else { 0 };
            sums.resize(entries as usize, 0);
        }
        self.first = first;
        (old_end..end).for_each(|step| self.set(step, new));
    }

    /// The first step at which the running sum of weights exceeds `mass`, which is below the total.
    pub fn find(&self, mut mass: u64) -> u64 {
        let mut entry = 0;
        for (level, sums) in self.levels.iter().enumerate().rev() {
            let first = entry_of(self.first, level);
            entry = first.max(entry << FAN_OUT_BITS);
            for &sum in sums.range((entry - first) as usize..) {
                let Some(rest) = mass.checked_sub(sum) else { break };
                (mass, entry) = (rest, entry + 1);
            }
        }
        entry
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use cil_core::seed::Generator;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_point_falls_where_a_running_sum_puts_it() {
        let mut random = Generator::seed_from_u64(0);
        // The range crosses a border of every level.
        let (mut first, mut end) = ((1 << 25) - 9000, (1 << 25) - 9000u64);
        let (mut weights, mut plain) = (Weights::default(), BTreeMap::new());
        for _ in 0..400 {
            first += random.random_range(0..90);
            end = (end + random.random_range(0..300) - 100).max(first);
            let new = random.random_range(0..4);
            weights.cover(first, end, new);
            plain = (first..end).map(|step| (step, plain.get(&step).copied().unwrap_or(new))).collect();
            for _ in 0..10 {
                let (step, weight) = (random.random_range(first - 5..end + 5), random.random_range(0..9));
                weights.set(step, weight);
                plain.entry(step).and_modify(|old| *old = weight);
            }
            let owners: Vec<_> = plain.iter().flat_map(|(&step, &weight)| vec![step; weight as usize]).collect();
            assert_eq!(weights.total(), owners.len() as u64);
            assert!(owners.iter().enumerate().all(|(mass, &step)| weights.find(mass as u64) == step));
        }
    }
}
