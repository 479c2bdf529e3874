//! The chart as it is published: its default images are the release's.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use bulkhead_tools::{Tool, run, workspace_root};

use super::{Registry, VERSION};

const DEFAULT_REGISTRY: &str = "registry: localhost/bulkhead";
/// Beneath the registry's path.
const REPOSITORY: &str = "charts/bulkhead";

/// Writes the chart's archive to `out`, by way of a copy in `scratch`.
pub(super) fn package(registry: &Registry, scratch: &Path, out: &Path) -> Result<()> {
    let source = workspace_root().join("deploy/chart");
    run(Command::new("cp").arg("-R").arg(source).arg(scratch))?;
    let chart = scratch.join("chart");
    let file = chart.join("values.yaml");
    let values = fs::read_to_string(&file)?;
    ensure!(
        values.matches(DEFAULT_REGISTRY).count() == 1,
        "values.yaml must say `{DEFAULT_REGISTRY}` once, for the release to replace"
    );
    let published = format!("registry: {registry}");
    fs::write(file, values.replace(DEFAULT_REGISTRY, &published))?;
    run(helm()?.arg("package").arg(chart).arg("-d").arg(out))
}

/// Pushes the archive in `dir`, and returns its reference by digest.
pub(super) fn push(registry: &Registry, dir: &Path) -> Result<String> {
    run(helm()?
        .arg("push")
        .arg(dir.join(format!("bulkhead-{VERSION}.tgz")))
        .arg(format!("oci://{registry}/charts"))
        .args(registry.is_loopback().then_some("--plain-http")))?;
    registry.pinned(REPOSITORY)
}

fn helm() -> Result<Command> {
    Ok(Command::new(Tool::Helm.ensure()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dist::fresh_dir;
    use crate::release::{IMAGES, output};

    #[test]
    fn the_published_chart_runs_the_published_images() -> Result<()> {
        let dir = std::env::temp_dir().join(format!("bulkhead-chart-{}", std::process::id()));
        fresh_dir(&dir)?;
        let registry = Registry::parse("registry.example.com/acme")?;
        package(&registry, &dir, &dir)?;
        let archive = dir.join(format!("bulkhead-{VERSION}.tgz"));
        let rendered = output(helm()?.arg("template").arg(archive))?;
        fs::remove_dir_all(dir)?;
        for image in IMAGES {
            assert!(rendered.contains(&registry.tagged(image)), "{image}");
        }
        assert!(!rendered.contains("localhost/bulkhead"));
        Ok(())
    }
}
