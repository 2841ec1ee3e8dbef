//! One 3x3 convolution with what is fused around it, in both directions.

use tch::{Kind, Tensor};

use crate::{
    kernel::{CHUNK_BYTES, Layout, Variant, address},
    nvrtc::{Source, source},
    sums::PartialSums,
};

/// The channels of raw `u8` pixels.
pub const RAW: i64 = 3;
/// The channels that a warp works on.
const GROUP: i64 = 16;
/// The bytes set aside for a packed filter, which the widest one fills.
const FILTER_BYTES: i64 = 32 * 9 * 32 * 2;

#[derive(Clone, Copy)]
pub struct Conv {
    /// Of the square input.
    pub side: i64,
    pub inputs: i64,
    pub outputs: i64,
    /// A max-pool follows.
    pub pool: bool,
    /// A ReLU comes last.
    pub rectify: bool,
    /// No convolution precedes it, so its weights are not ready until the kernel before has ended.
    pub first: bool,
}

/// What a convolution's gradient needs from its forward pass.
pub struct Saved {
    pub input: Tensor,
    /// Which pixel each window of the pool took.
    pub choices: Option<Tensor>,
}

/// The weights of a network's convolutions, as the kernels load them.
pub struct Filters {
    packed: Tensor,
    layers: usize,
}

/// One of [`Filters`].
#[derive(Clone, Copy)]
pub struct Filter(u64);

impl Filters {
    /// Packs all layers in one launch, for the backward pass too if `training`.
    ///
    /// # Safety
    /// Each weight must be a parameter of its convolution's shape, all on one device.
    pub unsafe fn pack(layers: &[(Conv, &Tensor)], training: bool) -> Self {
        let device = layers[0].1.device();
        let filters = layers.len() as i64 * (1 + i64::from(training));
        let packed = Tensor::empty([filters, FILTER_BYTES], (Kind::Uint8, device));
        let mut arguments = vec![address(&packed)];
        for &(conv, weight) in layers {
            arguments.extend([address(weight), conv.outputs as u64, conv.inputs as u64]);
        }
        let (slot, layout) = (FILTER_BYTES / CHUNK_BYTES, Layout { warps: 4, stages: 1, blocks: 1 });
        let constants = vec![("LAYERS", layers.len() as i64), ("SLOT", slot)];
        let kernel = Variant { source: source!("pack.cu"), layout, constants }.on(device);
        // SAFETY: there is a slot for each filter, and the caller answers for the weights.
        unsafe { kernel.launch(filters * slot / layout.threads(), &arguments) };
        Self { packed, layers: layers.len() }
    }

    pub fn forward(&self, layer: usize) -> Filter {
        Filter(address(&self.packed.get(layer as i64)))
    }

    pub fn backward(&self, layer: usize) -> Filter {
        self.forward(self.layers + layer)
    }
}

/// How a kernel cuts up its work.
struct Tiling {
    /// Per band.
    rows: i64,
    layout: Layout,
}

impl Conv {
    pub fn weight_shape(self) -> [i64; 4] {
        [self.outputs, 3, 3, self.inputs]
    }

    fn forward_tiling(self) -> Tiling {
        Tiling { rows: if self.side == 16 { 16 } else { 8 }, layout: Layout { warps: 4, stages: 2, blocks: 3 } }
    }

    fn backward_tiling(self) -> Tiling {
        Tiling { rows: 8, layout: Layout { warps: 8, stages: 2, blocks: 2 } }
    }

    fn variant(self, source: Source, tiling: &Tiling, skip: bool) -> Variant {
        let constants = vec![
            ("SIDE", self.side),
            ("INPUTS", self.inputs),
            ("OUTPUTS", self.outputs),
            ("ROWS", tiling.rows),
            ("POOL", self.pool.into()),
            ("SKIP", skip.into()),
        ];
        Variant { source, layout: tiling.layout, constants }
    }

    /// Returns the output, and the pool's choices if `training`.
    ///
    /// # Safety
    /// The arguments must have this convolution's shapes and share a device, and the images be aligned.
    pub unsafe fn forward(
        self,
        input: &Tensor,
        skip: Option<&Tensor>,
        filter: Filter,
        bias: &Tensor,
        training: bool,
    ) -> (Tensor, Option<Tensor>) {
        let (batch, device, tiling) = (input.size()[0], input.device(), self.forward_tiling());
        let side = self.side >> u8::from(self.pool);
        let image = |kind| Tensor::empty([batch, side, side, self.outputs], (kind, device));
        let (output, choices) = (image(Kind::BFloat16), (self.pool && training).then(|| image(Kind::Uint8)));
        let mut kernel = self.variant(source!("conv_forward.cu"), &tiling, skip.is_some()).on(device);
        kernel.overlap = !self.first;
        let arguments = [
            batch as u64,
            address(input),
            address(skip),
            filter.0,
            address(bias),
            self.rectify.into(),
            address(&output),
            address(&choices),
        ];
        // SAFETY: the outputs have the kernel's shapes, and the caller answers for the inputs.
        unsafe { kernel.launch(kernel.blocks_for(batch * self.side / tiling.rows), &arguments) };
        (output, choices)
    }

    /// Returns the gradients of the input, unless that is raw, and of the weight and bias.
    ///
    /// `gradient` is the output's before its ReLU, and the input's is likewise if that was `rectified`. `skip` is the
    /// gradient that reaches the input by a skip path.
    ///
    /// # Safety
    /// As for [`Self::forward`].
    pub unsafe fn backward(
        self,
        saved: &Saved,
        gradient: &Tensor,
        skip: Option<&Tensor>,
        filter: Filter,
        rectified: bool,
    ) -> (Option<Tensor>, PartialSums) {
        let (batch, device, tiling) = (gradient.size()[0], gradient.device(), self.backward_tiling());
        let mut kernel = self.variant(source!("conv_backward.cu"), &tiling, skip.is_some()).on(device);
        kernel.overlap = true;
        let blocks = kernel.blocks_for(batch * self.side / tiling.rows);
        let input_gradient = (self.inputs != RAW).then(|| saved.input.empty_like());
        let weight_warps = if self.inputs == RAW { tiling.layout.warps } else { tiling.layout.warps / 2 };
        let strips = weight_warps / (self.outputs / GROUP) / (self.inputs / GROUP).max(1);
        let sums = PartialSums::new(blocks * strips, vec![self.weight_shape().into(), vec![self.outputs]], device);
        let arguments = [
            batch as u64,
            address(&saved.input),
            address(gradient),
            address(&saved.choices),
            address(skip),
            filter.0,
            rectified.into(),
            address(&input_gradient),
            address(&sums.rows),
        ];
        // SAFETY: the outputs have the kernel's shapes, and the caller answers for the inputs.
        unsafe { kernel.launch(blocks, &arguments) };
        (input_gradient, sums)
    }
}
