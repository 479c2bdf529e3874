//! The cloud, its region and its config file.

use std::collections::BTreeSet;

use super::{Moved, NEW_SECRET, Place, Plan};
use crate::commands::migrate::{
    cloud_config::{CloudConfig, Origin},
    survey::Survey,
    text,
    upstream::Cloud,
};

const OCI_KEY: &str = "cloud-provider.yaml";

pub fn carry(survey: &Survey, plan: &mut Plan) {
    let cloud = survey.upstream.cloud;
    plan.set("cloud.provider", cloud.name());
    if let Some(config) = &survey.config {
        carry_config(config, cloud, plan);
    }
    match cloud {
        Cloud::Aws => region(survey, plan),
        Cloud::Oci => oracles_keys(survey, plan),
    }
}

fn carry_config(config: &CloudConfig, cloud: Cloud, plan: &mut Plan) {
    let from = match &config.origin {
        Origin::Key(key) if key.holder.is_secret => {
            plan.set("cloud.configSecret.name", &*key.holder.name);
            plan.set("cloud.configSecret.key", &*key.name);
            return;
        }
        // AWS's file has no key for a secret. Oracle's may hold an API key.
        _ if cloud == Cloud::Aws => return plan.set("cloud.config", &*config.text),
        Origin::Key(key) => Place::ConfigMap(key.clone()),
        Origin::File(path) => Place::File(path.clone()),
    };
    plan.set("cloud.configSecret.name", NEW_SECRET);
    plan.set("cloud.configSecret.key", OCI_KEY);
    plan.moved.push(Moved {
        key: OCI_KEY.to_owned(),
        from,
        contents: config.text.clone(),
    });
}

/// Upstream labels each Node with its own region. Naming it keeps the dry run from taking the
/// region of the machine that it runs on.
fn region(survey: &Survey, plan: &mut Plan) {
    let on_aws =
        (survey.nodes.iter()).filter(|it| text(&it["spec"]["providerID"]).starts_with("aws:"));
    let labels = on_aws.map(|node| &node["metadata"]["labels"]);
    let regions = labels.filter_map(|labels| labels["topology.kubernetes.io/region"].as_str());
    if let [region] = Vec::from_iter(BTreeSet::from_iter(regions))[..] {
        plan.set("cloud.region", region);
    }
}

fn oracles_keys(survey: &Survey, plan: &mut Plan) {
    let config = &survey.oci_config;
    for (key, why) in [
        (
            "rateLimiter",
            "Bulkhead has a budget; see provider.readShare and provider.writeShare",
        ),
        ("metrics", "Bulkhead's metrics are for Prometheus"),
        ("tags", "only upstream writes those"),
    ] {
        if !config[key].is_null() {
            plan.leave(format!("{key} in the cloud-config"), why);
        }
    }
}
