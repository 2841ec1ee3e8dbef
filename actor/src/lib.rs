//! The actor role: it steps leased groups of environments, computes each observation's bases once, and sends both on.

mod group;
mod lane;
mod remote;
mod takeover;
mod workers;

use cil_core::{ActorEvent, Order, Unroll};
pub use remote::serve;
use tch::Device;
use tokio::sync::mpsc;
pub use workers::{Ending, work};

#[derive(Clone, Copy)]
pub struct Resources {
    /// Groups that are stepped at once.
    pub threads: usize,
    /// Where inference runs.
    pub device: Device,
}

/// An actor's ends of its channels. It cannot tell whether they lead to a socket.
pub struct Link {
    pub orders: mpsc::Receiver<Order>,
    pub events: mpsc::Sender<ActorEvent>,
    pub unrolls: mpsc::Sender<Unroll>,
}
