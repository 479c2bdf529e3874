//! `LoadBalancer()`, under the service controller of k8s.io/cloud-provider.

use anyhow::Result;
use bulkhead_lab::ec2::{Instance, Nlb};
use bulkhead_lab::{Lab, ServiceExt, TestService, until};
use serde_json::json;

use super::example;
use crate::load_balancers::{CLIENT, ids, join};

#[tokio::test]
async fn kubernetes_own_service_controller_makes_follows_and_removes_a_load_balancer() -> Result<()>
{
    let go = example("controllers").await?;
    let lab = Lab::start().await?;
    let (cluster, ec2) = (&lab.cluster, &lab.ec2);
    let mut instances = join(&lab, 2).await?;
    let provider = lab.provider().start().await?;
    let kubeconfig = cluster.controller().kubeconfig().display();
    let _go = go
        .arg(format!("--kubeconfig={kubeconfig}"))
        .arg(format!("--provider-endpoint={}", provider.endpoint()))
        .arg("--load-balancers")
        .spawn()?;

    let elsewhere = TestService::classic("elsewhere").aws("type", "external");
    cluster.create_service(elsewhere).await?;
    let web = cluster.create_service(TestService::nlb("web")).await?;
    let name = web.load_balancer_name();
    let hostname = cluster.wait_for_hostname("web").await?;
    assert_eq!(hostname, ec2.get::<Nlb>(&name).unwrap().dns_name);
    let reaches = |wanted: &[Instance]| {
        let reached = ec2.reach(&name, CLIENT, "TCP", 80).into_iter();
        reached.map(|(instance, _)| instance).eq(ids(wanted))
    };
    assert!(reaches(&instances));

    instances.extend(join(&lab, 1).await?);
    let label = json!({ "node.kubernetes.io/exclude-from-external-load-balancers": "true" });
    let excluded = instances.remove(0).private_dns_name;
    let patch = json!({ "metadata": { "labels": label } });
    cluster.patch(&excluded, patch).await?;
    until("the backends to follow", || reaches(&instances)).await?;
    let events = cluster.events("elsewhere").await?;
    assert!(
        events
            .iter()
            .all(|it| it.type_.as_deref() == Some("Normal")),
        "{events:?}"
    );
    assert_eq!(cluster.service("elsewhere").await?.hostname(), None);

    // That controller deletes only what it is told exists.
    ec2.remove::<Nlb>(&name);
    assert!(!ec2.leftovers().is_empty());
    for service in ["web", "elsewhere"] {
        cluster.delete_service(service).await?;
        cluster.wait_service_deleted(service).await?;
    }
    assert_eq!(ec2.leftovers(), [""; 0]);
    Ok(())
}
