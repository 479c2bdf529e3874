//! The cluster's tables, and what shares the account and the cluster without being ours.

use anyhow::{Context, Result};
use bulkhead_lab::ec2::{CLUSTER_TAG, Nlb, Route, SUBNET, Target, TargetGroup, VPC};
use bulkhead_lab::{Cluster, ServiceExt, TestNode, TestService, http_client};

use crate::account::Account;
use crate::checker::{Checker, FOREIGN_MARK, Tables};
use crate::cloud;

/// IPv6, since `node-ipam` refuses to run beside an IPv4 range.
pub(crate) const CLUSTER_CIDR: &str = "2001:db8::/48";
const OTHER_CLUSTER_TAG: &str = "kubernetes.io/cluster/other";

pub(crate) fn pod_cidr(slot: u16, serial: u16) -> String {
    format!("2001:db8:0:{:x}:{:x}::/80", slot + 1, serial + 1)
}

/// Every route made here must stay as it is. Each is a near miss of a route that is ours.
pub(crate) async fn build(ec2: &Account, cluster: &Cluster) -> Result<Tables> {
    let inside = |serial| pod_cidr(0xff00 + ec2.scope as u16, serial);
    let gateway = |id: &str| Target::Gateway(id.into());
    let appliance = ec2.launch_instance(|_| {});
    let neighbour = ec2.launch_instance(|instance| instance.move_to_cluster("other"));
    let ignored = ec2.launch_instance(|_| {});
    let routes = [
        Route::new("0.0.0.0/0", gateway("nat-00000000000000001")),
        Route::to_instance("::/0", &appliance),
        Route::to_instance("2001:db8::/32", &appliance),
        Route::to_instance("2001:db8:1::/64", &appliance),
        Route::blackhole("2001:db8:2::/64"),
        Route::new(inside(0), gateway("tgw-00000000000000001")),
        Route::to_instance(inside(2), &ignored),
    ];
    let ours = [(); 2].map(|()| ec2.add_table(|t| t.routes.extend(routes.clone())));
    ec2.update_route_table(&ours[0], |shared| {
        shared
            .tags
            .insert(OTHER_CLUSTER_TAG.into(), "shared".into());
        shared
            .routes
            .push(Route::to_instance(inside(1), &neighbour));
    });
    let others = [None, Some(OTHER_CLUSTER_TAG)].map(|tag| {
        ec2.add_table(|table| {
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
    let simulated = (0..6).filter(|_| ec2.scope == 0).map(TestNode::foreign);
    let nodes = simulated.chain([ignored]);
    let nodes = nodes.map(|node| node.annotation(FOREIGN_MARK, "true"));
    cluster.create_all(nodes).await?;

    let as_built = |id: &String| (id.clone(), cloud::routes(ec2, id));
    Ok(Tables {
        ours: ours.to_vec(),
        foreign: ours.iter().chain(&others).map(as_built).collect(),
    })
}

/// A Service of another class, whose NLB has the name and the tags that ours would give it, and
/// another cluster's Classic load balancer. Each has a backend that is no Node.
pub(crate) async fn add_foreign_balancers(
    ec2: &Account,
    cluster: &Cluster,
    checker: &mut Checker,
) -> Result<()> {
    let classed = TestService::nlb("classed").class("other.example/nlb");
    let service = cluster.create_service(classed).await?;
    let (nlb, group) = (
        service.load_balancer_name(),
        "k8s-default-classed-0123456789",
    );
    let classic = format!("a{:031x}", 1);
    let backend = ec2.launch_instance(|_| {}).id;
    let tags = |cluster_tag: &str| {
        format!(
            "Tags.member.1.Key={cluster_tag}&Tags.member.1.Value=owned&Tags.member.2.Key=\
             kubernetes.io/service-name&Tags.member.2.Value=default/classed"
        )
    };
    let (ours, theirs) = (tags(CLUSTER_TAG), tags(OTHER_CLUSTER_TAG));
    let client = http_client()?;
    let call = async |version: &str, action: &str, params: String| {
        let request = client
            .post(ec2.url())
            .header("authorization", "Credential=other");
        let request = request.body(format!("Version={version}&Action={action}&{params}"));
        request.send().await?.error_for_status().map(drop)
    };
    let (v1, v2, subnet) = (
        "2012-06-01",
        "2015-12-01",
        format!("Subnets.member.1={SUBNET}"),
    );

    let params = format!("Name={nlb}&Type=network&{subnet}&{ours}");
    call(v2, "CreateLoadBalancer", params).await?;
    let params = format!("Name={group}&Protocol=TCP&Port=30080&VpcId={VPC}&{ours}");
    call(v2, "CreateTargetGroup", params).await?;
    let nlb_arn = ec2.get::<Nlb>(&nlb).context("no NLB")?.arn;
    let group_arn = ec2.get::<TargetGroup>(group).context("no group")?.arn;
    let (to, action) = (
        format!("TargetGroupArn={group_arn}"),
        "DefaultActions.member.1",
    );
    let params = format!(
        "LoadBalancerArn={nlb_arn}&Protocol=TCP&Port=80&{action}.Type=forward&{action}.{to}"
    );
    call(v2, "CreateListener", params).await?;
    call(
        v2,
        "RegisterTargets",
        format!("{to}&Targets.member.1.Id={backend}"),
    )
    .await?;

    let (named, at) = (format!("LoadBalancerName={classic}"), "Listeners.member.1");
    let params = format!(
        "{named}&{at}.Protocol=tcp&{at}.LoadBalancerPort=80&{at}.InstancePort=30080&{subnet}&{theirs}"
    );
    call(v1, "CreateLoadBalancer", params).await?;
    let params = format!("{named}&Instances.member.1.InstanceId={backend}");
    call(v1, "RegisterInstancesWithLoadBalancer", params).await?;

    ec2.clear_requests();
    checker.add_foreign_service(&service, vec![nlb, group.into(), classic]);
    Ok(())
}
