//! Tells a Service's owner of a sync's result. One that changed nothing and found nothing is silent.

use std::time::Duration;

use bulkhead_decisions::{controllers::service::words, model::Service};
use bulkhead_proto::v1::{
    LoadBalancerChange, LoadBalancerProblem, LoadBalancerProblemKind as Kind,
    LoadBalancerState as State, SyncLoadBalancersResponse,
};
use tokio::time::Instant;
use tracing::info;

use super::ledger::Kept;
use crate::cluster::{Look, Writer};

/// The API server keeps an Event for an hour.
const RETELL_WARNINGS: Duration = Duration::from_secs(30 * 60);
pub(super) const ANOTHERS: &str = "it is marked for another controller";

pub(super) struct Occasion {
    pub is_check: bool,
    /// Some Node is not excluded.
    pub has_backends: bool,
}

pub(super) fn tell(
    writer: &Writer,
    service: &Service,
    kept: &mut Kept,
    result: &SyncLoadBalancersResponse,
    occasion: Occasion,
) {
    if result.state() == State::NotServed {
        return writer.report_look(service, Look::Left(ANOTHERS));
    }
    let seen = match is_undecided(result) {
        true => Look::Left("its load balancer or a Node's instance is still changing"),
        false => look(&result.errors),
    };
    writer.report_look(service, seen);
    for error in &result.errors {
        let message = words::describe(service, error);
        writer.warn_service(service, words::reason_of_error(error), message);
    }
    let was_told =
        |(told, at): &(_, Instant)| *told == result.warnings && at.elapsed() < RETELL_WARNINGS;
    if !kept.warned.as_ref().is_some_and(was_told) {
        kept.warned = Some((result.warnings.clone(), Instant::now()));
        warn_of(writer, service, &result.warnings);
    }
    if !occasion.has_backends {
        let message = "The cluster has no Node that may be a backend";
        writer.warn_service(service, words::UNAVAILABLE, message);
    }
    match result.state() {
        State::Failed => kept.owes_good_news = true,
        State::Ready if std::mem::take(&mut kept.owes_good_news) => {
            if !writer.is_dry_run() {
                info!(service = service.path(), "the load balancer is ready");
            }
            let message = listing("The load balancer matches the Service", &result.changes);
            writer.inform_service(service, words::ENSURED, message);
        }
        _ if result.changes.is_empty() || kept.owes_good_news => {}
        _ if occasion.is_check => {
            let message = listing("Repaired the load balancer", &result.changes);
            writer.inform_service(service, words::UPDATED, message);
        }
        // The same words each time, so that Nodes which come and go cost one Event in a while.
        _ => writer.inform_service(service, words::UPDATED, "Updated the load balancer"),
    }
}

pub(super) fn warn_of(writer: &Writer, service: &Service, warnings: &[LoadBalancerProblem]) {
    for warning in warnings {
        let message = words::describe(service, warning);
        writer.warn_service(service, words::reason_of_warning(warning), message);
    }
}

/// The provider cannot tell yet whether anything is to be changed.
pub(super) fn is_undecided(result: &SyncLoadBalancersResponse) -> bool {
    result.state() == State::InProgress && result.changes.is_empty()
}

/// Where the cloud did not answer, a dry run has not seen what would change.
pub(super) fn look(errors: &[LoadBalancerProblem]) -> Look {
    let mut errors = errors.iter();
    let blinding = errors.find(|it| matches!(it.kind(), Kind::Unspecified | Kind::Denied));
    blinding.map_or(Look::Checked, |it| Look::Unanswered(it.message.clone()))
}

fn listing(headline: &str, changes: &[LoadBalancerChange]) -> String {
    match Vec::from_iter(changes.iter().map(|it| &*it.detail)).join("; ") {
        details if details.is_empty() => headline.to_owned(),
        details => format!("{headline}: {details}"),
    }
}
