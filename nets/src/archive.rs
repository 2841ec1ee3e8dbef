//! The container of snapshots and checkpoints: a safetensors file with a format version, a config and a checksum.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    io::Read,
    path::Path,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cil_core::config::Config;
use cil_deploy::files::replace_file;
use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use sha2::{Digest, Sha256};
use tch::{Kind, Tensor};

/// What kind of file an archive is, and the newest version of its layout.
#[derive(Clone, Copy)]
pub struct Format {
    pub name: &'static str,
    pub version: u32,
}

/// The file was read, and is not what cil wrote.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Damaged(String);

pub struct Archive {
    pub config: Config,
    /// JSON, for what is not a tensor.
    pub details: String,
    /// `f32` or `u8`.
    pub tensors: BTreeMap<String, Tensor>,
}

/// SHA-256 of the tensors' little-endian bytes, in the order of their names.
fn checksum<'a>(tensors: impl Iterator<Item = &'a [u8]>) -> String {
    hex::encode(tensors.fold(Sha256::new(), Digest::chain_update).finalize())
}

/// Covers what the tensors' checksum does not: the config, the details, and the tensors' names and shapes.
fn header_checksum<'a>(
    config: &str,
    details: &str,
    tensors: impl Iterator<Item = (&'a String, &'a TensorView<'a>)>,
) -> String {
    let shapes: String = tensors.map(|(name, view)| format!("{name}{:?}\n", view.shape())).collect();
    checksum([config, details, &shapes].map(str::as_bytes).into_iter())
}

/// safetensors writes it in an order of chance, which would give equal archives different files.
fn with_sorted_metadata(mut file: Vec<u8>) -> Result<Vec<u8>> {
    let (length, _) = SafeTensors::read_metadata(&file)?;
    let mut header = &mut file[8..][..length];
    let mut entries: serde_json::Value = serde_json::from_slice(header)?;
    entries["__metadata__"].sort_all_objects();
    serde_json::to_writer(&mut header, &entries)?;
    Ok(file)
}

pub fn tensor_bytes(tensor: &Tensor) -> Vec<u8> {
    cil_torch::to_vec(&tensor.reshape(-1).view_dtype(Kind::Uint8))
}

impl Archive {
    /// Replaces the file at `path` atomically, and returns the tensors' checksum.
    pub fn write(&self, path: &Path, format: Format) -> Result<String> {
        let (contents, sha256) = self.to_bytes(format)?;
        replace_file(path, &contents)?;
        Ok(sha256)
    }

    /// The file, and the tensors' checksum.
    pub fn to_bytes(&self, format: Format) -> Result<(Vec<u8>, String)> {
        let bytes: Vec<_> = self.tensors.values().map(tensor_bytes).collect();
        let sha256 = checksum(bytes.iter().map(Vec::as_slice));
        let views = self.tensors.iter().zip(&bytes).map(|((name, tensor), bytes)| {
            let dtype = if tensor.kind() == Kind::Uint8 { Dtype::U8 } else { Dtype::F32 };
            Ok((name, TensorView::new(dtype, tensor.size().iter().map(|&side| side as usize).collect(), bytes)?))
        });
        let (views, config) = (views.collect::<Result<Vec<_>>>()?, self.config.to_toml());
        let header_sha256 = header_checksum(&config, &self.details, views.iter().map(|(name, view)| (*name, view)));
        let metadata = [
            ("cil_format", format.name.into()),
            ("format_version", format.version.to_string()),
            ("config", config),
            ("header_sha256", header_sha256),
            ("details", self.details.clone()),
            ("sha256", sha256.clone()),
        ];
        let metadata = metadata.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        Ok((with_sorted_metadata(safetensors::serialize(views, Some(metadata))?)?, sha256))
    }

    pub fn read(path: &Path, format: Format) -> Result<Self> {
        let read = || Self::parse(&read_whole(path)?, format);
        read().with_context(|| format!("cannot read the {} {}", format.name, path.display()))
    }

    pub fn parse(bytes: &[u8], format: Format) -> Result<Self> {
        let damaged = |error| Damaged(format!("it is cut off, damaged or not a safetensors file ({error})"));
        let (_, header) = SafeTensors::read_metadata(bytes).map_err(damaged)?;
        let metadata: HashMap<_, _> = header.metadata().clone().unwrap_or_default();
        let field =
            |key: &str| metadata.get(key).ok_or_else(|| Damaged(format!("cil did not write it: it has no `{key}`")));
        ensure!(field("cil_format")? == format.name, Damaged(format!("it is a {}", field("cil_format")?)));
        let version: u32 =
            field("format_version")?.parse().map_err(|_| Damaged("its format version is damaged".into()))?;
        ensure!(version <= format.version, "its format is version {version}, which needs a newer cil");

        let views: BTreeMap<_, _> = SafeTensors::deserialize(bytes).map_err(damaged)?.tensors().into_iter().collect();
        let whole = checksum(views.values().map(TensorView::data)) == *field("sha256")?
            && (version == 1
                || header_checksum(field("config")?, field("details")?, views.iter()) == *field("header_sha256")?);
        ensure!(whole, Damaged("it is damaged: its checksum is wrong".into()));
        let tensors = views.into_iter().map(|(name, view)| {
            let kind = match view.dtype() {
                Dtype::U8 => Kind::Uint8,
                Dtype::F32 => Kind::Float,
                other => bail!("its tensor `{name}` is {other:?}"),
            };
            Ok((name, cil_torch::from_bytes(view.data(), view.shape(), kind)?))
        });
        Ok(Self {
            config: Config::from_toml(field("config")?).map_err(|error| anyhow!("its config is not valid: {error}"))?,
            details: field("details")?.clone(),
            tensors: tensors.collect::<Result<_>>()?,
        })
    }
}

/// Stops at the file's stated length, which is 0 for an endless device.
fn read_whole(path: &Path) -> Result<Vec<u8>> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    (&file).take(file.metadata()?.len()).read_to_end(&mut bytes)?;
    Ok(bytes)
}
