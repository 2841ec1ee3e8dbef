//! The binary, as users call it. Every listener is on a free port of loopback.

mod bases;
mod bench;
mod contract;
mod devices;
mod durability;
mod errors;
mod faults;
mod formats;
mod fuzz;
mod gym;
mod monitoring;
mod process;
mod robustness;
mod roles;
mod sac;
mod security;
mod settings;
mod snapshots;
mod status;
mod studies;
mod training;
