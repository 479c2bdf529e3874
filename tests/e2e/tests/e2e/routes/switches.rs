//! Clusters that want no routes, or have not said, or have no table.

use bulkhead_lab::{Lab, ec2::CLUSTER_TAG};

use super::*;

const SWITCH: &str = "--configure-cloud-routes";

async fn wait_for_passes(controller: &Service, name: &str, count: f64) -> Result<()> {
    bulkhead_lab::eventually("passes", async || {
        let metrics = controller.metrics().await?;
        let passes = metrics.sum("bulkhead_reconciles_total", &[("controller", name)]);
        anyhow::ensure!(passes >= count, "there were {passes}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_switch_a_cni_a_missing_table_and_a_dry_run_each_keep_routes_off() -> Result<()> {
    let Lab { cluster, ec2 } = &Lab::start().await?;
    let [plain, overlay] = [(); 2].map(|()| ec2.launch());
    let already = ec2.launch_with(|one| one.interfaces[0].source_dest_check = false);
    let nodes = [
        node(&plain, 0),
        node(&overlay, 1),
        TestNode::joined(&already),
    ];
    cluster.create_all(nodes).await?;
    let provider = Launch::provider(ec2).start().await?;
    let launch = || with_routes(Launch::controller(cluster, &provider));

    let off = launch().arg(format!("{SWITCH}=false"));
    let controller = off
        .clone()
        .arg("--node-monitor-period=200ms")
        .start()
        .await?;
    wait_for_passes(&controller, "cloud-node-lifecycle", 5.0).await?;
    for log in [controller.log(), provider.log()] {
        assert!(!log.to_lowercase().contains("route"), "{log}");
    }
    assert_eq!(ec2.count(|one| one.action.contains("Route")), 0);
    drop(controller);

    let controller = launch().start().await?;
    passes(ec2, 4).await?;
    let warnings = controller.log_lines("WARN");
    let says_how = |line: &String| line.contains(CLUSTER_TAG) && line.contains(SWITCH);
    assert!(
        matches!(&*warnings, [only] if says_how(only)),
        "{warnings:?}"
    );
    drop(controller);

    let table = ec2.add_route_table();
    seed(ec2, &table, [Route::blackhole(cidr(9))]);
    let report = launch().args(["--dry-run", "--once"]).run().await?.stdout;
    for change in [
        format!("create the route to {}", cidr(0)),
        format!("delete the route to {}", cidr(9)),
    ] {
        assert!(report.contains(&change), "{report}");
    }

    let name = &overlay.private_dns_name;
    cluster
        .set_condition(name, "NetworkUnavailable", "False", "FlannelIsUp")
        .await?;
    let reads = ec2.calls("DescribeRouteTables");
    let controller = launch().start().await?;
    wait_for_passes(&controller, "route", 4.0).await?;
    assert_eq!(controller.log_lines(SWITCH).len(), 1);
    assert_eq!(ec2.writes(), 0);
    drop(controller);

    let controller = off.arg("--disable-source-dest-check").start().await?;
    until("the checks are off", || {
        forwards(ec2, &plain) && forwards(ec2, &overlay)
    })
    .await?;
    wait_for_passes(&controller, "route", 4.0).await?;
    assert_eq!((ec2.writes(), ec2.calls("DescribeRouteTables")), (2, reads));
    assert_eq!(network(&cluster.node(&plain.private_dns_name).await?), None);
    Ok(())
}
