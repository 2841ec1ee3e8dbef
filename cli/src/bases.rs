use std::{
    fs::File,
    io::{BufReader, BufWriter, Read, Seek, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cil_basis::BasisKernel;
use cil_core::{BasisSpec, Fold, FrameShape, Neighborhood, basis_entry, config::ConfigError};
use cil_deploy::output::check_output;
use npyz::{DType, NpyHeader, Order, TypeChar, WriteOptions, WriterBuilder};

/// Observations that are decomposed at a time hold about this many bytes.
const BATCH_BYTES: usize = 1 << 20;

/// Compute the bases of consecutive frames, exactly as an actor stores them
#[derive(clap::Args)]
pub struct Bases {
    /// uint8 [T, H, W, 3]
    #[arg(value_name = "FRAMES.npy")]
    frames: PathBuf,
    /// float32 [T - stack + 1, rows, cols, d, d]
    #[arg(short, long, value_name = "BASES.npy")]
    output: PathBuf,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Options {
    /// Pixels along a side of a patch
    #[arg(long, default_value_t = 8)]
    patch: usize,
    /// Patches along a side of the square that is summed (odd), or "global"
    #[arg(long, default_value = "5")]
    neighborhood: Neighborhood,
    /// Frames in an observation, 1 to 5
    #[arg(long, default_value_t = 1)]
    stack: usize,
    /// Orient the bases for the signed fold
    #[arg(long)]
    signed: bool,
}

impl Options {
    pub fn of(&BasisSpec { patch, neighborhood, stack, fold, .. }: &BasisSpec) -> Self {
        Self { patch, neighborhood, stack, signed: fold == Fold::Signed }
    }
}

/// The observations in a file of frames, read a batch at a time.
pub struct Recording {
    pub spec: BasisSpec,
    pub kernel: BasisKernel,
    /// The observations that have not been read.
    left: usize,
    /// The newest frames that have been read.
    window: Vec<u8>,
    source: Box<dyn Read>,
}

impl Recording {
    pub fn open(path: &Path, options: &Options) -> Result<Self> {
        let (count, frame, source) = open_frames(path).with_context(|| format!("cannot read {}", path.display()))?;
        let &Options { patch, neighborhood, stack, signed } = options;
        let spec = BasisSpec {
            basis: cil_core::Basis::Svd,
            frame,
            stack,
            patch,
            neighborhood,
            fold: if signed { Fold::Signed } else { Fold::Abs },
        };
        let kernel = BasisKernel::new(spec).map_err(|error| ConfigError::new(error.to_string()))?;
        ensure!(
            count >= stack,
            ConfigError::new(format!("--stack {stack} needs that many frames, and there are {count}"))
        );
        Ok(Self { spec, kernel, left: count - stack + 1, window: Vec::new(), source })
    }

    /// `[B, stack, H, W, 3]`; empty at the end.
    pub fn next_batch(&mut self) -> Result<Vec<u8>> {
        let (frame, stack) = (self.spec.frame.bytes(), self.spec.stack);
        let count = BATCH_BYTES.div_ceil(frame * stack).min(self.left);
        self.left -= count;
        let kept = self.window.len();
        self.window.resize((count + stack - 1) * frame, 0);
        self.source.read_exact(&mut self.window[kept..])?;
        let batch = self.window.windows(stack * frame).step_by(frame).collect::<Vec<_>>().concat();
        self.window.drain(..count * frame);
        Ok(batch)
    }

    /// How many values the bases of `batch` have.
    pub fn values(&self, batch: &[u8]) -> usize {
        batch.len() / (self.spec.stack * self.spec.frame.bytes()) * self.spec.values()
    }
}

fn open_frames(path: &Path) -> Result<(usize, FrameShape, Box<dyn Read>)> {
    let mut file = BufReader::new(File::open(path)?);
    let header = NpyHeader::from_reader(&mut file).map_err(|error| anyhow!("it is not a .npy file ({error})"))?;
    let is_bytes =
        matches!(header.dtype(), DType::Plain(kind) if kind.type_char() == TypeChar::Uint && kind.size_field() == 1);
    let (true, &[count, height, width, 3]) = (is_bytes, header.shape()) else {
        bail!("it holds {} {:?}, not uint8 [T, H, W, 3]", header.dtype().descr(), header.shape());
    };
    let actual = file.get_ref().metadata()?.len().saturating_sub(file.stream_position()?);
    let expected = [count, height, width].into_iter().fold(3, u64::saturating_mul);
    ensure!(actual >= expected, "it is cut off: it has {actual} bytes of frames where its shape needs {expected}");
    let [count, height, width] = [count, height, width].map(|side| side as usize);
    if header.order() == Order::C {
        return Ok((count, FrameShape { height, width }, Box::new(file)));
    }
    // numpy saves a transposed array with its axes reversed.
    let mut bytes = vec![0; expected as usize];
    file.read_exact(&mut bytes)?;
    let frames = cil_torch::from_bytes(&bytes, &[3, width, height, count], tch::Kind::Uint8)?.permute([3, 2, 1, 0]);
    Ok((count, FrameShape { height, width }, Box::new(std::io::Cursor::new(cil_torch::to_vec::<u8>(&frames)))))
}

impl Bases {
    pub fn run(self) -> Result<()> {
        check_output(&self.output, &self.frames, "frames")?;
        let mut recording = Recording::open(&self.frames, &self.options)?;
        let ((rows, cols), d) = (recording.spec.grid(), recording.spec.dim());
        let shape = [recording.left, rows, cols, d, d].map(|side| side as u64);
        cil_deploy::files::write_atomically(&self.output, |file| {
            let mut file = BufWriter::new(file);
            let mut writer = WriteOptions::new().default_dtype().shape(&shape).writer(&mut file).begin_nd()?;
            while recording.left > 0 {
                let batch = recording.next_batch()?;
                let mut bases = vec![0; recording.values(&batch)];
                recording.kernel.compute(&batch, &mut bases);
                writer.extend(bases.into_iter().map(basis_entry))?;
            }
            writer.finish()?;
            Ok(file.flush()?)
        })
    }
}
