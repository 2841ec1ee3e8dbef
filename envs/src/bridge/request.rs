//! The line that starts a child: the host's source, and the settings of `python/cil_rl/host/settings.py`.

use std::collections::BTreeMap;

use cil_core::{EnvName, FrameShape, Variant, config::EnvConfig};
use serde_json::json;
use toml::Value;

use super::{AUTO_SIDE, child::BEAT_SHARE, dmc};
use crate::EnvError;

/// Runs the request. It takes the current folder off the path, where a user's `random.py` would hide Python's own.
pub const BOOTSTRAP: &str = "import sys; sys.path[:] = filter(None, sys.path); import json; \
    cil_host = json.loads(input()); exec(cil_host['sources']['launch']); launch(**cil_host)";

macro_rules! sources {
    ($($module:literal),* $(,)?) => {
        [$(($module, include_str!(concat!("../../../python/cil_rl/host/", $module, ".py")))),*]
    };
}

const SOURCES: &[(&str, &str)] = &sources![
    "__init__",
    "actions",
    "channel",
    "dmc",
    "dmc_colors",
    "dmc_videos",
    "errors",
    "extra_axis",
    "factories",
    "frames",
    "group",
    "guardian",
    "images",
    "launch",
    "main",
    "opengl",
    "pixels",
    "player",
    "seeding",
    "settings",
    "vector",
];

pub fn line(config: &EnvConfig, first_index: usize, seeds: &[u32]) -> Result<String, EnvError> {
    let (family, name, image, packages) = match &config.name {
        EnvName::Dmc { domain, task } => ("dmc", format!("{domain}-{task}"), "render", dmc::packages()?),
        EnvName::Gym(id) => ("gym", id.clone(), config.image.as_str(), Default::default()),
        name => unreachable!("{name} is not hosted"),
    };
    let FrameShape { height, width } = config.frame.unwrap_or(FrameShape { height: AUTO_SIDE, width: AUTO_SIDE });
    let variant = match config.variant {
        Variant::None => "none",
        Variant::ColorEasy => "color-easy",
        Variant::ColorHard => "color-hard",
        Variant::VideoEasy => "video-easy",
        Variant::VideoHard => "video-hard",
    };
    let settings = json!({
        "family": family,
        "name": name,
        "kwargs": python_json(&config.kwargs.clone().into()),
        "image": image,
        "image_range": config.image_range,
        "repeat": config.repeat,
        "seeds": seeds,
        "first_index": first_index,
        "beat_seconds": config.timeout_seconds * BEAT_SHARE,
        "packages": packages.to_string_lossy(),
        "height": height,
        "width": width,
        "variant": variant,
        "videos": config.videos,
    });
    let sources: BTreeMap<_, _> = SOURCES.iter().copied().collect();
    Ok(format!("{}\n", json!({ "sources": sources, "settings": settings })))
}

/// Python's dialect of JSON keeps the infinities and NaN, which `serde_json` turns into null.
fn python_json(value: &Value) -> String {
    match value {
        Value::Float(number) if !number.is_finite() => number.to_string().replace("inf", "Infinity"),
        Value::Datetime(date) => json!(date.to_string()).to_string(),
        Value::Array(items) => format!("[{}]", items.iter().map(python_json).collect::<Vec<_>>().join(",")),
        Value::Table(table) => {
            let entry = |(key, value)| format!("{}:{}", json!(key), python_json(value));
            format!("{{{}}}", table.iter().map(entry).collect::<Vec<_>>().join(","))
        }
        plain => json!(plain).to_string(),
    }
}
