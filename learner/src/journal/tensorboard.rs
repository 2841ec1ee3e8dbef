//! TensorBoard's event files: the few messages that scalars need, in TFRecord framing.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result};
use prost::Message;
use serde_json::Value;

use crate::Progress;

#[derive(Message)]
struct Event {
    #[prost(double, tag = "1")]
    wall_time: f64,
    #[prost(uint64, tag = "2")]
    step: u64,
    #[prost(string, optional, tag = "3")]
    file_version: Option<String>,
    #[prost(message, optional, tag = "5")]
    summary: Option<Summary>,
    #[prost(message, optional, tag = "7")]
    session_log: Option<SessionLog>,
}

#[derive(Message)]
struct Summary {
    #[prost(message, repeated, tag = "1")]
    values: Vec<Scalar>,
}

#[derive(Message)]
struct Scalar {
    #[prost(string, tag = "1")]
    tag: String,
    #[prost(float, optional, tag = "2")]
    simple_value: Option<f32>,
}

#[derive(Message)]
struct SessionLog {
    #[prost(int32, tag = "1")]
    status: i32,
}

/// Makes a reader forget what earlier files said from the event's step on.
const START: SessionLog = SessionLog { status: 1 };

/// One file for each start of a learner that has something to say.
pub struct Events {
    path: PathBuf,
    first_step: u64,
    file: Option<File>,
}

impl Events {
    pub fn new(folder: &Path, progress: &Progress) -> Self {
        // Readers take files in the order of their names.
        let path = folder.join(format!("events.out.tfevents.{:020}.cil", progress.epoch));
        Self { path, first_step: progress.steps + 1, file: None }
    }

    /// Each number in `line` is a scalar at its `step`.
    pub fn append(&mut self, line: &Value) -> Result<()> {
        let summary =
            Some(Summary { values: scalars("", line).into_iter().filter(|found| found.tag != "step").collect() });
        let event = Event { step: line["step"].as_u64().unwrap_or_default(), summary, ..Event::default() };
        self.file().and_then(|file| write(file, event)).with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn file(&mut self) -> io::Result<&mut File> {
        if let Some(file) = self.file.take() {
            return Ok(self.file.insert(file));
        }
        fs::create_dir_all(self.path.with_file_name(""))?;
        let file = self.file.insert(File::create(&self.path)?);
        write(file, Event { file_version: Some("brain.Event:2".into()), ..Event::default() })?;
        write(file, Event { step: self.first_step, session_log: Some(START), ..Event::default() })?;
        Ok(file)
    }
}

/// A number inside objects is tagged with its path, which TensorBoard groups by.
fn scalars(path: &str, value: &Value) -> Vec<Scalar> {
    let inner =
        value.as_object().into_iter().flatten().flat_map(|(name, inner)| scalars(&format!("{path}{name}/"), inner));
    let own = value
        .as_f64()
        .map(|number| Scalar { tag: path.trim_end_matches('/').into(), simple_value: Some(number as f32) });
    inner.chain(own).collect()
}

fn write(file: &mut File, event: Event) -> io::Result<()> {
    let wall_time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    let body = Event { wall_time, ..event }.encode_to_vec();
    let length = (body.len() as u64).to_le_bytes();
    let masked_crc = |bytes: &[u8]| crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    file.write_all(&[&length[..], &masked_crc(&length), &body, &masked_crc(&body)].concat())
}
