//! What the feed knows of each shard, and how it divides a batch among them.

use cil_core::seed::Generator;
use cil_proto::{
    table::Asker,
    wire::{Contents, Draw},
};
use rand::{Rng, RngExt};

pub struct Shard {
    pub asker: Asker,
    /// As of its last commit or draw.
    pub contents: Contents,
    /// Gathers the errors that go with the next draw.
    pub next_draw: Draw,
}

/// Adds `count` points to the shards' next draws, in proportion to their masses. Returns each point's shard and its
/// place in that shard's draw; none if all shards are empty.
pub fn scatter(shards: &mut [Shard], count: usize, random: &mut Generator) -> Vec<(usize, usize)> {
    let total: u128 = shards.iter().map(|shard| u128::from(shard.contents.mass)).sum();
    let choose = |_| {
        let (mut mass, mut index) = (random.random_range(0..total), 0);
        while let Some(rest) = mass.checked_sub(shards[index].contents.mass.into()) {
            (mass, index) = (rest, index + 1);
        }
        let points = &mut shards[index].next_draw.points;
        points.push(random.next_u64());
        (index, points.len() - 1)
    };
    (0..if total > 0 { count } else { 0 }).map(choose).collect()
}
