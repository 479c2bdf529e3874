//! The Python example, set up as `docs/api.md` has it.

use std::{fs, os::unix::fs::symlink, process::Command};

use anyhow::{Context, Result, ensure};
use bulkhead_lab::{
    Authority, Process, Tool, ec2::Ec2, eventually, hoard::provider_with_tls, run, scratch_dir,
    workspace_root,
};

use crate::ask::sorted;

fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2);
    Vec::from_iter(fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')))
}

#[tokio::test]
async fn the_python_example_connects_waits_pages_and_watches() -> Result<()> {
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
    let example = "clients/python/fleet.py";
    fs::create_dir_all(folder.path().join("clients/python"))?;
    fs::copy(workspace_root().join(example), folder.path().join(example))?;
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!("python() {{ \"$0\" \"$@\"; }}\n{generate}")]);
    shell.arg(&python).current_dir(folder.path());
    run(shell).await?.success()?;

    let (ec2, ca) = (Ec2::start()?, Authority::new("provider")?);
    let first = ec2.launch_with(|it| it.set_private_ip([10, 0, 1, 5].into()));
    let launch_in_team = || ec2.launch_with(|it| it.tag("team", "ml")).id;
    let team = sorted((0..250).map(|_| launch_in_team()));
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
    let fleet = |endpoint: &str, words: &str| {
        let mut command = Command::new(&python);
        command
            .args([example, "--endpoint", endpoint])
            .args(words.split(' '));
        command.current_dir(folder.path());
        command.env("no_proxy", "*").env_remove("no_grpc_proxy");
        command
    };
    let socket = format!("unix://{}", provider.socket().display());
    let address = provider.tcp_address().to_string();

    let found = run(fleet(&socket, "get 10.0.1.5")).await?.success()?;
    assert_eq!(found.trim(), first.provider_id());
    let unknown = run(fleet(&socket, "get 10.9.9.9")).await?;
    assert_eq!(unknown.code, Some(1));
    assert!(
        unknown
            .stderr
            .contains("error: FAILED_PRECONDITION: no member"),
        "{unknown:?}"
    );

    let listing = run(fleet(&address, "--tls . list --tag team=ml")).await?;
    let ids = listing
        .stdout
        .lines()
        .filter_map(|line| line.split(' ').next());
    assert_eq!(Vec::from_iter(ids), team, "{}", listing.stderr);
    // A client that did not wait for RetryInfo would be refused many times for each page.
    let refusals = listing.stderr.matches("RESOURCE_EXHAUSTED").count();
    assert!((1..=6).contains(&refusals), "{}", listing.stderr);

    let watch = Process::spawn(fleet(&address, "--tls . watch --tag team=ml"))?;
    let counts = async |count: usize| {
        let line = format!("{count} instances");
        eventually(&line, async || {
            ensure!(
                watch.stdout().lines().last() == Some(line.as_str()),
                "{}",
                watch.log()
            );
            Ok(())
        })
        .await
    };
    counts(250).await?;
    ec2.update(&team[0], |it| it.tag("team", "web"));
    counts(249).await?;
    provider.kill();
    ec2.purge(&team[1]);
    for _ in 0..3 {
        launch_in_team();
    }
    provider.restart().await?;
    counts(251).await
}
