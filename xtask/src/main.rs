//! `cargo xtask`: the demo, the tests and the benchmark, each after installing what it lacks.

mod checks;
mod cluster;
mod contract;
mod dist;
mod imports;
mod python;
mod release;

use std::env;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, bail};
use bulkhead_tools::{Tool, run, workspace_root};

const HELP: &str = "\
Usage: cargo xtask COMMAND [ARGUMENTS]

Commands:
  demo [OPTIONS]      Join 1,000 Nodes to a real API server, and show a trace (see demo --help)
  test [FILTER...]    Check the contract and run every test, or only the Rust tests that match
  test --cluster      Run the tests that need real kubelets, as root
  cluster [OPTIONS]   Run real kubelets on a simulated EC2, as root (see cluster --help)
  bench [SCENARIO...] Measure release builds against their targets (see bench --help)
  soak [OPTIONS]      Run release builds under churn and faults, and check them (see soak --help)
  sim [OPTIONS]       Simulate seeded faults on a paused clock, and check each step (see sim --help)
  lint                Check formatting and imports, and run the linters of every language
  tools [NAME...]     Install the programs that the tests run, and print where they are
  check-python        Only lint and type-check the Python
  check-contract      Lint proto/, compare it with the released contract, and check the stubs
  check-imports       Check that no modules of a service import each other in a circle
  generate            Write the Go module's stubs again from proto/
  freeze-contract     Record proto/ as the released contract, which changes must not break
  dist                Build a release archive in dist/
  release STEP        Run a step of the workflow that publishes a release (see release --help)

Programs come from KUBEBUILDER_ASSETS or PATH. Those that are lacking are installed into
BULKHEAD_CACHE_DIR, by default ~/.cache/bulkhead.";

const BUILDING: &str = "==> Building. The first time, the AWS SDK takes several minutes";

fn main() -> ExitCode {
    match dispatch() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch() -> Result<()> {
    let args: Vec<_> = env::args_os()
        .skip(1)
        .map(|a| a.to_string_lossy().into_owned())
        .collect();
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    let wants_help = args
        .iter()
        .any(|arg| matches!(*arg, "help" | "--help" | "-h"));
    match args.as_slice() {
        ["demo" | "bench" | "soak" | "sim", ..] => run_in_lab(&args),
        ["cluster", options @ ..] => cluster::start(options),
        ["release", step @ ..] => release::dispatch(step),
        _ if wants_help || args.is_empty() => {
            println!("{HELP}");
            Ok(())
        }
        ["test", "--cluster", filters @ ..] => cluster::test(filters),
        ["test", filters @ ..] => checks::test(filters),
        ["lint"] => checks::lint(),
        ["lint", "--without-clippy"] => checks::lint_without_clippy(),
        ["check-contract"] => contract::check(),
        ["check-python"] => python::lint(),
        ["check-imports"] => imports::check(),
        ["generate"] => contract::generate(),
        ["freeze-contract"] => contract::freeze(),
        ["dist"] => dist::build(),
        ["tools", names @ ..] => install_tools(names),
        _ => bail!("unknown command `{}`\n\n{HELP}", args.join(" ")),
    }
}

/// Cargo on the whole workspace: another set of packages would have other features, and compile
/// the AWS SDK again.
fn cargo(subcommand: &str) -> Command {
    let mut command = bare_cargo(subcommand);
    command.arg("--workspace");
    command
}

fn bare_cargo(subcommand: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command
        .current_dir(workspace_root())
        .args([subcommand, "--locked"]);
    // `cargo run` set these for xtask. Some build scripts watch them, and would run again.
    let from_cargo_run =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in env::vars_os().filter(|(name, _)| from_cargo_run(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    command
}

fn target_dir() -> Result<PathBuf> {
    let xtask = env::current_exe()?;
    Ok(xtask
        .ancestors()
        .nth(2)
        .context("xtask is not in a target folder")?
        .into())
}

/// Hands over to a program that parses the arguments and installs what they call for.
fn run_in_lab(args: &[&str]) -> Result<()> {
    let light = args
        .iter()
        .any(|arg| matches!(*arg, "--debug" | "--help" | "-h"));
    let release = args[0] != "demo" && !light;
    let (name, own_args) = match args {
        ["soak", options @ ..] => ("bulkhead-soak", options),
        ["sim", options @ ..] => ("bulkhead-sim", options),
        _ => ("bulkhead-bench", args),
    };
    let mut build = cargo("build");
    if args[0] == "sim" || args.iter().any(|arg| matches!(*arg, "--help" | "-h")) {
        build.args(["--bin", name]);
    } else {
        eprintln!("{BUILDING}");
        build.arg("--bins");
        if args[0] == "demo" {
            build.arg("--quiet");
            install_jaeger_meanwhile();
        }
    }
    run(build.args(release.then_some("--release")))?;
    hand_over(if release { "release" } else { "debug" }, name, own_args)
}

/// Replaces this process with a program of the workspace, from that folder of the build.
fn hand_over(folder: &str, name: &str, args: &[&str]) -> Result<()> {
    let program = target_dir()?.join(folder).join(name);
    Err(Command::new(&program).args(args).exec())
        .with_context(|| format!("cannot start {}", program.display()))
}

/// Starts building Jaeger on whatever the other work leaves idle: the AWS SDK compiles on one core
/// for minutes. The demo waits for this when it needs Jaeger, or tries again and shows the error.
fn install_jaeger_meanwhile() {
    if let (Err(_), Ok(xtask)) = (Tool::Jaeger.path(), env::current_exe()) {
        let mut install = Command::new("nice");
        install
            .args(["-n", "19"])
            .arg(xtask)
            .args(["tools", "jaeger"]);
        let _ = install.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    }
}

fn install_tools(names: &[&str]) -> Result<()> {
    let tools = [&Tool::ALL, Tool::CLUSTER, Tool::RELEASE, Tool::LINT].concat();
    let known = Vec::from_iter(tools.iter().map(|tool| tool.name()));
    if let Some(unknown) = names.iter().find(|name| !known.contains(name)) {
        bail!("unknown tool `{unknown}`; there are: {}", known.join(", "));
    }
    for tool in tools {
        if (names.is_empty() && Tool::ALL.contains(&tool)) || names.contains(&tool.name()) {
            println!("{:15} {}", tool.name(), tool.ensure()?.display());
        }
    }
    Ok(())
}
