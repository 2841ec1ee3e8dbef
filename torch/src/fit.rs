//! Whether a card, its driver and the torch build go together.

use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

#[derive(Debug, PartialEq)]
pub struct Card {
    pub name: String,
    /// Major x 10 + minor: 70 for a V100.
    capability: u32,
    driver: u32,
}

/// The GPUs that `CUDA_VISIBLE_DEVICES` selects, from `nvidia-smi`, which works with any torch build. The list is
/// empty if that program is not installed, or finds neither a GPU nor a running driver.
pub fn cards() -> Result<Vec<Card>> {
    let selection = std::env::var("CUDA_VISIBLE_DEVICES").ok();
    if selection.as_deref().is_some_and(|selection| ["", "-1"].contains(&selection.trim())) {
        return Ok(Vec::new());
    }
    let query = ["--query-gpu=uuid,name,compute_cap,driver_version", "--format=csv,noheader"];
    let Ok(output) = Command::new("nvidia-smi").args(query).output() else { return Ok(Vec::new()) };
    let text = String::from_utf8_lossy(&output.stdout);
    if !output.status.success() && !std::path::Path::new("/dev/nvidiactl").exists() {
        return Ok(Vec::new());
    }
    ensure!(output.status.success(), "nvidia-smi failed: {}", text.trim());
    let parse = |line: &str| {
        let card = line.split_once(',').and_then(|(_, fields)| Card::parse(fields));
        card.with_context(|| format!("cannot understand nvidia-smi's `{line}`"))
    };
    select_visible(text.lines().collect(), selection.as_deref()).into_iter().map(parse).collect()
}

/// `lines` start with a UUID. As in CUDA, `selection` lists indices or UUID prefixes, and ends at an invalid one.
fn select_visible<'a>(lines: Vec<&'a str>, selection: Option<&str>) -> Vec<&'a str> {
    // A MIG instance has a UUID of its own, which this query does not list.
    let Some(selection) = selection.filter(|selection| !selection.starts_with("MIG-")) else { return lines };
    let find = |entry: &str| match entry.parse::<usize>() {
        Ok(index) => lines.get(index).copied(),
        Err(_) => lines.iter().copied().find(|line| entry.starts_with("GPU-") && line.starts_with(entry)),
    };
    selection.split(',').map(str::trim).map_while(find).collect()
}

impl Card {
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.rsplitn(3, ',').map(str::trim);
        let driver = fields.next()?.split('.').next()?.parse().ok()?;
        Some(Self { driver, capability: fields.next()?.replace('.', "").parse().ok()?, name: fields.next()?.into() })
    }

    /// `cuda` is the major version of the CUDA that torch was built with.
    pub fn check(&self, cuda: i64) -> Result<()> {
        let Self { name, capability, driver } = self;
        match (cuda >= 13, capability, driver) {
            (_, ..50, _) => bail!("the {name} is too old for any build of this torch"),
            (_, _, ..525) => {
                bail!("driver {driver} is too old: torch needs 525 for cu126, and 580 for its default build")
            }
            (true, ..75, _) => bail!(
                "this torch is built for CUDA {cuda}, which has no code for the {name}: run `make build TORCH=cu126`"
            ),
            (true, _, ..580) => bail!(
                "this torch is built for CUDA {cuda}, which needs driver 580, not {driver}: upgrade it, or run `make build TORCH=cu126`"
            ),
            (false, 100.., _) => bail!(
                "this torch is built for CUDA {cuda}, which has no code for the {name}: run `make build TORCH=cu130`"
            ),
            _ => Ok(()),
        }
    }
}

/// The major version of the CUDA that torch was built with. Call it before any tensor exists.
pub fn cuda_build() -> Result<i64> {
    crate::cuda::load()?;
    Ok(tch::utils::version_cudart() / 1000)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_misfit_names_its_remedy() {
        for (line, cuda, remedy) in [
            ("Tesla V100-SXM2-16GB, 7.0, 580.65.06", 13, Some("TORCH=cu126")),
            ("Tesla V100-SXM2-16GB, 7.0, 535.54.03", 12, None),
            ("NVIDIA A100, 80GB, 8.0, 550.54.15", 13, Some("driver 580, not 550")),
            ("NVIDIA A100-SXM4-40GB, 8.0, 470.57.02", 12, Some("driver 470 is too old")),
            ("NVIDIA H100 80GB HBM3, 9.0, 580.65.06", 13, None),
            ("NVIDIA B200, 10.0, 580.65.06", 12, Some("TORCH=cu130")),
        ] {
            let verdict = Card::parse(line).unwrap().check(cuda).err().map(|error| error.to_string());
            assert_eq!(verdict.is_some(), remedy.is_some(), "{line}");
            assert!(verdict.unwrap_or_default().contains(remedy.unwrap_or_default()), "{line}");
        }
    }
}
