//! A track as a video: a GIF, or whatever else ffmpeg writes.

use std::{
    fs::Permissions,
    io::{BufWriter, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use cil_core::{Layout, config::ConfigError};
use cil_deploy::files::{UNFINISHED, write_atomically};
use rayon::prelude::*;

use crate::Track;

const FRAMES_PER_SECOND: u16 = 10;
/// Small frames are enlarged to about this, since players blur what they enlarge.
const SIDE: usize = 256;
const FFMPEG_KINDS: [&str; 4] = ["mp4", "webm", "mkv", "mov"];

pub struct VideoFile {
    path: PathBuf,
    kind: String,
}

impl VideoFile {
    /// Checks, before any episode is played, that this kind of file can be made.
    pub fn new(path: &Path) -> Result<Self, ConfigError> {
        let kind = path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        if FFMPEG_KINDS.contains(&kind.as_str()) {
            let found = Command::new("ffmpeg").arg("-version").output();
            found.map_err(|error| ConfigError::new(format!("a .{kind} needs ffmpeg ({error}); a .gif does not")))?;
        } else if kind != "gif" {
            return Err(ConfigError::new(format!("a video's name must end in .gif, .{}", FFMPEG_KINDS.join(", ."))));
        }
        Ok(Self { path: path.into(), kind })
    }

    pub fn write(&self, layout: Layout, track: &Track) -> Result<()> {
        Track::warn_if_cut(std::slice::from_ref(track));
        let newest = layout.observation_bytes() - layout.frame_bytes();
        let frames: Vec<_> =
            track.observations.chunks(layout.observation_bytes()).map(|stack| &stack[newest..]).collect();
        let size = [layout.env.frame.width, layout.env.frame.height];
        // Even, as video codecs need their sides to be.
        let zoom = SIDE.div_ceil(size[0].max(size[1])).next_multiple_of(2);
        match self.kind.as_str() {
            "gif" => self.write_gif(&frames, size, zoom),
            _ => self.run_ffmpeg(&frames, size, zoom).with_context(|| format!("cannot write {}", self.path.display())),
        }
    }

    fn write_gif(&self, frames: &[&[u8]], [width, height]: [usize; 2], zoom: usize) -> Result<()> {
        let [wide, tall] = [width, height].map(|side| (side * zoom) as u16);
        let encode = |pixels: &&[u8]| {
            let small = gif::Frame::from_rgb_speed(width as u16, height as u16, pixels, 10);
            let widened = small.buffer.iter().flat_map(|&index| std::iter::repeat_n(index, zoom)).collect::<Vec<_>>();
            let rows: Vec<_> = widened.chunks(wide.into()).flat_map(|row| std::iter::repeat_n(row, zoom)).collect();
            let delay = 100 / FRAMES_PER_SECOND;
            let mut frame = gif::Frame { width: wide, height: tall, buffer: rows.concat().into(), delay, ..small };
            frame.make_lzw_pre_encoded();
            frame
        };
        write_atomically(&self.path, |file| {
            let mut gif = gif::Encoder::new(BufWriter::new(file), wide, tall, &[])?;
            gif.set_repeat(gif::Repeat::Infinite)?;
            for some in frames.chunks(256) {
                let encoded: Vec<_> = some.par_iter().map(encode).collect();
                encoded.iter().try_for_each(|frame| gif.write_lzw_pre_encoded_frame(frame))?;
            }
            Ok(gif.into_inner()?.flush()?)
        })
    }

    fn run_ffmpeg(&self, frames: &[&[u8]], [width, height]: [usize; 2], zoom: usize) -> Result<()> {
        // Absolute, so that ffmpeg takes no part of the name for an option or a protocol.
        let folder = std::path::absolute(&self.path)?.with_file_name("");
        let unfinished = tempfile::Builder::new()
            .prefix(UNFINISHED)
            .suffix(&format!(".{}", self.kind))
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)?;
        let options = format!(
            "-y -v error -f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {FRAMES_PER_SECOND} -i - \
             -vf scale=iw*{zoom}:ih*{zoom}:flags=neighbor -pix_fmt yuv420p"
        );
        let mut ffmpeg =
            Command::new("ffmpeg").args(options.split(' ')).arg(unfinished.path()).stdin(Stdio::piped()).spawn()?;
        let sent = frames.iter().try_for_each(|frame| ffmpeg.stdin.as_ref().expect("it is piped").write_all(frame));
        let status = ffmpeg.wait()?;
        ensure!(status.success() && sent.is_ok(), "ffmpeg failed ({status})");
        Ok(unfinished.persist(&self.path).map(drop)?)
    }
}
