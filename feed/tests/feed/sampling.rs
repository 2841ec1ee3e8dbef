use std::collections::{BTreeMap, BTreeSet};

use cil_core::config::Config;
use cil_feed::Closed;

use crate::{
    rig::{FIRST, Rig, Server, Shard, config},
    world::World,
};

/// Holds about ten unrolls.
pub const SMALL: &str = "replay.bytes=70000";

fn embedded(config: &Config, shards: usize) -> (Rig, World) {
    (Rig::new(config, &vec![Shard::Embedded(None); shards], FIRST), World::new(config))
}

fn check_through_evictions(config: &Config, shards: &[Shard]) {
    let (mut rig, mut world) = (Rig::new(config, shards, FIRST), World::new(config));
    assert!(rig.batch().is_none());
    while rig.held().len() * 2 >= rig.committed.len() {
        rig.play(&mut world, 1 + rig.committed.len() / 12);
        rig.check(&world);
        assert!((0..shards.len()).all(|shard| rig.contents(shard).bytes <= config.replay.bytes as u64));
    }
}

#[test]
fn samples_equal_the_model_for_any_stack_unroll_and_return_length() {
    for shape in [
        "env.stack=1 algo.n_step=1",
        "env.stack=2 algo.unroll=2 cil.channels=[0,0,0]",
        "env.stack=4 algo.unroll=1 algo.n_step=5 replay.bytes=150000",
        "env.stack=5 algo.unroll=2 env.count=3 cil.neighborhood=global replay.sampler=prioritized",
    ] {
        check_through_evictions(&config(&format!("{SMALL} {shape}")), &[Shard::Embedded(None)]);
    }
}

#[test]
fn samples_equal_the_model_with_any_cache_shards_and_link() {
    // The middle one holds exactly one batch of 8.
    for (cache, slots) in [(0, 0..1), (48 * 480, 48..49), (1 << 20, 2000..3000)] {
        let config = config(&format!("{SMALL} algo.batch=8 replay.cache_bytes={cache}"));
        assert!(slots.contains(&cil_feed::cache_slots(&config)));
        for count in [1, 2] {
            let servers: Vec<_> = (0..count).map(|_| Server::start(None)).collect();
            check_through_evictions(&config, &servers.iter().map(Server::shard).collect::<Vec<_>>());
            check_through_evictions(&config, &vec![Shard::Embedded(None); count]);
        }
    }
}

#[test]
fn a_gap_in_a_groups_rollouts_costs_only_the_steps_that_reach_into_it() {
    let (mut rig, mut world) = embedded(&config(""), 1);
    for _ in 0..4 {
        rig.play(&mut world, 1);
        (0..3).for_each(|group| drop(world.play(rig.ticket(rig.rollout, group))));
        rig.rollout += 1;
    }
    rig.check(&world);
}

#[test]
fn a_frame_is_fetched_once_while_the_table_fits_the_cache() {
    let config = config(&format!("{SMALL} algo.batch=16 replay.cache_bytes={}", 140 * 480));
    let (mut rig, mut world) = embedded(&config, 1);
    let mut distinct = BTreeSet::new();
    for _ in 0..120 {
        rig.play(&mut world, 1);
        for sample in (0..5).flat_map(|_| rig.batch().unwrap().0) {
            distinct.extend(sample.frames.concat().chunks(192).map(<[u8]>::to_vec));
        }
    }
    assert!(distinct.len() > 10 * rig.feed.slots());
    assert_eq!(rig.fetched, distinct.len());
}

#[test]
fn batches_do_not_depend_on_how_far_the_actors_are_ahead() {
    let config = config(SMALL);
    let [prompt, ahead] = [0, 2].map(|lead| {
        let (mut rig, mut world) = embedded(&config, 1);
        (0..lead).for_each(|_| drop(rig.collect(&mut world)));
        let batch = |rollout| {
            rig.collect(&mut world);
            (rig.commit(rollout), rig.batch().unwrap().0)
        };
        (0..20).map(batch).collect::<Vec<_>>()
    });
    assert!(prompt == ahead);
}

#[test]
fn the_first_insert_counts() {
    let server = Server::start(None);
    for shard in [Shard::Embedded(None), server.shard()] {
        let config = config("");
        let (mut rig, mut world, mut rival) =
            (Rig::new(&config, &[shard], FIRST), World::new(&config), World::new(&config));
        rival.diverge();
        let (first, second) = (rig.collect(&mut world).remove(1), rival.play(rig.ticket(0, 1)));
        assert_eq!(rig.deliver(&second), first.into_packed(Default::default()));
        assert_eq!(rig.commit(0).steps, 18);
        // This one gets no receipt, or the next rollout would be given it.
        rig.insert(&second);
        rig.play(&mut world, 1);
        assert_eq!(rig.contents(0).steps, 36);
        rig.check(&world);
    }
}

/// Pearson's statistic over its degrees of freedom is near 1 if `share` is right.
fn assert_frequencies(rig: &mut Rig, steps: &[usize], share: impl Fn(usize) -> f64) {
    let mut counts = BTreeMap::new();
    (0..600).flat_map(|_| rig.batch().unwrap().0).for_each(|sample| *counts.entry(sample.step).or_insert(0.0) += 1.0);
    let scale = counts.values().sum::<f64>() / steps.iter().map(|&step| share(step)).sum::<f64>();
    let misfit = |&step: &usize| (counts[&step] - scale * share(step)).powi(2) / (scale * share(step));
    let statistic = steps.iter().map(misfit).sum::<f64>() / steps.len() as f64;
    assert!((0.5..1.5).contains(&statistic), "{statistic}");
}

#[test]
fn uniform_sampling_is_even_across_shards_of_unequal_size() {
    let (mut rig, mut world) = embedded(&config(""), 2);
    rig.play(&mut world, 5);
    let (samples, drawn) = rig.batch().unwrap();
    assert!(samples.iter().all(|sample| sample.weight == 1.0));
    rig.feed.reprioritize(&drawn, &[100.0; 32]);
    assert_frequencies(&mut rig, &(0..90).collect::<Vec<_>>(), |_| 1.0);
}

#[test]
fn prioritized_sampling_follows_the_errors_and_starts_new_steps_at_the_top() {
    let config = config("replay.sampler=prioritized replay.priority_exponent=0.5 replay.importance_exponent=0.7");
    let (mut rig, mut world) = embedded(&config, 2);
    rig.play(&mut world, 4);
    let error = |step: usize| if step < 72 { [0.25f32, 1.0, 9.0][step % 3] } else { 9.0 };
    for _ in 0..100 {
        let (samples, drawn) = rig.batch().unwrap();
        rig.feed.reprioritize(&drawn, &samples.iter().map(|sample| error(sample.step)).collect::<Vec<_>>());
    }
    rig.play(&mut world, 1);
    let (samples, drawn) = rig.batch().unwrap();
    rig.feed.reprioritize(&drawn, &[f32::NAN; 32]);
    let least = samples.iter().map(|sample| error(sample.step)).fold(f32::MAX, f32::min);
    assert!(samples.iter().all(|sample| (sample.weight - (least / error(sample.step)).powf(0.35)).abs() < 1e-4));
    assert_frequencies(&mut rig, &(0..90).collect::<Vec<_>>(), |step| f64::from(error(step)).sqrt());
}

#[test]
fn a_stopped_run_closes_the_feed() {
    let server = Server::start(None);
    for shard in [Shard::Embedded(None), server.shard()] {
        let mut rig = Rig::new(&config(""), &[shard], FIRST);
        rig.close();
        assert!(rig.feed.commit(1).unwrap_err().is::<Closed>() && rig.batch_of(0).unwrap_err().is::<Closed>());
    }
}
