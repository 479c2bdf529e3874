//! The side that stays in the host's namespaces: programs, images, and the way in for a person.

use std::net::Ipv4Addr;
use std::os::unix::fs::symlink;
use std::path::{self, Path, PathBuf};
use std::process::Stdio;
use std::{env, fs, future};

use anyhow::{Context, Result, ensure};
use bulkhead_tools::{Tool, require_root};
use tokio::io::{self, copy_bidirectional};
use tokio::net::{TcpListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};

use crate::seal::{Seal, ensure_visible};
use crate::{API_SOCKET, IMAGES, PROGRAMS, images};

/// What the cluster shares with the plain tests.
const SHARED_TOOLS: [Tool; 6] = [
    Tool::Etcd,
    Tool::KubeApiserver,
    Tool::KubeControllerManager,
    Tool::KubeScheduler,
    Tool::Kubectl,
    Tool::Helm,
];

pub(crate) async fn run(images: Option<&Path>) -> Result<()> {
    require_root()?;
    let programs = install_programs()?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let seal = Seal::create()?;
    let result = tokio::select! {
        result = run_in(&seal, &programs, images) => result,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    };
    result.and(seal.remove().await)
}

fn install_programs() -> Result<Vec<PathBuf>> {
    let mut programs = Vec::new();
    for &tool in SHARED_TOOLS.iter().chain(Tool::CLUSTER) {
        let program = tool.ensure()?;
        let companions: &[&str] = match tool {
            Tool::Containerd => &["containerd-shim-runc-v2", "ctr"],
            Tool::CniPlugins => &["host-local", "loopback"],
            _ => &[],
        };
        programs.extend(companions.iter().map(|name| program.with_file_name(name)));
        programs.push(program);
    }
    Ok(programs)
}

async fn run_in(seal: &Seal, programs: &[PathBuf], images: Option<&Path>) -> Result<()> {
    let bin = seal.dir.join(PROGRAMS);
    fs::create_dir(&bin)?;
    for program in programs {
        ensure_visible(program)?;
        symlink(program, bin.join(program.file_name().unwrap_or_default()))?;
    }

    provide_images(seal, images).await?;

    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let mut inside = seal
        .sealed()?
        .args(env::args_os().skip(1))
        .arg(format!("--host-port={}", listener.local_addr()?.port()))
        .arg("--inside")
        .arg(&seal.dir)
        .stdin(Stdio::piped())
        .spawn()?;
    let mut commands = inside.stdin.take().context("no pipe to the cluster")?;
    // With no more input, the cluster runs until a signal comes.
    let pass_commands = async {
        let _ = io::copy(&mut io::stdin(), &mut commands).await;
        future::pending().await
    };
    tokio::select! {
        status = inside.wait() => {
            ensure!(status?.success(), "the cluster stopped");
            Ok(())
        }
        result = relay(listener, seal.dir.join(API_SOCKET)) => result,
        never = pass_commands => never,
    }
}

/// Joins each connection to the API server's socket. A socket's file needs no link between the
/// two networks, and nothing inside can open a connection outwards through it.
async fn relay(listener: TcpListener, socket: PathBuf) -> Result<()> {
    loop {
        let (mut client, _) = listener.accept().await?;
        let socket = socket.clone();
        tokio::spawn(async move {
            client.set_nodelay(true)?;
            copy_bidirectional(&mut client, &mut UnixStream::connect(socket).await?).await
        });
    }
}

pub(crate) fn build_images(dir: &Path) -> Result<()> {
    require_root()?;
    Tool::Buildah.ensure()?;
    Tool::Busybox.ensure()?;
    eprintln!("==> Building the images");
    images::build(dir).map(drop)
}

/// Leaves the archives, or links to them, in the run's folder.
async fn provide_images(seal: &Seal, given: Option<&Path>) -> Result<()> {
    let dir = seal.dir.join(IMAGES);
    fs::create_dir(&dir)?;
    let Some(given) = given else {
        let mut build = seal.tracked()?;
        let built = build.arg("--build-images").arg(dir).status().await?;
        ensure!(built.success(), "the images were not built");
        return Ok(());
    };
    for name in images::ARCHIVES {
        let archive = path::absolute(given.join(name))?;
        ensure_visible(&archive).context("--images needs a folder that --build-images filled")?;
        symlink(archive, dir.join(name))?;
    }
    Ok(())
}
