//! Naming a snapshot, and moving its file.

use std::{fmt, str::FromStr};

use bytes::Bytes;
use sha2::{Digest, Sha256};
use tonic::{Status, Streaming};

use crate::{
    connection::MAX_INSTRUCTION_BYTES,
    wire::{Label, Part, part::Kind},
};

/// Well below the 4 MiB that gRPC clients take by default.
const PART_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// The weights that the learner has now.
    Latest,
    /// The one that evaluated best.
    Best,
    Step(u64),
}

impl Version {
    pub fn followable(self) -> Result<Self, &'static str> {
        if let Self::Step(_) = self { Err("only latest and best can be followed") } else { Ok(self) }
    }
}

impl FromStr for Version {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "" | "latest" => Ok(Self::Latest),
            "best" => Ok(Self::Best),
            number => cil_core::whole_number(number).map(Self::Step).ok_or("a version is latest, best or a step"),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Latest => f.write_str("latest"),
            Self::Best => f.write_str("best"),
            Self::Step(step) => write!(f, "{step}"),
        }
    }
}

/// A snapshot's file on its way.
pub struct Parcel {
    pub label: Label,
    pub file: Bytes,
}

impl Parcel {
    pub fn new(run: u64, version: u64, file: Bytes) -> Self {
        Self {
            label: Label { version, length: file.len() as u64, sha256: hex::encode(Sha256::digest(&file)), run },
            file,
        }
    }

    pub fn parts(self) -> Vec<Part> {
        let data = self.file.chunks(PART_BYTES).map(|chunk| Kind::Data(self.file.slice_ref(chunk)));
        [Kind::Label(self.label.clone())].into_iter().chain(data).map(|kind| Part { kind: Some(kind) }).collect()
    }

    /// The next whole file, or `None` at the end of the stream.
    pub async fn read(parts: &mut Streaming<Part>) -> Result<Option<Self>, Status> {
        let label = match parts.message().await? {
            None => return Ok(None),
            Some(Part { kind: Some(Kind::Label(label)) }) if label.length <= MAX_INSTRUCTION_BYTES as u64 => label,
            Some(_) => return Err(Status::data_loss("it sent something other than a snapshot")),
        };
        let mut file = Vec::new();
        while (file.len() as u64) < label.length {
            let Some(Part { kind: Some(Kind::Data(data)) }) = parts.message().await? else {
                return Err(Status::unavailable("the snapshot was cut off"));
            };
            file.extend_from_slice(&data);
        }
        let parcel = Self::new(label.run, label.version, file.into());
        match parcel.label == label {
            true => Ok(Some(parcel)),
            false => Err(Status::unavailable("the snapshot was damaged on its way")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_read_as_people_write_it() {
        for (text, version) in [("BEST", Version::Best), ("", Version::Latest), ("1e6", Version::Step(1_000_000))] {
            assert_eq!(text.parse(), Ok(version));
            assert_eq!(version.to_string().parse(), Ok(version));
        }
        assert!(["-1", "1.5", "../x", "nan"].iter().all(|text| text.parse::<Version>().is_err()));
    }
}
