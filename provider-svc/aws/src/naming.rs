//! Which providerIDs and Node names are EC2's, and how to search for a name.

use std::net::Ipv4Addr;

use bulkhead_proto::{short_name, v1::Naming};
use bulkhead_provider_core::cloud::{Field, NameSearch};

const INSTANCE_ID: &str = "i-[0-9a-f]{1,32}";
/// Local and Wavelength zones start with their region too: `us-west-2-lax-1b`.
const ZONE: &str = "(?i:(?P<region>[a-z]{2,4}(?:-[a-z]+)+-[0-9]+)(?:[a-z]|-[a-z0-9-]+)?)";
/// It has no colon, which keeps other schemes out.
const SEGMENT: &str = "[A-Za-z0-9._-]*/";

pub(crate) fn naming(region: &str) -> Naming {
    let id = format!("(?P<id>{INSTANCE_ID})/*$");
    let domain = regex::escape(&domain(region));
    Naming {
        provider_id_patterns: vec![
            format!("^(?:aws://)?(?:{SEGMENT})*?(?P<zone>{ZONE})/(?:{SEGMENT})*{id}"),
            format!("^(?:aws://{SEGMENT})?(?:{SEGMENT})*{id}"),
        ],
        regions: vec![region.to_owned()],
        // Without the domain, a name could be any region's.
        node_name_patterns: vec![
            format!(r"^ip(?:-[0-9]{{1,3}}){{4}}\.{domain}$"),
            format!(r"^{INSTANCE_ID}\.{domain}$"),
        ],
    }
}

fn domain(region: &str) -> String {
    match region {
        "us-east-1" => "ec2.internal".to_owned(),
        _ => format!("{region}.compute.internal"),
    }
}

pub(crate) fn name_search(node_name: &str) -> NameSearch {
    let host = short_name(node_name);
    if is_instance_id(host) {
        NameSearch::Lookup(Field::Id, host.to_owned())
    } else if let Some(address) = address_in(host) {
        NameSearch::Lookup(Field::Name("private-ip-address"), address.to_string())
    } else {
        NameSearch::Lookup(Field::Name("private-dns-name"), node_name.to_owned())
    }
}

/// The host name that EC2 derives from an address.
pub(crate) fn ip_name(address: Ipv4Addr) -> String {
    format!("ip-{address}").replace('.', "-")
}

fn address_in(host: &str) -> Option<Ipv4Addr> {
    host.strip_prefix("ip-")?.replace('-', ".").parse().ok()
}

fn is_instance_id(text: &str) -> bool {
    text.strip_prefix("i-").is_some_and(|digits| {
        (1..=32).contains(&digits.len())
            && digits.chars().all(|c| matches!(c, '0'..='9' | 'a'..='f'))
    })
}

#[cfg(test)]
mod tests {
    use bulkhead_proto::{InstanceRef, NamingRules, NotOurs};

    use super::*;

    fn rules(region: &str) -> NamingRules {
        NamingRules::new(&naming(region)).unwrap()
    }

    #[test]
    fn every_form_of_provider_id_parses() {
        let rules = rules("us-east-1");
        for (provider_id, zone) in [
            ("aws:///us-east-1a/i-0abc", Some("us-east-1a")),
            ("aws:///us-east-1a/i-0abc/", Some("us-east-1a")),
            ("aws://us-east-1a/i-0abc", Some("us-east-1a")),
            ("aws://anything/us-east-1a/i-0abc", Some("us-east-1a")),
            ("/us-east-1a/i-0abc", Some("us-east-1a")),
            ("aws:///us-east-1-bos-1a/i-0abc", Some("us-east-1-bos-1a")),
            (
                "aws:///us-east-1-wl1-bos-wlz-1/i-0abc",
                Some("us-east-1-wl1-bos-wlz-1"),
            ),
            ("aws:////i-0abc", None),
            ("aws:///i-0abc", None),
            ("aws:///rack-7/i-0abc", None),
            ("i-0abc", None),
        ] {
            let expected = InstanceRef { id: "i-0abc", zone };
            assert_eq!(rules.parse_provider_id(provider_id), Ok(expected));
        }
    }

    #[test]
    fn zones_of_other_regions_are_foreign() {
        let rules = rules("us-east-1");
        for (provider_id, region) in [
            ("aws:///us-west-2a/i-0abc", "us-west-2"),
            ("aws://us-west-2a/i-0abc", "us-west-2"),
            ("aws:///us-west-2-lax-1b/i-0abc", "us-west-2"),
            ("aws:///us-east-10a/i-0abc", "us-east-10"),
            ("aws:///us-gov-east-1a/i-0abc", "us-gov-east-1"),
            ("eusc-de-east-1a/task/i-0abc", "eusc-de-east-1"),
        ] {
            let expected = NotOurs::OtherRegion(region.to_owned());
            assert_eq!(rules.parse_provider_id(provider_id), Err(expected));
        }
    }

    #[test]
    fn other_schemes_and_malformed_ids_are_foreign() {
        let rules = rules("us-east-1");
        for provider_id in [
            "",
            "aws://i-0abc",
            "aws:///us-east-1a/vol-123",
            "aws:///us-east-1a/i-",
            "aws:///us-east-1a/i-*",
            "aws:///us-east-1a/i-0abc\n",
            "aws:///us-east-1a/task/fargate-ip-192-168-164-88.internal",
            "eks-hybrid:///us-east-1/cluster/mi-0abc",
            "other:///us-east-1a/i-0abc",
            "kwok:i-0abc",
        ] {
            let parsed = rules.parse_provider_id(provider_id);
            assert_eq!(parsed, Err(NotOurs::Unrecognised), "{provider_id}");
        }
    }

    #[test]
    fn only_names_in_the_regions_domain_are_given_out() {
        let (east, west) = (rules("us-east-1"), rules("us-west-2"));
        for (name, in_east, in_west) in [
            ("ip-10-0-1-5.ec2.internal", true, false),
            ("i-0abc.ec2.internal", true, false),
            ("ip-10-0-1-5.us-west-2.compute.internal", false, true),
            ("ip-10-0-1-5", false, false),
            ("ip-10-0-1-5.corp.example", false, false),
            ("fargate-ip-10-0-1-5.ec2.internal", false, false),
        ] {
            let given_out = (east.gives_out(name), west.gives_out(name));
            assert_eq!(given_out, (in_east, in_west), "{name}");
        }
    }

    #[test]
    fn a_name_is_searched_by_what_it_tells() {
        let (ip, dns) = (
            Field::Name("private-ip-address"),
            Field::Name("private-dns-name"),
        );
        for (name, field, value) in [
            ("i-0abc", Field::Id, "i-0abc"),
            ("i-0abc.corp.example", Field::Id, "i-0abc"),
            ("ip-10-0-1-5", ip, "10.0.1.5"),
            ("ip-10-0-1-5.corp.example", ip, "10.0.1.5"),
            ("ip-10-0-1-500", dns, "ip-10-0-1-500"),
            ("i-*", dns, "i-*"),
            ("worker.corp.example", dns, "worker.corp.example"),
        ] {
            assert_eq!(name_search(name), NameSearch::Lookup(field, value.into()));
        }
    }
}
