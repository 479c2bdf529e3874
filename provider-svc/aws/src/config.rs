//! The settings in effect: flags first, then the cloud-config file, then the SDK's environment.

mod balancing;
mod ca_bundle;
mod display;
mod file;
mod gcfg;
mod scope;
mod values;

use std::path::PathBuf;

use aws_config::{meta::region::ProvideRegion, profile::ProfileFileRegionProvider};
use aws_smithy_http_client::tls::TlsContext;
pub(crate) use bulkhead_provider_core::cloud::config::{ConfigError, IpFamily};
use bulkhead_provider_core::cloud::config::{Given, Overrides, url};
use regex::Regex;

use self::file::CloudConfig;
pub(crate) use self::{
    balancing::BalancingConfig,
    values::{Role, Service, ServiceOverride},
};

pub(crate) const METADATA_DISABLED: &str = "is turned off by AWS_EC2_METADATA_DISABLED";

pub(crate) const NO_VPC: &str = "no VPC is known, so Node names match only instances that carry \
    the cluster's tag. Pass --vpc-id, or set VPC in the cloud-config";

const CLUSTER_UNNAMED: &str = "with --discover-cluster=false, as in a hosted control plane, the \
    cluster's ID and VPC must both be given. Pass --cluster-id and --vpc-id, or set \
    KubernetesClusterID and VPC in the cloud-config";

/// Everything that is known without a call. `Display` lists it for people, without secrets.
#[derive(Clone, Debug)]
pub struct Settings {
    pub(crate) region: Option<Given>,
    pub(crate) cluster_id: Option<Given>,
    pub(crate) vpc_id: Option<Given>,
    pub(crate) endpoint: Option<String>,
    /// Empty if the file names none.
    pub(crate) families: Vec<IpFamily>,
    pub(crate) default_families: Vec<IpFamily>,
    pub(crate) route_table_ids: Vec<String>,
    pub(crate) topology_types: Regex,
    pub(crate) balancing: BalancingConfig,
    pub(crate) role: Option<Role>,
    pub(crate) web_identity: Option<WebIdentity>,
    pub(crate) metadata_enabled: bool,
    pub(crate) tls: TlsContext,
    /// The regions of the other scopes. Only the first scope's settings have any.
    pub(crate) further_regions: Vec<String>,
    /// The scope is one of `--scope`, so this machine says nothing of it.
    pub(crate) is_further: bool,
    ca_bundle: Option<Given>,
    overrides: Vec<ServiceOverride>,
    /// An endpoint that the SDK will find in the environment.
    sdk_endpoint: Option<Given>,
    has_static_keys: bool,
    warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub(crate) struct WebIdentity {
    pub(crate) role: String,
    pub(crate) token_file: PathBuf,
}

impl Settings {
    /// Reads files and the environment, and calls nothing.
    pub fn load(flags: Overrides) -> Result<Self, ConfigError> {
        let file = flags.read_file()?.map(|file| CloudConfig::parse(&file));
        let file = file.transpose()?.unwrap_or_default();
        let variable = |name: &str| std::env::var(name).ok();
        let profile_region = || {
            let region = futures::executor::block_on(ProfileFileRegionProvider::new().region());
            region.map(|region| region.to_string())
        };
        Self::combine(flags, file, variable, profile_region)
    }

    /// Things that are probably mistakes, each with its fix.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn combine(
        flags: Overrides,
        file: CloudConfig,
        variable: impl Fn(&str) -> Option<String>,
        profile_region: impl FnOnce() -> Option<String>,
    ) -> Result<Self, ConfigError> {
        let given = Given::new;
        let endpoint = flags.checked_endpoint()?;
        let env = |name| given(name, variable(name));
        let region = given("Zone in the cloud-config", file.zone_region)
            .or(given("Region in the cloud-config", file.region))
            .or_else(|| env("AWS_REGION"))
            .or_else(|| env("AWS_DEFAULT_REGION"))
            .or_else(|| given("the AWS profile", profile_region()));
        let cluster_id = given("--cluster-id", flags.cluster_id).or(given(
            "the cloud-config",
            file.cluster_id.or(file.legacy_id),
        ));
        let vpc_id = given("--vpc-id", flags.vpc_id).or(given("the cloud-config", file.vpc_id));
        let sdk_endpoint = env("AWS_ENDPOINT_URL_EC2").or_else(|| env("AWS_ENDPOINT_URL"));
        let has_static_keys = env("AWS_ACCESS_KEY_ID").is_some();
        let web_identity = env("AWS_ROLE_ARN").zip(env("AWS_WEB_IDENTITY_TOKEN_FILE"));
        let ca_bundle = env("AWS_CA_BUNDLE");
        let disabled = variable("AWS_EC2_METADATA_DISABLED").unwrap_or_default();
        let mut settings = Self {
            region: Given::check(region, values::region)?,
            cluster_id: Given::check(cluster_id, values::cluster_id)?,
            vpc_id: Given::check(vpc_id, values::vpc_id)?,
            sdk_endpoint: Given::check(sdk_endpoint.filter(|_| endpoint.is_none()), url)?,
            endpoint,
            families: file.families,
            default_families: flags.default_families,
            route_table_ids: file.route_table_ids,
            topology_types: topology_types(file.topology_types)?,
            balancing: file.balancing,
            role: file.role,
            // Keys in the environment come first in the SDK's chain.
            web_identity: (web_identity.filter(|_| !has_static_keys)).map(|(role, path)| {
                WebIdentity {
                    role: role.value,
                    token_file: path.value.into(),
                }
            }),
            metadata_enabled: !disabled.eq_ignore_ascii_case("true"),
            tls: ca_bundle::tls_context(ca_bundle.as_ref())?,
            further_regions: (flags.scopes.iter())
                .map(|scope| scope.region.to_ascii_lowercase())
                .collect(),
            is_further: false,
            ca_bundle,
            overrides: file.overrides,
            has_static_keys,
            warnings: file.warnings,
        };
        if flags.outside_cluster && (settings.cluster_id.is_none() || settings.vpc_id.is_none()) {
            return Err(ConfigError(CLUSTER_UNNAMED.to_owned()));
        }
        settings.check_together()?;
        Ok(settings)
    }

    fn check_together(&mut self) -> Result<(), ConfigError> {
        if !self.metadata_enabled {
            if self.region.is_none() {
                return Err(no_region(METADATA_DISABLED));
            }
            if self.cluster_id.is_none() {
                return Err(no_cluster_id_from_metadata(METADATA_DISABLED));
            }
            if self.vpc_id.is_none() {
                self.warnings.push(NO_VPC.to_owned());
            }
        }
        if self.cluster_id.is_none() && !self.further_regions.is_empty() {
            self.warnings.push(scope::START_NEEDS_FIRST.to_owned());
        }
        let (file, flag) = (&self.families, &self.default_families);
        if !file.is_empty() && !flag.is_empty() && file != flag {
            self.warnings.push(format!(
                "NodeIPFamilies ({}) in the cloud-config overrides --default-ip-families ({}), \
                 which is the chart's ipFamily. Make them agree",
                IpFamily::list(file),
                IpFamily::list(flag)
            ));
        }
        if let Some(Given { value: region, .. }) = &self.region {
            let elsewhere = (self.overrides_of(Service::Ec2))
                .find(|custom| !self.further_regions.contains(&custom.region));
            if let Some(other) = elsewhere.map(|custom| custom.region.clone())
                && !self
                    .overrides_of(Service::Ec2)
                    .any(|it| it.region == *region)
            {
                self.warnings.push(format!(
                    "the ServiceOverride for EC2 is for {other}, so calls in {region} do not \
                     use it. Correct its Region"
                ));
            }
        }
        Ok(())
    }

    pub(crate) fn overrides_of(&self, service: Service) -> impl Iterator<Item = &ServiceOverride> {
        self.overrides
            .iter()
            .filter(move |it| it.service == service)
    }

    /// The file's endpoint for a service, unless `--cloud-endpoint` replaces it.
    pub(crate) fn service_override(
        &self,
        service: Service,
        region: &str,
    ) -> Option<&ServiceOverride> {
        let mut overrides = self.overrides_of(service);
        overrides.find(|custom| custom.region == region && self.endpoint.is_none())
    }
}

pub(crate) fn no_region(metadata_problem: &str) -> ConfigError {
    ConfigError(format!(
        "no region is set, and the metadata service {metadata_problem}. Set AWS_REGION, or \
         Region in the [Global] section of --cloud-config"
    ))
}

pub(crate) fn no_cluster_id_from_metadata(problem: &str) -> ConfigError {
    no_cluster_id(&format!("the metadata service {problem}"))
}

pub(crate) fn no_cluster_id(problem: &str) -> ConfigError {
    ConfigError(format!(
        "no cluster ID is set, and {problem}. Pass --cluster-id, or set KubernetesClusterID in \
         the [Global] section of --cloud-config"
    ))
}

/// The file's pattern can only add types, since upstream also asks about those outside it.
fn topology_types(given: Option<Regex>) -> Result<Regex, ConfigError> {
    let default = default_topology_types()?;
    match given {
        Some(given) => values::pattern(&format!("{default}|{given}")).map_err(ConfigError),
        None => Ok(default),
    }
}

/// The instance families that EC2 reports a topology for.
pub(crate) fn default_topology_types() -> Result<Regex, ConfigError> {
    values::pattern(r"^((hpc|trn|p)[0-9]+[a-z]*(-[a-z0-9]+)?|g[67]e)\.[0-9a-z-]+$")
        .map_err(ConfigError)
}

#[cfg(test)]
mod tests;
