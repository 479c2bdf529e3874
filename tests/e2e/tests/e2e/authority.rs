//! The provider sends nothing for a caller that is no longer sure to lead.

use std::time::Duration;

use anyhow::Result;
use bulkhead_client::{Client, Error};
use bulkhead_lab::ec2::{Ec2, Fault, Instance, Route};
use bulkhead_lab::{Launch, Service, until};
use bulkhead_proto::v1::{
    Authority, EnableForwardingRequest, RenewAuthorityRequest, SyncRoutesRequest,
    TagInstancesRequest, TerminateInstancesRequest, WriteResult,
};
use tonic::Code;

use crate::ask::Asker;

const LONG: Duration = Duration::from_secs(600);

async fn authority(client: &Client, term: &str, valid_for: Duration) -> Result<Authority> {
    let reading = client.renew_authority(RenewAuthorityRequest::default());
    Ok(Authority {
        term: term.to_owned(),
        since: reading.await?.clock,
        valid_for: Some(valid_for.try_into()?),
    })
}

async fn end(client: &Client, authority: &Authority) -> Result<()> {
    let request = RenewAuthorityRequest {
        authority: Some(authority.clone()),
        end: true,
        ..Default::default()
    };
    Ok(client.renew_authority(request).await.map(drop)?)
}

async fn remove_all_routes(client: &Client, authority: &Authority) -> Result<(), Error> {
    let request = SyncRoutesRequest {
        scope: vec!["10.244.0.0/16".into()],
        authority: Some(authority.clone()),
        ..SyncRoutesRequest::default()
    };
    let mut results = client.sync_routes(request).await?;
    while results.next().await?.is_some() {}
    Ok(())
}

fn code_of(results: Result<Vec<WriteResult>, Error>) -> Code {
    match results {
        Ok(results) => (results[0].error.as_ref()).map_or(Code::Ok, |error| error.code.into()),
        Err(error) => error.code(),
    }
}

async fn terminate(client: &Client, instance: &Instance, authority: &Authority) -> Code {
    let request = TerminateInstancesRequest {
        provider_ids: vec![instance.provider_id()],
        authority: Some(authority.clone()),
        ..TerminateInstancesRequest::default()
    };
    code_of((client.terminate_instances(request).await).map(|reply| reply.results))
}

async fn wait_for_queue(provider: &Service, action: &str, length: f64) -> Result<()> {
    let labels = [("action", action)];
    (provider.wait_for_metric("bulkhead_budget_waiting", &labels, length)).await
}

#[tokio::test]
async fn no_call_writes_under_an_ended_expired_or_foreign_authority() -> Result<()> {
    let ec2 = Ec2::start()?;
    ec2.add_route_table();
    let instance = ec2.launch();
    let Asker { service, client } = Asker::start(Launch::provider(&ec2)).await?;
    let foreign = authority(&client, "foreign", LONG).await?;
    service.restart().await?;
    let expired = authority(&client, "expired", Duration::ZERO).await?;
    let ended = authority(&client, "ended", LONG).await?;
    end(&client, &ended).await?;

    for (authority, reason) in [
        (foreign, "another provider"),
        (expired, "ran out"),
        (ended, "was ended"),
    ] {
        let refusal = remove_all_routes(&client, &authority).await.unwrap_err();
        assert!(refusal.to_string().contains(reason), "{refusal}");
        let tag = client.tag_instances(TagInstancesRequest {
            provider_ids: vec![instance.provider_id()],
            set_tags: [("a".into(), "1".into())].into(),
            authority: Some(authority.clone()),
            ..TagInstancesRequest::default()
        });
        let forward = client.enable_forwarding(EnableForwardingRequest {
            provider_ids: vec![instance.provider_id()],
            authority: Some(authority.clone()),
            dry_run: false,
        });
        let codes = [
            refusal.code(),
            code_of(tag.await.map(|reply| reply.results)),
            code_of(forward.await.map(|reply| reply.results)),
            terminate(&client, &instance, &authority).await,
        ];
        assert_eq!(codes, [Code::Aborted; 4], "{reason}");
    }
    assert_eq!(ec2.total_calls(), 0);

    let valid = authority(&client, "valid", LONG).await?;
    assert_eq!(terminate(&client, &instance, &valid).await, Code::Ok);
    Ok(())
}

#[tokio::test]
async fn a_frozen_provider_that_wakes_drops_its_queue() -> Result<()> {
    let ec2 = Ec2::start()?;
    let table = ec2.add_route_table();
    let dead = (0..40).map(|serial| Route::blackhole(format!("10.244.{serial}.0/24")));
    ec2.update_route_table(&table, |table| table.routes.extend(dead));
    // Two deletions at once, and the next four seconds later.
    let launch = Launch::provider(&ec2).arg("--cloud-limit=DeleteRoute=4/0.5");
    let Asker { service, client } = Asker::start(launch).await?;
    client.list_routes().await?;
    let leader = authority(&client, "leader", Duration::from_secs(4)).await?;

    let freeze = async {
        until("two deletions", || {
            service.log_lines("delete route").len() == 2
        })
        .await?;
        service.freeze()?;
        tokio::time::sleep(Duration::from_millis(4200)).await;
        service.thaw()
    };
    let (synced, thawed) = tokio::join!(remove_all_routes(&client, &leader), freeze);
    thawed?;
    assert_eq!(synced.unwrap_err().code(), Code::Aborted);
    assert_eq!(ec2.calls("DeleteRoute"), 2);
    Ok(())
}

#[tokio::test]
async fn the_end_of_a_term_drops_only_its_own_items_from_a_shared_batch() -> Result<()> {
    let ec2 = Ec2::start()?;
    let [first, dropped, kept] = [(); 3].map(|()| ec2.launch());
    let launch = (Launch::provider(&ec2).arg("--budget-file=budget"))
        .file("budget", "TerminateInstances = 1e-15");
    let Asker { service, client } = Asker::start(launch).await?;
    let old = authority(&client, "old", LONG).await?;
    let new = authority(&client, "new", LONG).await?;

    // The two calls gather behind one that hangs, and then wait for the budget together.
    ec2.inject(Fault::hang().on("TerminateInstances"));
    let sent = || until("the first request", || ec2.calls("TerminateInstances") == 1);
    let later = async |instance, authority| {
        sent().await?;
        anyhow::Ok(terminate(&client, instance, authority).await)
    };
    let meanwhile = async {
        sent().await?;
        tokio::time::sleep(Duration::from_millis(500)).await;
        ec2.clear_faults();
        wait_for_queue(&service, "TerminateInstances", 1.0).await?;
        end(&client, &old).await?;
        anyhow::Ok(std::fs::write(service.dir().join("budget"), "")?)
    };
    let (one, two, three, ended) = tokio::join!(
        terminate(&client, &first, &new),
        later(&dropped, &old),
        later(&kept, &new),
        meanwhile
    );
    ended?;
    assert_eq!([one, two?, three?], [Code::Ok, Code::Aborted, Code::Ok]);
    let requests = ec2.requests_for("TerminateInstances");
    let sent = Vec::from_iter(requests.iter().map(|one| one.list("InstanceId")));
    assert_eq!(sent, [[&first.id], [&kept.id]]);
    Ok(())
}
