//! A learner without a network or tensors, joined to its replay shards in either way.

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::Result;
use cil_core::{Plan, Ticket, Unroll, config::Config};
use cil_feed::{Drawn, Feed, HostBatch};
use cil_proto::{
    connection::{Retry, Url},
    table::{self, Asker, Opening},
    unrolls::pieces,
    wire::{Commit, Contents, question::Kind, replay_client::ReplayClient},
};
use tokio::{runtime::Runtime, sync::mpsc, task::JoinHandle};

use crate::world::{Key, Sample, World};

pub fn config(changes: &str) -> Config {
    let usual = "steps=100000 env.count=6 env.groups=3 env.pixels=8 cil.patch=4 cil.neighborhood=3 algo.unroll=3 \
                 env.stack=3 cil.channels=[1,1,0] algo.gamma=0.8 algo.batch=32 algo.n_step=3 replay.warmup=0";
    let changes: Vec<_> = usual.split_whitespace().chain(changes.split_whitespace()).map(String::from).collect();
    Config::load("reach-sac", &changes).unwrap()
}

fn runtime() -> Runtime {
    tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

/// A replay service, which vanishes when dropped.
pub struct Server {
    pub address: SocketAddr,
    _runtime: Runtime,
}

impl Server {
    pub fn start(dir: Option<&Path>) -> Self {
        Self::start_at("127.0.0.1:0".parse().unwrap(), dir)
    }

    fn start_at(address: SocketAddr, dir: Option<&Path>) -> Self {
        let runtime = runtime();
        let service = runtime.block_on(cil_replay::Service::new(dir.map(Path::to_owned))).unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind(address)).unwrap();
        let address = listener.local_addr().unwrap();
        runtime.spawn(service.serve(listener, Default::default()));
        Self { address, _runtime: runtime }
    }

    pub fn restart(self, dir: Option<&Path>) -> Self {
        let address = self.address;
        drop(self);
        Self::start_at(address, dir)
    }

    pub fn shard(&self) -> Shard {
        Shard::Remote(self.address.to_string().parse().unwrap())
    }
}

#[derive(Clone)]
pub enum Shard {
    Embedded(Option<PathBuf>),
    Remote(Url),
}

enum Inlet {
    Channel(mpsc::Sender<Unroll>),
    Service(Url),
}

#[derive(Clone, Copy)]
pub struct Start {
    pub run: u64,
    pub epoch: u64,
    pub first_rollout: u64,
}

pub const FIRST: Start = Start { run: 7, epoch: 1, first_rollout: 0 };

pub struct Rig {
    pub feed: Feed,
    /// The next one to play.
    pub rollout: u64,
    /// The unrolls that the tables were given and told to commit, in order.
    pub committed: Vec<Key>,
    /// New frames in all batches.
    pub fetched: usize,
    /// An item each time that a remote shard has connected again.
    pub reconnects: mpsc::UnboundedReceiver<()>,
    config: Config,
    epoch: u64,
    updates: u64,
    caches: (Vec<u8>, Vec<i16>),
    askers: Vec<Asker>,
    inlets: Vec<Inlet>,
    receipts: mpsc::Receiver<Unroll>,
    links: Vec<JoinHandle<Result<()>>>,
    runtime: Runtime,
}

/// What the learner's device does: copies the new rows into the cache, then selects the batch's.
fn gather<T: Copy>(cache: &mut [T], new: &[T], slots: &[i64], rows: &[i64], width: usize) -> Vec<T> {
    for (index, &slot) in slots.iter().enumerate().filter(|_| !cache.is_empty()).collect::<Vec<_>>() {
        cache[slot as usize * width..][..width].copy_from_slice(&new[index * width..][..width]);
    }
    let source = if cache.is_empty() { new } else { cache };
    rows.iter().flat_map(|&row| &source[row as usize * width..][..width]).copied().collect()
}

impl Rig {
    pub fn new(config: &Config, shards: &[Shard], Start { run, epoch, first_rollout }: Start) -> Self {
        let (runtime, plan) = (runtime(), config.plan());
        let ((to_learner, receipts), (lost, reconnects)) = (mpsc::channel(64), mpsc::unbounded_channel());
        let (mut askers, mut inlets, mut links) = (Vec::new(), Vec::new(), Vec::new());
        for (shard, place) in shards.iter().cloned().enumerate() {
            let opening = Opening { run, parent_run: 0, epoch, first_rollout, plan, shard, shards: shards.len() };
            let ((asker, inbox), to_learner, lost) = (table::channel(), to_learner.clone(), lost.clone());
            askers.push(asker);
            links.push(match place {
                Shard::Embedded(dir) => {
                    let (inlet, from_actors) = mpsc::channel(1);
                    inlets.push(Inlet::Channel(inlet));
                    runtime.spawn(cil_replay::relay(opening, dir, from_actors, to_learner, inbox))
                }
                Shard::Remote(url) => {
                    inlets.push(Inlet::Service(url.clone()));
                    let connections = Arc::new(AtomicUsize::new(0));
                    let on_change = async move |connected: bool| {
                        if connected && connections.fetch_add(1, Ordering::Relaxed) > 0 {
                            lost.send(()).unwrap();
                        }
                    };
                    runtime.spawn(async move {
                        table::attach(&url, &Default::default(), opening, to_learner, inbox, on_change).await
                    })
                }
            });
        }
        let (feed, layout) = (Feed::new(config, askers.clone()), plan.layout);
        Self {
            caches: (vec![0; feed.slots() * layout.frame_bytes()], vec![0; feed.slots() * layout.basis_values]),
            feed,
            rollout: first_rollout,
            committed: Vec::new(),
            fetched: 0,
            reconnects,
            config: config.clone(),
            epoch,
            updates: 0,
            askers,
            inlets,
            receipts,
            links,
            runtime,
        }
    }

    pub fn ticket(&self, rollout: u64, group: usize) -> Ticket {
        Ticket { epoch: self.epoch, rollout, group }
    }

    pub fn insert(&self, unroll: &Unroll) {
        match &self.inlets[Plan::shard_of(unroll.ticket().group, self.inlets.len())] {
            Inlet::Channel(inlet) => inlet.blocking_send(unroll.clone()).unwrap(),
            Inlet::Service(url) => self.runtime.block_on(async {
                let (mut client, mut retry) =
                    (ReplayClient::new(url.channel(&Default::default()).unwrap()), Retry::new("replay", url));
                while let Err(status) = client.insert(futures::stream::iter(pieces(unroll))).await {
                    retry.after(status).await.unwrap();
                }
            }),
        }
    }

    /// Inserts `unroll` and returns the next receipt.
    pub fn deliver(&mut self, unroll: &Unroll) -> Unroll {
        self.insert(unroll);
        self.receipts.blocking_recv().expect("a receipt")
    }

    /// Delivers the next rollout, last group first, without committing it.
    pub fn collect(&mut self, world: &mut World) -> Vec<Unroll> {
        let unrolls: Vec<_> = (0..self.config.env.groups).map(|g| world.play(self.ticket(self.rollout, g))).collect();
        for unroll in unrolls.iter().rev() {
            assert_eq!(self.deliver(unroll), unroll.clone().into_packed(Default::default()));
        }
        self.rollout += 1;
        unrolls
    }

    /// Commits one rollout, all of whose groups have been delivered.
    pub fn commit(&mut self, rollout: u64) -> cil_feed::Held {
        self.committed.extend((0..self.config.env.groups).map(|group| (rollout, group)));
        self.feed.commit(rollout + 1).unwrap()
    }

    pub fn play(&mut self, world: &mut World, rollouts: usize) {
        for _ in 0..rollouts {
            self.collect(world);
            self.commit(self.rollout - 1);
        }
    }

    pub fn contents(&self, shard: usize) -> Contents {
        self.askers[shard].ask(Kind::Commit(Commit { horizon: 0 })).unwrap().wait().unwrap().contents.unwrap()
    }

    /// The newest unrolls of each shard, as many as it says that it holds.
    pub fn held(&self) -> Vec<Key> {
        let shards = self.askers.len();
        let of_shard = |shard| {
            let newest = self.committed.iter().rev().filter(move |key| Plan::shard_of(key.1, shards) == shard);
            newest.take(self.contents(shard).steps as usize / self.config.layout().transitions()).copied()
        };
        (0..shards).flat_map(of_shard).collect()
    }

    pub fn batch(&mut self) -> Option<(Vec<Sample>, Drawn)> {
        self.updates += 1;
        self.batch_of(self.updates).unwrap()
    }

    pub fn batch_of(&mut self, update: u64) -> Result<Option<(Vec<Sample>, Drawn)>> {
        let (layout, count) = (self.config.layout(), self.config.algo.batch);
        let (frame, basis, stacked) = (layout.frame_bytes(), layout.basis_values, 2 * count * layout.stack);
        let (mut new_frames, mut new_bases) = (vec![0; stacked * frame], vec![0; 2 * count * basis]);
        let [mut frame_slots, mut frame_rows, mut basis_slots, mut basis_rows] =
            [stacked, stacked, 2 * count, 2 * count].map(|length| vec![-1; length]);
        let mut scalars = vec![0.0; count * 5];
        let batch = HostBatch {
            new_frames: &mut new_frames,
            new_bases: &mut new_bases,
            frame_slots: &mut frame_slots,
            basis_slots: &mut basis_slots,
            frame_rows: &mut frame_rows,
            basis_rows: &mut basis_rows,
            scalars: &mut scalars,
        };
        let Some(drawn) = self.feed.fill(update, batch)? else { return Ok(None) };
        self.fetched += drawn.new_frames;
        let frames = gather(&mut self.caches.0, &new_frames, &frame_slots[..drawn.new_frames], &frame_rows, frame);
        let bases = gather(&mut self.caches.1, &new_bases, &basis_slots[..drawn.new_bases], &basis_rows, basis);
        let sample = |(at, row): (usize, &[f32; 5])| {
            let (&[step, half, reward, discount, weight], stack) = (row, layout.stack * frame);
            assert_eq!(half, 0.5);
            let frames = [at, count + at].map(|at| frames[at * stack..][..stack].to_vec());
            let bases = [at, count + at].map(|at| bases[at * basis..][..basis].to_vec());
            Sample { step: step as usize, frames, bases, reward, discount, weight }
        };
        Ok(Some((scalars.as_chunks().0.iter().enumerate().map(sample).collect(), drawn)))
    }

    /// Samples until it has seen every step that the tables should offer, and checks all that it sees.
    pub fn check(&mut self, world: &World) {
        self.check_held(world, &self.held());
    }

    pub fn check_held(&mut self, world: &World, held: &[Key]) {
        let (eligible, mut seen) = (world.eligible(held), BTreeSet::new());
        for _ in 0..1000 {
            for sample in self.batch().map(|(samples, _)| samples).unwrap_or_default() {
                assert!(eligible.contains(&sample.step), "step {} should not be sampled", sample.step);
                world.check(&sample, held);
                seen.insert(sample.step);
            }
            if seen.len() == eligible.len() {
                return;
            }
        }
        panic!("only {} of {} steps were sampled", seen.len(), eligible.len());
    }

    /// Waits for the link to the last shard to fail, and returns why.
    pub fn failure(&mut self) -> String {
        format!("{:#}", self.runtime.block_on(self.links.pop().unwrap()).unwrap().unwrap_err())
    }

    /// Stops as a run does.
    pub fn close(&mut self) {
        self.receipts.close();
        self.links.drain(..).for_each(|link| self.runtime.block_on(link).unwrap().unwrap());
    }
}
