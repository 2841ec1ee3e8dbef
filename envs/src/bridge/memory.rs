//! The memory that a child shares. It has no name, so nothing is left of it when both sides have gone.

use std::{
    fs::File,
    io::{self, Write},
};

use memmap2::MmapMut;
use rustix::fs::{MemfdFlags, memfd_create};

const FRAME_LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libframes.so"));

/// The compiled `frames` module, for the child to load.
pub fn frame_library() -> io::Result<File> {
    let mut file = File::from(memfd_create("cil-frames", MemfdFlags::CLOEXEC)?);
    file.write_all(FRAME_LIBRARY)?;
    Ok(file)
}

/// The sides take turns: the child touches it only between a request and its answer.
pub struct Memory {
    map: MmapMut,
    count: usize,
    action_values: usize,
}

/// In the order of `divide` in `python/cil_rl/host/group.py`.
pub struct Parts<'a> {
    /// One value.
    pub time_limit: &'a mut [u64],
    pub actions: &'a mut [f64],
    /// Read by a reseed request.
    pub seeds: &'a mut [u32],
    pub rewards: &'a [f32],
    pub ends: &'a [u8],
    pub frames: &'a [u8],
    /// Valid where the step truncated.
    pub last_frames: &'a [u8],
}

impl Memory {
    /// Also returns the file for the child to map.
    pub fn new(count: usize, action_width: usize, frame_bytes: usize) -> io::Result<(Self, File)> {
        let file = File::from(memfd_create("cil-envs", MemfdFlags::CLOEXEC)?);
        let each = size_of::<f64>() * action_width + size_of::<u32>() + size_of::<f32>() + 1 + 2 * frame_bytes;
        file.set_len((size_of::<u64>() + count * each) as u64)?;
        // SAFETY: only the child gets the file. It never resizes it, and any bytes are valid for the parts' types.
        let map = unsafe { MmapMut::map_mut(&file) }?;
        Ok((Self { map, count, action_values: count * action_width }, file))
    }

    pub fn parts(&mut self) -> Parts<'_> {
        let (time_limit, rest) = self.map.split_at_mut(size_of::<u64>());
        let (actions, rest) = rest.split_at_mut(size_of::<f64>() * self.action_values);
        let (seeds, rest) = rest.split_at_mut(size_of::<u32>() * self.count);
        let (rewards, rest) = rest.split_at(size_of::<f32>() * self.count);
        let (ends, rest) = rest.split_at(self.count);
        let (frames, last_frames) = rest.split_at(rest.len() / 2);
        let (actions, rewards) = (bytemuck::cast_slice_mut(actions), bytemuck::cast_slice(rewards));
        let (time_limit, seeds) = (bytemuck::cast_slice_mut(time_limit), bytemuck::cast_slice_mut(seeds));
        Parts { time_limit, actions, seeds, rewards, ends, frames, last_frames }
    }
}
