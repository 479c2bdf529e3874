//! Taking over upstream's load balancers, with the Nodes or after them.

use std::fs;

use anyhow::Result;
use bulkhead_lab::{ServiceExt, TestService, ec2::Nlb};
use serde_json::json;

use super::{
    Desk, assert_order,
    aws::{named, off_the_cluster, passing, start},
    command_with,
};
use crate::{
    bulkheadctl::{assert_one_line_error, json},
    load_balancers,
};

#[tokio::test]
async fn they_are_taken_over_at_once_or_from_an_upstream_that_was_kept() -> Result<()> {
    let (lab, _) = start().await?;
    let desk = Desk::new(&lab.cluster)?;
    desk.install("cluster-api").await?;
    let add = r#"[{"op":"add","path":"/spec/template/spec/containers/0/args/-","value":"--cluster-name=prod"}]"#;
    let upstream = "-n cluster-api daemonset/aws-cloud-controller-manager";
    desk.shell(&format!("kubectl patch {upstream} --type=json -p '{add}'"))
        .await?;
    let web = lab.cluster.create_service(TestService::nlb("web")).await?;
    let (provider, controller) = load_balancers::start(&lab).await?;
    lab.cluster.wait_for_hostname("web").await?;
    controller.terminate().await?;
    provider.terminate().await?;
    let writes = || lab.ec2.count(|it| it.is_write() && !it.is_dry_run());
    let made = writes();

    let migrate = || named(&lab, desk.migrate("cluster-api"));
    let report = passing(migrate()).await?;
    let taken = json!({ "count": 1, "services": ["default/web"], "takenOver": true });
    assert_eq!(report["loadBalancers"], taken);
    assert_eq!(report["keepUpstream"], json!([]));
    let values = desk.values("cluster-api")?;
    assert_eq!(values["controllers"]["service"], true);
    assert_eq!(values["clusterName"], "prod");
    assert_eq!(values["lease"]["name"], "cloud-controller-manager");
    desk.shell(&command_with(&report, "handOver", "get events"))
        .await?;

    // No Pod runs here, so there is nothing to wait for.
    let follow = async |report, key, words| {
        let command = command_with(report, key, words);
        desk.shell(&command.replace(" --wait", "")).await
    };
    let values_file = desk.file("cluster-api");
    fs::remove_file(&values_file)?;
    let (_, beside) = json(migrate().args(["--keep-upstream", "--skip-dry-run"])).await?;
    follow(&beside, "handOver", "helm install").await?;
    follow(&beside, "handOver", "patch").await?;
    assert_one_line_error(&migrate().run().await?, 1, "finish it first");
    follow(&beside, "handOver", "helm upgrade").await?;
    fs::remove_file(&values_file)?;

    // The cluster's ID and VPC come from the installed release alone.
    let later = || off_the_cluster(&lab, desk.migrate("cluster-api"));
    let report = passing(later()).await?;
    let added = json!({ "clusterName": "prod", "controllers": { "service": true } });
    assert_eq!(desk.values("cluster-api")?, added);
    assert_order(
        &report,
        "handOver",
        &["patch", "wait", "helm upgrade", "helm test"],
    );
    assert_order(&report, "rollback", &["controllers.service=false", "patch"]);
    let read = "kubectl get -n cluster-api deployment bulkhead-controller -o jsonpath={..args}";
    let before = desk.shell(read).await?;
    follow(&report, "handOver", "helm upgrade").await?;
    let flags = r#",service","--cluster-name=prod""#;
    assert_eq!(desk.shell(read).await?.replace(flags, "\""), before);
    assert_ne!(desk.shell(read).await?, before);
    follow(&report, "rollback", "helm upgrade").await?;
    assert!(!desk.shell(read).await?.contains(",service"));

    // A load balancer that is made again has another address.
    lab.ec2.remove::<Nlb>(&web.load_balancer_name());
    let output = later().run().await?;
    assert!(
        output.code == Some(5) && output.stdout.contains("default/web"),
        "{output:?}"
    );
    assert_eq!(writes(), made);
    Ok(())
}
