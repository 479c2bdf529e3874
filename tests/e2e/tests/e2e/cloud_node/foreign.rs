//! A Node that is Foreign by mistake is told of. Another cloud's is not.

use anyhow::Result;
use bulkhead_lab::{Lab, TestNode};

use crate::scene::{is_warning, says};

const UNUSABLE: &str = "bulkhead_unusable_provider_ids";
const ALL_FOREIGN: &str = "bulkhead_all_nodes_foreign";

#[tokio::test]
async fn an_unusable_provider_id_gets_an_event_a_log_line_and_a_metric() -> Result<()> {
    let lab = Lab::start().await?;
    let cluster = &lab.cluster;
    let tainted = |name: &str, id: &str| TestNode::named(name).provider_id(id).uninitialized();
    let elsewhere = "aws:///eu-west-1a/i-0123456789abcdef0";
    let running = TestNode::named("running").provider_id(elsewhere);
    (cluster.create_all([running, tainted("hybrid", "gce://project/zone/vm")])).await?;
    let provider = lab.provider().start().await?;
    let controller = lab.controller(&provider).start().await?;
    let line = controller.wait_for_log("every Node is foreign").await?;
    assert!(
        line.contains("WARN") && line.contains("cloud.region"),
        "{line}"
    );
    let (foreign, oversized) = ("ForeignProviderID", "OversizedProviderID");
    (controller.wait_for_metric(ALL_FOREIGN, &[("reason", foreign)], 1.0)).await?;

    let template = "aws:///us-east-1a/{{ ds.meta_data.instance_id }}";
    let padded = format!("aws:///us-east-1a{}i-0abc", "/".repeat(600));
    let cases = [
        (
            "region",
            elsewhere,
            foreign,
            "eu-west-1, but the provider serves us-east-1",
        ),
        ("template", template, foreign, "not expanded"),
        ("padded", &padded, oversized, "623 bytes"),
    ];
    (cluster.create_all(cases.map(|(name, id, ..)| tainted(name, id)))).await?;
    for (name, _, reason, cause) in cases {
        let event = cluster.wait_for_event(name, reason).await?;
        assert!(is_warning(&event, reason), "{event:?}");
        assert!(
            says(&event, cause) && says(&event, "--provider-id"),
            "{event:?}"
        );
    }
    controller.wait_for_log("providerID cannot be used").await?;
    (controller.wait_for_metric(UNUSABLE, &[("reason", foreign)], 2.0)).await?;
    (controller.wait_for_metric(UNUSABLE, &[("reason", oversized)], 1.0)).await?;

    cluster.create(TestNode::joining(&lab.ec2.launch())).await?;
    controller.wait_for_log("no longer all foreign").await?;
    controller.wait_for_metric(ALL_FOREIGN, &[], 0.0).await?;
    assert_eq!(controller.log_lines("every Node is foreign").len(), 1);
    assert_eq!(cluster.events("region").await?.len(), 1);
    for name in ["hybrid", "running"] {
        assert_eq!(cluster.events(name).await?, []);
    }
    Ok(())
}
