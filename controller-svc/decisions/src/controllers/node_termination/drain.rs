//! Which of a Node's Pods to remove next, and which it still has to wait for.

use k8s_openapi::api::core::v1::{self as core, Toleration};
use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::claim::DRAIN_TAINT;

/// How long past its grace a Pod may linger before its kubelet counts as dead.
const STUCK_AFTER: SignedDuration = SignedDuration::from_mins(1);

/// The part of a Pod that a drain decides on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// Lower groups leave first: ordinary Pods, DaemonSets', critical ones, critical DaemonSets'.
    group: u8,
    /// Static or tolerating the taint, so that it would only come back.
    stays: bool,
    finished: bool,
    grace: SignedDuration,
    /// Its deletion timestamp, which is when its grace ends.
    ends: Option<Timestamp>,
    claims: Vec<String>,
}

/// The times that bound one Node's drain.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub began: Timestamp,
    pub deadline: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub struct Plan<'a> {
    pub evict: Vec<&'a Pod>,
    /// To delete whatever their budgets say, with this many seconds of grace.
    pub delete: Vec<(&'a Pod, i64)>,
    /// The first group that is not yet gone. Empty once the Node is drained.
    pub awaited: Vec<&'a Pod>,
    /// When the plan changes by the clock alone.
    pub changes_at: Option<Timestamp>,
}

impl From<core::Pod> for Pod {
    fn from(pod: core::Pod) -> Self {
        let (meta, spec) = (pod.metadata, pod.spec.unwrap_or_default());
        let name = meta.name.unwrap_or_default();
        let owners = meta.owner_references.unwrap_or_default();
        let owned_by = |kind| owners.iter().any(|owner| owner.kind == kind);
        let mirror =
            (meta.annotations).is_some_and(|all| all.contains_key("kubernetes.io/config.mirror"));
        let critical = matches!(
            spec.priority_class_name.as_deref(),
            Some("system-cluster-critical" | "system-node-critical")
        );
        let phase = pod.status.and_then(|status| status.phase);
        let claim = |volume: core::Volume| match volume.persistent_volume_claim {
            Some(source) => Some(source.claim_name),
            None => volume.ephemeral.map(|_| format!("{name}-{}", volume.name)),
        };
        let volumes = spec.volumes.into_iter().flatten();
        Self {
            claims: volumes.filter_map(claim).collect(),
            namespace: meta.namespace.unwrap_or_default(),
            uid: meta.uid.unwrap_or_default(),
            group: 2 * u8::from(critical) + u8::from(owned_by("DaemonSet")),
            stays: mirror || owned_by("Node") || spec.tolerations.iter().flatten().any(tolerates),
            finished: matches!(phase.as_deref(), Some("Succeeded" | "Failed")),
            grace: SignedDuration::from_secs(spec.termination_grace_period_seconds.unwrap_or(30)),
            ends: meta.deletion_timestamp.map(|time| time.0),
            name,
        }
    }
}

fn tolerates(toleration: &Toleration) -> bool {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    matches!(text(&toleration.key).as_str(), "" | DRAIN_TAINT)
        && matches!(text(&toleration.effect).as_str(), "" | "NoSchedule")
        && text(&toleration.value).is_empty()
}

impl Pod {
    pub fn path(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    fn stuck_at(&self) -> Option<Timestamp> {
        self.ends?.checked_add(STUCK_AFTER).ok()
    }

    fn holds_up_drain(&self, now: Timestamp) -> bool {
        !self.finished && !self.stays && self.stuck_at().is_none_or(|stuck| now < stuck)
    }

    /// The claims whose volumes will never detach, because the Pod is not going to leave.
    pub fn pinned_claims(&self, now: Timestamp) -> &[String] {
        if self.finished || self.holds_up_drain(now) {
            return &[];
        }
        &self.claims
    }

    /// When it must be deleted to have its grace before the deadline. However long that grace,
    /// its disruption budget is honoured for the first half of the window.
    fn overdue_at(&self, window: Window) -> Option<Timestamp> {
        let deadline = window.deadline?;
        if self.ends.is_some() {
            return None;
        }
        let half = deadline.duration_since(window.began) / 2;
        deadline.checked_sub(self.grace.min(half)).ok()
    }
}

impl Window {
    pub fn has_closed(&self, now: Timestamp) -> bool {
        self.deadline.is_some_and(|deadline| now >= deadline)
    }
}

pub fn plan(pods: &[Pod], window: Window, now: Timestamp) -> Plan<'_> {
    let holding = Vec::from_iter(pods.iter().filter(|pod| pod.holds_up_drain(now)));
    let first_group = holding.iter().map(|pod| pod.group).min();
    let turns = (holding.iter()).flat_map(|pod| [pod.stuck_at(), pod.overdue_at(window)]);
    let turns = turns.chain([window.deadline]).flatten();
    let mut plan = Plan {
        changes_at: turns.filter(|at| *at > now).min(),
        ..Plan::default()
    };
    for pod in holding {
        let in_turn = Some(pod.group) == first_group;
        if in_turn {
            plan.awaited.push(pod);
        }
        match window.deadline {
            Some(deadline) if pod.overdue_at(window).is_some_and(|overdue| now >= overdue) => {
                // Never zero, which would free a StatefulSet's identity while the Pod may still run.
                let left = deadline.duration_since(now).min(pod.grace).as_secs();
                plan.delete.push((pod, left.max(1)));
            }
            _ if in_turn && pod.ends.is_none() => plan.evict.push(pod),
            _ => {}
        }
    }
    plan
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const OPEN: Window = Window {
        began: Timestamp::UNIX_EPOCH,
        deadline: None,
    };

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn pod(name: &str, owner: &str, mut spec: Value) -> Pod {
        spec["containers"] = json!([]);
        let owner = json!({"apiVersion": "v1", "kind": owner, "name": "o", "uid": "o"});
        let pod = json!({"metadata": {"name": name, "ownerReferences": [owner]}, "spec": spec});
        serde_json::from_value::<core::Pod>(pod).unwrap().into()
    }

    fn names<'a>(pods: &[&'a Pod]) -> Vec<&'a str> {
        pods.iter().map(|pod| pod.name.as_str()).collect()
    }

    #[test]
    fn each_group_waits_until_the_one_before_is_gone() {
        let mut pods = vec![
            pod(
                "critical-daemon",
                "DaemonSet",
                json!({"priorityClassName": "system-node-critical"}),
            ),
            pod(
                "critical",
                "ReplicaSet",
                json!({"priorityClassName": "system-cluster-critical"}),
            ),
            pod("daemon", "DaemonSet", json!({})),
            pod(
                "plain",
                "ReplicaSet",
                json!({"priorityClassName": "very-high"}),
            ),
        ];
        for name in ["plain", "daemon", "critical", "critical-daemon"] {
            assert_eq!(names(&plan(&pods, OPEN, at(0)).evict), [name]);
            pods.last_mut().unwrap().ends = Some(at(30));
            let waiting = plan(&pods, OPEN, at(0));
            assert_eq!(
                (names(&waiting.evict), names(&waiting.awaited)),
                (vec![], vec![name])
            );
            pods.pop();
        }
        assert!(plan(&pods, OPEN, at(0)).awaited.is_empty());
    }

    #[test]
    fn only_a_toleration_that_fits_the_taint_keeps_a_pod() {
        for (toleration, stays) in [
            (json!({"operator": "Exists"}), true),
            (json!({"operator": "Exists", "effect": "NoSchedule"}), true),
            (json!({"key": DRAIN_TAINT}), true),
            (json!({"key": DRAIN_TAINT, "value": "other"}), false),
            (json!({"operator": "Exists", "effect": "NoExecute"}), false),
            (json!({"key": "other", "operator": "Exists"}), false),
        ] {
            let pods = [pod("p", "Job", json!({"tolerations": [toleration]}))];
            assert_eq!(
                plan(&pods, OPEN, at(0)).awaited.is_empty(),
                stays,
                "{toleration}"
            );
        }
    }

    #[test]
    fn static_finished_and_stuck_pods_hold_nothing_up() {
        let volumes = json!({"volumes": [
            {"name": "a", "persistentVolumeClaim": {"claimName": "data"}},
            {"name": "scratch", "ephemeral": {}},
            {"name": "c", "emptyDir": {}},
        ]});
        let with_volumes = |name, owner| pod(name, owner, volumes.clone());
        let pods = [
            with_volumes("static", "Node"),
            Pod {
                finished: true,
                ..with_volumes("done", "Job")
            },
            Pod {
                ends: Some(at(30)),
                ..with_volumes("stuck", "Job")
            },
        ];
        let waiting = plan(&pods, OPEN, at(89));
        assert_eq!(
            (names(&waiting.awaited), waiting.changes_at),
            (vec!["stuck"], Some(at(90)))
        );
        assert!(plan(&pods, OPEN, at(90)).awaited.is_empty());

        let pinned = |now| Vec::from_iter(pods.iter().flat_map(|pod| pod.pinned_claims(at(now))));
        assert_eq!(pinned(89), ["data", "static-scratch"]);
        assert_eq!(
            pinned(90),
            ["data", "static-scratch", "data", "stuck-scratch"]
        );
    }

    #[test]
    fn a_deadline_deletes_pods_in_time_for_their_grace_but_not_before_half_time() {
        let window = Window {
            deadline: Some(at(100)),
            ..OPEN
        };
        let pods = [
            pod(
                "slow",
                "Job",
                json!({"terminationGracePeriodSeconds": i64::MAX}),
            ),
            pod("usual", "DaemonSet", json!({})),
            pod("static", "Node", json!({})),
        ];
        let deleted = |now| {
            let plan = plan(&pods, window, at(now));
            let graces = plan
                .delete
                .iter()
                .map(|(pod, grace)| (pod.name.as_str(), *grace));
            (Vec::from_iter(graces), plan.changes_at)
        };
        assert_eq!(deleted(49), (vec![], Some(at(50))));
        assert_eq!(deleted(50), (vec![("slow", 50)], Some(at(70))));
        assert_eq!(
            deleted(70),
            (vec![("slow", 30), ("usual", 30)], Some(at(100)))
        );
        assert_eq!(deleted(500), (vec![("slow", 1), ("usual", 1)], None));
        assert!(plan(&pods, OPEN, at(1_000_000)).delete.is_empty());
    }
}
