//! Inference for the groups that share one batch.
//!
//! On a CPU each thread has a lane to itself, so a group's results do not depend on which others are at work. On a
//! GPU several threads share a lane, and one lane's environments step while another's batch is on the device.

use std::sync::{
    Mutex, MutexGuard, TryLockError,
    atomic::{AtomicU64, Ordering},
};

use anyhow::Result;
use cil_core::{Weights, config::Config};
use cil_nets::{Decision, Policy};
use crossbeam::utils::Backoff;
use tch::Device;

pub struct Lane {
    batch: Mutex<Batch>,
    /// Counts the batches that have run.
    round: AtomicU64,
    /// Rows of the batch per seat.
    envs: usize,
}

struct Batch {
    policy: Policy,
    /// The version of the policy's weights.
    version: Option<u64>,
    members: usize,
    staged: usize,
}

/// One thread's place in a lane, for the length of an unroll.
pub struct Member<'a> {
    lane: &'a Lane,
    first_row: usize,
}

impl Lane {
    pub fn new(config: &Config, seats: usize, device: Device) -> Result<Self> {
        cil_torch::init_thread();
        let envs = config.layout().envs;
        let batch = Batch { policy: Policy::new(config, seats * envs, device)?, version: None, members: 0, staged: 0 };
        Ok(Self { batch: Mutex::new(batch), round: AtomicU64::new(0), envs })
    }

    /// Waits for members that act on other weights to finish.
    pub fn join(&self, seat: usize, weights: &Weights) -> Result<Member<'_>> {
        let backoff = Backoff::new();
        loop {
            let mut batch = self.lock();
            if batch.members == 0 && batch.version != Some(weights.version) {
                batch.policy.load(weights)?;
                batch.version = Some(weights.version);
            }
            if batch.version == Some(weights.version) {
                batch.members += 1;
                return Ok(Member { lane: self, first_row: seat * self.envs });
            }
            drop(batch);
            backoff.snooze();
        }
    }

    /// Spins, because waking a parked thread takes as long as the whole batch.
    fn lock(&self) -> MutexGuard<'_, Batch> {
        let backoff = Backoff::new();
        loop {
            match self.batch.try_lock() {
                Ok(batch) => return batch,
                Err(TryLockError::WouldBlock) => backoff.snooze(),
                Err(TryLockError::Poisoned(_)) => panic!("inference failed on another thread"),
            }
        }
    }

    fn run_if_complete(&self, mut batch: MutexGuard<Batch>) {
        if batch.staged > 0 && batch.staged == batch.members {
            batch.policy.run();
            batch.staged = 0;
            self.round.fetch_add(1, Ordering::Release);
        }
    }
}

impl Member<'_> {
    /// Calls `act` with the decision for each environment, in order.
    pub fn decide(&mut self, frames: &[u8], bases: &[i16], act: impl FnMut(Decision)) {
        let lane = self.lane;
        let mut batch = lane.lock();
        batch.policy.stage(self.first_row, frames, bytemuck::cast_slice(bases));
        batch.staged += 1;
        let round = lane.round.load(Ordering::Acquire);
        lane.run_if_complete(batch);

        let backoff = Backoff::new();
        while lane.round.load(Ordering::Acquire) == round && !lane.batch.is_poisoned() {
            backoff.snooze();
        }
        // The next batch cannot run before this member has staged for it.
        lane.lock().policy.decisions().skip(self.first_row).take(lane.envs).for_each(act);
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        if !self.lane.batch.is_poisoned() {
            let mut batch = self.lane.lock();
            batch.members -= 1;
            self.lane.run_if_complete(batch);
        }
    }
}

#[cfg(test)]
mod tests {
    use cil_core::seed::{Stream, generator};
    use cil_nets::{Network, archive::tensor_bytes};

    use super::*;

    #[test]
    fn members_that_come_and_go_each_get_their_own_decisions() {
        let overrides = ["cil.channels=[0,0,0]", "env.count=2", "env.groups=1", "net.value_gain=1"].map(String::from);
        let config = Config::load("lava-river", &overrides).unwrap();
        let network = Network::new(&config, Device::Cpu).unwrap();
        let weights = [0, 1].map(|version| {
            network.parameters().initialize(generator(version, Stream::Weights, 0));
            Weights::new(version, tensor_bytes(network.parameters().vector()).into())
        });
        let values = |lane: &Lane, seat: usize, who: usize| {
            cil_torch::init_thread();
            let (mut member, mut values) = (lane.join(seat, &weights[who / 2]).unwrap(), Vec::new());
            for step in 0..3 + 4 * who {
                member.decide(&vec![(80 * who + step) as u8; 2 * 588], &[], |decision| values.push(decision.value));
            }
            values
        };
        let [shared, alone] = &[3, 1].map(|seats| Lane::new(&config, seats, Device::Cpu).unwrap());
        let together = std::thread::scope(|scope| {
            [0, 1, 2].map(|who| scope.spawn(move || values(shared, who, who))).map(|thread| thread.join().unwrap())
        });
        for (who, got) in together.iter().enumerate() {
            let wanted = values(alone, 0, who);
            assert!(got.len() == wanted.len() && got.iter().zip(wanted).all(|(a, b)| (a - b).abs() < 1e-5));
        }
    }
}
