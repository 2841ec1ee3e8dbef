//! Seeded mutations of real messages and files must be read or refused, never cause a panic or a hang.
//!
//! Checksums are mostly made right again, so that the code behind them is reached. `CIL_FUZZ_SECONDS` sets the time
//! of each test.

use std::{
    fs,
    path::Path,
    sync::{
        Once,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use cil_core::{Ticket, Unroll, Weights, config::Config, seed::Generator};
use cil_nets::archive::{Archive, Format};
use cil_proto::{
    table::{self, Opening},
    unrolls::{Announced, header},
    wire::{self, question::Kind},
};
use prost::Message;
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use tch::Device;
use tokio::{runtime::Runtime, sync::mpsc};

use crate::process::{Scratch, effort};

static PANICKED: AtomicBool = AtomicBool::new(false);

/// `case` returns whether its input was accepted. Both outcomes must occur.
fn fuzz(mut case: impl FnMut(&mut Generator) -> bool) {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        // A table's panic would end only its own thread.
        std::panic::set_hook(Box::new(move |panic| {
            PANICKED.fetch_or(std::thread::current().name() == Some("cil-table"), Ordering::Relaxed);
            usual(panic);
        }));
    });
    let (until, mut counts) = (Instant::now() + Duration::from_secs(effort("CIL_FUZZ_SECONDS", 0)), [0; 2]);
    for seed in (0..).take_while(|&seed| seed < 300 || Instant::now() < until) {
        let accepted =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| case(&mut Generator::seed_from_u64(seed))));
        assert!(accepted.is_ok() && !PANICKED.load(Ordering::Relaxed), "seed {seed}");
        counts[usize::from(accepted.unwrap())] += 1;
    }
    println!("{} refused, {} accepted", counts[0], counts[1]);
    assert!(!counts.contains(&0));
}

fn mutated(bytes: &[u8], rng: &mut Generator) -> Vec<u8> {
    const INSERTS: [&[u8]; 8] =
        [b"0", b"9", b"-", b"99999999999", b"e30", &[0], &[255; 4], &[255, 255, 255, 255, 255, 255, 255, 255, 255, 1]];
    let mut bytes = bytes.to_vec();
    for _ in 0..1 << rng.random_range(0..3) {
        let at = rng.random_range(0..=bytes.len());
        let end = (at + rng.random_range(1..8)).min(bytes.len());
        let insert = INSERTS.choose(rng).unwrap().iter().copied();
        match rng.random_range(0..12) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end)),
            2 => drop(bytes.splice(at..at, insert)),
            3 => drop(bytes.splice(at..(at + 1).min(end), insert)),
            4..8 => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << rng.random_range(0..8)),
            8..10 => bytes[at..end].iter_mut().zip(insert).for_each(|(byte, new)| *byte = new),
            _ => bytes[at..end].iter_mut().for_each(|byte| *byte = rng.random()),
        }
    }
    bytes
}

fn mutated_message<M: Message + Default>(message: &M, rng: &mut Generator) -> Option<M> {
    M::decode(&mutated(&message.encode_to_vec(), rng)[..]).ok()
}

/// A compressed image ends in its length and a CRC-32 of all before that.
fn mutated_image(image: &[u8], rng: &mut Generator) -> Vec<u8> {
    let (blocks, trailer) = image.split_at(image.len() - 8);
    let covered = [&mutated(blocks, rng), &trailer[..4]].concat();
    [&covered[..], &crc32fast::hash(&covered).to_le_bytes()].concat()
}

#[test]
fn messages() {
    let settings = ["env.count=2", "env.groups=1", "algo.unroll=2", "env.pixels=5", "algo.batch=2"].map(String::from);
    let config = Config::load("reach-sac", &settings).unwrap();
    let opening =
        Opening { run: 1, parent_run: 0, epoch: 1, first_rollout: 0, plan: config.plan(), shard: 0, shards: 1 };
    let raw = Unroll::example(Ticket { epoch: 1, ..Ticket::default() }, config.layout());
    let unrolls = [cil_codec::pack(&raw), raw];
    let (mut codec, mut frame, mut bases) = (cil_codec::Codec::new(&config.layout()), Vec::new(), Vec::new());
    codec.compress_frame(&unrolls[1].columns().frames[..75], &mut frame);
    codec.compress_bases(&unrolls[1].columns().frames[..72], &mut bases);
    fuzz(|rng| match rng.random_range(0..6) {
        0 => mutated_message(&wire::Opening::from(opening), rng)
            .is_some_and(|message| Opening::try_from(message).is_ok()),
        1 => mutated_message(&wire::Weights::from(Weights::new(1, "weights!".into())), rng)
            .is_some_and(|message| Weights::try_from(message).is_ok()),
        2 => codec.restore_frame(&mutated_image(&frame, rng), &mut [0; 75]).is_ok(),
        3 => codec.restore_bases(&mutated_image(&bases, rng), &mut [0; 36]).is_ok(),
        part => {
            let unroll = unrolls.choose(rng).unwrap();
            let (header, body) = (header(unroll), unroll.columns().each().map(|column| &column[..]).concat());
            let (header, body) =
                if part == 4 { (mutated_message(&header, rng), body) } else { (Some(header), mutated(&body, rng)) };
            let read = header.and_then(|header| Announced::new(header).ok()?.with_columns(body.into()).ok());
            read.is_some_and(|unroll| match unroll.layout().packed {
                true => {
                    let images =
                        cil_codec::Rows::new(&unroll.layout(), unroll.is_fresh()).images(&unroll.columns().ends);
                    cil_codec::Packed { column: &unroll.columns().packed, images }.verify(&unroll.layout()).is_ok()
                }
                false => !unroll.stacks().is_empty(),
            })
        }
    });
}

/// Writes `original` to `path` with one of its parts mutated.
fn write_mutated_archive(original: &[u8], format: Format, path: &Path, rng: &mut Generator) {
    let mut archive = Archive::parse(original, format).unwrap();
    let mut text = |text: &str| String::from_utf8_lossy(&mutated(text.as_bytes(), rng)).into_owned();
    let (config, details) = (text(&archive.config.to_toml()), text(&archive.details));
    let name = archive.tensors.keys().nth(rng.random_range(0..archive.tensors.len())).unwrap().clone();
    match (rng.random_range(0..6), Config::from_toml(&config)) {
        (0 | 1, Ok(config)) => archive.config = config,
        (2, _) => archive.details = details,
        (3, _) => match archive.tensors.remove(&name).filter(|_| rng.random()) {
            Some(tensor) => drop(archive.tensors.insert(name, tensor.reshape(-1).slice(0, 1, None, 1))),
            None => drop(archive.tensors.insert("stranger".into(), tch::Tensor::from_slice(&[1u8]))),
        },
        _ => {
            let header = 8 + u64::from_le_bytes(*original.first_chunk().unwrap()) as usize;
            return fs::write(path, [&mutated(&original[..header], rng), &original[header..]].concat()).unwrap();
        }
    }
    fs::write(path, archive.to_bytes(format).unwrap().0).unwrap();
}

/// The config and `file` of a tiny run of each algorithm.
fn tiny_runs(scratch: &Scratch, file: &str) -> [(Config, Vec<u8>); 2] {
    let tiny = "--device cpu --set env.count=2 --set env.groups=2 --set env.pixels=5 --set net.hidden=2 --set steps=32";
    let sac = "reach-sac --set net.projection=2 --set net.filters=2 --set replay.warmup=0 --set algo.batch=8";
    [("ppo", "lava-river"), ("sac", sac)].map(|(out, run)| {
        scratch.run(&format!("train {run} {tiny} --out {out}"));
        let config = Config::from_toml(&fs::read_to_string(scratch.path(out).join("config.toml")).unwrap());
        (config.unwrap(), fs::read(scratch.path(out).join(file)).unwrap())
    })
}

#[test]
fn snapshots() {
    let scratch = Scratch::new();
    let (originals, path) = (tiny_runs(&scratch, "policy.safetensors"), scratch.path("mutated"));
    cil_torch::init_thread();
    fuzz(|rng| {
        write_mutated_archive(&originals.choose(rng).unwrap().1, cil_nets::snapshot::FORMAT, &path, rng);
        cil_nets::Snapshot::load(&path).is_ok()
    });
}

#[test]
fn checkpoints() {
    let scratch = Scratch::new();
    let (originals, path) = (tiny_runs(&scratch, "checkpoint/state.safetensors"), scratch.path("mutated"));
    cil_torch::init_thread();
    let mut algorithms = originals
        .each_ref()
        .map(|(config, _)| cil_learner::algo::new(config, Device::Cpu, 1, vec![table::channel().0]).unwrap());
    fuzz(|rng| {
        let which = rng.random_range(0..2);
        write_mutated_archive(&originals[which].1, cil_learner::checkpoint::FORMAT, &path, rng);
        cil_learner::checkpoint::Checkpoint::read(&path).and_then(|read| read.restore(&mut *algorithms[which])).is_ok()
    });
}

/// A replay's file is 16 bytes of header, then entries that each follow their length and a CRC-32 of both.
fn mutated_replay_file(file: &[u8], rng: &mut Generator) -> Vec<u8> {
    let (mut out, mut rest) = (file[..16].to_vec(), &file[16..]);
    while let Some((prefix, after)) = rest.split_first_chunk::<8>() {
        let entry;
        (entry, rest) = after.split_at(u32::from_le_bytes(*prefix.first_chunk().unwrap()) as usize);
        let entry = if rng.random() { mutated(entry, rng) } else { entry.to_vec() };
        let length = (entry.len() as u32).to_le_bytes();
        out.extend([&length[..], &crc32fast::hash(&[&length[..], &entry].concat()).to_le_bytes(), &entry].concat());
    }
    if rng.random_ratio(1, 4) { mutated(&out, rng) } else { out }
}

#[test]
fn replay_files() {
    let scratch = Scratch::new();
    let config = tiny_runs(&scratch, "config.toml")[1].0.clone();
    let table =
        fs::read_dir(scratch.path("sac/replay")).unwrap().flatten().find(|entry| entry.path().is_dir()).unwrap();
    let run = u64::from_str_radix(table.file_name().to_str().unwrap().trim_start_matches("run-"), 16).unwrap();
    let opening = |first_rollout| Opening {
        run,
        parent_run: 0,
        epoch: u64::MAX,
        first_rollout,
        plan: config.plan(),
        shard: 0,
        shards: 1,
    };
    let runtime = Runtime::new().unwrap();
    // Opens the folder, inserts `unrolls`, then commits, draws and fetches. Returns the transitions' images.
    let visit = |unrolls: Vec<Unroll>, horizon| {
        let ((asker, inbox), (inlet, from_actors), (to_learner, mut receipts)) =
            (table::channel(), mpsc::channel(1), mpsc::channel(1));
        let relay = runtime.spawn(cil_replay::relay(
            opening(2),
            Some(scratch.path("sac/replay")),
            from_actors,
            to_learner,
            inbox,
        ));
        for unroll in unrolls {
            inlet.blocking_send(unroll).unwrap();
            receipts.blocking_recv().unwrap();
        }
        let ask = |question| asker.ask(question).ok()?.wait().ok();
        let images = ask(Kind::Commit(wire::Commit { horizon })).and_then(|answer| {
            let points = (0..16).map(|point| point << 60).collect();
            let images = ask(Kind::Draw(wire::Draw { points, ..Default::default() }))?.transitions?.images;
            Some(
                ask(Kind::Fetch(wire::Fetch { incarnation: answer.contents?.incarnation, bases: true, images }))?
                    .images,
            )
        });
        drop(receipts);
        let _ = runtime
            .block_on(async { tokio::time::timeout(Duration::from_secs(60), relay).await })
            .expect("no hang")
            .unwrap();
        images.unwrap_or_default()
    };
    let pending =
        |group| cil_codec::pack(&Unroll::example(Ticket { epoch: u64::MAX, rollout: 2, group }, config.layout()));
    assert!(!visit(vec![pending(0), pending(1)], 2).is_empty());
    let paths = fs::read_dir(table.path()).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths.map(|path| (fs::read(&path).unwrap(), path)).collect();
    files.sort();
    fuzz(|rng| {
        let _ = fs::remove_dir_all(table.path());
        fs::create_dir(table.path()).unwrap();
        files.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
        let (bytes, path) = files.choose(rng).unwrap();
        fs::write(path, mutated_replay_file(bytes, rng)).unwrap();
        !visit(Vec::new(), 3).is_empty()
    });
}
