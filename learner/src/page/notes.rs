//! What the training thread leaves for the page.

use std::{
    path::Path,
    sync::{Arc, Mutex, MutexGuard},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A curve of any length is thinned to between half of this and this.
const MAX_POINTS: usize = 600;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Point {
    step: u64,
    seconds: f64,
    mean_return: Option<f64>,
    success_rate: Option<f64>,
}

#[derive(Default)]
struct Contents {
    name: String,
    /// Every 2^`halvings`th of the `lines` so far.
    points: Vec<Point>,
    halvings: u32,
    lines: u64,
    /// The last line, if it is not among the points.
    newest: Option<Point>,
    observation: Option<Vec<u8>>,
}

/// Clones share their contents.
#[derive(Clone)]
pub struct Notes(Arc<Mutex<Contents>>);

impl Notes {
    /// A run is called by the name of its folder.
    pub(crate) fn new(folder: &Path) -> Self {
        let folder = folder.canonicalize().unwrap_or(folder.into());
        let name = folder.file_name().unwrap_or_default().to_string_lossy().into();
        Self(Arc::new(Mutex::new(Contents { name, ..Contents::default() })))
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().expect("nothing panics with it")
    }

    /// Takes a line of `metrics.jsonl`.
    pub(crate) fn add_line(&self, line: &Value) {
        let Ok(point) = Point::deserialize(line) else { return };
        let Contents { points, halvings, lines, newest, .. } = &mut *self.contents();
        *newest = Some(point);
        if lines.trailing_zeros() >= *halvings {
            points.extend(newest.take());
        }
        *lines += 1;
        if points.len() > MAX_POINTS {
            (*points, *halvings) = (points.iter().copied().step_by(2).collect(), *halvings + 1);
        }
    }

    pub(crate) fn set_observation(&self, frames: Vec<u8>) {
        self.contents().observation = Some(frames);
    }

    pub(super) fn name(&self) -> String {
        self.contents().name.clone()
    }

    pub(super) fn curve(&self) -> Vec<Point> {
        let contents = self.contents();
        contents.points.iter().copied().chain(contents.newest).collect()
    }

    pub(super) fn observation(&self) -> Option<Vec<u8>> {
        self.contents().observation.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_curve_is_thinned_evenly_and_keeps_its_end() {
        let notes = Notes::new(Path::new("run"));
        (0..10_003).for_each(|step| notes.add_line(&serde_json::json!({"step": step, "seconds": 1.0})));
        let steps: Vec<_> = notes.curve().iter().map(|point| point.step).collect();
        assert_eq!(steps, (0..10_003).step_by(32).chain([10_002]).collect::<Vec<_>>());
    }
}
