//! Batches from the replay's tables, assembled on the learner's device from its cache of frames and bases.

use std::{ops::Range, sync::mpsc};

use anyhow::{Result, anyhow};
use cil_core::{Layout, config::Config};
use cil_feed::{Drawn, Feed, Held, HostBatch};
use cil_nets::Observations;
use cil_proto::table::Asker;
use cil_torch::{Shared, Staging, cuda::Stream};
use tch::{Device, Kind, Tensor, kind::Element};

/// Batches on their way at once. A batch is drawn with the priorities of those that are at least this much older.
const PREFETCHED: usize = 3;

/// Handles to tensors that keep their place from batch to batch.
#[derive(Clone)]
pub struct Batch {
    /// `u8 [2, B, stack * frame_bytes]`: the observations, then the next ones.
    pub frames: Shared,
    /// `i16 [2, B, basis_values]`
    pub bases: Shared,
    /// `[B, width + 3]`: the action, the reward, the discount and the importance weight.
    pub scalars: Shared,
}

/// One batch as it comes from the replay: only what the cache lacks, and where everything is.
struct Parcel {
    new: Observations,
    frame_slots: Staging<i64>,
    basis_slots: Staging<i64>,
    frame_rows: Staging<i64>,
    basis_rows: Staging<i64>,
    scalars: Staging<f32>,
}

impl Parcel {
    fn new(layout: Layout, size: usize, device: Device) -> Result<Self> {
        let (frames, bases) = (2 * size * layout.stack, 2 * size);
        Ok(Self {
            new: Observations::new(layout, frames, bases, device)?,
            frame_slots: Staging::new(&[frames], device)?,
            basis_slots: Staging::new(&[bases], device)?,
            frame_rows: Staging::new(&[frames], device)?,
            basis_rows: Staging::new(&[bases], device)?,
            scalars: Staging::new(&[size, layout.env.actions.width() + 3], device)?,
        })
    }

    fn host(&mut self) -> HostBatch<'_> {
        HostBatch {
            new_frames: self.new.frames.host(),
            new_bases: self.new.bases.host(),
            frame_slots: self.frame_slots.host(),
            basis_slots: self.basis_slots.host(),
            frame_rows: self.frame_rows.host(),
            basis_rows: self.basis_rows.host(),
            scalars: self.scalars.host(),
        }
    }

    fn unpack(&mut self, drawn: &Drawn, [frame_cache, basis_cache]: &mut [Option<Tensor>; 2], batch: &Batch) {
        let Self { new, frame_slots, basis_slots, frame_rows, basis_rows, .. } = self;
        assemble(&mut new.frames, drawn.new_frames, frame_cache, frame_slots, frame_rows, &batch.frames);
        assemble(&mut new.bases, drawn.new_bases, basis_cache, basis_slots, basis_rows, &batch.bases);
        self.scalars.upload();
        batch.scalars.shallow_clone().copy_(self.scalars.tensor());
    }
}

/// Puts the first `count` of `new` in their `slots` of the cache, and its `rows` in `out`.
fn assemble<T: Element>(
    new: &mut Staging<T>,
    count: usize,
    cache: &mut Option<Tensor>,
    slots: &mut Staging<i64>,
    rows: &mut Staging<i64>,
    out: &Tensor,
) {
    match cache {
        _ if out.numel() == 0 => {}
        Some(cache) => {
            let _ = cache.index_copy_(0, &slots.upload_rows(count), &new.upload_rows(count));
            rows.upload();
            let _ = cache.index_select_out(&out.view([-1, cache.size()[1]]), 0, rows.tensor());
        }
        // Only a GPU's graphs need the batch to keep its memory.
        None if out.device() == Device::Cpu => drop(out.shallow_clone().set_source_tensor_(&new.tensor().view_as(out))),
        None => {
            new.upload();
            out.shallow_clone().copy_(&new.tensor().view_as(out));
        }
    }
}

pub struct Batches {
    feed: Feed,
    parcels: Vec<Parcel>,
    /// Frames and bases, by slot.
    caches: [Option<Tensor>; 2],
    batch: Batch,
    stream: Stream,
}

impl Batches {
    pub fn new(config: &Config, shards: Vec<Asker>, device: Device) -> Result<Self> {
        let (feed, layout, size) = (Feed::new(config, shards), config.layout(), config.algo.batch);
        let allocate = |shape: &[usize], kind| {
            Tensor::f_empty(shape.iter().map(|&side| side as i64).collect::<Vec<_>>(), (kind, device))
                .map_err(|_| anyhow!("out of memory on {device:?}: lower replay.cache_bytes or algo.batch"))
        };
        let cache = |row, kind| (feed.slots() > 0).then(|| allocate(&[feed.slots(), row], kind)).transpose();
        Ok(Self {
            parcels: (0..PREFETCHED).map(|_| Parcel::new(layout, size, device)).collect::<Result<_>>()?,
            caches: [cache(layout.frame_bytes(), Kind::Uint8)?, cache(layout.basis_values, Kind::Int16)?],
            batch: Batch {
                frames: allocate(&[2, size, layout.observation_bytes()], Kind::Uint8)?.zero_().into(),
                bases: allocate(&[2, size, layout.basis_values], Kind::Int16)?.into(),
                scalars: allocate(&[size, layout.env.actions.width() + 3], Kind::Float)?.into(),
            },
            feed,
            stream: Stream::new(device),
        })
    }

    pub fn batch(&self) -> &Batch {
        &self.batch
    }

    /// The bytes of the cache once it is full, and of the batches on their way.
    pub fn bytes(&self) -> [usize; 2] {
        let bytes = |tensor: &Tensor| tensor.numel() * tensor.kind().elt_size_in_bytes();
        [
            self.caches.iter().flatten().map(bytes).sum(),
            (1 + PREFETCHED) * (bytes(&self.batch.frames) + bytes(&self.batch.bases)),
        ]
    }

    /// Lets the first `rollouts` be sampled.
    pub fn commit(&mut self, rollouts: u64) -> Result<Held> {
        self.feed.commit(rollouts)
    }

    pub fn steps_by_shard(&self) -> Vec<u64> {
        self.feed.steps_by_shard()
    }

    /// Makes [`Batches::batch`] the batch of each update in turn and calls `train`, which may return the samples' new
    /// errors. An update for which the tables hold nothing is left out.
    pub fn for_each(&mut self, updates: Range<u64>, mut train: impl FnMut(u64) -> Option<Vec<f32>>) -> Result<()> {
        let Self { feed, parcels, caches, batch, stream } = self;
        // Bounded by the parcels, which go around.
        let (full, arrivals) = mpsc::channel();
        let (empty, returns) = mpsc::channel::<(&mut Parcel, Option<(Drawn, Vec<f32>)>)>();
        parcels.iter_mut().for_each(|parcel| drop(empty.send((parcel, None))));
        let prefetch = move || {
            let (mut updates, mut full) = (updates, Some(full));
            for (parcel, errors) in returns {
                errors.inspect(|(drawn, errors)| feed.reprioritize(drawn, errors));
                match (updates.next(), &full) {
                    (Some(update), Some(full)) => drop(full.send((update, feed.fill(update, parcel.host())?, parcel))),
                    _ => full = None,
                }
            }
            Ok(())
        };
        std::thread::scope(move |scope| {
            let prefetcher = std::thread::Builder::new().name("cil-prefetch".into()).spawn_scoped(scope, prefetch)?;
            for (update, drawn, parcel) in arrivals {
                let errors = drawn.and_then(|drawn| {
                    // Leaving the stream waits for the uploads, so the parcel can be filled again.
                    let _stream = stream.enter();
                    parcel.unpack(&drawn, caches, batch);
                    Some((drawn, train(update)?))
                });
                let _ = empty.send((parcel, errors));
            }
            drop(empty);
            prefetcher.join().map_err(|_| anyhow!("the prefetch thread panicked"))?
        })
    }
}
