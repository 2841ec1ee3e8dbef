//! Hand-written controllers that see only the frames show what the task needs.

use std::f32::consts::TAU;

use cil_core::{End, config::EnvConfig};

use crate::player::{Player, config};

const PIXELS: usize = 32;

/// The center of the mark in `channel`, from the frame's center and in shares of it. The frame wraps around.
fn mark(frame: &[u8], channel: usize) -> [f32; 2] {
    let lit = || {
        frame.chunks(3).enumerate().filter(|(_, pixel)| pixel[channel] > 100).map(|(at, _)| [at / PIXELS, at % PIXELS])
    };
    [0, 1].map(|axis| {
        let angles = || lit().map(|at| ((at[axis] as f32 + 0.5) / PIXELS as f32 - 0.5) * TAU);
        angles().map(f32::sin).sum::<f32>().atan2(angles().map(f32::cos).sum()) / TAU
    })
}

/// Steers towards the mark that is lit in `channel`, and brakes by `damping` times the motion between two frames.
fn success_rate(channel: usize, damping: f32) -> f32 {
    let mut player = Player::new(&EnvConfig { pixels: PIXELS, time_limit: 30, ..config("reach") }, 1, 0);
    let (mut frame, mut before, mut outcomes) = (player.observe(), None, Vec::new());
    while outcomes.len() < 200 {
        let now = mark(&frame, channel);
        let last = before.replace(now).unwrap_or(now);
        let motion = |axis: usize| (now[axis] - last[axis] + 1.5) % 1.0 - 0.5;
        let step = player.act(&[0, 1].map(|axis| 4.0 * now[axis] + damping * motion(axis))).unwrap();
        assert_eq!(step.last_frames.len(), usize::from(step.ends[0] == End::Truncated) * frame.len());
        if step.ends[0] != End::Continues {
            outcomes.push(f32::from(step.successes[0]));
            before = None;
        }
        frame = step.frames;
    }
    outcomes.iter().sum::<f32>() / 200.0
}

#[test]
fn it_takes_both_color_and_motion() {
    let [both, no_motion, wrong_color] =
        [(0, 9.0), (0, 0.0), (1, 9.0)].map(|(color, damping)| success_rate(color, damping));
    assert!(both > 0.98 && no_motion < 0.4 && wrong_color < 0.1, "{both} {no_motion} {wrong_color}");
}

#[test]
fn a_saved_state_continues_bit_for_bit() {
    let [mut first, mut second] =
        [0, 1].map(|seed| Player::new(&EnvConfig { time_limit: 7, ..config("reach") }, 3, seed));
    first.play(10, 0);
    second.envs.restore(&first.envs.save()).unwrap();
    assert!(first.play(30, 1) == second.play(30, 1));
}
