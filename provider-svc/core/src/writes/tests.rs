use std::{collections::BTreeSet, sync::Arc};

use crate::error::Code;
use async_trait::async_trait;
use bulkhead_proto::v1::{Instance, InstanceState};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{operation::Operation, split};
use crate::cloud::targets::WriteTarget;
use crate::cloud::writes::{InstanceChange, InstanceWrites, Tags, Targets, WriteError};
use crate::cloud::{CloudError, ErrorKind, Ticket};
use crate::{authority::Permit, budget::Budget, caller::Caller};

/// Fails a whole request if it holds a bad instance, as a cloud with batches does.
#[derive(Default)]
struct Fake {
    bad: BTreeSet<String>,
    names_the_first: bool,
    throttles_from: Option<usize>,
    requests: Mutex<Vec<Vec<String>>>,
}

#[async_trait]
impl InstanceWrites for Fake {
    fn batch_limit(&self, _: &InstanceChange) -> usize {
        100
    }

    fn check_tag(&self, key: &str, _: &str) -> Result<(), String> {
        if key == "cluster" {
            Err("marks a cluster".into())
        } else {
            Ok(())
        }
    }

    fn check_room(&self, tags: &Tags) -> Result<(), String> {
        if tags.len() > 2 {
            Err("two fit".into())
        } else {
            Ok(())
        }
    }

    async fn write(
        &self,
        _: &Ticket,
        _: &InstanceChange,
        targets: &Targets<'_>,
    ) -> Result<(), WriteError> {
        let ids = targets.ids()?;
        let bad = ids.iter().find(|id| self.bad.contains(*id)).cloned();
        let mut requests = self.requests.lock();
        requests.push(ids);
        if self
            .throttles_from
            .is_some_and(|from| requests.len() >= from)
        {
            return Err(CloudError::new(ErrorKind::Throttled, "Slow", "down").into());
        }
        let Some(bad) = bad else { return Ok(()) };
        let message = if self.names_the_first {
            format!("'{bad}' is bad")
        } else {
            "bad".into()
        };
        Err(WriteError::Instance(CloudError::new(
            ErrorKind::Rejected,
            "Bad",
            message,
        )))
    }
}

fn target(id: &str, left: &CancellationToken) -> Arc<WriteTarget> {
    WriteTarget::new(id.to_owned(), Permit::until(left.clone()))
}

fn targets(count: usize) -> Vec<Arc<WriteTarget>> {
    Vec::from_iter((0..count).map(|n| target(&format!("m{n}"), &CancellationToken::new())))
}

async fn failures(cloud: &Fake, targets: &[Arc<WriteTarget>]) -> BTreeSet<String> {
    let budget = Budget::for_tests();
    let ticket_for = |_: &[Arc<WriteTarget>]| budget.ticket(Caller::background());
    let failures = split::send(cloud, &ticket_for, &InstanceChange::Terminate, targets).await;
    failures.into_keys().collect()
}

fn tags(pairs: &[(&str, &str)]) -> Tags {
    pairs
        .iter()
        .map(|(key, value)| ((*key).into(), (*value).into()))
        .collect()
}

#[tokio::test]
async fn exactly_the_bad_instances_fail_and_the_others_are_written_once() {
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..200 {
        let targets = targets(random.usize(1..250));
        let share = random.f64().powi(4);
        let cloud = Fake {
            bad: (targets.iter().map(|target| target.id.clone()))
                .filter(|_| random.f64() < share)
                .collect(),
            names_the_first: random.bool(),
            ..Fake::default()
        };
        assert_eq!(failures(&cloud, &targets).await, cloud.bad);

        let requests = cloud.requests.into_inner();
        assert!(requests.iter().all(|ids| (1..=100).contains(&ids.len())));
        assert!(requests.len() < 2 * targets.len());
        let clean = requests
            .iter()
            .filter(|ids| ids.iter().all(|id| !cloud.bad.contains(id)));
        assert_eq!(clean.flatten().count(), targets.len() - cloud.bad.len());
    }
}

#[tokio::test]
async fn a_named_culprit_costs_one_more_request_and_throttling_ends_the_splitting() {
    let with = |names_the_first, throttles_from| Fake {
        bad: ["m10".into()].into(),
        names_the_first,
        throttles_from,
        ..Fake::default()
    };
    for (cloud, failed, requests) in [
        (with(true, None), 1, 2),
        (with(true, Some(1)), 100, 1),
        (with(false, Some(2)), 100, 2),
    ] {
        assert_eq!(failures(&cloud, &targets(100)).await.len(), failed);
        assert_eq!(cloud.requests.lock().len(), requests);
    }
}

#[tokio::test]
async fn an_instance_is_sent_once_and_only_while_some_caller_wants_it() {
    let left = CancellationToken::new();
    left.cancel();
    let mut targets = vec![target("m0", &left), target("gone", &left)];
    let cloud = Fake::default();
    failures(&cloud, &targets).await;
    assert!(cloud.requests.lock().is_empty());

    targets.extend(self::targets(1).into_iter().chain(self::targets(1)));
    failures(&cloud, &targets).await;
    assert_eq!(*cloud.requests.lock(), [["m0"]]);
    assert!(!targets[1].was_sent() && targets[2].was_sent());
}

#[test]
fn tagging_can_neither_move_an_instance_nor_opt_it_in() {
    let operation = |set, remove| Operation::tag(tags(set), tags(remove), &Fake::default());
    let opt_in = [("Bulkhead.Internal/terminate-on-delete", "true")];
    for refused in [
        operation(&[], &[]),
        operation(&[("", "v")], &[]),
        operation(&[("cluster", "other")], &[]),
        operation(&[], &[("cluster", "ours")]),
        operation(&opt_in, &[]),
        operation(&[("a", "1")], &[("a", "2")]),
    ] {
        assert_eq!(refused.unwrap_err().code(), Code::InvalidArgument);
    }
    assert!(operation(&[], &opt_in).is_ok(), "opting out is harmless");
}

#[test]
fn an_instance_is_judged_by_its_cluster_its_tags_and_its_state() {
    let cloud = Fake::default();
    let ours = Instance {
        cluster_tagged: true,
        tags: tags(&[("a", "1"), ("b", "2")]),
        ..Instance::default()
    };
    let stranger = Instance {
        cluster_tagged: false,
        ..ours.clone()
    };
    let dying = Instance {
        state: InstanceState::ShuttingDown.into(),
        ..stranger.clone()
    };
    let terminate = |required| Operation::terminate(tags(required)).unwrap();
    let tag = |set, remove| Operation::tag(tags(set), tags(remove), &cloud).unwrap();
    for (operation, instance, expected) in [
        (terminate(&[("a", "1")]), &ours, Some(true)),
        (terminate(&[("a", "2")]), &ours, None),
        (terminate(&[("c", "")]), &ours, None),
        (terminate(&[]), &stranger, None),
        (terminate(&[("c", "")]), &dying, Some(false)),
        (tag(&[("a", "1")], &[("b", "other")]), &ours, Some(false)),
        (tag(&[("a", "9")], &[]), &ours, Some(true)),
        (tag(&[("a", "9")], &[]), &stranger, None),
        (tag(&[("c", "3")], &[]), &ours, None),
        (tag(&[("c", "3")], &[("b", "2")]), &ours, Some(true)),
    ] {
        assert_eq!(
            operation.check(instance, "cluster", &cloud).ok(),
            expected,
            "{operation:?}"
        );
    }
}
