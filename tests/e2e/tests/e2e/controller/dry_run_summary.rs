//! The report of `--dry-run --once` shows what was looked at, and fails on a wrong setting.

use anyhow::{Context, Result};
use bulkhead_lab::{
    Lab, Launch, Service, TestNode, binary,
    ec2::{CLUSTER_TAG, Fault, Instance, REGION, Route, VPC},
};
use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::routes::{cidr, node};

const ROUTES: &str = "--cluster-cidr=10.128.0.0/9";

fn once(lab: &Lab, provider: &Service) -> Launch {
    lab.controller(provider).args(["--dry-run", "--once"])
}

async fn report(launch: Launch) -> Result<(Option<i32>, Value)> {
    let output = launch.run().await?;
    let report = serde_json::from_str(&output.stdout).context(output.stderr)?;
    Ok((output.code, report))
}

fn first<'a>(list: &'a Value, key: &str, value: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|it| it[key] == value);
    found.unwrap_or_else(|| panic!("no {key} is {value} in {list:#}"))
}

#[tokio::test]
async fn a_wrong_setting_fails_the_dry_run_and_is_named() -> Result<()> {
    let lab = Lab::start().await?;
    let instances = lab.ec2.launch_many(3);
    let nodes = (0..3).map(|serial| node(&instances[serial], serial));
    lab.cluster.create_all(nodes).await?;
    let fails = async |provider: Launch, flag: &str, (setting, told): (&str, &str)| {
        let provider = provider.start().await?;
        let (code, report) = report(once(&lab, &provider).arg(flag)).await?;
        let problem = &report["problems"][0];
        assert!(
            (code, &report["complete"]) == (Some(1), &json!(false))
                && problem["setting"] == setting
                && problem.to_string().contains(told),
            "{setting}: {report:#}"
        );
        anyhow::Ok(report)
    };
    let report = fails(lab.provider(), ROUTES, ("route tables", CLUSTER_TAG)).await?;
    let route = first(&report["summary"]["duties"], "controller", "route");
    assert_eq!(
        (&route["state"], &route["unchecked"]),
        (&json!("blocked"), &json!(3))
    );

    lab.ec2.add_route_table();
    let with = |flag| lab.provider().arg(flag);
    let elsewhere = lab.provider().env("AWS_REGION", "us-west-2");
    let reports = try_join_all([
        fails(elsewhere, ROUTES, ("region", REGION)),
        fails(
            with("--cluster-id=prd"),
            ROUTES,
            ("--cluster-id", "tagged for lab"),
        ),
        fails(
            with("--vpc-id=vpc-0000000000000000f"),
            ROUTES,
            ("--vpc-id", VPC),
        ),
        fails(
            lab.provider(),
            "--cluster-cidr=10.245.0.0/16",
            ("--cluster-cidr", "10.128.0.0/24"),
        ),
    ])
    .await?;
    assert_eq!(reports[0]["summary"]["classes"]["foreign"], 3);

    lab.ec2.deny("CreateRoute");
    fails(lab.provider(), ROUTES, ("policy", "ec2:CreateRoute")).await?;
    let denied = Fault::error(403, "UnauthorizedOperation", "denied");
    lab.ec2.inject(denied.on("DescribeRouteTables"));
    fails(
        lab.provider(),
        ROUTES,
        ("route tables", "UnauthorizedOperation"),
    )
    .await?;
    assert_eq!((lab.ec2.writes(), lab.cluster.writes()?.len()), (0, 0));
    Ok(())
}

#[tokio::test]
async fn a_report_counts_what_was_checked_and_gives_each_change_its_reason() -> Result<()> {
    let lab = Lab::start().await?;
    let [plain, bare, leftover] = [(); 3].map(|()| lab.ec2.launch());
    let untagged = lab.ec2.launch_with(|it| it.tags.clear());
    let name = |instance: &Instance| instance.private_dns_name.clone();
    let nodes = [
        node(&plain, 0),
        node(&untagged, 1),
        TestNode::joined(&bare),
        TestNode::foreign(0),
    ];
    lab.cluster.create_all(nodes).await?;
    let stale = Route::to_instance(cidr(9), &leftover);
    let table = lab.ec2.add_route_table_with(|it| it.routes.push(stale));
    let provider = lab.provider().start().await?;
    let flags = [ROUTES, "--controllers=*,tagging", "--tags=team=a"];

    let (code, report) = report(once(&lab, &provider).args(flags)).await?;
    assert_eq!((code, &report["problems"]), (Some(4), &json!([])));
    let classes = json!({"ours": 3, "joining": 0, "unclaimed": 0, "foreign": 1});
    assert_eq!(report["summary"]["classes"], classes);
    let duty = |name| first(&report["summary"]["duties"], "controller", name);
    assert_eq!(duty("node-ipam")["state"], "off");
    assert_eq!(
        (&duty("cloud-node")["checked"], &duty("route")["checked"]),
        (&json!(3), &json!(2))
    );
    let unrouted = first(
        &duty("route")["unchecked_because"],
        "reason",
        "it has no pod CIDR",
    );
    assert_eq!(unrouted["nodes"], json!([name(&bare)]));
    for reason in ["InstanceNotTagged", "TaggingFailed"] {
        assert_eq!(
            first(&report["warnings"], "reason", reason)["node"],
            name(&untagged)
        );
    }

    let changes = &report["changes"];
    let deletion = json!({
        "impact": "deletion",
        "target": cidr(9),
        "controller": "route",
        "change": format!("delete the route to {} in {table}", cidr(9)),
        "kind": "route",
        "name": cidr(9),
        "node": null,
        "reason": format!(
            "it is inside --cluster-cidr, and is the pod CIDR of no Node whose instance is alive; \
             it leads to {}",
            leftover.id
        ),
    });
    assert_eq!(changes[0], deletion);
    let tags = first(changes, "target", &plain.provider_id());
    assert_eq!(
        [&tags["kind"], &tags["name"], &tags["node"]],
        ["instance", &plain.id, &name(&plain)]
    );
    for change in changes.as_array().unwrap() {
        assert!(change["reason"].as_str().unwrap().len() > 10, "{change}");
    }

    let asked = once(&lab, &provider).args(flags).arg("--output=table");
    let text = asked.run().await?.stdout;
    println!("{text}");
    let words = Vec::from_iter(text.split_whitespace()).join(" ");
    for part in [
        "Nodes: 4 (3 ours, 0 joining, 0 unclaimed, 1 foreign)",
        "route on 2 2",
        &format!("deletion route route/{}", cidr(9)),
    ] {
        assert!(words.contains(part), "{text}");
    }

    // `script` gives it a terminal.
    let command = format!(
        "'{}' --dry-run --once '--kubeconfig={}' '--provider-endpoint={}'",
        binary("controller-svc")?.display(),
        lab.cluster.controller().kubeconfig().display(),
        provider.endpoint()
    );
    let terminal = Launch::bare("/usr/bin/script").args(["-qec", &command, "/dev/null"]);
    let output = terminal.run().await?;
    assert!(output.stdout.contains("Nodes: 4 (3 ours"), "{output:?}");
    Ok(())
}
