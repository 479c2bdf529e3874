//! The settings in effect: flags first, then the cloud-config file.

mod file;
mod scope;
mod workload;

use std::{
    fmt::{self, Display},
    sync::Arc,
};

use bulkhead_provider_core::cloud::config::{
    ConfigError, ConfigFile, Given, IpFamily, Overrides, url,
};

use reqwest::Certificate;

use self::file::{CloudConfig, UserAuth};
use crate::{
    auth::{Exchange, Signer, key},
    metadata, regions,
};

const CA_FILE: &str = "OCI_DEFAULT_CERTS_PATH";

/// Everything that is known without a call. `Display` lists it for people, without secrets.
#[derive(Clone)]
pub struct Settings {
    pub(crate) identity: Identity,
    pub(crate) metadata_url: String,
    pub(crate) region: Option<Given>,
    /// The file's, which an instance principal does not use.
    pub(crate) ignored_region: Option<String>,
    pub(crate) region_key: Option<String>,
    pub(crate) compartment: Option<Given>,
    pub(crate) additional_compartments: Vec<String>,
    pub(crate) vcn: Option<Given>,
    /// A subnet whose VCN is the cluster's, if that is not given.
    pub(crate) vcn_subnet: Option<String>,
    pub(crate) cluster_id: Option<Given>,
    pub(crate) route_table_ids: Vec<String>,
    /// The domain of a realm that is not otherwise known.
    pub(crate) default_realm: Option<String>,
    pub(crate) token_endpoint: Option<String>,
    /// Where this machine gets its tokens, if that is not the scope's region.
    pub(crate) token_region: Option<String>,
    /// The file's tables that are in the regions of further scopes.
    further_table_ids: Vec<String>,
    /// The CAs to trust in place of the system's.
    pub(crate) authorities: Option<Vec<Certificate>>,
    pub(crate) endpoint: Option<String>,
    pub(crate) ipv6_cluster: bool,
    pub(crate) families: Vec<IpFamily>,
    warnings: Vec<String>,
}

#[derive(Clone)]
pub(crate) enum Identity {
    User { id: String, signer: Arc<Signer> },
    Instance,
    Workload(Exchange),
}

impl Settings {
    /// Reads the file and the environment, and calls nothing.
    pub fn load(flags: Overrides) -> Result<Self, ConfigError> {
        let file = flags.read_file()?.ok_or_else(|| {
            ConfigError(
                "--cloud-provider=oci needs --cloud-config, the path of its YAML file".into(),
            )
        })?;
        Self::combine(flags, &file, |name| std::env::var(name).ok())
    }

    /// Things that are probably mistakes, each with its fix.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn combine(
        flags: Overrides,
        file: &ConfigFile,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, ConfigError> {
        let (config, mut warnings) = CloudConfig::parse(file)?;
        let (auth, given) = (config.auth.unwrap_or_default(), Given::new);
        let as_instance = [config.use_instance_principals, auth.use_instance_principals];
        let identity = match (
            as_instance.contains(&Some(true)),
            config.use_workload_identity,
        ) {
            (true, Some(true)) => {
                let message =
                    "useInstancePrincipals and useWorkloadIdentity are both true; keep one";
                return Err(ConfigError(message.to_owned()));
            }
            (true, _) => Identity::Instance,
            (_, Some(true)) => Identity::Workload(workload::exchange(&variable)?),
            _ => user(&auth, &mut warnings)?,
        };
        let mut region = given("auth.region", auth.region);
        let ignored_region = region.take_if(|_| matches!(identity, Identity::Instance));
        let checked_variable = |name: &'static str, check: fn(&str) -> Result<String, String>| {
            Given::check(given(name, variable(name)), check).map(|it| it.map(|it| it.value))
        };
        let compartment = given("compartment", config.compartment)
            .or(given("auth.compartment", auth.compartment));
        let vcn = given("--vpc-id", flags.vpc_id.clone()).or(given("vcn", config.vcn));
        let balancer = config
            .load_balancer
            .filter(|it| it.disabled != Some(true) && vcn.is_none());
        let subnet = given("loadBalancer.subnet1", balancer.and_then(|it| it.subnet1));
        let region_key =
            given("regionKey", config.region_key).or(given("auth.regionKey", auth.region_key));
        let mut settings = Self {
            identity,
            metadata_url: (checked_variable("OCI_METADATA_BASE_URL", url)?)
                .unwrap_or_else(|| metadata::DEFAULT_URL.to_owned()),
            region: Given::check(region, regions::full_name)?,
            ignored_region: ignored_region.map(|it| {
                regions::full_name(&it.value).unwrap_or_else(|_| "not a region".to_owned())
            }),
            region_key: region_key.map(|it| it.value.to_ascii_lowercase()),
            compartment: Given::check(compartment, compartment_id)?,
            additional_compartments: each(
                "additionalCompartments",
                config.additional_compartments,
                compartment_id,
            )?,
            vcn: Given::check(vcn, |id| ocid(id, "vcn"))?,
            vcn_subnet: Given::check(subnet, |id| ocid(id, "subnet"))?.map(|it| it.value),
            cluster_id: Given::check(given("--cluster-id", flags.cluster_id.clone()), cluster_id)?,
            route_table_ids: each("routeTables", config.route_tables, |id| {
                ocid(id, "routetable")
            })?,
            default_realm: checked_variable("OCI_DEFAULT_REALM", regions::domain)?,
            token_endpoint: checked_variable("OCI_SDK_AUTH_CLIENT_REGION_URL", host_or_url)?,
            token_region: None,
            further_table_ids: Vec::new(),
            authorities: (given(CA_FILE, variable(CA_FILE)).map(|path| authorities(&path.value)))
                .transpose()?,
            endpoint: flags.checked_endpoint()?,
            ipv6_cluster: flags.default_families == [IpFamily::V6]
                || variable("CLUSTER_IP_FAMILY").is_some_and(|it| it.eq_ignore_ascii_case("IPv6")),
            families: flags.default_families,
            warnings,
        };
        if settings.vcn.is_none() && settings.vcn_subnet.is_none() {
            let warning = "no VCN is set, so every instance of the compartment counts as the \
                cluster's. Set vcn in the cloud-config";
            settings.warnings.push(warning.to_owned());
        }
        settings.make_room_for(&flags.scopes);
        Ok(settings)
    }
}

fn user(auth: &UserAuth, warnings: &mut Vec<String>) -> Result<Identity, ConfigError> {
    let field = |name, value: &Option<String>, check: fn(&str) -> Result<String, String>| {
        let given = Given::check(Given::new(name, value.clone()), check)?;
        Ok(required(name, given)?.value)
    };
    let tenancy = field("auth.tenancy", &auth.tenancy, |id| ocid(id, "tenancy"))?;
    let id = field("auth.user", &auth.user, |id| ocid(id, "user"))?;
    let fingerprint = field("auth.fingerprint", &auth.fingerprint, fingerprint)?;
    let pem = field("auth.key", &auth.key, |pem| Ok(pem.to_owned()))?;
    let passphrases = [&auth.key_passphrase, &auth.passphrase]
        .into_iter()
        .flatten();
    let passphrase = passphrases.map(String::as_str).find(|it| !it.is_empty());
    let key = key::read(pem.as_bytes(), passphrase)
        .map_err(|problem| ConfigError(format!("auth.key: {problem}")))?;
    if let Some(actual) = key::fingerprint(&key).filter(|it| !it.eq_ignore_ascii_case(&fingerprint))
    {
        warnings.push(format!(
            "auth.fingerprint is not that of auth.key, which is {actual}; OCI will refuse it"
        ));
    }
    let signer = Arc::new(Signer::new(format!("{tenancy}/{id}/{fingerprint}"), key));
    Ok(Identity::User { id, signer })
}

fn required<T>(name: &str, value: Option<T>) -> Result<T, ConfigError> {
    value.ok_or_else(|| {
        ConfigError(format!(
            "{name} is missing from --cloud-config; set it, or set useInstancePrincipals: true"
        ))
    })
}

/// Oracle's SDK takes a bare host for an HTTPS one.
fn host_or_url(text: &str) -> Result<String, String> {
    match text.contains("://") {
        true => url(text),
        false => url(&format!("https://{text}")),
    }
}

fn authorities(path: &str) -> Result<Vec<Certificate>, ConfigError> {
    let failed = |why: String| ConfigError(format!("{CA_FILE}: cannot use {path}: {why}"));
    let pem = std::fs::read(path).map_err(|error| failed(error.to_string()))?;
    let pem = ConfigFile::decode(String::new(), &pem).text;
    let certificates = Certificate::from_pem_bundle(pem.as_bytes()).ok();
    (certificates.filter(|all| !all.is_empty()))
        .ok_or_else(|| failed("it is not a file of certificates in PEM".to_owned()))
}

fn each(
    name: &'static str,
    values: Option<Vec<String>>,
    check: impl Fn(&str) -> Result<String, String>,
) -> Result<Vec<String>, ConfigError> {
    let mut checked = Vec::new();
    for value in values.into_iter().flatten() {
        checked.extend(Given::check(Given::new(name, Some(value)), &check)?.map(|it| it.value));
    }
    checked.sort();
    checked.dedup();
    Ok(checked)
}

// A secret may have been pasted under the wrong key, so these errors repeat no value.
fn ocid(text: &str, kind: &str) -> Result<String, String> {
    let plain = (text.bytes()).all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    match plain && text.starts_with(&format!("ocid1.{kind}.")) {
        true => Ok(text.to_owned()),
        false => Err(format!(
            "not the OCID of a {kind}; use one that starts ocid1.{kind}."
        )),
    }
}

/// The root compartment is the tenancy.
fn compartment_id(text: &str) -> Result<String, String> {
    ocid(text, "tenancy").or_else(|_| ocid(text, "compartment"))
}

fn fingerprint(text: &str) -> Result<String, String> {
    match text
        .bytes()
        .all(|byte| byte.is_ascii_hexdigit() || byte == b':')
    {
        true => Ok(text.to_owned()),
        false => Err("not a fingerprint; use the one that OCI shows, like 20:3b:97:…".to_owned()),
    }
}

fn cluster_id(text: &str) -> Result<String, String> {
    // A tag's key has 100 characters, and its prefix takes 22.
    match text.len() <= 78 && text.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => Ok(text.to_owned()),
        false => {
            Err("it must fit a tag's key; use at most 78 ASCII characters, and no space".to_owned())
        }
    }
}

impl Display for Settings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = |given: &Option<Given>, otherwise: &str| {
            given
                .as_ref()
                .map_or(otherwise.to_owned(), Given::to_string)
        };
        let list = |ids: &[String]| {
            if ids.is_empty() {
                "none".to_owned()
            } else {
                ids.join(", ")
            }
        };
        let discovered = "from the metadata service, at start";
        let vcn =
            (self.vcn_subnet.as_ref()).map_or("none".to_owned(), |id| format!("that of {id}"));
        let credentials = match &self.identity {
            Identity::User { id, .. } => format!("an API key (hidden) of {id}"),
            Identity::Instance => format!("the instance principal, from {}", self.metadata_url),
            Identity::Workload(exchange) => format!("workload identity, from {}", exchange.url),
        };
        let rows = [
            ("region", shown(&self.region, discovered)),
            ("compartment", shown(&self.compartment, discovered)),
            (
                "additional compartments",
                list(&self.additional_compartments),
            ),
            ("VCN", shown(&self.vcn, &vcn)),
            (
                "cluster ID",
                shown(&self.cluster_id, "none, so no terminating or tagging"),
            ),
            (
                "IP families",
                match &self.families[..] {
                    [] => "ipv4, and ipv6 on a Node with Oracle's label".to_owned(),
                    families => IpFamily::list(families),
                },
            ),
            ("route tables", list(&self.route_table_ids)),
            (
                "endpoint",
                self.endpoint
                    .clone()
                    .unwrap_or_else(|| "the region's own".to_owned()),
            ),
            ("credentials", credentials),
        ];
        (rows.iter()).try_for_each(|(name, value)| writeln!(out, "{name}: {value}"))
    }
}

#[cfg(test)]
mod tests;
