//! Type, class, finalizer, status and Events.

use std::time::Duration;

use anyhow::{Result, ensure};
use bulkhead_lab::ec2::{Fault, Nlb};
use bulkhead_lab::oci::Oci;
use bulkhead_lab::{
    CLEANUP_FINALIZER, Cluster, Jaeger, Lab, Launch, ServiceExt, TestService, eventually, stays,
    until,
};
use k8s_openapi::api::rbac::v1::{ClusterRole, ClusterRoleBinding};
use kube::Api;
use serde_json::{from_value, json};

use super::{STATES, STUCK, patches_of, served, told, wait_for_backends};
use crate::load_balancers::{CLIENT, ids, join, start};

#[tokio::test]
async fn a_service_is_served_in_one_trace_and_cleaned_up_when_retyped_or_deleted() -> Result<()> {
    let (lab, jaeger) = (Lab::start().await?, Jaeger::start().await?);
    let nodes = ids(&join(&lab, 2).await?);
    let provider = lab.provider().traced(&jaeger).start().await?;
    let controller = lab
        .controller(&provider)
        .arg("--controllers=service-lb-controller");
    let controller = controller.traced(&jaeger).start().await?;

    let web = served(&lab, TestService::nlb("web")).await?;
    wait_for_backends(&lab, &web, &nodes).await?;
    let service = lab.cluster.service("web").await?;
    let dns_name = lab.ec2.get::<Nlb>(&web).unwrap().dns_name;
    assert_eq!(service.hostname(), Some(&*dns_name));
    assert!(service.has_finalizer());
    for reason in ["EnsuringLoadBalancer", "EnsuredLoadBalancer"] {
        told(&lab, "web", reason).await?;
    }
    assert_eq!(lab.cluster.warnings("web").await?, [""; 0]);
    let is_whole = |trace: &bulkhead_lab::Trace| {
        let created = trace.span("provider-svc", "CreateLoadBalancer");
        let is_the_event = |span: &bulkhead_lab::Span| {
            span.parent_id.is_none()
                && span
                    .tags
                    .get("service")
                    .is_some_and(|it| it == "default/web")
        };
        // The finalizer's, and the status's.
        let patches = trace.spans.iter().filter(|it| it.name == "service_patch");
        created.is_some_and(|span| trace.ancestors(span).any(is_the_event)) && patches.count() >= 2
    };
    let tags = [("service", "default/web")];
    jaeger
        .wait_for_trace("controller-svc", &tags, is_whole)
        .await?;

    served(&lab, TestService::classic("api")).await?;
    controller
        .wait_for_metric(STATES, &[("state", "ready")], 2.0)
        .await?;
    let retype = json!({"spec": {"type": "ClusterIP"}});
    lab.cluster.patch_service("web", retype).await?;
    lab.cluster.delete_service("api").await?;
    lab.cluster.wait_service_deleted("api").await?;
    eventually("the finalizer to go", async || {
        ensure!(!lab.cluster.service("web").await?.has_finalizer());
        Ok(())
    })
    .await?;
    assert_eq!(lab.ec2.leftovers(), [""; 0]);
    told(&lab, "web", "DeletedLoadBalancer").await?;
    controller.wait_for_metric(STATES, &[], 0.0).await
}

#[tokio::test]
async fn other_controllers_services_are_left_alone_but_upstreams_finalizer_is_released()
-> Result<()> {
    let lab = Lab::start().await?;
    join(&lab, 1).await?;
    let external = |name| TestService::classic(name).aws("type", "external");
    let inherited = external("inherited")
        .edit(|it| it.metadata.finalizers = Some(vec![CLEANUP_FINALIZER.into()]));
    let classed = TestService::nlb("classed").class("service.k8s.aws/nlb");
    for service in [classed, external("external"), inherited] {
        lab.cluster.create_service(service).await?;
    }
    let (_provider, controller) = start(&lab).await?;
    let handed_over = served(&lab, TestService::nlb("handed-over")).await?;
    controller.wait_for_metric(STATES, &[], 1.0).await?;
    assert_eq!(lab.ec2.all::<Nlb>().len(), 1);
    for name in ["classed", "external", "inherited"] {
        assert_eq!(patches_of(&lab, name)?, 0, "{name}");
        assert_eq!(lab.cluster.events(name).await?, [], "{name}");
    }

    // Its load balancer is not stranded: it keeps its backends, and goes with the Service.
    let key = "service.beta.kubernetes.io/aws-load-balancer-type";
    let hand_over = json!({"metadata": {"annotations": {key: "external"}}});
    lab.cluster.patch_service("handed-over", hand_over).await?;
    let warning = told(&lab, "handed-over", "SyncLoadBalancerFailed").await?;
    assert!(warning.contains(key), "{warning}");
    join(&lab, 1).await?;
    until("the Node to join", || {
        lab.ec2.backends(&handed_over).len() == 2
    })
    .await?;
    for name in ["inherited", "handed-over"] {
        lab.cluster.delete_service(name).await?;
        lab.cluster.wait_service_deleted(name).await?;
    }
    assert_eq!(lab.ec2.leftovers(), [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_stuck_deletion_keeps_its_finalizer_and_holds_up_no_other_service() -> Result<()> {
    let lab = Lab::start().await?;
    join(&lab, 1).await?;
    let (provider, controller) = start(&lab).await?;
    let stuck = served(&lab, TestService::nlb("stuck")).await?;
    let refusal = Fault::error(
        400,
        "OperationNotPermitted",
        "deletion protection is enabled",
    );
    lab.ec2.inject(refusal.on("elbv2:DeleteLoadBalancer"));
    lab.cluster.delete_service("stuck").await?;
    let warning = told(&lab, "stuck", "DeleteLoadBalancerFailed").await?;
    assert!(warning.contains("protection"), "{warning}");
    controller.wait_for_metric(STUCK, &[], 1.0).await?;

    served(&lab, TestService::classic("other")).await?;
    lab.cluster.delete_service("other").await?;
    lab.cluster.wait_service_deleted("other").await?;
    assert!(lab.cluster.service("stuck").await?.has_finalizer());

    // Without the finalizer the Service goes at once. The deletion goes on, also under a leader
    // that did not begin it, and spares a successor of the same name.
    controller.terminate().await?;
    let controller = lab.controller(&provider).arg("--controllers=service");
    let controller = controller.start().await?;
    controller.wait_for_metric(STUCK, &[], 1.0).await?;
    let force = json!({"metadata": {"finalizers": null}});
    lab.cluster.patch_service("stuck", force).await?;
    lab.cluster.wait_service_deleted("stuck").await?;
    let successor = served(&lab, TestService::nlb("stuck")).await?;
    lab.ec2.clear_faults();
    until("the first to go", || lab.ec2.get::<Nlb>(&stuck).is_none()).await?;
    controller.wait_for_metric(STATES, &[], 1.0).await?;
    assert_eq!(lab.ec2.reach(&successor, CLIENT, "TCP", 80).len(), 1);
    lab.cluster.delete_service("stuck").await?;
    lab.cluster.wait_service_deleted("stuck").await?;
    assert_eq!(lab.ec2.leftovers(), [""; 0]);
    controller.wait_for_metric(STUCK, &[], 0.0).await
}

#[tokio::test]
async fn nothing_is_made_until_the_rights_to_watch_and_to_add_the_finalizer_are_given() -> Result<()>
{
    let lab = Lab::start().await?;
    join(&lab, 1).await?;
    lab.cluster.create_service(TestService::nlb("web")).await?;
    let account = lab.cluster.service_account("kube-system", "narrow").await?;
    let grant = async |resource: &str, verbs: &[&str]| {
        let (name, client) = (resource.replace('/', "-"), lab.cluster.client());
        let rule = json!({"apiGroups": [""], "resources": [resource], "verbs": verbs});
        let role = from_value(json!({"metadata": {"name": name}, "rules": [rule]}))?;
        let binding = from_value(json!({
            "metadata": {"name": name},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
            "subjects": [{"kind": "User", "name": account.user}],
        }))?;
        Api::<ClusterRole>::all(client.clone())
            .create(&Default::default(), &role)
            .await?;
        Api::<ClusterRoleBinding>::all(client)
            .create(&Default::default(), &binding)
            .await?;
        anyhow::Ok(())
    };
    grant("nodes", &["list", "watch"]).await?;
    grant("events", &["create"]).await?;
    let provider = lab.provider().start().await?;
    let kubeconfig = format!("--kubeconfig={}", account.kubeconfig().display());
    let controller = lab
        .controller(&provider)
        .args(["--controllers=service", &kubeconfig]);
    let controller = controller.start().await?;
    let failing = "bulkhead_service_watch_failing";
    controller.wait_for_metric(failing, &[], 1.0).await?;
    controller
        .wait_for_log("list and watch on services")
        .await?;

    grant("services", &["list", "watch"]).await?;
    let warning = told(&lab, "web", "ServiceWriteRefused").await?;
    assert!(warning.contains("services/status"), "{warning}");
    controller
        .wait_for_metric(STUCK, &[("reason", "WriteRefused")], 1.0)
        .await?;
    controller.wait_for_metric(failing, &[], 0.0).await?;
    assert_eq!(lab.ec2.leftovers(), [""; 0]);

    grant("services/status", &["patch"]).await?;
    lab.cluster.wait_for_hostname("web").await?;
    controller.wait_for_metric(STUCK, &[], 0.0).await
}

#[tokio::test]
async fn a_cloud_without_load_balancers_is_named_and_no_service_is_touched() -> Result<()> {
    let (cluster, oci) = (Cluster::start().await?, Oci::start()?);
    cluster.create_service(TestService::classic("web")).await?;
    let provider = Launch::oci_provider(&oci).start().await?;
    let controller = Launch::controller(&cluster, &provider).arg("--controllers=*,service");
    let controller = controller.start().await?;
    controller.wait_for_log("CAPABILITY_LOAD_BALANCERS").await?;
    controller
        .wait_for_metric("bulkhead_leader", &[], 1.0)
        .await?;
    stays(
        Duration::from_secs(1),
        "Services are not read",
        async || {
            let mut requests = cluster.requests()?.into_iter();
            ensure!(!requests.any(|it| it.resource.starts_with("services")));
            Ok(())
        },
    )
    .await
}
