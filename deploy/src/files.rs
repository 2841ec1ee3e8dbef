//! Replacing a file so that no reader and no crash finds half of it.

use std::{
    fs::{File, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::Path,
};

use anyhow::{Context, Result, ensure};

/// How the name of a file starts while it is being written.
pub const UNFINISHED: &str = ".cil-unfinished-";

pub fn replace_file(path: &Path, contents: &[u8]) -> Result<()> {
    write_atomically(path, |file| Ok(file.write_all(contents)?))
}

/// After a crash, `path` holds its old contents or all that `fill` wrote.
pub fn write_atomically(path: &Path, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let write = || -> Result<()> {
        // A link stays, and its target is replaced.
        let path = &path.canonicalize().unwrap_or(path.into());
        ensure!(path.is_file() || !path.exists(), "it is not a regular file");
        let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        // A replaced file keeps its mode. The new contents are never readable more widely, not even while written.
        let permissions = path.metadata().map(|metadata| metadata.permissions()).ok();
        let initial = permissions.clone().unwrap_or(Permissions::from_mode(0o666));
        let mut file = tempfile::Builder::new().prefix(UNFINISHED).permissions(initial).tempfile_in(folder)?;
        if let Some(permissions) = permissions {
            // This undoes the umask. A file system without modes may reject it.
            let _ = file.as_file().set_permissions(permissions);
        }
        fill(file.as_file_mut())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(File::open(folder)?.sync_all()?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
