//! Bulkhead starts on what upstream built, under upstream's IAM policy.

mod recording;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use bulkhead_lab::ec2::{Classic, NODE_GROUP, Nlb, Request, Rule, SecurityGroup};
use bulkhead_lab::{Lab, Launch, Service, ServiceExt, TestNode, eventually, until};
use kube::ResourceExt;

use super::cloud_writes;
use recording::Restored;

const SERVED: usize = 14;
/// The Services with settings that do nothing, and what their Warnings must name.
const WARNED: [(&str, &[&str]); 4] = [
    ("classic-own-group", &["SourceRanges"]),
    (
        "nlb-dead",
        &["proxy-protocol", "idle-timeout", "-name", "scheme"],
    ),
    ("nlb-late", &["internal", "subnets"]),
    // Upstream's policy does not cover its target-group-attributes, so it alone is not ready.
    ("nlb-tuned", &["DescribeTargetGroupAttributes"]),
];

struct Adopted {
    lab: Lab,
    recorded: Restored,
    /// The account, before the provider started.
    before: String,
    provider: Service,
}

impl Adopted {
    async fn start() -> Result<Self> {
        let lab = Lab::start().await?;
        let recorded = recording::restore(&lab).await?;
        lab.ec2.use_upstream_policy();
        lab.ec2.configure(|settings| settings.throttling = false);
        let before = lab.ec2.save();
        let provider = lab.provider().with_elb_buckets_lifted();
        let provider = provider
            .cloud_config(&*recorded.cloud_config)
            .start()
            .await?;
        Ok(Self {
            lab,
            recorded,
            before,
            provider,
        })
    }

    fn controller(&self) -> Launch {
        (self.lab.controller(&self.provider)).arg("--controllers=service")
    }
}

async fn wait_until_ready(controller: &Service, count: usize) -> Result<()> {
    eventually("the load balancers to be ready", async || {
        let metrics = controller.metrics().await?;
        let ready = metrics.sum("bulkhead_load_balancers", &[("state", "ready")]);
        ensure!(ready == count as f64, "{ready} are");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn nothing_is_written_and_ignored_settings_get_a_warning() -> Result<()> {
    let adopted = Adopted::start().await?;
    let Lab { cluster, ec2 } = &adopted.lab;
    let controller = adopted.controller().arg("--service-check-period=2s");
    let controller = controller.start().await?;
    wait_until_ready(&controller, SERVED - 1).await?;
    let classics = ec2.all::<Classic>().into_iter().map(|it| it.name);
    let names = Vec::from_iter(classics.chain(ec2.all::<Nlb>().into_iter().map(|it| it.name)));
    assert_eq!(names.len(), SERVED);
    // The third reading shows that the check for drift before it has ended.
    until("three readings of each load balancer", || {
        names
            .iter()
            .all(|name| ec2.count(|it| reads_parts_of(it, name)) >= 3)
    })
    .await?;

    assert_eq!(cloud_writes(ec2), [""; 0]);
    assert_eq!(ec2.save(), adopted.before);
    let mut writes = cluster.writes()?;
    writes.retain(|write| write.resource != "events");
    assert!(writes.is_empty(), "{writes:?}");

    for service in &adopted.recorded.services {
        let name = service.name_any();
        let ignored = WARNED.iter().find(|(other, _)| *other == name);
        let ignored = ignored.map_or(&[][..], |(_, settings)| settings);
        eventually(&format!("the Warnings of {name}"), async || {
            let warnings = cluster.warnings(&name).await?;
            let is_named = |setting: &&str| warnings.iter().any(|it| it.contains(setting));
            ensure!(ignored.iter().all(is_named), "{warnings:?}");
            ensure!(warnings.is_empty() == ignored.is_empty(), "{warnings:?}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

fn reads_parts_of(request: &Request, name: &str) -> bool {
    let actions = [
        "elb:DescribeLoadBalancerAttributes",
        "elbv2:DescribeListeners",
    ];
    actions.contains(&&*request.action) && request.mentions(name)
}

#[tokio::test]
async fn a_new_node_costs_only_registrations_and_deleting_spares_what_was_made_by_hand()
-> Result<()> {
    let adopted = Adopted::start().await?;
    let (Lab { cluster, ec2 }, services) = (&adopted.lab, &adopted.recorded.services);
    ec2.allow("elbv2:DescribeTargetGroupAttributes");
    let dry_run = adopted.controller().args(["--dry-run", "--once"]);
    dry_run.run().await?.success()?;
    let controller = adopted.controller().start().await?;
    wait_until_ready(&controller, SERVED).await?;

    let zone = "us-east-1a";
    let new = ec2.launch_with(|instance| instance.zone = zone.into());
    let node = TestNode::joined(&new).label("topology.kubernetes.io/zone", zone);
    cluster.create(node).await?;
    until("the Node to be a backend of each", || {
        let backends = services
            .iter()
            .map(|it| ec2.backends(&it.load_balancer_name()));
        backends.filter(|ids| ids.contains(&new.id)).count() == SERVED
    })
    .await?;
    assert_eq!(
        Vec::from_iter(BTreeSet::from_iter(cloud_writes(ec2))),
        [
            "elb:RegisterInstancesWithLoadBalancer",
            "elbv2:RegisterTargets"
        ]
    );

    for service in services {
        cluster.delete_service(&service.name_any()).await?;
    }
    for service in services {
        cluster.wait_service_deleted(&service.name_any()).await?;
    }
    assert_eq!(ec2.leftovers(), [""; 0]);
    let groups = ec2.all::<SecurityGroup>();
    assert_eq!(
        BTreeSet::from_iter(groups.iter().map(|it| &*it.name)),
        ["company-extra", "company-web", "nodes"].into()
    );
    let of_nodes = groups.iter().filter(|group| group.id == NODE_GROUP);
    assert_eq!(
        Vec::from_iter(of_nodes.flat_map(|group| group.ingress.keys())),
        [&Rule::all(NODE_GROUP), &Rule::tcp(22, "192.0.2.0/24")]
    );
    Ok(())
}
