//! Turns a frame into small numbers: red and blue less green, then each pixel less the one before it.

use pulp::Arch;

use crate::vectorized;

/// Pixels that fill a whole number of SIMD registers, in bytes.
const RUN: usize = 96;

/// All ones where a run has this color.
const fn places_of(color: usize) -> [u8; RUN] {
    let (mut places, mut at) = ([0; RUN], color);
    while at < RUN {
        places[at] = u8::MAX;
        at += 3;
    }
    places
}

/// Copies pixels, and applies `mix` to each one's red and blue with its green.
#[inline(always)]
fn mix_green(from: &[u8], to: &mut [u8], mix: impl Fn(u8, u8) -> u8) {
    const RED: [u8; RUN] = places_of(0);
    const BLUE: [u8; RUN] = places_of(2);
    // A run reads one byte to either side of itself.
    let mut done = 3;
    while let Some(around) = from[done - 1..].first_chunk::<{ RUN + 2 }>() {
        for (at, to) in to[done..done + RUN].iter_mut().enumerate() {
            *to = mix(around[at + 1], around[at + 2] & RED[at] | around[at] & BLUE[at]);
        }
        done += RUN;
    }
    let (from, to) = (from.as_chunks().0, to.as_chunks_mut().0);
    for pixel in [0].into_iter().chain(done / 3..from.len()) {
        let [red, green, blue] = from[pixel];
        to[pixel] = [mix(red, green), green, mix(blue, green)];
    }
}

/// All three are as long as the frame. A difference d becomes 2d, or -2d - 1 if it is negative.
pub fn to_residuals(arch: Arch, frame: &[u8], spare: &mut [u8], residuals: &mut [u8]) {
    vectorized(
        arch,
        #[inline(always)]
        || {
            mix_green(frame, spare, u8::wrapping_sub);
            residuals[..3].copy_from_slice(&spare[..3]);
            for ((residual, &value), &before) in residuals[3..].iter_mut().zip(&spare[3..]).zip(&*spare) {
                let difference = value.wrapping_sub(before) as i8;
                *residual = ((difference << 1) ^ (difference >> 7)) as u8;
            }
        },
    );
}

/// Spoils `residuals`.
pub fn from_residuals(arch: Arch, residuals: &mut [u8], frame: &mut [u8]) {
    vectorized(
        arch,
        #[inline(always)]
        || {
            residuals[3..].iter_mut().for_each(|value| *value = (*value >> 1) ^ (*value & 1).wrapping_neg());
            for at in add_up_registers(arch, residuals, frame)..residuals.len() {
                residuals[at] = residuals[at].wrapping_add(residuals[at - 3]);
            }
            mix_green(residuals, frame, u8::wrapping_add);
        },
    );
}

/// Makes each color of the first pixels a running sum, and returns how many bytes are done. Meanwhile it brings
/// `upcoming`, which is as long, in from memory.
#[inline(always)]
fn add_up_registers(arch: Arch, values: &mut [u8], upcoming: &[u8]) -> usize {
    #[cfg(target_arch = "x86_64")]
    if let Some(simd) = pulp::x86::V3::try_new().filter(|_| !matches!(arch, Arch::Scalar)) {
        use pulp::cast;
        let (sse, last_pixel) = (simd.sse2, cast(std::array::from_fn::<u8, 16, _>(|at| 13 + at as u8 % 3)));
        let mut before = cast(std::array::from_fn::<u8, 16, _>(|at| values[at.saturating_sub(13)]));
        let registers = values[3..].as_chunks_mut::<16>().0;
        for (register, upcoming) in registers.iter_mut().zip(upcoming.as_chunks::<16>().0) {
            simd.sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(upcoming.as_ptr().cast());
            let sums = cast(*register);
            let sums = sse._mm_add_epi8(sums, sse._mm_slli_si128::<3>(sums));
            let sums = sse._mm_add_epi8(sums, sse._mm_slli_si128::<6>(sums));
            let sums = sse._mm_add_epi8(sums, sse._mm_slli_si128::<12>(sums));
            before = sse._mm_add_epi8(sums, simd.ssse3._mm_shuffle_epi8(before, last_pixel));
            *register = cast(before);
        }
        return 3 + size_of_val(registers);
    }
    let _ = (arch, values, upcoming);
    3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernel_follows_the_plain_definition_and_undoes_it() {
        for bytes in (1..140).map(|pixels| 3 * pixels) {
            let frame: Vec<u8> = (0..bytes).map(|at| (at * at % 1009) as u8).collect();
            let color = |at: usize| i32::from(frame[at]) - if at % 3 == 1 { 0 } else { frame[at / 3 * 3 + 1].into() };
            let residual =
                |at: usize| match at.checked_sub(3).map(|before| i32::from((color(at) - color(before)) as i8)) {
                    None => color(at) as u8,
                    Some(difference) => (if difference < 0 { -2 * difference - 1 } else { 2 * difference }) as u8,
                };
            for arch in [Arch::Scalar, Arch::new()] {
                let (mut residuals, mut restored) = (vec![0; bytes], vec![0; bytes]);
                to_residuals(arch, &frame, &mut vec![0; bytes], &mut residuals);
                assert_eq!(residuals, (0..bytes).map(residual).collect::<Vec<_>>());
                from_residuals(arch, &mut residuals, &mut restored);
                assert_eq!(restored, frame);
            }
        }
    }
}
