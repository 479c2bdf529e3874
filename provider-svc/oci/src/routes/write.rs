//! Writes a table's edits, and finds out what fits when OCI refuses them.

use std::collections::VecDeque;

use bulkhead_provider_core::cloud::{CloudError, Ticket, routing::RouteError};

use super::rules::{Edit, Rules};
use crate::{
    actions::{GET_ROUTE_TABLE, MANAGE_ROUTES, READ_NETWORK, UPDATE_ROUTE_TABLE},
    api::{Call, RACES, needs_policy},
    http::{HIDDEN, STALE_ETAG},
    model::RouteTable,
    oci::Oci,
};

/// What a table holds, unless Oracle has raised the limit.
const USUAL_LIMIT: usize = 200;

pub(super) type Outcome = Result<(), RouteError>;

enum Failure {
    /// Other rules might be taken.
    Rules(RouteError),
    /// No further rule would.
    Full(RouteError),
    Other(CloudError),
}

impl Oci {
    /// One write for all, unless OCI refuses what is in it: the table is then full, or some
    /// target has just gone. Halving finds what does fit, in a number of writes that grows with
    /// the logarithm of the edits. `pending` has the removals first, and they are never parted:
    /// a rule whose target is gone may be refused even as it is sent back.
    pub(super) async fn write_what_fits(
        &self,
        ticket: &Ticket,
        table_id: &str,
        mut pending: VecDeque<(usize, Edit)>,
    ) -> Vec<(usize, Outcome)> {
        let mut outcomes = Vec::new();
        let (mut size, mut bad_edits) = (pending.len(), 0);
        while !pending.is_empty() {
            let removals = pending.iter().take_while(|(_, edit)| edit.to.is_none());
            let least = removals.count().max(1);
            let count = size.clamp(least, pending.len());
            let edits: Vec<_> = pending.iter().take(count).map(|(_, edit)| edit).collect();
            let (settled, error) = match self.rewrite(ticket, table_id, &edits).await {
                Ok(applied) => {
                    outcomes.extend(pending.drain(..count).map(|(place, _)| place).zip(applied));
                    continue;
                }
                Err(Failure::Rules(_) | Failure::Full(_)) if count > least => {
                    size = count / 2;
                    continue;
                }
                // A second bad edit suggests that the fault is in a rule that was there before.
                Err(Failure::Rules(error)) if bad_edits == 0 => (count, error),
                Err(Failure::Rules(error) | Failure::Full(error)) => (pending.len(), error),
                Err(Failure::Other(error)) => (pending.len(), error.into()),
            };
            let failed = pending.drain(..settled);
            outcomes.extend(failed.map(|(place, _)| (place, Err(error.clone()))));
            (size, bad_edits) = (pending.len(), bad_edits + 1);
        }
        outcomes
    }

    /// One read-modify-write, begun again if somebody else writes in between.
    async fn rewrite(
        &self,
        ticket: &Ticket,
        table_id: &str,
        edits: &[&Edit],
    ) -> Result<Vec<Outcome>, Failure> {
        let path = ["routeTables", table_id];
        let mut races = 0;
        loop {
            let read = (self
                .api
                .send(ticket, &Call::get(GET_ROUTE_TABLE, &path))
                .await)
                .map_err(|error| needs_policy(error, READ_NETWORK, table_id))?;
            let rules = read.json::<RouteTable>()?.route_rules;
            let before = Rules::new(&self.profile.cluster_id, rules);
            let mut after = before.clone();
            let outcomes = edits.iter().map(|edit| after.apply(edit)).collect();
            if after == before {
                return Ok(outcomes);
            }
            let outgrows = after.count() > before.count().max(USUAL_LIMIT);
            let call = Call::put(UPDATE_ROUTE_TABLE, &path, after.into_body()).guarded_by(&read)?;
            match self.api.send(ticket, &call).await {
                Ok(_) => return Ok(outcomes),
                Err(error) if error.code == STALE_ETAG && races < RACES => races += 1,
                Err(error) => return Err(Failure::of_write(error, outgrows)),
            }
        }
    }
}

impl Failure {
    /// Oracle documents neither the answer to too many rules nor that to a target that is gone.
    fn of_write(error: CloudError, outgrows: bool) -> Self {
        let full = || {
            RouteError::TableFull(format!(
                "{}; a table holds {USUAL_LIMIT} rules unless Oracle raises the limit",
                error.message.trim_end_matches('.')
            ))
        };
        match error.code.as_str() {
            "LimitExceeded" => Self::Full(full()),
            // Under a raised limit it could be a bad target, so the next edit is still tried.
            "InvalidParameter" if outgrows => Self::Rules(full()),
            "InvalidParameter" | "RelatedResourceNotAuthorizedOrNotFound" => {
                Self::Rules(error.into())
            }
            // The table itself was just read.
            HIDDEN => Self::Rules(
                needs_policy(error, MANAGE_ROUTES, "the table or a rule's target").into(),
            ),
            _ => Self::Other(error),
        }
    }
}

impl From<CloudError> for Failure {
    fn from(error: CloudError) -> Self {
        Self::Other(error)
    }
}
