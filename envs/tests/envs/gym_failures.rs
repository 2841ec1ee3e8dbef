//! Each way in which settings or an environment can be wrong gives one message that names the cause.

use cil_core::{ActionSpace, FrameShape, config::EnvConfig, seed::Generator};
use rand::SeedableRng;

use crate::player::{Player, assert_says, faulty, hosted, sample};

#[test]
fn a_mistake_in_the_settings_is_named() {
    let image = |key: &str, config| EnvConfig { image: key.into(), ..config };
    let cases = [
        (hosted("gym:CartPol-v1"), "not registered (`gym:MODULE:CartPol-v1` imports"),
        (hosted("gym:absent.module:Env"), "no module `absent.module`"),
        (hosted("gym:tests/samples.py:Counter"), "not a path"),
        (sample("Countr", ""), "did you mean `Counter`?"),
        (sample("TERMINATE", ""), "name a class or a function"),
        (sample("Path", ""), "not a gymnasium.Env"),
        (sample("Counter", "lenght = 3"), "unexpected keyword argument 'lenght'"),
        (sample("wide_vector", ""), "a vector of 3"),
        (sample("Echo", "space = 'multi'"), "MultiDiscrete([2 2]), but cil takes only Discrete and Box"),
        (sample("Echo", "space = 'unbounded'"), "is unbounded"),
        (sample("Echo", "space = 'huge'"), "5000 discrete actions, but cil takes 1 to 4096"),
        (sample("Still", "form = 'unbounded'"), "needs finite bounds"),
        (sample("Still", "form = 'cameras'"), "one of ['left', 'right']"),
        (image("camrea", sample("Still", "form = 'dict'")), "did you mean `camera`?"),
        (sample("blind", ""), "render() gives no image"),
    ];
    for (mut config, cause) in cases {
        let error = cil_envs::resolve(&mut config).unwrap_err();
        assert_says(&error, &[&config.name.to_string(), cause]);
        assert!(error.is_config(), "{error}");
    }
}

#[test]
fn other_actions_than_the_runs_are_refused() {
    let (frame, actions) = (Some(FrameShape { height: 2, width: 2 }), Some(ActionSpace::Box(vec![[2.0, 5.0]])));
    let config = EnvConfig { frame, actions, ..sample("Echo", "space = 'scalar'") };
    let error = cil_envs::make(&config, 0..1, Generator::seed_from_u64(0)).err().unwrap();
    assert_says(&error, &["gym:tests.samples:Echo", "env.actions would be [[2.0, 4.0]]"]);
    assert!(error.is_config());
}

#[test]
fn the_check_finds_an_environment_without_making_it() {
    let mut config = sample("Faulty", "fault = 'constructor'");
    cil_envs::check_installed(&config).unwrap();
    assert!(cil_envs::check_installed(&sample("Absent", "")).unwrap_err().is_config());
    assert_says(&cil_envs::resolve(&mut config).unwrap_err(), &["in __init__", "OSError: no license"]);
}

#[test]
fn a_fault_in_a_step_gives_its_cause() {
    let cases: [(_, &[_]); _] = [
        ("raise", &["Traceback", "samples.py\", line", "KeyError: 'the lever broke'"]),
        ("reset", &["in reset", "ValueError: no more levels"]),
        ("exit", &["SystemExit: 3"]),
        ("quit", &["has died (exit status: 3)"]),
        ("segfault", &["SIGSEGV", "samples.py\", line", "in step"]),
        ("hang", &["no answer for 0.5 s", "env.timeout_seconds", "in spin_with_the_gil"]),
        ("nan", &["the reward nan in step 2"]),
        ("inf", &["the reward inf"]),
        ("1e300", &["the reward 1e+300"]),
        ("none", &["the reward None"]),
        ("shape", &["changed from (2, 2, 3) to (3, 2, 3)"]),
        ("pixel", &["a pixel that is NaN"]),
        ("old", &["step() must return (observation, reward, terminated, truncated, info)"]),
    ];
    for (fault, causes) in cases {
        let timeout_seconds = if fault == "hang" { 0.5 } else { 30.0 };
        let mut player = Player::new(&EnvConfig { timeout_seconds, ..faulty(&format!("fault = '{fault}'")) }, 2, 0);
        player.step(&[0, 0]).unwrap();
        let error = player.step(&[0, 0]).unwrap_err();
        println!("{error}");
        assert_says(&error, causes);
        assert!(!error.to_string().contains("cil_host"), "the host's own frames are left out: {error}");
        assert_eq!(error.is_config(), fault == "old");
        assert_says(&player.step(&[0, 0]).unwrap_err(), &["has failed before"]);
    }
}

#[test]
fn the_timeout_is_for_one_environment_and_not_for_the_group() {
    let config = EnvConfig { timeout_seconds: 1.0, ..faulty("fault = 'slow'") };
    let mut player = Player::new(&config, 6, 0);
    player.step(&[0; 6]).unwrap();
    assert_eq!(player.step(&[0; 6]).unwrap().rewards, [2.0; 6]);
}

#[test]
fn a_last_frame_that_cannot_be_rendered_is_not_made_up() {
    let mut player = Player::new(&EnvConfig { image: "render".into(), ..sample("ResetsItself", "") }, 1, 0);
    assert_says(&player.step(&[2]).unwrap_err(), &["render() cannot show an episode's last frame"]);
}
