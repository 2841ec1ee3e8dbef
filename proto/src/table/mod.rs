//! The learner's side of one replay shard. Its questions go down a channel, which the replay in the same process or
//! [`attach`] answers.

mod attach;

pub use attach::attach;
use cil_core::Plan;
use futures::{Stream, stream};
use tokio::sync::{mpsc, oneshot};

use crate::wire::{Answer, question::Kind};

/// The most questions that one shard works on at a time.
pub const IN_FLIGHT: usize = 8;
/// The most transitions in one draw.
pub const MAX_DRAW: usize = 1 << 16;

/// The most frames or bases of `bytes` each in one fetch. Small answers can be restored while the next are under way.
pub fn max_fetch(bytes: usize) -> usize {
    ((1 << 20) / bytes.max(1)).clamp(1, 4096)
}

/// What a learner tells a shard when it connects.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Opening {
    /// The same for every start of one run, and for no other run.
    pub run: u64,
    /// The run whose directory this one's is a copy of, or 0.
    pub parent_run: u64,
    /// Rises with each start.
    pub epoch: u64,
    pub first_rollout: u64,
    pub plan: Plan,
    pub shard: usize,
    pub shards: usize,
}

/// Nobody answers any more, because the run is stopping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the link to the replay has closed")]
pub struct Closed;

pub type Asked = (Kind, oneshot::Sender<Answer>);

#[derive(Clone)]
pub struct Asker(mpsc::Sender<Asked>);

pub struct Inbox(mpsc::Receiver<Asked>);

/// An answer that is yet to come.
pub struct Promise {
    answer: oneshot::Receiver<Answer>,
    asker: Asker,
}

pub fn channel() -> (Asker, Inbox) {
    let (sender, receiver) = mpsc::channel(IN_FLIGHT);
    (Asker(sender), Inbox(receiver))
}

impl Asker {
    /// Blocks only while the channel is full. Questions that are open together may be answered in any order.
    pub fn ask(&self, question: Kind) -> Result<Promise, Closed> {
        let (reply, answer) = oneshot::channel();
        self.0.blocking_send((question, reply)).map_err(|_| Closed)?;
        Ok(Promise { answer, asker: self.clone() })
    }
}

impl Promise {
    pub fn wait(self) -> Result<Answer, Closed> {
        futures::executor::block_on(reply(self.answer, &self.asker.0)).ok_or(Closed)
    }
}

/// The answer to something sent through `channel`, unless its receiver has gone. What is sent just as the receiver
/// goes stays in the channel, so the sender of its answer is never dropped.
pub async fn reply<T, Q>(answer: oneshot::Receiver<T>, channel: &mpsc::Sender<Q>) -> Option<T> {
    tokio::select! {
        biased;
        answer = answer => answer.ok(),
        () = channel.closed() => None,
    }
}

impl Inbox {
    /// Ends when every asker has gone.
    pub fn questions(mut self) -> impl Stream<Item = Asked> {
        stream::poll_fn(move |context| self.0.poll_recv(context))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_that_is_sent_as_the_inbox_goes_does_not_wait_forever() {
        let (asker, inbox) = channel();
        let place = asker.0.try_reserve().unwrap();
        drop(inbox);
        let (reply, answer) = oneshot::channel();
        place.send((Kind::Discard(Default::default()), reply));
        assert_eq!(Promise { answer, asker: asker.clone() }.wait(), Err(Closed));
    }
}
