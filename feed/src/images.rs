//! Gets a batch's frames, or its bases, from the cache and from the shards.

use std::collections::VecDeque;

use anyhow::{Result, ensure};
use cil_codec::{Damaged, Part};
use cil_proto::{
    table::{Promise, max_fetch},
    wire::{Fetch, question::Kind},
};
use metrics::{counter, describe_counter};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::{
    cache::{Cache, Image},
    shard::Shard,
};

const HITS: &str = "cil_cache_hits_total";
const MISSES: &str = "cil_cache_misses_total";
const FETCHED: &str = "cil_cache_fetched_bytes_total";

/// For each shard. More would share the link, and all arrive late.
const OPEN_LOTS: usize = 2;

pub fn describe_metrics() {
    describe_counter!(HITS, "Frames and bases in batches that were not fetched for them.");
    describe_counter!(MISSES, "Frames and bases that were fetched from the replay.");
    describe_counter!(FETCHED, "Compressed bytes of the frames and bases that were fetched.");
    [HITS, MISSES, FETCHED].into_iter().for_each(|name| counter!(name).increment(0));
}

enum Source {
    Cached { row: usize },
    New { index: usize },
}

/// Where each image of one batch comes from.
pub struct Needs {
    sources: Vec<Source>,
    /// Each only once.
    missing: Vec<Image>,
    /// For each missing image, the rows of the batch's new images that it is written to.
    targets: Vec<SmallVec<[usize; 4]>>,
}

pub struct Images {
    part: Part,
    bytes: usize,
    cache: Option<Cache>,
}

impl Images {
    pub fn new(part: Part, bytes: usize, slots: usize) -> Self {
        Self { part, bytes, cache: (slots > 0).then(|| Cache::new(slots)) }
    }

    pub fn forget(&mut self, shard: usize, oldest: u64) {
        self.cache.iter_mut().for_each(|cache| cache.forget(shard, oldest));
    }

    pub fn look_up(&mut self, images: impl Iterator<Item = Image>) -> Needs {
        self.cache.iter_mut().for_each(Cache::begin_batch);
        let (mut missing, mut indices) = (Vec::new(), FxHashMap::default());
        let source = |image| match self.cache.as_mut().and_then(|cache| cache.find(image)) {
            Some(row) => Source::Cached { row },
            None => Source::New {
                index: *indices.entry(image).or_insert_with(|| {
                    missing.push(image);
                    missing.len() - 1
                }),
            },
        };
        let sources: Vec<_> = images.map(source).collect();
        let mut targets = vec![SmallVec::new(); missing.len()];
        for (position, source) in sources.iter().enumerate() {
            match *source {
                // Without a cache the batch is assembled in place.
                Source::New { index } if self.cache.is_none() => targets[index].push(position),
                Source::New { index } => targets[index] = smallvec![index],
                Source::Cached { .. } => {}
            }
        }
        Needs { sources, missing, targets }
    }

    /// Asks for the first of the missing images.
    pub fn request<'a>(&self, needs: &'a Needs, shards: &'a [Shard]) -> Result<Fetching<'a>> {
        let mut by_shard = vec![Vec::new(); shards.len()];
        needs.missing.iter().enumerate().for_each(|(index, &(shard, _))| by_shard[shard].push(index));

        let lots = by_shard.iter().zip(shards).flat_map(|(indices, shard)| {
            indices.chunks(max_fetch(self.bytes)).enumerate().map(move |(turn, lot)| (turn, shard, lot.to_vec()))
        });
        // The shards take turns, so that all of them work at once.
        let mut lots: Vec<_> = lots.collect();
        lots.sort_by_key(|&(turn, ..)| turn);
        let lots = lots.into_iter().map(|(_, shard, lot)| (shard, lot)).collect();
        let mut fetching = Fetching { part: self.part, bytes: self.bytes, needs, lots, open: VecDeque::new() };
        (0..OPEN_LOTS * shards.len()).try_for_each(|_| fetching.ask_next())?;
        Ok(fetching)
    }

    /// Gives the fetched images their `slots`, says in `rows` where each image is, and returns how many were fetched.
    pub fn place(&mut self, Needs { sources, missing, .. }: Needs, slots: &mut [i64], rows: &mut [i64]) -> usize {
        if let Some(cache) = &mut self.cache {
            missing.iter().zip(&mut *slots).for_each(|(&image, slot)| *slot = cache.admit(image) as i64);
        }
        for ((position, source), row) in sources.iter().enumerate().zip(rows) {
            *row = match *source {
                Source::Cached { row } => row as i64,
                Source::New { index } if self.cache.is_some() => slots[index],
                Source::New { .. } => position as i64,
            };
        }
        counter!(MISSES).increment(missing.len() as u64);
        counter!(HITS).increment((sources.len() - missing.len()) as u64);
        missing.len()
    }
}

/// Images that are on their way, in lots of indices into `Needs::missing`.
pub struct Fetching<'a> {
    part: Part,
    bytes: usize,
    needs: &'a Needs,
    lots: VecDeque<(&'a Shard, Vec<usize>)>,
    open: VecDeque<(Vec<usize>, Promise)>,
}

impl Fetching<'_> {
    fn ask_next(&mut self) -> Result<()> {
        if let Some((shard, lot)) = self.lots.pop_front() {
            let images = lot.iter().map(|&index| self.needs.missing[index].1).collect();
            let fetch = Fetch { incarnation: shard.contents.incarnation, bases: self.part == Part::Bases, images };
            self.open.push_back((lot, shard.asker.ask(Kind::Fetch(fetch))?));
        }
        Ok(())
    }

    /// Has `restore` write each image to its rows of `new`. False if a shard no longer has one.
    pub fn finish<T: Copy>(
        mut self,
        new: &mut [T],
        mut restore: impl FnMut(&[u8], &mut [T]) -> Result<(), Damaged>,
    ) -> Result<bool> {
        let length = self.bytes / size_of::<T>();
        while let Some((lot, promise)) = self.open.pop_front() {
            let images = promise.wait()?.images;
            if images.is_empty() {
                return Ok(false);
            }
            self.ask_next()?;
            ensure!(images.len() == lot.len(), "the replay sent {} images for {} ids", images.len(), lot.len());
            counter!(FETCHED).increment(images.iter().map(|image| image.len() as u64).sum());
            for (targets, image) in lot.iter().map(|&index| &self.needs.targets[index]).zip(&images) {
                let first = targets[0] * length;
                restore(image, &mut new[first..][..length])?;
                targets[1..].iter().for_each(|row| new.copy_within(first..first + length, row * length));
            }
        }
        Ok(true)
    }
}
