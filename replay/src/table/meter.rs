//! The tables' metrics, summed over all tables.

use metrics::{counter, describe_counter, describe_gauge, gauge};

pub const INSERTED: &str = "cil_replay_inserted_steps_total";
pub const SAMPLED: &str = "cil_replay_sampled_transitions_total";
pub const EVICTED: &str = "cil_replay_evicted_steps_total";
const STEPS: &str = "cil_replay_table_steps";
const BYTES: &str = "cil_replay_table_bytes";

pub fn describe() {
    describe_counter!(INSERTED, "Steps inserted into tables, duplicates aside.");
    describe_counter!(SAMPLED, "Transitions drawn from tables.");
    describe_counter!(EVICTED, "Steps evicted from tables to stay within the budget.");
    describe_gauge!(STEPS, "Committed steps that tables hold.");
    describe_gauge!(BYTES, "Bytes that tables hold, with pending unrolls and overhead.");
    [INSERTED, SAMPLED, EVICTED].into_iter().for_each(|name| counter!(name).increment(0));
    [STEPS, BYTES].into_iter().for_each(|name| gauge!(name).increment(0.0));
}

/// One table's share of the gauges, which it takes back when dropped.
#[derive(Default)]
pub struct Meter([usize; 2]);

impl Meter {
    pub fn set(&mut self, steps: usize, bytes: usize) {
        for ((name, new), old) in [(STEPS, steps), (BYTES, bytes)].into_iter().zip(&mut self.0) {
            gauge!(name).increment(new as f64 - std::mem::replace(old, new) as f64);
        }
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.set(0, 0);
    }
}
