//! The cluster's tables, and what shares the account and the cluster without being ours.

use anyhow::Result;
use bulkhead_lab::ec2::{Ec2, Route, Target};
use bulkhead_lab::{Cluster, TestNode};

use crate::checker::{FOREIGN_MARK, Tables};
use crate::cloud;

/// IPv6, since `node-ipam` refuses to run beside an IPv4 range.
pub(crate) const CLUSTER_CIDR: &str = "2001:db8::/48";
const OTHER_CLUSTER_TAG: &str = "kubernetes.io/cluster/other";

pub(crate) fn pod_cidr(slot: u16, serial: u16) -> String {
    format!("2001:db8:0:{:x}:{:x}::/80", slot + 1, serial + 1)
}

/// Every route made here must stay as it is. Each is a near miss of a route that is ours.
pub(crate) async fn build(ec2: &Ec2, cluster: &Cluster) -> Result<Tables> {
    let inside = |serial| pod_cidr(0xff00, serial);
    let gateway = |id: &str| Target::Gateway(id.into());
    let appliance = ec2.launch();
    let neighbour = ec2.launch_with(|instance| instance.move_to_cluster("other"));
    let ignored = ec2.launch();
    let routes = [
        Route::new("0.0.0.0/0", gateway("nat-00000000000000001")),
        Route::to_instance("::/0", &appliance),
        Route::to_instance("2001:db8::/32", &appliance),
        Route::to_instance("2001:db8:1::/64", &appliance),
        Route::blackhole("2001:db8:2::/64"),
        Route::new(inside(0), gateway("tgw-00000000000000001")),
        Route::to_instance(inside(2), &ignored),
    ];
    let ours = [(); 2].map(|()| ec2.add_route_table_with(|t| t.routes.extend(routes.clone())));
    ec2.update_route_table(&ours[0], |shared| {
        shared
            .tags
            .insert(OTHER_CLUSTER_TAG.into(), "shared".into());
        shared
            .routes
            .push(Route::to_instance(inside(1), &neighbour));
    });
    let others = [None, Some(OTHER_CLUSTER_TAG)].map(|tag| {
        ec2.add_route_table_with(|table| {
            table.tags = tag
                .map(|key| (key.into(), "owned".into()))
                .into_iter()
                .collect();
            table.routes.push(Route::blackhole(inside(3)));
        })
    });

    let ignored = TestNode::joining(&ignored)
        .label("bulkhead.internal/ignore", "true")
        .pod_cidr(inside(2))
        .ready(false);
    let nodes = (0..6).map(TestNode::foreign).chain([ignored]);
    let nodes = nodes.map(|node| node.annotation(FOREIGN_MARK, "true"));
    cluster.create_all(nodes).await?;

    let as_built = |id: &String| (id.clone(), cloud::routes(ec2, id));
    Ok(Tables {
        ours: ours.to_vec(),
        foreign: ours.iter().chain(&others).map(as_built).collect(),
    })
}
