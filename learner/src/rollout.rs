//! A rollout's unrolls, read as one batch.
//!
//! Samples lie on the device group by group. Estimators want them time-major.

use cil_core::{Columns, End, Layout, Unroll, values};
use cil_nets::{Observations, Policy};
use cil_torch::Staging;
use rayon::{ThreadPool, prelude::*};

/// One unroll for each group, in order.
pub struct Rollout<'a>(pub &'a [Unroll]);

/// The frames of a stack, and the bytes of its bases.
type Observation<'a> = (Vec<&'a [u8]>, &'a [u8]);

impl Rollout<'_> {
    fn layout(&self) -> Layout {
        self.0[0].layout()
    }

    /// For each time-major position, the sample that is there.
    pub fn time_major(&self) -> Vec<usize> {
        let Layout { steps, envs, .. } = self.layout();
        let row = |step| {
            (0..self.0.len()).flat_map(move |group| (0..envs).map(move |env| (group * steps + step) * envs + env))
        };
        (0..steps).flat_map(row).collect()
    }

    /// A `[T, E]` column of every group, by sample.
    pub fn gather<T: bytemuck::Pod>(&self, pick: impl Fn(&Columns) -> &bytes::Bytes) -> Vec<T> {
        self.0.iter().flat_map(|unroll| values(pick(unroll.columns()))).collect()
    }

    /// By sample.
    pub fn ends(&self) -> Vec<End> {
        self.0.iter().flat_map(Unroll::ends).collect()
    }

    /// Copies each frame once, with each sample's bases and the rows of its stack, and starts their upload.
    pub fn stage(&self, observations: &mut Observations, stacks: &mut Staging<i64>, pool: &ThreadPool) {
        let copy = |target: &mut [u8], pick: fn(&Columns) -> &[u8]| {
            let share = target.len() / self.0.len();
            let groups = target.par_chunks_mut(share.max(1)).zip(self.0);
            pool.install(|| groups.for_each(|(part, unroll)| part.copy_from_slice(&pick(unroll.columns())[..share])));
        };
        copy(observations.frames.host(), |columns| &columns.frames);
        copy(bytemuck::cast_slice_mut(observations.bases.host()), |columns| &columns.bases);
        observations.upload();

        let layout = self.layout();
        for (group, rows) in stacks.host().chunks_mut(layout.transitions() * layout.stack).enumerate() {
            let first = group * layout.frame_count();
            rows.iter_mut().zip(self.0[group].stacks()).for_each(|(row, frame)| *row = (first + frame) as i64);
        }
        stacks.upload();
    }

    /// The value of each environment's observation T.
    pub fn next_values(&self, policy: &mut Policy) -> Vec<f32> {
        let layout = self.layout();
        let finals = self.0.iter().flat_map(|unroll| {
            let (stacks, Columns { frames, bases, .. }) = (unroll.stacks(), unroll.columns());
            (layout.transitions()..layout.transitions() + layout.envs).map(move |at| {
                let stack = stacks[at * layout.stack..][..layout.stack].iter();
                (
                    stack.map(|&frame| item(frames, frame, layout.frame_bytes())).collect(),
                    item(bases, at, layout.basis_bytes()),
                )
            })
        });
        self.evaluate(finals.collect(), policy)
    }

    /// By sample: the value of the true last observation where the episode was truncated.
    pub fn truncated_values(&self, policy: &mut Policy) -> Vec<Option<f32>> {
        let layout = self.layout();
        let lasts = self.0.iter().flat_map(|unroll| {
            let (stacks, Columns { frames, last_frames, last_bases, .. }) = (unroll.stacks(), unroll.columns());
            let truncated = unroll.ends().enumerate().filter(|(_, end)| *end == End::Truncated);
            truncated.enumerate().map(move |(last, (at, _))| {
                let older = stacks[at * layout.stack..][1..layout.stack].iter().map(|&frame| (frames, frame));
                let stack =
                    older.chain([(last_frames, last)]).map(|(column, at)| item(column, at, layout.frame_bytes()));
                (stack.collect(), item(last_bases, last, layout.basis_bytes()))
            })
        });
        let mut found = self.evaluate(lasts.collect(), policy).into_iter();
        self.0
            .iter()
            .flat_map(Unroll::ends)
            .map(|end| if end == End::Truncated { found.next() } else { None })
            .collect()
    }

    /// `policy` takes one observation for each environment at a time.
    fn evaluate(&self, observations: Vec<Observation>, policy: &mut Policy) -> Vec<f32> {
        let mut found = Vec::new();
        for batch in observations.chunks(self.0.len() * self.layout().envs) {
            batch.iter().enumerate().for_each(|(row, (frames, bases))| policy.stage(row, &frames.concat(), bases));
            policy.run();
            found.extend(policy.decisions().take(batch.len()).map(|decision| decision.value));
        }
        found
    }
}

fn item(column: &[u8], at: usize, bytes: usize) -> &[u8] {
    &column[at * bytes..][..bytes]
}
