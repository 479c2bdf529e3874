//! The settings of routes.

use std::time::Duration;

use clap::{ArgAction, builder::BoolishValueParser};
use ipnet::IpNet;

use crate::values::period;

#[derive(clap::Args, Debug)]
pub struct RouteFlags {
    /// The range of all pod CIDRs, or two of different IP families with a comma between
    #[arg(long, value_name = "CIDRS", value_parser = cluster_cidr)]
    cluster_cidr: Option<ClusterCidr>,

    /// Make a cloud route for each pod CIDR [default: if --cluster-cidr is given and no CNI sets
    /// NetworkUnavailable]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true,
        action = ArgAction::Set, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub configure_cloud_routes: Option<bool>,

    /// How often the route tables are checked for drift
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = period)]
    pub route_reconciliation_period: Duration,

    /// Turn off the source/destination check of every Node's instance, with or without routes
    #[arg(long, num_args = 0..=1, require_equals = true, action = ArgAction::Set,
        default_value_t = false, default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub disable_source_dest_check: bool,
}

#[derive(Clone, Debug)]
struct ClusterCidr(Vec<IpNet>);

impl RouteFlags {
    pub fn cluster_cidrs(&self) -> impl Iterator<Item = IpNet> {
        self.cluster_cidr.iter().flat_map(|given| &given.0).copied()
    }

    pub fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(
            self.configure_cloud_routes != Some(true) || self.cluster_cidrs().next().is_some(),
            "--configure-cloud-routes needs --cluster-cidr; give it the range of the pod CIDRs, or \
             pass --configure-cloud-routes=false"
        );
        Ok(())
    }

    /// The CIDRs to make routes in. None if routes are off.
    pub fn scope(&self) -> Vec<IpNet> {
        let is_on = self.configure_cloud_routes != Some(false);
        self.cluster_cidrs().filter(|_| is_on).collect()
    }
}

/// Templates pass an empty value for none.
fn cluster_cidr(text: &str) -> Result<ClusterCidr, String> {
    let parse = |part: &str| match part.trim().parse::<IpNet>() {
        Ok(cidr) => Ok(cidr.trunc()),
        Err(_) => Err(format!("{part:?} is not a CIDR such as 10.244.0.0/16")),
    };
    let parts = text.split(',').filter(|_| !text.trim().is_empty());
    let cidrs = parts.map(parse).collect::<Result<Vec<_>, _>>()?;
    match &*cidrs {
        [] | [_] | [IpNet::V4(_), IpNet::V6(_)] | [IpNet::V6(_), IpNet::V4(_)] => {
            Ok(ClusterCidr(cidrs))
        }
        _ => Err("give one CIDR, or one of each IP family".into()),
    }
}

#[cfg(test)]
mod tests {
    use crate::flags::Flags;

    fn scope(arguments: &str) -> anyhow::Result<String> {
        let flags = Flags::of(arguments)?.route;
        flags.check().map(|()| format!("{:?}", flags.scope()))
    }

    #[test]
    fn routes_are_on_with_a_cluster_cidr_unless_switched_off() {
        for (arguments, expected) in [
            ("", "[]"),
            ("--cluster-cidr=", "[]"),
            ("--cluster-cidr=10.244.1.1/16", "[10.244.0.0/16]"),
            (
                "--cluster-cidr fd00::/48,10.0.0.0/8 --configure-cloud-routes",
                "[fd00::/48, 10.0.0.0/8]",
            ),
            (
                "--cluster-cidr=10.244.0.0/16 --configure-cloud-routes=false",
                "[]",
            ),
        ] {
            assert_eq!(scope(arguments).unwrap(), expected, "{arguments}");
        }
    }

    #[test]
    fn a_bad_cluster_cidr_is_named() {
        for arguments in [
            "--configure-cloud-routes=true",
            "--cluster-cidr=10.244.0.0",
            "--cluster-cidr=10.244.0.0/33",
            "--cluster-cidr=10.244.0.0/16,",
            "--cluster-cidr=10.244.0.0/16,10.245.0.0/16",
        ] {
            let error = scope(arguments).unwrap_err().to_string();
            assert!(error.contains("--cluster-cidr"), "{arguments}: {error}");
        }
    }
}
