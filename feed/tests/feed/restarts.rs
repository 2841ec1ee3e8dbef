//! Learners and replays that come and go.

use crate::{
    rig::{FIRST, Rig, Server, Shard, Start, config},
    world::World,
};

/// A learner saves with one rollout committed and one pending, goes on, and is then started again from what it saved.
pub fn check_rewind(shard: Shard) {
    let config = config("");
    let (mut rig, mut world) = (Rig::new(&config, std::slice::from_ref(&shard), FIRST), World::new(&config));
    rig.play(&mut world, 2);
    let (mut saved, mut committed) = (world.clone(), rig.committed.clone());
    rig.play(&mut world, 3);
    rig.collect(&mut world);
    rig.close();
    for epoch in 2..4 {
        let start = Start { epoch, first_rollout: epoch, ..FIRST };
        let mut rig = Rig::new(&config, std::slice::from_ref(&shard), start);
        rig.committed = committed;
        assert_eq!(rig.feed.commit(epoch).unwrap().steps, 18 * epoch);
        saved.diverge();
        rig.check(&saved);
        rig.collect(&mut saved);
        committed = [&rig.committed[..], &[(epoch, 0), (epoch, 1), (epoch, 2)]].concat();
        rig.close();
    }
}

#[test]
fn a_restarted_learner_finds_the_table_as_of_its_first_rollout() {
    check_rewind(Server::start(None).shard());
}

#[test]
fn a_newer_learner_deposes_the_older() {
    let (server, config) = (Server::start(None), config(""));
    let mut older = Rig::new(&config, &[server.shard()], FIRST);
    older.play(&mut World::new(&config), 2);
    let mut newer = Rig::new(&config, &[server.shard()], Start { epoch: 2, first_rollout: 2, ..FIRST });
    assert!(older.failure().contains("started later"));
    assert_eq!(newer.feed.commit(2).unwrap().steps, 36);
}

#[test]
fn a_reconnect_forgets_nothing() {
    let (server, config) = (Server::start(None), config(""));
    let (mut before, mut world) = (Rig::new(&config, &[server.shard()], FIRST), World::new(&config));
    before.play(&mut world, 2);
    before.collect(&mut world);
    before.close();
    assert_eq!(Rig::new(&config, &[server.shard()], FIRST).feed.commit(3).unwrap().steps, 54);
}

#[test]
fn the_feed_goes_on_when_a_replay_comes_back_empty() {
    let (steady, mut flaky, config) = (Server::start(None), Server::start(None), config(""));
    let (mut rig, mut world) = (Rig::new(&config, &[steady.shard(), flaky.shard()], FIRST), World::new(&config));
    for rollouts_before_sampling in [0, 3] {
        rig.play(&mut world, 3);
        rig.check(&world);
        flaky = flaky.restart(None);
        rig.reconnects.blocking_recv().unwrap();
        // New images then have the ids of old ones that are in the cache.
        rig.play(&mut world, rollouts_before_sampling);
        rig.check(&world);
    }
}

#[test]
fn tables_without_a_learner_pile_up_only_on_disk() {
    let dir = tempfile::tempdir().unwrap();
    abandon_four_runs(None, [18, 0]);
    abandon_four_runs(Some(dir.path()), [18, 18]);
    assert_eq!(dir.path().read_dir().unwrap().filter(|entry| entry.as_ref().unwrap().path().is_dir()).count(), 4);
}

/// `kept` are the steps that a later and an earlier one then come back with. A fifth run is discarded.
fn abandon_four_runs(dir: Option<&std::path::Path>, kept: [u64; 2]) {
    let (server, config) = (Server::start(dir), config(""));
    let start = |run, first_rollout| {
        Rig::new(&config, &[server.shard()], Start { run, epoch: 100 * first_rollout + run, first_rollout })
    };
    let mut live = start(1, 0);
    live.play(&mut World::new(&config), 1);
    for run in 2..6 {
        start(run, 0).play(&mut World::new(&config), 1);
        // The replay learns from its socket that the learner has gone.
        std::thread::sleep(std::time::Duration::from_millis(200));
    }

    assert_eq!([4, 2].map(|run| start(run, 1).feed.commit(1).unwrap().steps), kept);
    assert_eq!(live.contents(0).steps, 18);

    live.feed.discard().unwrap();
    assert_eq!(live.contents(0).steps, 0);
}
