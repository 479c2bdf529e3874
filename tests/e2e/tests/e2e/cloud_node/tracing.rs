//! One trace from the Node's event to EC2 and back.

use anyhow::Result;
use bulkhead_lab::{Jaeger, Lab, Launch, Port, TestNode};

const CONTROLLER: &str = "controller-svc";
const PROVIDER: &str = "provider-svc";

#[tokio::test]
async fn jaeger_shows_a_join_across_both_services_and_no_collector_goes_unnoticed() -> Result<()> {
    let (lab, jaeger) = (Lab::start().await?, Jaeger::start().await?);
    let provider = lab
        .provider()
        .arg("--refresh-interval=1h")
        .traced(&jaeger)
        .start()
        .await?;
    let controller = lab.controller(&provider).traced(&jaeger).start().await?;
    provider
        .wait_for_metric("bulkhead_inventory_listings_total", &[], 1.0)
        .await?;
    let name = join(&lab).await?;

    let spans = [
        (CONTROLLER, "cloud-node"),
        (CONTROLLER, "GetInstance"),
        (PROVIDER, "GetInstance"),
        (PROVIDER, "inventory.read"),
        (PROVIDER, "budget.wait"),
        (PROVIDER, "DescribeInstances"),
        (CONTROLLER, "node_status_patch"),
        (CONTROLLER, "node_patch"),
    ];
    let whole = |trace: &bulkhead_lab::Trace| {
        let ec2 = trace.span(PROVIDER, "DescribeInstances");
        spans.iter().all(|(service, name)| trace.has(service, name))
            && ec2.is_some_and(|ec2| trace.ancestors(ec2).any(|span| span.name == "cloud-node"))
    };
    let trace = jaeger
        .wait_for_trace(CONTROLLER, &[("node", &name)], whole)
        .await?;
    println!("{}", trace.outline());
    let root = trace.span(CONTROLLER, "cloud-node").unwrap();
    assert_eq!(
        (&root.parent_id, &*root.tags["controller"]),
        (&None, "cloud-node")
    );
    drop((controller, provider));

    let nobody = Port::reserve()?;
    let untraced = |launch: Launch| {
        let launch = launch.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{nobody}"));
        launch.env("OTEL_BSP_SCHEDULE_DELAY", "10").start()
    };
    let provider = untraced(lab.provider()).await?;
    let controller = untraced(lab.controller(&provider)).await?;
    join(&lab).await?;
    for service in [controller, provider] {
        assert!(service.terminate().await?.success());
        let log = service.log();
        assert!(!log.contains("WARN") && !log.contains("ERROR"), "{log}");
    }
    Ok(())
}

async fn join(lab: &Lab) -> Result<String> {
    let instance = lab.ec2.launch();
    lab.cluster.create(TestNode::joining(&instance)).await?;
    lab.cluster.wait_joined(&instance.private_dns_name).await?;
    Ok(instance.private_dns_name)
}
