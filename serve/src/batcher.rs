//! The threads that act with one snapshot. Each takes all that is waiting, up to a pass's worth, so a lone call never
//! waits for company.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{Arc, Mutex},
};

use anyhow::Result;
use bytes::Bytes;
use cil_core::{
    config::Config,
    seed::{Generator, Stream, generator},
};
use cil_nets::{Agent, Snapshot};
use futures::{StreamExt, TryStreamExt, stream};
use metrics::counter;
use tokio::sync::{mpsc, oneshot};
use tonic::Status;

/// Further callers wait for room.
const QUEUED_JOBS: usize = 1024;

/// At most a pass's observations.
struct Job {
    observations: Bytes,
    greedy: bool,
    reply: oneshot::Sender<Vec<f32>>,
}

/// Its threads end once it is dropped and they have answered everyone.
pub struct Batcher {
    pub config: Config,
    pub version: u64,
    threads: usize,
    jobs: mpsc::Sender<Job>,
}

fn pass_bytes(config: &Config) -> usize {
    Agent::rows_per_pass(config) * config.layout().observation_bytes()
}

impl Batcher {
    pub fn start(snapshot: &Snapshot, threads: usize) -> Result<Self> {
        let (config, version) = (&snapshot.config, snapshot.details.step);
        let (jobs, queue) = mpsc::channel(QUEUED_JOBS);
        let queue = Arc::new(Mutex::new(queue));
        for index in 0..threads {
            let rng = generator(RandomState::new().hash_one(index), Stream::EvalActions, 0);
            let worker = Worker { agent: Agent::new(snapshot)?, config: config.clone(), queue: queue.clone(), rng };
            std::thread::Builder::new().name(format!("cil-serve-{index}")).spawn(|| worker.run())?;
        }
        Ok(Self { config: config.clone(), version, threads, jobs })
    }

    /// A large call is shared among the threads, and takes turns with the other calls.
    pub async fn act(&self, observations: Bytes, greedy: bool) -> Result<Vec<f32>, Status> {
        let parts: Vec<_> =
            observations.chunks(pass_bytes(&self.config)).map(|part| observations.slice_ref(part)).collect();
        let submit = |observations| async move {
            let (reply, actions) = oneshot::channel();
            let _ = self.jobs.send(Job { observations, greedy, reply }).await;
            actions.await.map_err(|_| Status::internal("inference failed"))
        };
        stream::iter(parts).map(submit).buffered(2 * self.threads).try_concat().await
    }
}

struct Worker {
    agent: Agent,
    config: Config,
    queue: Arc<Mutex<mpsc::Receiver<Job>>>,
    rng: Generator,
}

impl Worker {
    fn run(mut self) {
        cil_torch::init_thread();
        let layout = self.config.layout();
        let rows = |job: &Job| job.observations.len() / layout.observation_bytes();
        while let Some(jobs) = self.next_batch() {
            let observations = jobs.iter().map(|job| &job.observations[..]).collect::<Vec<_>>().concat();
            let mut greedy = jobs.iter().flat_map(|job| std::iter::repeat_n(job.greedy, rows(job)));
            let mut actions = Vec::new();
            self.agent.decide(&observations, |decision| {
                decision.choose(greedy.next() == Some(true), &mut self.rng, &mut actions);
            });
            counter!("cil_serve_batches_total").increment(1);
            for job in jobs {
                let theirs = actions.drain(..rows(&job) * layout.env.actions.width()).collect();
                let _ = job.reply.send(theirs);
            }
        }
    }

    fn next_batch(&self) -> Option<Vec<Job>> {
        let mut queue = self.queue.lock().ok()?;
        let first = queue.blocking_recv()?;
        let (mut bytes, mut jobs) = (first.observations.len(), vec![first]);
        while bytes < pass_bytes(&self.config)
            && let Ok(job) = queue.try_recv()
        {
            bytes += job.observations.len();
            jobs.push(job);
        }
        Some(jobs)
    }
}
