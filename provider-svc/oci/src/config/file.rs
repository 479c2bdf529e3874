//! The YAML file of oci-cloud-controller-manager. It holds a private key, so no error quotes it.

use std::collections::BTreeMap;

use bulkhead_provider_core::cloud::config::{ConfigError, ConfigFile, unknown_name};
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_saphyr::{DuplicateKeyPolicy, Error};

const KEYS: &[&str] = &[
    "auth",
    "useInstancePrincipals",
    "useWorkloadIdentity",
    "compartment",
    "additionalCompartments",
    "vcn",
    "regionKey",
    "routeTables",
    "loadBalancer",
    "rateLimiter",
    "metrics",
    "tags",
];
const AUTH_KEYS: &[&str] = &[
    "region",
    "regionKey",
    "tenancy",
    "user",
    "fingerprint",
    "key",
    "passphrase",
    "key_passphrase",
    "compartment",
    "useInstancePrincipals",
];

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct CloudConfig {
    pub auth: Option<UserAuth>,
    pub use_instance_principals: Option<bool>,
    pub use_workload_identity: Option<bool>,
    pub compartment: Option<String>,
    pub additional_compartments: Option<Vec<String>>,
    pub vcn: Option<String>,
    pub region_key: Option<String>,
    pub route_tables: Option<Vec<String>>,
    pub load_balancer: Option<LoadBalancer>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct UserAuth {
    pub region: Option<String>,
    pub region_key: Option<String>,
    pub tenancy: Option<String>,
    pub user: Option<String>,
    pub fingerprint: Option<String>,
    pub key: Option<String>,
    pub passphrase: Option<String>,
    #[serde(rename = "key_passphrase")]
    pub key_passphrase: Option<String>,
    pub compartment: Option<String>,
    pub use_instance_principals: Option<bool>,
}

#[derive(Deserialize)]
pub(super) struct LoadBalancer {
    pub disabled: Option<bool>,
    pub subnet1: Option<String>,
}

type KeysOnly = BTreeMap<String, IgnoredAny>;

#[derive(Default, Deserialize)]
struct AuthKeys {
    auth: Option<KeysOnly>,
}

impl CloudConfig {
    /// The file's settings, and warnings about it.
    pub(super) fn parse(file: &ConfigFile) -> Result<(Self, Vec<String>), ConfigError> {
        let config: Option<Self> = read(file).map_err(|error| {
            let line = error.location().map(|at| format!(", line {}", at.line()));
            let (name, line) = (&file.name, line.unwrap_or_default());
            ConfigError(format!("{name}{line}: {}", problem(&error)))
        })?;
        let config = config.unwrap_or_default();
        let warnings = warnings(file, &config);
        Ok((config, warnings))
    }
}

/// A key may repeat only where it is not read, as a regional subnet does in `securityLists`.
fn read<T: DeserializeOwned>(file: &ConfigFile) -> Result<T, Error> {
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::PassThrough };
    serde_saphyr::from_str_with_options(&file.text, options)
}

fn problem(error: &Error) -> &'static str {
    match error.without_snippet() {
        Error::Message { msg, .. } if msg.starts_with("duplicate field") => {
            "a key is given twice in this YAML; remove one"
        }
        Error::MultipleDocuments { .. } => "the file has several YAML documents; keep one",
        Error::Unexpected { .. } | Error::InvalidScalar { .. } | Error::SerdeInvalidType { .. } => {
            "malformed YAML: the wrong kind of value; check its indentation, brackets and booleans"
        }
        _ => "malformed YAML; check its indentation (spaces, no tabs), colons and quotes",
    }
}

fn warnings(file: &ConfigFile, config: &CloudConfig) -> Vec<String> {
    let top: KeysOnly = read(file).unwrap_or_default();
    let AuthKeys { auth } = read(file).unwrap_or_default();
    let mut warnings = Vec::new();
    for (keys, known, kind) in [
        (&top, KEYS, "key"),
        (&auth.unwrap_or_default(), AUTH_KEYS, "auth key"),
    ] {
        for key in keys.keys().filter(|key| !known.contains(&key.as_str())) {
            // A line of a badly indented private key may read as a key.
            let is_word = key.len() <= 24
                && key
                    .chars()
                    .all(|c| c.is_ascii_alphabetic() || "_-".contains(c));
            warnings.push(match is_word {
                true => unknown_name(kind, key, known),
                false => format!("an unknown {kind} is ignored; check the indentation"),
            });
        }
    }
    if top.contains_key("rateLimiter") {
        warnings.push(
            "rateLimiter is ignored; size the budget with --read-share and --write-share"
                .to_owned(),
        );
    }
    for key in ["metrics", "tags"]
        .into_iter()
        .filter(|key| top.contains_key(*key))
    {
        warnings.push(format!(
            "{key} is ignored; only Oracle's controller and CSI driver read it"
        ));
    }
    if (config.load_balancer.as_ref()).is_some_and(|it| it.disabled != Some(true)) {
        warnings.push(
            "loadBalancer is active, but Bulkhead serves no Service of type LoadBalancer. See \
             \"Keeping Oracle's controller for load balancers\" in docs/oci.md, or set \
             loadBalancer.disabled: true"
                .to_owned(),
        );
    }
    let locate = |warning| format!("{}: {warning}", file.name);
    warnings.into_iter().map(locate).collect()
}
