//! What the keys of upstream's cloud-config file mean.

use std::collections::BTreeMap;

use bulkhead_provider_core::cloud::config::{ConfigFile, unknown_name, url};
use regex::Regex;

use super::{
    BalancingConfig, ConfigError, IpFamily,
    gcfg::{self, Entry, Fault, Section},
    values::{self, Role, Service, ServiceOverride},
};

const GLOBAL_KEYS: &[&str] = &[
    "Zone",
    "Region",
    "VPC",
    "RouteTableID",
    "KubernetesClusterID",
    "KubernetesClusterTag",
    "RoleARN",
    "SourceARN",
    "NodeIPFamilies",
    "SupportedTopologyInstanceTypePattern",
    "SubnetID",
    "DisableSecurityGroupIngress",
    "ElbSecurityGroup",
    "NLBSecurityGroupMode",
    "ClusterServiceLoadBalancerHealthProbeMode",
    "ClusterServiceSharedLoadBalancerHealthProbePort",
    "ClusterServiceSharedLoadBalancerHealthProbePath",
];
const OVERRIDE_KEYS: &[&str] = &[
    "Service",
    "Region",
    "URL",
    "SigningRegion",
    "SigningName",
    "SigningMethod",
];
const SERVICES: &[&str] = &[
    "EC2",
    "STS",
    "ec2imds",
    "Elastic Load Balancing",
    "Elastic Load Balancing v2",
    "elasticloadbalancing",
    "KMS",
];

#[derive(Debug, Default)]
pub(super) struct CloudConfig {
    pub(super) zone_region: Option<String>,
    pub(super) region: Option<String>,
    pub(super) vpc_id: Option<String>,
    pub(super) cluster_id: Option<String>,
    pub(super) legacy_id: Option<String>,
    pub(super) route_table_ids: Vec<String>,
    pub(super) families: Vec<IpFamily>,
    pub(super) topology_types: Option<Regex>,
    pub(super) balancing: BalancingConfig,
    pub(super) role: Option<Role>,
    pub(super) overrides: Vec<ServiceOverride>,
    pub(super) warnings: Vec<String>,
}

impl CloudConfig {
    pub(super) fn parse(ConfigFile { name, text }: &ConfigFile) -> Result<Self, ConfigError> {
        let locate = |fault: Fault| format!("{name}, line {}: {}", fault.line, fault.problem);
        let mut warnings = Vec::new();
        let mut config = gcfg::parse(text)
            .and_then(|sections| Self::interpret(sections, &mut warnings))
            .map_err(|fault| ConfigError(locate(fault)))?;
        warnings.sort_by_key(|warning| warning.line);
        config.warnings = warnings.into_iter().map(locate).collect();
        Ok(config)
    }

    fn interpret(sections: Vec<Section>, warnings: &mut Vec<Fault>) -> Result<Self, Fault> {
        let (global, overrides) = group(sections, warnings);
        let source_arn = global.one("SourceARN", |arn| {
            values::arn_account(arn).map(|_| arn.to_owned())
        })?;
        let role = global.one("RoleARN", |arn| {
            Ok(Role {
                account: values::arn_account(arn)?,
                arn: arn.to_owned(),
                source_arn: source_arn.clone(),
            })
        })?;
        let mut config = Self {
            zone_region: global.one("Zone", values::zone_region)?,
            region: global.one("Region", values::region)?,
            vpc_id: global.one("VPC", values::vpc_id)?,
            cluster_id: global.one("KubernetesClusterID", values::cluster_id)?,
            legacy_id: global.one("KubernetesClusterTag", values::cluster_id)?,
            route_table_ids: global.list("RouteTableID", values::route_table_id)?,
            families: global.list("NodeIPFamilies", str::parse)?,
            topology_types: global.one("SupportedTopologyInstanceTypePattern", values::pattern)?,
            role,
            balancing: BalancingConfig::read(
                |key| {
                    global
                        .last(key)
                        .map(|entry| entry.value.as_deref().map(unquote))
                },
                |key, problem| warnings.push(global.fault(key, problem)),
            ),
            ..Self::default()
        };
        if differ(&config.cluster_id, &config.legacy_id) {
            let problem = "differs from KubernetesClusterID; keep one of them";
            return Err(global.fault("KubernetesClusterTag", problem));
        }
        if differ(&config.zone_region, &config.region) {
            let problem = "is ignored, because Zone is in another region; keep one of them";
            warnings.push(global.fault("Region", problem));
        }
        if source_arn.is_some() && config.role.is_none() {
            warnings.push(global.fault("SourceARN", "has no effect without RoleARN"));
        }
        for keys in overrides.values() {
            config.add_override(keys, warnings)?;
        }
        Ok(config)
    }

    fn add_override(&mut self, keys: &Keys, warnings: &mut Vec<Fault>) -> Result<(), Fault> {
        let name = keys.required("Service", |text| Ok(text.to_owned()))?;
        let is_named = |service: &Service| service.name().eq_ignore_ascii_case(&name);
        let Some(service) = Service::ALL.into_iter().find(is_named) else {
            if let Err(unknown) = recognise("service", &name, SERVICES) {
                warnings.push(keys.fault("Service", &unknown));
            }
            return Ok(());
        };
        match (service, self.add_known_override(service, keys)) {
            // As with their other keys, it stops only load balancers.
            (Service::Elb | Service::ElbV2, Err(fault)) => {
                self.balancing.faults.push(fault.problem.clone());
                warnings.push(fault);
                Ok(())
            }
            (_, outcome) => outcome,
        }
    }

    fn add_known_override(&mut self, service: Service, keys: &Keys) -> Result<(), Fault> {
        let text = |text: &str| Ok(text.to_owned());
        let custom = ServiceOverride {
            service,
            region: keys.required("Region", values::region)?,
            url: keys.required("URL", url)?,
            signing_region: keys.required("SigningRegion", text)?,
            signing_name: keys.one("SigningName", text)?,
        };
        let mut earlier = self.overrides.iter();
        if earlier.any(|other| other.service == service && other.region == custom.region) {
            let problem = "has two ServiceOverride sections for one region; remove one";
            return Err(keys.fault("Service", problem));
        }
        self.overrides.push(custom);
        Ok(())
    }
}

/// The entries of a section, however often it was opened, under their keys' proper spellings.
#[derive(Default)]
struct Keys {
    header_line: usize,
    entries: Vec<Entry>,
}

/// `[Global]`, and each `[ServiceOverride]` by name.
fn group(sections: Vec<Section>, warnings: &mut Vec<Fault>) -> (Keys, BTreeMap<String, Keys>) {
    let mut global = Keys::default();
    let mut overrides = BTreeMap::<String, Keys>::new();
    let mut warn = |line, problem| warnings.push(Fault { line, problem });
    for section in sections {
        let kind = recognise("section", &section.name, &["Global", "ServiceOverride"]);
        let (keys, known) = match (kind, section.subsection) {
            (Ok("Global"), None) => (&mut global, GLOBAL_KEYS),
            (Ok("ServiceOverride"), name) => {
                let keys = overrides.entry(name.unwrap_or_default()).or_default();
                (keys, OVERRIDE_KEYS)
            }
            (kind, _) => {
                let named = || "[Global] with a name is ignored; remove the name".to_owned();
                warn(section.line, kind.err().unwrap_or_else(named));
                continue;
            }
        };
        keys.header_line = section.line;
        for entry in section.entries {
            match recognise("key", &entry.key, known).map(str::to_owned) {
                Ok(key) => keys.entries.push(Entry { key, ..entry }),
                Err(unknown) => warn(entry.line, unknown),
            }
        }
    }
    (global, overrides)
}

impl Keys {
    fn last(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().rfind(|entry| entry.key == key)
    }

    /// The last value wins, and an empty one counts as none.
    fn one<T>(
        &self,
        key: &str,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, Fault> {
        let Some(entry) = self.last(key) else {
            return Ok(None);
        };
        match entry.value.as_deref().map(unquote) {
            None => Err(entry.fault(&format!("has no value; write {key} = <value>"))),
            Some("") => Ok(None),
            Some(value) => read(value).map(Some).map_err(|why| entry.fault(&why)),
        }
    }

    fn required<T>(&self, key: &str, read: impl Fn(&str) -> Result<T, String>) -> Result<T, Fault> {
        let missing = || self.fault(key, "is missing from this ServiceOverride; add it");
        self.one(key, read)?.ok_or_else(missing)
    }

    /// A key may be repeated or hold a comma list. Without `=`, it empties the list.
    fn list<T: PartialEq>(
        &self,
        key: &str,
        read: impl Fn(&str) -> Result<T, String>,
    ) -> Result<Vec<T>, Fault> {
        let mut list = Vec::new();
        for entry in self.entries.iter().filter(|entry| entry.key == key) {
            let Some(value) = &entry.value else {
                list.clear();
                continue;
            };
            let items = value.split(|c: char| c == ',' || c.is_whitespace());
            for text in items.map(unquote).filter(|text| !text.is_empty()) {
                let item = read(text).map_err(|why| entry.fault(&why))?;
                if !list.contains(&item) {
                    list.push(item);
                }
            }
        }
        Ok(list)
    }

    fn fault(&self, key: &str, problem: &str) -> Fault {
        let entry = self.last(key);
        Fault {
            line: entry.map_or(self.header_line, |entry| entry.line),
            problem: format!("{key}: {problem}"),
        }
    }
}

impl Entry {
    fn fault(&self, problem: &str) -> Fault {
        Fault {
            line: self.line,
            problem: format!("{}: {problem}", self.key),
        }
    }
}

/// gcfg keeps single and typographic quotes, but no value that we read has them at its ends.
fn unquote(value: &str) -> &str {
    value.trim().trim_matches(['\'', '‘', '’', '“', '”']).trim()
}

/// The proper spelling of `name`, or a warning that offers the nearest.
fn recognise(kind: &str, name: &str, known: &[&'static str]) -> Result<&'static str, String> {
    let proper = known.iter().find(|it| it.eq_ignore_ascii_case(name));
    (proper.copied()).ok_or_else(|| unknown_name(kind, name, known))
}

fn differ(one: &Option<String>, other: &Option<String>) -> bool {
    one.is_some() && other.is_some() && one != other
}
