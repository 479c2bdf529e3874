//! One operation at a time for each Service, and which of several calls counts.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use bulkhead_proto::v1::LoadBalancerSpec;
use parking_lot::Mutex;
use tokio::{sync::OwnedMutexGuard, time::Instant};
use tokio_util::sync::CancellationToken;

use super::roster::Roster;

/// Far longer than a request can be on its way.
const REMEMBERED: Duration = Duration::from_secs(600);

/// What a call wants of one Service.
#[derive(Clone)]
pub(super) struct Wish {
    /// `None` deletes.
    pub spec: Option<Arc<LoadBalancerSpec>>,
    pub background: bool,
    pub term: String,
    pub sequence: u64,
    pub not_before: Instant,
}

#[derive(Default)]
pub(super) struct Turns(Mutex<HashMap<String, Arc<Mutex<Line>>>>);

/// The calls for one Service.
struct Line {
    claims: Vec<Arc<Claim>>,
    work: Arc<tokio::sync::Mutex<()>>,
    /// The term and sequence of the latest call that had one.
    latest: (String, u64),
    arrivals: u64,
    /// The newest, with its claim's arrival.
    roster: Option<(u64, Arc<Roster>)>,
    /// A call that takes over inherits the freshness that earlier ones asked for.
    not_before: Option<Instant>,
    used_at: Instant,
}

struct Claim {
    wish: Wish,
    arrival: u64,
    stop: CancellationToken,
    started: AtomicBool,
    superseded: AtomicBool,
}

/// A place in a Service's line, which is given up on drop.
pub(super) struct Turn {
    line: Arc<Mutex<Line>>,
    claim: Arc<Claim>,
}

impl Turns {
    /// `None` if another call counts for more. `stop` is cancelled when a later one takes over.
    pub fn claim(&self, uid: &str, wish: Wish, stop: CancellationToken) -> Option<Turn> {
        let mut lines = self.0.lock();
        let shared = lines.entry(uid.to_owned()).or_default().clone();
        let line = &mut *shared.lock();
        let is_late = line.latest.0 == wish.term && (1..line.latest.1).contains(&wish.sequence);
        let is_urgent = |claim: &Arc<Claim>| !claim.wish.background && !claim.stop.is_cancelled();
        if is_late || (wish.background && line.claims.iter().any(is_urgent)) {
            return None;
        }
        // A pass for the same spec goes on with the new Nodes. Stopping it would cost it its place
        // in the budget, and under steady arrivals nothing would ever be created.
        for earlier in &line.claims {
            let gives_way = earlier.wish.background && !wish.background;
            if gives_way || !earlier.started.load(Relaxed) || earlier.wish.spec != wish.spec {
                earlier.superseded.store(true, Relaxed);
                earlier.stop.cancel();
            }
        }
        // Without a term, a caller that has restarted would count as late.
        if wish.sequence > 0 && !wish.term.is_empty() {
            line.latest = (wish.term.clone(), wish.sequence);
        }
        if !wish.background {
            line.not_before = line.not_before.max(Some(wish.not_before));
        }
        line.arrivals += 1;
        let claim = Arc::new(Claim {
            wish,
            arrival: line.arrivals,
            stop,
            started: AtomicBool::new(false),
            superseded: AtomicBool::new(false),
        });
        line.claims.push(claim.clone());
        let line = shared.clone();
        Some(Turn { line, claim })
    }

    pub fn forget_idle(&self) {
        self.0.lock().retain(|_, line| {
            let line = line.lock();
            !line.claims.is_empty() || line.used_at.elapsed() < REMEMBERED
        });
    }
}

impl Default for Line {
    fn default() -> Self {
        Self {
            claims: Vec::new(),
            work: Arc::default(),
            latest: Default::default(),
            arrivals: 0,
            roster: None,
            not_before: None,
            used_at: Instant::now(),
        }
    }
}

impl Turn {
    /// Gives this call's Nodes to the pass that is running too.
    pub fn offer(&self, roster: &Arc<Roster>) {
        let (newest, arrival) = (&mut self.line.lock().roster, self.claim.arrival);
        if newest.as_ref().is_none_or(|(other, _)| *other < arrival) {
            *newest = Some((arrival, roster.clone()));
        }
    }

    pub fn newest_roster(&self) -> Option<Arc<Roster>> {
        let line = self.line.lock();
        line.roster.as_ref().map(|(_, roster)| roster.clone())
    }

    /// Waits for the pass before it, whose writes are seen to their end. `None` if it was stopped.
    pub async fn start(&self) -> Option<OwnedMutexGuard<()>> {
        let work = self.line.lock().work.clone();
        let guard = (self.claim.stop.run_until_cancelled(work.lock_owned())).await?;
        // Under the line's lock, so that a later claim sees it either waiting or started.
        let _line = self.line.lock();
        self.claim.started.store(true, Relaxed);
        (!self.claim.stop.is_cancelled()).then_some(guard)
    }

    pub fn not_before(&self) -> Instant {
        let own = self.claim.wish.not_before;
        self.line.lock().not_before.map_or(own, |at| at.max(own))
    }

    pub fn stop(&self) -> CancellationToken {
        self.claim.stop.clone()
    }

    pub fn is_superseded(&self) -> bool {
        self.claim.superseded.load(Relaxed)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut line = self.line.lock();
        line.claims.retain(|one| !Arc::ptr_eq(one, &self.claim));
        line.used_at = Instant::now();
        if line.claims.is_empty() {
            line.roster = None;
        }
    }
}
