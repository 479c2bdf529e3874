//! A cluster of real kubelets on the simulated EC2, in namespaces that no packet leaves.
//!
//! `host` runs outside them. It starts this program again inside, where `inside` runs the control
//! plane, the cloud and a machine for each instance.

mod balancers;
mod cloud;
mod console;
mod control_plane;
mod host;
pub mod images;
mod inside;
mod internet;
mod machine;
pub mod manual;
mod pki;
pub mod seal;
mod shell;
mod vpc;

use std::path::PathBuf;

use anyhow::Result;
use bulkhead_tools::workspace_root;
use clap::{Parser, value_parser};

pub use pki::client;

/// Runs real kubelets on a simulated EC2, installs the chart, and prints a kubeconfig.
///
/// It needs root. Nothing of it is left when it ends or is killed.
#[derive(Parser)]
#[command(name = "cargo xtask cluster")]
pub struct Options {
    /// How many control-plane Nodes to launch
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u8).range(1..=5))]
    control_planes: u8,
    /// How many workers to launch
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u8).range(0..=20))]
    workers: u8,
    /// Leave the chart to you. Until it is installed, no Node is initialised
    #[arg(long)]
    no_install: bool,
    /// Only build the images, as archives in this folder
    #[arg(long, value_name = "DIR")]
    build_images: Option<PathBuf>,
    /// Take the images from this folder, instead of building them
    #[arg(long, value_name = "DIR", env = "BULKHEAD_IMAGES")]
    images: Option<PathBuf>,

    /// The run's folder, for the process in the namespaces
    #[arg(long, hide = true)]
    inside: Option<PathBuf>,
    /// The host's port that leads to the API server
    #[arg(long, hide = true, default_value_t = 0)]
    host_port: u16,
}

pub async fn run(options: Options) -> Result<()> {
    match (&options.build_images, &options.inside) {
        (Some(dir), _) => host::build_images(dir),
        (_, Some(dir)) => inside::run(dir, &options).await,
        _ => host::run(options.images.as_deref()).await,
    }
}

/// One of the scripts and configs in `files/`.
fn file(name: &str) -> PathBuf {
    workspace_root().join("tests/cluster/files").join(name)
}

// In the run's folder, which both sides of the seal see.
const API_SOCKET: &str = "api.sock";
const IMAGES: &str = "images";
const PROGRAMS: &str = "bin";
