//! Turns bases into smaller numbers. A basis's columns are orthogonal, so the entries above its diagonal follow from
//! the others but for rounding, and only that error is kept. The first column is, but for its sign, much like that of
//! the patch before. Any other values come back exactly too, and merely do not shrink.
//!
//! The residuals are `[2, column, row, patch]` bytes, all low ones before all high ones, so that neighbors are of like
//! size. Guesses use only IEEE operations in a fixed order, and are the same on every machine.

// Plain loops stay inline and become SIMD, where adapters may be called without the CPU's features.
#![allow(clippy::needless_range_loop)]

use pulp::Arch;

use crate::vectorized;

/// Patches that are worked on at once.
const LANES: usize = 16;

/// By column, row and patch.
type Tile<const SIDE: usize> = [[[i16; LANES]; SIDE]; SIDE];

/// Calls a function with the side of a basis as a constant.
macro_rules! with_side {
    ($arch:expr, $side:expr, $function:ident($($argument:expr),*)) => {
        vectorized($arch,
            #[inline(always)]
            || match $side {
                3 => $function::<3>($($argument),*),
                6 => $function::<6>($($argument),*),
                9 => $function::<9>($($argument),*),
                12 => $function::<12>($($argument),*),
                _ => $function::<1>($($argument),*),
            },
        )
    };
}

/// `bases` are little-endian, and as long as `residuals`.
pub fn to_residuals(arch: Arch, side: usize, bases: &[u8], residuals: &mut [u8]) {
    with_side!(arch, side, split(bases, residuals));
}

pub fn from_residuals(arch: Arch, side: usize, residuals: &[u8], bases: &mut [i16]) {
    with_side!(arch, side, join(residuals, bases));
}

/// Subtracts from each entry above the diagonal the guess that makes its column orthogonal to the earlier ones, or adds
/// it back. Gaussian elimination keeps earlier column k with zeros above row k and a one in it, which gives row k of a
/// later column from the rows below.
#[inline(always)]
fn guess_upper_triangle<const SIDE: usize, const RESTORE: bool>(tile: &mut Tile<SIDE>) {
    /// Adding this leaves a small number's nearest integer in the lowest bits.
    const ROUNDER: f32 = 12_582_912.0;
    let mut reduced = [[[0f32; LANES]; SIDE]; SIDE];
    for (column, entries) in tile.iter_mut().enumerate() {
        let mut values = [[0f32; LANES]; SIDE];
        for row in (0..SIDE).rev() {
            let mut guesses = [0; LANES];
            if row < column {
                let mut sums = [0f32; LANES];
                for below in row + 1..SIDE {
                    for at in 0..LANES {
                        sums[at] -= reduced[row][below][at] * values[below][at];
                    }
                }
                for at in 0..LANES {
                    guesses[at] = (if sums[at].abs() < 32768.0 { sums[at] } else { 0.0 } + ROUNDER).to_bits() as i16;
                }
            }
            for (at, entry) in entries[row].iter_mut().enumerate() {
                let changed = if RESTORE { entry.wrapping_add(guesses[at]) } else { entry.wrapping_sub(guesses[at]) };
                values[row][at] = f32::from(if RESTORE { changed } else { *entry });
                *entry = changed;
            }
        }
        for earlier in 0..column {
            let factors = values[earlier];
            for row in earlier + 1..SIDE {
                for at in 0..LANES {
                    values[row][at] -= factors[at] * reduced[earlier][row][at];
                }
            }
        }
        let mut scales = values[column];
        for pivot in &mut scales {
            *pivot = if pivot.abs() > 0.5 { 1.0 / *pivot } else { 0.0 };
        }
        for row in column + 1..SIDE {
            for at in 0..LANES {
                reduced[column][row][at] = values[row][at] * scales[at];
            }
        }
    }
}

/// Negates the columns whose last entry is negative and moves that sign into the entry's lowest bit, or undoes it.
#[inline(always)]
fn take_out_signs<const RESTORE: bool>(column: &mut [[i16; LANES]]) {
    let Some((last, others)) = column.split_last_mut() else { return };
    let mut signs = [0; LANES];
    for at in 0..LANES {
        signs[at] = if RESTORE { -(last[at] & 1) } else { last[at] >> 15 };
        last[at] = signs[at] ^ if RESTORE { (last[at] as u16 >> 1) as i16 } else { last[at] << 1 };
    }
    for entries in others {
        for at in 0..LANES {
            entries[at] = (entries[at] ^ signs[at]).wrapping_sub(signs[at]);
        }
    }
}

/// Copies up to a tile's width of bytes. The usual, whole width compiles to a single move.
#[inline(always)]
fn copy_lanes(from: &[u8], to: &mut [u8], count: usize) {
    match count {
        LANES => to[..LANES].copy_from_slice(&from[..LANES]),
        _ => to[..count].copy_from_slice(&from[..count]),
    }
}

#[inline(always)]
fn split<const SIDE: usize>(bases: &[u8], residuals: &mut [u8]) {
    let patches = bases.as_chunks::<2>().0.as_chunks::<SIDE>().0.as_chunks::<SIDE>().0;
    let (mut tile, mut before): (Tile<SIDE>, _) = ([[[0; LANES]; SIDE]; SIDE], [0i16; SIDE]);
    for (index, group) in patches.chunks(LANES).enumerate() {
        for (at, patch) in (0..LANES).zip(group) {
            for (row, values) in patch.iter().enumerate() {
                for column in 0..SIDE {
                    tile[column][row][at] = i16::from_le_bytes(values[column]);
                }
            }
        }
        guess_upper_triangle::<SIDE, false>(&mut tile);
        take_out_signs::<false>(&mut tile[0]);
        for (entries, before) in tile[0].iter_mut().zip(&mut before) {
            for entry in entries {
                *entry = entry.wrapping_sub(std::mem::replace(before, *entry));
            }
        }
        for (place, entries) in tile.as_flattened().iter().enumerate() {
            let (mut low, mut high) = ([0; LANES], [0; LANES]);
            for at in 0..LANES {
                [low[at], high[at]] = ((entries[at] << 1) ^ (entries[at] >> 15)).to_le_bytes();
            }
            let start = place * patches.len() + index * LANES;
            copy_lanes(&low, &mut residuals[start..], group.len());
            copy_lanes(&high, &mut residuals[bases.len() / 2 + start..], group.len());
        }
    }
}

#[inline(always)]
fn join<const SIDE: usize>(residuals: &[u8], bases: &mut [i16]) {
    let patches = bases.as_chunks_mut::<SIDE>().0.as_chunks_mut::<SIDE>().0;
    let (count, mut tile, mut before): (_, Tile<SIDE>, _) = (patches.len(), [[[0; LANES]; SIDE]; SIDE], [0i16; SIDE]);
    for (index, group) in patches.chunks_mut(LANES).enumerate() {
        for (place, entries) in tile.as_flattened_mut().iter_mut().enumerate() {
            let (start, mut low, mut high) = (place * count + index * LANES, [0; LANES], [0; LANES]);
            copy_lanes(&residuals[start..], &mut low, group.len());
            copy_lanes(&residuals[residuals.len() / 2 + start..], &mut high, group.len());
            for (at, entry) in entries.iter_mut().enumerate() {
                let folded = u16::from(low[at]) | u16::from(high[at]) << 8;
                *entry = ((folded >> 1) ^ (folded & 1).wrapping_neg()) as i16;
            }
        }
        for (entries, before) in tile[0].iter_mut().zip(&mut before) {
            for entry in entries {
                *before = before.wrapping_add(*entry);
                *entry = *before;
            }
        }
        take_out_signs::<true>(&mut tile[0]);
        guess_upper_triangle::<SIDE, true>(&mut tile);
        for (at, patch) in (0..LANES).zip(group) {
            for (row, values) in patch.iter_mut().enumerate() {
                for column in 0..SIDE {
                    values[column] = tile[column][row][at];
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use cil_core::seed::Generator;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// By Gram-Schmidt, as `[row, column]`.
    fn orthogonal(side: usize, random: &mut Generator) -> Vec<i16> {
        let mut columns: Vec<Vec<f64>> = Vec::new();
        for _ in 0..side {
            let mut column: Vec<f64> = (0..side).map(|_| random.random_range(-1.0..1.0)).collect();
            for earlier in &columns {
                let along: f64 = earlier.iter().zip(&column).map(|(a, b)| a * b).sum();
                column.iter_mut().zip(earlier).for_each(|(value, earlier)| *value -= along * earlier);
            }
            let length = column.iter().map(|value| value * value).sum::<f64>().sqrt();
            columns.push(column.iter().map(|value| value / length).collect());
        }
        (0..side * side).map(|at| (32767.0 * columns[at % side][at / side]).round() as i16).collect()
    }

    #[test]
    fn orthogonal_columns_leave_only_rounding_above_the_diagonal() {
        let mut random = Generator::seed_from_u64(0);
        for (side, patches) in [(3, 37), (6, 37), (9, 16), (12, 21)] {
            let bases: Vec<_> = (0..patches).flat_map(|_| orthogonal(side, &mut random)).collect();
            let [portable, native] = [Arch::Scalar, Arch::new()].map(|arch| {
                let (mut residuals, mut restored) = (vec![0; 2 * bases.len()], vec![0; bases.len()]);
                to_residuals(arch, side, bytemuck::cast_slice(&bases), &mut residuals);
                from_residuals(arch, side, &residuals, &mut restored);
                assert_eq!(restored, bases);
                residuals
            });
            assert_eq!(portable, native);
            let mut upper = Vec::new();
            for at in 0..bases.len() {
                let (column, row, patch) = (at / patches / side, at / patches % side, at % patches);
                let folded = i32::from(u16::from_le_bytes([native[at], native[bases.len() + at]]));
                let residual = if folded % 2 == 0 { folded / 2 } else { -(folded + 1) / 2 } as i16;
                let entry = |patch: usize| bases[(patch * side + row) * side + column];
                let unsigned = |patch: usize| match i32::from(bases[(patch + 1) * side * side - side]) {
                    last if row == side - 1 => (2 * last.abs() - i32::from(last < 0)) as i16,
                    last if last < 0 => -entry(patch),
                    _ => entry(patch),
                };
                match column {
                    0 => assert_eq!(residual, unsigned(patch).wrapping_sub(patch.checked_sub(1).map_or(0, unsigned))),
                    _ if row >= column => assert_eq!(residual, entry(patch)),
                    _ => upper.push(residual.unsigned_abs()),
                }
            }
            upper.sort();
            assert!(upper[upper.len() * 3 / 4] <= 8, "{upper:?}");
        }
    }
}
