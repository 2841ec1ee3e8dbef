//! Matrices that wait to fill the SIMD lanes, and their way from there to finished bases.

use cil_core::{BASIS_SCALE, BasisSpec, Fold};
use pulp::{Arch, Simd, WithSimd};

use crate::eigen::Eigen;
use crate::gram::Gram;
use crate::lanes::Lanes;
use crate::orient::skews;
use crate::planes::{Grid, Planes};
use crate::sums::{MAX_ENTRIES, entries};

/// The lanes of the widest instruction set.
pub const CAPACITY: usize = 32;
/// Errors below this share of the noise level vanish when the damped vectors are rounded to 16 bits.
const NEGLIGIBLE_NOISE: f64 = 1e-7;
/// Adding this leaves the nearest integer in the low bits of an `f64`.
const ROUNDER: f64 = (3u64 << 51) as f64;

pub struct Queue {
    arch: Arch,
    grid: Grid,
    fold: Fold,
    bases_per_observation: usize,
    lower: Vec<[f64; CAPACITY]>,
    noise: [f64; CAPACITY],
    waiting: usize,
    /// The bases of this group of observations that are already written.
    written: usize,
}

impl Queue {
    pub fn new(spec: &BasisSpec, grid: Grid, arch: Arch) -> Self {
        let (rows, cols) = spec.grid();
        Self {
            arch,
            grid,
            fold: spec.fold,
            bases_per_observation: rows * cols,
            lower: vec![[0.0; CAPACITY]; MAX_ENTRIES],
            noise: [1.0; CAPACITY],
            waiting: 0,
            written: 0,
        }
    }

    /// Takes the next matrix of a group of observations, whose planes and bases these are.
    #[inline(always)]
    pub fn push<const D: usize>(&mut self, gram: &Gram, planes: &[Planes], bases: &mut [i16]) {
        for (lanes, &entry) in self.lower[..entries(D)].iter_mut().zip(&gram.lower) {
            lanes[self.waiting] = entry;
        }
        self.noise[self.waiting] = gram.noise;
        self.waiting += 1;
        if self.waiting == CAPACITY {
            self.flush::<D>(planes, bases);
        }
    }

    /// Writes the group's last bases.
    pub fn finish<const D: usize>(&mut self, planes: &[Planes], bases: &mut [i16]) {
        self.flush::<D>(planes, bases);
        self.written = 0;
    }

    #[inline(never)]
    fn flush<const D: usize>(&mut self, planes: &[Planes], bases: &mut [i16]) {
        let bases = &mut bases.as_chunks_mut().0.as_chunks_mut().0[self.written..][..self.waiting];
        self.arch.dispatch(Flush::<D> { queue: self, planes, bases });
        self.written += std::mem::take(&mut self.waiting);
    }

    /// Decomposes the matrices from place `first` on. Lanes past the last one hold earlier, harmless matrices.
    #[inline(always)]
    fn solve<S: Simd, const D: usize>(&self, simd: S, first: usize, planes: &[Planes], bases: &mut [[[i16; D]; D]]) {
        let noise = Lanes::load(simd, &self.noise[first..]);
        let zero = noise.constant(0.0);
        let (mut lower, mut trace) = ([[zero; D]; D], zero);
        for (i, row) in lower.iter_mut().enumerate() {
            for (entry, waiting) in row[..=i].iter_mut().zip(&self.lower[entries(i)..]) {
                *entry = Lanes::load(simd, &waiting[first..]);
            }
            trace = trace + row[i];
        }
        let tolerance = (trace * zero.constant(f64::EPSILON / 4.0)).max(noise * zero.constant(NEGLIGIBLE_NOISE));
        let mut eigen = Eigen::new(tolerance);
        eigen.solve(&mut lower);

        let mut signs = [[1.0; CAPACITY]; D];
        if self.fold == Fold::Signed {
            for lane in 0..bases.len() {
                let skews = self.skews_of(self.written + first + lane, planes, &eigen, lane);
                for (signs, skew) in signs.iter_mut().zip(skews) {
                    signs[lane] = if skew < 0.0 { -1.0 } else { 1.0 };
                }
            }
        }

        for (j, (vector, signs)) in eigen.vectors.iter_mut().zip(&signs).enumerate() {
            let energy = eigen.values[j].max(zero);
            let scale = energy / (energy + noise) * zero.constant(BASIS_SCALE.into()) * Lanes::load(simd, signs);
            for value in vector.iter_mut() {
                *value = value.mul_add(scale, zero.constant(ROUNDER));
            }
            let ranks = rank(&eigen.values, j) + zero.constant(ROUNDER);
            for (lane, (basis, rank)) in bases.iter_mut().zip(ranks.values()).enumerate() {
                let column = usize::from(rank.to_bits() as u8);
                for (row, value) in basis.iter_mut().zip(&*vector) {
                    row[column] = value.values()[lane].to_bits() as i16;
                }
            }
        }
    }

    #[inline(always)]
    fn skews_of<S: Simd, const D: usize>(
        &self,
        basis: usize,
        planes: &[Planes],
        eigen: &Eigen<S, D>,
        lane: usize,
    ) -> [f64; D] {
        let mut vectors = [[0.0; D]; D];
        for (value, lanes) in vectors.as_flattened_mut().iter_mut().zip(eigen.vectors.as_flattened()) {
            *value = lanes.values()[lane] as f32;
        }
        let (observation, basis) = (basis / self.bases_per_observation, basis % self.bases_per_observation);
        skews(planes[observation].newer(), self.grid.served_by(basis), &vectors)
    }
}

/// The place of `values[own]` in falling order. Equal values keep their order.
#[inline(always)]
fn rank<S: Simd>(values: &[Lanes<S>], own: usize) -> Lanes<S> {
    let (zero, one) = (values[own].constant(0.0), values[own].constant(1.0));
    let mut rank = zero;
    for &earlier in &values[..own] {
        rank = rank + zero.only_if(values[own].exceeds(earlier), one);
    }
    for &later in &values[own + 1..] {
        rank = rank + one.only_if(later.exceeds(values[own]), zero);
    }
    rank
}

struct Flush<'a, const D: usize> {
    queue: &'a Queue,
    planes: &'a [Planes],
    bases: &'a mut [[[i16; D]; D]],
}

impl<const D: usize> WithSimd for Flush<'_, D> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        for (index, bases) in self.bases.chunks_mut(Lanes::<S>::COUNT).enumerate() {
            self.queue.solve(simd, index * Lanes::<S>::COUNT, self.planes, bases);
        }
    }
}
