//! A table's files.
//!
//! - `pending-ROLLOUT-GROUP` is one unroll as it was inserted, until it is committed.
//! - `records-NUMBER` is a segment: the committed records from that number on. Eviction deletes whole segments.
//! - `journal` has a [`Mark`] for each change to the records, which counts only once that is written, and the changes
//!   of priorities. It is rewritten when it has grown long.

mod folder;
mod log;

use std::{
    collections::VecDeque,
    fs,
    ops::Range,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use cil_core::Unroll;
use cil_proto::{
    table::Opening,
    unrolls::{Announced, header},
    wire,
};
pub use folder::Folder;
use log::{Log, cannot};
use prost::Message;

use crate::table::{Key, UNIT_WEIGHT};

const JOURNAL: &str = "journal";
const RECORDS: &str = "records";
const PENDING: &str = "pending";
/// The oldest segment is partly evicted, so the disk holds up to this share of the budget too much.
const SEGMENTS_PER_BUDGET: u64 = 32;

#[derive(Clone, Copy, Message)]
pub struct Mark {
    #[prost(message, tag = 1)]
    pub opening: Option<wire::Opening>,
    #[prost(uint64, tag = 2)]
    pub horizon: u64,
    #[prost(uint64, tag = 3)]
    pub first_record: u64,
    #[prost(uint64, tag = 4)]
    pub end_record: u64,
    #[prost(uint64, tag = 5)]
    pub reserve: u64,
    /// The weight of the steps that this mark adds.
    #[prost(uint32, tag = 6)]
    pub top_weight: u32,
}

impl Mark {
    /// The ids of its steps. `None` if no table could have this mark.
    pub fn steps(&self, opening: &Opening) -> Option<Range<u64>> {
        opening.plan.table?;
        let steps = opening.plan.layout.transitions() as u64;
        let end = self.end_record.checked_mul(steps).filter(|&end| end < 1 << 60)?;
        let count = self.end_record.checked_sub(self.first_record)? * steps;
        (count <= u32::MAX.into()).then_some(end - count..end)
    }
}

#[derive(Clone, Message)]
pub struct Priorities {
    #[prost(uint64, repeated, tag = 1)]
    pub steps: Vec<u64>,
    #[prost(uint32, repeated, tag = 2)]
    pub weights: Vec<u32>,
}

#[derive(Clone, prost::Oneof)]
pub enum Change {
    #[prost(message, tag = 1)]
    Mark(Mark),
    #[prost(message, tag = 2)]
    Priorities(Priorities),
}

#[derive(Message)]
struct JournalEntry {
    #[prost(oneof = "Change", tags = "1, 2")]
    change: Option<Change>,
}

pub struct Disk {
    folder: Folder,
    segment_bytes: u64,
    /// The first record of each segment. A segment's records count up to the next one's first.
    segments: VecDeque<u64>,
    /// The last segment, if records may be added to it.
    open_segment: Option<Log>,
    /// With its length when it was last rewritten.
    journal: Option<(Log, u64)>,
}

fn remove(path: &Path) -> Result<()> {
    fs::remove_file(path).with_context(|| cannot("delete", path))
}

fn append(journal: &mut Log, change: Change) -> Result<()> {
    journal.append(&[&JournalEntry { change: Some(change) }.encode_to_vec()])
}

impl Disk {
    pub fn new(folder: Folder, budget: usize) -> Result<Self> {
        fs::create_dir_all(folder.path()).with_context(|| cannot("create", folder.path()))?;
        let (segments, segment_bytes) = (folder.numbers(RECORDS)?.into(), budget as u64 / SEGMENTS_PER_BUDGET);
        Ok(Self { folder, segment_bytes, segments, open_segment: None, journal: None })
    }

    pub fn delete(self) -> Result<()> {
        self.folder.delete()
    }

    fn pending_path(&self, (rollout, group): Key) -> PathBuf {
        self.folder.path().join(format!("{PENDING}-{rollout}-{group}"))
    }

    pub fn add_pending(&mut self, unroll: &Unroll) -> Result<()> {
        let mut file = Log::create(self.pending_path((unroll.ticket().rollout, unroll.ticket().group)))?;
        file.append(&[&header(unroll).encode_to_vec()])?;
        file.append(&unroll.columns().each().map(|column| &column[..]))
    }

    pub fn remove_pending(&mut self, key: Key) -> Result<()> {
        remove(&self.pending_path(key))
    }

    /// Passes on the pending unrolls that are whole and `wanted`, and deletes the others.
    pub fn read_pending(&self, wanted: impl Fn(&Unroll) -> bool, mut visit: impl FnMut(Unroll)) -> Result<()> {
        let is_pending =
            |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(PENDING));
        for path in self.folder.entries()?.into_iter().filter(is_pending) {
            let mut entries = Vec::new();
            log::read(&path, u64::MAX, |entry| entries.push(entry.to_vec()))?;
            let unroll = <[_; 2]>::try_from(entries).ok().and_then(|[header, columns]| {
                Announced::new(wire::Header::decode(&header[..]).ok()?).ok()?.with_columns(columns.into()).ok()
            });
            match unroll {
                Some(unroll) if wanted(&unroll) => visit(unroll),
                Some(_) => remove(&path)?,
                None => {
                    tracing::warn!("dropped {}, an insert that was not written to its end", path.display());
                    remove(&path)?;
                }
            }
        }
        Ok(())
    }

    pub fn add_record(&mut self, number: u64, record: &[u8]) -> Result<()> {
        let mut segment = match self.open_segment.take().filter(|segment| segment.bytes() < self.segment_bytes) {
            Some(segment) => segment,
            None => {
                self.segments.push_back(number);
                Log::create(self.folder.numbered(RECORDS, number))?
            }
        };
        segment.append(&[record])?;
        self.open_segment = Some(segment);
        Ok(())
    }

    /// Deletes the records from `number` on, which the last mark must leave out.
    pub fn remove_records_from(&mut self, number: u64) -> Result<()> {
        self.open_segment = None;
        while let Some(&first) = self.segments.back() {
            let path = self.folder.numbered(RECORDS, first);
            if first < number {
                return log::read(&path, number - first, |_| ());
            }
            remove(&path)?;
            self.segments.pop_back();
        }
        Ok(())
    }

    /// Passes on those of the records `numbers` that are whole, in order. Later ones were never marked, and are deleted.
    pub fn read_records(&mut self, numbers: Range<u64>, mut visit: impl FnMut(u64, &[u8])) -> Result<()> {
        self.remove_records_from(numbers.end)?;
        for (index, &first) in self.segments.iter().enumerate() {
            let end = self.segments.get(index + 1).map_or(numbers.end, |&next| next.min(numbers.end));
            let mut counted = first..end;
            log::read(&self.folder.numbered(RECORDS, first), end.saturating_sub(first), |record| {
                if let Some(number) = counted.next().filter(|number| numbers.contains(number)) {
                    visit(number, record);
                }
            })?;
        }
        Ok(())
    }

    /// Then deletes the segments that are wholly evicted.
    pub fn add_mark(&mut self, mark: Mark) -> Result<()> {
        match &mut self.journal {
            Some((journal, _)) => append(journal, Change::Mark(mark))?,
            None => self.rewrite_journal(mark, std::iter::empty())?,
        }
        while self.segments.get(1).is_some_and(|&second| second <= mark.first_record) {
            remove(&self.folder.numbered(RECORDS, self.segments[0]))?;
            self.segments.pop_front();
        }
        Ok(())
    }

    pub fn add_priorities(&mut self, priorities: Priorities) -> Result<()> {
        let (journal, _) = self.journal.as_mut().context("a table has priorities before its first mark")?;
        append(journal, Change::Priorities(priorities))
    }

    pub fn has_long_journal(&self) -> bool {
        let growth = self.segment_bytes.max(1 << 16);
        self.journal.as_ref().is_some_and(|(journal, rewritten)| journal.bytes() > 2 * rewritten + growth)
    }

    /// `weights` are those that differ from the mark's.
    pub fn rewrite_journal(&mut self, mark: Mark, mut weights: impl Iterator<Item = (u64, u32)>) -> Result<()> {
        let mut journal = Log::create(self.folder.path().join("journal.new"))?;
        append(&mut journal, Change::Mark(mark))?;
        while let Some(first) = weights.next() {
            let (steps, weights) = [first].into_iter().chain(weights.by_ref().take(1 << 14)).unzip();
            append(&mut journal, Change::Priorities(Priorities { steps, weights }))?;
        }
        journal.replace(self.folder.path().join(JOURNAL))?;
        let bytes = journal.bytes();
        self.journal = Some((journal, bytes));
        Ok(())
    }

    /// The intact entries. Where the last mark is corrupt or missing, one that covers the record files takes its place.
    pub fn read_journal(folder: &Folder, opening: Opening) -> Result<Vec<Change>> {
        let path = folder.path().join(JOURNAL);
        let mut changes = Vec::new();
        let mut last_mark = None;
        let mut may_lack_mark = true;
        if path.exists() {
            log::scan_journal(&path, |entry| {
                let change = entry.and_then(|entry| JournalEntry::decode(entry).ok()?.change);
                match change {
                    Some(Change::Mark(mark)) => (last_mark, may_lack_mark) = (Some(mark), false),
                    Some(Change::Priorities(_)) => {}
                    None => may_lack_mark = true,
                }
                changes.extend(change);
            })?;
        }
        let segments = if may_lack_mark && folder.path().exists() { folder.numbers(RECORDS)? } else { Vec::new() };
        if let (Some(&first), Some(&last)) = (segments.first(), segments.last()) {
            tracing::warn!("the end of {} is corrupt or missing, and is rebuilt from the records", path.display());
            let mut end_record = last;
            log::read(&folder.numbered(RECORDS, last), u64::MAX, |_| end_record = end_record.saturating_add(1))?;
            let (opening, horizon) = (Some(opening.into()), opening.first_rollout);
            let mark = last_mark.unwrap_or(Mark { opening, horizon, top_weight: UNIT_WEIGHT, ..Mark::default() });
            let first_record = first.max(mark.first_record).min(end_record);
            changes.push(Change::Mark(Mark { first_record, end_record, ..mark }));
        }
        Ok(changes)
    }
}
