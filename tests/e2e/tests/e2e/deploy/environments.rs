//! The values for clusters beside the default one: IPv6, hosted, on OCI, or with files of their own.

use anyhow::Result;
use bulkhead_ec2_sim::Ec2;
use bulkhead_lab::{Cluster, Launch, oci::Oci};
use bulkhead_proto::v1::{AddressType, Instance};
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Api, Patch, PatchParams};
use serde_json::{Value, json};

use super::{NAMESPACE, deployment, find, helm, install, items, render, texts};
use crate::ask::{Asker, by_id};

const HOSTED: &str = "--values=values/hosted-control-plane.yaml";

async fn pod(words: &[&str], values: Value, component: &str) -> Result<Value> {
    let objects = render(words, values).await?;
    let workload = find(&objects, "Deployment", &format!("bulkhead-{component}"));
    Ok(workload["spec"]["template"]["spec"].clone())
}

/// The provider's rendered arguments of that name.
async fn flag(words: &[&str], values: Value, name: &str) -> Result<Vec<String>> {
    let pod = pod(words, values, "provider").await?;
    let args = texts(&pod["containers"][0]["args"]).filter(|arg| arg.starts_with(name));
    Ok(args.map(str::to_owned).collect())
}

async fn seen_with(family: &str, launch: Launch, provider_id: &str) -> Result<Instance> {
    let args = flag(&[], json!({ "ipFamily": family }), "--default-ip-families").await?;
    let provider = Asker::start(launch.args(args)).await?;
    provider.found(by_id(provider_id)).await
}

/// Those that a Node gets whatever its labels.
fn internal_ips(instance: &Instance) -> Vec<&str> {
    (instance.addresses.iter())
        .filter(|it| it.r#type() == AddressType::InternalIp && it.required_node_label.is_empty())
        .map(|it| it.address.as_str())
        .collect()
}

#[tokio::test]
async fn ip_family_sets_the_addresses_on_both_clouds_unless_the_cloud_config_does() -> Result<()> {
    let (ipv4, ipv6) = ("10.0.0.5", "2001:db8::5");
    let (ec2, oci) = (Ec2::start()?, Oci::start()?);
    let on_ec2 = ec2.launch_with(|it| {
        it.set_private_ip(ipv4.parse().unwrap());
        it.interfaces[0].ipv6_addresses.push(ipv6.parse().unwrap());
    });
    let on_ec2 = on_ec2.provider_id();
    let on_oci = oci.launch_with(|it| {
        it.vnics[0].private_ip = ipv4.parse().unwrap();
        it.vnics[0].ipv6_addresses.push(ipv6.into());
    });
    let on_oci = format!("oci://{}", on_oci.id);
    for (family, expected) in [
        ("IPv4", &[ipv4][..]),
        ("IPv6", &[ipv6]),
        ("DualStack", &[ipv4, ipv6]),
        ("DualStackIPv6", &[ipv6, ipv4]),
    ] {
        let seen = seen_with(family, Launch::provider(&ec2), &on_ec2).await?;
        assert_eq!(internal_ips(&seen), expected, "{family}");

        let seen = seen_with(family, Launch::oci_provider(&oci), &on_oci).await?;
        let all = seen
            .addresses
            .iter()
            .filter(|it| it.required_node_label.is_empty());
        let mut all = Vec::from_iter(all.map(|it| it.address.as_str()));
        all.dedup();
        assert_eq!(all, expected, "{family}");
        assert_eq!(internal_ips(&seen)[0], expected[0], "{family}");
        let for_csi = seen.labels.contains_key("csi-ipv6-full-ad-name");
        assert_eq!(for_csi, family == "IPv6");
    }

    let configured = Launch::provider(&ec2).cloud_config("[Global]\nNodeIPFamilies = ipv6, ipv4\n");
    for family in ["IPv4", "IPv6"] {
        let seen = seen_with(family, configured.clone(), &on_ec2).await?;
        assert_eq!(internal_ips(&seen), [ipv6, ipv4], "{family}");
    }
    let check = configured.args(["--check-config", "--default-ip-families=ipv6"]);
    let said = check.run().await?.stderr;
    assert!(said.contains("overrides --default-ip-families"), "{said}");
    Ok(())
}

#[tokio::test]
async fn a_hosted_control_plane_with_routes_must_name_its_cluster() -> Result<()> {
    let routed = |cloud| json!({ "clusterCidr": "10.244.0.0/16", "cloud": cloud });
    let by_flag = json!({ "controller": { "extraArgs": ["--cluster-cidr=10.244.0.0/16"] } });
    let half = "[Global]\nVPC = vpc-1\n; KubernetesClusterID = a\nKubernetesClusterTag = \"\"\n";
    for (values, missing) in [
        (routed(json!({})), "cloud.clusterId and cloud.vpcId"),
        (by_flag, "cloud.clusterId and cloud.vpcId"),
        (routed(json!({ "clusterId": "a" })), "cloud.vpcId"),
        (routed(json!({ "config": half })), "cloud.clusterId"),
    ] {
        let output = helm(&["template", HOSTED], &values).await?;
        let refusal = format!("needs {missing},");
        assert!(output.stderr.contains(&refusal), "{values}: {output:?}");
    }
    let whole = "[global]\r\n  vpc=vpc-1\r\nKubernetesClusterID = \"a\"\r\n";
    render(&[HOSTED], routed(json!({ "config": whole }))).await?;
    render(
        &[HOSTED],
        routed(json!({ "clusterId": "a", "vpcId": "vpc-1" })),
    )
    .await?;

    // Helm does not look into a Secret, so the provider does.
    let in_secret = routed(json!({ "configSecret": { "name": "config" } }));
    let args = flag(&[HOSTED], in_secret, "--discover-cluster").await?;
    let ec2 = Ec2::start()?;
    let launch = Launch::provider(&ec2).args(args).arg("--check-config");
    let launch = launch.without("--cluster-id").without("--vpc-id");
    launch.clone().cloud_config(whole).run().await?.success()?;
    let refused = launch
        .cloud_config("[Global]\nKubernetesClusterID = a\n")
        .run()
        .await?;
    assert!(
        refused.code == Some(1) && refused.stderr.contains("must both be given"),
        "{refused:?}"
    );
    Ok(())
}

#[tokio::test]
async fn each_service_gets_its_own_extra_volumes() -> Result<()> {
    let volume = json!({ "name": "ca", "configMap": { "name": "private-ca" } });
    let mount = json!({ "name": "ca", "mountPath": "/etc/private-ca" });
    for owner in ["provider", "controller"] {
        let values = json!({ owner: { "extraVolumes": [volume], "extraVolumeMounts": [mount] } });
        for component in ["provider", "controller"] {
            let pod = pod(&[], values.clone(), component).await?;
            let has_volume = items(&pod["volumes"]).any(|it| *it == volume);
            let has_mount = items(&pod["containers"][0]["volumeMounts"]).any(|it| *it == mount);
            assert_eq!([has_volume, has_mount], [component == owner; 2]);
        }
    }
    Ok(())
}

/// The keys that may become the cloud-config, and whether the Secret may lack them.
fn mounted_keys(pod: &Value) -> (Vec<&str>, bool) {
    let volume = items(&pod["volumes"]).find(|it| it["name"] == "cloud-config");
    let secret = &volume.unwrap()["secret"];
    let keys = items(&secret["items"]).filter_map(|it| it["key"].as_str());
    (keys.collect(), secret["optional"] == true)
}

#[tokio::test]
async fn on_oci_the_secret_may_have_oracles_key_or_the_first_releases() -> Result<()> {
    let (oracles, ours) = ("cloud-provider.yaml", "cloud.conf");
    let values = |cloud, key| json!({ "cloud": { "provider": cloud, "configSecret": { "name": "config", "key": key } } });
    for (values, expected) in [
        (values("aws", ""), (vec![ours], false)),
        (values("oci", "own"), (vec!["own"], false)),
        (values("oci", ""), (vec![oracles, ours], true)),
    ] {
        assert_eq!(mounted_keys(&pod(&[], values, "provider").await?), expected);
    }

    let cluster = Cluster::start().await?;
    let secrets = Api::<Secret>::namespaced(cluster.client(), NAMESPACE);
    for (data, expected) in [
        (None, (vec![oracles, ours], true)),
        (Some(json!({ oracles: "YQ==" })), (vec![oracles], false)),
        (
            Some(json!({ oracles: "YQ==", ours: "YQ==" })),
            (vec![ours], false),
        ),
    ] {
        if let Some(data) = data {
            let secret = Patch::Apply(json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": { "name": "config" },
                "data": data,
            }));
            secrets
                .patch("config", &PatchParams::apply("test"), &secret)
                .await?;
        }
        install(&cluster, &values("oci", "")).await?;
        let installed = deployment(&cluster, "provider").await?;
        assert_eq!(
            mounted_keys(&installed["spec"]["template"]["spec"]),
            expected
        );
    }
    Ok(())
}
