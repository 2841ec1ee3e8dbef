//! The committed records, oldest first, and the walks along one environment's steps that make a transition of them.
//!
//! Records are numbered as they enter. A step's id and an image's id follow from their record's number.

use std::{
    collections::{HashMap, VecDeque},
    iter::successors,
    ops::Range,
};

use bytes::Bytes;
use cil_codec::Part;
use cil_core::{End, Layout, MAX_STACK, TablePlan, returns::n_step};
use cil_proto::wire::Transitions;

use super::{record::Record, weights::Weights};

struct Entry {
    record: Record,
    /// The group's unroll before, if this one continues it.
    previous: Option<u64>,
    /// The group's unroll after, if that continues this one.
    next: Option<u64>,
}

pub struct History {
    layout: Layout,
    first: u64,
    /// `None` where a damaged file lost a record.
    entries: VecDeque<Option<Entry>>,
    /// Each group's newest record.
    tips: HashMap<usize, u64>,
    records: usize,
    record_bytes: usize,
}

/// An observation of one environment, and the step that acted on it.
#[derive(Clone, Copy)]
struct Place<'a> {
    number: u64,
    entry: &'a Entry,
    row: usize,
    env: usize,
}

/// The ids of an observation's frames, oldest first, in the first `stack` places.
type Stack = [u64; MAX_STACK];

impl History {
    /// An entry in a deque that may be half empty, the allocator's headers and the record's reference count.
    const BYTES_PER_RECORD: usize = 2 * size_of::<Option<Entry>>() + 64;

    pub fn new(layout: Layout, first: u64) -> Self {
        Self { layout, first, entries: VecDeque::new(), tips: HashMap::new(), records: 0, record_bytes: 0 }
    }

    pub fn numbers(&self) -> Range<u64> {
        self.first..self.first + self.entries.len() as u64
    }

    pub fn steps(&self) -> usize {
        self.records * self.layout.transitions()
    }

    /// With all overhead.
    pub fn bytes(&self) -> usize {
        self.record_bytes + self.records * Self::BYTES_PER_RECORD + self.steps() * Weights::BYTES_PER_STEP
    }

    /// The ids of the steps in records `numbers`.
    pub fn step_ids(&self, numbers: Range<u64>) -> Range<u64> {
        let steps = self.layout.transitions() as u64;
        numbers.start * steps..numbers.end * steps
    }

    /// Room for every observation, and a true last frame for every step.
    fn ids_per_record(&self) -> u64 {
        (2 * self.layout.transitions() + self.layout.envs) as u64
    }

    pub fn oldest_image(&self) -> u64 {
        self.first * self.ids_per_record()
    }

    fn entry(&self, number: u64) -> Option<&Entry> {
        self.entries.get(number.checked_sub(self.first)? as usize)?.as_ref()
    }

    fn entry_mut(&mut self, number: u64) -> Option<&mut Entry> {
        self.entries.get_mut(number.checked_sub(self.first)? as usize)?.as_mut()
    }

    pub fn push(&mut self, record: Option<Record>) {
        let number = self.numbers().end;
        let entry = record.map(|record| {
            let (rollout, group) = record.key();
            let previous = self.tips.insert(group, number).filter(|&tip| {
                let tip = self.entry_mut(tip).filter(|tip| Some(tip.record.key().0) == rollout.checked_sub(1));
                tip.filter(|_| !record.is_fresh()).map(|tip| tip.next = Some(number)).is_some()
            });
            self.records += 1;
            self.record_bytes += record.bytes().len();
            Entry { record, previous, next: None }
        });
        self.entries.push_back(entry);
    }

    /// Drops the oldest record. Returns the steps that remain and whose stacks may have reached into it.
    pub fn evict(&mut self) -> Vec<u64> {
        let Some(evicted) = self.entries.pop_front() else { return Vec::new() };
        self.first += 1;
        let Some(evicted) = evicted else { return Vec::new() };
        self.records -= 1;
        self.record_bytes -= evicted.record.bytes().len();
        let later = successors(evicted.next, |&number| self.entry(number)?.next);
        later.flat_map(|number| self.step_ids(number..number + 1)).take(self.layout.stack * self.layout.envs).collect()
    }

    /// Forgets the records of `rollout` and later ones.
    pub fn rewind(&mut self, rollout: u64) {
        let old = std::mem::replace(self, Self::new(self.layout, self.first));
        let records = old.entries.into_iter().map(|entry| entry.map(|entry| entry.record));
        for record in records.take_while(|record| record.as_ref().is_none_or(|record| record.key().0 < rollout)) {
            self.push(record);
        }
    }

    pub fn image(&self, id: u64, part: Part) -> Option<Bytes> {
        let record = &self.entry(id / self.ids_per_record())?.record;
        record.image(&self.layout, (id % self.ids_per_record()) as usize, part)
    }

    /// Whether the table has every frame of the step's observation. It then has those of the later ones too.
    pub fn is_whole(&self, step: u64) -> bool {
        self.place_of(step).and_then(|place| self.stack(place)).is_some()
    }

    /// Appends the images and scalars of a step that is whole.
    pub fn describe(&self, step: u64, plan: &TablePlan, out: &mut Transitions) -> Option<()> {
        let (start, depth) = (self.place_of(step)?, self.layout.stack);
        let walk = successors(Some(start), |&place| self.step_after(place));
        let outcome = |place: Place| {
            let (record, index) = (&place.entry.record, self.index(place));
            (record.reward(&self.layout, index), record.end(index))
        };
        let sum = n_step(walk.clone().map(outcome), plan.n_step, plan.gamma as f32);
        let observation = self.stack(start)?;
        let mut next = observation;
        for place in walk.take(sum.steps) {
            let (record, index) = (&place.entry.record, self.index(place));
            let rows = record.rows(&self.layout);
            let image = match record.end(index) {
                End::Continues => rows.observation(place.row + 1, place.env),
                End::Truncated => rows.last_frame_after(record.ends_before(index)),
                // The discount is zero, so any observation will do.
                End::Terminated => break,
            };
            next.rotate_left(1);
            next[depth - 1] = self.image_id(place, image);
        }
        out.images.extend(observation[..depth].iter().chain(&next[..depth]));
        out.scalars
            .extend(start.entry.record.action(&self.layout, self.index(start)).chain([sum.reward, sum.discount]));
        Some(())
    }

    fn place_of(&self, step: u64) -> Option<Place<'_>> {
        let (steps, envs) = (self.layout.transitions() as u64, self.layout.envs);
        let (number, index) = (step / steps, (step % steps) as usize);
        Some(Place { number, entry: self.entry(number)?, row: index / envs, env: index % envs })
    }

    fn index(&self, place: Place) -> usize {
        place.row * self.layout.envs + place.env
    }

    fn image_id(&self, place: Place, image: usize) -> u64 {
        place.number * self.ids_per_record() + image as u64
    }

    fn step_after<'a>(&'a self, place: Place<'a>) -> Option<Place<'a>> {
        if place.row + 1 < self.layout.steps {
            return Some(Place { row: place.row + 1, ..place });
        }
        let number = place.entry.next?;
        Some(Place { number, entry: self.entry(number)?, row: 0, ..place })
    }

    /// The same observation in the record that holds its image.
    fn stored<'a>(&'a self, place: Place<'a>) -> Option<Place<'a>> {
        if place.row > 0 || place.entry.record.is_fresh() {
            return Some(place);
        }
        let number = place.entry.previous?;
        Some(Place { number, entry: self.entry(number)?, row: self.layout.steps, ..place })
    }

    fn stack<'a>(&'a self, mut place: Place<'a>) -> Option<Stack> {
        let mut stack = Stack::default();
        for id in stack[..self.layout.stack].iter_mut().rev() {
            place = self.stored(place)?;
            let record = &place.entry.record;
            *id = self.image_id(place, record.rows(&self.layout).observation(place.row, place.env));
            // At an episode's start the walk stays, and its first frame fills the rest.
            if place.row > 0 && record.end(self.index(place) - self.layout.envs) == End::Continues {
                place.row -= 1;
            }
        }
        Some(stack)
    }
}
