//! The lab against the real programs that it starts.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt};
use rustix::process::Signal;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::*;

#[tokio::test]
async fn the_cluster_enforces_rbac_records_requests_and_survives_a_restart() -> Result<()> {
    let cluster = Cluster::start().await?;
    let history = cluster.record_nodes().await?;
    cluster.create_all((0..6).map(TestNode::foreign)).await?;
    cluster.heartbeat("kwok-1").await?;
    cluster.heartbeat("kwok-1").await?;
    let not_ready = cluster.set_ready("kwok-1", false).await?;
    assert_eq!(not_ready.condition_status("Ready"), Some("Unknown"));
    assert_eq!(not_ready.taint_keys(), [""; 0]);

    let nobody = cluster.service_account("default", "nobody").await?;
    let replica = cluster.identity("replica").await?;
    for (identity, allowed) in [(&nobody, false), (&replica, true)] {
        let nodes = Api::<Node>::all(identity.client().await?);
        assert_eq!(
            nodes.delete("kwok-1", &Default::default()).await.is_ok(),
            allowed
        );
    }
    until("the deletion to be seen", || {
        history.deleted() == ["kwok-1"]
    })
    .await?;
    assert_eq!(history.of("kwok-1").len(), 5);
    until("both deletes to be logged", || {
        cluster.writes().is_ok_and(|w| w.len() == 2)
    })
    .await?;
    let writes = cluster.writes_to("kwok-1")?;
    let seen: Vec<_> = writes
        .iter()
        .map(|write| (&write.user, write.code))
        .collect();
    assert_eq!(seen, [(&nobody.user, 403), (&replica.user, 200)]);
    assert!(cluster.all_events().await?.is_empty());
    assert!(cluster.api_server().usage()?.peak_resident_bytes > 50 << 20);

    let uid = cluster.node("kwok-2").await?.uid();
    cluster.restart().await?;
    assert_eq!(cluster.node("kwok-2").await?.uid(), uid);
    cluster.delete("kwok-2").await?;
    history.wait_for_count(4, "any", |_| true).await
}

/// The victim of the next test. Alone, it shows that dropping a handle ends the process.
#[tokio::test]
async fn a_child_ends_with_its_handle() -> Result<()> {
    let mut command = Command::new("sleep");
    command.arg("200");
    let child = Process::spawn(command)?;
    let pid = child.pid();
    if std::env::var_os("BULKHEAD_LAB_LINGER").is_some() {
        eprintln!("child {pid} {}", child.log_path().display());
        tokio::time::sleep(PATIENCE).await;
    }
    assert!(is_alive(&pid.to_string()));
    drop(child);
    assert!(!is_alive(&pid.to_string()));
    Ok(())
}

#[tokio::test]
async fn children_and_files_go_even_if_the_lab_is_killed() -> Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(["a_child_ends_with_its_handle", "--nocapture"])
        .env("BULKHEAD_LAB_LINGER", "1");
    let lab = Process::spawn(command)?;
    let line = eventually("the child's ID", async || {
        let log = lab.log();
        anyhow::ensure!(log.ends_with("stderr\n"));
        Ok(log)
    })
    .await?;
    let [_, pid, log] = line.split_whitespace().collect::<Vec<_>>()[..] else {
        panic!("{line}")
    };
    assert!(is_alive(pid) && Path::new(log).exists());
    lab.signal(Signal::KILL)?;
    until("the child and its log to go", || {
        !is_alive(pid) && !Path::new(log).exists()
    })
    .await
}

fn is_alive(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[tokio::test]
async fn the_proxy_hangs_forgets_and_refuses() -> Result<()> {
    let echo = TcpListener::bind("127.0.0.1:0").await?;
    let proxy = Proxy::to(echo.local_addr()?).await?;
    tokio::spawn(async move {
        while let Ok((stream, _)) = echo.accept().await {
            let (mut from, mut to) = stream.into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from, &mut to).await });
        }
    });
    let silent = async |stream: &mut TcpStream| {
        timeout(Duration::from_millis(200), stream.read_u8())
            .await
            .is_err()
    };
    let mut first = TcpStream::connect(proxy.address()).await?;
    proxy.set(ProxyMode::Hang).await?;
    first.write_u8(1).await?;
    assert!(silent(&mut first).await);
    proxy.set(ProxyMode::Pass).await?;
    assert_eq!(first.read_u8().await?, 1);

    proxy.set(ProxyMode::Blackhole).await?;
    proxy.set(ProxyMode::Pass).await?;
    first.write_u8(2).await?;
    let mut second = TcpStream::connect(proxy.address()).await?;
    second.write_u8(3).await?;
    assert_eq!(second.read_u8().await?, 3);
    assert!(silent(&mut first).await);

    proxy.set(ProxyMode::Refuse).await?;
    assert!(second.read_u8().await.is_err());
    assert!(TcpStream::connect(proxy.address()).await.is_err());
    proxy.set(ProxyMode::Pass).await?;
    TcpStream::connect(proxy.address()).await?;
    Ok(())
}
