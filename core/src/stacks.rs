//! The current observations of some environments.

use crate::{End, FrameShape};

/// An episode's first frame stands in for those before it.
pub struct Stacks {
    /// `[E, depth, H, W, 3]`, oldest first.
    pub frames: Vec<u8>,
    frame_bytes: usize,
    depth: usize,
}

impl Stacks {
    /// From the first frame of each environment's episode.
    pub fn new(frame: FrameShape, depth: usize, firsts: &[u8]) -> Self {
        let frames = firsts.chunks(frame.bytes()).flat_map(|first| std::iter::repeat_n(first, depth));
        Self { frames: frames.collect::<Vec<_>>().concat(), frame_bytes: frame.bytes(), depth }
    }

    /// Takes one step's frames, which start a new episode wherever one has ended.
    pub fn push(&mut self, newest: &[u8], ends: &[End]) {
        let (bytes, depth) = (self.frame_bytes, self.depth);
        for ((stack, frame), &end) in self.frames.chunks_mut(depth * bytes).zip(newest.chunks(bytes)).zip(ends) {
            let kept = if end == End::Continues { depth - 1 } else { 0 };
            stack.copy_within(bytes..(1 + kept) * bytes, 0);
            stack[kept * bytes..].chunks_mut(bytes).for_each(|slot| slot.copy_from_slice(frame));
        }
    }

    /// Before a step is pushed: appends the last observation of each episode that it truncated.
    pub fn append_last(&self, last_frames: &[u8], ends: &[End], observations: &mut Vec<u8>) {
        let stacks = self.frames.chunks(self.depth * self.frame_bytes).zip(ends);
        for ((stack, _), last) in
            stacks.filter(|(_, end)| **end == End::Truncated).zip(last_frames.chunks(self.frame_bytes))
        {
            observations.extend_from_slice(&stack[self.frame_bytes..]);
            observations.extend_from_slice(last);
        }
    }

    /// Appends the frames as `[depth, E, H, W, 3]`, which is how an unroll begins.
    pub fn append_rows(&self, rows: &mut Vec<u8>) {
        for age in 0..self.depth {
            self.frames
                .chunks(self.frame_bytes)
                .skip(age)
                .step_by(self.depth)
                .for_each(|frame| rows.extend_from_slice(frame));
        }
    }
}
