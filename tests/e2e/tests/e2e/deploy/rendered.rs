//! What the chart renders, and what it refuses.

use std::{fs, process::Command};

use anyhow::Result;
use bulkhead_lab::{Cluster, Launch, Port, Process, Tool, run, scratch_dir};
use serde_json::{Value, json};

use super::{deploy_path, files_in, find, helm, items, render, texts};

fn pod<'a>(objects: &'a [Value], component: &str) -> &'a Value {
    &find(objects, "Deployment", &format!("bulkhead-{component}"))["spec"]["template"]["spec"]
}

/// Each `verb resource` that any role grants.
fn rights(objects: &[Value]) -> Vec<String> {
    let rules = objects.iter().flat_map(|object| items(&object["rules"]));
    let each = |rule: &Value| {
        let resource = rule["resources"][0].as_str().unwrap();
        Vec::from_iter(texts(&rule["verbs"]).map(|verb| format!("{verb} {resource}")))
    };
    rules.flat_map(each).collect()
}

#[tokio::test]
async fn the_plain_manifests_are_what_the_chart_renders() -> Result<()> {
    let mut script = Command::new(deploy_path("render.sh"));
    script.env("HELM", Tool::Helm.path()?);
    let rendered = run(script).await?.success()?;
    let committed = fs::read_to_string(deploy_path("manifests/bulkhead.yaml"))?;
    let objects = serde_saphyr::from_multiple::<Value>;
    assert!(
        objects(&rendered)? == objects(&committed)?,
        "run: deploy/render.sh > deploy/manifests/bulkhead.yaml"
    );
    Ok(())
}

#[tokio::test]
async fn providers_lend_their_budget_only_where_a_leader_borrows_it() -> Result<()> {
    let flag = |flag| json!({ "controller": { "extraArgs": [flag] } });
    for (values, lends) in [
        (json!({}), true),
        (flag("--dry-run=false"), true),
        (flag("--dry-run"), false),
        (flag("--leader-elect=False"), false),
        (json!({ "dryRun": true }), false),
        (json!({ "controller": { "enabled": false } }), false),
    ] {
        let objects = render(&[], values.clone()).await?;
        let mut env = items(&pod(&objects, "provider")["containers"][0]["env"]);
        let keeps_all = json!({ "name": "BULKHEAD_OWN_PART", "value": "1" });
        assert_eq!(env.all(|it| *it != keeps_all), lends, "{values}");
    }
    Ok(())
}

#[test]
fn the_chart_and_the_images_have_the_workspaces_version() -> Result<()> {
    let version = env!("CARGO_PKG_VERSION");
    let read = |file| fs::read_to_string(deploy_path(file));
    assert!(read("chart/Chart.yaml")?.contains(&format!("appVersion: {version}\n")));
    assert!(read("docker-bake.hcl")?.contains(&format!("default = \"{version}\"")));
    Ok(())
}

#[tokio::test]
async fn the_api_server_accepts_every_values_file_with_every_option() -> Result<()> {
    let cluster = Cluster::start().await?;
    let scratch = scratch_dir()?;
    let manifests = scratch.path().join("manifests.yaml");
    let options = json!({
        "tls": { "enabled": true, "clients": [{ "name": "one" }] },
        "tracing": { "jaeger": { "enabled": true } },
        "monitoring": { "serviceMonitor": true, "alerts": true, "dashboard": true },
        "podLabels": { "team": "1" },
    });
    let presets = files_in("values")?.into_iter();
    let presets = presets.map(|file| format!("--values={}", file.display()));
    for choice in presets.chain(["--set=kind=DaemonSet".into()]) {
        let mut objects = render(&[&choice], options.clone()).await?;
        assert!(find(&objects, "PrometheusRule", "bulkhead-alerts")["spec"]["groups"].is_array());
        objects.retain(|it| it["apiVersion"] != "monitoring.coreos.com/v1");
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": objects });
        fs::write(&manifests, list.to_string())?;
        let mut kubectl = Tool::Kubectl.command()?;
        kubectl
            .env("HOME", scratch.path())
            .env("KUBECONFIG", cluster.admin().kubeconfig());
        kubectl.args([
            "create",
            "--dry-run=server",
            "--validate=strict",
            "--warnings-as-errors",
        ]);
        kubectl.arg("--filename").arg(&manifests);
        run(kubectl).await?.success()?;
    }
    Ok(())
}

#[tokio::test]
async fn rights_follow_the_controllers_and_the_lease() -> Result<()> {
    let defaults = rights(&render(&[], json!({})).await?);
    assert!(defaults.contains(&"delete nodes".into()));
    assert!(!defaults.iter().any(|right| right.contains("pods")));

    let no_lifecycle = json!({ "controllers": { "cloud-node-lifecycle": false } });
    assert!(!rights(&render(&[], no_lifecycle).await?).contains(&"delete nodes".into()));

    let dry = json!({ "dryRun": true, "controllers": { "node-termination": true } });
    for right in rights(&render(&[], dry).await?) {
        assert!(
            ["get", "list", "watch"]
                .iter()
                .any(|verb| right.starts_with(verb)),
            "{right}"
        );
    }

    let beside = render(
        &["--values=values/keep-upstream-load-balancers.yaml"],
        json!({}),
    )
    .await?;
    let text = json!(beside).to_string();
    assert!(!text.contains("cloud-controller-manager") && !text.contains("10258"));
    Ok(())
}

#[tokio::test]
async fn services_are_granted_only_to_a_controller_that_serves_them() -> Result<()> {
    let added = async |mut values: Value| {
        let mut before = rights(&render(&[], values.clone()).await?);
        assert!(!before.iter().any(|right| right.contains("services")));
        values["controllers"] = json!({ "service": true });
        let mut after = rights(&render(&[], values).await?);
        after.retain(|right| {
            let old = before.iter().position(|it| it == right);
            old.map(|at| before.remove(at)).is_none()
        });
        after.sort();
        anyhow::Ok(after.join(", "))
    };
    assert_eq!(
        added(json!({})).await?,
        "create events, list events, list services, patch services/status, watch services"
    );
    let dry = added(json!({ "dryRun": true })).await?;
    assert_eq!(dry, "list services, watch services");
    Ok(())
}

#[tokio::test]
async fn helm_test_skips_the_duties_that_are_off() -> Result<()> {
    let cidr = "10.244.0.0/16";
    let overlay = json!({ "extraArgs": ["--configure-cloud-routes=false"] });
    for (values, skipped) in [
        (json!({}), "routes,tagging,node-termination"),
        (
            json!({ "clusterCidr": cidr }),
            "several interfaces,tagging,node-termination",
        ),
        (
            json!({ "clusterCidr": cidr, "controller": overlay }),
            "routes,tagging,node-termination",
        ),
        (
            json!({ "controllers": { "tagging": true, "node-termination": true }, "tags": { "a": "b" } }),
            "routes",
        ),
        (
            json!({ "controller": { "extraArgs": ["--controllers=tagging", "--tags=a=b,c"] } }),
            "routes,node-termination",
        ),
    ] {
        let objects = render(&[], values).await?;
        let args = &find(&objects, "Pod", "bulkhead-doctor")["spec"]["containers"][0]["args"];
        assert_eq!(args[2], format!("--skip={skipped}"));
    }
    Ok(())
}

#[tokio::test]
async fn bad_values_are_refused_by_name() -> Result<()> {
    for (values, named) in [
        (json!({ "replica": 2 }), "replica"),
        (json!({ "controllers": { "ingress": true } }), "ingress"),
        (json!({ "clusterName": 7 }), "clusterName"),
        (
            json!({ "controllers": { "service": true }, "cloud": { "provider": "oci", "config": "a: b" } }),
            "keep Oracle's controller",
        ),
        (
            json!({ "controllers": { "service": true }, "controller": { "kubeconfigSecret": { "name": "a" } } }),
            "needs cloud.clusterId and cloud.vpcId",
        ),
        (json!({ "controllers": { "tagging": true } }), "needs tags"),
        (json!({ "tags": { "a": "b,c=d" } }), "tags"),
        (json!({ "cloud": { "provider": "oci" } }), "cloud.config"),
        (
            json!({ "apiServer": { "host": "https://api:6443" } }),
            "host",
        ),
        (
            json!({ "kind": "DaemonSet", "controlPlaneOnly": false }),
            "controlPlaneOnly",
        ),
        (json!({ "provider": { "adminPort": 10290 } }), "must differ"),
        (json!({ "socket": { "enabled": false } }), "tls.enabled"),
        // The init container changes this folder's mode.
        (json!({ "socket": { "hostPath": "/run" } }), "hostPath"),
        (
            json!({ "tls": { "enabled": true, "clients": [{ "name": "controller" }] } }),
            "taken",
        ),
    ] {
        let output = helm(&["template"], &values).await?;
        assert!(
            output.code != Some(0) && output.stderr.contains(named),
            "{values}: {output:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn jaeger_starts_with_the_charts_config_and_is_found_without_dns() -> Result<()> {
    let objects = render(&[], json!({ "tracing": { "jaeger": { "enabled": true } } })).await?;
    for component in ["provider", "controller"] {
        let pod = pod(&objects, component);
        let address = "http://$(BULKHEAD_JAEGER_SERVICE_HOST):4317";
        assert!(items(&pod["containers"][0]["env"]).any(|it| it["value"] == address));
        assert_eq!(pod["enableServiceLinks"], true);
    }

    let [otlp, query, query_grpc] = [Port::reserve()?, Port::reserve()?, Port::reserve()?];
    let config = find(&objects, "ConfigMap", "bulkhead-jaeger")["data"]["jaeger.yaml"].as_str();
    let config = (config.unwrap().replace("0.0.0.0:4317", &otlp.to_string()))
        .replace("127.0.0.1:16686", &query.to_string())
        .replace("127.0.0.1:16685", &query_grpc.to_string());
    assert!(!config.contains("0.0.0.0"));
    let scratch = scratch_dir()?;
    fs::write(scratch.path().join("jaeger.yaml"), config)?;
    let mut command = Tool::Jaeger.command()?;
    command.env_clear().env("OTEL_TRACES_SAMPLER", "always_off");
    command.current_dir(&scratch).arg("--config=jaeger.yaml");
    let jaeger = Process::spawn(command)?;
    let traced = Launch::bare("bulkheadctl")
        .args(["status", "--provider-endpoint=unix:{dir}/none"])
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{otlp}"));
    let has_the_trace = async || {
        traced.clone().run().await?;
        let services = bulkhead_lab::http_client()?.get(format!("http://{query}/api/services"));
        anyhow::ensure!(services.send().await?.text().await?.contains("bulkheadctl"));
        Ok(())
    };
    jaeger.wait_until_up(has_the_trace).await
}

#[tokio::test]
async fn promtool_accepts_the_alerts_and_the_dashboards_queries() -> Result<()> {
    let dashboard = fs::read(deploy_path("chart/files/dashboard.json"))?;
    let dashboard: Value = serde_json::from_slice(&dashboard)?;
    let queries = items(&dashboard["panels"]).map(|panel| {
        let query = panel["targets"][0]["expr"].as_str().unwrap();
        json!({ "record": format!("panel{}", panel["id"]), "expr": query.replace("$__rate_interval", "5m") })
    });
    let scratch = scratch_dir()?;
    let as_rules = scratch.path().join("dashboard.yaml");
    let group = json!({ "name": "dashboard", "rules": Value::from_iter(queries) });
    fs::write(&as_rules, json!({ "groups": [group] }).to_string())?;
    for (verb, file) in [
        ("check", deploy_path("chart/files/alerts.yaml")),
        ("check", as_rules),
        ("test", deploy_path("alerts.test.yaml")),
    ] {
        let mut promtool = Tool::Promtool.command()?;
        promtool.args([verb, "rules"]).arg(file);
        run(promtool).await?.success()?;
    }
    Ok(())
}
