//! Turns orders for rollouts into leases, one rollout after another, and the unrolls that come back into rollouts in
//! group order.

mod ends;
mod leases;
mod standing;

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytes::Bytes;
use cil_core::{ActorEvent, Lease, Order, Plan, Ticket, Unroll, config::Config};
use cil_proto::{
    connection::Url,
    wire::{Standing, standing::Shard},
};
use ends::{Arrival, News, Request, Wanted};
pub use ends::{Collected, Collector, Roster};
use futures::{
    StreamExt,
    stream::{self, SelectAll},
};
use leases::{ActorId, Leases};
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use standing::Pace;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, MissedTickBehavior},
};

use crate::Progress;

const TICK: Duration = Duration::from_millis(250);
/// A wait is logged once it is this much longer than twice the one before.
const FIRST_NOTICE: Duration = Duration::from_secs(5);
const NOTICE_EVERY: Duration = Duration::from_secs(30);
const FIRST_ADVICE: Duration = Duration::from_secs(60);
const ADVICE_EVERY: Duration = Duration::from_secs(600);

struct Actor {
    address: String,
    orders: mpsc::Sender<Order>,
    /// The newest version of the weights that it was sent, and when.
    pushed: Option<(u64, Instant)>,
}

pub struct Dispatcher {
    config: Config,
    epoch: u64,
    leases: Leases,
    actors: HashMap<ActorId, Actor>,
    /// None for a replay in this process.
    shards: Vec<Shard>,
    /// The first is being played.
    wanted: VecDeque<Wanted>,
    delivered: Vec<Unroll>,
    states: Vec<Bytes>,
    first_lease: Option<Instant>,
    slowest_push: Option<Duration>,
    env_restart_count: u64,
    last_env_error: Option<String>,
    next_notice: Instant,
    next_advice: Instant,
    pace: watch::Receiver<Pace>,
    news: mpsc::Receiver<News>,
    requests: mpsc::UnboundedReceiver<Request>,
    rollouts: mpsc::UnboundedSender<Collected>,
    last_standing: Arc<OnceLock<Standing>>,
}

impl Dispatcher {
    /// `states` are where the groups stand.
    pub fn new(config: &Config, progress: &Progress, states: Vec<Bytes>, shards: &[Url]) -> (Self, Roster, Collector) {
        let (news_sender, news) = mpsc::channel(16);
        let (request_sender, requests) = mpsc::unbounded_channel();
        let (rollouts, rollout_receiver) = mpsc::unbounded_channel();
        let (pace_sender, pace) = watch::channel(Pace::new(progress.clone()));
        let patience = Duration::from_secs_f64(config.learner.lease_seconds);
        let dispatcher = Self {
            config: config.clone(),
            epoch: progress.epoch,
            leases: Leases::new(config.env.groups, patience, config.env.name.is_hosted()),
            actors: HashMap::new(),
            shards: shards.iter().map(|url| Shard { url: url.to_string(), connected: false }).collect(),
            wanted: VecDeque::new(),
            delivered: Vec::new(),
            states,
            first_lease: None,
            slowest_push: None,
            env_restart_count: 0,
            last_env_error: None,
            next_notice: Instant::now(),
            next_advice: Instant::now() + FIRST_ADVICE,
            pace,
            news,
            requests,
            rollouts,
            last_standing: Arc::default(),
        };
        let roster =
            Roster { news: news_sender, groups: config.env.groups, last_standing: dispatcher.last_standing.clone() };
        (dispatcher, roster, Collector { requests: request_sender, rollouts: rollout_receiver, pace: pace_sender })
    }

    /// Runs until the [`Collector`] is done.
    pub async fn run(mut self, mut unrolls: mpsc::Receiver<Unroll>) {
        describe_gauge!("cil_actors", "Actors that are connected.");
        describe_gauge!("cil_actors_wanted", "Actors that would keep the learner's waiting to a tenth of its time.");
        describe_gauge!(
            "cil_learner_waiting_ratio",
            "The share of its recent time that the learner waited for actors."
        );
        describe_gauge!("cil_learner_wait_seconds", "How long the learner has been waiting now; 0 while it trains.");
        describe_counter!("cil_leases_expired_total", "Leases that missed their deadline.");
        describe_histogram!("cil_weights_push_seconds", "Time until the last actor of a rollout had its new weights.");
        describe_counter!("cil_env_restarts_total", "Groups that were restarted because an environment failed.");
        counter!("cil_leases_expired_total").increment(0);
        counter!("cil_env_restarts_total").increment(0);
        // Each item is an actor and its event, or `None` when it has gone.
        let mut all_events = SelectAll::new();
        let mut ids = 1..;
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            gauge!("cil_actors").set(self.actors.len() as f64);
            tokio::select! {
                Some(news) = self.news.recv() => match news {
                    News::Arrival(Arrival { address, threads, orders, events }) => {
                        let actor = ids.next().expect("an endless range");
                        tracing::info!("actor {actor} ({address}) joined with {threads} threads");
                        self.leases.join(actor, threads);
                        self.actors.insert(actor, Actor { address, orders, pushed: None });
                        all_events.push(events.map(Some).chain(stream::iter([None])).map(move |event| (actor, event)));
                    }
                    News::Shard { index, connected } => self.note_shard(index, connected),
                    News::Inquiry(reply) => drop(reply.send(self.standing(Instant::now()))),
                },
                Some((actor, event)) = all_events.next() => self.handle_event(actor, event),
                Some(unroll) = unrolls.recv() => self.accept(unroll),
                request = self.requests.recv() => match request {
                    Some(Request::Rollout(wanted)) => {
                        self.wanted.push_back(wanted);
                        if self.wanted.len() == 1 {
                            self.leases.start_rollout();
                        }
                    }
                    Some(Request::Complete) => return self.send_everyone_home().await,
                    None => return,
                },
                _ = ticks.tick() => self.watch_deadlines(),
            }
            self.lease_open_groups();
        }
    }

    /// Tells the actors that are here, and those that were just then connecting, that the run is complete.
    async fn send_everyone_home(mut self) {
        let _ = self.last_standing.set(self.final_standing());
        self.news.close();
        self.actors.drain().for_each(|(_, actor)| drop(actor.orders.try_send(Order::Complete)));
        while let Some(news) = self.news.recv().await {
            if let News::Arrival(Arrival { orders, .. }) = news {
                let _ = orders.try_send(Order::Complete);
            }
        }
        ["cil_actors", "cil_actors_wanted", "cil_learner_wait_seconds"]
            .into_iter()
            .for_each(|name| gauge!(name).set(0));
    }

    fn note_shard(&mut self, index: usize, connected: bool) {
        self.shards[index].connected = connected;
        if connected {
            self.leases.reopen(|_, group| Plan::shard_of(group, self.shards.len()) == index);
        }
    }

    fn handle_event(&mut self, actor: ActorId, event: Option<ActorEvent>) {
        match event {
            Some(ActorEvent::Finished(Ticket { rollout, group, .. })) => {
                let current = self.wanted.front().is_some_and(|wanted| wanted.rollout == rollout);
                self.leases.finished(actor, current.then_some(group), Instant::now());
            }
            Some(ActorEvent::Received(version)) => {
                let pushed =
                    self.actors.get(&actor).and_then(|actor| actor.pushed).filter(|(sent, _)| *sent == version);
                self.slowest_push = self.slowest_push.max(pushed.map(|(_, when)| when.elapsed()));
            }
            Some(ActorEvent::EnvRestarted(message)) => {
                // A traceback holds the environment's own text, which must not control an operator's terminal.
                let message = message.replace(|each: char| each.is_control() && each != '\n', " ");
                tracing::warn!("actor {actor} restarts {message}");
                counter!("cil_env_restarts_total").increment(1);
                self.env_restart_count += 1;
                self.last_env_error = Some(message);
            }
            None => self.dismiss(actor),
        }
    }

    fn dismiss(&mut self, actor: ActorId) {
        if self.actors.remove(&actor).is_some() {
            tracing::info!("actor {actor} left; {} remain", self.actors.len());
        }
        self.leases.leave(actor);
    }

    fn lease_open_groups(&mut self) {
        // Unrolls would have nowhere to go, and their actors would pass for late.
        while self.shards.iter().all(|shard| shard.connected)
            && let Some(Wanted { rollout, weights }) = self.wanted.front()
            && let Some((id, group)) = self.leases.assign(Instant::now())
        {
            self.first_lease.get_or_insert_with(Instant::now);
            let ticket = Ticket { epoch: self.epoch, rollout: *rollout, group };
            let lease = Lease { ticket, weights: weights.clone(), state: self.states[group].clone() };
            let actor = self.actors.get_mut(&id).expect("a seat has its actor");
            if actor.pushed.is_none_or(|(version, _)| version != weights.version) {
                actor.pushed = Some((weights.version, Instant::now()));
            }
            if actor.orders.try_send(Order::Work(lease)).is_err() {
                self.dismiss(id);
            }
        }
    }

    fn accept(&mut self, unroll: Unroll) {
        let Some(wanted) = self.wanted.front() else { return };
        let Ticket { epoch, rollout, group } = unroll.ticket();
        let current = (epoch, rollout, unroll.weights_version(), unroll.layout())
            == (self.epoch, wanted.rollout, wanted.weights.version, self.config.plan().layout);
        if current && self.leases.deliver(group, Instant::now()) {
            // A copy, so that the unroll's memory can go.
            self.states[group] = Bytes::copy_from_slice(&unroll.columns().state);
            self.delivered.push(unroll);
        }
        if self.delivered.len() == self.states.len() {
            let mut unrolls = std::mem::take(&mut self.delivered);
            unrolls.sort_by_key(|unroll| unroll.ticket().group);
            let first_lease = self.first_lease.unwrap_or_else(Instant::now).into_std();
            let _ = self.rollouts.send(Collected { unrolls, states: self.states.clone(), first_lease });
            self.wanted.pop_front();
            self.slowest_push.take().inspect(|&time| histogram!("cil_weights_push_seconds").record(time));
            if !self.wanted.is_empty() {
                self.leases.start_rollout();
            }
        }
    }

    fn watch_deadlines(&mut self) {
        let now = Instant::now();
        for (actor, group) in self.leases.expire(now) {
            tracing::warn!("group {group} did not come back from actor {actor} in time, and is leased again");
            counter!("cil_leases_expired_total").increment(1);
        }
        let Pace { waiting, since, usual_wait, .. } = *self.pace.borrow();
        let share = self.pace.borrow().waiting_share(now);
        gauge!("cil_learner_waiting_ratio").set(share);
        gauge!("cil_learner_wait_seconds").set(if waiting { now - since } else { Duration::ZERO });
        gauge!("cil_actors_wanted").set(self.actors_wanted(share));
        if waiting && now >= self.next_notice.max(since + FIRST_NOTICE + 2 * usual_wait.min(NOTICE_EVERY)) {
            tracing::info!("{}", self.standing(now).waiting);
            self.next_notice = now + NOTICE_EVERY;
        }
        if now >= self.next_advice {
            tracing::info!("{}", self.standing(now).advice);
            self.next_advice = now + ADVICE_EVERY;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_rollout_is_in_group_order_whatever_arrives() {
        let config = Config::load("lava-river", &["env.groups=2".into()]).unwrap();
        let progress = Progress::default().restarted();
        let (dispatcher, roster, mut collector) =
            Dispatcher::new(&config, &progress, vec!["a".into(), "b".into()], &[]);
        let (epoch, layout) = (progress.epoch, config.plan().layout);
        let (unrolls, receiver) = mpsc::channel(8);
        tokio::spawn(dispatcher.run(receiver));
        let mut orders = roster.join("here".into(), 2, stream::pending()).await;
        let collected = tokio::task::spawn_blocking(move || {
            collector.order(5, cil_core::Weights::new(5, Bytes::new()));
            let unrolls = collector.next_rollout();
            collector.complete();
            unrolls.unwrap().unrolls
        });
        for state in ["a", "b"] {
            assert!(matches!(orders.recv().await, Some(Order::Work(lease)) if lease.state == state));
        }
        let ticket = |epoch, rollout, group| Ticket { epoch, rollout, group };
        let [first, second] = [0, 1].map(|group| ticket(epoch, 5, group));
        for ticket in [ticket(epoch - 1, 5, 0), ticket(epoch, 4, 0), ticket(epoch, 5, 2), second, second, first] {
            unrolls.send(Unroll::example(ticket, layout)).await.unwrap();
        }
        assert_eq!(collected.await.unwrap().iter().map(Unroll::ticket).collect::<Vec<_>>(), [first, second]);
        assert_eq!(orders.recv().await, Some(Order::Complete));
    }
}
