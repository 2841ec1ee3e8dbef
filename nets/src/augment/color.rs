//! Recolorings with parameters of their own for each region: a whole observation, or a patch of one.
//!
//! Images here are planes, `[B, channels, stack, H, W]` from 0 to 1, so that every operation runs along rows.

use tch::Tensor;

#[derive(Clone, Copy)]
pub struct Regions {
    pub tall: i64,
    pub wide: i64,
    pub rows: i64,
    pub cols: i64,
}

impl Regions {
    /// `[B x regions, channels, pixels]`. Regions that overhang the image are filled with zeros.
    fn cut(self, planes: &Tensor) -> Tensor {
        let Self { tall, wide, rows, cols } = self;
        let (batch, channels, stack, height, width) = planes.size5().expect("planes");
        let padded = match [cols * wide - width, rows * tall - height] {
            [0, 0] => planes.shallow_clone(),
            [right, below] => planes.constant_pad_nd([0, right, 0, below]),
        };
        let regions = padded.reshape([batch, channels, stack, rows, tall, cols, wide]).permute([0, 3, 5, 1, 2, 4, 6]);
        regions.reshape([batch * rows * cols, channels, -1])
    }

    /// `change` takes what [`Regions::cut`] makes, and returns three channels.
    fn map(self, planes: &Tensor, change: impl FnOnce(Tensor) -> Tensor) -> Tensor {
        let Self { tall, wide, rows, cols } = self;
        let (batch, _, stack, height, width) = planes.size5().expect("planes");
        let changed = change(self.cut(planes));
        let whole = changed.reshape([batch, rows, cols, 3, stack, tall, wide]).permute([0, 3, 4, 1, 5, 2, 6]);
        whole.reshape([batch, 3, stack, rows * tall, cols * wide]).narrow(3, 0, height).narrow(4, 0, width)
    }

    /// Each frame through its region's zero-padded convolution of `kernels` `[B x regions, out, in, 3, 3]`.
    pub fn convolve(self, planes: &Tensor, kernels: &Tensor) -> Tensor {
        let (.., height, width) = planes.size5().expect("planes");
        let windows = planes.constant_pad_nd([1; 4]).unfold(3, height, 1).unfold(4, width, 1);
        self.map(&windows.permute([0, 1, 3, 4, 2, 5, 6]).flatten(1, 3), |pixels| kernels.view([-1, 3, 27]).bmm(&pixels))
    }

    /// `changes` is `[B x regions, 4]`: factors on the contrast, the saturation and the value, and turns of the hue.
    pub fn jitter(self, planes: &Tensor, changes: &Tensor) -> Tensor {
        let [contrast, saturation, value, turn] = [0, 1, 2, 3].map(|at| changes.select(1, at).view([-1, 1, 1]));
        let one_plane = planes.narrow(0, 0, 1).narrow(1, 0, 1).ones_like();
        let inside = self.cut(&one_plane).mean_dim(2, true, None).repeat([planes.size()[0], 1, 1]);
        self.map(planes, |pixels| {
            let colors = (pixels.mean_dim(2, true, None) / inside).lerp_tensor(&pixels, &contrast).clamp_(0.0, 1.0);
            let [sixths, old_saturation, old_value] = to_hsv(&colors);
            let scaled = |old: Tensor, factor: Tensor| (old * factor).clamp_max_(1.0);
            from_hsv(sixths + turn * 6.0, scaled(old_saturation, saturation), scaled(old_value, value))
        })
    }
}

/// The hue is in sixths of a turn, give or take whole turns.
fn to_hsv(colors: &Tensor) -> [Tensor; 3] {
    let [red, green, blue] = [0, 1, 2].map(|channel| colors.narrow(1, channel, 1));
    let (value, least) = (red.maximum(&green).maximum(&blue), red.minimum(&green).minimum(&blue));
    let chroma = (&value - &least).clamp_min_(1e-12);
    // From red to cyan the larger of the other two rises, then red falls, then the smaller rises: a sixth each.
    let from_red = (&green + &blue + &value - red - least * 2.0) / &chroma;
    let sixths = from_red.copysign(&(green - blue));
    [sixths, chroma / value.clamp_min(1e-6), value]
}

fn from_hsv(sixths: Tensor, saturation: Tensor, value: Tensor) -> Tensor {
    let chroma = &value * saturation;
    let channel = |peak: f64| {
        let turns = (&sixths - peak) / 6.0;
        let distance = (&turns - turns.round()).abs_() * 6.0;
        &value - &chroma * (distance - 1.0).clamp_(0.0, 1.0)
    };
    Tensor::cat(&[0.0, 2.0, 4.0].map(channel), 1)
}
