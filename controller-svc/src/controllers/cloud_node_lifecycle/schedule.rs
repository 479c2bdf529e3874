//! Which of the Nodes that are not Ready to ask the provider about, and when. Thousands may be
//! merely starting, and the inventory's own refresh covers those without a request of ours.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use bulkhead_decisions::{
    absence::Hold,
    model::{Condition, Node},
};
use bulkhead_proto::v1::InstanceState;
use tokio::time::Instant;

/// Reading waits until no Node has stopped being Ready for this long.
const QUIET: Duration = Duration::from_millis(200);
/// More Nodes with live instances than this take turns of several periods.
const LIVE_NODES_A_PERIOD: usize = 500;
/// More Nodes that have yet to start than this are left to the inventory.
const MOST_STARTING_NODES: usize = 100;
/// A kubelet reports Ready=False until its network is up.
const STARTING_FOR: Duration = Duration::from_mins(5);
const ALARM_GAP: Duration = Duration::from_secs(60);

pub(super) struct NotReady {
    pub node: Arc<Node>,
    pub age: Duration,
    /// Its instance's state, if the mirror holds it.
    pub last_seen: Option<InstanceState>,
}

/// What came of the last read.
pub(super) enum Finding {
    Alive(InstanceState),
    Held(Hold),
    /// Its instance is gone, and its job has yet to end.
    Deleting,
    /// Its instance is gone, but the Node changed before it could be deleted.
    Changed,
    /// Its instance is gone, and the deletion failed or was only reported.
    Undeleted,
    /// It may linger in the cache, or behind a finalizer.
    Deleted,
}

pub(super) struct Schedule {
    period: Duration,
    findings: HashMap<String, Finding>,
    /// The UIDs of Nodes that were Ready until just now.
    just_failed: HashSet<String>,
    /// Of those that have been Ready, and so are not starting however young they are.
    started: HashSet<String>,
    quiet_at: Instant,
    next_poll: Instant,
    polls_since_live_nodes: usize,
    alarmed_at: Option<Instant>,
}

impl Schedule {
    pub fn new(period: Duration) -> Self {
        Self {
            period,
            findings: HashMap::new(),
            just_failed: HashSet::new(),
            started: HashSet::new(),
            quiet_at: Instant::now(),
            next_poll: Instant::now(),
            polls_since_live_nodes: 0,
            alarmed_at: None,
        }
    }

    pub fn note_not_ready(&mut self, node: &Node, was_ready: bool) {
        self.quiet_at = Instant::now() + QUIET;
        if was_ready {
            self.just_failed.insert(node.uid.clone());
        }
    }

    pub fn quiet_at(&self) -> Instant {
        self.quiet_at
    }

    pub fn next_poll(&self) -> Instant {
        self.next_poll
    }

    /// The Nodes to read now. It forgets every Node that is not among `doubtful`.
    pub fn take_due(&mut self, doubtful: Vec<NotReady>, read_each_once: bool) -> Vec<Arc<Node>> {
        let uids: HashSet<_> = doubtful.iter().map(|one| &one.node.uid).collect();
        self.findings.retain(|uid, _| uids.contains(uid));
        let just_failed = std::mem::take(&mut self.just_failed);
        self.started.extend(just_failed.iter().cloned());
        self.started.retain(|uid| uids.contains(uid));

        let polling = Instant::now() >= self.next_poll;
        if polling {
            self.next_poll = Instant::now() + self.period;
            self.polls_since_live_nodes += 1;
        }
        let is_starting = |one: &NotReady| looks_new(one) && !self.started.contains(&one.node.uid);
        let starting = doubtful.iter().filter(|one| is_starting(one)).count();
        let turn = doubtful.len().div_ceil(LIVE_NODES_A_PERIOD);
        let polling_live = polling && self.polls_since_live_nodes >= turn;
        if polling_live {
            self.polls_since_live_nodes = 0;
        }

        let is_due = |one: &NotReady| {
            let (node, last_seen) = (&one.node, one.last_seen);
            let is_down = is_down(last_seen);
            let one_of_a_crowd = is_starting(one) && starting > MOST_STARTING_NODES;
            let its_turn = polling_live && !one_of_a_crowd;
            match self.findings.get(&node.uid) {
                Some(Finding::Deleting | Finding::Deleted) => false,
                _ if just_failed.contains(&node.uid) => true,
                Some(Finding::Changed) => true,
                Some(Finding::Held(_) | Finding::Undeleted) => polling,
                Some(Finding::Alive(state)) => its_turn || (is_down && last_seen != Some(*state)),
                None if is_down || read_each_once => true,
                None if last_seen.is_some() => its_turn,
                None if one_of_a_crowd => polling_live,
                None => polling || !node.is_uninitialized(),
            }
        };
        let due = doubtful.into_iter().filter(is_due);
        due.map(|one| one.node).collect()
    }

    pub fn record(&mut self, uid: &str, finding: Finding) {
        self.findings.insert(uid.to_owned(), finding);
    }

    pub fn holds(&self) -> impl Iterator<Item = &Hold> {
        self.findings.values().filter_map(|finding| match finding {
            Finding::Held(hold) => Some(hold),
            _ => None,
        })
    }

    /// How many Nodes are kept because the whole cluster is missing, if it is time to say so.
    pub fn alarm_due(&mut self) -> Option<usize> {
        let is_blind = |hold: &&Hold| **hold == Hold::NoClusterInstance;
        let nodes = self.holds().filter(is_blind).count();
        let due = nodes > 0 && self.alarmed_at.is_none_or(|at| at.elapsed() >= ALARM_GAP);
        due.then(|| {
            self.alarmed_at = Some(Instant::now());
            nodes
        })
    }
}

pub(super) fn is_down(state: Option<InstanceState>) -> bool {
    state == Some(InstanceState::Stopped) || state == Some(InstanceState::Terminated)
}

fn looks_new(NotReady { node, age, .. }: &NotReady) -> bool {
    let awaits_network = |ready: &Condition| ready.status == Some(false) && *age < STARTING_FOR;
    node.is_uninitialized() || node.ready.as_ref().is_none_or(awaits_network)
}

#[cfg(test)]
mod tests {
    use InstanceState::{Running, Terminated};
    use tokio::time::sleep;

    use super::*;

    const PERIOD: Duration = Duration::from_secs(5);

    fn not_ready(count: usize) -> Vec<Arc<Node>> {
        let node = |serial| Node {
            ready: Some(Condition::default()),
            ..Node::named(&format!("n{serial}")).claiming("m")
        };
        (0..count).map(node).map(Arc::new).collect()
    }

    fn due(
        schedule: &mut Schedule,
        nodes: &[Arc<Node>],
        last_seen: Option<InstanceState>,
    ) -> usize {
        let one = |node: &Arc<Node>| NotReady {
            node: node.clone(),
            age: node.age(k8s_openapi::jiff::Timestamp::now()),
            last_seen,
        };
        schedule
            .take_due(nodes.iter().map(one).collect(), false)
            .len()
    }

    #[tokio::test(start_paused = true)]
    async fn news_is_read_at_once_and_the_rest_once_a_period() {
        let (mut schedule, nodes) = (Schedule::new(PERIOD), not_ready(1));
        assert_eq!(due(&mut schedule, &nodes, Some(Running)), 1);
        schedule.record(&nodes[0].uid, Finding::Alive(Running));
        assert_eq!(due(&mut schedule, &nodes, Some(Running)), 0);
        schedule.note_not_ready(&nodes[0], true);
        assert_eq!(due(&mut schedule, &nodes, Some(Running)), 1);
        assert_eq!(due(&mut schedule, &nodes, Some(Terminated)), 1);

        schedule.record(&nodes[0].uid, Finding::Undeleted);
        assert_eq!(due(&mut schedule, &nodes, Some(Terminated)), 0);
        sleep(PERIOD).await;
        assert_eq!(due(&mut schedule, &nodes, Some(Terminated)), 1);
        schedule.record(&nodes[0].uid, Finding::Deleted);
        sleep(PERIOD).await;
        assert_eq!(due(&mut schedule, &nodes, Some(Terminated)), 0);
    }

    #[tokio::test(start_paused = true)]
    async fn a_crowd_of_live_nodes_costs_no_more_a_period_than_a_few_hundred() {
        let silent = not_ready(2000);
        let starting = |node: &Arc<Node>| Arc::new((**node).clone().tainted());
        let reporting = |age: Duration| {
            let aged = |node: &Arc<Node>| Node {
                created: node.created - age,
                ready: Some(Condition {
                    status: Some(false),
                    ..Condition::default()
                }),
                ..(**node).clone()
            };
            Vec::from_iter(silent.iter().map(aged).map(Arc::new))
        };
        for (what, nodes, were_ready, reads) in [
            ("tainted", silent.iter().map(starting).collect(), false, 0),
            ("new", reporting(Duration::ZERO), false, 0),
            ("new and failed", reporting(Duration::ZERO), true, 6000),
            ("old", reporting(STARTING_FOR), false, 4000),
            ("silent", silent.clone(), false, 4000),
        ] {
            let (mut schedule, mut total) = (Schedule::new(PERIOD), 0);
            for node in &nodes {
                schedule.note_not_ready(node, were_ready);
            }
            for _ in 0..8 {
                total += due(&mut schedule, &nodes, Some(Running));
                sleep(PERIOD).await;
            }
            assert_eq!(total, reads, "{what}");
        }
    }
}
