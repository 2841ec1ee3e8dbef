//! The augmentations "recolor", "matrix" and "overlay", composed into one [`ColorMap`] per sample.
//!
//! The maps are sampled once into a table on the learner's device, so an update only gathers rows from it.

use std::{f32::consts::PI, ops::Range};

use cil_core::{
    ColorMap, FrameShape, LUMA_WEIGHTS, Layout,
    config::{Config, Recoloring},
    seed::{Generator, Stream, generator},
};
use cil_kernels_cpu::ColorMapper;
use cil_torch::{Shared, as_mut_slice, as_slice};
use nalgebra::{Matrix3, Rotation3, Vector3};
use rand::RngExt;
use rand_distr::StandardNormal;
use tch::{Device, Kind, Tensor};

use crate::Math;

const TABLE_ROWS: usize = 1 << 15;
/// Pixels by which the background moves between two frames, at most, along each axis.
const MAX_BACKGROUND_SPEED: usize = 2;
/// The background texture exceeds a frame by this many pixels along each axis.
const BACKGROUND_MARGIN: usize = 192;
/// The range of the chroma key's radius, in 8-bit levels.
const KEY_RADII: Range<u32> = 30..110;
/// Noise cells across a frame, for each octave of the background texture.
const OCTAVES: [usize; 5] = [1, 2, 4, 8, 16];

#[derive(Clone)]
pub struct ColorMaps {
    /// `[TABLE_ROWS, ColorMap::WIDTH]`. The first `augment.clean` of the rows are the identity.
    table: Shared,
    /// `u8` `[rows, columns, 3]`
    background: Shared,
    math: Math,
}

impl ColorMaps {
    /// Returns `None` unless `augment.color` lists one of these augmentations.
    pub fn new(config: &Config, device: Device, math: Math) -> Option<Self> {
        let recolorings = &config.augment.color;
        if recolorings.iter().all(|recoloring| recoloring.is_patchwise()) {
            return None;
        }
        let mut rng = generator(config.seed, Stream::ColorMaps, 0);
        let layout = config.layout();
        let mut maps = vec![ColorMap::IDENTITY; (config.augment.clean_share() * TABLE_ROWS as f64).round() as usize];
        maps.resize_with(TABLE_ROWS, || sample_map(recolorings, layout, &mut rng));
        let table = Tensor::from_slice(bytemuck::cast_slice::<_, f32>(&maps)).view([-1, ColorMap::WIDTH as i64]);
        let background = generate_background(layout.env.frame, &mut rng);
        Some(Self { table: table.to(device).into(), background: background.to(device).into(), math })
    }

    /// Maps `u8` `frames` `[B, stack, H, W, 3]`. `uniform` `[B, 1]` selects each sample's row of the table.
    pub fn apply(&self, frames: &Tensor, uniform: &Tensor) -> Tensor {
        let maps = self.table.index_select(0, &(uniform.view(-1) * TABLE_ROWS as f64).to_kind(Kind::Int64));
        if frames.device() == Device::Cpu {
            apply_on_cpu(frames, &maps, &self.background)
        } else if self.math == Math::FusedBf16 && cil_kernels_cuda::supports_frames(frames) {
            cil_kernels_cuda::apply_color_maps(frames, &maps, &self.background)
        } else {
            apply_reference(frames, &maps, &self.background)
        }
    }
}

/// An affine map of colors, as its matrix and offset.
struct Affine {
    matrix: Matrix3<f32>,
    offset: Vector3<f32>,
}

impl Affine {
    /// Composes `matrix` after this map, with the gray level `pivot` as its fixed point.
    fn compose(&mut self, matrix: Matrix3<f32>, pivot: f32) {
        self.matrix = matrix * self.matrix;
        self.offset = (matrix * self.offset.add_scalar(-pivot)).add_scalar(pivot);
    }
}

fn sample_normal_matrix(rng: &mut Generator, standard_deviation: f32) -> Matrix3<f32> {
    Matrix3::from_fn(|_, _| standard_deviation * rng.sample::<f32, _>(StandardNormal))
}

/// Each change is applied with probability 1/2, so samples range from one mild change to all of them.
fn sample_map(recolorings: &[Recoloring], layout: Layout, rng: &mut Generator) -> ColorMap {
    let to_rows = |matrix: Matrix3<f32>| matrix.transpose().into();
    let mut map = ColorMap::IDENTITY;
    let mut affine = Affine { matrix: Matrix3::identity(), offset: Vector3::zeros() };
    if recolorings.contains(&Recoloring::Recolor) {
        compose_recoloring(&mut affine, rng);
        if rng.random() {
            map.tone = rng.random_range(-0.8..0.8);
        }
    }
    if recolorings.contains(&Recoloring::Matrix) && rng.random() {
        affine.compose(sample_normal_matrix(rng, 0.5), 0.45);
    }
    let has_overlay = recolorings.contains(&Recoloring::Overlay);
    if has_overlay && rng.random() {
        // A random pixel most likely shows the background, and then so do the pixels of similar colors.
        map.key_index = rng.random_range(0..layout.frame_bytes() / 3) as f32;
        map.key_radius_squared = rng.random_range(KEY_RADII).pow(2) as f32;
    }
    if has_overlay && rng.random() {
        let opacity = rng.random_range(0.1..0.7);
        let background_matrix = sample_normal_matrix(rng, 0.7) * opacity;
        let tint = Vector3::from_fn(|_, _| rng.random_range(0.2..0.8));
        affine.compose(Matrix3::identity() * (1.0 - opacity), 0.0);
        affine.offset += tint * opacity - background_matrix * Vector3::repeat(0.5);
        map.background_matrix = to_rows(background_matrix);
    }
    if has_overlay {
        let travel = MAX_BACKGROUND_SPEED * (layout.stack - 1);
        let max_speed = MAX_BACKGROUND_SPEED as i32;
        map.background_origin = [(); 2].map(|()| rng.random_range(travel..=BACKGROUND_MARGIN - travel) as f32);
        map.background_velocity = [(); 2].map(|()| rng.random_range(-max_speed..=max_speed) as f32);
    }
    ColorMap { matrix: to_rows(affine.matrix), offset: affine.offset.into(), ..map }
}

/// Hue and channel order, saturation, white balance, brightness and contrast.
fn compose_recoloring(affine: &mut Affine, rng: &mut Generator) {
    let identity = Matrix3::identity();
    if rng.random() {
        let mut rotation = Rotation3::new(Vector3::repeat(1.0).normalize() * rng.random_range(-PI..PI)).into_inner();
        if rng.random() {
            rotation.swap_rows(0, 2);
        }
        affine.compose(rotation, 0.0);
    }
    if rng.random() {
        let to_gray = Matrix3::from_fn(|_, column| LUMA_WEIGHTS[column] as f32);
        affine.compose(to_gray + (identity - to_gray) * rng.random_range(0.3..1.7), 0.0);
    }
    if rng.random() {
        affine.compose(Matrix3::from_diagonal(&Vector3::from_fn(|_, _| rng.random_range(0.6..1.2))), 0.0);
    }
    for pivot in [0.0, 0.5] {
        if rng.random() {
            affine.compose(identity * rng.random_range(0.5..1.6), pivot);
        }
    }
}

/// Three independent channels of fractal noise around mid-gray. The last is quantized, which gives it sharp edges.
fn generate_background(frame: FrameShape, rng: &mut Generator) -> Tensor {
    let size = [frame.height, frame.width].map(|side| side + BACKGROUND_MARGIN);
    let mut texture = Tensor::zeros([1, 3, size[0] as i64, size[1] as i64], (Kind::Float, Device::Cpu));
    for cells in OCTAVES {
        let cell_pixels = (frame.height.max(frame.width) / cells).max(1);
        let [rows, columns] = size.map(|side| side.div_ceil(cell_pixels) + 1);
        let noise: Vec<f32> = (0..3 * rows * columns).map(|_| rng.sample(StandardNormal)).collect();
        let grid = Tensor::from_slice(&noise).view([1, 3, rows as i64, columns as i64]);
        texture += grid.upsample_bicubic2d(size.map(|side| side as i64), true, None, None) / (cells as f64).sqrt();
    }
    let texture = &texture / texture.std(true);
    let _ = texture.select(1, 2).round_();
    (texture * 48.0 + 128.0).clamp(0.0, 255.0).to_kind(Kind::Uint8).squeeze_dim(0).permute([1, 2, 0]).contiguous()
}

/// The definition of [`ColorMap`], on any device. `maps` is `[B, ColorMap::WIDTH]`.
fn apply_reference(frames: &Tensor, maps: &Tensor, background: &Tensor) -> Tensor {
    let (_, stack, height, width, _) = frames.size5().expect("a batch of frame stacks");
    let fields = maps.split_with_sizes([9, 9, 3, 1, 2, 2, 1, 1], 1);
    let [matrix, background_matrix, offset, tone, origin, velocity, key_index, key_radius_squared] = &fields[..] else {
        unreachable!()
    };
    let arange = |count: i64| Tensor::arange(count, (Kind::Int64, frames.device()));
    let corners = (origin.unsqueeze(1) + arange(stack).view([-1, 1]) * velocity.unsqueeze(1)).to_kind(Kind::Int64);
    let rows = (corners.narrow(2, 0, 1) + arange(height)).unsqueeze(3);
    let columns = (corners.narrow(2, 1, 1) + arange(width)).unsqueeze(2);
    let behind = background.index(&[Some(rows), Some(columns)]);
    let frames = frames.to_kind(Kind::Float);
    let key_index = key_index.to_kind(Kind::Int64).view([-1, 1, 1]).expand([-1, 1, 3], false);
    let key = frames.flatten(1, 3).gather(1, &key_index, false).view([-1, 1, 1, 1, 3]);
    let distances = (&frames - key).square().sum_dim_intlist(4, true, None);
    let is_keyed = distances.lt_tensor(&key_radius_squared.view([-1, 1, 1, 1, 1]));
    let frames = &(behind.to_kind(Kind::Float) * 2.0 - 128.0).clamp(0.0, 255.0).where_self(&is_keyed, &frames);

    // Not `matmul`, which TF32 would round.
    let mut values = offset.view([-1, 1, 1, 1, 3]);
    for (pixels, matrix) in [(frames, matrix), (&behind, background_matrix)] {
        let weights = matrix.view([-1, 1, 1, 1, 3, 3]) / 255.0;
        for color in 0..3 {
            values = &values + pixels.narrow(4, color, 1) * weights.select(5, color);
        }
    }
    let values = values.clamp(0.0, 1.0);
    let tone = tone.view([-1, 1, 1, 1, 1]);
    let curved = &values + tone.relu() * (values.square() - &values) + (-tone).relu() * (values.sqrt() - &values);
    (curved * 255.0).round().to_kind(Kind::Uint8)
}

fn apply_on_cpu(frames: &Tensor, maps: &Tensor, background: &Tensor) -> Tensor {
    let [stack, height, width] = [1, 2, 3].map(|axis| frames.size()[axis] as usize);
    let background_width = background.size()[1] as usize;
    let mut output = frames.contiguous().copy();
    // SAFETY: nothing writes to the maps or the background, and `output` is new.
    unsafe {
        let frame = FrameShape { height, width };
        let mapper = ColorMapper { frame, stack, background: as_slice(background), background_width };
        mapper.apply(bytemuck::cast_slice(as_slice::<f32>(maps)), as_mut_slice(&mut output));
    }
    output
}

#[cfg(test)]
mod tests {
    use super::*;

    const ROW_COUNT: i64 = 400;

    fn create_inputs(settings: &[&str]) -> (ColorMaps, Tensor, Tensor) {
        let base = ["env.frame=[11,19]", "env.actions=[[-1,1]]"];
        let settings: Vec<_> = base.iter().chain(settings).map(|text| text.to_string()).collect();
        let maps = ColorMaps::new(&Config::load("gym-sac", &settings).unwrap(), Device::Cpu, Math::Float).unwrap();
        let arange = |count| Tensor::arange(count, (Kind::Double, Device::Cpu));
        let frames = (arange(ROW_COUNT * 3 * 11 * 19 * 3).square().sin().abs() * 255.0).to_kind(Kind::Uint8);
        (maps, frames.view([ROW_COUNT, 3, 11, 19, 3]), (arange(ROW_COUNT) + 0.5).view([-1, 1]) / ROW_COUNT as f64)
    }

    #[test]
    fn the_cpu_kernel_matches_the_reference() {
        let (maps, frames, _) = create_inputs(&[]);
        let rows = maps.table.slice(0, -ROW_COUNT, None, 1);
        let expected = apply_reference(&frames, &rows, &maps.background).to_kind(Kind::Float);
        let differences = (apply_on_cpu(&frames, &rows, &maps.background) - &expected).abs();
        assert!(differences.max().double_value(&[]) <= 1.0 && differences.mean(None).double_value(&[]) < 1e-3);
        assert!((expected - frames).abs().mean(None).double_value(&[]) > 20.0);
    }

    #[test]
    fn the_clean_share_of_the_samples_is_unchanged() {
        let (maps, frames, uniform) = create_inputs(&["augment.color=recolor", "augment.clean=0.25"]);
        let is_unchanged = maps.apply(&frames, &uniform).eq_tensor(&frames).flatten(1, -1).all_dim(1, false);
        let counts = is_unchanged.view([4, -1]).sum_dim_intlist(1, false, Kind::Int64);
        let counts = Vec::<i64>::try_from(counts).unwrap();
        // One map in 64 draws none of the six changes.
        assert!(counts[0] == ROW_COUNT / 4 && counts[1..].iter().all(|&count| count < 10), "{counts:?}");
    }
}
