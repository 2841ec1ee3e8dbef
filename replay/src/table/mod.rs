//! One shard of one run's off-policy replay. It holds frames and bases compressed, and has no randomness or clock.

mod arena;
mod history;
pub mod meter;
mod pending;
mod record;
mod restore;
mod weights;

use std::hash::{BuildHasher, RandomState};

use arena::Arena;
use bytes::Bytes;
use cil_codec::{Packed, Part, Rows};
use cil_core::{Plan, TablePlan, Unroll};
use cil_proto::{
    table::{MAX_DRAW, Opening, max_fetch},
    wire::{Answer, Contents, Draw, Fetch, Transitions, question::Kind},
};
use history::History;
use meter::Meter;
use metrics::counter;
use pending::{Arrival, Pending};
pub use record::Key;
use tonic::Status;
use weights::Weights;

use crate::disk::{Disk, Mark, Priorities};

/// The weight of a priority of 1. Weights are integers from 1 up, or 0 for a step that cannot be sampled.
pub const UNIT_WEIGHT: u32 = 1 << 16;

pub enum Failure {
    /// The call was wrong, and the table is as before.
    Refused(Status),
    /// The table cannot keep its promise of durability, and must not be used again.
    Disk(anyhow::Error),
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self::Refused(status)
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self::Disk(error)
    }
}

pub struct Table {
    opening: Opening,
    incarnation: u64,
    /// Rollouts below this are committed.
    horizon: u64,
    arena: Arena,
    pending: Pending,
    /// The part of the budget that is kept free for pending unrolls. It follows from what was committed, so eviction
    /// does not depend on which unrolls happen to have arrived.
    reserve: usize,
    history: History,
    weights: Weights,
    /// The highest weight so far, which new steps get.
    top_weight: u32,
    disk: Option<Disk>,
    meter: Meter,
}

impl Table {
    /// An empty table, for an opening whose plan has one.
    pub fn new(opening: Opening, disk: Option<Disk>) -> Self {
        Self {
            opening,
            incarnation: RandomState::new().hash_one(opening.run),
            horizon: 0,
            arena: Arena::new(opening.plan.table_bytes),
            pending: Pending::default(),
            reserve: 0,
            history: History::new(opening.plan.layout, 0),
            weights: Weights::default(),
            top_weight: UNIT_WEIGHT,
            disk,
            meter: Meter::default(),
        }
    }

    fn plan(&self) -> TablePlan {
        self.opening.plan.table.expect("only a plan with a table makes one")
    }

    /// Takes a learner on. A new epoch starts at its first rollout; the same epoch again changes nothing.
    pub fn open(&mut self, opening: Opening) -> Result<(), Failure> {
        let (old, run) = (self.opening, opening.run);
        let content = |plan: Plan| (plan.layout, plan.groups, plan.table.map(|table| table.priority_exponent));
        let refuse = |problem: String| Err(Status::failed_precondition(problem).into());
        if opening.epoch < old.epoch {
            return refuse(format!("a learner that started later, by its clock, has taken over run {run:016x}"));
        } else if opening.epoch == old.epoch && opening.shard != old.shard {
            return refuse(format!("it is shard {} of this run already: each shard needs its own replay", old.shard));
        } else if content(opening.plan) != content(old.plan) {
            return refuse(format!("it holds run {run:016x} with another plan: {:?}", old.plan));
        }
        self.opening = opening;
        if opening.epoch > old.epoch {
            let voided = self.pending.take(|rollout| rollout >= opening.first_rollout);
            self.on_disk(|disk| voided.iter().try_for_each(|arrival| disk.remove_pending(arrival.record.key())))?;
            self.horizon = self.horizon.min(opening.first_rollout);
            self.history.rewind(opening.first_rollout);
            self.cover_history();
        }
        self.save_mark()?;
        let end = self.history.numbers().end;
        Ok(self.on_disk(|disk| disk.remove_records_from(end))?)
    }

    /// Holds `unroll` as pending. Returns the receipt of the first one with its key, or none if that is committed.
    pub fn insert(&mut self, unroll: &Unroll) -> Result<Option<Unroll>, Failure> {
        let (ticket, Opening { plan, shard, shards, .. }) = (unroll.ticket(), self.opening);
        self.check_epoch(ticket.epoch)?;
        if ticket.group >= plan.groups || Plan::shard_of(ticket.group, shards) != shard {
            let problem = format!("group {} does not belong to shard {shard} of {shards}", ticket.group);
            return Err(Status::invalid_argument(problem).into());
        } else if ticket.rollout < self.horizon {
            return Ok(None);
        } else if let Some(first) = self.pending.get((ticket.rollout, ticket.group)) {
            return Ok(Some(first.receipt(ticket)));
        }
        let images = Rows::new(&plan.layout, unroll.is_fresh()).images(&unroll.columns().ends);
        let packed = Packed { column: &unroll.columns().packed, images };
        packed.verify(&plan.layout).map_err(|damaged| Status::invalid_argument(damaged.to_string()))?;
        // A budget that barely holds one rollout's images must still take their receipts.
        let limit = plan.table_bytes + self.reserve.max(plan.table_bytes / 8);
        if self.pending.bytes() > limit {
            let problem = format!("replay.bytes = {} cannot hold the unrolls between two commits", plan.table_bytes);
            return Err(Status::failed_precondition(problem).into());
        }
        self.on_disk(|disk| disk.add_pending(unroll))?;
        let arrival = Arrival::new(unroll, &mut self.arena);
        let receipt = arrival.receipt(ticket);
        self.pending.insert(arrival);
        counter!(meter::INSERTED).increment(plan.layout.transitions() as u64);

        self.measure();
        Ok(Some(receipt))
    }

    pub fn answer(&mut self, epoch: u64, question: Kind) -> Result<Answer, Failure> {
        self.check_epoch(epoch)?;
        let mut answer = Answer::default();
        match question {
            Kind::Commit(commit) => self.commit(commit.horizon)?,
            Kind::Draw(draw) => answer.transitions = Some(self.draw(draw)?),
            Kind::Fetch(fetch) => answer.images = self.fetch(fetch)?,
            Kind::Discard(_) => self.discard()?,
        }
        let contents = Contents {
            incarnation: self.incarnation,
            steps: self.history.steps() as u64,
            bytes: self.history.bytes() as u64,
            mass: self.weights.total(),
            oldest_image: self.history.oldest_image(),
        };
        Ok(Answer { contents: Some(contents), ..answer })
    }

    /// Leaves the table empty and in memory only.
    pub fn discard(&mut self) -> anyhow::Result<()> {
        std::mem::replace(self, Self::new(self.opening, None)).disk.map_or(Ok(()), Disk::delete)
    }

    fn check_epoch(&self, epoch: u64) -> Result<(), Status> {
        if epoch == self.opening.epoch { Ok(()) } else { Err(Status::unavailable("the run has a newer learner")) }
    }

    fn commit(&mut self, horizon: u64) -> anyhow::Result<()> {
        if horizon <= self.horizon {
            return Ok(());
        }
        self.horizon = horizon;
        let arrivals = self.pending.take(|rollout| rollout < horizon);
        let keys: Vec<_> = arrivals.iter().map(|arrival| arrival.record.key()).collect();
        let budget = self.opening.plan.table_bytes;
        if let Some(&(newest, _)) = keys.last() {
            let rollout = arrivals.iter().filter(|arrival| arrival.record.key().0 == newest);
            let rollout_bytes: usize = rollout.map(Arrival::bytes).sum();
            self.reserve = rollout_bytes.saturating_mul(self.plan().pending_rollouts.max(2)).min(budget / 2);
        }
        for Arrival { record, .. } in arrivals {
            let number = self.history.numbers().end;
            self.on_disk(|disk| disk.add_record(number, record.bytes()))?;
            self.history.push(Some(record));
        }
        self.cover_history();
        self.evict_to(budget.saturating_sub(self.reserve));
        self.save_mark()?;
        self.on_disk(|disk| keys.into_iter().try_for_each(|key| disk.remove_pending(key)))
    }

    /// Makes the weights cover the history's steps.
    fn cover_history(&mut self) {
        let (steps, known) = (self.history.step_ids(self.history.numbers()), self.weights.end());
        self.weights.cover(steps.start, steps.end, self.top_weight);
        self.exclude_broken(known.max(steps.start)..steps.end);
    }

    fn exclude_broken(&mut self, steps: impl IntoIterator<Item = u64>) {
        steps.into_iter().filter(|&step| !self.history.is_whole(step)).for_each(|step| self.weights.set(step, 0));
    }

    /// Keeps at least one record. Only a commit evicts, so the contents never depend on when unrolls arrive.
    fn evict_to(&mut self, bytes: usize) {
        let steps = self.history.steps();
        while self.history.bytes() > bytes && self.history.numbers().nth(1).is_some() {
            let exposed = self.history.evict();
            self.exclude_broken(exposed);
        }
        self.cover_history();
        counter!(meter::EVICTED).increment((steps - self.history.steps()) as u64);
    }

    fn draw(&mut self, Draw { steps, errors, points }: Draw) -> Result<Transitions, Failure> {
        if steps.len() != errors.len() || points.len() > MAX_DRAW {
            let problem = format!("a draw needs an error for each step, and at most {MAX_DRAW} points");
            return Err(Status::invalid_argument(problem).into());
        }
        self.reprioritize(&steps, &errors)?;
        let (plan, mass, mut drawn) = (self.plan(), self.weights.total(), Transitions::default());
        for point in points.into_iter().filter(|_| mass > 0) {
            let step = self.weights.find(((u128::from(point) * u128::from(mass)) >> 64) as u64);
            self.history.describe(step, &plan, &mut drawn).expect("a step with a weight is whole");
            drawn.steps.push(step);
            drawn.weights.push(self.weights.get(step));
        }
        counter!(meter::SAMPLED).increment(drawn.steps.len() as u64);
        Ok(drawn)
    }

    fn reprioritize(&mut self, steps: &[u64], errors: &[f32]) -> anyhow::Result<()> {
        let Some(exponent) = self.plan().priority_exponent else { return Ok(()) };
        let mut changes = Priorities::default();
        for (&step, &error) in steps.iter().zip(errors) {
            // The step may have been evicted since it was drawn.
            if error.is_finite() && self.weights.get(step) > 0 {
                let weight = ((f64::from(error.abs()).powf(exponent) * f64::from(UNIT_WEIGHT)).round() as u32).max(1);
                self.weights.set(step, weight);
                self.top_weight = self.top_weight.max(weight);
                changes.steps.push(step);
                changes.weights.push(weight);
            }
        }
        if changes.steps.is_empty() {
            return Ok(());
        }
        self.on_disk(|disk| disk.add_priorities(changes))?;
        self.shorten_journal()
    }

    fn fetch(&self, Fetch { incarnation, bases, images }: Fetch) -> Result<Vec<Bytes>, Status> {
        let part = if bases { Part::Bases } else { Part::Frame };
        let most = max_fetch(part.bytes(&self.opening.plan.layout));
        if images.len() > most {
            return Err(Status::invalid_argument(format!("a fetch may name at most {most} of these images")));
        }
        let found: Option<_> = images.into_iter().map(|id| self.history.image(id, part)).collect();
        Ok(found.filter(|_| incarnation == self.incarnation).unwrap_or_default())
    }

    fn measure(&mut self) {
        self.meter.set(self.history.steps(), self.history.bytes() + self.pending.bytes());
    }

    fn on_disk(&mut self, change: impl FnOnce(&mut Disk) -> anyhow::Result<()>) -> anyhow::Result<()> {
        self.disk.as_mut().map_or(Ok(()), change)
    }

    fn mark(&self) -> Mark {
        let numbers = self.history.numbers();
        Mark {
            opening: Some(self.opening.into()),
            horizon: self.horizon,
            first_record: numbers.start,
            end_record: numbers.end,
            reserve: self.reserve as u64,
            top_weight: self.top_weight,
        }
    }

    /// Makes a change to the history count.
    fn save_mark(&mut self) -> anyhow::Result<()> {
        self.measure();
        let mark = self.mark();
        self.on_disk(|disk| disk.add_mark(mark))?;
        self.shorten_journal()
    }

    fn shorten_journal(&mut self) -> anyhow::Result<()> {
        if self.disk.as_ref().is_some_and(Disk::has_long_journal) { self.rewrite_journal() } else { Ok(()) }
    }

    fn rewrite_journal(&mut self) -> anyhow::Result<()> {
        let (mark, steps) = (self.mark(), self.history.step_ids(self.history.numbers()));
        let weights = steps.map(|step| (step, self.weights.get(step)));
        let unusual = weights.filter(|&(_, weight)| weight != 0 && weight != self.top_weight);
        self.disk.as_mut().map_or(Ok(()), |disk| disk.rewrite_journal(mark, unusual))
    }
}
