use std::f64::consts::TAU;

use cil_core::{ChannelOrder, config::EnvConfig};

use crate::player::{Player, config};

/// Every pixel that a short game shows, whichever way it is handed over.
fn pixels(base: &EnvConfig, hue: f64, order: &str) -> Vec<[u8; 3]> {
    let mut player = Player::new(&EnvConfig { hue, channel_order: order.parse().unwrap(), ..base.clone() }, 2, 0);
    let mut values = player.observe();
    values.extend(player.play(6, 0).into_iter().flat_map(|step| [step.frames, step.last_frames].concat()));
    values.as_chunks().0.to_vec()
}

fn bases() -> [EnvConfig; 2] {
    [EnvConfig { time_limit: 2, ..config("lava-river") }, config("procgen:coinrun")]
}

/// Turns a pixel in polar coordinates about the gray axis.
fn turn(pixel: [u8; 3], hue: f64) -> [f64; 3] {
    let [red, green, blue] = pixel.map(f64::from);
    let (x, y) = ((2.0 * red - green - blue) / 3.0, (green - blue) / 3f64.sqrt());
    let channel = |index: f64| (red + green + blue) / 3.0 + x.hypot(y) * (y.atan2(x) + hue - index * TAU / 3.0).cos();
    [0.0, 1.0, 2.0].map(|index| channel(index).clamp(0.0, 255.0))
}

#[test]
fn channel_orders_permute_exactly() {
    for base in bases() {
        let plain = pixels(&base, 0.0, "rgb");
        for order in ChannelOrder::ALL {
            let expected = plain.iter().map(|pixel| order.0.map(|channel| pixel[channel]));
            assert!(expected.eq(pixels(&base, 0.0, &order.to_string())), "{order}");
        }
    }
}

#[test]
fn the_hue_turns_first_and_rounds_to_nearest() {
    for base in bases() {
        let plain = pixels(&base, 0.0, "rgb");
        for hue in [-7.0, 0.3, 1.8, 3.1] {
            for (&pixel, [blue, green, red]) in plain.iter().zip(pixels(&base, hue, "bgr")) {
                for (found, expected) in [red, green, blue].into_iter().zip(turn(pixel, hue)) {
                    assert!((f64::from(found) - expected).abs() < 0.501, "{pixel:?} at {hue}");
                }
            }
        }
    }
}

#[test]
fn a_third_of_a_turn_makes_red_green() {
    let base = config("lava-river");
    assert!(pixels(&base, TAU / 3.0, "rgb") == pixels(&base, 0.0, "brg"));
}

#[test]
fn lighting_changes_follow_their_formulas() {
    let base = config("procgen:coinrun");
    let original = pixels(&base, 0.0, "rgb");
    type Formula = fn([f64; 3], usize) -> f64;
    let cases: [(EnvConfig, Formula); 4] = [
        (EnvConfig { contrast: 1.5, ..base.clone() }, |pixel, channel| 0.5 + 1.5 * (pixel[channel] - 0.5)),
        (EnvConfig { gamma: 0.6, ..base.clone() }, |pixel, channel| pixel[channel].powf(0.6)),
        (EnvConfig { white_balance: [1.2, 1.0, 0.7], ..base.clone() }, |pixel, channel| {
            pixel[channel] * [1.2, 1.0, 0.7][channel]
        }),
        (EnvConfig { saturation: 0.5, ..base.clone() }, |pixel, channel| {
            (pixel[channel] + 0.299 * pixel[0] + 0.587 * pixel[1] + 0.114 * pixel[2]) / 2.0
        }),
    ];
    for (index, (changed, formula)) in cases.iter().enumerate() {
        for (pixel, actual) in original.iter().zip(pixels(changed, 0.0, "rgb")) {
            for (channel, level) in actual.into_iter().enumerate() {
                let expected = 255.0 * formula(pixel.map(|level| f64::from(level) / 255.0), channel).clamp(0.0, 1.0);
                assert!((f64::from(level) - expected).abs() < 0.501, "{pixel:?} in case {index}");
            }
        }
    }
}
