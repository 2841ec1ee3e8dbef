//! What can go wrong, worded for the person who runs `cil`.

use std::{
    io,
    path::{Path, PathBuf},
};

/// Each message is complete: none has a `source` to print after it.
#[derive(Debug, thiserror::Error)]
pub enum EnvError {
    #[error("there is nothing called `{0}` to set up; the choices are `procgen` and `dmc`")]
    UnknownSetup(String),
    #[error("Procgen is not installed in {}; run `cil setup procgen`", .0.display())]
    NotInstalled(PathBuf),
    #[error("Procgen's file {} is missing or damaged; run `cil setup procgen`", .0.display())]
    DamagedInstall(PathBuf),
    #[error("Procgen needs {library}; install the package `{debian}` (Debian, Ubuntu) or `{fedora}` (Fedora, RHEL)")]
    MissingSystemLibrary { library: &'static str, debian: &'static str, fedora: &'static str },
    #[error("cannot load Procgen, which needs Linux on x86-64 with glibc: {0}")]
    Load(String),
    #[error("DeepMind Control is not installed in {}; run `cil setup dmc`", .0.display())]
    DmcNotInstalled(PathBuf),
    #[error("cannot run `{}`: {cause}; set CIL_PYTHON to use another Python", python.display())]
    Python { python: PathBuf, cause: String },
    /// The settings or the spaces of a hosted environment are wrong.
    #[error("{env}: {cause}")]
    Unsuitable { env: String, cause: String },
    /// A hosted environment raised, crashed or broke its contract.
    #[error("{env}: {cause}")]
    Failed { env: String, cause: String },
    #[error("{env}: {cause}")]
    TimedOut { env: String, cause: String },
    #[error("cannot download {what}: {cause}")]
    Download { what: &'static str, cause: String },
    #[error("cannot tell where downloads belong, because HOME is not set; set CIL_HOME to a folder")]
    NoHome,
    #[error("cannot {verb} {}: {cause}", path.display())]
    Io { verb: &'static str, path: PathBuf, cause: io::Error },
    #[error("action {action} for environment {env} is not among its {actions}")]
    Action { env: usize, action: f32, actions: cil_core::Actions },
    #[error("a step's {what} have length {found}, not {expected}")]
    Length { what: &'static str, found: usize, expected: usize },
    #[error("only a Python-hosted environment can be reseeded")]
    CannotReseed,
    #[error("the saved state of the environments is corrupt or cut off")]
    CorruptState,
    #[error("the saved state is of {saved}, not of {expected}")]
    MismatchedState { saved: String, expected: String },
}

impl EnvError {
    /// Whether the user's settings are at fault, so that another try would fail too.
    pub fn is_config(&self) -> bool {
        matches!(self, Self::UnknownSetup(_) | Self::Unsuitable { .. })
    }

    /// For `map_err`.
    pub(crate) fn io(verb: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { verb, path: path.into(), cause }
    }
}
