//! The Python of `docs/api.md`, set up and run as the page has it.

use std::{fs, os::unix::fs::symlink, process::Command};

use anyhow::{Context, Result, ensure};
use bulkhead_lab::{
    Authority, Process, Tool, ec2::Ec2, eventually, hoard::provider_with_tls, run, scratch_dir,
    workspace_root,
};

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    Vec::from_iter(fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')))
}

#[tokio::test]
async fn the_python_examples_connect_wait_page_and_watch() -> Result<()> {
    let page = fs::read_to_string(workspace_root().join("docs/api.md"))?;
    let (python, folder) = (Tool::GrpcPython.path()?, scratch_dir()?);
    symlink(workspace_root().join("proto"), folder.path().join("proto"))?;
    let mut set_up = blocks(&page, "sh").into_iter();
    let set_up = set_up
        .find(|it| it.starts_with("pip "))
        .context("no set-up")?;
    // The packages are installed already, and these are all of them.
    let generate = set_up.strip_prefix("pip install grpcio-tools grpcio-status\n");
    let generate = generate.context("the page installs other packages than the tests have")?;
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!("python() {{ \"$0\" \"$@\"; }}\n{generate}")]);
    shell.arg(&python).current_dir(folder.path());
    run(shell).await?.success()?;

    let (ec2, ca) = (Ec2::start()?, Authority::new("provider")?);
    let first = ec2.launch_with(|it| it.set_private_ip([10, 0, 1, 5].into()));
    ec2.launch_many(149);
    let provider = provider_with_tls(&ec2, &ca)?.arg("--refresh-interval=200ms");
    let provider = provider.args(["--client-rate=1", "--client-burst=1"]);
    let provider = provider.start().await?;
    let client = ca.client("autoscaler")?;
    for (from, to) in [
        (ca.cert(), "ca.crt"),
        (client.cert, "tls.crt"),
        (client.key, "tls.key"),
    ] {
        fs::copy(from, folder.path().join(to))?;
    }
    let (socket, address) = (provider.socket(), provider.tcp_address());
    let mut program = blocks(&page, "python").concat();
    for (theirs, ours) in [
        ("/run/bulkhead/provider.sock", socket.display().to_string()),
        (
            "bulkhead-provider.kube-system.svc:10292",
            address.to_string(),
        ),
    ] {
        ensure!(program.contains(theirs), "the page does not use {theirs}");
        program = program.replace(theirs, &ours);
    }
    let mut command = Command::new(python);
    command
        .args(["-u", "-c", &program])
        .current_dir(folder.path());
    command.env("no_proxy", "*").env_remove("no_grpc_proxy");
    let example = Process::spawn(command)?;
    let prints = async |line: &str, times: usize| {
        eventually(line, async || {
            let printed = example.stdout();
            let count = printed.lines().filter(|it| *it == line).count();
            ensure!(count == times, "{count} times. {}", example.log());
            Ok(())
        })
        .await
    };

    prints(&first.provider_id(), 1).await?;
    prints("150 members", 1).await?;
    prints("150 instances", 1).await?;
    let refused = [("method", "ListInstances"), ("code", "ResourceExhausted")];
    let metrics = provider.metrics().await?;
    assert!(
        metrics.sum("bulkhead_grpc_requests_total", &refused) > 0.0,
        "{}",
        metrics.text()
    );
    ec2.launch();
    prints("151 instances", 1).await?;
    provider.kill();
    ec2.launch();
    provider.restart().await?;
    prints("152 instances", 1).await
}
