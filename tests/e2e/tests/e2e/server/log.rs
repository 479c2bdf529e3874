//! A provider whose standard error is not read.

use std::{io::Read, os::fd::AsRawFd};

use anyhow::{Result, ensure};
use bulkhead_lab::{Launch, ec2::Ec2, eventually};
use bulkhead_proto::v1::{TagInstancesRequest, TerminateInstancesRequest};
use tokio::net::unix::pipe;

use crate::ask::{Asker, by_id, route};

/// A pipe with no room left, and a path by which a child can open it.
async fn full_pipe() -> Result<(pipe::Sender, pipe::Receiver, String)> {
    let (sender, receiver) = pipe::pipe()?;
    sender.writable().await?;
    while sender.try_write(&[b'\n'; 4096]).is_ok() {}
    let path = format!("/proc/{}/fd/{}", std::process::id(), sender.as_raw_fd());
    Ok((sender, receiver, path))
}

#[tokio::test]
async fn while_the_log_is_not_read_nothing_is_destroyed_and_the_rest_goes_on() -> Result<()> {
    let ec2 = Ec2::start()?;
    let table = ec2.add_route_table();
    let [doomed, other] = [ec2.launch(), ec2.launch()];
    let (sender, receiver, path) = full_pipe().await?;
    let asker = Asker::start(Launch::provider(&ec2).stderr_to(&path)).await?;
    let Asker { service, client } = &asker;

    // Each refusal to tag this one leaves a line.
    let foreign = ec2.launch_with(|instance| instance.move_to_cluster("other"));
    let tag = async |provider_ids| {
        let request = TagInstancesRequest {
            provider_ids,
            set_tags: [("team".to_owned(), "a".to_owned())].into(),
            ..TagInstancesRequest::default()
        };
        client.tag_instances(request).await
    };
    eventually("lines to be dropped", async || {
        tag(vec![foreign.provider_id(); 1000]).await?;
        let dropped = service
            .metrics()
            .await?
            .sum("bulkhead_log_lines_dropped_total", &[]);
        ensure!(dropped > 0.0);
        Ok(())
    })
    .await?;
    asker.found(by_id(doomed.provider_id())).await?;
    assert!(tag(vec![other.provider_id()]).await?.results[0].changed);
    let cidr = "10.244.1.0/24";
    asker
        .sync_routes(vec![route(cidr, &doomed.provider_id())])
        .await?;
    assert!(ec2.routes(&table).contains_key(cidr));

    let terminate = async || {
        let request = TerminateInstancesRequest {
            provider_ids: vec![doomed.provider_id()],
            ..TerminateInstancesRequest::default()
        };
        anyhow::Ok(client.terminate_instances(request).await?.results.remove(0))
    };
    for outcome in [
        format!("{:?}", terminate().await),
        format!(
            "{:?}",
            asker
                .sync_routes(vec![route(cidr, &other.provider_id())])
                .await
        ),
        format!("{:?}", asker.sync_routes(Vec::new()).await),
    ] {
        assert!(outcome.contains("standard error"), "{outcome}");
    }
    for action in ["TerminateInstances", "ReplaceRoute", "DeleteRoute"] {
        assert_eq!(ec2.calls(action), 0, "{action}");
    }

    let mut log = std::fs::File::from(receiver.into_blocking_fd()?);
    drop(sender);
    let reading = tokio::task::spawn_blocking(move || {
        let mut text = String::new();
        log.read_to_string(&mut text).map(|_| text)
    });
    eventually("a termination", async || {
        ensure!(terminate().await?.changed);
        Ok(())
    })
    .await?;
    assert!(service.terminate().await?.success());
    let log = reading.await??;
    let recorded = |line: &str| {
        line.contains("terminate") && line.contains(&doomed.id) && line.contains("done")
    };
    assert!(log.lines().any(recorded));
    assert!(log.contains("stopping"));
    Ok(())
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
