//! Which frames, or which bases, the learner's device holds, and in which rows.

use std::collections::BTreeMap;

/// A shard, and an id in its table.
pub type Image = (usize, u64);

pub struct Cache {
    capacity: usize,
    rows: BTreeMap<Image, usize>,
    /// For each row that has been used: its last image, and the last batch that read it.
    tenants: Vec<(Image, u64)>,
    /// Rows whose images have left their table.
    free: Vec<usize>,
    /// Goes round the rows to choose the next to overwrite.
    hand: usize,
    batch: u64,
}

impl Cache {
    /// `capacity` rows, which hold at least one batch.
    pub fn new(capacity: usize) -> Self {
        Self { capacity, rows: BTreeMap::new(), tenants: Vec::new(), free: Vec::new(), hand: 0, batch: 0 }
    }

    pub fn begin_batch(&mut self) {
        self.batch += 1;
    }

    /// The row of `image`, which then stays there for this batch.
    pub fn find(&mut self, image: Image) -> Option<usize> {
        let row = *self.rows.get(&image)?;
        self.tenants[row].1 = self.batch;
        Some(row)
    }

    /// A row for a new image. A live image is overwritten only if there is no other room.
    pub fn admit(&mut self, image: Image) -> usize {
        let row = self.free.pop().unwrap_or_else(|| {
            if self.tenants.len() < self.capacity {
                self.tenants.push((image, 0));
                return self.tenants.len() - 1;
            }
            let mut round = (self.hand..self.capacity).chain(0..self.hand);
            let row = round.find(|&row| self.tenants[row].1 != self.batch).expect("room for one batch");
            self.rows.remove(&self.tenants[row].0);
            self.hand = row + 1;
            row
        });
        self.tenants[row] = (image, self.batch);
        self.rows.insert(image, row);
        row
    }

    /// Frees the rows of a shard's images with ids below `oldest`.
    pub fn forget(&mut self, shard: usize, oldest: u64) {
        self.free.extend(self.rows.extract_if((shard, 0)..(shard, oldest), |_, _| true).map(|(_, row)| row));
    }
}
