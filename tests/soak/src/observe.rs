//! Carries what the API server, the simulators and the processes show to the checker.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use bulkhead_lab::{TestNode, until};
use futures::StreamExt;
use kube::ResourceExt;
use kube::runtime::watcher::{self, Event, watcher};
use tokio::time::sleep;

use crate::checker::{FOREIGN_MARK, Seen};
use crate::cloud;
use crate::journal::journal;
use crate::stage::Stage;
use crate::workload::{create, persist};

const TICK: Duration = Duration::from_millis(250);
const TICKS_BETWEEN_LOOKS: u32 = 8;
const TICKS_BETWEEN_SUMMARIES: u32 = 240;

/// Returns only if the watch ends, which it should not.
pub(crate) async fn nodes(stage: &Stage) -> anyhow::Error {
    let mut events = watcher(stage.cluster.nodes(), watcher::Config::default()).boxed();
    let mut listed = HashSet::new();
    while let Some(event) = events.next().await {
        let now = stage.now();
        match event {
            Ok(Event::Apply(node)) => stage.checker().see_node(&node, Seen::Changed, now),
            Ok(Event::Delete(node)) => stage.checker().see_node(&node, Seen::Removed, now),
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(node)) => {
                listed.extend(node.uid());
                stage.checker().see_node(&node, Seen::Listed, now);
            }
            Ok(Event::InitDone) => stage.checker().see_listing_end(&listed, now),
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
    anyhow!("the checker's watch of Nodes ended")
}

/// Waits until the watch has shown all that happened so far, however far behind it is.
pub(crate) async fn catch_up(stage: &Stage) -> Result<()> {
    let name = "end-of-run";
    let last = TestNode::named(name).provider_id("kwok:end");
    create(
        &stage.cluster.nodes(),
        &last.annotation(FOREIGN_MARK, "true").into(),
    )
    .await?;
    until("the checker's watch to catch up", || {
        stage.checker().knows_node(name)
    })
    .await
}

/// Returns only to end the run early.
pub(crate) async fn cloud_and_services(stage: &Stage) {
    for tick in 1_u32.. {
        let due = Instant::now() + TICK;
        sleep(TICK).await;
        stage.checker().stalled(due.elapsed());
        if tick.is_multiple_of(TICKS_BETWEEN_LOOKS) {
            look(stage);
        }
        if tick.is_multiple_of(TICKS_BETWEEN_SUMMARIES) {
            let (busy, found) = (stage.unfinished_episodes().len(), stage.checker().summary());
            journal(format_args!("{busy} episodes under way; {found}"));
        }
        stage.checker().take_news().into_iter().for_each(journal);
        if stage.options.fail_fast && !stage.checker().violations().is_empty() {
            return;
        }
    }
}

pub(crate) fn look(stage: &Stage) {
    let mut checker = stage.checker();
    for account in &stage.accounts {
        for request in account.take_requests() {
            checker.see_request_in(account.scope, &cloud::request(&request, stage.began));
        }
        for table in Vec::from_iter(checker.tables(account.scope).foreign.keys().cloned()) {
            checker.see_table(&table, &cloud::routes(account, &table), stage.now());
        }
    }
    for replica in stage
        .replicas()
        .filter(|replica| !replica.is_expected_down())
    {
        if let Some(status) = replica.service.exit_status() {
            replica.expect_down(true);
            checker.crashed(
                replica.name,
                &format!("{status}\n{}", replica.service.log_tail()),
            );
        }
    }
    for replica in [&stage.controllers[1], &stage.providers[1]] {
        if let Ok(usage) = replica.service.usage() {
            checker.see_memory(replica.name, stage.now(), usage.resident_bytes);
        }
    }
}

/// A panic in a task leaves its process running.
pub(crate) fn panics(stage: &Stage) {
    for replica in stage.replicas() {
        if let Some(line) = replica.service.log_lines("panicked").first() {
            stage.checker().crashed(replica.name, line);
        }
    }
}

/// How the cluster and the cloud differ from what they should come to, read afresh.
pub(crate) async fn unsettled(stage: &Stage) -> Result<Vec<String>> {
    let api = stage.cluster.nodes();
    let nodes = persist(async || api.list(&Default::default()).await)
        .await?
        .items;
    let api = stage.cluster.services();
    let services = persist(async || api.list(&Default::default()).await)
        .await?
        .items;
    let instances = stage
        .accounts
        .iter()
        .flat_map(|account| account.instances());
    let instances = HashMap::from_iter(
        instances.map(|instance| (instance.id.clone(), cloud::instance_state(&instance))),
    );
    let (mut checker, mut routes) = (stage.checker(), HashMap::new());
    for account in &stage.accounts {
        let tables = checker.tables(account.scope).ours.iter();
        routes.extend(tables.map(|id| (id.clone(), cloud::routes(account, id))));
    }
    checker.see_services(&services);
    let mut faults = checker.unsettled(&nodes, &instances, |table| routes[table].clone());
    let balancers = stage.accounts[0].view(cloud::balancers);
    faults.extend(checker.unsettled_services(&services, &balancers));
    Ok(faults)
}
