//! Actors, replay and feed together, against a model that keeps everything whole.

mod durability;
mod restarts;
mod rig;
mod sampling;
mod world;
