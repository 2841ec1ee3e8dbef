//! One test binary, so that Procgen loads its art once.

mod dmc;
mod gym;
mod gym_failures;
mod lava;
mod player;
mod procgen;
mod reach;
mod recolor;
mod state;
mod supervision;
