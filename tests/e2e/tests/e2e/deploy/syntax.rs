//! Helm accepts a budget, a share or a pod range exactly if the service does.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use bulkhead_ec2_sim::Ec2;
use bulkhead_lab::{Launch, oci::Oci};
use serde_json::{Value, json};

use super::{deploy_path, helm};

/// Each input, and a part of both refusals, or `OK`.
type Table<'a> = &'a [(&'a str, &'a str)];
const OK: &str = "";

const SHARES: Table = &[
    ("0.1", OK),
    (" 1 / 30 ", OK),
    ("100 %", OK),
    ("+.5E-1", OK),
    ("1.", OK),
    ("1/1e20", OK),
    ("", "not a share"),
    ("0", "not a share"),
    ("1.5", "not a share"),
    ("-0.5", "not a share"),
    ("0,5", "not a share"),
    ("0.1.2", "not a share"),
    ("101%", "not a share"),
    ("3/2", "not a share"),
    ("1/0", "not a share"),
    ("1/2/3", "not a share"),
    ("1/2%", "not a share"),
    ("1/inf", "not a share"),
    ("1/1e999", "not a share"),
    ("1e-310", "not a share"),
    ("1e-300/1e300", "not a share"),
];

const BUDGETS: Table = &[
    (
        "read-share = 0.05\nwrite-share = 10%\nCreateRoute = 1/50   # one action\n",
        OK,
    ),
    (
        "\u{feff}read-share = 0.1\r\n\r\n; a = comment\r\nwrite-share=0.2\r\n",
        OK,
    ),
    ("\t READ-Share\u{a0}: \"5%\" \rcreateroute='1/2';why", OK),
    ("# nothing: yet\n \n", OK),
    ("pool-share = 0.1", OK),
    ("writeshare = 0.1", "writeshare"),
    ("GetInstance = 0.1", "GetInstance"),
    ("= 0.1", "read-share"),
    ("read-share 0.1", "KEY = SHARE"),
    ("[budget]\nread-share = 0.1", "line 1"),
    ("# one\r\n\rwrite-share = 1.5", "line 3"),
    ("read-share = 0.1\n\u{feff}write-share = 0.1", "line 2"),
    ("read-share = # 0.1", "not a share"),
    ("read-share = 0.1 write-share = 0.1", "not a share"),
    ("read-share = “0.1”", "not a share"),
];

const CIDRS: Table = &[
    (" ", OK),
    ("10.244.1.1/32", OK),
    (" FD00::/48 , 10.0.0.0/08\r\n", OK),
    ("::/0", OK),
    ("1:2:3:4:5:6:7:8/128", OK),
    ("1:2:3:4:5:6:7::/64", OK),
    ("::ffff:10.0.0.0/104", OK),
    ("10.244.0.0", "not a CIDR"),
    ("10.244.0.0/33", "not a CIDR"),
    ("10.256.0.0/16", "not a CIDR"),
    ("10.044.0.0/16", "not a CIDR"),
    ("10.244.0/16", "not a CIDR"),
    ("10.244.0.0/16,", "not a CIDR"),
    ("10.244.0.0/16 fd00::/48", "not a CIDR"),
    ("\u{feff}10.244.0.0/16", "not a CIDR"),
    ("fd00::/129", "not a CIDR"),
    ("fd00::1::/64", "not a CIDR"),
    ("fd000::/48", "not a CIDR"),
    ("1:2:3:4:5:6:7/64", "not a CIDR"),
    ("1:2:3:4:5:6::10.0.0.0/64", "not a CIDR"),
    ("10.244.0.0/16,10.245.0.0/16", "one of each"),
    ("fd00::/48,10.244.0.0/16,fd01::/48", "one of each"),
];

/// Gives `input` to Helm as the value `name`, and runs `service`. Returns what Helm rendered.
async fn both(name: &str, input: Value, service: Launch, cause: &str) -> Result<String> {
    let values = (name.rsplit('.')).fold(input, |value, key| json!({ key: value }));
    let (chart, service) = tokio::try_join!(helm(&["template"], &values), service.run())?;
    for output in [&chart, &service] {
        let as_expected = (output.code == Some(0)) == (cause == OK);
        assert!(
            as_expected && output.stderr.contains(cause),
            "{values}: {output:?}"
        );
    }
    assert!(cause == OK || chart.stderr.contains(name), "{chart:?}");
    Ok(chart.stdout)
}

#[tokio::test]
async fn helm_and_the_services_accept_the_same_values() -> Result<()> {
    let ec2 = Ec2::start()?;
    let provider = || Launch::provider(&ec2).arg("--check-config");
    for (share, cause) in SHARES {
        let service = provider().arg(format!("--write-share={share}"));
        both("provider.writeShare", json!(share), service, cause).await?;
    }
    for (number, cause) in [(0.00001, OK), (0.0, "not a share"), (25.0, "not a share")] {
        let service = provider().arg(format!("--read-share={number}"));
        both("provider.readShare", json!(number), service, cause).await?;
    }
    for (budget, cause) in BUDGETS {
        let service = provider().arg("--budget-file={dir}/budget");
        let service = service.file("budget", *budget);
        let rendered = both("provider.budget", json!(budget), service, cause).await?;
        let objects = serde_saphyr::from_multiple::<Value>(&rendered)?;
        let is_stored = objects.iter().any(|it| it["data"]["budget"] == *budget);
        assert_eq!(is_stored, *cause == OK, "{budget:?}");
    }
    for (cidrs, cause) in CIDRS {
        // Flags are read in order, so this stops before it would connect to anything.
        let flags = [format!("--cluster-cidr={cidrs}"), "--version".into()];
        let service = Launch::bare("controller-svc").args(flags);
        both("clusterCidr", json!(cidrs), service, cause).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_chart_knows_each_clouds_actions() -> Result<()> {
    let file = std::fs::read_to_string(deploy_path("chart/files/actions.yaml"))?;
    let listed: BTreeMap<String, BTreeSet<String>> = serde_saphyr::from_str(&file)?;
    let (ec2, oci) = (Ec2::start()?, Oci::start()?);
    for (cloud, provider) in [
        ("aws", Launch::provider(&ec2)),
        ("oci", Launch::oci_provider(&oci)),
    ] {
        let config = provider.arg("--check-config").run().await?.success()?;
        let buckets = config
            .lines()
            .filter_map(|it| it.strip_prefix("budget of ")?.split_once(':'));
        assert_eq!(
            listed[cloud],
            buckets.map(|(action, _)| action.to_owned()).collect()
        );
    }
    let on_oci = json!({
        "cloud": { "provider": "oci", "config": oci.cloud_config() },
        "provider": { "budget": "GetInstance = 0.1" },
    });
    helm(&["template"], &on_oci).await?.success().map(drop)
}
