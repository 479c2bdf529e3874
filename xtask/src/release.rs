//! `cargo xtask release`: the steps of the workflow that a tag runs. See docs/releasing.md.

mod assets;
mod chart;
mod registry;
mod sbom;
mod signing;
mod versions;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use bulkhead_tools::{run, workspace_root};

use registry::Registry;
use signing::Signer;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const IMAGES: [&str; 2] = ["provider-svc", "controller-svc"];

const HELP: &str = "\
Usage: cargo xtask release STEP TAG [REGISTRY]

Steps, in their order:
  check TAG               Check that the tag, Cargo, the chart and the images have one version
  images TAG REGISTRY     Build both images for amd64 and arm64 with docker buildx, and push them
  package TAG REGISTRY    Write the archives, the chart, SBOMs and checksums to dist/release
  publish TAG REGISTRY    Push the chart, sign it, the images and the checksums, and verify that
      --key FILE          Sign with this cosign key, and tell no transparency log

TAG is like v1.2.3, and REGISTRY like registry.example.com/bulkhead.";

pub(crate) fn dispatch(args: &[&str]) -> Result<()> {
    let wants_help = |arg: &&str| matches!(*arg, "help" | "--help" | "-h");
    if args.is_empty() || args.iter().any(wants_help) {
        println!("{HELP}");
        return Ok(());
    }
    let checked = |tag, registry| versions::check(tag).and_then(|()| Registry::parse(registry));
    match *args {
        ["check", tag] => versions::check(tag),
        ["images", tag, registry] => push_images(&checked(tag, registry)?),
        ["package", tag, registry] => assets::write(&checked(tag, registry)?, &assets_dir()),
        ["publish", tag, registry] => publish(&checked(tag, registry)?, &Signer::workflow()?),
        ["publish", tag, registry, "--key", key] => {
            publish(&checked(tag, registry)?, &Signer::key(Path::new(key))?)
        }
        _ => bail!("unknown step `{}`\n\n{HELP}", args.join(" ")),
    }
}

fn assets_dir() -> PathBuf {
    workspace_root().join("dist/release")
}

fn push_images(registry: &Registry) -> Result<()> {
    for image in IMAGES {
        ensure!(
            !registry.has(image)?,
            "{} exists already, and a release is never replaced",
            registry.tagged(image)
        );
    }
    run(Command::new("docker")
        .args(["buildx", "bake", "--file=deploy/docker-bake.hcl", "--push"])
        .env("REGISTRY", registry.to_string())
        .env("TAG", VERSION)
        .current_dir(workspace_root()))
}

fn publish(registry: &Registry, signer: &Signer) -> Result<()> {
    let dir = assets_dir();
    let mut references = assets::packaged_images(registry, &dir)?;
    references.push(chart::push(registry, &dir)?);
    for reference in &references {
        signer.sign_in_registry(reference)?;
        println!("Signed {reference}");
    }
    signer.sign_file(&dir.join(assets::CHECKSUMS))
}

/// What `command` prints. Its complaints go to this process's own stream.
fn output(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start {program}"))?;
    let status = output.status;
    ensure!(status.success(), "{program} failed ({status})");
    Ok(String::from_utf8(output.stdout)?)
}
