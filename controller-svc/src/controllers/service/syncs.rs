//! Opens `SyncLoadBalancers` calls, and takes in their results.

use std::{collections::BTreeSet, time::Duration};

use bulkhead_client::Error;
use bulkhead_decisions::{
    controllers::service::{Want, sync_request, want, words},
    model::Service,
};
use bulkhead_proto::v1::{
    BackendRole, LoadBalancerSpec, LoadBalancerState, SyncLoadBalancersRequest,
    SyncLoadBalancersResponse,
};
use tokio::time::{Instant, sleep};
use tonic::Code;
use tracing::{Span, debug, warn};

use super::{Balancer, Context, Job, events, ledger::Batch};
use crate::{
    cluster::{Look, Services, WriteError},
    runtime::Next,
};

/// Changes tend to come together.
const GATHER: Duration = Duration::from_millis(50);
/// After a check that left a Service unchecked.
const REST: Duration = Duration::from_secs(5);
/// For how long a single look asks again about a load balancer that is changing.
const PATIENCE: Duration = Duration::from_secs(20);
const NEVER: Duration = Duration::from_secs(24 * 3600);

impl Balancer {
    pub(super) async fn gather(&self, cx: &Context) -> Next {
        sleep(GATHER).await;
        if !self.ledger.lock().has_due() {
            return Next::Done;
        }
        let opened = self.calls.lock().open_sync(cx.view.nodes.count());
        match opened {
            Ok(id) => {
                let cause = self.ledger.lock().take_first_cause();
                cx.wake_within(Job::Call(id), cause.unwrap_or_else(Span::current));
                Next::Done
            }
            // A single look must not seem to be at rest meanwhile.
            Err(wait) if self.once && wait < NEVER / 2 => {
                sleep(wait).await;
                Next::After(Duration::ZERO)
            }
            Err(wait) => Next::After(wait),
        }
    }

    pub(super) fn check(&self, cx: &Context) -> Next {
        let period = self.policy.service_check_period;
        let age = self.ledger.lock().oldest_check().map(|at| at.elapsed());
        let wait = period.saturating_sub(age.unwrap_or_default());
        if self.once {
            return Next::Done;
        }
        if !wait.is_zero() {
            return Next::After(wait);
        }
        let opened = self.calls.lock().open_check();
        Next::After(opened.map_or_else(
            |wait| wait,
            |id| {
                cx.wake_within(Job::Call(id), Span::current());
                REST
            },
        ))
    }

    pub(super) async fn call(&self, cx: &Context, services: &Services, id: u64) -> Next {
        let Some(call) = self.calls.lock().get(id) else {
            return Next::Done;
        };
        let (mut batch, request) = self.compose(cx, services, call.is_check);
        let (is_empty, mut gave_way) = (batch.open.is_empty(), false);
        if !is_empty {
            let has_backends = (request.nodes.iter()).any(|it| it.role() != BackendRole::Excluded);
            // Checks that follow each other share the provider's listings.
            let max_age = match call.is_check {
                true => self.policy.service_check_period / 6,
                false => Duration::MAX,
            };
            let synced = cx.writer.sync_load_balancers(request, max_age, |result| {
                gave_way |= result.state() == LoadBalancerState::Superseded;
                if let Some(uid) = batch.open.take(&*result.uid)
                    && let Some(service) = services.get(&uid)
                {
                    self.take_in(cx, &batch, &service, &result, has_backends);
                } else {
                    self.ledger.lock().take_in(&batch, &result);
                }
            });
            let ended = call.stop.run_until_cancelled(synced).await;
            match ended {
                Some(Ok(())) if batch.open.is_empty() => self.calls.lock().succeeded(),
                Some(Err(WriteError::Outdated)) | None => {}
                Some(Err(error)) => self.fail(cx, services, &batch, &error),
                Some(Ok(())) => {
                    let cut_short = tonic::Status::internal("it gave no result for the Service");
                    self.fail(cx, services, &batch, &Error::Provider(cut_short).into());
                }
            }
        }
        let (ledger, calls) = (&mut *self.ledger.lock(), &mut *self.calls.lock());
        ledger.end(&batch);
        if calls.close(id) {
            ledger.drop_unused_label_keys();
        }
        if call.is_check {
            if is_empty || gave_way || !batch.open.is_empty() {
                let rest = REST.min(self.policy.service_check_period);
                calls.checks_rest_until = Some(Instant::now() + rest);
            }
            cx.wake(Job::Check);
        }
        if !is_empty && ledger.has_due() {
            cx.wake(Job::Gather);
        }
        Next::Done
    }

    /// Under one lock, so that a call with a higher sequence has later Nodes and later specs, and a
    /// deletion's is higher than that of every sync which names its Service.
    fn compose(
        &self,
        cx: &Context,
        services: &Services,
        is_check: bool,
    ) -> (Batch, SyncLoadBalancersRequest) {
        let holds = |spec: &LoadBalancerSpec| {
            services.get(&spec.uid).is_some_and(|now| {
                want(&now) == Want::LoadBalancer
                    && (now.has_finalizer() || cx.writer.is_dry_run())
                    && self.policy.spec(&now, &cx.view.cloud.identity) == *spec
            })
        };
        let ledger = &mut *self.ledger.lock();
        let mut batch = Batch {
            sequence: cx.writer.next_sequence(),
            is_check,
            is_background: false,
            open: BTreeSet::new(),
        };
        let (specs, has_more) = match is_check {
            true => {
                let nearly_due = self.policy.service_check_period / 10 * 9;
                (ledger.take_unchecked(&mut batch, nearly_due, holds), false)
            }
            false => ledger.take_due(&mut batch, holds),
        };
        if has_more {
            cx.wake(Job::Gather);
        }
        let nodes = cx.view.nodes.all();
        cx.view.departures.asked(batch.sequence, &nodes);
        let request = SyncLoadBalancersRequest {
            sequence: batch.sequence,
            background: batch.is_background,
            ..sync_request(specs, &nodes, &ledger.label_keys)
        };
        (batch, request)
    }

    fn take_in(
        &self,
        cx: &Context,
        batch: &Batch,
        service: &Service,
        result: &SyncLoadBalancersResponse,
        has_backends: bool,
    ) {
        cx.writer.report_sync(service, result);
        if !cx.writer.is_dry_run() {
            self.gauges.count_changes(&result.changes);
        }
        let ledger = &mut *self.ledger.lock();
        let is_latest = ledger.take_in(batch, result);
        self.gauges.follow(ledger);
        let Some(kept) = ledger.kept(&service.uid) else {
            return;
        };
        if result.excluded_are_out || result.state() == LoadBalancerState::NotServed {
            cx.view.departures.confirm(&service.uid, batch.sequence);
        }
        if is_latest {
            let occasion = events::Occasion {
                is_check: batch.is_check,
                has_backends,
            };
            events::tell(&cx.writer, service, kept, result, occasion);
        }
        if self.once {
            let is_worth_it =
                |at: &Instant| events::is_undecided(result) && *at < self.began + PATIENCE;
            kept.retry_at = kept.retry_at.filter(is_worth_it);
        }
        let lacks_address = !kept.addresses.is_empty() && !service.shows(&kept.addresses);
        if lacks_address || kept.retry_at.is_some() {
            cx.wake_within(Job::Service(service.uid.clone()), Span::current());
        }
    }

    /// The call failed as a whole.
    fn fail(&self, cx: &Context, services: &Services, batch: &Batch, error: &WriteError) {
        let wait = error.retry_after().unwrap_or_default();
        let failures = (self.calls.lock()).failed(if self.once { NEVER } else { wait });
        let unanswered = Vec::from_iter(batch.open.iter().filter_map(|uid| services.get(uid)));
        for service in &unanswered {
            (cx.writer).report_look(service, Look::Unanswered(error.to_string()));
        }
        // The loss of a peer or of the Lease is logged elsewhere, and is no fault of a Service.
        let is_refusal = matches!(error, WriteError::Provider(cause)
            if !cause.is_disconnected() && cause.code() != Code::Aborted);
        if !is_refusal || failures == 1 {
            return debug!(%error, "a sync of load balancers failed");
        }
        if failures.is_power_of_two() {
            warn!(
                failures,
                cause = error.to_string(),
                "cannot sync load balancers"
            );
        }
        for service in unanswered {
            let message = format!("Cannot sync the load balancer: {error}");
            cx.writer
                .warn_service(&service, words::SYNC_FAILED, message);
            self.ledger.lock().set_health(&service.uid, |health| {
                (health.state, health.stuck) = (Some("failed"), Some("Cloud"));
                health.has_stale_backends = true;
            });
        }
    }
}
