//! Whether an absence has lasted. `docs/architecture.md` has its states as a table.

use std::{sync::Arc, time::Duration};

use bulkhead_decisions::{
    absence::{Evidence, Hold, Verdict, first_sight},
    model::{Cloud, Node},
};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    absence_runs::Runs, instances::Instances, listing_check::ListingCheck, recheck::Reading,
};

/// Remembers since when each Node's instance has been absent. All controllers share one.
pub(crate) struct AbsenceTracker {
    /// How often a held Node must be read for its absences to form a run.
    pub period: Duration,
    grace: Duration,
    instances: Arc<Instances>,
    cloud: Arc<Cloud>,
    runs: Mutex<Runs>,
    listing: ListingCheck,
}

impl AbsenceTracker {
    pub fn new(
        instances: Arc<Instances>,
        cloud: Arc<Cloud>,
        period: Duration,
        grace: Duration,
    ) -> Self {
        Self {
            period,
            grace,
            instances,
            cloud,
            runs: Mutex::new(Runs::new(period, grace)),
            listing: ListingCheck::default(),
        }
    }

    /// Give it each fresh reading of the Node, whatever the answer.
    pub async fn weigh(&self, node: &Node, reading: &Reading) -> Verdict {
        let verdict = first_sight(node, &reading.answer, &self.cloud, self.grace);
        if !matches!(verdict, Verdict::Held(Hold::Grace(_))) {
            self.forget(node);
            return verdict;
        }
        let provider = &self.instances.provider;
        let epoch = provider.epoch();
        let record = |sees_the_cluster| self.runs.lock().record(node, epoch, sees_the_cluster);
        let absent = record(!self.instances.shows_none());
        let has_lasted =
            |from: &Instant| reading.asked_at > *from && reading.asked_at - *from >= self.grace;
        if !has_lasted(&absent.since) {
            return verdict;
        }
        let served_from = absent.counted_from.filter(has_lasted);
        // An earlier listing would vouch for a provider that has gone blind since.
        let due = served_from.unwrap_or(absent.since) + self.grace;
        let scopes = self.cloud.scopes_of(node);
        match self.listing.sees_the_cluster(provider, scopes, due).await {
            None => Verdict::Held(Hold::Unknown),
            Some(false) => {
                record(false);
                Verdict::Held(Hold::NoClusterInstance)
            }
            Some(true) if served_from.is_none() => verdict,
            Some(true) => self.confirm(node, epoch, absent.since).await,
        }
    }

    /// Every absence so far may date from before the provider could see the cluster, so the last
    /// word goes to a read made after the listing. The run must have lasted through both.
    async fn confirm(&self, node: &Node, epoch: u64, since: Instant) -> Verdict {
        let nodes = [Arc::new(node.clone())];
        let Some(reading) = self.instances.read_afresh(&nodes).await.pop() else {
            return Verdict::Held(Hold::Unknown);
        };
        let is_unbroken =
            self.instances.provider.epoch() == epoch && self.runs.lock().began(node) == Some(since);
        match first_sight(node, &reading.answer, &self.cloud, self.grace) {
            Verdict::Held(Hold::Grace(grace)) if is_unbroken => {
                let sought = node.instance_id().map_or(node.name.clone(), Arc::from);
                Verdict::Gone(Evidence::Absent { sought, grace })
            }
            verdict => {
                self.forget(node);
                verdict
            }
        }
    }

    /// The grace starts again at the next absence.
    pub fn forget(&self, node: &Node) {
        self.runs.lock().forget(node);
    }

    /// For when any Node may have been Ready unseen.
    pub fn forget_all(&self) {
        self.runs.lock().forget_all();
    }
}
