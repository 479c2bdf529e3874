//! The settings in effect: flags first, then the cloud-config file, then the SDK's environment.

mod display;
mod file;
mod gcfg;
mod values;

use std::path::PathBuf;

use aws_config::{meta::region::ProvideRegion, profile::ProfileFileRegionProvider};
use regex::Regex;

use self::file::CloudConfig;
pub(crate) use self::values::{IpFamily, Role, Service, ServiceOverride};
use crate::metadata;

pub(crate) const NO_VPC: &str = "no VPC is known, so Node names match only instances that carry \
    the cluster's tag. Pass --vpc-id, or set VPC in the cloud-config";

/// What the command line says. An empty value counts as not given.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    pub cloud_config: Option<PathBuf>,
    pub cluster_id: Option<String>,
    pub vpc_id: Option<String>,
    pub endpoint: Option<String>,
}

/// A setting that is missing or wrong. The text names it and the fix, and holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

/// Everything that is known without a call. `Display` lists it for people, without secrets.
#[derive(Clone, Debug)]
pub struct Settings {
    pub(crate) region: Option<Given>,
    pub(crate) cluster_id: Option<Given>,
    pub(crate) vpc_id: Option<Given>,
    pub(crate) endpoint: Option<String>,
    /// Empty if the file names none.
    pub(crate) families: Vec<IpFamily>,
    pub(crate) route_table_ids: Vec<String>,
    pub(crate) topology_types: Regex,
    pub(crate) role: Option<Role>,
    pub(crate) web_identity: Option<WebIdentity>,
    pub(crate) metadata_enabled: bool,
    overrides: Vec<ServiceOverride>,
    /// An endpoint that the SDK will find in the environment.
    sdk_endpoint: Option<Given>,
    has_static_keys: bool,
    warnings: Vec<String>,
}

/// A value, and the flag, key or variable that gave it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Given {
    pub(crate) value: String,
    source: &'static str,
}

#[derive(Clone, Debug)]
pub(crate) struct WebIdentity {
    pub(crate) role: String,
    pub(crate) token_file: PathBuf,
}

impl Settings {
    /// Reads files and the environment, and calls nothing.
    pub fn load(flags: Overrides) -> Result<Self, ConfigError> {
        let file = match &flags.cloud_config {
            Some(path) if !path.as_os_str().is_empty() => CloudConfig::read(path)?,
            _ => CloudConfig::default(),
        };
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
        let endpoint = checked(given("--cloud-endpoint", flags.endpoint), values::url)?;
        let sdk_endpoint = env("AWS_ENDPOINT_URL_EC2").or_else(|| env("AWS_ENDPOINT_URL"));
        let has_static_keys = env("AWS_ACCESS_KEY_ID").is_some();
        let web_identity = env("AWS_ROLE_ARN").zip(env("AWS_WEB_IDENTITY_TOKEN_FILE"));
        let disabled = variable("AWS_EC2_METADATA_DISABLED").unwrap_or_default();
        let mut settings = Self {
            region: checked(region, values::region)?,
            cluster_id: checked(cluster_id, values::cluster_id)?,
            vpc_id: checked(vpc_id, values::vpc_id)?,
            sdk_endpoint: checked(sdk_endpoint.filter(|_| endpoint.is_none()), values::url)?,
            endpoint: endpoint.map(|given| given.value),
            families: file.families,
            route_table_ids: file.route_table_ids,
            topology_types: file
                .topology_types
                .map_or_else(default_topology_types, Ok)?,
            role: file.role,
            // Keys in the environment come first in the SDK's chain.
            web_identity: (web_identity.filter(|_| !has_static_keys)).map(|(role, path)| {
                WebIdentity {
                    role: role.value,
                    token_file: path.value.into(),
                }
            }),
            metadata_enabled: !disabled.eq_ignore_ascii_case("true"),
            overrides: file.overrides,
            has_static_keys,
            warnings: file.warnings,
        };
        settings.check_together()?;
        Ok(settings)
    }

    fn check_together(&mut self) -> Result<(), ConfigError> {
        if !self.metadata_enabled {
            if self.region.is_none() {
                return Err(ConfigError::no_region(metadata::DISABLED));
            }
            if self.cluster_id.is_none() {
                return Err(ConfigError::no_cluster_id_from_metadata(metadata::DISABLED));
            }
            if self.vpc_id.is_none() {
                self.warnings.push(NO_VPC.to_owned());
            }
        }
        if let Some(Given { value: region, .. }) = &self.region {
            let elsewhere = self.overrides_of(Service::Ec2).next();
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

impl ConfigError {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }

    pub(crate) fn no_region(metadata_problem: impl AsRef<str>) -> Self {
        Self(format!(
            "no region is set, and the metadata service {}. Set AWS_REGION, or Region in the \
             [Global] section of --cloud-config",
            metadata_problem.as_ref()
        ))
    }

    pub(crate) fn no_cluster_id_from_metadata(problem: &str) -> Self {
        Self::no_cluster_id(&format!("the metadata service {problem}"))
    }

    pub(crate) fn no_cluster_id(problem: &str) -> Self {
        Self(format!(
            "no cluster ID is set, and {problem}. Pass --cluster-id, or set KubernetesClusterID \
             in the [Global] section of --cloud-config"
        ))
    }
}

/// The instance families that EC2 reports a topology for.
pub(crate) fn default_topology_types() -> Result<Regex, ConfigError> {
    values::pattern(r"^((hpc|trn|p)[0-9]+[a-z]*(-[a-z0-9]+)?|g[67]e)\.[0-9a-z-]+$")
        .map_err(ConfigError)
}

fn given(source: &'static str, value: Option<String>) -> Option<Given> {
    let value = value?.trim().to_owned();
    (!value.is_empty()).then_some(Given { value, source })
}

fn checked(
    given: Option<Given>,
    check: fn(&str) -> Result<String, String>,
) -> Result<Option<Given>, ConfigError> {
    let checked = given.map(|Given { value, source }| match check(&value) {
        Ok(value) => Ok(Given { value, source }),
        Err(problem) => Err(ConfigError(format!("{source}: {problem}"))),
    });
    checked.transpose()
}

#[cfg(test)]
mod tests;
