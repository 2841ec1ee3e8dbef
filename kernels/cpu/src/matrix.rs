//! Scratch matrices whose rows are whole, aligned SIMD vectors.

use std::marker::PhantomData;

use pulp::Simd;

use crate::product::Left;

const CACHE_LINE_FLOATS: usize = 16;

pub struct Matrix<S: Simd> {
    storage: Vec<f32>,
    /// Where in `storage` the first cache line starts.
    offset: usize,
    rows: usize,
    /// The vectors in a row. The lanes past its last column start as zeros.
    pub width: usize,
    simd: PhantomData<S>,
}

impl<S: Simd> Matrix<S> {
    pub fn zeros(rows: usize, cols: usize) -> Self {
        let width = cols.div_ceil(S::F32_LANES);
        let storage = vec![0.0; rows * width * S::F32_LANES + CACHE_LINE_FLOATS];
        let offset = (storage.as_ptr().addr() / size_of::<f32>()).wrapping_neg() % CACHE_LINE_FLOATS;
        Self { storage, offset, rows, width, simd: PhantomData }
    }

    pub fn from_fn(rows: usize, cols: usize, entry: impl Fn(usize, usize) -> f32) -> Self {
        let mut matrix = Self::zeros(rows, cols);
        for row in 0..rows {
            for (col, value) in matrix.row_mut(row)[..cols].iter_mut().enumerate() {
                *value = entry(row, col);
            }
        }
        matrix
    }

    /// Narrows or widens the rows, up to their first length. The entries are then arbitrary.
    #[inline(always)]
    pub fn set_columns(&mut self, cols: usize) {
        self.width = cols.div_ceil(S::F32_LANES);
    }

    /// The first `rows` x `cols`, as the left factor of a product.
    #[inline(always)]
    pub fn left(&self, rows: usize, cols: usize) -> Left<'_> {
        Left::new(self.floats(), rows, cols, self.stride())
    }

    /// The floats in a row, padding included.
    #[inline(always)]
    pub fn stride(&self) -> usize {
        self.width * S::F32_LANES
    }

    #[inline(always)]
    pub fn floats(&self) -> &[f32] {
        &self.storage[self.offset..][..self.rows * self.stride()]
    }

    #[inline(always)]
    pub fn floats_mut(&mut self) -> &mut [f32] {
        let len = self.rows * self.stride();
        &mut self.storage[self.offset..][..len]
    }

    #[inline(always)]
    pub fn row(&self, row: usize) -> &[f32] {
        &self.floats()[row * self.stride()..][..self.stride()]
    }

    #[inline(always)]
    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        let stride = self.stride();
        &mut self.floats_mut()[row * stride..][..stride]
    }

    #[inline(always)]
    pub fn vectors(&self) -> &[S::f32s] {
        S::as_simd_f32s(self.floats()).0
    }

    #[inline(always)]
    pub fn vectors_mut(&mut self) -> &mut [S::f32s] {
        S::as_mut_simd_f32s(self.floats_mut()).0
    }
}
