use std::fs;

use cil_core::{ActionSpace, End, FrameShape, Variant, config::EnvConfig};

use crate::player::{Player, Step, assert_says, hosted};

fn task(name: &str) -> EnvConfig {
    static SETUP: std::sync::Once = std::sync::Once::new();
    SETUP.call_once(|| drop(cil_envs::setup("dmc").unwrap()));
    EnvConfig { repeat: 4, ..hosted(&format!("dmc:{name}")) }
}

#[test]
fn cartpole_is_truncated_after_250_steps() {
    let mut config = task("cartpole-balance");
    cil_envs::resolve(&mut config).unwrap();
    assert_eq!(config.frame, Some(FrameShape { height: 96, width: 96 }));
    assert_eq!(config.actions, Some(ActionSpace::Box(vec![[-1.0, 1.0]])));
    let steps = Player::new(&config, 1, 0).play(251, 0);
    let ends: Vec<_> = steps.iter().enumerate().filter(|(_, step)| step.ends != [End::Continues]).collect();
    assert!(matches!(ends[..], [(249, step)] if step.ends == [End::Truncated] && step.last_frames != step.frames));
    // The pole starts upright, which pays nearly 1 for each of the four repeats.
    assert!([0, 250].iter().all(|&first| (3.0..=4.0).contains(&steps[first].rewards[0])));
}

#[test]
fn setup_is_repeatable() {
    task("cartpole-balance");
    let stamp = cil_envs::setup("dmc").unwrap().join("requirements.txt");
    let installed_at = || stamp.metadata().unwrap().modified().unwrap();
    let before = installed_at();
    cil_envs::setup("DMC").unwrap();
    assert_eq!(installed_at(), before);
}

#[test]
fn a_wrong_name_or_folder_is_a_mistake() {
    let no_videos = EnvConfig { variant: Variant::VideoEasy, videos: "absent".into(), ..task("walker-walk") };
    let cases = [
        (task("walker-wlak"), "did you mean `walker-walk`? (tasks: walker-stand, walker-walk, walker-run)"),
        (task("zebra-graze"), "domains: acrobot, ball_in_cup"),
        (no_videos, "`absent`, which is not a folder with videos"),
    ];
    for (config, cause) in cases {
        let error = cil_envs::check_installed(&config).unwrap_err();
        assert_says(&error, &[cause]);
        assert!(error.is_config());
    }
}

const SHAPE: FrameShape = FrameShape { height: 48, width: 64 };
const SKY: [usize; 2] = [1, 3];
const FLOOR: [usize; 2] = [42, 3];

fn pixel(frame: &[u8], [y, x]: [usize; 2]) -> &[u8] {
    &frame[3 * (y * SHAPE.width + x)..][..3]
}

/// Two episodes of two steps each. The cartpole's camera stands still.
fn play(variant: Variant, videos: &str) -> Vec<Step> {
    let (frame, actions) = (Some(SHAPE), Some(ActionSpace::Box(vec![[-1.0, 1.0]])));
    let config =
        EnvConfig { variant, videos: videos.into(), frame, actions, time_limit: 2, ..task("cartpole-balance") };
    Player::new(&config, 1, 0).play(3, 0)
}

#[test]
fn variants_change_the_looks_and_nothing_else() {
    let rewards = |steps: &[Step]| steps.iter().map(|step| step.rewards[0]).collect::<Vec<_>>();
    let plain = play(Variant::None, "");
    for variant in [Variant::ColorEasy, Variant::ColorHard, Variant::VideoEasy, Variant::VideoHard] {
        let steps = play(variant, "");
        assert_eq!(rewards(&steps), rewards(&plain));
        let (first, last, next) = (&steps[0].frames, &steps[1].last_frames, &steps[2].frames);
        let differ = |a: &[u8], b: &[u8]| [SKY, FLOOR].map(|at| pixel(a, at) != pixel(b, at));
        let (disguised, moving) = match variant {
            Variant::VideoEasy => ([true, false], [true, false]),
            Variant::VideoHard => ([true, true], [true, true]),
            _ => ([true, true], [false, false]),
        };
        assert_eq!(differ(first, last), moving, "{variant:?} within an episode");
        assert_eq!(differ(first, next), disguised, "{variant:?} between episodes");
    }
}

#[test]
fn a_users_video_plays_a_frame_a_step_and_loops() {
    let folder = tempfile::tempdir().unwrap();
    // Two frames of one pixel: red, then blue.
    let picture =
        |code: u8| [b"\x21\xf9\x04\0\x0a\0\0\0\x2c\0\0\0\0\x01\0\x01\0\0\x02\x02", &[code][..], b"\x01\0"].concat();
    let gif = [&b"GIF89a\x01\0\x01\0\x80\0\0\xff\0\0\0\0\xff"[..], &picture(0x44), &picture(0x4c), b";"].concat();
    fs::write(folder.path().join("clip.GIF"), gif).unwrap();
    let steps = play(Variant::VideoHard, folder.path().to_str().unwrap());
    let shown = [&steps[0].frames, &steps[1].last_frames, &steps[1].frames].map(|frame| pixel(frame, FLOOR));
    assert_eq!(shown.map(|color| (color[0] > 250, color[2] > 250)), [(false, true), (true, false), (true, false)]);

    fs::write(folder.path().join("clip.GIF"), "not a video").unwrap();
    let videos = folder.path().to_str().unwrap().into();
    let error = cil_envs::resolve(&mut EnvConfig { variant: Variant::VideoEasy, videos, ..task("walker-walk") });
    assert_says(&error.unwrap_err(), &["cannot play", "clip.GIF"]);
}
