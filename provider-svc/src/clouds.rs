//! The clouds that this binary serves, and the choice between them.

use std::{fmt, path::PathBuf, sync::Arc};

use bulkhead_provider_aws as aws;
use bulkhead_provider_core::cloud::{
    Action, Cloud, Profile, Ticket,
    config::{IpFamily, Overrides},
    scope::ScopeFlag,
};
use bulkhead_provider_oci as oci;
use clap::{ArgAction, Args, ValueEnum};

#[derive(Clone, Copy, Debug, ValueEnum)]
enum CloudName {
    Aws,
    Oci,
}

#[derive(Debug, Args)]
pub struct CloudArgs {
    /// The cloud that the cluster runs on
    #[arg(long, value_name = "NAME", default_value = "aws")]
    cloud_provider: CloudName,

    /// The config file of that cloud's upstream controller, unchanged
    #[arg(long, value_name = "PATH")]
    cloud_config: Option<PathBuf>,

    /// The ID in the cluster's tag; overrides the file
    #[arg(long, value_name = "ID")]
    cluster_id: Option<String>,

    /// The cluster's network; overrides the file
    #[arg(long, value_name = "ID")]
    vpc_id: Option<String>,

    /// On AWS, take a missing cluster ID and VPC from the instance that the provider runs on
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1,
          require_equals = true, default_value = "true", default_missing_value = "true")]
    discover_cluster: bool,

    /// The addresses of a dual-stack instance's Node, such as ipv6,ipv4; the file overrides it
    #[arg(long, value_name = "LIST", action = ArgAction::Set, value_delimiter = ',')]
    default_ip_families: Vec<IpFamily>,

    /// One URL for every call to the cloud, for simulators and private endpoints
    #[arg(long, value_name = "URL")]
    cloud_endpoint: Option<String>,

    /// A further account and region: name=N,region=R[,role-arn=A][,vpc-id=V][,endpoint=URL]; repeatable
    // Checked later, since clap's error would repeat a password in it.
    #[arg(long, value_name = "SCOPE")]
    scope: Vec<String>,
}

pub enum CloudSettings {
    Aws(aws::Settings),
    Oci(oci::Settings),
}

impl CloudArgs {
    pub fn further_scopes(&self) -> anyhow::Result<Vec<ScopeFlag>> {
        ScopeFlag::parse_all(&self.scope).map_err(anyhow::Error::msg)
    }

    /// Reads and checks the first scope's settings, and calls nothing.
    pub fn load(&self) -> anyhow::Result<CloudSettings> {
        let mut default_families = self.default_ip_families.clone();
        default_families.dedup();
        anyhow::ensure!(
            default_families.len() <= 2,
            "--default-ip-families: name each family once"
        );
        let flags = Overrides {
            cloud_config: self.cloud_config.clone(),
            cluster_id: self.cluster_id.clone(),
            vpc_id: self.vpc_id.clone(),
            endpoint: self.cloud_endpoint.clone(),
            default_families,
            outside_cluster: !self.discover_cluster,
            scopes: self.further_scopes()?,
        };
        Ok(match self.cloud_provider {
            CloudName::Aws => CloudSettings::Aws(aws::Settings::load(flags)?),
            CloudName::Oci => CloudSettings::Oci(oci::Settings::load(flags)?),
        })
    }
}

impl CloudSettings {
    pub fn warnings(&self) -> &[String] {
        match self {
            Self::Aws(settings) => settings.warnings(),
            Self::Oci(settings) => settings.warnings(),
        }
    }

    pub fn actions(&self) -> &'static [Action] {
        match self {
            Self::Aws(_) => &aws::ACTIONS,
            Self::Oci(_) => oci::ACTIONS,
        }
    }

    pub fn for_scope(&self, scope: &ScopeFlag) -> anyhow::Result<Self> {
        Ok(match self {
            Self::Aws(settings) => Self::Aws(settings.for_scope(scope)?),
            Self::Oci(settings) => Self::Oci(settings.for_scope(scope)?),
        })
    }

    /// Gives a further scope what the first found out at its start.
    pub fn join(&mut self, first: &Profile) {
        match self {
            Self::Aws(settings) => settings.join(first),
            Self::Oci(settings) => settings.join(first),
        }
    }

    /// The region and the account, as far as they are known without a call.
    pub fn whereabouts(&self) -> (Option<String>, Option<String>) {
        match self {
            Self::Aws(settings) => settings.whereabouts(),
            Self::Oci(settings) => settings.whereabouts(),
        }
    }

    pub async fn connect(self, ticket: &Ticket) -> anyhow::Result<Arc<dyn Cloud>> {
        match self {
            Self::Aws(settings) => Ok(aws::connect(settings, ticket).await?),
            Self::Oci(settings) => Ok(oci::connect(settings, ticket).await?),
        }
    }
}

impl fmt::Display for CloudSettings {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Aws(settings) => settings.fmt(formatter),
            Self::Oci(settings) => settings.fmt(formatter),
        }
    }
}
