//! Saving, restoring and bad input, for every environment alike.

use std::thread;

use cil_core::{Difficulty, End, PROCGEN_GAMES, config::EnvConfig};
use cil_envs::EnvError;
use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

use crate::player::{Player, config};

/// One instance plays straight through, while the same game is handed around others that have played their own.
/// Returns how many episodes ended.
fn assert_relay_replays(config: &EnvConfig, legs: u64, steps: usize) -> usize {
    let mut reference = Player::new(config, 2, 0);
    let mut state = Player::new(config, 2, 0).envs.save();
    let mut ends = 0;
    for leg in 0..legs {
        let mut runner = Player::new(config, 2, 100 + leg);
        runner.play(leg as usize % 3 * 10, 100 + leg);
        runner.envs.restore(&state).unwrap();
        assert!(runner.observe() == reference.observe(), "{} shows another frame in leg {leg}", config.name);
        let played = runner.play(steps, leg);
        assert!(played == reference.play(steps, leg), "{} diverges in leg {leg}", config.name);
        ends += played.iter().flat_map(|step| &step.ends).filter(|end| **end != End::Continues).count();
        state = runner.envs.save();
    }
    ends
}

#[test]
fn lava_replays_across_instances() {
    let config = EnvConfig { crossings: 2, time_limit: 20, hue: 0.3, ..config("lava-river") };
    assert!(assert_relay_replays(&config, 30, 7) >= 20);
}

#[test]
fn all_games_replay_across_instances() {
    let mut ends = 0;
    for game in PROCGEN_GAMES {
        for difficulty in [Difficulty::Easy, Difficulty::Hard] {
            ends += assert_relay_replays(&EnvConfig { difficulty, ..config(&format!("procgen:{game}")) }, 6, 25);
        }
    }
    assert!(ends >= 20, "only {ends} new levels were compared");
}

#[test]
fn an_instance_continues_from_its_own_state_or_rewinds_to_it() {
    for name in ["lava-river", "procgen:starpilot"] {
        let mut player = Player::new(&config(name), 2, 0);
        let state = player.envs.save();
        for _ in 0..2 {
            player.envs.restore(&state).unwrap();
            assert!(player.play(20, 0) == Player::new(&config(name), 2, 0).play(20, 0), "{name}");
        }
    }
}

#[test]
fn the_seed_alone_decides_the_game_on_any_thread() {
    for name in ["lava-river", "procgen:starpilot"] {
        let start = |seed| thread::spawn(move || Player::new(&config(name), 4, seed).play(100, 0));
        let [first, again, other] = [1, 1, 2].map(start).map(|thread| thread.join().unwrap());
        assert!(first == again && first != other, "{name}");
    }
}

#[test]
fn a_state_of_other_environments_is_refused() {
    let (lava, maze) = (config("lava-river"), config("procgen:maze"));
    let kinds = [
        (EnvConfig { size: 11, ..lava.clone() }, 2),
        (EnvConfig { crossings: 2, ..lava.clone() }, 2),
        (EnvConfig { levels: 0, ..maze.clone() }, 2),
        (EnvConfig { difficulty: Difficulty::Hard, ..maze.clone() }, 2),
        (config("procgen:miner"), 2),
        (lava.clone(), 2),
        (lava, 3),
        (maze.clone(), 2),
        (maze, 3),
    ];
    let mut players = kinds.map(|(config, count)| Player::new(&config, count, 0));
    for saver in 0..players.len() {
        let state = players[saver].envs.save();
        for (index, player) in players.iter_mut().enumerate() {
            let refused = matches!(player.envs.restore(&state), Err(EnvError::MismatchedState { .. }));
            assert_eq!(refused, index != saver);
        }
    }
}

#[test]
fn bad_actions_are_refused_and_change_nothing() {
    for (name, actions) in [("lava-river", 4), ("procgen:starpilot", 15)] {
        let mut player = Player::new(&config(name), 2, 0);
        for action in [-1, actions, i32::MIN, i32::MAX] {
            assert!(matches!(player.step(&[1, action]), Err(EnvError::Action { env: 1, .. })));
        }
        assert!(matches!(player.step(&[1]), Err(EnvError::Length { .. })));
        assert!(player.play(5, 0) == Player::new(&config(name), 2, 0).play(5, 0));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_state_is_refused_and_changes_nothing(at: Index, bit in 0..8) {
        for name in ["lava-river", "procgen:starpilot"] {
            let state = Player::new(&config(name), 2, 1).envs.save();
            let at = at.index(state.len());
            let mut flipped = state.clone();
            flipped[at] ^= 1u8 << bit;
            let mut player = Player::new(&config(name), 2, 0);
            let before = player.observe();
            for damaged in [&flipped[..], &state[..at], &[], &[&state[..], &[0]].concat()] {
                prop_assert!(matches!(player.envs.restore(damaged), Err(EnvError::CorruptState)));
            }
            prop_assert!(player.observe() == before);
        }
    }
}
