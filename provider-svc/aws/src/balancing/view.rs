//! What is remembered of each Service's load balancer. It is only a cache: all that must outlast
//! the process can be found again by name.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    known::Known,
    model::{Attributes, Classic, Listeners, Members, Network, Pairs, TargetGroups},
    rules::Needs,
};

const KEPT_UNUSED: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub(super) struct View {
    pub classic: Known<Option<Classic>>,
    pub instances: Known<Members>,
    pub classic_attributes: Known<Attributes>,
    pub network: Known<Option<Network>>,
    pub network_attributes: Known<Attributes>,
    pub listeners: Known<Listeners>,
    /// Those that the NLB forwards to, and those of the Service's that nothing does.
    pub target_groups: Known<TargetGroups>,
    /// By ARN.
    pub targets: Mutex<BTreeMap<String, Targets>>,
    pub tags: Known<Pairs>,
    pub notes: Mutex<Notes>,
}

#[derive(Clone, Default)]
pub(super) struct Targets {
    pub members: Known<Members>,
    pub attributes: Known<Pairs>,
}

/// What earlier passes learnt that no read shows.
#[derive(Clone, Default)]
pub(super) struct Notes {
    /// When the cloud last answered in a way that the view did not foresee.
    pub surprised_at: Option<Instant>,
    /// Since when every pass has had to wait for the cloud.
    pub waiting_since: Option<Instant>,
    /// The rules that it relies on, and the Nodes' groups that they are in.
    pub needs: Option<Needs>,
    pub node_groups: BTreeSet<String>,
    /// What the Service has asked for, and may since have given up: each listener's port and node
    /// port, and the user's groups.
    pub listeners: BTreeSet<(i32, i32)>,
    pub named_groups: Option<BTreeSet<String>>,
    /// The ports that its own group was opened for. `None` from a read of the load balancer until
    /// a pass has put that group right.
    pub opened: Option<BTreeSet<i32>>,
    /// The user's groups that it had, whose rules on the Nodes' groups are still to be removed.
    pub former_groups: BTreeSet<String>,
    /// The ARNs of the target groups that are known to be the Service's, and known not to be.
    pub target_groups: BTreeSet<String>,
    pub namesakes: BTreeSet<String>,
    /// The ARNs of the user's target groups that have served a port of the Service's.
    pub borrowed: BTreeSet<String>,
    /// It is being deleted, so no rule is kept for its sake.
    pub leaving: bool,
}

impl View {
    /// Has everything read again before it is next used.
    pub fn distrust(&self) {
        self.notes.lock().surprised_at = Some(Instant::now());
    }

    pub fn targets(&self, arn: &str) -> Targets {
        let mut targets = self.targets.lock();
        targets.entry(arn.to_owned()).or_default().clone()
    }
}

/// By the load balancer's name, with the time of the last use.
#[derive(Default)]
pub(super) struct Views(Mutex<BTreeMap<String, (Instant, Arc<View>)>>);

impl Views {
    pub fn get(&self, name: &str) -> Arc<View> {
        let (mut views, now) = (self.0.lock(), Instant::now());
        let known = views.get(name).map(|(_, view)| view.clone());
        if known.is_none() {
            views.retain(|_, (at, view)| now < *at + KEPT_UNUSED || Arc::strong_count(view) > 1);
        }
        let view = known.unwrap_or_default();
        views.insert(name.to_owned(), (now, view.clone()));
        view
    }

    pub fn other_than(&self, name: &str) -> BTreeMap<String, Arc<View>> {
        let views = self.0.lock();
        let others = views.iter().filter(|(other, _)| *other != name);
        others
            .map(|(name, it)| (name.clone(), it.1.clone()))
            .collect()
    }
}
