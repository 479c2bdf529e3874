//! The demo and the benchmark run to their end, at a small size.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use bulkhead_lab::{Output, Process, binary, scratch_dir};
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
async fn the_demo_runs_on_oci_too() -> Result<()> {
    let printed = run(&["demo", "--cloud=oci", "--foreign=12"])
        .await?
        .success()?;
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
