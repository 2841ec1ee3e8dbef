//! One picture of an observation under several recolorings, with its bases and features.

use std::fmt;

use anyhow::Result;
use cil_core::{ChannelOrder, config::EnvConfig};
use cil_envs::ColorTransform;
use cil_nets::Snapshot;
use embedded_graphics::{
    mono_font::{MonoTextStyle, ascii::FONT_7X13},
    pixelcolor::Rgb888,
    prelude::*,
    text::{Baseline, Text},
};
use nalgebra::{Matrix3, Rotation3, UnitQuaternion};

use crate::{EnvPool, EvalOptions, Picture, Sight, channel_names};

const RECOLORINGS: [(&str, f64, ChannelOrder); 5] = [
    ("as played", 0.0, ChannelOrder::RGB),
    ("channels bgr", 0.0, ChannelOrder([2, 1, 0])),
    ("channels gbr", 0.0, ChannelOrder([1, 2, 0])),
    ("hue 0.9", 0.9, ChannelOrder::RGB),
    ("hue 1.8", 1.8, ChannelOrder::RGB),
];
/// In pixels.
const TILE: usize = 128;
const GAP: usize = 6;
const LABELS: usize = 170;
const HEADING: usize = 24;
const SWATCH: usize = 28;

/// What a category II channel has learned. It is unchanged by recolorings that turn about the same axis.
pub struct Turn {
    /// A unit vector in RGB, whose entries have a positive sum.
    pub axis: [f64; 3],
    pub radians: f64,
}

impl Turn {
    /// `rotation` acts on rows of colors, and is given row by row.
    fn of(rotation: &[f64]) -> Self {
        let rotation = Rotation3::from_matrix_unchecked(Matrix3::from_column_slice(rotation));
        let turn = UnitQuaternion::from_rotation_matrix(&rotation).scaled_axis();
        let radians = turn.norm().copysign(turn.sum());
        Self { axis: if radians == 0.0 { [0.0; 3] } else { (turn / radians).into() }, radians }
    }
}

impl fmt::Display for Turn {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { axis: [red, green, blue], radians } = self;
        write!(f, "turns {radians:.2} rad about\nR{red:+.2} G{green:+.2} B{blue:+.2}")
    }
}

/// Those of the category II channels, with their names.
pub fn turns(snapshot: &Snapshot) -> Result<Vec<(String, Turn)>> {
    let [identities, rotations, _] = snapshot.config.cil.channels.get_counts();
    let matrices: Vec<f64> = cil_torch::to_vec(&snapshot.network()?.color_mixers().detach().to_kind(tch::Kind::Double));
    let named = channel_names(&snapshot.config).into_iter().zip(matrices.chunks(9).map(Turn::of));
    Ok(named.skip(identities).take(rotations).collect())
}

/// From the middle of a short episode.
pub fn typical_observation(snapshot: &Snapshot) -> Result<Vec<u8>> {
    let mut truncated = snapshot.clone();
    let time_limit = &mut truncated.config.env.time_limit;
    *time_limit = if *time_limit == 0 { 100 } else { 100.min(*time_limit) };
    let (_, tracks) = EnvPool::default().evaluate_and_record(&truncated, EvalOptions::new(1), 1)?;
    let mut observations = tracks[0].observations.chunks(snapshot.config.layout().observation_bytes());
    Ok(observations.nth(observations.len() / 2).expect("an episode has a step").to_vec())
}

/// A column for each recoloring of `observation`; rows for the frame, three singular vectors and each channel.
pub fn contact_sheet(snapshot: &Snapshot, observation: &[u8]) -> Result<Picture> {
    let recolored = RECOLORINGS.map(|(_, hue, channel_order)| {
        let mut frames = observation.to_vec();
        ColorTransform::new(&EnvConfig { hue, channel_order, ..EnvConfig::default() }).apply(&mut frames);
        frames
    });
    let (sights, turns) = (Sight::of(snapshot, &recolored.concat())?, turns(snapshot)?);
    let vectors = (1..=sights[0].bases.len()).map(|number| format!("singular vector {number}"));
    let channels = channel_names(&snapshot.config).into_iter().map(|name| format!("channel {name}"));
    let rows: Vec<_> = ["frame".into()].into_iter().chain(vectors).chain(channels).collect();

    let Picture { width, height, .. } = sights[0].frame;
    let zoom = TILE.div_ceil(width.min(height)).min(4 * TILE / width.max(height)).max(1);
    let [wide, tall] = [width, height].map(|side| (side * zoom).max(TILE * 2 / 3));
    let corner = |column: usize, row: usize| [LABELS + column * (wide + GAP), HEADING + row * (tall + GAP)];
    let [right, bottom] = corner(sights.len(), rows.len());
    let mut sheet = Picture::filled(right, bottom, [255; 3]);
    for (column, (sight, (title, ..))) in sights.iter().zip(RECOLORINGS).enumerate() {
        write(&mut sheet, title, [corner(column, 0)[0], GAP]);
        for (row, tile) in [&sight.frame].into_iter().chain(&sight.bases).chain(&sight.features).enumerate() {
            sheet.paste(tile, corner(column, row), [wide, tall]);
        }
    }
    for (row, label) in rows.iter().enumerate() {
        let top = corner(0, row)[1];
        write(&mut sheet, label, [GAP, top]);
        if let Some((_, turn)) = turns.iter().find(|(name, _)| *label == format!("channel {name}")) {
            write(&mut sheet, &turn.to_string(), [GAP, top + HEADING]);
            let color = turn.axis.map(|share| (127.5 * (1.0 + share)) as u8);
            sheet.paste(&Picture::filled(1, 1, color), [GAP, top + HEADING + SWATCH], [SWATCH; 2]);
        }
    }
    Ok(sheet)
}

fn write(sheet: &mut Picture, text: &str, [left, top]: [usize; 2]) {
    let style = MonoTextStyle::new(&FONT_7X13, Rgb888::BLACK);
    let Ok(_) = Text::with_baseline(text, Point::new(left as i32, top as i32), style, Baseline::Top).draw(sheet);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn red_to_green_to_blue_is_a_third_of_a_turn_about_gray() {
        for (rows, sign) in [([0., 1., 0., 0., 0., 1., 1., 0., 0.], 1.0), ([0., 0., 1., 1., 0., 0., 0., 1., 0.], -1.0)]
        {
            let Turn { axis, radians } = Turn::of(&rows);
            assert!((radians - sign * std::f64::consts::TAU / 3.0).abs() < 1e-12);
            assert!(axis.iter().all(|share| (share - 3f64.sqrt().recip()).abs() < 1e-12));
        }
    }
}
