//! Runs of absences, timed on this process's monotonic clock alone, so no skew shortens one.

use std::{collections::HashMap, time::Duration};

use bulkhead_decisions::model::Node;
use tokio::time::Instant;

/// A run may have a silence of a quarter of the grace, within these bounds.
const SILENCE_AT_LEAST: Duration = Duration::from_secs(3);
const SILENCE_AT_MOST: Duration = Duration::from_secs(120);

pub(super) struct Runs {
    /// A run that nothing has added to for this long is over: nobody was looking.
    longest_silence: Duration,
    by_uid: HashMap<String, AbsenceRun>,
    swept_at: Instant,
}

/// How long a Node's instance has been absent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Absent {
    pub since: Instant,
    /// Since when the provider has also shown the cluster. While it shows none, all is absent.
    pub counted_from: Option<Instant>,
}

struct AbsenceRun {
    absent: Absent,
    latest: Instant,
    /// The connection to a provider that all its answers came over.
    epoch: u64,
    /// Absence by name says nothing of an ID that the Node gains later.
    provider_id: Option<String>,
}

impl Runs {
    pub fn new(monitor_period: Duration, grace: Duration) -> Self {
        let share = (grace / 4).clamp(SILENCE_AT_LEAST, SILENCE_AT_MOST);
        Self {
            longest_silence: share.max(monitor_period * 3),
            by_uid: HashMap::new(),
            swept_at: Instant::now(),
        }
    }

    /// Adds an absence to the Node's run.
    pub fn record(&mut self, node: &Node, epoch: u64, sees_the_cluster: bool) -> Absent {
        let (now, longest_silence) = (Instant::now(), self.longest_silence);
        let is_live = |run: &AbsenceRun| now - run.latest <= longest_silence;
        if now - self.swept_at > longest_silence {
            self.by_uid.retain(|_, run| is_live(run));
            self.swept_at = now;
        }
        let before = (self.by_uid.get(&node.uid))
            .filter(|run| is_live(run) && run.epoch == epoch && run.provider_id == node.provider_id)
            .map(|run| run.absent);
        let counted_from = before.and_then(|absent| absent.counted_from).unwrap_or(now);
        let absent = Absent {
            since: before.map_or(now, |absent| absent.since),
            counted_from: sees_the_cluster.then_some(counted_from),
        };
        let run = AbsenceRun {
            absent,
            latest: now,
            epoch,
            provider_id: node.provider_id.clone(),
        };
        self.by_uid.insert(node.uid.clone(), run);
        absent
    }

    pub fn began(&self, node: &Node) -> Option<Instant> {
        Some(self.by_uid.get(&node.uid)?.absent.since)
    }

    pub fn forget_all(&mut self) {
        self.by_uid.clear();
    }

    pub fn forget(&mut self, node: &Node) {
        self.by_uid.remove(&node.uid);
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_run_is_of_one_node_one_question_and_one_provider_without_a_break() {
        let node = Node::named("n").tainted();
        let reregistered = Node {
            uid: "another".into(),
            ..node.clone()
        };
        let claiming = node.clone().claiming("m1");
        for (what, next, epoch, pause, continues) in [
            ("the same", &node, 1, 60, true),
            ("another UID", &reregistered, 1, 5, false),
            ("a new providerID", &claiming, 1, 5, false),
            ("another provider", &node, 2, 5, false),
            ("a long silence", &node, 1, 76, false),
        ] {
            let mut absences = Runs::new(Duration::from_secs(5), Duration::from_mins(5));
            let began = absences.record(&node, 1, true);
            sleep(Duration::from_secs(pause)).await;
            let absent = absences.record(next, epoch, true);
            assert_eq!(absent == began, continues, "{what}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn absence_counts_from_the_first_one_after_blindness() {
        let (node, period) = (Node::named("n"), Duration::from_secs(5));
        let mut absences = Runs::new(period, Duration::from_mins(5));
        let began = Instant::now();
        let (first, fourth) = (Some(began), Some(began + period * 3));
        for (sees_the_cluster, counted_from) in [
            (true, first),
            (true, first),
            (false, None),
            (true, fourth),
            (true, fourth),
        ] {
            let absent = absences.record(&node, 1, sees_the_cluster);
            assert_eq!((absent.since, absent.counted_from), (began, counted_from));
            sleep(period).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn two_absences_do_not_vouch_for_a_whole_grace_between_them() {
        let node = Node::named("n");
        for grace in [5, 30, 60, 300, 3600].map(Duration::from_secs) {
            let mut absences = Runs::new(Duration::from_secs(1), grace);
            let began = absences.record(&node, 1, true).since;
            sleep(grace).await;
            assert_ne!(absences.record(&node, 1, true).since, began, "{grace:?}");
        }
    }
}
