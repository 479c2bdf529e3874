//! Which Nodes are in doubt or lack something, and when to ask about each again.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bulkhead_decisions::model::{Answer, Node};
use bulkhead_proto::retry_delay;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::cluster::Clock;

/// Leaves a second for the answer, within the five that a young Node may wait.
const LONGEST_TICK: Duration = Duration::from_secs(4);
const YOUNG: Duration = Duration::from_secs(10 * 60);
const LONGEST_GAP: Duration = Duration::from_secs(60);

/// An answer from a read of the cloud that began after `asked_at`.
#[derive(Clone, Debug)]
pub(crate) struct Reading {
    pub answer: Answer,
    pub asked_at: Instant,
}

pub(crate) struct Rechecks {
    pub(super) tick: Duration,
    clock: Clock,
    entries: Mutex<BTreeMap<Arc<str>, Recheck>>,
    pub(super) newcomer: Notify,
}

struct Recheck {
    node: Arc<Node>,
    /// Each controller that asks, and the longest gap that it accepts.
    askers: Vec<(&'static str, Duration)>,
    since: Instant,
    in_flight: bool,
    reading: Option<Reading>,
    /// The provider's advice on when to come back.
    not_before: Instant,
}

impl Rechecks {
    pub(super) fn new(monitor_period: Duration, clock: Clock) -> Self {
        Self {
            tick: monitor_period.min(LONGEST_TICK),
            clock,
            entries: Mutex::default(),
            newcomer: Notify::new(),
        }
    }

    pub fn ask(&self, controller: &'static str, node: Arc<Node>, longest_gap: Duration) {
        let mut entries = self.entries.lock();
        let known = entries.remove(&node.name);
        let mut entry = known.filter(|it| it.is_about(&node)).unwrap_or_else(|| {
            self.newcomer.notify_one();
            Recheck::new(node.clone())
        });
        entry.askers.retain(|(asker, _)| *asker != controller);
        entry.askers.push((controller, longest_gap));
        entry.node = node;
        entries.insert(entry.node.name.clone(), entry);
    }

    pub fn withdraw(&self, controller: &'static str, node_name: &str) {
        let mut entries = self.entries.lock();
        if let Some(entry) = entries.get_mut(node_name) {
            entry.askers.retain(|(asker, _)| *asker != controller);
            if entry.askers.is_empty() {
                entries.remove(node_name);
            }
        }
    }

    pub(super) fn forget(&self, deleted: &Node) {
        let mut entries = self.entries.lock();
        let known = entries.get(&deleted.name);
        if known.is_some_and(|entry| entry.node.uid == deleted.uid) {
            entries.remove(&deleted.name);
        }
    }

    pub(super) fn reading(&self, node: &Node) -> Option<Reading> {
        let entries = self.entries.lock();
        let entry = entries.get(&node.name).filter(|it| it.is_about(node))?;
        entry.reading.clone()
    }

    pub(super) fn all_answered(&self) -> bool {
        let entries = self.entries.lock();
        entries.values().all(|entry| entry.reading.is_some())
    }

    /// The Nodes to ask about now. Between ticks, only those never asked about.
    pub(super) fn take_due(&self, at_tick: bool) -> Vec<Arc<Node>> {
        let mut entries = self.entries.lock();
        let due = entries.values_mut().filter(|entry| match &entry.reading {
            _ if entry.in_flight => false,
            None => true,
            Some(last) => at_tick && entry.is_due(last, self.tick, entry.node.age((self.clock)())),
        });
        due.map(|entry| {
            entry.in_flight = true;
            entry.node.clone()
        })
        .collect()
    }

    /// Returns the controllers that wait for it.
    pub(super) fn record(&self, node: &Node, reading: Reading) -> Vec<&'static str> {
        let mut entries = self.entries.lock();
        let entry = entries.get_mut(&node.name);
        // An entry made since the question has its own question coming.
        let Some(entry) = entry.filter(|it| it.is_about(node) && it.since <= reading.asked_at)
        else {
            return Vec::new();
        };
        if let Answer::Unknown(status) = &reading.answer {
            let advised = retry_delay(status).unwrap_or_default();
            entry.not_before = Instant::now() + advised.min(LONGEST_GAP);
        }
        (entry.in_flight, entry.reading) = (false, Some(reading));
        entry.askers.iter().map(|(asker, _)| *asker).collect()
    }
}

impl Recheck {
    fn new(node: Arc<Node>) -> Self {
        Self {
            node,
            askers: Vec::new(),
            since: Instant::now(),
            in_flight: false,
            reading: None,
            not_before: Instant::now(),
        }
    }

    fn is_about(&self, node: &Node) -> bool {
        self.node.uid == node.uid && self.node.provider_id == node.provider_id
    }

    /// Whether waiting for another tick would make the gap too long.
    fn is_due(&self, last: &Reading, tick: Duration, age: Duration) -> bool {
        let backed_off = match age < YOUNG {
            true => Duration::ZERO,
            false => (self.since.elapsed() / 4).min(LONGEST_GAP),
        };
        let limits = self.askers.iter().map(|(_, limit)| *limit);
        let gap = limits.fold(backed_off, Duration::min);
        last.asked_at.elapsed() + tick > gap && Instant::now() >= self.not_before
    }
}

#[cfg(test)]
mod tests {
    use bulkhead_proto::status_with_retry;
    use k8s_openapi::jiff::Timestamp;
    use tokio::time::advance;

    use super::*;

    fn old_node() -> Node {
        let mut node = Node::named("old");
        node.created -= YOUNG * 2;
        node
    }

    fn reading(answer: Answer) -> Reading {
        let asked_at = Instant::now();
        Reading { answer, asked_at }
    }

    /// The seconds between the questions about a Node over eight minutes.
    async fn gaps(node: Node, limit: Duration, answer: Answer) -> Vec<u64> {
        let (rechecks, mut asked) = (
            Rechecks::new(Duration::from_secs(5), Timestamp::now),
            Vec::new(),
        );
        rechecks.ask("test", Arc::new(node), limit);
        for _ in 0..120 {
            for node in rechecks.take_due(true) {
                asked.push(Instant::now());
                rechecks.record(&node, reading(answer.clone()));
            }
            advance(rechecks.tick).await;
        }
        let pairs = asked.windows(2);
        pairs.map(|pair| (pair[1] - pair[0]).as_secs()).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn a_young_node_is_asked_about_every_tick_and_an_old_one_ever_less() {
        let young = gaps(Node::named("young"), Duration::MAX, Answer::Absent).await;
        assert_eq!(young, [4; 119]);
        let old = gaps(old_node(), Duration::MAX, Answer::Absent).await;
        assert!(
            old.is_sorted() && old[0] == 4 && old.last() == Some(&60),
            "{old:?}"
        );
        let limited = gaps(old_node(), Duration::from_secs(10), Answer::Absent).await;
        assert_eq!(limited.iter().max(), Some(&8));
    }

    #[tokio::test(start_paused = true)]
    async fn the_providers_advice_to_wait_is_obeyed() {
        let busy = status_with_retry(tonic::Code::Unavailable, "", Duration::from_secs(10));
        let gaps = gaps(Node::named("young"), Duration::MAX, Answer::Unknown(busy)).await;
        assert_eq!(gaps.iter().min(), Some(&12));
    }

    #[tokio::test(start_paused = true)]
    async fn a_reading_is_shared_by_askers_and_never_outlives_them_or_its_node() {
        let (rechecks, node) = (
            Rechecks::new(LONGEST_TICK, Timestamp::now),
            Arc::new(Node::named("n")),
        );
        rechecks.ask("one", node.clone(), Duration::MAX);
        rechecks.ask("two", node.clone(), Duration::MAX);
        assert_eq!(rechecks.take_due(false).len(), 1);
        assert_eq!(
            rechecks.record(&node, reading(Answer::Absent)),
            ["one", "two"]
        );

        let mut namesake = Node::named("n");
        namesake.uid = "another".into();
        assert!(rechecks.reading(&namesake).is_none());
        rechecks.withdraw("one", "n");
        assert!(rechecks.reading(&node).is_some());
        rechecks.withdraw("two", "n");
        assert!(rechecks.reading(&node).is_none());
    }
}
