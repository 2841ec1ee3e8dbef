//! Tables in a folder.

use std::{
    fs,
    path::{Path, PathBuf},
};

use cil_core::config::Config;

use crate::{
    restarts::check_rewind,
    rig::{FIRST, Rig, Server, Shard, Start, config},
    sampling::SMALL,
    world::World,
};

fn open(config: &Config, dir: &Path, start: Start) -> Rig {
    Rig::new(config, &[Shard::Embedded(Some(dir.into()))], start)
}

/// The run's files whose names start with `kind`, in order.
fn files(dir: &Path, kind: &str) -> Vec<PathBuf> {
    let entries = dir.join("run-0000000000000007").read_dir().unwrap().map(|entry| entry.unwrap());
    let mut paths: Vec<_> = entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(kind))
        .map(|entry| entry.path())
        .collect();
    paths.sort();
    paths
}

fn change(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    change(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn restarts_of_a_durable_replay_change_no_batch() {
    let (dir, config) = (tempfile::tempdir().unwrap(), config(&format!("{SMALL} replay.sampler=prioritized")));
    let [steady, restarted] = [None, Some(dir.path())].map(|dir| {
        let mut server = Server::start(dir);
        let (mut rig, mut world) = (Rig::new(&config, &[server.shard()], FIRST), World::new(&config));
        let mut batches = Vec::new();
        for rollout in 0..12 {
            let unrolls = rig.collect(&mut world);
            if dir.is_some() && rollout % 3 == 1 {
                server = server.restart(dir);
                rig.reconnects.blocking_recv().unwrap();
                let mut rival = world.clone();
                assert_eq!(
                    rig.deliver(&rival.play(unrolls[0].ticket())),
                    unrolls[0].clone().into_packed(Default::default())
                );
            }
            rig.commit(rollout);
            for _ in 0..3 {
                let (samples, drawn) = rig.batch().unwrap();
                rig.feed.reprioritize(&drawn, &samples.iter().map(|sample| 3.0 * sample.reward).collect::<Vec<_>>());
                batches.push(samples);
            }
        }
        batches
    });
    assert!(steady == restarted);
}

#[test]
fn an_embedded_table_is_resumed_from_its_folder() {
    let dir = tempfile::tempdir().unwrap();
    check_rewind(Shard::Embedded(Some(dir.path().into())));
}

#[test]
fn disk_use_stays_near_the_budget_through_evictions_priorities_and_rewinds() {
    let (dir, config) = (tempfile::tempdir().unwrap(), config("replay.bytes=1000000 replay.sampler=prioritized"));
    let mut world = World::new(&config);
    for epoch in 1..12 {
        let mut rig = open(&config, dir.path(), Start { epoch, first_rollout: 30 * (epoch - 1), ..FIRST });
        for _ in 0..33 {
            rig.play(&mut world, 1);
            for _ in 0..5 {
                let drawn = rig.batch().unwrap().1;
                rig.feed.reprioritize(&drawn, &[0.5; 32]);
            }
            let bytes: u64 = files(dir.path(), "").iter().map(|path| path.metadata().unwrap().len()).sum();
            assert!(bytes < 1_100_000, "{bytes}");
        }
        rig.close();
    }
}

#[test]
fn damage_costs_only_what_it_touches() {
    let (dir, config) = (tempfile::tempdir().unwrap(), config(SMALL));
    let (mut rig, mut world) = (open(&config, dir.path(), FIRST), World::new(&config));
    rig.play(&mut world, 3);
    rig.collect(&mut world);
    rig.close();
    let segments = files(dir.path(), "records");
    assert_eq!(segments.len(), 9, "one for each unroll");
    change(&segments[1], |bytes| bytes[100] ^= 1);
    fs::remove_file(&segments[3]).unwrap();
    change(&segments[8], |bytes| bytes.truncate(bytes.len() - 1));
    change(&files(dir.path(), "pending")[0], |bytes| bytes.truncate(70));
    change(&files(dir.path(), "journal")[0], |bytes| bytes.extend([0; 30]));

    let mut rig = open(&config, dir.path(), FIRST);
    assert_eq!(rig.feed.commit(4).unwrap().steps, 8 * 6);
    rig.check_held(&world, &[(0, 0), (0, 2), (1, 1), (1, 2), (2, 0), (2, 1), (3, 1), (3, 2)]);
}

#[test]
fn a_commit_that_was_cut_short_is_made_again() {
    let (dir, config) = (tempfile::tempdir().unwrap(), config(""));
    let (mut rig, mut world) = (open(&config, dir.path(), FIRST), World::new(&config));
    rig.play(&mut world, 1);
    rig.collect(&mut world);
    let pending: Vec<_> =
        files(dir.path(), "pending").into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect();
    rig.commit(1);
    rig.close();
    // The process died after the commit's mark, or inside it.
    for torn in [0, 5] {
        change(&files(dir.path(), "journal")[0], |bytes| bytes.truncate(bytes.len() - torn));
        let copy = tempfile::tempdir().unwrap();
        pending.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
        copy_run(dir.path(), copy.path());
        let mut again = open(&config, copy.path(), FIRST);
        assert_eq!(again.feed.commit(2).unwrap().steps, 36);
        again.check_held(&world, &rig.committed);
    }
}

fn copy_run(from: &Path, to: &Path) {
    for path in files(from, "") {
        let copy = to.join(path.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(path, copy).unwrap();
    }
}

#[test]
fn a_folder_serves_one_replay_at_a_time() {
    let dir = tempfile::tempdir().unwrap();
    let _server = Server::start(Some(dir.path()));
    assert!(open(&config(""), dir.path(), FIRST).failure().contains("another replay is using"));
}

#[test]
fn a_full_disk_stops_the_learner_with_the_cause_and_loses_nothing() {
    let (dir, config) = (tempfile::tempdir().unwrap(), config(SMALL));
    let server = Server::start(Some(dir.path()));
    let (mut rig, mut world) = (Rig::new(&config, &[server.shard()], FIRST), World::new(&config));
    rig.play(&mut world, 1);
    rig.collect(&mut world);
    let next_segment = files(dir.path(), "records")[0].with_file_name("records-0000000000000004");
    std::os::unix::fs::symlink("/dev/full", &next_segment).unwrap();
    assert!(rig.feed.commit(2).is_err());
    let failure = rig.failure();
    assert!(failure.contains("cannot write") && failure.contains("No space left on device"), "{failure}");

    let mut resumed = Rig::new(&config, &[server.shard()], Start { epoch: 2, first_rollout: 2, ..FIRST });
    resumed.committed = rig.committed.clone();
    assert_eq!(resumed.commit(1).steps, 36);
    resumed.check(&world);
}

#[test]
fn version_1_is_still_read_and_a_later_one_is_refused() {
    let config = config("env.count=3 algo.unroll=2 cil.neighborhood=global replay.sampler=prioritized");
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/replay-1");
    // The fixture has rollout 0 committed, with errors of 0.5, and rollout 1 pending.
    let mut world = World::new(&config);
    let held: Vec<_> = (0..6).map(|unroll| (unroll as u64 / 3, unroll % 3)).collect();
    held.iter().for_each(|&(rollout, group)| drop(world.play(cil_core::Ticket { epoch: 1, rollout, group })));
    let dir = tempfile::tempdir().unwrap();
    copy_run(&fixture, dir.path());
    let mut rig = open(&config, dir.path(), FIRST);
    rig.feed.commit(2).unwrap();
    rig.check_held(&world, &held);
    assert!(rig.batch().unwrap().0.iter().all(|sample| (sample.weight == 1.0) == (sample.step < 6)));
    rig.close();

    change(&files(dir.path(), "journal")[0], |bytes| bytes[12] = 2);
    assert!(open(&config, dir.path(), FIRST).failure().contains("format version 2"));
}
