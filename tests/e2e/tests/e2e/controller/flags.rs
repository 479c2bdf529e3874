//! Upstream's arguments, bad ones, and the manual.

use anyhow::Result;
use bulkhead_lab::{Lab, Launch, Port, workspace_root};

use super::register;

const MANIFESTS: [&str; 5] = [
    "",
    "--use-service-account-credentials=true --configure-cloud-routes=false",
    "--use-service-account-credentials=true --configure-cloud-routes=false \
     --cloud-config=/etc/kubernetes/cloud-config.conf",
    "--allocate-node-cidrs=true --cluster-cidr=100.96.0.0/11 --cluster-name=example.k8s.local \
     --configure-cloud-routes=false --leader-elect=true --use-service-account-credentials=true \
     --cloud-config=/etc/kubernetes/cloud.config",
    "--allocate-node-cidrs=false --cluster-name=example.k8s.local --configure-cloud-routes=false \
     --leader-elect=true --use-service-account-credentials=true --cloud-config=/etc/kubernetes/cloud.config",
];

#[tokio::test]
async fn upstreams_argument_lists_work_unchanged_and_the_manual_is_whole() -> Result<()> {
    let lab = Lab::start().await?;
    let provider = lab.provider().start().await?;
    for manifest in MANIFESTS {
        let launch = lab.controller(&provider).without("--leader-elect");
        let launch = launch.args(["--v=2", "--cloud-provider=aws"]);
        let controller = launch.args(manifest.split_whitespace()).start().await?;
        lab.cluster
            .wait_joined(&register(&lab, |node| node).await?)
            .await?;
        assert!(controller.terminate().await?.success());

        let moved = controller.log_lines("--cloud-provider");
        assert!(
            moved.len() == 1 && moved[0].contains("provider-svc"),
            "{moved:?}"
        );
        let notices = controller
            .log_lines("--use-service-account-credentials")
            .len();
        assert_eq!(notices, usize::from(!manifest.is_empty()));
        assert!(
            controller.log_lines("ERROR").is_empty(),
            "{}",
            controller.log()
        );
    }

    let manual = std::fs::read_to_string(workspace_root().join("docs/controller.md"))?;
    let help = Launch::bare("controller-svc")
        .arg("--help")
        .run()
        .await?
        .success()?;
    let flags = help
        .lines()
        .map(|line| line.trim_start().trim_start_matches("-v, "));
    let flags = flags.filter(|line| line.starts_with("--"));
    let flags = flags.filter_map(|line| line.split([' ', '[']).next());
    // The refusal of an unknown controller lists them all.
    let refusal = Launch::bare("controller-svc")
        .arg("--controllers=?")
        .run()
        .await?;
    let (_, all) = refusal.stderr.trim().split_once("none of ").unwrap();
    let everything = &*format!("--controllers={all}");
    let launch =
        lab.controller(&provider)
            .args([everything, "--tags=a=b", "--cluster-cidr=2001:db8::/56"]);
    let controller = launch.start().await?;
    lab.cluster
        .wait_joined(&register(&lab, |node| node).await?)
        .await?;
    let names: Vec<_> = flags
        .map(String::from)
        .chain(controller.metrics().await?.families())
        .collect();
    let missing: Vec<_> = names
        .iter()
        .filter(|name| !manual.contains(&format!("| `{name}`")))
        .filter(|name| !manual.contains(&format!("| `{name}_info`")))
        .collect();
    assert!(
        names.len() > 40 && missing.is_empty(),
        "not in the manual: {missing:?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_bad_setting_ends_the_start_with_its_name_and_the_fix() -> Result<()> {
    for (argument, told) in [
        ("--kubeconfg=x", "--kubeconfig"),
        ("--kubeconfig={dir}/missing", "--kubeconfig"),
        ("--kubeconfig={dir}/garbled", "--kubeconfig"),
        ("--dry-run", "pass --kubeconfig"),
        ("--node-monitor-period=5", "--node-monitor-period"),
        ("--controllers=*,services", "service"),
        ("--vpc-id=vpc-1", "provider-svc"),
    ] {
        let launch = Launch::bare("controller-svc").file("garbled", "clusters: [");
        let output = launch.arg(argument).run().await?;
        assert!(
            output.code > Some(0) && output.stderr.contains(told),
            "{argument}: {output:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_wrong_port_is_logged_with_the_whole_url_and_the_charts_value() -> Result<()> {
    let closed = Port::reserve()?;
    let url = format!("https://{}", closed.address());
    let master = format!("--master={url}");
    let flags = [&*master, "--provider-endpoint=unix:{socket}"];
    let controller = Launch::bare("controller-svc").args(flags).spawn()?;
    controller
        .wait_for_log("waiting for the API server")
        .await?;
    let waiting = &controller.log_lines("waiting for the API server")[0];
    assert!(
        waiting.contains(&url) && waiting.contains("apiServer.port"),
        "{waiting}"
    );
    assert!(controller.log_lines("starting")[0].contains(&url));
    Ok(())
}
