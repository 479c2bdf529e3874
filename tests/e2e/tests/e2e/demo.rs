//! The demo and the benchmark run to their end, at a small size.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use bulkhead_lab::{Output, Process, binary, cache_dir, scratch_dir, until};
use serde_json::Value;

async fn run(args: &[&str]) -> Result<Output> {
    let mut command = Command::new(binary("bulkhead-bench")?);
    command.args(args);
    Process::spawn(command)?
        .output(Duration::from_secs(300))
        .await
}

#[tokio::test]
async fn the_demo_shows_every_step_and_exits_without_a_terminal() -> Result<()> {
    let printed = run(&["demo", "--nodes=20", "--foreign=12"])
        .await?
        .success()?;
    for part in [
        "20 Nodes joined",
        "of which 0 to foreign Nodes",
        "/trace/",
        "[provider-svc]",
        "in 2 route tables",
        "keeps its 2 routes",
        "kubectl --kubeconfig",
    ] {
        assert!(printed.contains(part), "no {part:?} in:\n{printed}");
    }
    Ok(())
}

#[tokio::test]
async fn the_demo_runs_on_oci_too_and_only_its_trace_waits_for_jaeger() -> Result<()> {
    // A cache that has every program but Jaeger, whose install seems to be under way.
    let cache = scratch_dir()?;
    let tools = cache.path().join("tools");
    fs::create_dir(&tools)?;
    let link_installed = |jaeger: bool| {
        for entry in fs::read_dir(cache_dir()?.join("tools"))? {
            let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
            if path.is_dir() && name.to_string_lossy().starts_with("jaeger-v") == jaeger {
                symlink(path, tools.join(name))?;
            }
        }
        anyhow::Ok(())
    };
    link_installed(false)?;
    let installing = File::create(tools.join("jaeger.lock"))?;
    installing.lock()?;

    let mut command = Command::new(binary("bulkhead-bench")?);
    command.args(["demo", "--cloud=oci", "--foreign=12"]);
    command.env("BULKHEAD_CACHE_DIR", cache.path());
    let demo = Process::spawn(command)?;
    until("all but the trace", || demo.stdout().contains("are gone")).await?;
    link_installed(true)?;
    installing.unlock()?;

    let printed = demo.output(Duration::from_secs(300)).await?.success()?;
    for part in ["10 Nodes joined", "oci://ocid1.", "GetInstance", "are gone"] {
        assert!(printed.contains(part), "no {part:?} in:\n{printed}");
    }
    Ok(())
}

#[tokio::test]
async fn the_benchmark_writes_its_figures() -> Result<()> {
    let dir = scratch_dir()?;
    let path = dir.path().join("bench.json");
    let json = format!("--json={}", path.display());
    let table = run(&[
        "bench",
        "terminated-1000",
        "arrivals",
        "--runs=1",
        "--shrink=50",
        &json,
    ])
    .await?
    .success()?;
    let report: Value = serde_json::from_slice(&std::fs::read(path)?)?;
    assert_eq!(report["setup"]["shrink"], 50);
    for shown in [table, report.to_string()] {
        assert!(shown.contains("EC2 requests"), "{shown}");
        assert!(shown.contains("90th percentile join"), "{shown}");
    }
    Ok(())
}
