//! The threads that work through an actor's leases.

use std::{sync::Arc, time::Instant};

use anyhow::{Context, Result, anyhow};
use cil_core::{ActorEvent, Lease, Order, Unroll, config::Config};
use cil_envs::RestartBudget;
use crossbeam::channel::{self, Receiver};
use futures::{StreamExt, stream::FuturesUnordered};
use metrics::{describe_counter, describe_histogram, histogram};
use tokio::sync::{mpsc, oneshot};

use crate::{Link, Resources, group::Stepper, lane::Lane, takeover::Keeper};

/// The learner is sent at most this much of each end of an environment's error.
const MAX_ERROR_HALF_BYTES: usize = 4 << 10;

/// Why an actor's work ended without an error.
#[derive(Debug, PartialEq, Eq)]
pub enum Ending {
    Complete,
    LearnerGone,
}

/// Works on leases until the run is complete or the learner has gone.
pub async fn work(config: &Config, resources: Resources, mut link: Link) -> Result<Ending> {
    describe_counter!("cil_actor_steps_total", "Agent steps taken.");
    describe_counter!("cil_actor_observations_total", "Observations seen: one a step, and the first and last ones.");
    describe_counter!("cil_bases_total", "Observations whose bases were computed.");
    describe_histogram!("cil_actor_unroll_seconds", "Time per unroll in each phase, and waiting for the lease.");
    cil_envs::check_installed(&config.env)?;

    let Resources { threads, device } = resources;
    let threads = threads.min(config.env.groups);
    let seats = if device.is_cuda() { threads.div_ceil(config.gpu.lanes) } else { 1 };
    // The learner never has more leases out with an actor than the actor has threads.
    let (leases, queue) = channel::bounded(threads);
    let (mut exits, keeper) = (FuturesUnordered::new(), Keeper::new(config));
    for first in (0..threads).step_by(seats) {
        let lane_config = config.clone();
        // On a GPU this compiles kernels.
        let lane = Arc::new(tokio::task::spawn_blocking(move || Lane::new(&lane_config, seats, device)).await??);
        for seat in 0..seats.min(threads - first) {
            let worker = Worker {
                config: config.clone(),
                keeper: keeper.clone(),
                lane: lane.clone(),
                seat,
                leases: queue.clone(),
                events: link.events.clone(),
                unrolls: link.unrolls.clone(),
            };
            let (exit, exited) = oneshot::channel();
            std::thread::Builder::new()
                .name(format!("cil-actor-{}", first + seat))
                .spawn(|| exit.send(worker.run()))?;
            exits.push(exited);
        }
    }
    loop {
        tokio::select! {
            order = link.orders.recv() => match order {
                Some(Order::Work(lease)) => leases.try_send(lease).map_err(|_| anyhow!("the learner sent too many leases"))?,
                Some(Order::Complete) => return Ok(Ending::Complete),
                None => return Ok(Ending::LearnerGone),
            },
            Some(exit) = exits.next() => exit.context("an actor thread panicked")??,
        }
    }
}

struct Worker {
    config: Config,
    keeper: Keeper,
    lane: Arc<Lane>,
    seat: usize,
    leases: Receiver<Lease>,
    events: mpsc::Sender<ActorEvent>,
    unrolls: mpsc::Sender<Unroll>,
}

fn abbreviate_error(message: &str) -> String {
    if message.len() <= 2 * MAX_ERROR_HALF_BYTES {
        return message.into();
    }
    let head = &message[..message.floor_char_boundary(MAX_ERROR_HALF_BYTES)];
    let tail = &message[message.ceil_char_boundary(message.len() - MAX_ERROR_HALF_BYTES)..];
    format!("{head}\n...\n{tail}")
}

impl Worker {
    /// If an environment fails, discards the partial unroll and starts it again with new instances, within `restarts`.
    fn collect_unroll(&self, stepper: &mut Stepper, lease: &Lease, restarts: &mut RestartBudget) -> Result<Unroll> {
        let mut attempt = 0;
        loop {
            let error = match stepper.unroll(lease, attempt, || self.lane.join(self.seat, &lease.weights)) {
                Ok(unroll) => {
                    restarts.record_success(unroll.layout().transitions());
                    return Ok(unroll);
                }
                Err(error) => error,
            };
            if !restarts.try_restart(error.as_ref()) {
                return Err(error);
            }
            let message = format!("group {}: {error:#}", lease.ticket.group);
            let _ = self.events.blocking_send(ActorEvent::EnvRestarted(abbreviate_error(&message)));
            attempt += 1;
        }
    }

    fn run(self) -> Result<()> {
        cil_torch::init_thread();
        let mut stepper = Stepper::new(&self.config, self.keeper.clone())?;
        let mut restarts = RestartBudget::default();
        let mut idle_since = Instant::now();
        for lease in &self.leases {
            histogram!("cil_actor_unroll_seconds", "phase" => "waiting").record(idle_since.elapsed());
            let unroll = self.collect_unroll(&mut stepper, &lease, &mut restarts)?;
            let unroll = if self.config.plan().layout.packed { cil_codec::pack(&unroll) } else { unroll };
            idle_since = Instant::now();
            if self.unrolls.blocking_send(unroll).is_err()
                || self.events.blocking_send(ActorEvent::Finished(lease.ticket)).is_err()
            {
                break;
            }
        }
        Ok(())
    }
}
