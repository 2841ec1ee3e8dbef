//! A first-in, first-out queue that is bounded in bytes.

use std::{sync::Arc, time::Instant};

use cil_core::Unroll;
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

pub fn describe_metrics() {
    describe_gauge!("cil_replay_bytes", "Bytes of the unrolls that are held or being received.");
    describe_counter!("cil_replay_inserts_total", "Unrolls accepted.");
    describe_histogram!("cil_replay_wait_seconds", "Time that an insert waited for the learner to make room.");
    gauge!("cil_replay_bytes").increment(0.0);
    counter!("cil_replay_inserts_total").increment(0);
}

/// The consumer has gone.
#[derive(Debug)]
pub struct Closed;

#[derive(Clone)]
pub struct Producer {
    budget: usize,
    room: Arc<Semaphore>,
    /// Bounded by `room`.
    items: mpsc::UnboundedSender<(Unroll, Reservation)>,
}

pub struct Consumer {
    room: Arc<Semaphore>,
    items: mpsc::UnboundedReceiver<(Unroll, Reservation)>,
}

/// A share of the budget, given back when dropped.
pub struct Reservation(OwnedSemaphorePermit);

impl Drop for Reservation {
    fn drop(&mut self) {
        gauge!("cil_replay_bytes").decrement(self.0.num_permits() as f64);
    }
}

pub fn queue(budget: usize) -> (Producer, Consumer) {
    let room = Arc::new(Semaphore::new(budget.min(Semaphore::MAX_PERMITS)));
    let (sender, receiver) = mpsc::unbounded_channel();
    (Producer { budget, room: room.clone(), items: sender }, Consumer { room, items: receiver })
}

impl Producer {
    /// Waits, in order of arrival, until `bytes` more fit.
    pub async fn reserve(&self, bytes: usize) -> Result<Reservation, Closed> {
        let started = Instant::now();
        // The config's check cannot know the size of a group's state. If that tips the balance, the unroll goes alone.
        let share = u32::try_from(bytes.min(self.budget)).unwrap_or(u32::MAX);
        let permit = self.room.clone().acquire_many_owned(share).await.map_err(|_| Closed)?;
        histogram!("cil_replay_wait_seconds").record(started.elapsed());
        gauge!("cil_replay_bytes").increment(share);
        Ok(Reservation(permit))
    }

    pub fn insert(&self, unroll: Unroll, reservation: Reservation) -> Result<(), Closed> {
        self.items.send((unroll, reservation)).map_err(|_| Closed)?;
        counter!("cil_replay_inserts_total").increment(1);
        Ok(())
    }

    pub fn is_closed(&self) -> bool {
        self.items.is_closed()
    }
}

impl Consumer {
    /// The oldest unroll, which counts against the budget until its reservation is dropped.
    pub async fn next(&mut self) -> Option<(Unroll, Reservation)> {
        self.items.recv().await
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.room.close();
    }
}

#[cfg(test)]
mod tests {
    use cil_core::{Ticket, config::Config};
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_full_queue_holds_inserts_back_until_the_oldest_is_taken() {
        let layout = Config::load("lava-river", &[]).unwrap().plan().layout;
        let (producer, mut consumer) = queue(250);
        for group in 0..2 {
            let unroll = Unroll::example(Ticket { group, ..Default::default() }, layout);
            producer.insert(unroll, producer.reserve(100).await.unwrap()).unwrap();
        }
        assert!(producer.reserve(51).now_or_never().is_none());
        assert_eq!(consumer.next().await.unwrap().0.ticket().group, 0);
        assert!(producer.reserve(150).now_or_never().is_some());
    }

    #[tokio::test]
    async fn closing_wakes_a_waiting_insert() {
        let (producer, consumer) = queue(10);
        let _all = producer.reserve(10).await.unwrap();
        let (waited, ()) = tokio::join!(producer.reserve(1), async { drop(consumer) });
        assert!(waited.is_err());
    }
}
