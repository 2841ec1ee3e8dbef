//! The Python that hosts environments and downloads packages.

use std::{
    path::{Path, PathBuf},
    process::{Command, Output},
};

use crate::{EnvError, home};

/// Only the named wheels, so that nothing unpinned is fetched and nothing is compiled.
const PIP_OPTIONS: [&str; 5] =
    ["--quiet", "--disable-pip-version-check", "--no-input", "--no-deps", "--only-binary=:all:"];

/// `CIL_PYTHON`, or else the one that `cil` was built with, or else the one on the path.
pub fn interpreter() -> PathBuf {
    let built_with = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(".venv").join("bin/python");
    home::variable("CIL_PYTHON").or(built_with.exists().then_some(built_with)).unwrap_or("python3".into())
}

/// Without the token, which code that logs its variables must not see.
pub fn command(python: &Path) -> Command {
    let mut command = Command::new(python);
    command.env_remove(cil_core::TOKEN_VARIABLE);
    command
}

/// For `map_err`.
pub fn cannot_run<E: ToString>(python: &Path) -> impl FnOnce(E) -> EnvError {
    move |cause| EnvError::Python { python: python.into(), cause: cause.to_string() }
}

/// What `code` prints.
pub fn evaluate(python: &Path, code: &str) -> Result<String, EnvError> {
    let output = command(python).args(["-S", "-c", code]).output().map_err(cannot_run(python))?;
    match output.status.success() {
        true => Ok(last_line(&output.stdout)),
        false => Err(cannot_run(python)(last_line(&output.stderr))),
    }
}

/// Fetches `what` with pip, so the user's index, proxy and cache settings apply. `paths` follow the words of `command`.
pub fn pip(python: &Path, what: &'static str, command: &str, paths: &[&Path]) -> Result<(), EnvError> {
    let mut pip = self::command(python);
    pip.args(["-m", "pip"]).args(command.split_whitespace()).args(paths).args(PIP_OPTIONS);
    let Output { status, stderr, .. } = pip.output().map_err(cannot_run(python))?;
    if status.success() {
        return Ok(());
    }
    let verb = command.split_whitespace().next().unwrap_or_default();
    let cause = format!(
        "`{} -m pip {verb}` failed ({}); check the network, or set CIL_PYTHON to use another Python with pip",
        python.display(),
        last_line(&stderr)
    );
    Err(EnvError::Download { what, cause })
}

fn last_line(output: &[u8]) -> String {
    String::from_utf8_lossy(output).trim().lines().last().unwrap_or("no message").into()
}
