//! What `--check-config` prints.

use std::fmt::{self, Display};

use super::{Given, IpFamily, Service, Settings};

impl Display for Settings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let discovered = |given: &Option<Given>| match given {
            Some(given) => given.to_string(),
            None if self.metadata_enabled => "from the metadata service, at start".to_owned(),
            None => "none".to_owned(),
        };
        let list = |items: Vec<String>, default: &str| match items.is_empty() {
            true => default.to_owned(),
            false => items.join(", "),
        };
        let families = match (&self.families[..], &self.default_families[..]) {
            ([], []) => "ipv4, or ipv6 on an instance with no IPv4".to_owned(),
            ([], flag) => format!("{} on a dual-stack instance", IpFamily::list(flag)),
            (file, _) => IpFamily::list(file),
        };
        let role = self.role.as_ref();
        let source_arn = role.and_then(|role| role.source_arn.as_deref());
        let rows = [
            ("region", discovered(&self.region)),
            ("cluster ID", discovered(&self.cluster_id)),
            ("VPC", discovered(&self.vpc_id)),
            ("IP families", families),
            (
                "route tables",
                list(self.route_table_ids.clone(), "those with the cluster's tag"),
            ),
            ("topology types", self.topology_types.to_string()),
            ("EC2 endpoint", self.ec2_endpoint()),
            ("credentials", self.credentials()),
            ("role", role.map_or("none", |role| &role.arn).to_owned()),
            ("source ARN", source_arn.unwrap_or("none").to_owned()),
        ];
        for (name, value) in rows {
            writeln!(out, "{name}: {value}")?;
        }
        if let Some(bundle) = &self.ca_bundle {
            writeln!(out, "CA bundle: {bundle}")?;
        }
        for custom in &self.overrides {
            writeln!(out, "service override: {custom}")?;
        }
        Ok(())
    }
}

impl Settings {
    fn ec2_endpoint(&self) -> String {
        let region = self.region.as_ref().map_or("", |region| &region.value);
        if let Some(url) = &self.endpoint {
            format!("{url} (from --cloud-endpoint)")
        } else if let Some(custom) = self.service_override(Service::Ec2, region) {
            format!("{} (from the cloud-config)", custom.url)
        } else if let Some(given) = &self.sdk_endpoint {
            given.to_string()
        } else {
            "the SDK's choice for the region".to_owned()
        }
    }

    fn credentials(&self) -> String {
        match &self.web_identity {
            Some(identity) => format!("a web identity token for {}", identity.role),
            None if self.has_static_keys => "keys in the environment (hidden)".to_owned(),
            None => "the SDK's chain, at the first request".to_owned(),
        }
    }
}
