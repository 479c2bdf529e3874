//! A provider whose standard error is not read.

use std::os::fd::AsRawFd;

use anyhow::Result;
use bulkhead_lab::{Launch, ec2::Ec2};
use tokio::net::unix::pipe;

/// A pipe with no room left, and a path by which a child can open it.
async fn full_pipe() -> Result<(pipe::Sender, pipe::Receiver, String)> {
    let (sender, receiver) = pipe::pipe()?;
    sender.writable().await?;
    while sender.try_write(&[b'\n'; 4096]).is_ok() {}
    let path = format!("/proc/{}/fd/{}", std::process::id(), sender.as_raw_fd());
    Ok((sender, receiver, path))
}

#[tokio::test]
async fn an_unread_log_does_not_hold_up_an_exit() -> Result<()> {
    let ec2 = Ec2::start()?;
    let (_sender, _receiver, path) = full_pipe().await?;
    let launch = Launch::provider(&ec2).stderr_to(&path);
    let stopped = async { launch.clone().start().await?.terminate().await };
    let failed = launch.clone().arg("--budget-file={dir}").run();
    let (stopped, failed) = tokio::try_join!(stopped, failed)?;
    assert_eq!((stopped.code(), failed.code), (Some(0), Some(1)));
    Ok(())
}
