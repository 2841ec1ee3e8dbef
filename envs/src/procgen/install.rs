//! Where Procgen's library and art live, and how they get there.

use std::{
    fmt::Write,
    fs::{self, File},
    io::{self, Cursor},
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use crate::{
    EnvError,
    home::{self, Workshop},
    python,
};

pub const LIBRARY: &str = "libenv.so";
pub const ASSETS: &str = "assets";
/// Lists the size and the path of each installed file.
const MANIFEST: &str = "manifest.txt";

/// Naming the wheel's Python and platform lets any interpreter download it. None of its Python is run.
const PIP_DOWNLOAD: &str = "download --python-version 3.10 --platform manylinux2014_x86_64 procgen==0.10.7 --dest";
const WHEEL: &str = "procgen-0.10.7-cp310-cp310-manylinux_2_17_x86_64.manylinux2014_x86_64.whl";
const WHEEL_SHA256: &str = "4b594d14e42f0f2166e59a9e294477b906eb99c90c3343b570b7124cbc865f53";

pub fn folder() -> Result<PathBuf, EnvError> {
    home::folder("procgen")
}

/// Checks that every file is there at its full size, because the library exits when it cannot read a picture.
pub fn verify(folder: &Path) -> Result<(), EnvError> {
    let manifest_path = folder.join(MANIFEST);
    let manifest = fs::read_to_string(&manifest_path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => EnvError::NotInstalled(folder.into()),
        _ => EnvError::io("read", &manifest_path)(error),
    })?;
    if !manifest.contains(LIBRARY) {
        return Err(EnvError::DamagedInstall(manifest_path));
    }
    manifest.lines().try_for_each(|line| {
        let (size, name) = line.split_once(' ').ok_or_else(|| EnvError::DamagedInstall(manifest_path.clone()))?;
        let path = folder.join(name);
        match fs::metadata(&path) {
            Ok(found) if size.parse() == Ok(found.len()) => Ok(()),
            _ => Err(EnvError::DamagedInstall(path)),
        }
    })
}

/// Makes `folder` a complete installation, unless it is one. Nobody ever sees it half written.
pub fn install(folder: &Path) -> Result<(), EnvError> {
    if verify(folder).is_ok() {
        return Ok(());
    }
    let workshop = Workshop::beside(folder)?;
    // Whoever held the lock may have done the work.
    if verify(folder).is_ok() {
        return Ok(());
    }

    let scratch = workshop.path();
    let wheel = download(&python::interpreter(), scratch)?;
    let unpacked = scratch.join("unpacked");
    unpack(&wheel, &unpacked).map_err(EnvError::io("unpack Procgen in", scratch))?;
    // A damaged installation is deleted with the scratch folder. A folder that is not ours fails the last rename.
    if folder.join(MANIFEST).exists() || folder.join(LIBRARY).exists() {
        fs::rename(folder, scratch.join("damaged")).map_err(EnvError::io("replace", folder))?;
    }
    fs::rename(&unpacked, folder).map_err(EnvError::io("create", folder))
}

/// The bytes of the pinned wheel.
fn download(python: &Path, scratch: &Path) -> Result<Vec<u8>, EnvError> {
    python::pip(python, "Procgen", PIP_DOWNLOAD, &[scratch])?;
    let path = scratch.join(WHEEL);
    let wheel = fs::read(&path).map_err(EnvError::io("read", &path))?;
    match hex::encode(Sha256::digest(&wheel)) {
        found if found == WHEEL_SHA256 => Ok(wheel),
        found => Err(EnvError::Download {
            what: "Procgen",
            cause: format!("{WHEEL} has the sha256 {found}, not {WHEEL_SHA256}"),
        }),
    }
}

/// Where a file of the wheel is installed, if it is.
fn installed_name(entry: &str) -> Option<&str> {
    let prefixes = ["procgen/data/prebuilt/", "procgen/data/"];
    match entry.ends_with(".dist-info/LICENSE") {
        true => Some("LICENSE"),
        false => prefixes.into_iter().find_map(|prefix| entry.strip_prefix(prefix)),
    }
}

/// The names in `wheel` are trusted, since its checksum is pinned.
fn unpack(wheel: &[u8], folder: &Path) -> io::Result<()> {
    let mut archive = zip::ZipArchive::new(Cursor::new(wheel))?;
    let mut manifest = String::new();
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?;
        let Some(name) = installed_name(entry.name()).filter(|_| entry.is_file()) else { continue };
        writeln!(manifest, "{} {name}", entry.size()).expect("a string accepts any text");
        let path = folder.join(name);
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        io::copy(&mut entry, &mut File::create(path)?)?;
    }
    fs::write(folder.join(MANIFEST), manifest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn verify_tells_absent_from_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let complaint = || verify(folder.path()).unwrap_err().to_string();
        assert!(complaint().contains("not installed") && complaint().ends_with("run `cil setup procgen`"));

        fs::write(folder.path().join(MANIFEST), "").unwrap();
        assert!(complaint().contains("manifest.txt is missing or damaged"));
        fs::write(folder.path().join(MANIFEST), "3 libenv.so\n2 a b.png\n").unwrap();
        fs::write(folder.path().join(LIBRARY), "abc").unwrap();
        assert!(complaint().contains("a b.png is missing or damaged"));
        fs::write(folder.path().join("a b.png"), "a").unwrap();
        assert!(complaint().contains("a b.png is missing or damaged"));
        fs::write(folder.path().join("a b.png"), "ab").unwrap();
        verify(folder.path()).unwrap();
    }

    #[test]
    fn a_failed_download_says_why() {
        let scratch = tempfile::tempdir().unwrap();
        let complaint = |python: &Path| download(python, scratch.path()).unwrap_err().to_string();
        assert!(complaint(&scratch.path().join("absent")).contains("CIL_PYTHON"));
        assert!(complaint(Path::new("false")).contains("pip download` failed"));
        fs::write(scratch.path().join(WHEEL), "another wheel").unwrap();
        assert!(complaint(Path::new("true")).contains("has the sha256"));
    }
}
