//! `explain`, `doctor` and `load-balancers`, for Services.

use anyhow::{Result, ensure};
use bulkhead_lab::{Lab, Launch, Service, ServiceExt, TestService, eventually};
use serde_json::{Value, json};

use super::{assert_one_line_error, ctl, json};
use crate::load_balancers::{cloud_writes, join, start};

const PREFIX: &str = "service.beta.kubernetes.io/aws-load-balancer-";

/// As in the container of a controller that runs `service`.
fn beside_the_controller(lab: &Lab, provider: &Service, words: &str) -> Launch {
    ctl(provider, words)
        .env("KUBECONFIG", lab.cluster.admin().kubeconfig())
        .env("BULKHEAD_CONTROLLER_FLAGS", r#"["--controllers=service"]"#)
}

/// `detail; fix` of each warning of this check.
fn warnings(report: &Value, name: &str) -> String {
    let checks = report["checks"].as_array().unwrap().iter();
    let chosen = checks.filter(|it| it["check"] == name && it["result"] == "warning");
    String::from_iter(chosen.map(|it| format!("{}; {}\n", it["detail"], it["fix"])))
}

#[tokio::test]
async fn explain_foretells_a_load_balancer_and_names_what_blocks_one() -> Result<()> {
    let lab = Lab::start().await?;
    let cluster = &lab.cluster;
    join(&lab, 1).await?;
    let provider = lab.provider().start().await?;
    let ask = |words: &str| beside_the_controller(&lab, &provider, words);
    for service in [
        TestService::classic("web"),
        TestService::classic("typo").aws("connection-idle-timeout", "soon"),
        TestService::classic("external").aws("type", "external"),
        TestService::classic("classed").class("example.com/other"),
    ] {
        cluster.create_service(service).await?;
    }

    let (code, report) = json(ask("explain service/web")).await?;
    assert_eq!((code, &report["settled"]), (0, &json!(false)), "{report:#}");
    assert!(report["would"].to_string().contains("CreateLoadBalancer"));
    let (code, report) = json(ask("explain svc/typo")).await?;
    assert_eq!(
        (code, &report["reason"]),
        (5, &json!("Invalid")),
        "{report:#}"
    );
    assert!(
        report["blockedBy"]
            .to_string()
            .contains("connection-idle-timeout")
    );
    for name in ["external", "classed"] {
        let (code, report) = json(ask(&format!("explain service/{name}"))).await?;
        assert_eq!((code, &report["duty"]), (0, &json!("leave")), "{report:#}");
    }
    let elsewhere = ask("explain service/web -n kube-public").run().await?;
    assert_one_line_error(&elsewhere, 3, "no Service web in the namespace kube-public");
    assert_eq!(ask("explain service/a,b=c").run().await?.code, Some(2));
    assert_eq!(cloud_writes(&lab.ec2), [""; 0]);

    let controller = lab.controller(&provider).arg("--controllers=service");
    let _controller = controller.start().await?;
    cluster.wait_for_hostname("web").await?;
    let text = ask("explain service/web").run().await?.success()?;
    assert!(text.contains("its load balancer is as it asks"), "{text}");

    // No dry run can tell that the cloud will refuse this.
    let unknown = "arn:aws:acm:us-east-1:123456789012:certificate/unknown";
    let edit = json!({ "metadata": { "annotations": { format!("{PREFIX}ssl-cert"): unknown } } });
    cluster.patch_service("web", edit).await?;
    eventually("explain to name the refusal", async || {
        let (code, report) = json(ask("explain service/web")).await?;
        let why = report["blockedBy"].to_string();
        ensure!(
            code == 5 && why.contains("CertificateNotFound"),
            "{report:#}"
        );
        Ok(())
    })
    .await?;
    let (code, report) = json(ask("doctor --skip=routes,load-balancers")).await?;
    let stuck = warnings(&report, "services");
    assert_eq!((code, stuck.lines().count()), (5, 2), "{report:#}");
    for part in ["default/typo", "default/web", "CertificateNotFound"] {
        assert!(stuck.contains(part), "{stuck}");
    }
    Ok(())
}

#[tokio::test]
async fn an_orphan_is_named_only_on_a_whole_list_of_this_clusters_services() -> Result<()> {
    let lab = Lab::start().await?;
    let cluster = &lab.cluster;
    let node = join(&lab, 1).await?.remove(0).private_dns_name;
    let (provider, controller) = start(&lab).await?;
    let ask = |words: &str| beside_the_controller(&lab, &provider, words);
    cluster.create_service(TestService::classic("kept")).await?;
    let lost = cluster.create_service(TestService::nlb("lost")).await?;
    for name in ["kept", "lost"] {
        cluster.wait_for_hostname(name).await?;
    }
    let (code, report) = json(ask("doctor --skip=routes")).await?;
    assert_eq!(code, 0, "{report:#}");
    controller.terminate().await?;
    let release = json!({ "metadata": { "finalizers": null } });
    cluster.patch_service("lost", release).await?;
    cluster.delete_service("lost").await?;

    let standings = async |command: Launch| {
        let (code, report) = json(command).await?;
        let rows = report["loadBalancers"].as_array().unwrap().iter();
        let mut rows = Vec::from_iter(rows.map(|it| it["standing"].as_str().unwrap()));
        rows.sort_unstable();
        assert_eq!(
            (code, report["doubt"].is_string()),
            (0, rows.contains(&"unknown"))
        );
        anyhow::Ok(rows.join(" "))
    };
    assert_eq!(standings(ask("load-balancers")).await?, "in-use orphan");
    let (code, report) = json(ask("doctor --skip=routes")).await?;
    let orphans = warnings(&report, "load balancers");
    assert!(
        code == 5 && orphans.contains(&lost.load_balancer_name()),
        "{report:#}"
    );

    let alone = ctl(&provider, "load-balancers");
    assert_eq!(standings(alone).await?, "unknown unknown");
    let unauthorised = cluster.service_account("default", "nobody").await?;
    let forbidden = ask("load-balancers").env("KUBECONFIG", unauthorised.kubeconfig());
    assert_eq!(standings(forbidden).await?, "unknown unknown");
    lab.ec2.use_upstream_policy();
    provider.restart().await?;
    assert_eq!(
        standings(ask("load-balancers")).await?,
        "in-use unidentified"
    );
    // Now nothing shows that these Services are of the provider's cluster.
    cluster.delete(&node).await?;
    assert_eq!(standings(ask("load-balancers")).await?, "in-use unknown");
    Ok(())
}

#[tokio::test]
async fn doctor_tries_load_balancers_only_where_they_are_served() -> Result<()> {
    let lab = Lab::start().await?;
    join(&lab, 1).await?;
    for api in ["elb", "elbv2"] {
        lab.ec2.deny(&format!("{api}:DescribeLoadBalancers"));
    }
    let provider = lab.provider().start().await?;
    let doctor = || beside_the_controller(&lab, &provider, "doctor --skip=routes");
    let unauthorised = lab.cluster.service_account("default", "nobody").await?;
    let off = (doctor().env("BULKHEAD_CONTROLLER_FLAGS", "[]"))
        .env("KUBECONFIG", unauthorised.kubeconfig())
        .arg("--skip=nodes");
    let said = off.run().await?.success()?.to_lowercase();
    assert!(
        !said.contains("balanc") && !said.contains("services"),
        "{said}"
    );
    assert_eq!(lab.ec2.count(|it| it.action.starts_with("elb")), 0);

    let (code, report) = json(doctor()).await?;
    let denied = warnings(&report, "elasticloadbalancing:DescribeLoadBalancers");
    assert!(code == 5 && denied.contains("denied"), "{report:#}");
    Ok(())
}
