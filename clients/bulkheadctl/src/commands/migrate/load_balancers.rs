//! The Services that need upstream.

use serde_json::Value;

use super::{text, upstream::Cloud};
use crate::output::items;

pub const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
const AWS_TYPE: &str = "service.beta.kubernetes.io/aws-load-balancer-type";

/// Each Service is NAMESPACE/NAME.
#[derive(Default)]
pub struct LoadBalancers {
    /// Upstream keeps their load balancers, or has yet to remove them.
    pub served: Vec<String>,
    /// Another controller serves them, but only upstream takes off the finalizer that it gave them.
    pub held: Vec<String>,
}

impl LoadBalancers {
    pub fn among(services: &[Value], cloud: Cloud) -> Self {
        let mut found = Self::default();
        for service in services {
            let (metadata, spec) = (&service["metadata"], &service["spec"]);
            let is_held = items(metadata, "finalizers").any(|it| it == FINALIZER);
            if spec["loadBalancerClass"].is_string() || !(spec["type"] == "LoadBalancer" || is_held)
            {
                continue;
            }
            let name = format!(
                "{}/{}",
                text(&metadata["namespace"]),
                text(&metadata["name"])
            );
            let kind = text(&metadata["annotations"][AWS_TYPE]);
            if cloud != Cloud::Aws || !matches!(kind, "external" | "nlb-ip") {
                found.served.push(name);
            } else if is_held {
                found.held.push(name);
            }
        }
        found
    }
}
