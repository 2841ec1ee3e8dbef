//! Made-up environments, and a plain record of every step that they took.

use std::collections::BTreeMap;

use cil_basis::BasisKernel;
use cil_core::{Columns, End, Episode, Ticket, Unroll, column, config::Config, seed::Generator};
use rand::{RngExt, SeedableRng};

/// A rollout and a group.
pub type Key = (u64, usize);

#[derive(Clone)]
struct Frame {
    pixels: Vec<u8>,
    /// The unroll that brought it.
    source: Key,
}

type Stack = Vec<Frame>;

#[derive(Clone)]
struct Step {
    key: Key,
    observation: Stack,
    reward: f32,
    end: End,
    /// Before any reset.
    outcome: Stack,
    /// The environment's next step, unless a fresh unroll cut it off.
    next: Option<usize>,
}

/// A transition as the learner gets it. A step's action is its number in the world, and a half.
#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub step: usize,
    pub frames: [Vec<u8>; 2],
    pub bases: [Vec<i16>; 2],
    pub reward: f32,
    pub discount: f32,
    pub weight: f32,
}

#[derive(Clone)]
pub struct World {
    config: Config,
    random: Generator,
    steps: Vec<Step>,
    /// By group and environment: the current stack and the last step.
    envs: BTreeMap<(usize, usize), (Stack, Option<usize>)>,
}

fn pixels(stack: &[Frame]) -> Vec<u8> {
    stack.iter().flat_map(|frame| frame.pixels.clone()).collect()
}

impl World {
    pub fn new(config: &Config) -> Self {
        let random = Generator::seed_from_u64(0);
        Self { config: config.clone(), random, steps: Vec::new(), envs: BTreeMap::new() }
    }

    /// From here on it plays differently from its clones.
    pub fn diverge(&mut self) {
        self.random.jump();
    }

    fn frame(&mut self, source: Key) -> Frame {
        let (bytes, most) = (self.config.layout().frame_bytes(), self.random.random_range(20..=255));
        Frame { pixels: (0..bytes).map(|_| self.random.random_range(0..=most)).collect(), source }
    }

    fn bases(&self, frames: &[u8]) -> Vec<i16> {
        let Some(spec) = self.config.basis_spec() else { return Vec::new() };
        let mut bases = vec![0; frames.len() / (spec.stack * spec.frame.bytes()) * spec.values()];
        BasisKernel::new(spec).unwrap().compute(frames, &mut bases);
        bases
    }

    /// The group's next unroll, packed. One in eight is fresh, and one step in five ends its episode.
    pub fn play(&mut self, ticket: Ticket) -> Unroll {
        let (layout, key @ (_, group)) = (self.config.layout(), (ticket.rollout, ticket.group));
        let fresh = self.random.random_ratio(1, 8) || !self.envs.contains_key(&(group, 0));
        for env in (0..layout.envs).filter(|_| fresh) {
            let first = self.frame(key);
            self.envs.insert((group, env), (vec![first; layout.stack], None));
        }
        let mut observations: Vec<_> = (0..layout.envs).map(|env| self.envs[&(group, env)].0.clone()).collect();
        let first_step = self.steps.len();
        for env in (0..layout.transitions()).map(|index| index % layout.envs) {
            let (observation, before) = self.envs[&(group, env)].clone();
            let outcome = [&observation[1..], &[self.frame(key)]].concat();
            let end =
                *[End::Terminated, End::Truncated].get(self.random.random_range(0..10)).unwrap_or(&End::Continues);
            let after = if end == End::Continues { outcome.clone() } else { vec![self.frame(key); layout.stack] };
            let number = self.steps.len();
            before.into_iter().for_each(|before| self.steps[before].next = Some(number));
            self.steps.push(Step { key, observation, reward: self.random.random(), end, outcome, next: None });
            self.envs.insert((group, env), (after.clone(), Some(number)));
            observations.push(after);
        }
        let steps = &self.steps[first_step..];
        let truncated: Vec<_> =
            steps.iter().filter(|step| step.end == End::Truncated).map(|s| s.outcome.clone()).collect();
        let row = |stacks: &[Stack], row: usize| stacks.iter().flat_map(|stack| stack[row].pixels.clone()).collect();
        let history = (0..layout.stack - 1).map(|older| row(&observations[..layout.envs], older));
        let columns = Columns {
            frames: history.chain([row(&observations, layout.stack - 1)]).collect::<Vec<Vec<u8>>>().concat().into(),
            bases: column(self.bases(&pixels(&observations.concat()))),
            actions: column((first_step..self.steps.len()).flat_map(|number| [number as f32, 0.5]).collect()),
            rewards: column(steps.iter().map(|step| step.reward).collect()),
            ends: steps.iter().map(|step| step.end as u8).collect(),
            last_frames: row(&truncated, layout.stack - 1).into(),
            last_bases: column(self.bases(&pixels(&truncated.concat()))),
            episodes: column(steps.iter().filter(|s| s.end != End::Continues).map(|_| Episode::default()).collect()),
            fresh: vec![fresh.into()].into(),
            ..Unroll::example(ticket, layout).columns().clone()
        };
        cil_codec::pack(&Unroll::new(ticket, 0, layout, columns).unwrap())
    }

    /// The steps that tables with the unrolls `held` should sample.
    pub fn eligible(&self, held: &[Key]) -> Vec<usize> {
        let is_whole =
            |step: &Step| step.observation.iter().map(|f| &f.source).chain([&step.key]).all(|k| held.contains(k));
        (0..self.steps.len()).filter(|&number| is_whole(&self.steps[number])).collect()
    }

    pub fn check(&self, sample: &Sample, held: &[Key]) {
        let (first, gamma) = (&self.steps[sample.step], self.config.algo.gamma as f32);
        let mut walk = vec![first];
        while let last = walk[walk.len() - 1]
            && (walk.len() < self.config.algo.n_step && last.end == End::Continues)
            && let Some(next) = last.next.map(|next| &self.steps[next]).filter(|next| held.contains(&next.key))
        {
            walk.push(next);
        }
        let last = walk[walk.len() - 1];
        let reward: f32 = walk.iter().zip(0..).map(|(step, age)| gamma.powi(age) * step.reward).sum();
        let discount = if last.end == End::Terminated { 0.0 } else { gamma.powi(walk.len() as i32) };
        assert!((sample.reward - reward).abs() < 1e-5 && (sample.discount - discount).abs() < 1e-6, "{sample:?}");
        assert_eq!(sample.frames[0], pixels(&first.observation), "step {}", sample.step);
        assert!(last.end == End::Terminated || sample.frames[1] == pixels(&last.outcome), "step {}", sample.step);
        assert_eq!(sample.bases.concat(), self.bases(&sample.frames.concat()), "step {}", sample.step);
    }
}
