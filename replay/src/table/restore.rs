//! A table from its folder.

use anyhow::{Context, Result, anyhow};
use cil_proto::table::Opening;

use super::{History, Table, Weights, pending::Arrival, record::Record};
use crate::disk::{Change, Disk, Folder, Mark};

/// Keeps the steps before a gap that lost files have left.
const STEPS_OF_LOST_FILES: u64 = 1 << 20;

impl Table {
    /// The table as its last mark left it, with the unrolls that were pending. `None` if it never had a mark.
    /// `learner` describes the table if its journal is lost.
    pub fn restore(folder: Folder, learner: Opening) -> Result<Option<Self>> {
        let (mut last, mut weights, mut top_weight) = (None, Weights::default(), 0);
        // A step takes more than a byte, so memory follows what the files hold and not what a damaged mark claims.
        let most_steps = folder.bytes()? + STEPS_OF_LOST_FILES;
        for change in Disk::read_journal(&folder, learner)? {
            match change {
                Change::Mark(mark) => {
                    let opening = Opening::try_from(mark.opening.unwrap_or_default());
                    let opening = opening.map_err(|status| anyhow!("{}", status.message()))?;
                    let claimed = mark.steps(&opening).context("a mark in its journal is out of range")?;
                    let per_record = opening.plan.layout.transitions() as u64;
                    let first_record =
                        mark.first_record.max(mark.end_record.saturating_sub(most_steps.div_ceil(per_record)));
                    weights.cover(first_record * per_record, claimed.end, mark.top_weight);
                    (last, top_weight) = (Some((Mark { first_record, ..mark }, opening, claimed)), mark.top_weight);
                }
                Change::Priorities(priorities) => {
                    for (step, weight) in priorities.steps.into_iter().zip(priorities.weights) {
                        weights.set(step, weight);
                        top_weight = top_weight.max(weight);
                    }
                }
            }
        }
        let Some((mark, opening, claimed)) = last else { return folder.delete().map(|()| None) };
        let layout = opening.plan.layout;
        let mut disk = Disk::new(folder, opening.plan.table_bytes)?;
        let mut table = Self {
            horizon: mark.horizon,
            reserve: mark.reserve as usize,
            history: History::new(layout, mark.first_record),
            weights,
            top_weight,
            ..Self::new(opening, None)
        };
        let skip_to = |history: &mut History, number| (history.numbers().end..number).for_each(|_| history.push(None));
        disk.read_records(mark.first_record..mark.end_record, |number, bytes| {
            skip_to(&mut table.history, number);
            table.history.push(Record::from_bytes(table.arena.store(&[bytes]), &layout));
        })?;
        skip_to(&mut table.history, mark.end_record);
        let steps = table.history.step_ids(table.history.numbers());
        let lost = claimed.end - claimed.start - table.history.steps() as u64;
        if lost > 0 {
            tracing::warn!("{lost} steps of run {:016x} were in damaged or missing files, and are gone", opening.run);
        }
        table.exclude_broken(steps);
        let wanted = |unroll: &cil_core::Unroll| unroll.layout() == layout && unroll.ticket().rollout >= mark.horizon;
        disk.read_pending(wanted, |unroll| table.pending.insert(Arrival::new(&unroll, &mut table.arena)))?;
        table.disk = Some(disk);
        table.rewrite_journal()?;
        table.measure();
        tracing::info!("restored {} steps of run {:016x}", table.history.steps(), opening.run);
        Ok(Some(table))
    }
}

#[cfg(test)]
mod tests {
    use cil_core::config::Config;

    use super::*;

    #[test]
    fn a_mark_that_claims_billions_of_steps_takes_little_memory() {
        let scratch = tempfile::tempdir().unwrap();
        let folder = Folder::lock(scratch.path()).unwrap().of_run(1);
        let plan = Config::load("reach-sac", &[]).unwrap().plan();
        let opening = Opening { run: 1, parent_run: 0, epoch: 1, first_rollout: 0, plan, shard: 0, shards: 1 };
        let mark = Mark { opening: Some(opening.into()), end_record: 50_000_000, ..Mark::default() };
        Disk::new(folder.clone(), plan.table_bytes).unwrap().add_mark(mark).unwrap();
        let table = Table::restore(folder, opening).unwrap().unwrap();
        assert!(table.history.steps() == 0 && table.history.numbers().count() < 20_000);
    }
}
