//! Which providerIDs are OCI's.

use bulkhead_proto::v1::Naming;

/// `ocid1.instance.<realm>.<region>[.<future use>].<unique>`, where the region is its key in the
/// oldest regions and its full name in the others.
const PROVIDER_ID: &str = concat!(
    r"^(?:oci://)?(?P<id>ocid1\.instance\.[a-z0-9]+\.(?P<region>[a-z0-9-]+)?",
    r"(?:\.[a-z0-9-]*)?\.[a-z0-9]{1,128})$"
);

pub(crate) fn naming(regions: Vec<String>) -> Naming {
    Naming {
        provider_id_patterns: vec![PROVIDER_ID.to_owned()],
        regions,
        // People choose the names, so none says that a machine was OCI's.
        node_name_patterns: Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use bulkhead_proto::{NamingRules, NotOurs};

    use super::*;

    #[test]
    fn only_instances_of_this_region_parse() {
        let rules = NamingRules::new(&naming(vec!["us-phoenix-1".into(), "phx".into()])).unwrap();
        let parse = |text: &str| rules.parse_provider_id(text).map(|it| it.id.to_owned());
        for id in [
            "ocid1.instance.oc1.phx.abc",
            "ocid1.instance.oc1.us-phoenix-1.abc",
            "ocid1.instance.oc1.phx.future.abc",
            "ocid1.instance.oc1..abc",
        ] {
            assert_eq!(parse(id).unwrap(), id);
            assert_eq!(parse(&format!("oci://{id}")).unwrap(), id);
        }
        let elsewhere = parse("ocid1.instance.oc1.iad.abc");
        assert_eq!(elsewhere, Err(NotOurs::OtherRegion("iad".into())));
        for foreign in [
            "oci://",
            "kwok://ocid1.instance.oc1.phx.abc",
            "ocid1.virtualnode.oc1.phx.abc",
            "ocid1.instance.oc1.phx.abc/../../vnics",
            "ocid1.instance.oc1.phx.abc?x=1",
        ] {
            assert_eq!(parse(foreign), Err(NotOurs::Unrecognised), "{foreign}");
        }
    }
}
