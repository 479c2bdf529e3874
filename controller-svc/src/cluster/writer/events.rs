//! Events: made in the background, and not repeated.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use bulkhead_decisions::{
    controllers::node_termination::drain::Pod,
    model::{Node, Service},
};
use http::Method;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::Instant};
use tracing::{Instrument, debug};

use super::{
    WriteError, Writer,
    request::{JSON, Write},
    rules::Act,
};

const QUIET_PERIOD: Duration = Duration::from_secs(5 * 60);
/// Bounds the Events of one object and reason in a quiet period, should their message keep changing.
const MOST_MESSAGES: usize = 10;
const MOST_QUEUED: usize = 5000;
/// Few, so that Events never crowd out the writes that they tell of.
const IN_FLIGHT: usize = 4;
const LONGEST_MESSAGE: usize = 1024;

pub(super) struct Recorder {
    recent: Mutex<Recent>,
    room: Arc<Semaphore>,
    slots: Semaphore,
}

/// When each message was made, for each object and reason. All are hashed.
struct Recent {
    made: HashMap<u64, Vec<(u64, Instant)>>,
    hasher: RandomState,
    swept_at: Instant,
}

enum About<'a> {
    Node(&'a Node),
    Pod(&'a Pod),
    Service(&'a Service),
}

impl Recorder {
    pub fn new() -> Self {
        Self {
            recent: Mutex::new(Recent::new()),
            room: Arc::new(Semaphore::new(MOST_QUEUED)),
            slots: Semaphore::new(IN_FLIGHT),
        }
    }
}

impl Recent {
    fn new() -> Self {
        Self {
            made: HashMap::new(),
            hasher: RandomState::new(),
            swept_at: Instant::now(),
        }
    }

    /// If the Event is due, returns what [`Self::undo`] needs.
    fn admit(&mut self, uid: &str, reason: &str, message: &str) -> Option<(u64, u64)> {
        let lately = |(_, at): &(u64, Instant)| at.elapsed() < QUIET_PERIOD;
        if self.swept_at.elapsed() >= QUIET_PERIOD {
            self.made.retain(|_, made| made.iter().any(lately));
            self.swept_at = Instant::now();
        }
        let series = self.hasher.hash_one((uid, reason));
        let message = self.hasher.hash_one(message);
        let made = self.made.entry(series).or_default();
        made.retain(lately);
        let due = made.len() < MOST_MESSAGES && made.iter().all(|(one, _)| *one != message);
        due.then(|| {
            made.push((message, Instant::now()));
            (series, message)
        })
    }

    fn undo(&mut self, (series, message): (u64, u64)) {
        if let Some(made) = self.made.get_mut(&series) {
            made.retain(|(one, _)| *one != message);
        }
    }
}

impl Writer {
    pub fn warn(&self, node: &Node, reason: &'static str, message: impl AsRef<str>) {
        self.report_warning(node, reason, message.as_ref());
        self.record(About::Node(node), "Warning", reason, message.as_ref());
    }

    pub fn inform(&self, node: &Node, reason: &'static str, message: impl AsRef<str>) {
        self.record(About::Node(node), "Normal", reason, message.as_ref());
    }

    pub fn inform_pod(&self, pod: &Pod, reason: &'static str, message: impl AsRef<str>) {
        self.record(About::Pod(pod), "Normal", reason, message.as_ref());
    }

    pub fn warn_service(&self, service: &Service, reason: &'static str, message: impl AsRef<str>) {
        self.report_service_warning(service, reason, message.as_ref());
        self.record(About::Service(service), "Warning", reason, message.as_ref());
    }

    pub fn inform_service(
        &self,
        service: &Service,
        reason: &'static str,
        message: impl AsRef<str>,
    ) {
        self.record(About::Service(service), "Normal", reason, message.as_ref());
    }

    fn record(&self, about: About, kind: &str, reason: &str, message: &str) {
        let (subject, namespace, name, uid) = match about {
            About::Node(node) => ("Node", None, &*node.name, &*node.uid),
            About::Pod(pod) => ("Pod", Some(&*pod.namespace), &*pod.name, &*pod.uid),
            About::Service(it) => ("Service", Some(&*it.namespace), &*it.name, &*it.uid),
        };
        let recorder = &self.path.events;
        if self.is_dry_run() {
            return;
        }
        let Some(admitted) = recorder.recent.lock().admit(uid, reason, message) else {
            return;
        };
        let Ok(room) = recorder.room.clone().try_acquire_owned() else {
            return self.dropped(admitted);
        };
        let object = json!({"apiVersion": "v1", "kind": subject, "namespace": namespace, "name": name, "uid": uid});
        let namespace = namespace.unwrap_or("default");
        let write = Write {
            kind: "event",
            act: Act::Change,
            uid: "",
            method: Method::POST,
            path: format!("/api/v1/namespaces/{namespace}/events"),
            content_type: JSON,
        };
        // A string is a tenth of the size of the value, and thousands may wait.
        let event = event(object, self.controller, kind, reason, message).to_string();
        let writer = self.clone();
        let send = async move {
            let (_room, _slot) = (room, writer.path.events.slots.acquire().await);
            writer.pace.wait().await;
            // An Event changes nothing, so it needs only the Lease, and may tell of a lost view.
            let result = match writer.path.authority.fence.is_closed() {
                true => Err(WriteError::NotLeader),
                false => Box::pin(writer.exchange(&write, event)).await,
            };
            writer.count(write.kind, &result);
            if let Err(error) = result {
                debug!(%error, "dropping an Event");
                writer.dropped(admitted);
            }
        };
        self.path.under_way.spawn(send.in_current_span());
    }

    /// The next occurrence tries again.
    fn dropped(&self, admitted: (u64, u64)) {
        self.path.events.recent.lock().undo(admitted);
        self.path.metrics.events_dropped.inc();
    }
}

fn event(object: Value, controller: &str, kind: &str, reason: &str, message: &str) -> Value {
    let now = format!("{:.0}", Timestamp::now());
    // An Event's name is as limited in length and form as its subject's.
    let name = object["name"].as_str().unwrap_or_default();
    let prefix = name[..name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
    let component = format!("{controller}-controller");
    json!({
        "metadata": {"name": format!("{prefix}.{:016x}", fastrand::u64(..))},
        "involvedObject": object,
        "type": kind,
        "reason": reason,
        "message": message[..message.floor_char_boundary(LONGEST_MESSAGE)],
        "source": {"component": component},
        "reportingComponent": component,
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_event_is_repeated_only_after_the_quiet_period_or_a_failure() {
        let mut recent = Recent::new();
        let first = recent.admit("uid", "Reason", "text").unwrap();
        assert_eq!(recent.admit("uid", "Reason", "text"), None);
        assert!(recent.admit("other", "Reason", "text").is_some());
        recent.undo(first);
        assert!(recent.admit("uid", "Reason", "text").is_some());

        tokio::time::advance(QUIET_PERIOD).await;
        assert!(recent.admit("uid", "Reason", "text").is_some());
        assert_eq!(recent.made.len(), 1);
    }

    #[test]
    fn a_message_that_keeps_changing_is_no_flood() {
        let mut recent = Recent::new();
        let made = (0..100).filter_map(|n| recent.admit("uid", "Reason", &format!("request {n}")));
        assert_eq!(made.count(), MOST_MESSAGES);
    }
}
