//! Finds where an image differs from the one before it. In most games that is a small part.

use std::ops::Range;

const CHUNK: usize = 32;

pub struct Changes {
    row_bytes: usize,
    /// Black at first.
    earlier: Vec<u8>,
    /// For each row, bytes that include all that have changed.
    spans: Vec<Option<Range<usize>>>,
}

impl Changes {
    pub fn new(rows: usize, row_bytes: usize) -> Self {
        Self { row_bytes, earlier: vec![0; rows * row_bytes], spans: vec![None; rows] }
    }

    #[inline(always)]
    pub fn compare(&mut self, image: &[u8]) {
        let rows = image.chunks_exact(self.row_bytes).zip(self.earlier.chunks_exact_mut(self.row_bytes));
        for ((row, earlier), span) in rows.zip(&mut self.spans) {
            *span = None;
            if row != earlier {
                let same = |(new, old): &(&[u8; CHUNK], &[u8; CHUNK])| new == old;
                let start = CHUNK * row.as_chunks().0.iter().zip(earlier.as_chunks().0).take_while(same).count();
                let backwards = row.as_rchunks().1.iter().zip(earlier.as_rchunks().1).rev();
                let end = row.len() - CHUNK * backwards.take_while(same).count();
                earlier[start..end].copy_from_slice(&row[start..end]);
                *span = Some(start..end);
            }
        }
    }

    /// The bytes of a row that cover the changes in all of `rows`.
    #[inline(always)]
    pub fn within(&self, rows: Range<usize>) -> Option<Range<usize>> {
        self.spans[rows].iter().flatten().cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    }
}
