//! The client of OCI, and what is remembered between its requests.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use bulkhead_proto::v1::{Capability, Instance};
use bulkhead_provider_core::cloud::Profile;
use ipnet::IpNet;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    api::Api,
    instance::{Translator, Wiring},
    model::{Machine, Vnic},
    shared_reads::SharedReads,
};

/// How long what was last seen is kept after anybody last asked about its instance.
const LAST_SEEN_KEPT: Duration = Duration::from_secs(24 * 3600);

pub(crate) struct Oci {
    pub(crate) api: Api,
    /// Its `network_id` is the VCN, and empty if none is configured.
    pub(crate) profile: Profile,
    /// Those that are configured, the cluster's own first.
    pub(crate) compartments: Vec<String>,
    pub(crate) route_table_ids: Vec<String>,
    pub(crate) translator: Translator,
    pub(crate) listing: Mutex<Listing>,
    pub(crate) last_seen: Mutex<HashMap<String, LastSeen>>,
    pub(crate) vnics: SharedReads<Vnic>,
    pub(crate) subnet_vcns: SharedReads<String>,
    pub(crate) vcn_ranges: SharedReads<Vec<IpNet>>,
    /// The OCID of each VNIC's primary private IP.
    pub(crate) private_ips: SharedReads<String>,
    /// The instances of each compartment, for confirming absence.
    pub(crate) listed_ids: SharedReads<Arc<HashSet<String>>>,
    /// The compartments' instances that are not in the VCN, for matching names.
    pub(crate) outside_vcn: SharedReads<Arc<[Instance]>>,
}

/// What OCI will not tell about an instance once it is ending or hidden.
pub(crate) struct LastSeen {
    compartment: String,
    belonged: bool,
    used_at: Instant,
}

/// The core runs one listing at a time, which alone removes compartments, and only at its start.
#[derive(Default)]
pub(crate) struct Listing {
    /// Compartments that are not configured, in which lookups found instances of our VCN.
    /// Listing them is cheaper than asking for each of those at every refresh.
    pub(crate) learnt: Vec<String>,
    /// Learnt compartments that turned out hidden, or to hold nothing of ours any more.
    pub(crate) idle: Vec<String>,
    /// Those of the compartment that is being listed.
    pub(crate) links: Arc<Links>,
}

/// A VNIC that is attached.
#[derive(Clone)]
pub(crate) struct Link {
    pub(crate) vnic_id: String,
    /// `None` if its subnet is hidden, or if no VCN is configured.
    pub(crate) vcn_id: Option<String>,
    /// It is so new that OCI may not show the VNIC yet.
    pub(crate) is_new: bool,
}

/// By instance ID.
pub(crate) type Links = HashMap<String, Vec<Link>>;

impl Oci {
    /// Whether it is in the cluster's VCN, or was until it began to end.
    pub(crate) fn belongs(&self, machine: &Machine, links: &[Link]) -> bool {
        let belonged = || (self.last_seen.lock().get(&machine.id)).is_some_and(|it| it.belonged);
        self.is_inside(links) || (machine.is_ending() && belonged())
    }

    pub(crate) fn translate(&self, machine: &Machine, wiring: Wiring, belongs: bool) -> Instance {
        let seen = LastSeen {
            compartment: machine.compartment_id.clone(),
            belonged: belongs,
            used_at: Instant::now(),
        };
        self.last_seen.lock().insert(machine.id.clone(), seen);
        let member = belongs && self.compartments.contains(&machine.compartment_id);
        self.translator.instance(machine, wiring, member)
    }

    pub(crate) fn last_compartment_of(&self, id: &str) -> Option<String> {
        let mut last_seen = self.last_seen.lock();
        let seen = last_seen.get_mut(id)?;
        seen.used_at = Instant::now();
        Some(seen.compartment.clone())
    }

    pub(crate) fn forget_unused(&self) {
        (self.last_seen.lock()).retain(|_, seen| seen.used_at.elapsed() < LAST_SEEN_KEPT);
        self.vnics.forget_unused();
        self.subnet_vcns.forget_unused();
        self.private_ips.forget_unused();
        self.listed_ids.forget_unused();
        self.outside_vcn.forget_unused();
    }

    pub(crate) fn can(&self, capability: Capability) -> bool {
        self.profile.capabilities.contains(&capability)
    }
}
