//! Bit packing. A block of eight bytes is stored as its bit planes, lowest first, up to the highest that is not zero.
//! Each block's count of planes is a byte too, and those bytes go in front, packed in the same way, so that flat areas
//! cost next to nothing. A single block is stored as it is.

use bytemuck::{cast_slice, cast_slice_mut};
use pulp::Arch;

use crate::{Damaged, vectorized};

pub const BLOCK: usize = 8;

/// The blocks that hold `bytes` bytes, then their counts, and so on.
pub fn scratch_blocks(bytes: usize) -> usize {
    match bytes.div_ceil(BLOCK) {
        0 | 1 => 1,
        blocks => blocks + scratch_blocks(blocks),
    }
}

/// Mirrors an 8x8 matrix of bits, by swapping the corners of its 2x2, 4x4 and 8x8 squares.
#[inline(always)]
fn transpose(block: u64) -> u64 {
    let swap = |bits: u64, distance: u32, corner: u64| {
        let differing = (bits ^ (bits >> distance)) & corner;
        bits ^ differing ^ (differing << distance)
    };
    swap(swap(swap(block, 7, 0x00aa_00aa_00aa_00aa), 14, 0x0000_cccc_0000_cccc), 28, 0x0000_0000_f0f0_f0f0)
}

#[inline(always)]
fn transpose_all(blocks: &mut [u64]) {
    blocks.iter_mut().for_each(|block| *block = transpose(*block));
}

/// Counts the planes of the next N blocks and moves each block up, over the empty planes of the one before. The counts
/// are stored together, so that the blocks' stores follow each other and can merge.
#[inline(always)]
fn close_gaps<const N: usize>(all: &mut [u8], read: &mut usize, written: &mut usize, counts: &mut [u8; N]) {
    let blocks: [[u8; BLOCK]; N] = *all[*read..].as_chunks().0.first_chunk().expect("a block for each count");
    let (room, mut at, mut all_counts) = (&mut all[*written..][..N * BLOCK], 0, 0u64);
    for (index, block) in blocks.into_iter().enumerate() {
        room[at..at + BLOCK].copy_from_slice(&block);
        let count = (u64::BITS + 7 - u64::from_le_bytes(block).leading_zeros()) / 8;
        all_counts |= u64::from(count) << (8 * index);
        at += count as usize;
    }
    counts.copy_from_slice(&all_counts.to_le_bytes()[..N]);
    (*read, *written) = (*read + N * BLOCK, *written + at);
}

/// Appends the first `bytes` bytes of `scratch` to `out`, and spoils them.
pub fn pack(arch: Arch, scratch: &mut [u64], bytes: usize, out: &mut Vec<u8>) {
    let (blocks, rest) = scratch.split_at_mut(bytes.div_ceil(BLOCK));
    cast_slice_mut::<_, u8>(blocks)[bytes..].fill(0);
    if blocks.len() <= 1 {
        return out.extend_from_slice(cast_slice(blocks));
    }
    let total = vectorized(
        arch,
        #[inline(always)]
        || {
            transpose_all(blocks);
            let (groups, singles) = cast_slice_mut::<_, u8>(rest)[..blocks.len()].as_chunks_mut::<8>();
            let (all, mut read, mut written) = (cast_slice_mut(blocks), 0, 0);
            for counts in groups {
                close_gaps(all, &mut read, &mut written, counts);
            }
            for count in singles {
                close_gaps(all, &mut read, &mut written, std::array::from_mut(count));
            }
            written
        },
    );
    pack(arch, rest, blocks.len(), out);
    out.extend_from_slice(&cast_slice(blocks)[..total]);
}

/// Fills the first `bytes` bytes of `scratch` and returns the rest of `input`, which must be at least a block.
pub fn unpack<'a>(arch: Arch, input: &'a [u8], bytes: usize, scratch: &mut [u64]) -> Result<&'a [u8], Damaged> {
    const SHORT: Damaged = Damaged("they end too soon");
    static MASKS: [u64; 256] = {
        let (mut masks, mut count) = ([0; 256], 1);
        while count <= BLOCK {
            masks[count] = u64::MAX >> (8 * (BLOCK - count));
            count += 1;
        }
        masks
    };
    let (blocks, rest) = scratch.split_at_mut(bytes.div_ceil(BLOCK));
    if blocks.len() <= 1 {
        let (stored, after) = input.split_at_checked(size_of_val(blocks)).ok_or(SHORT)?;
        cast_slice_mut(blocks).copy_from_slice(stored);
        return Ok(after);
    }
    let input = unpack(arch, input, blocks.len(), rest)?;
    let counts = &cast_slice::<_, u8>(rest)[..blocks.len()];
    vectorized(
        arch,
        #[inline(always)]
        || {
            if counts.iter().fold(0, |most, &count| count.max(most)) > BLOCK as u8 {
                return Err(Damaged("a block has over eight planes"));
            } else if counts.iter().map(|&count| usize::from(count)).sum::<usize>() + BLOCK > input.len() {
                return Err(SHORT);
            }
            let mut at = 0;
            for (block, &count) in blocks.iter_mut().zip(counts) {
                // SAFETY: `at` is at most the sum of the counts, and `input` goes on for a block past that.
                let planes = unsafe { input.as_ptr().add(at).cast::<u64>().read_unaligned() };
                *block = planes & MASKS[usize::from(count)];
                at += usize::from(count);
            }
            transpose_all(blocks);
            Ok(&input[at..])
        },
    )
}

#[cfg(test)]
mod tests {
    use cil_core::seed::Generator;
    use rand::{RngExt, SeedableRng};

    use super::*;

    /// The format, bit by bit.
    fn plain(bytes: &[u8]) -> Vec<u8> {
        let mut padded = bytes.to_vec();
        padded.resize(bytes.len().next_multiple_of(8), 0);
        if padded.len() <= 8 {
            return padded;
        }
        let counts: Vec<u8> =
            padded.chunks(8).map(|block| 8 - block.iter().max().unwrap().leading_zeros() as u8).collect();
        let mut out = plain(&counts);
        for (block, count) in padded.chunks(8).zip(counts) {
            out.extend((0..count).map(|bit| (0..8).map(|at| (block[at] >> bit & 1) << at).sum::<u8>()));
        }
        out
    }

    #[test]
    fn the_kernel_writes_and_reads_the_plain_definition() {
        let mut random = Generator::seed_from_u64(0);
        for length in (0..80).chain([511, 512, 513, 5000]) {
            let bytes: Vec<u8> = (0..length).map(|at| (random.random::<u8>() as u32 >> (at / 11 % 9)) as u8).collect();
            for arch in [Arch::Scalar, Arch::new()] {
                let (mut scratch, mut packed) = (vec![u64::MAX; scratch_blocks(length)], Vec::new());
                cast_slice_mut(&mut scratch)[..length].copy_from_slice(&bytes);
                pack(arch, &mut scratch, length, &mut packed);
                assert_eq!(packed, plain(&bytes));
                packed.extend([7; BLOCK]);
                assert_eq!(unpack(arch, &packed, length, &mut scratch), Ok(&[7; BLOCK][..]));
                assert_eq!(cast_slice::<_, u8>(&scratch)[..length], bytes);
            }
        }
    }

    #[test]
    fn noise_is_refused_or_read_without_a_panic() {
        let mut random = Generator::seed_from_u64(0);
        for _ in 0..20_000 {
            let (length, most) = (random.random_range(0..700), random.random_range(0..12));
            let noise: Vec<u8> = (0..random.random_range(0..300)).map(|_| random.random_range(0..=most)).collect();
            let _ = unpack(Arch::new(), &noise, length, &mut vec![0; scratch_blocks(length)]);
        }
    }
}
