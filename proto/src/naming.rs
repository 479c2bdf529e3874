//! Applies a provider's `Naming`, so that it and its clients agree on what is foreign.

use regex::Regex;

use crate::v1::Naming;

/// A compiled [`Naming`].
#[derive(Clone, Debug)]
pub struct NamingRules {
    provider_ids: Vec<Regex>,
    regions: Vec<String>,
    node_names: Vec<Regex>,
}

/// What a providerID of this cloud and region says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InstanceRef<'a> {
    pub id: &'a str,
    pub zone: Option<&'a str>,
}

/// Why a providerID is foreign.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotOurs {
    #[error("is malformed, or belongs to another cloud")]
    Unrecognised,
    #[error("belongs to another region, {0}")]
    OtherRegion(String),
}

impl NamingRules {
    pub fn new(naming: &Naming) -> Result<Self, regex::Error> {
        let compile = |patterns: &[String]| -> Result<Vec<Regex>, regex::Error> {
            patterns.iter().map(|pattern| Regex::new(pattern)).collect()
        };
        Ok(Self {
            provider_ids: compile(&naming.provider_id_patterns)?,
            regions: naming.regions.clone(),
            node_names: compile(&naming.node_name_patterns)?,
        })
    }

    pub fn parse_provider_id<'a>(&self, provider_id: &'a str) -> Result<InstanceRef<'a>, NotOurs> {
        let captures = self
            .provider_ids
            .iter()
            .find_map(|pattern| pattern.captures(provider_id))
            .ok_or(NotOurs::Unrecognised)?;
        let group = |name| captures.name(name).map(|found| found.as_str());
        if let Some(region) = group("region")
            && !self.regions.iter().any(|ours| ours == region)
        {
            return Err(NotOurs::OtherRegion(region.to_owned()));
        }
        Ok(InstanceRef {
            id: group("id").ok_or(NotOurs::Unrecognised)?,
            zone: group("zone"),
        })
    }

    /// Whether this cloud and region give out such names.
    pub fn gives_out(&self, node_name: &str) -> bool {
        self.node_names.iter().any(|name| name.is_match(node_name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules() -> NamingRules {
        NamingRules::new(&Naming {
            provider_id_patterns: vec![
                r"^x://(?:(?P<zone>(?P<region>[a-z]+)-\d)/)?(?P<id>m\d+)$".into(),
            ],
            regions: vec!["north".into()],
            node_name_patterns: vec![r"^host-\d+$".into()],
        })
        .unwrap()
    }

    #[test]
    fn only_this_cloud_and_region_parse() {
        let parse = |text| rules().parse_provider_id(text);
        let found = |id, zone| Ok(InstanceRef { id, zone });
        assert_eq!(parse("x://north-1/m7"), found("m7", Some("north-1")));
        assert_eq!(parse("x://m7"), found("m7", None));
        assert_eq!(
            parse("x://south-1/m7"),
            Err(NotOurs::OtherRegion("south".into()))
        );
        assert_eq!(parse("y://north-1/m7"), Err(NotOurs::Unrecognised));
    }

    #[test]
    fn names_are_given_out_only_by_pattern() {
        assert!(rules().gives_out("host-1"));
        assert!(!rules().gives_out("laptop"));
    }
}
