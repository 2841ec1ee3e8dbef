//! Parameters' gradients, which many warps compute in parts and one launch adds up.

use tch::{Device, Kind, Tensor};

use crate::{
    kernel::{Layout, Variant, address},
    nvrtc::source,
};

/// The columns that a block adds up.
const COLUMNS: u64 = 32;

pub struct PartialSums {
    /// Each row holds a part of every gradient.
    pub rows: Tensor,
    shapes: Vec<Vec<i64>>,
}

fn length(shape: &[i64]) -> i64 {
    shape.iter().product()
}

impl PartialSums {
    /// Room for a kernel to fill, for gradients of these shapes.
    pub fn new(rows: i64, shapes: Vec<Vec<i64>>, device: Device) -> Self {
        let columns = shapes.iter().map(|shape| length(shape)).sum();
        Self { rows: Tensor::empty([rows, columns], (Kind::Float, device)), shapes }
    }
}

/// The gradients of each of `parts` in turn, which share a device.
pub fn totals(parts: &[PartialSums]) -> Vec<Tensor> {
    let device = parts[0].rows.device();
    let shapes = || parts.iter().flat_map(|part| &part.shapes);
    let lengths: Vec<_> = shapes().map(|shape| length(shape)).collect();
    let totals = Tensor::empty(lengths.iter().sum::<i64>(), (Kind::Float, device));
    let (mut arguments, mut blocks) = (vec![address(&totals)], 0);
    for part in parts {
        let [rows, columns] = [0, 1].map(|axis| part.rows.size()[axis] as u64);
        arguments.extend([address(&part.rows), rows, columns]);
        blocks += columns.div_ceil(COLUMNS) as i64;
    }
    let (layout, constants) = (Layout { warps: 16, stages: 1, blocks: 3 }, vec![("MATRICES", parts.len() as i64)]);
    let kernel = Variant { source: source!("sum.cu"), layout, constants }.on(device);
    // SAFETY: the sizes are the tensors' own, and there is a total for each column.
    unsafe { kernel.launch(blocks, &arguments) };
    totals.split_with_sizes(lengths, 0).iter().zip(shapes()).map(|(total, shape)| total.view(&shape[..])).collect()
}
