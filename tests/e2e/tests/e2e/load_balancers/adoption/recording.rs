//! The Services and the account as cloud-provider-aws left them. To record them again:
//!
//! ```sh
//! cargo xtask bench --debug --upstream PATH \
//!   --record tests/e2e/tests/e2e/load_balancers/adoption/upstream.json
//! ```

use anyhow::{Context, Result};
use aws_lc_rs::digest::{SHA256, digest};
use bulkhead_lab::{Lab, ServiceExt};
use k8s_openapi::api::core::v1::{Node, Service};
use kube::ResourceExt;
use kube::api::Patch;
use serde_json::{Value, from_value, json};

pub struct Restored {
    pub cloud_config: String,
    pub services: Vec<Service>,
}

/// The API server gives each Service a new UID, so the names that come from it are replaced.
pub async fn restore(lab: &Lab) -> Result<Restored> {
    let recording: Value = serde_json::from_str(include_str!("upstream.json"))?;
    let nodes: Vec<Node> = from_value(recording["nodes"].clone())?;
    lab.cluster.create_all(nodes).await?;
    let mut cloud = recording["cloud"].to_string();
    let mut services = Vec::new();
    for old in from_value::<Vec<Service>>(recording["services"].clone())? {
        let new = lab.cluster.create_service(old.clone()).await?;
        let rename = |text: &str| {
            (text.replace(&old.load_balancer_name(), &new.load_balancer_name()))
                .replace(&group_hash(&old), &group_hash(&new))
        };
        cloud = rename(&cloud);
        let status = rename(&json!({ "status": old.status }).to_string());
        let status = Patch::Merge(serde_json::from_str::<Value>(&status)?);
        let (api, name) = (lab.cluster.services(), new.name_any());
        services.push(
            api.patch_status(&name, &Default::default(), &status)
                .await?,
        );
    }
    lab.ec2.load(&cloud)?;
    let cloud_config = recording["cloud_config"].as_str().context("no config")?;
    Ok(Restored {
        cloud_config: cloud_config.into(),
        services,
    })
}

/// The end of the name of an NLB's security group.
fn group_hash(service: &Service) -> String {
    let (name, uid) = (service.name_any(), service.uid().unwrap_or_default());
    let hash = digest(&SHA256, format!("kubernetes{name}default{uid}").as_bytes());
    hex::encode(&hash.as_ref()[..5])
}
