//! The one format of all files: a header with the format's version, then entries, each behind its length and checksum.

use std::{
    fs::{File, OpenOptions},
    io::{BufReader, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};

const MAGIC: &[u8; 12] = b"cil replay\n\0";
const VERSION: u32 = 1;
const HEADER_BYTES: u64 = 16;
const PREFIX_BYTES: u64 = 8;
/// Above the size of a journal entry with the priorities of the largest draw.
const MAX_JOURNAL_ENTRY_BYTES: usize = 2 << 20;

/// A file that is being appended to. An entry has reached the operating system when `append` returns.
pub struct Log {
    path: PathBuf,
    file: File,
    bytes: u64,
}

pub fn cannot(verb: &str, path: &Path) -> String {
    format!("the replay cannot {verb} {}", path.display())
}

/// The length is covered, so that a run of zeros is no entry.
fn checksum(length: u32, parts: &[&[u8]]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&length.to_le_bytes());
    parts.iter().for_each(|part| hasher.update(part));
    hasher.finalize()
}

impl Log {
    pub fn create(path: PathBuf) -> Result<Self> {
        let file = File::create(&path).with_context(|| cannot("create", &path))?;
        let mut log = Self { path, file, bytes: 0 };
        log.write(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        Ok(log)
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes += bytes.len() as u64;
        self.file.write_all(bytes).with_context(|| cannot("write", &self.path))
    }

    /// Adds one entry, which is `parts` end to end.
    pub fn append(&mut self, parts: &[&[u8]]) -> Result<()> {
        let length = u32::try_from(parts.iter().map(|part| part.len()).sum::<usize>())?;
        self.write([length, checksum(length, parts)].map(u32::to_le_bytes).as_flattened())?;
        parts.iter().try_for_each(|part| self.write(part))
    }

    /// Puts this file in the place of another, at once and whole even if the machine fails.
    pub fn replace(&mut self, path: PathBuf) -> Result<()> {
        self.file.sync_data().with_context(|| cannot("write", &self.path))?;
        std::fs::rename(&self.path, &path).with_context(|| cannot("replace", &path))?;
        self.path = path;
        Ok(())
    }
}

/// Passes the first `most` entries to `visit` and truncates the file after them, or with a warning at a partially
/// written or corrupt tail. A single corrupt entry between intact ones is passed as an empty one.
pub fn read(path: &Path, most: u64, visit: impl FnMut(&[u8])) -> Result<()> {
    let file = OpenOptions::new().read(true).write(true).open(path).with_context(|| cannot("open", path))?;
    let length = file.metadata()?.len();
    let (entries, good) =
        read_entries(BufReader::new(&file), length, most, visit).with_context(|| cannot("read", path))?;
    if good < length {
        if entries < most {
            tracing::warn!("dropped a torn or damaged tail of {} bytes from {}", length - good, path.display());
        }
        file.set_len(good).with_context(|| cannot("write", path))?;
    }
    Ok(())
}

/// Calls `visit` with each intact entry of a journal, and with `None` for each corrupt range. It does not change the
/// file. An incomplete last entry is what a crash leaves, and does not count as corrupt.
pub fn scan_journal(path: &Path, mut visit: impl FnMut(Option<&[u8]>)) -> Result<()> {
    let contents = std::fs::read(path).with_context(|| cannot("read", path))?;
    if !read_header(&mut &contents[..], contents.len() as u64).with_context(|| cannot("read", path))? {
        return Ok(());
    }
    // The entry at `offset` if it is complete, and whether its checksum is right.
    let parse_entry = |offset: usize| {
        let (prefix, rest) = contents[offset..].split_first_chunk::<{ PREFIX_BYTES as usize }>()?;
        let [length, expected]: [u32; 2] = bytemuck::pod_read_unaligned(prefix);
        let entry = rest.get(..length as usize).filter(|entry| (1..=MAX_JOURNAL_ENTRY_BYTES).contains(&entry.len()))?;
        Some((entry, checksum(length, &[entry]) == expected))
    };
    let mut offset = HEADER_BYTES as usize;
    while offset < contents.len() {
        let find_intact =
            |start| parse_entry(start).filter(|(_, is_intact)| *is_intact).map(|(entry, _)| (start, entry));
        let next = (offset..contents.len()).find_map(find_intact);
        let start = next.map_or(contents.len(), |(start, _)| start);
        if start > offset {
            tracing::warn!("skipped {} partially written or corrupt bytes in {}", start - offset, path.display());
            if next.is_some() || parse_entry(offset).is_some() {
                visit(None);
            }
        }
        let Some((_, entry)) = next else { break };
        visit(Some(entry));
        offset = start + PREFIX_BYTES as usize + entry.len();
    }
    Ok(())
}

/// Returns false for a file whose header was never written.
fn read_header(file: &mut impl Read, length: u64) -> Result<bool> {
    let mut header = [0; HEADER_BYTES as usize];
    if length >= HEADER_BYTES {
        file.read_exact(&mut header)?;
    }
    match header.strip_prefix(MAGIC).map(bytemuck::pod_read_unaligned::<u32>) {
        Some(VERSION) => Ok(true),
        Some(version) => bail!("it has format version {version}, and this release reads version {VERSION}"),
        // Some file systems show a file that was never flushed as zeros.
        None if header == [0; _] => Ok(false),
        None => bail!("it is not a replay's file"),
    }
}

/// Returns the entries that were read, and where they end.
fn read_entries(mut file: impl Read, length: u64, most: u64, mut visit: impl FnMut(&[u8])) -> Result<(u64, u64)> {
    if !read_header(&mut file, length)? {
        return Ok((0, 0));
    }
    let (mut entry, mut entries, mut good) = (Vec::new(), 0, HEADER_BYTES);
    // The size of a corrupt entry after `good`. Its length is trusted only if an intact entry follows it.
    let mut skipped_bytes = 0;
    while entries + u64::from(skipped_bytes > 0) < most
        && let Some(left) = length.checked_sub(good + skipped_bytes + PREFIX_BYTES)
    {
        let mut prefix = [0u32; 2];
        file.read_exact(bytemuck::cast_slice_mut(&mut prefix))?;
        let [bytes, expected] = prefix;
        if u64::from(bytes) > left {
            break;
        }
        entry.resize(bytes as usize, 0);
        file.read_exact(&mut entry)?;
        if checksum(bytes, &[&entry]) != expected {
            if skipped_bytes > 0 {
                break;
            }
            skipped_bytes = PREFIX_BYTES + u64::from(bytes);
            continue;
        }
        if skipped_bytes > 0 {
            visit(&[]);
            entries += 1;
            good += std::mem::take(&mut skipped_bytes);
        }
        visit(&entry);
        entries += 1;
        good += PREFIX_BYTES + u64::from(bytes);
    }
    Ok((entries, good))
}
