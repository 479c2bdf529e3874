//! What is known of one Service, and whether it is stuck. No I/O.

use std::time::Duration;

use bulkhead_decisions::{
    controllers::service::{Want, takes, want, words},
    model::{LOAD_BALANCER_FINALIZER, Service, VersionedService},
};
use bulkhead_proto::v1::{LoadBalancerChange, LoadBalancerPlan, LoadBalancerProblem};
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use crate::survey::last_seen;

pub const NOT_SERVED: &str = "NotServed";
pub const NOT_RELEASED: &str = "NotReleased";

const TIME_FOR_AN_ADDRESS: Duration = Duration::from_secs(5 * 60);
/// The cloud can hold a security group for ten minutes.
const TIME_FOR_A_DELETION: Duration = Duration::from_secs(15 * 60);
const FAILURES: [&str; 4] = [
    words::SYNC_FAILED,
    words::UPDATE_FAILED,
    words::DELETE_FAILED,
    words::WRITE_REFUSED,
];
const SUCCESSES: [&str; 3] = [words::ENSURED, words::UPDATED, words::DELETED];

pub struct Case {
    pub service: Service,
    pub want: Want,
    pub plan: Option<LoadBalancerPlan>,
    pub trial: Option<Trial>,
    age: Duration,
    /// How long ago it was deleted.
    deleted: Option<Duration>,
    /// The Event of a failure that none of a success has followed.
    failure: Option<Blocker>,
}

/// The result of a dry run.
#[derive(Default)]
pub struct Trial {
    pub changes: Vec<LoadBalancerChange>,
    pub errors: Vec<LoadBalancerProblem>,
    pub warnings: Vec<LoadBalancerProblem>,
    /// The provider has no load balancer for it, and will make none.
    pub is_not_served: bool,
    /// Neither the cloud nor the Service's status needs a write.
    pub is_settled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Duty {
    Serve,
    CleanUp,
    /// Its load balancer is another controller's to make.
    Leave,
    None,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Blocker {
    pub reason: String,
    /// The cause and the fix.
    pub why: String,
}

impl Case {
    pub fn new(object: &Value, events: &[&Value], now: Timestamp) -> serde_json::Result<Self> {
        let VersionedService { service, .. } = serde_json::from_value(object.clone())?;
        let since = |key: &str| {
            let then = object["metadata"][key].as_str()?.parse().ok()?;
            Some(now.duration_since(then).try_into().unwrap_or_default())
        };
        Ok(Self {
            want: want(&service),
            service,
            plan: None,
            trial: None,
            age: since("creationTimestamp").unwrap_or_default(),
            deleted: since("deletionTimestamp"),
            failure: last_failure(events),
        })
    }

    pub fn duty(&self) -> Duty {
        let is_left = (self.plan.as_ref()).is_some_and(|plan| !takes(&self.service, plan))
            || self.trial.as_ref().is_some_and(|trial| trial.is_not_served);
        match self.want {
            Want::LoadBalancer if is_left => Duty::Leave,
            Want::LoadBalancer => Duty::Serve,
            Want::OtherClass => Duty::Leave,
            Want::CleanUp => Duty::CleanUp,
            Want::Unreadable | Want::Nothing => Duty::None,
        }
    }

    /// `is_on` tells whether the service controller runs.
    pub fn blocker(&self, is_on: bool) -> Option<Blocker> {
        let waits = self.service.addresses.is_empty() && self.age > TIME_FOR_AN_ADDRESS;
        let lingers = self.deleted.is_some_and(|ago| ago > TIME_FOR_A_DELETION);
        let is_taken = self.service.has_finalizer();
        let (reason, why) = match self.duty() {
            Duty::None if is_on && self.want == Want::Unreadable => (
                "Unreadable",
                "a part of it is not as the API defines it: correct the Service".to_owned(),
            ),
            Duty::Serve | Duty::CleanUp if is_on && self.fault().is_some() => return self.fault(),
            Duty::Serve if waits && !is_on && !is_taken => (
                NOT_SERVED,
                "no controller has taken it: on AWS turn on `service`, or else run another controller"
                    .to_owned(),
            ),
            Duty::Serve if waits => (
                "NoAddress",
                "it has no address after 5 minutes: read its Events, and see that a controller leads"
                    .to_owned(),
            ),
            Duty::Leave if waits => (
                "OtherController",
                "it is marked for another controller, which has given it no address: run that \
                 controller, or create the Service again without the class or annotation"
                    .to_owned(),
            ),
            Duty::CleanUp if lingers => (
                NOT_RELEASED,
                format!(
                    "it has waited over 15 minutes for {LOAD_BALANCER_FINALIZER} to be removed: \
                     read its Events, and see that a controller for load balancers leads"
                ),
            ),
            _ => return None,
        };
        let reason = reason.to_owned();
        Some(Blocker { reason, why })
    }

    /// A quota or a refused write shows only when the write is tried, so only an Event tells of it.
    fn fault(&self) -> Option<Blocker> {
        let served = self.plan.iter().filter(|plan| plan.served);
        let planned = served.flat_map(|plan| &plan.errors);
        let mut errors = planned.chain(self.trial.iter().flat_map(|trial| &trial.errors));
        let known = errors.next().map(|error| Blocker {
            reason: words::label(error).to_owned(),
            why: words::describe(&self.service, error),
        });
        let is_over = self.trial.as_ref().is_some_and(|trial| trial.is_settled);
        known.or_else(|| self.failure.clone().filter(|_| !is_over))
    }
}

fn last_failure(events: &[&Value]) -> Option<Blocker> {
    let is_one_of = |event: &Value, all: &[&str]| all.iter().any(|it| event["reason"] == *it);
    let outcomes =
        (events.iter()).filter(|it| is_one_of(it, &FAILURES) || is_one_of(it, &SUCCESSES));
    // Times are in whole seconds. Of a tie the failure counts, since a dry run can rule it out.
    let last = outcomes.max_by_key(|it| (last_seen(it), is_one_of(it, &FAILURES)))?;
    let text = |key: &str| last[key].as_str().unwrap_or_default().to_owned();
    is_one_of(last, &FAILURES).then(|| Blocker {
        reason: text("reason"),
        why: text("message"),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn case(minutes: i64, edit: fn(&mut Value), events: &[&Value]) -> Case {
        let mut object = json!({
            "metadata": { "name": "web", "resourceVersion": "1", "creationTimestamp": "1970-01-01T00:00:00Z" },
            "spec": { "type": "LoadBalancer" },
        });
        edit(&mut object);
        Case::new(
            &object,
            events,
            Timestamp::from_second(60 * minutes).unwrap(),
        )
        .unwrap()
    }

    fn reason(case: &Case, is_on: bool) -> String {
        case.blocker(is_on).map(|it| it.reason).unwrap_or_default()
    }

    fn hold(object: &mut Value) {
        object["metadata"]["finalizers"] = json!([LOAD_BALANCER_FINALIZER]);
    }

    fn publish(object: &mut Value) {
        object["status"] = json!({ "loadBalancer": { "ingress": [{ "hostname": "lb" }] } });
    }

    #[test]
    fn a_service_is_stuck_only_once_it_has_had_its_time() {
        let classed: fn(&mut Value) = |it| it["spec"]["loadBalancerClass"] = "x".into();
        let deleted: fn(&mut Value) = |it| {
            hold(it);
            it["metadata"]["deletionTimestamp"] = "1970-01-01T01:00:00Z".into();
        };
        let cases: [(_, fn(&mut Value), _, _); 8] = [
            (4, |_| (), "", ""),
            (6, |_| (), "NoAddress", NOT_SERVED),
            (6, hold, "NoAddress", "NoAddress"),
            (6, publish, "", ""),
            (6, |it| it["spec"]["type"] = "NodePort".into(), "", ""),
            (6, classed, "OtherController", "OtherController"),
            (74, deleted, "", ""),
            (76, deleted, NOT_RELEASED, NOT_RELEASED),
        ];
        for (index, (minutes, edit, when_on, when_off)) in cases.into_iter().enumerate() {
            let case = case(minutes, edit, &[]);
            let reasons = [true, false].map(|is_on| reason(&case, is_on));
            assert_eq!(reasons, [when_on, when_off], "case {index}");
        }
    }

    #[test]
    fn a_failure_stands_until_a_success_or_a_dry_run_ends_it() {
        let event = |reason, at| json!({ "reason": reason, "lastTimestamp": at });
        let (failed, begun) = (event(words::SYNC_FAILED, "2"), event(words::ENSURING, "3"));
        let mut failing = case(1, publish, &[&failed, &event(words::ENSURED, "1"), &begun]);
        assert_eq!(reason(&failing, true), words::SYNC_FAILED);
        assert_eq!(reason(&failing, false), "");
        failing.trial = Some(Trial {
            is_settled: true,
            ..Trial::default()
        });
        assert_eq!(reason(&failing, true), "");
        let mended = case(1, publish, &[&event(words::ENSURED, "3"), &failed]);
        assert_eq!(reason(&mended, true), "");
    }
}
