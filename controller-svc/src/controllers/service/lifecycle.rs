//! One Service's own job. The finalizer is on before any sync names the Service, and comes off
//! only when the provider has found nothing left.

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use bulkhead_client::Error;
use bulkhead_decisions::{
    controllers::service::{Want, held, released, room_for_labels, takes, want, words},
    model::Service,
};
use bulkhead_proto::v1::{LoadBalancerPlan, LoadBalancerSpec};
use prost::Message;
use tokio::time::{Instant, sleep_until};
use tonic::Code;
use tracing::{Span, info, warn};

use super::{
    Balancer, Context, Job, events,
    ledger::{Entry, MOST_SPEC_BYTES, wait_after},
};
use crate::{
    cluster::{Look, Services, WriteError},
    runtime::Next,
};

const WAIT_FOR_A_TURN: Duration = Duration::from_secs(2);
/// So that the Warning of a Service which cannot be synced at all does not expire.
const RETELL: Duration = Duration::from_secs(30 * 60);

impl Balancer {
    pub(super) async fn tend(
        &self,
        cx: &Context,
        services: &Services,
        uid: &Arc<str>,
    ) -> anyhow::Result<Next> {
        let known = |entry: &Entry| (entry.vanished.clone(), entry.is_ours);
        let (vanished, is_ours) = self.ledger.lock().get(uid).map(known).unwrap_or_default();
        let existing = services.get(uid);
        // With neither, the news that it has vanished is on its way.
        let Some(service) = existing.clone().or(vanished) else {
            return Ok(Next::Done);
        };
        Span::current().record("service", service.path());
        let next = match (want(&service), existing.is_some()) {
            (Want::LoadBalancer, true) => self.keep(cx, service.clone()).await,
            (Want::Unreadable, true) => {
                Ok(self.set_aside(cx, &service, "Unreadable", "a part of it cannot be read"))
            }
            (Want::CleanUp, true) => self.clean_up(cx, &service, true).await,
            // A database that was restored to an older state may yet be put right.
            (Want::LoadBalancer | Want::Unreadable, false) if is_ours => {
                let service = service.path();
                warn!(
                    service,
                    "leaving the load balancer of a Service that vanished unseen"
                );
                Ok(self.forget(cx, uid))
            }
            // Someone removed the finalizer, or gave it a class by way of another type.
            (_, exists) if is_ours => self.clean_up(cx, &service, exists).await,
            _ => Ok(self.forget(cx, uid)),
        };
        if let Err(error) = &next {
            (cx.writer).report_look(&service, Look::Unanswered(error.to_string()));
        }
        next.with_context(|| format!("Service {}", service.path()))
    }

    async fn keep(&self, cx: &Context, service: Arc<Service>) -> Result<Next, WriteError> {
        let (uid, spec) = (
            &service.uid,
            self.policy.spec(&service, &cx.view.cloud.identity),
        );
        let plan = match self.plan(cx, uid, &spec).await? {
            Ok(plan) => plan,
            Err(why) => return Ok(self.set_aside(cx, &service, "Invalid", &why)),
        };
        let known = |entry: &Entry| (entry.is_ours, entry.health.state.is_some());
        let (is_ours, is_counted) = known(self.ledger.lock().entry(uid));
        // One that lost its finalizer as it was handed on may have a load balancer to lose later.
        if !(takes(&service, &plan) || is_ours && is_counted) {
            self.ledger.lock().withdraw(uid, None);
            cx.writer
                .report_look(&service, Look::Left(events::ANOTHERS));
            return Ok(Next::Done);
        }
        if !service.has_finalizer() {
            self.ledger
                .lock()
                .set_health(uid, |it| it.state = it.state.or(Some("pending")));
        }
        let service = self.write(cx, &service, &held(&service)).await?;

        let mut wanted = Service::clone(&service);
        let retry_at = {
            let mut ledger = self.ledger.lock();
            let nodes = || cx.view.nodes.all();
            if let Err(why) = room_for_labels(&plan.node_label_keys, &ledger.label_keys, nodes) {
                drop(ledger);
                return Ok(self.set_aside(cx, &service, "Invalid", &why));
            }
            let is_new = ledger.keep(uid, &spec, &plan.node_label_keys);
            if ledger.is_due(uid) {
                cx.wake_within(Job::Gather, Span::current());
            }
            let Some(kept) = ledger.kept(uid) else {
                return Ok(Next::Done);
            };
            // A load balancer that is found as it should be is adopted in silence.
            if is_new && plan.served && (is_ours || service.addresses.is_empty()) {
                kept.owes_good_news = true;
                let message = "Making the load balancer match the Service";
                cx.writer.inform_service(&service, words::ENSURING, message);
            }
            // The status of a Service that was handed to another controller is that one's.
            if plan.served && !kept.addresses.is_empty() {
                wanted.addresses = kept.addresses.clone();
            }
            kept.retry_at
        };
        self.write(cx, &service, &wanted).await?;
        // A single look must not seem to be at rest meanwhile.
        if let Some(at) = retry_at.filter(|_| self.once) {
            sleep_until(at).await;
        }
        Ok(retry_at.map_or(Next::Done, |at| {
            Next::After(at.duration_since(Instant::now()))
        }))
    }

    /// The inner error says why the spec cannot be part of any call.
    async fn plan(
        &self,
        cx: &Context,
        uid: &Arc<str>,
        spec: &LoadBalancerSpec,
    ) -> Result<Result<LoadBalancerPlan, String>, Error> {
        if let Some((planned, plan)) = &self.ledger.lock().entry(uid).planned
            && planned == spec
        {
            return Ok(Ok(plan.clone()));
        }
        let size = spec.encoded_len();
        if size > MOST_SPEC_BYTES {
            return Ok(Err(format!(
                "its ports, ranges and annotations take {size} bytes; the limit is {MOST_SPEC_BYTES}"
            )));
        }
        match cx.view.planner.plan(spec).await {
            Ok(plan) => {
                self.ledger.lock().entry(uid).planned = Some((spec.clone(), plan.clone()));
                Ok(Ok(plan))
            }
            Err(error) if matches!(error.code(), Code::InvalidArgument | Code::OutOfRange) => {
                Ok(Err(error.to_string()))
            }
            Err(error) => Err(error),
        }
    }

    async fn clean_up(
        &self,
        cx: &Context,
        service: &Service,
        exists: bool,
    ) -> Result<Next, WriteError> {
        let (writer, uid) = (&cx.writer, &service.uid);
        let spec = {
            let ledger = &mut *self.ledger.lock();
            ledger.withdraw(uid, Some("deleting"));
            let entry = ledger.entry(uid);
            entry.is_ours = true;
            let planned = entry.planned.as_ref();
            planned.map_or_else(|| self.policy.bare_spec(service), |(spec, _)| spec.clone())
        };
        let turn = match self.once {
            true => self.deletions.acquire().await.ok(),
            false => self.deletions.try_acquire().ok(),
        };
        if turn.is_none() {
            return Ok(Next::After(WAIT_FOR_A_TURN));
        }
        let deleted = writer.delete_load_balancer(service, spec).await;
        drop(turn);
        if let Err(WriteError::Provider(error)) = &deleted
            && !error.is_disconnected()
            && error.code() != Code::Aborted
        {
            let message = format!("Cannot delete the load balancer: {error}");
            writer.warn_service(service, words::DELETE_FAILED, message);
            self.ledger
                .lock()
                .set_health(uid, |it| it.stuck = Some("Cloud"));
        }
        let response = deleted?;
        writer.report_look(service, events::look(&response.errors));
        events::warn_of(writer, service, &response.warnings);
        for error in &response.errors {
            writer.warn_service(
                service,
                words::DELETE_FAILED,
                words::describe(service, error),
            );
        }
        let (attempts, has_removed) = {
            let ledger = &mut *self.ledger.lock();
            ledger.set_health(uid, |it| {
                it.stuck = response.errors.first().map(words::label)
            });
            let deletion = &mut ledger.entry(uid).deletion;
            if !response.changes.is_empty() && !writer.is_dry_run() {
                self.gauges.count_changes(&response.changes);
                if !std::mem::replace(&mut deletion.has_removed, true) {
                    writer.inform_service(service, words::DELETING, "Deleting the load balancer");
                }
            }
            deletion.attempts = deletion.attempts.saturating_add(1);
            (deletion.attempts, deletion.has_removed)
        };
        if !response.gone && !writer.is_dry_run() {
            let advised = response.retry_after.and_then(|it| it.try_into().ok());
            return Ok(Next::After(wait_after(&response.errors, attempts, advised)));
        }
        if has_removed {
            writer.inform_service(service, words::DELETED, "Deleted the load balancer");
        }
        if exists && service.has_finalizer() {
            match self.write(cx, service, &released(service)).await {
                Ok(_) | Err(WriteError::Gone) => {}
                Err(error) => return Err(error),
            }
        }
        if has_removed {
            info!(service = service.path(), "deleted the load balancer");
        }
        Ok(self.forget(cx, uid))
    }

    async fn write(
        &self,
        cx: &Context,
        service: &Service,
        wanted: &Service,
    ) -> Result<Arc<Service>, WriteError> {
        let written = cx.writer.update_service(service, wanted).await;
        let is_refused = written.as_ref().is_err_and(|it| it.reason().is_some());
        (self.ledger.lock()).set_health(&service.uid, |it| it.write_refused = is_refused);
        written
    }

    /// Leaves its load balancer as it is, backends too, so that it can spoil no call.
    fn set_aside(&self, cx: &Context, service: &Service, label: &'static str, why: &str) -> Next {
        let ledger = &mut *self.ledger.lock();
        ledger.withdraw(&service.uid, Some("failed"));
        ledger.entry(&service.uid).is_ours |= service.has_finalizer();
        ledger.set_health(&service.uid, |health| {
            (health.stuck, health.has_stale_backends) = (Some(label), service.has_finalizer());
        });
        let message = format!("Leaving the Service and any load balancer alone, since {why}");
        cx.writer.warn_service(service, words::SYNC_FAILED, message);
        (cx.writer).report_look(service, Look::Left("it is unreadable, or too large"));
        Next::After(RETELL)
    }

    fn forget(&self, cx: &Context, uid: &str) -> Next {
        self.ledger.lock().forget(uid);
        cx.view.departures.forget(uid);
        Next::Done
    }
}
