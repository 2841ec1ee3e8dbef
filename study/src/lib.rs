//! A study: variants x environments x seeds from one file, trained several at a time, and the report on them.

mod design;
mod fields;
mod folder;
mod report;
mod runner;
mod statistics;

pub use design::{Run, Study};
pub use folder::{Assignment, Finished, RANDOM_POLICY, Status};
pub use report::write_report;
pub use runner::Runner;
