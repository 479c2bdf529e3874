//! The client of EC2, and what is remembered between its requests.

use std::collections::HashMap;

use aws_sdk_ec2::Client;
use bulkhead_provider_core::cloud::Profile;
use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::Instant};

use crate::{balancing::Balancers, instance::Translator, pages::Pages, tags::ClusterTags};

pub(crate) struct Ec2 {
    pub(crate) client: Client,
    pub(crate) pages: Pages,
    /// Its `network_id` is the VPC, and empty if that is not known.
    pub(crate) profile: Profile,
    pub(crate) cluster: ClusterTags,
    pub(crate) route_table_ids: Vec<String>,
    pub(crate) route_memory: RouteMemory,
    pub(crate) translator: Translator,
    pub(crate) zone_ids: ZoneIds,
    pub(crate) balancers: Balancers,
}

#[derive(Default)]
pub(crate) struct RouteMemory {
    pub(crate) replace_denied_at: Mutex<Option<Instant>>,
    pub(crate) missing_tables: Mutex<Vec<String>>,
}

#[derive(Default)]
pub(crate) struct ZoneIds {
    pub(crate) first_try: OnceCell<()>,
    /// `None` for a zone that EC2 was asked about and did not list.
    pub(crate) by_name: Mutex<HashMap<String, Option<String>>>,
}
