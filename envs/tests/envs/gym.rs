//! What a well-behaved Gymnasium environment looks like through the bridge.

use cil_core::{
    ActionSpace, ChannelOrder,
    End::{self, Continues, Terminated, Truncated},
    FrameShape,
    config::EnvConfig,
};

use crate::player::{Player, Step, hosted, sample};

fn resolved(mut config: EnvConfig) -> EnvConfig {
    cil_envs::resolve(&mut config).unwrap();
    config
}

/// The episode and the step that each of `Counter`'s frames shows.
fn counts(frames: &[u8]) -> Vec<[u8; 2]> {
    frames.chunks(12).map(|frame| [frame[0], frame[1]]).collect()
}

fn assert_step<const N: usize>(step: Step, rewards: [f32; N], ends: [End; N], frames: [[u8; 2]; N], last: &[[u8; 2]]) {
    assert_eq!((&step.rewards[..], &step.ends[..]), (&rewards[..], &ends[..]));
    assert_eq!((&counts(&step.frames)[..], &counts(&step.last_frames)[..]), (&frames[..], last));
    assert_eq!(step.successes, [false; N]);
}

#[test]
fn every_autoreset_convention_gives_the_same_episodes() {
    let rendered = |config| EnvConfig { image: "render".into(), ..config };
    let conventions = [
        sample("Counter", ""),
        rendered(sample("Counter", "")),
        sample("ResetsItself", ""),
        sample("autoreset", ""),
        sample("Batch-v0", ""),
        rendered(sample("vector", "")),
        sample("vector", "mode = 'DISABLED'"),
        sample("vector", "mode = 'SAME_STEP'"),
        sample("sync_vector", ""),
        sample("async_vector", ""),
    ];
    for config in conventions {
        println!("{} {}", config.name, config.kwargs);
        let mut player = Player::new(&EnvConfig { time_limit: 3, ..config }, 2, 0);
        assert_eq!(counts(&player.observe()), [[1, 0]; 2]);
        let mut step = |actions: [i32; 2]| player.step(&actions).unwrap();
        assert_step(step([0, 1]), [1.0, 1.0], [Continues, Terminated], [[1, 1], [2, 0]], &[]);
        assert_step(step([2, 2]), [2.0, 1.0], [Truncated, Truncated], [[2, 0], [3, 0]], &[[1, 2], [2, 1]]);
        assert_step(step([3, 0]), [1.0, 1.0], [Terminated, Continues], [[3, 0], [3, 1]], &[]);
        assert_step(step([0, 0]), [1.0, 2.0], [Continues, Continues], [[3, 1], [3, 2]], &[]);
        assert_step(step([0, 0]), [2.0, 3.0], [Continues, Truncated], [[3, 2], [4, 0]], &[[3, 3]]);
        assert_step(step([1, 0]), [3.0, 1.0], [Terminated, Continues], [[4, 0], [4, 1]], &[]);
    }
}

#[test]
fn a_repeat_sums_rewards_and_stops_at_an_end() {
    let mut player = Player::new(&EnvConfig { repeat: 3, ..sample("Counter", "length = 5") }, 1, 0);
    assert_step(player.step(&[0]).unwrap(), [1.0 + 2.0 + 3.0], [Continues], [[1, 3]], &[]);
    assert_step(player.step(&[0]).unwrap(), [4.0 + 5.0], [Terminated], [[2, 0]], &[]);
}

#[test]
fn a_registered_id_keeps_its_time_limit_and_is_recolored() {
    let mut player =
        Player::new(&EnvConfig { channel_order: ChannelOrder([1, 0, 2]), ..sample("Counter-v0", "") }, 1, 0);
    player.step(&[0]).unwrap();
    assert_step(player.step(&[0]).unwrap(), [2.0], [Truncated], [[0, 2]], &[[2, 1]]);
    assert!(player.envs.save().is_empty());
}

fn still_picture(gray: bool) -> Vec<u8> {
    (0..16).flat_map(|y| (0..20).flat_map(move |x| if gray { [8 * y; 3] } else { [8 * y, 10 * x, 200] })).collect()
}

#[test]
fn every_form_of_image_gives_the_same_frame() {
    let colored = ["hwc", "chw", "rgba", "rgba-first", "unit", "signed", "dict", "codes", "state"];
    let known = resolved(sample("Still", ""));
    assert_eq!(known.frame, Some(FrameShape { height: 16, width: 20 }));
    for form in colored.into_iter().chain(["hw", "hw1", "1hw"]) {
        let config = EnvConfig { kwargs: format!("form = '{form}'").parse().unwrap(), ..known.clone() };
        let mut player = Player::new(&config, 1, 0);
        assert_eq!(player.observe(), still_picture(!colored.contains(&form)), "{form}");
        assert_eq!(player.step(&[0]).unwrap().frames, player.observe(), "{form}");
    }
    let config = EnvConfig { image: "right".into(), ..sample("Still", "form = 'cameras'") };
    assert_eq!(Player::new(&config, 1, 0).observe(), still_picture(false));
}

#[test]
fn a_large_image_is_shrunk_with_its_aspect_kept() {
    let large = sample("Still", "form = 'chw'\nzoom = 7");
    assert_eq!(resolved(large.clone()).frame, Some(FrameShape { height: 77, width: 96 }));
    let config = EnvConfig { frame: Some(FrameShape { height: 16, width: 20 }), ..large };
    assert_eq!(Player::new(&config, 2, 0).observe(), still_picture(false).repeat(2));
}

#[test]
fn actions_arrive_in_the_environments_own_terms() {
    let echo =
        |kwargs, count, actions: &[f32]| Player::new(&sample("Echo", kwargs), count, 0).act(actions).unwrap().rewards;
    assert_eq!(echo("space = 'offset'", 2, &[0.0, 2.0]), [-5.0, -3.0]);
    assert_eq!(echo("space = 'scalar'", 3, &[-9.0, 0.5, 1.5]), [2.0, 3.5, 4.0]);
    assert_eq!(echo("space = 'integers'", 2, &[0.15, 1.0]), [6.0, 10.0]);
    assert_eq!(echo("space = 'matrix'\nindex = 1", 2, &[1.0, 0.5, 1.0, 0.3, -1.0, -1.0, -1.0, -0.7]), [4.0, -2.0]);
}

#[test]
fn a_config_that_states_the_spaces_needs_no_python() {
    let (frame, actions) = (Some(FrameShape { height: 4, width: 4 }), Some(ActionSpace::Discrete(2)));
    let stated = EnvConfig { frame, actions, ..hosted("gym:absent:Env") };
    assert_eq!(resolved(stated.clone()), stated);
    let bounds = vec![[0.0, 1.0], [-2.0, 6.0], [0.1, 0.3], [7.0, 7.0]];
    Player::new(
        &EnvConfig { frame, actions: Some(ActionSpace::Box(bounds)), ..sample("Echo", "space = 'matrix'") },
        1,
        0,
    );
}

#[test]
fn keyword_arguments_keep_their_types() {
    resolved(sample(
        "expects",
        r#"number = 3
        limits = [-inf, 0.5]
        text = "'\"; $(é)\n"
        nested.flag = true"#,
    ));
}

#[test]
fn the_generator_decides_all_randomness() {
    let config = resolved(sample("Dice", ""));
    let play = |seed| Player::new(&config, 2, seed).play(8, 0);
    let steps = play(0);
    assert!(steps == play(0) && steps != play(1));
    assert!(steps.iter().any(|step| step.frames[0] != step.frames[12]), "each environment has its own seed");
}

#[test]
fn atari_and_minigrid_show_their_pictures() {
    let cases = [("gym:ale_py:ALE/Pong-v5", [96, 73], 6), ("gym:minigrid:MiniGrid-Empty-5x5-v0", [96, 96], 7)];
    for (name, [height, width], actions) in cases {
        let config = resolved(hosted(name));
        assert_eq!(config.frame, Some(FrameShape { height, width }));
        assert_eq!(config.actions, Some(ActionSpace::Discrete(actions)));
        let steps = Player::new(&config, 1, 0).play(30, 0);
        assert!(steps[0].frames.iter().any(|&level| level > 200), "{name} is dark");
        assert!(steps.iter().any(|step| step.frames != steps[0].frames), "{name} stands still");
    }
}
