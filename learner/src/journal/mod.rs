//! Figures over the course of a run: as JSON lines, and again for TensorBoard.

mod tensorboard;

use std::{
    fs::File,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use serde_json::Value;
use tensorboard::Events;

use crate::Progress;

pub struct Journal {
    lines: Lines,
    events: Events,
}

impl Journal {
    /// Drops what is past `progress`, and shows each line that stays to `kept`.
    pub fn open(path: &Path, events: &Path, progress: &Progress, kept: impl FnMut(Value)) -> Result<Self> {
        let lines =
            Lines::open(path, progress.steps, kept).with_context(|| format!("cannot open {}", path.display()))?;
        Ok(Self { lines, events: Events::new(events, progress) })
    }

    /// `line` is an object with a `step`.
    pub fn append(&mut self, line: &Value) -> Result<()> {
        self.lines.append(line)?;
        self.events.append(line)
    }
}

struct Lines {
    path: PathBuf,
    file: File,
}

impl Lines {
    fn open(path: &Path, last_step: u64, mut kept: impl FnMut(Value)) -> std::io::Result<Self> {
        let file = File::options().read(true).append(true).create(true).open(path)?;
        let (mut lines, mut line, mut length) = (BufReader::new(&file), Vec::new(), 0);
        while lines.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            let value: Value = serde_json::from_slice(&line).unwrap_or_default();
            if value["step"].as_u64() > Some(last_step) {
                break;
            }
            kept(value);
            length += std::mem::take(&mut line).len() as u64;
        }
        file.set_len(length)?;
        Ok(Self { path: path.into(), file })
    }

    fn append(&mut self, line: &Value) -> Result<()> {
        self.file
            .write_all(format!("{line}\n").as_bytes())
            .with_context(|| format!("cannot write {}", self.path.display()))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_resume_drops_later_and_torn_lines() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        for tail in ["{\"step\":3}\n{\"step\":4}\n", "{\"ste"] {
            fs::write(&path, format!("{{\"step\":1}}\n{{\"step\":2}}\n{tail}")).unwrap();
            let mut kept = Vec::new();
            let mut lines = Lines::open(&path, 2, |line| kept.push(line["step"].clone())).unwrap();
            lines.append(&serde_json::json!({"step": 5})).unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), "{\"step\":1}\n{\"step\":2}\n{\"step\":5}\n");
            assert_eq!(kept, [1, 2]);
        }
    }
}
