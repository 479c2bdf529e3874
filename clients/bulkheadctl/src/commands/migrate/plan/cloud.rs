//! The cloud, its region and its config file.

use std::collections::BTreeSet;

use super::{Moved, NEW_SECRET, Place, Plan};
use crate::commands::migrate::{
    cloud_config::{CloudConfig, Origin},
    survey::Survey,
    text,
    upstream::Cloud,
};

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
        // AWS's file can hold a secret only as the password of a URL. Oracle's may hold an API key.
        _ if cloud == Cloud::Aws && !config.text.contains('@') => {
            return plan.set("cloud.config", &*config.text);
        }
        Origin::Key(key) => Place::ConfigMap(key.clone()),
        Origin::File(path) => Place::File(path.clone()),
    };
    let key = match cloud {
        Cloud::Aws => "cloud.conf",
        Cloud::Oci => "cloud-provider.yaml",
    };
    plan.set("cloud.configSecret.name", NEW_SECRET);
    plan.set("cloud.configSecret.key", key);
    plan.moved.push(Moved {
        key: key.to_owned(),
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_password_in_awss_file_stays_out_of_the_values() {
        let config = CloudConfig {
            origin: Origin::File("cloud.config".into()),
            text: "[ServiceOverride \"1\"]\nURL = https://user:hidden@ec2.example\n".into(),
        };
        let mut plan = Plan::default();
        carry_config(&config, Cloud::Aws, &mut plan);
        let secret = json!({ "name": NEW_SECRET, "key": "cloud.conf" });
        assert_eq!(plan.values, json!({ "cloud": { "configSecret": secret } }));
        assert_eq!(plan.moved[0].contents, config.text);
    }
}
