//! One frame, or one observation's bases: its residuals, bit-packed, then a length and a checksum.

use bytemuck::{cast_slice, cast_slice_mut};
use cil_core::Layout;
use pulp::Arch;

use crate::{
    Damaged, bases, frame,
    planes::{self, BLOCK},
};

/// Compresses and restores the frames and bases of one layout.
pub struct Codec {
    arch: Arch,
    /// The side of one patch's basis.
    side: usize,
    scratch: Vec<u64>,
    spare_frame: Vec<u8>,
}

impl Codec {
    pub fn new(layout: &Layout) -> Self {
        let side = 3 * layout.stack.saturating_sub(1).max(1);
        Self {
            arch: Arch::new(),
            side: if layout.basis_values.is_multiple_of(side * side) { side } else { 1 },
            scratch: vec![0; planes::scratch_blocks(layout.frame_bytes().max(layout.basis_bytes()))],
            spare_frame: vec![0; layout.frame_bytes()],
        }
    }

    /// Appends to `out`.
    pub fn compress_frame(&mut self, frame: &[u8], out: &mut Vec<u8>) {
        let residuals = &mut cast_slice_mut(&mut self.scratch)[..frame.len()];
        frame::to_residuals(self.arch, frame, &mut self.spare_frame, residuals);
        self.seal(frame.len(), out);
    }

    pub fn restore_frame(&mut self, compressed: &[u8], frame: &mut [u8]) -> Result<(), Damaged> {
        self.unseal(compressed, frame.len())?;
        frame::from_residuals(self.arch, &mut cast_slice_mut(&mut self.scratch)[..frame.len()], frame);
        Ok(())
    }

    /// Appends to `out`, and nothing for a run without bases. `bases` are little-endian.
    pub fn compress_bases(&mut self, bases: &[u8], out: &mut Vec<u8>) {
        if !bases.is_empty() {
            bases::to_residuals(self.arch, self.side, bases, &mut cast_slice_mut(&mut self.scratch)[..bases.len()]);
            self.seal(bases.len(), out);
        }
    }

    pub fn restore_bases(&mut self, compressed: &[u8], bases: &mut [i16]) -> Result<(), Damaged> {
        if bases.is_empty() {
            return verify(compressed, 0);
        }
        self.unseal(compressed, size_of_val(bases))?;
        bases::from_residuals(self.arch, self.side, &cast_slice(&self.scratch)[..size_of_val(bases)], bases);
        Ok(())
    }

    /// The trailer is a block long, which lets the reader load whole blocks up to the end.
    fn seal(&mut self, bytes: usize, out: &mut Vec<u8>) {
        let start = out.len();
        planes::pack(self.arch, &mut self.scratch, bytes, out);
        out.extend((bytes as u32).to_le_bytes());
        out.extend(crc32fast::hash(&out[start..]).to_le_bytes());
    }

    fn unseal(&mut self, compressed: &[u8], bytes: usize) -> Result<(), Damaged> {
        verify(compressed, bytes)?;
        let trailer = planes::unpack(self.arch, compressed, bytes, &mut self.scratch)?;
        if trailer.len() == BLOCK { Ok(()) } else { Err(Damaged("their length disagrees with their blocks")) }
    }
}

/// Checks that `compressed` is as it was made, from `bytes` bytes, without restoring it.
pub fn verify(compressed: &[u8], bytes: usize) -> Result<(), Damaged> {
    match compressed.split_last_chunk() {
        None if bytes == 0 => Ok(()),
        Some((covered, &checksum)) if crc32fast::hash(covered) == u32::from_le_bytes(checksum) => {
            covered.ends_with(&(bytes as u32).to_le_bytes()).then_some(()).ok_or(Damaged("they have another shape"))
        }
        _ => Err(Damaged("their checksum is wrong")),
    }
}
