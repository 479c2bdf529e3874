//! One leader at a time, on upstream's Lease.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bulkhead_lab::{Lab, Launch, Service, TestNode, stays, until};
use k8s_openapi::api::{
    coordination::v1::{Lease, LeaseSpec},
    rbac::v1::{ClusterRole, ClusterRoleBinding},
};
use kube::{Api, api::Patch};
use serde_json::{Value, from_value, json};

use super::{kubeconfig_via, register};

pub const LEASE: &str = "cloud-controller-manager";
const LEADER: &str = "bulkhead_leader";
pub const SHORT_LEASE: [&str; 3] = [
    "--leader-elect-lease-duration=6s",
    "--leader-elect-renew-deadline=4s",
    "--leader-elect-retry-period=500ms",
];

pub fn candidate(lab: &Lab, provider: &Service) -> Launch {
    lab.controller(provider).without("--leader-elect")
}

fn leases(lab: &Lab) -> Api<Lease> {
    Api::namespaced(lab.cluster.client(), "kube-system")
}

async fn lease(lab: &Lab) -> Result<LeaseSpec> {
    Ok(leases(lab).get(LEASE).await?.spec.unwrap_or_default())
}

pub async fn leads(controller: &Service) -> Result<()> {
    controller.wait_for_metric(LEADER, &[], 1.0).await
}

pub async fn start_standby(launch: Launch) -> Result<Service> {
    let standby = launch.start().await?;
    standby.wait_for_log("standing by").await?;
    standby.wait_until_ready().await?;
    Ok(standby)
}

#[tokio::test]
async fn a_standby_takes_over_on_sigterm_a_crash_or_a_lost_provider() -> Result<()> {
    let lab = Lab::start().await?;
    let (provider, doomed) = (lab.provider().start().await?, lab.provider().start().await?);
    // Such a Lease can change hands in this test's time only by being released.
    let unending = "--leader-elect-lease-duration=1h";
    let first = candidate(&lab, &doomed).args([unending, "--leader-elect-provider-grace=1s"]);
    let first = first.start().await?;
    leads(&first).await?;
    let second = start_standby(candidate(&lab, &provider).arg(unending)).await?;

    doomed.kill();
    leads(&second).await?;
    first.wait_for_metric(LEADER, &[], 0.0).await?;
    first.terminate().await?;

    let third = start_standby(candidate(&lab, &provider)).await?;
    let hidden = lab.ec2.launch_with(|it| it.hidden = true);
    lab.cluster.create(TestNode::joining(&hidden)).await?;
    third
        .wait_for_metric("bulkhead_nodes", &[("class", "ours")], 1.0)
        .await?;
    let (oldest, labels) = (
        "bulkhead_oldest_tainted_node_age_seconds",
        [("class", "ours"), ("reason", "Standby")],
    );
    assert!(third.metrics().await?.get(oldest, &labels).is_some());

    let signalled = Instant::now();
    assert!(second.terminate().await?.success());
    leads(&third).await?;
    println!("a standby led {:?} after SIGTERM", signalled.elapsed());

    let fourth = start_standby(candidate(&lab, &provider)).await?;
    third.kill();
    let crashed = Instant::now();
    let last = lease(&lab).await?;
    let name = register(&lab, |node| node).await?;
    leads(&fourth).await?;
    println!("a standby led {:?} after a crash", crashed.elapsed());
    lab.cluster.wait_joined(&name).await?;
    let taken = lease(&lab).await?;
    let waited = taken
        .acquire_time
        .unwrap()
        .0
        .duration_since(last.renew_time.unwrap().0);
    assert!(waited.as_secs() >= 15, "it waited only {waited:?}");
    assert_eq!(taken.lease_transitions, Some(3));
    Ok(())
}

/// The first leader can go on writing Nodes: only its right to the Lease is taken away.
#[tokio::test]
async fn a_leader_that_cannot_renew_stops_before_the_standby_starts() -> Result<()> {
    let lab = Lab::start().await?;
    let provider = lab.provider().start().await?;
    let account = lab.cluster.service_account("default", "first").await?;
    let (core, all) = (json!([""]), json!(["*"]));
    let rights = |groups: &Value| json!([{"apiGroups": groups, "resources": all, "verbs": all}]);
    let role: ClusterRole =
        from_value(json!({"metadata": {"name": "first"}, "rules": rights(&all)}))?;
    let binding: ClusterRoleBinding = from_value(json!({
        "metadata": {"name": "first"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "first"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "first"}],
    }))?;
    let roles = Api::all(lab.cluster.client());
    roles.create(&Default::default(), &role).await?;
    Api::all(lab.cluster.client())
        .create(&Default::default(), &binding)
        .await?;

    // At five writes a second, there is work left for both.
    let slow = || {
        candidate(&lab, &provider)
            .args(SHORT_LEASE)
            .args(["--kube-api-qps=5", "--kube-api-burst=1"])
    };
    let first = slow()
        .arg(kubeconfig_via(&account, lab.cluster.address())?)
        .start()
        .await?;
    leads(&first).await?;
    let second = start_standby(slow()).await?;
    lab.cluster
        .create_all(lab.ec2.launch_many(300).iter().map(TestNode::joining))
        .await?;
    let writers = || -> Vec<String> {
        let writes = lab.cluster.writes().unwrap().into_iter();
        let to_nodes = writes.filter(|write| write.resource.starts_with("nodes"));
        to_nodes.map(|write| write.user).collect()
    };
    until("the first write", || !writers().is_empty()).await?;

    let no_leases = Patch::Merge(json!({"rules": rights(&core)}));
    roles
        .patch("first", &Default::default(), &no_leases)
        .await?;
    let standby = &lab.cluster.controller().user;
    until("ten writes by the standby", || {
        writers().iter().filter(|user| *user == standby).count() >= 10
    })
    .await?;
    let mut turns = writers();
    turns.dedup();
    assert_eq!(turns, [&*account.user, standby]);

    // It stands by instead of exiting, and can lead again.
    first.wait_for_log("lost the Lease").await?;
    roles
        .patch(
            "first",
            &Default::default(),
            &Patch::Merge(json!({"rules": rights(&all)})),
        )
        .await?;
    second.terminate().await?;
    leads(&first).await
}

#[tokio::test]
async fn upstreams_lease_is_respected_and_ours_is_kept_while_five_thousand_nodes_queue()
-> Result<()> {
    let lab = Lab::start().await?;
    let upstream = |renewed: u32| {
        let spec = json!({
            "holderIdentity": "upstream",
            "leaseDurationSeconds": 3600,
            "renewTime": format!("2001-01-01T00:00:{renewed:02}.000000Z"),
        });
        json!({"metadata": {"name": LEASE}, "spec": spec})
    };
    leases(&lab)
        .create(&Default::default(), &from_value(upstream(0))?)
        .await?;
    let provider = lab.provider().start().await?;
    let controller = start_standby(candidate(&lab, &provider)).await?;
    let instances = lab.ec2.launch_many(5000);
    lab.cluster
        .create_all(instances.iter().map(TestNode::joining))
        .await?;
    assert!(lab.cluster.writes()?.is_empty());

    let released = Patch::Merge(json!({"spec": {"holderIdentity": ""}}));
    leases(&lab)
        .patch(LEASE, &Default::default(), &released)
        .await?;
    leads(&controller).await?;
    stays(
        Duration::from_secs(12),
        "leading, past the renew deadline",
        async || {
            ensure!(controller.metrics().await?.sum(LEADER, &[]) == 1.0);
            Ok(())
        },
    )
    .await?;
    let metrics = controller.metrics().await?;
    println!(
        "{} joined meanwhile",
        metrics.sum("bulkhead_nodes_initialized_total", &[])
    );
    assert!(metrics.sum("bulkhead_nodes_initialized_total", &[]) > 0.0);
    assert_eq!(controller.log_lines("acquired the Lease").len(), 1);

    leases(&lab)
        .patch(LEASE, &Default::default(), &Patch::Merge(upstream(1)))
        .await?;
    controller
        .wait_for_log("another process has taken it")
        .await?;
    controller.wait_for_metric(LEADER, &[], 0.0).await
}
