//! Routes whose next hop is gone for good. A cloud that takes only whole tables may refuse every
//! write that still holds one, so these go even where they were to be kept.

use super::{
    Route, RouteError, RouteTarget, Routing, Table,
    plan::{TargetState, TargetStates},
    sync::{RECENT, RouteCall},
};
use crate::cloud::ErrorKind;

impl RouteCall {
    /// It takes two answers: the instance has ended or is absent, and the cloud lacks the next
    /// hop. An instance that is merely hidden still has its hop, and may carry traffic.
    pub(super) async fn dead_ends<'a>(
        &self,
        routing: &dyn Routing,
        table: &'a Table,
    ) -> Vec<&'a Route> {
        let mut suspects = Vec::from_iter(table.routes.iter());
        suspects.retain(|route| matches!(route.target, RouteTarget::Instance(_)));
        let ids = suspects.iter().map(|route| route.target.name().to_owned());
        let ids = ids.map(|id| (id.clone(), id)).collect();
        let mut seen = TargetStates::default();
        self.look_up(&mut seen, ids, RECENT).await;
        suspects.retain(|route| match seen.of_instance(route.target.name()) {
            TargetState::Found(instance) => instance.is_ending(),
            TargetState::Absent => table.exclusive,
            TargetState::Unknown(_) => false,
        });
        if suspects.is_empty() {
            return suspects;
        }
        let dead = routing.dead_ends(&self.ticket, &table.id, &suspects).await;
        let dead = dead.unwrap_or_else(|error| {
            let (table, error) = (table.id.as_str(), error.to_string());
            tracing::warn!(table, error, "cannot tell which routes lead nowhere");
            Vec::new()
        });
        suspects.retain(|route| dead.contains(&route.destination));
        suspects
    }
}

/// Whether the cloud took none of the writes, and said no to some.
pub(super) fn may_explain(outcomes: &[Result<(), RouteError>]) -> bool {
    let is_refusal = |outcome: &Result<(), RouteError>| match outcome {
        Err(RouteError::Cloud(error)) => {
            matches!(error.kind, ErrorKind::Rejected | ErrorKind::Denied)
        }
        _ => false,
    };
    outcomes.iter().all(Result::is_err) && outcomes.iter().any(is_refusal)
}

/// Adds to each refusal the dead ends that this caller may not remove.
pub(super) fn blame(outside_scope: &[&Route], outcomes: &mut [Result<(), RouteError>]) {
    if outside_scope.is_empty() || !may_explain(outcomes) {
        return;
    }
    let destinations = outside_scope.iter().map(|it| it.destination.to_string());
    let destinations = Vec::from_iter(destinations).join(", ");
    for outcome in outcomes {
        if let Err(RouteError::Cloud(error)) = outcome {
            error.message += &format!(
                "; routes outside the scope lead nowhere, so remove them together: {destinations}"
            );
        }
    }
}
