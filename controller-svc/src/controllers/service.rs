//! `service`: a load balancer for each Service of that type.
//!
//! A Service's own job plans it, writes its finalizer and status, and deletes its load balancer.
//! Syncs are shared: whatever is due is gathered into one call, which is a job of its own.

mod calls;
mod events;
mod gauges;
mod ledger;
mod lifecycle;
mod syncs;

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use async_trait::async_trait;
use bulkhead_decisions::{
    controllers::service::{LoadBalancers, bears_on_backends},
    flags::Flags,
};
use bulkhead_proto::v1::Instance;
use bulkhead_service_kit::backoff::Backoff;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::{sync::Semaphore, time::Instant};

use self::{calls::Calls, gauges::Gauges, ledger::Ledger};
use crate::{
    change::Change,
    context::{self, Controller, JobKey},
    runtime::{Next, Tuning},
};

/// Each is a call that may wait for the budget. The others try again, and hold no worker.
const DELETIONS_AT_ONCE: usize = 32;

type Context = context::Context<Job>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Job {
    /// By UID.
    Service(Arc<str>),
    /// Opens a call for the Services that are due.
    Gather,
    /// Opens a call for those that were checked longest ago.
    Check,
    Call(u64),
}

pub(super) struct Balancer {
    policy: Arc<LoadBalancers>,
    /// No failure is tried again, so that the controller comes to rest.
    once: bool,
    began: Instant,
    ledger: Mutex<Ledger>,
    calls: Mutex<Calls>,
    deletions: Semaphore,
    gauges: Gauges,
}

pub(super) fn build(
    policy: Arc<LoadBalancers>,
    flags: &Flags,
    registry: &mut Registry,
) -> impl Fn() -> Balancer + use<> {
    let (gauges, once) = (Gauges::new(registry), flags.once);
    move || Balancer {
        policy: policy.clone(),
        once,
        began: Instant::now(),
        ledger: Mutex::default(),
        calls: Mutex::default(),
        deletions: Semaphore::new(DELETIONS_AT_ONCE),
        gauges: gauges.clone(),
    }
}

impl JobKey for Job {
    fn node(&self) -> Option<&str> {
        None
    }
}

#[async_trait]
impl Controller for Balancer {
    type Key = Job;

    fn tuning(&self) -> Tuning {
        Tuning {
            retries: Backoff {
                first: Duration::from_millis(500),
                longest: Duration::from_secs(60),
            },
            retries_per_second: 20,
            ..Tuning::default()
        }
    }

    fn notice(&self, cx: &Context, change: &Change) {
        match change {
            Change::Service { old, new } => {
                if let Some(service) = new.as_ref().or(old.as_ref()) {
                    let vanished = new.is_none().then(|| service.clone());
                    self.ledger.lock().entry(&service.uid).vanished = vanished;
                    cx.wake(Job::Service(service.uid.clone()));
                }
            }
            Change::Node { old, new } => {
                let ledger = &mut *self.ledger.lock();
                if bears_on_backends(old.as_deref(), new.as_deref(), &ledger.label_keys)
                    && ledger.make_all_due()
                {
                    cx.wake(Job::Gather);
                }
            }
            Change::Instance {
                old: Some(old),
                new: Some(new),
            } if fitness(old) != fitness(new) && self.ledger.lock().make_all_due() => {
                cx.wake(Job::Gather);
            }
            Change::ServiceWatch | Change::Resumed { .. } => self.resume(cx),
            Change::Instance { .. } | Change::Around(_) | Change::Answered { .. } => {}
        }
    }

    /// A call's job must run, since it holds a place among the open calls. [`Self::resume`] wakes
    /// the others again.
    fn concerns(&self, cx: &Context, job: &Job) -> bool {
        match job {
            Job::Call(_) => true,
            _ => cx.view.services.as_ref().is_some_and(|it| it.is_current()),
        }
    }

    async fn reconcile(&self, cx: &Context, job: &Job) -> anyhow::Result<Next> {
        let services = cx.view.services.as_deref().context("no Service watch")?;
        let next = match job {
            Job::Service(uid) => self.tend(cx, services, uid).await,
            Job::Gather => Ok(self.gather(cx).await),
            Job::Check => Ok(self.check(cx)),
            Job::Call(id) => Ok(self.call(cx, services, *id).await),
        };
        self.gauges.follow(&mut self.ledger.lock());
        next
    }
}

impl Balancer {
    fn resume(&self, cx: &Context) {
        let is_failing = (cx.view.services.iter()).any(|it| it.failure().is_some());
        self.gauges.watch_failing.set(|_| is_failing.into());
        self.calls.lock().succeeded();
        for uid in self.ledger.lock().uids() {
            cx.wake(Job::Service(uid));
        }
        cx.wake(Job::Gather);
        cx.wake(Job::Check);
    }
}

/// What decides whether the cloud takes an instance as a backend.
fn fitness(instance: &Instance) -> (i32, bool, bool) {
    (instance.state, instance.cluster_tagged, instance.member)
}
