//! The results of a command: on stdout, or in a file that it is asked to write.

use std::{
    fmt::Display,
    io::{self, ErrorKind, Write},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use cil_core::config::ConfigError;

/// A reader that has had enough, such as `head`, is not an error.
pub fn print(text: impl Display) -> Result<()> {
    match write!(io::stdout(), "{text}").and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the result"),
    }
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(serde_json::to_string(value)? + "\n")
}

/// Fails before the work is done if `output` has no folder, or is the `input`, which holds `what`.
pub fn check_output(output: &Path, input: &Path, what: &str) -> Result<()> {
    let same = matches!((input.canonicalize(), output.canonicalize()), (Ok(a), Ok(b)) if a == b);
    ensure!(!same, ConfigError::new(format!("the output would overwrite the {what}")));
    check_folder(output)
}

pub fn check_folder(output: &Path) -> Result<()> {
    let folder = std::path::absolute(output)?.with_file_name("");
    let shown = output.display();
    ensure!(!output.is_dir(), ConfigError::new(format!("cannot write {shown}: it is a folder; name a file")));
    ensure!(
        folder.is_dir(),
        ConfigError::new(format!("cannot write {shown}: there is no folder {}", folder.display()))
    );
    Ok(())
}
