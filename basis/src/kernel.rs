//! The public kernel: its buffers, and the choice of code for a spec and a CPU.

use cil_core::{BASIS_SCALE, Basis, BasisSpec};
use pulp::{Arch, NullaryFnOnce};

use crate::blocks::BlockSimd;
use crate::error::{BasisError, check};
use crate::gram::{Window, has_small_sums};
use crate::planes::{Grid, Planes};
use crate::queue::{CAPACITY, Queue};
use crate::reference::identities;
use crate::sums::Sum;

/// Small observations share SIMD lanes, in groups of about this many pixels.
const GROUP_PIXELS: usize = 8192;

/// Computes bases on one thread. It allocates only when it is made.
pub struct BasisKernel {
    spec: BasisSpec,
    arch: Arch,
    /// One for each observation of a group.
    planes: Vec<Planes>,
    window: AnyWindow,
    queue: Queue,
    computed: metrics::Counter,
}

enum AnyWindow {
    Small(Window<i16>),
    Large(Window<u32>),
}

impl BasisKernel {
    pub fn new(spec: BasisSpec) -> Result<Self, BasisError> {
        Self::with_arch(spec, Arch::new())
    }

    fn with_arch(spec: BasisSpec, arch: Arch) -> Result<Self, BasisError> {
        check(&spec)?;
        let grid = Grid::new(&spec);
        let (rows, cols) = spec.grid();
        let group = (GROUP_PIXELS / grid.pixels()).clamp(1, CAPACITY.div_ceil(rows * cols));
        let window = if has_small_sums(&spec, &grid) {
            AnyWindow::Small(Window::new(&spec, grid))
        } else {
            AnyWindow::Large(Window::new(&spec, grid))
        };
        let planes = (0..group).map(|_| Planes::new(grid, spec.stack)).collect();
        Ok(Self {
            spec,
            arch,
            planes,
            window,
            queue: Queue::new(&spec, grid, arch),
            computed: metrics::counter!("cil_bases_total"),
        })
    }

    /// Leaves its work out of `cil_bases_total`, which is about the observations that a run trains on.
    pub fn uncounted(self) -> Self {
        Self { computed: metrics::Counter::noop(), ..self }
    }

    pub fn spec(&self) -> &BasisSpec {
        &self.spec
    }

    /// Fills `bases`, `[B, rows, cols, d, d]`, from `frames`, `[B, stack, H, W, 3]`.
    ///
    /// A basis has one row per input value and one column per singular vector, in units of
    /// `1 / cil_core::BASIS_SCALE`. It depends on nothing but its own observation.
    ///
    /// # Panics
    /// If the two lengths are not those of one batch.
    pub fn compute(&mut self, frames: &[u8], bases: &mut [i16]) {
        let (bytes, values) = (self.spec.stack * self.spec.frame.bytes(), self.spec.values());
        assert!(
            frames.len().is_multiple_of(bytes) && bases.len() == frames.len() / bytes * values,
            "{} bytes of frames and {} values of bases are not one batch of {:?}",
            frames.len(),
            bases.len(),
            self.spec,
        );
        self.computed.increment((frames.len() / bytes) as u64);
        if self.spec.basis == Basis::Identity {
            return bases
                .iter_mut()
                .zip(identities(&self.spec))
                .for_each(|(to, one)| *to = one as i16 * BASIS_SCALE as i16);
        }
        let group = self.planes.len();
        for (frames, bases) in frames.chunks(group * bytes).zip(bases.chunks_mut(group * values)) {
            match self.spec.dim() {
                3 => self.dispatch::<3>(frames, bases),
                6 => self.dispatch::<6>(frames, bases),
                9 => self.dispatch::<9>(frames, bases),
                12 => self.dispatch::<12>(frames, bases),
                dim => unreachable!("no valid stack has {dim} values per pixel"),
            }
        }
    }

    fn dispatch<const D: usize>(&mut self, frames: &[u8], bases: &mut [i16]) {
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = pulp::x86::V3::try_new().filter(|_| !matches!(self.arch, Arch::Scalar)) {
            return simd.vectorize(Group::<_, D> { kernel: self, simd, frames, bases });
        }
        Group::<_, D> { kernel: self, simd: pulp::Scalar, frames, bases }.call();
    }
}

/// The work on observations that share lanes. A closure would be compiled without the CPU's features.
struct Group<'a, S, const D: usize> {
    kernel: &'a mut BasisKernel,
    simd: S,
    frames: &'a [u8],
    bases: &'a mut [i16],
}

impl<S: BlockSimd, const D: usize> NullaryFnOnce for Group<'_, S, D> {
    type Output = ();

    #[inline(always)]
    fn call(self) {
        let Self { kernel: BasisKernel { spec, planes, window, queue, .. }, simd, frames, bases } = self;
        let observations = frames.chunks_exact(spec.stack * spec.frame.bytes());
        for (index, observation) in observations.enumerate() {
            planes[index].load(simd, observation);
            match window {
                AnyWindow::Small(window) => enqueue::<_, D>(simd, window, &planes[..=index], queue, bases),
                AnyWindow::Large(window) => enqueue::<_, D>(simd, window, &planes[..=index], queue, bases),
            }
        }
        queue.finish::<D>(planes, bases);
    }
}

/// Queues the matrices of the last observation in `planes`.
#[inline(always)]
fn enqueue<T: Sum, const D: usize>(
    simd: impl BlockSimd,
    window: &mut Window<T>,
    planes: &[Planes],
    queue: &mut Queue,
    bases: &mut [i16],
) {
    window.for_each_gram::<D>(
        simd,
        &planes[planes.len() - 1],
        #[inline(always)]
        |gram| queue.push::<D>(gram, planes, bases),
    );
}

#[cfg(test)]
mod tests {
    use cil_core::{Fold, FrameShape, MAX_STACK, Neighborhood};

    use super::*;

    #[test]
    fn the_portable_code_gives_the_same_bits() {
        let frame = FrameShape { height: 45, width: 52 };
        for stack in 1..=MAX_STACK {
            for neighborhood in [Neighborhood::Local(5), Neighborhood::Global] {
                let spec =
                    BasisSpec { basis: cil_core::Basis::Svd, frame, stack, patch: 7, neighborhood, fold: Fold::Signed };
                let frames: Vec<u8> = (0..stack * frame.bytes()).map(|at| (at * at % 1009) as u8).collect();
                let [portable, native] = [Arch::Scalar, Arch::new()].map(|arch| {
                    let mut bases = vec![0; spec.values()];
                    BasisKernel::with_arch(spec, arch).unwrap().compute(&frames, &mut bases);
                    bases
                });
                assert_eq!(portable, native);
            }
        }
    }
}
