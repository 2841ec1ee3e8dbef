//! Buffers that start on a cache line, so that SIMD loads and stores rarely straddle two.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

pub struct Buffer<T> {
    lines: Vec<CacheLine>,
    len: usize,
    values: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    pub fn zeros(len: usize) -> Self {
        const { assert!(align_of::<T>() <= align_of::<CacheLine>()) };
        let lines = (len * size_of::<T>()).div_ceil(size_of::<CacheLine>());
        Self { lines: vec![CacheLine([0; 64]); lines], len, values: PhantomData }
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        // SAFETY: the lines are aligned for `T` and hold `len` of them, and any bytes are a valid `Pod`.
        unsafe { std::slice::from_raw_parts(self.lines.as_ptr().cast(), self.len) }
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and the lines are borrowed mutably.
        unsafe { std::slice::from_raw_parts_mut(self.lines.as_mut_ptr().cast(), self.len) }
    }
}
