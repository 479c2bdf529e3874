//! One program starts on the load balancers that it, or the other, left settled.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bulkhead_lab::AWS_ANNOTATION_PREFIX;
use futures::future::try_join_all;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{Pace, Site, samples};
use crate::bench::contestant::Contestant::{self, Ours, UpstreamDefault};
use crate::bench::contestant::Heat;
use crate::bench::lap::{self, Goal, Lap};
use crate::bench::report::{Figure, Target};
use crate::progress::step;

const NODES: usize = 3;
const WRITES: &str = "writes to the cloud";
const CHANGES: &str = "resources and Services changed";

pub async fn restart(heat: &Heat<'_>) -> Result<Vec<Figure>> {
    let lap = async |contestant: Contestant| {
        let mut site = Site::new(heat, NODES).await?;
        samples::build(&mut site, contestant).await?;
        site.slow_down();
        let changes = changes_by(&mut site, contestant, Pace::Default).await?;
        let mut lap = Lap::of_traffic(contestant, None, &site.ec2);
        lap.add(WRITES, site.ec2.writes() as f64);
        lap.add(CHANGES, changes as f64);
        anyhow::Ok(lap)
    };
    let laps = try_join_all(heat.line_up(&[Ours, UpstreamDefault]).into_iter().map(lap)).await?;
    let goals = [Goal::Value(WRITES, 0.0), Goal::Value(CHANGES, 0.0)];
    Ok(lap::figures(&laps, &goals))
}

/// Bulkhead takes over what upstream built, under upstream's IAM policy, and then deletes it.
pub async fn adopt(heat: &Heat<'_>) -> Result<Vec<Figure>> {
    let mut site = Site::new(heat, NODES).await?;
    samples::build(&mut site, UpstreamDefault).await?;
    // That policy does not cover this annotation, for either program. Its effect stays.
    site.stop().await?;
    let key = format!("{AWS_ANNOTATION_PREFIX}target-group-attributes");
    let patch = json!({ "metadata": { "annotations": { key: null } } });
    site.stage.cluster.patch_service("nlb-tuned", patch).await?;
    site.ec2.use_upstream_policy();
    let changes = changes_by(&mut site, Ours, Pace::Lifted).await?;
    let writes = site.ec2.writes();
    Ok(vec![
        none(WRITES, writes),
        none(CHANGES, changes),
        none(
            "left after deleting them",
            delete_all(&mut site, Ours).await?,
        ),
    ])
}

/// Upstream starts on what Bulkhead built, and on what it adopted and then edited.
pub async fn roll_back(heat: &Heat<'_>) -> Result<Vec<Figure>> {
    let go = async |builder: Contestant, what: &str| {
        let mut site = Site::new(heat, NODES).await?;
        samples::build(&mut site, builder).await?;
        if builder != Ours {
            site.stop().await?;
            samples::edit(&site).await?;
            let edits = state_changes(&mut site, Ours, Pace::Lifted).await?;
            ensure!(!edits.is_empty(), "the edits changed nothing");
        }
        let changes = changes_by(&mut site, UpstreamDefault, Pace::Lifted).await?;
        let left = delete_all(&mut site, UpstreamDefault).await?;
        Ok([
            none(
                &format!("upstream changed, of what Bulkhead {what}"),
                changes,
            ),
            none(&format!("left after it deleted what Bulkhead {what}"), left),
        ])
    };
    let (built, edited) = tokio::try_join!(go(Ours, "built"), go(UpstreamDefault, "edited"))?;
    Ok(built.into_iter().chain(edited).collect())
}

/// Writes the Nodes, the Services and the account as upstream leaves them.
pub async fn record(heat: &Heat<'_>, path: &Path) -> Result<()> {
    let mut site = Site::new(heat, NODES).await?;
    samples::build(&mut site, UpstreamDefault).await?;
    let mut services = site
        .stage
        .cluster
        .services()
        .list(&Default::default())
        .await?
        .items;
    services.retain(|service| service.name_any() != "kubernetes");
    for service in &mut services {
        let metadata = &mut service.metadata;
        (metadata.managed_fields, metadata.resource_version) = (None, None);
        metadata.creation_timestamp = None;
    }
    let nodes = site.instances.iter().map(super::node);
    let recording = json!({
        "cloud_config": format!("[Global]\n{}", site.config),
        "nodes": Vec::from_iter(nodes.map(k8s_openapi::api::core::v1::Node::from)),
        "services": services,
        "cloud": serde_json::from_str::<Value>(&site.ec2.save())?,
    });
    fs::write(path, format!("{recording:#}\n"))
        .with_context(|| format!("cannot write {}", path.display()))
}

fn none(name: &str, count: usize) -> Figure {
    Figure::count(name, count).target(Target::AtMost(0.0))
}

/// Prints each change, and returns how many there were.
async fn changes_by(site: &mut Site<'_>, contestant: Contestant, pace: Pace) -> Result<usize> {
    let changes = state_changes(site, contestant, pace).await?;
    for change in &changes {
        step(format!("{}: {change}", contestant.name()));
    }
    Ok(changes.len())
}

/// Runs the contestant. The account's log then holds its requests alone.
async fn state_changes(
    site: &mut Site<'_>,
    contestant: Contestant,
    pace: Pace,
) -> Result<Vec<String>> {
    site.stop().await?;
    site.ec2.clear_requests();
    let before = state(site).await?;
    site.run(contestant, pace).await?;
    let after = state(site).await?;
    let gone = before.iter().filter(|it| !after.contains(it));
    let new = after.iter().filter(|it| !before.contains(it));
    Ok((gone.map(|it| format!("was {it}")))
        .chain(new.map(|it| format!("is {it}")))
        .collect())
}

/// Every resource of the account, and each Service that has a load balancer.
async fn state(site: &Site<'_>) -> Result<Vec<Value>> {
    let account: serde_json::Map<String, Value> = serde_json::from_str(&site.ec2.save())?;
    let lists = account.values().filter_map(Value::as_array);
    let mut state = Vec::from_iter(lists.flatten().cloned());
    for service in &site.served {
        let mut service = site.stage.cluster.service(&service.name_any()).await?;
        service.metadata.managed_fields = None;
        state.push(json!(service));
    }
    Ok(state)
}

/// The Services are deleted while nobody runs, and the contestant finishes. Prints what it leaves
/// behind, and returns how much.
async fn delete_all(site: &mut Site<'_>, contestant: Contestant) -> Result<usize> {
    site.stop().await?;
    let mut names = Vec::from_iter(site.served.iter().map(ResourceExt::name_any));
    names.push("external".into());
    for name in &names {
        site.stage.cluster.delete_service(name).await?;
    }
    site.start(contestant, Pace::Lifted).await?;
    site.wait("the Services to go", async || {
        let mut left = site
            .stage
            .cluster
            .services()
            .list(&Default::default())
            .await?
            .items;
        left.retain(|service| names.contains(&service.name_any()));
        ensure!(left.is_empty(), "{} are left", left.len());
        Ok(())
    })
    .await?;
    let left = site.ec2.leftovers();
    for leftover in &left {
        step(format!("{} left {leftover}", contestant.name()));
    }
    Ok(left.len())
}
