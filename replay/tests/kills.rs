//! A real process with a folder, killed again and again while unrolls pour in.

use std::{
    net::TcpListener,
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use cil_core::{Columns, Ticket, Unroll, column, config::Config, seed::Generator};
use cil_proto::{
    connection::{Retry, Url},
    table::{self, Opening},
    unrolls::pieces,
    wire::{Commit, Draw, question::Kind, replay_client::ReplayClient},
};
use rand::{RngExt, SeedableRng};
use tokio::sync::mpsc;

const KILLS: usize = 20;

struct Process(Child);

impl Process {
    fn start(port: u16, dir: &Path) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cil-replay"));
        Self(command.arg(format!("--listen={port}")).arg("--dir").arg(dir).stderr(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn no_acknowledged_insert_is_lost_or_doubled() {
    let (dir, runtime) = (tempfile::tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let url: Url = format!("127.0.0.1:{port}").parse().unwrap();
    let settings = ["env.count=1", "env.groups=1", "algo.unroll=1"].map(String::from);
    let config = Config::load("reach-sac", &settings).unwrap();
    let opening =
        Opening { run: 1, parent_run: 0, epoch: 1, first_rollout: 0, plan: config.plan(), shard: 0, shards: 1 };
    let ((asker, inbox), (to_learner, mut receipts)) = (table::channel(), mpsc::channel(8));
    let link_url = url.clone();
    runtime.spawn(async move {
        table::attach(&link_url, &Default::default(), opening, to_learner, inbox, async |_| ()).await
    });
    runtime.spawn(async move { while receipts.recv().await.is_some() {} });
    let ask = |question| asker.ask(question).unwrap().wait().unwrap();

    let mut process = Some(Process::start(port, dir.path()));
    let (progress, acknowledged) = std::sync::mpsc::channel();
    let count = std::thread::scope(|scope| {
        // Each unroll is one step, whose reward is its rollout. It is sent only until it is acknowledged.
        let actor = scope.spawn(|| {
            let mut client = runtime.block_on(async { ReplayClient::new(url.channel(&Default::default()).unwrap()) });
            let played = (0..).take_while(|&rollout| {
                let ticket = Ticket { epoch: 1, rollout, group: 0 };
                let example = Unroll::example(ticket, config.layout()).columns().clone();
                let columns = Columns { rewards: column(vec![rollout as f32]), fresh: vec![1].into(), ..example };
                let unroll = cil_codec::pack(&Unroll::new(ticket, 0, config.layout(), columns).unwrap());
                let mut retry = Retry::new("replay", &url);
                while let Err(status) = runtime.block_on(client.insert(futures::stream::iter(pieces(&unroll)))) {
                    runtime.block_on(retry.after(status)).unwrap();
                }
                ask(Kind::Commit(Commit { horizon: rollout / 3 * 3 }));
                progress.send(Instant::now()).is_ok()
            });
            played.count() as u64 + 1
        });
        let mut random = Generator::seed_from_u64(0);
        for _ in 0..KILLS {
            let started = Instant::now();
            while acknowledged.recv_timeout(Duration::from_secs(60)).expect("work flows again") < started {}
            std::thread::sleep(Duration::from_micros(random.random_range(0..10_000)));
            drop(process.take());
            process = Some(Process::start(port, dir.path()));
        }
        drop(acknowledged);
        actor.join().unwrap()
    });

    assert_eq!(ask(Kind::Commit(Commit { horizon: count })).contents.unwrap().steps, count);
    let points = (0..count).map(|step| u64::MAX / (2 * count) * (2 * step + 1)).collect();
    let scalars = ask(Kind::Draw(Draw { points, ..Default::default() })).transitions.unwrap().scalars;
    assert!(scalars.chunks(4).map(|row| row[2] as u64).eq(0..count));
}
