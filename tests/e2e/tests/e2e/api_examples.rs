//! Every example in `docs/api.md` prints what the page says, and every call has one.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use bulkhead_lab::ec2::Ec2;
use bulkhead_lab::{Launch, Process, Service, Tool, eventually, workspace_root};

#[derive(Default)]
struct Example {
    command: String,
    output: Vec<String>,
}

fn examples(page: &str) -> Vec<Example> {
    let blocks = page
        .split("```console")
        .skip(1)
        .filter_map(|rest| rest.split("```").next());
    let parse = |text: &str| {
        let mut example = Example::default();
        for line in text.lines() {
            let command = example.command.trim_end();
            let in_quotes = command.matches('\'').count() % 2 == 1;
            if command.is_empty() || command.ends_with('\\') || in_quotes {
                example.command += &format!("{line}\n");
            } else if line != "..." {
                example.output.push(line.into());
            }
        }
        example
    };
    blocks
        .flat_map(|block| block.split("\n$ ").skip(1))
        .map(parse)
        .collect()
}

fn shell(provider: &Service, command: &str) -> Result<Process> {
    let grpcurl = Tool::Grpcurl.path()?;
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", &format!("exec 1>&2; exec {command}")])
        .env_clear();
    shell.env("PATH", grpcurl.parent().context("grpcurl is in no folder")?);
    shell.env(
        "PROVIDER",
        format!("unix://{}", provider.socket().display()),
    );
    Process::spawn(shell)
}

#[tokio::test]
async fn every_call_has_a_grpcurl_example_that_works() -> Result<()> {
    let ec2 = Ec2::start()?;
    ec2.add_route_table();
    ec2.launch_with(|instance| {
        instance.id = "i-0123456789abcdef0".into();
        instance.set_private_ip([10, 0, 1, 5].into());
    });
    let provider = Launch::provider(&ec2).start().await?;
    let examples = examples(&std::fs::read_to_string(
        workspace_root().join("docs/api.md"),
    )?);

    for Example { command, output } in &examples {
        assert!(!output.is_empty(), "no output is shown for {command}");
        // One of them never ends, so this waits for the output and not for the exit.
        let grpcurl = shell(&provider, command)?;
        eventually(command, async || {
            let printed = grpcurl.log();
            let mut printed = printed.lines().map(|line| line.trim_end_matches(','));
            for line in output.iter().map(|line| line.trim_end_matches(',')) {
                ensure!(
                    printed.any(|other| other == line),
                    "it has not printed {line:?}"
                );
            }
            Ok(())
        })
        .await?;
    }

    let described = shell(&provider, "grpcurl -plaintext $PROVIDER describe")?;
    described.wait_for_exit().await?;
    let described = described.log();
    let ours = described
        .split("grpc.health.v1.Health is a service")
        .next()
        .unwrap_or_default();
    let calls = ours
        .lines()
        .filter_map(|line| line.trim().strip_prefix("rpc ")?.split(' ').next());
    let calls: Vec<_> = calls.collect();
    assert!(calls.contains(&"GetInstance"), "{described}");
    for call in calls {
        let shown = examples
            .iter()
            .any(|example| example.command.ends_with(&format!("/{call}\n")));
        assert!(shown, "docs/api.md has no example of {call}");
    }
    Ok(())
}
