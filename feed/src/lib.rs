//! The learner's client of the replay's tables. It commits rollouts, draws batches, and fetches only the frames and
//! bases that the learner's cache lacks. It knows that cache's rows, and nothing of tensors.

mod cache;
mod images;
mod shard;

use anyhow::{Context, Result, bail, ensure};
use cil_codec::{Codec, Part};
use cil_core::{
    Layout,
    config::{Config, Sampler},
    seed::{self, Stream},
};
pub use cil_proto::table::Closed;
use cil_proto::{
    table::Asker,
    wire::{Commit, Discard, Transitions, question::Kind},
};
use images::Images;
use shard::{Shard, scatter};

/// A batch is drawn again when a shard restarts or evicts under it. This many times in a row is a fault.
const ATTEMPTS: usize = 16;

/// The committed steps of all shards, and the memory that they take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Held {
    pub steps: u64,
    pub bytes: u64,
}

/// Where a batch of B transitions is written. Batches must be applied to the cache in the order they were filled.
pub struct HostBatch<'a> {
    /// `[2 * B * stack, frame_bytes]`: the frames that the cache lacks, from the front. Without a cache, the batch's.
    pub new_frames: &'a mut [u8],
    /// `[2 * B, basis_values]`
    pub new_bases: &'a mut [i16],
    /// `[2 * B * stack]`: the row of the cache that each new frame goes to.
    pub frame_slots: &'a mut [i64],
    /// `[2 * B]`
    pub basis_slots: &'a mut [i64],
    /// `[2, B, stack]`: the frames of the observations, then of the next observations, as rows of the cache once it has
    /// the new frames. Without a cache, rows of `new_frames`.
    pub frame_rows: &'a mut [i64],
    /// `[2, B]`; all zero for a run without bases.
    pub basis_rows: &'a mut [i64],
    /// `[B, width + 3]`: the action, the n-step reward, the discount, and the importance weight, at most 1.
    pub scalars: &'a mut [f32],
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drawn {
    pub new_frames: usize,
    pub new_bases: usize,
    /// Each transition's shard and step.
    steps: Vec<(usize, u64)>,
}

/// Its calls block, so they belong on a plain thread. They fail with [`Closed`] once the run is stopping.
pub struct Feed {
    layout: Layout,
    seed: u64,
    batch: usize,
    /// `None` for uniform sampling.
    importance_exponent: Option<f64>,
    slots: usize,
    shards: Vec<Shard>,
    codec: Codec,
    frames: Images,
    bases: Images,
}

/// The rows of the learner's cache: 0 if it is off or cannot hold one batch.
pub fn cache_slots(config: &Config) -> usize {
    let layout = config.layout();
    let batch = 2 * config.algo.batch * layout.stack;
    let observations = config.total_steps() as usize + config.env.count;
    // Truncations and fresh starts add images, and how many is not known.
    let useful = observations.saturating_add(observations / 16).max(batch);
    Some(config.replay.cache_bytes / layout.image_bytes()).filter(|&slots| slots >= batch).unwrap_or(0).min(useful)
}

impl Feed {
    pub fn new(config: &Config, shards: Vec<Asker>) -> Self {
        images::describe_metrics();
        let (layout, slots) = (config.plan().layout, cache_slots(config));
        if slots == 0 && config.replay.cache_bytes > 0 {
            tracing::warn!("replay.cache_bytes cannot hold one batch, so the cache is off");
        }
        let shard = |asker| Shard { asker, contents: Default::default(), next_draw: Default::default() };
        let [frames, bases] = [Part::Frame, Part::Bases].map(|part| Images::new(part, part.bytes(&layout), slots));
        let prioritized = config.replay.sampler == Sampler::Prioritized;
        Self {
            layout,
            seed: config.seed,
            batch: config.algo.batch,
            importance_exponent: prioritized.then_some(config.replay.importance_exponent),
            slots,
            shards: shards.into_iter().map(shard).collect(),
            codec: Codec::new(&layout),
            frames,
            bases,
        }
    }

    /// The rows of the learner's two caches, for frames and for bases.
    pub fn slots(&self) -> usize {
        self.slots
    }

    /// Lets the rollouts below `horizon` be sampled. Their receipts must all have come.
    pub fn commit(&mut self, horizon: u64) -> Result<Held> {
        self.ask_all(|_| Kind::Commit(Commit { horizon }))?;
        Ok(self.shards.iter().fold(Held::default(), |sum, Shard { contents, .. }| Held {
            steps: sum.steps.saturating_add(contents.steps),
            bytes: sum.bytes.saturating_add(contents.bytes),
        }))
    }

    /// The steps of each shard, as of its last answer.
    pub fn steps_by_shard(&self) -> Vec<u64> {
        self.shards.iter().map(|shard| shard.contents.steps).collect()
    }

    /// Deletes the tables, in memory and on disk, for a run that will not be resumed.
    pub fn discard(&mut self) -> Result<()> {
        self.shards.iter_mut().for_each(|shard| shard.contents = Default::default());
        self.ask_all(|_| Kind::Discard(Discard {})).map(drop)
    }

    /// Notes the absolute TD errors of a batch, which go to the shards with the next draw.
    pub fn reprioritize(&mut self, drawn: &Drawn, errors: &[f32]) {
        for (&(shard, step), &error) in drawn.steps.iter().zip(errors).filter(|_| self.importance_exponent.is_some()) {
            let draw = &mut self.shards[shard].next_draw;
            draw.steps.push(step);
            draw.errors.push(error);
        }
    }

    /// Draws the batch of `update`, which depends only on that, the seed and the tables. `None` if they hold nothing.
    pub fn fill(&mut self, update: u64, mut batch: HostBatch<'_>) -> Result<Option<Drawn>> {
        for _ in 0..ATTEMPTS {
            let masses: Vec<_> = self.shards.iter().map(|shard| shard.contents.mass).collect();
            let places =
                scatter(&mut self.shards, self.batch, &mut seed::generator(self.seed, Stream::Samples, update));
            let answers = self.ask_all(|shard| Kind::Draw(std::mem::take(&mut shard.next_draw)))?;
            if self.shards.iter().all(|shard| shard.contents.mass == 0) {
                return Ok(None);
            }
            let is_complete = !places.is_empty() && places.iter().all(|&(shard, at)| at < answers[shard].steps.len());
            if is_complete && let Some(drawn) = self.write_images(&places, &answers, &mut batch)? {
                self.write_scalars(&places, &answers, &masses, batch.scalars);
                return Ok(Some(drawn));
            }
        }
        bail!(
            "the replay lost the steps of {ATTEMPTS} batches in a row before they could be fetched: raise replay.bytes"
        )
    }

    /// Asks all shards at once, and brings the caches up to date with what they hold.
    fn ask_all(&mut self, mut question: impl FnMut(&mut Shard) -> Kind) -> Result<Vec<Transitions>> {
        let ask = |shard: &mut Shard| {
            let question = question(shard);
            shard.asker.ask(question)
        };
        let promises: Vec<_> = self.shards.iter_mut().map(ask).collect::<Result<_, _>>()?;
        let mut answers = Vec::new();
        for (index, promise) in promises.into_iter().enumerate() {
            let answer = promise.wait()?;
            let contents = answer.contents.context("the replay did not say what it holds")?;
            let known = std::mem::replace(&mut self.shards[index].contents, contents);
            if contents.incarnation != known.incarnation && contents.steps < known.steps {
                tracing::warn!("replay shard {index} came back with {} of its {} steps", contents.steps, known.steps);
            }
            let oldest = if contents.incarnation == known.incarnation { contents.oldest_image } else { u64::MAX };
            self.frames.forget(index, oldest);
            self.bases.forget(index, oldest);
            let drawn = answer.transitions.unwrap_or_default();
            let sizes = [1, 2 * self.layout.stack, self.layout.env.actions.width() + 2];
            ensure!(
                [drawn.weights.len(), drawn.images.len(), drawn.scalars.len()]
                    == sizes.map(|size| size * drawn.steps.len()),
                "the replay's transitions do not have the run's shape"
            );
            answers.push(drawn);
        }
        Ok(answers)
    }

    /// `None`, with the caches as they were, if a shard has lost an image since the draw.
    fn write_images(
        &mut self,
        places: &[(usize, usize)],
        answers: &[Transitions],
        batch: &mut HostBatch,
    ) -> Result<Option<Drawn>> {
        let Layout { stack, basis_values, .. } = self.layout;
        let stacks = (0..2).flat_map(|side| {
            places.iter().map(move |&(shard, at)| (shard, &answers[shard].images[(2 * at + side) * stack..][..stack]))
        });
        let frames =
            self.frames.look_up(stacks.clone().flat_map(|(shard, ids)| ids.iter().map(move |&id| (shard, id))));
        let bases = self.bases.look_up(stacks.filter(|_| basis_values > 0).map(|(shard, ids)| (shard, ids[stack - 1])));
        let (codec, shards) = (&mut self.codec, &self.shards);
        let (coming_frames, coming_bases) =
            (self.frames.request(&frames, shards)?, self.bases.request(&bases, shards)?);
        let fetched = coming_frames.finish(batch.new_frames, |image, out| codec.restore_frame(image, out))?
            && coming_bases.finish(batch.new_bases, |image, out| codec.restore_bases(image, out))?;
        batch.basis_rows.fill(0);
        Ok(fetched.then(|| Drawn {
            new_frames: self.frames.place(frames, batch.frame_slots, batch.frame_rows),
            new_bases: self.bases.place(bases, batch.basis_slots, batch.basis_rows),
            steps: places.iter().map(|&(shard, at)| (shard, answers[shard].steps[at])).collect(),
        }))
    }

    /// `masses` are those that the shards were chosen by, which the draw's own priorities have changed since.
    fn write_scalars(&self, places: &[(usize, usize)], answers: &[Transitions], masses: &[u64], scalars: &mut [f32]) {
        let chance = |&(shard, at): &(usize, usize)| {
            f64::from(answers[shard].weights[at]) * masses[shard] as f64 / self.shards[shard].contents.mass as f64
        };
        let (rarest, given) = (places.iter().map(chance).fold(f64::MAX, f64::min), self.layout.env.actions.width() + 2);
        for (place @ &(shard, at), row) in places.iter().zip(scalars.chunks_exact_mut(given + 1)) {
            row[..given].copy_from_slice(&answers[shard].scalars[at * given..][..given]);
            row[given] = self.importance_exponent.map_or(1.0, |power| (rarest / chance(place)).powf(power) as f32);
        }
    }
}
