//! The dispatcher's two ends: one for the training thread, and one for everything else.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use cil_core::{ActorEvent, Order, Unroll, Weights};
use cil_proto::wire::Standing;
use futures::{Stream, StreamExt, stream::BoxStream};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::Instant,
};

use super::standing::Pace;
use crate::Progress;

pub(super) struct Arrival {
    pub address: String,
    pub threads: usize,
    pub orders: mpsc::Sender<Order>,
    pub events: BoxStream<'static, ActorEvent>,
}

pub(super) enum News {
    Arrival(Arrival),
    Shard { index: usize, connected: bool },
    Inquiry(oneshot::Sender<Standing>),
}

/// Where actors join the run.
#[derive(Clone)]
pub struct Roster {
    pub(super) news: mpsc::Sender<News>,
    pub(super) groups: usize,
    /// Set when the run is complete, to answer for the dispatcher once that has ended.
    pub(super) last_standing: Arc<OnceLock<Standing>>,
}

impl Roster {
    /// Seats an actor until `events` end, and returns its orders.
    pub async fn join(
        &self,
        address: String,
        threads: usize,
        events: impl Stream<Item = ActorEvent> + Send + 'static,
    ) -> mpsc::Receiver<Order> {
        let threads = threads.min(self.groups);
        // Room for a lease on each thread, and for `Complete`.
        let (orders, receiver) = mpsc::channel(threads + 1);
        let arrival = Arrival { address, threads, orders: orders.clone(), events: events.boxed() };
        // If the run has stopped short, the actor sees its orders end.
        if self.news.send(News::Arrival(arrival)).await.is_err() && self.last_standing.get().is_some() {
            let _ = orders.try_send(Order::Complete);
        }
        receiver
    }

    /// When a shard comes back, its undelivered groups are leased again without waiting for their deadlines.
    pub async fn report_shard(&self, index: usize, connected: bool) {
        let _ = self.news.send(News::Shard { index, connected }).await;
    }

    /// `None` if the run has stopped short.
    pub async fn standing(&self) -> Option<Standing> {
        let (reply, answer) = oneshot::channel();
        let _ = self.news.send(News::Inquiry(reply)).await;
        cil_proto::table::reply(answer, &self.news).await.or_else(|| self.last_standing.get().cloned())
    }
}

pub(super) struct Wanted {
    pub rollout: u64,
    pub weights: Weights,
}

pub(super) enum Request {
    Rollout(Wanted),
    Complete,
}

pub struct Collected {
    /// One for each group, in order.
    pub unrolls: Vec<Unroll>,
    /// Where each group stands after them.
    pub states: Vec<Bytes>,
    /// When the first actor was put to work, in this epoch.
    pub first_lease: std::time::Instant,
}

/// The training thread's end.
pub struct Collector {
    // The limiter bounds both.
    pub(super) requests: mpsc::UnboundedSender<Request>,
    pub(super) rollouts: mpsc::UnboundedReceiver<Collected>,
    pub(super) pace: watch::Sender<Pace>,
}

impl Collector {
    /// Has every group play on with `weights`, once the earlier orders are done.
    pub fn order(&self, rollout: u64, weights: Weights) {
        let _ = self.requests.send(Request::Rollout(Wanted { rollout, weights }));
    }

    /// Blocks until the oldest order is done. `None` if the dispatcher has stopped.
    pub fn next_rollout(&mut self) -> Option<Collected> {
        self.pace.send_modify(|pace| pace.turn(true, Instant::now()));
        let collected = self.rollouts.blocking_recv().filter(|_| !self.is_closed());
        self.pace.send_modify(|pace| pace.turn(false, Instant::now()));
        collected
    }

    /// Whether the dispatcher has stopped.
    pub fn is_closed(&self) -> bool {
        self.requests.is_closed()
    }

    pub fn show(&self, progress: &Progress) {
        self.pace.send_modify(|pace| pace.progress = progress.clone());
    }

    pub fn wrap_up(&self) {
        self.pace.send_modify(|pace| pace.wrapping_up = true);
    }

    /// Tells the actors that the run is complete.
    pub fn complete(self) {
        let _ = self.requests.send(Request::Complete);
    }
}
