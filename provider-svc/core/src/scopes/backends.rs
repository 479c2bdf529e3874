//! Load balancers are the first scope's, and the Nodes of the others are nothing to them.

use std::{cell::LazyCell, time::Duration};

use bulkhead_proto::v1::{BackendRole, LoadBalancerNode, SyncLoadBalancersRequest};
use futures::FutureExt;
use tokio::time::timeout;

use super::{Scopes, search::is_absent};
use crate::{
    caller::Caller,
    inventory::{Query, ReadOptions},
};

/// How long a sync waits to learn which account a Node is in.
const PLACING: Duration = Duration::from_secs(1);

impl Scopes {
    /// Takes the Nodes of further scopes out of the request. One that the first scope lacks, and
    /// that may be of a scope which gives no answer, is left in but not judged.
    pub(crate) async fn leave_out_further(
        &self,
        request: &mut SyncLoadBalancersRequest,
        caller: &Caller,
    ) {
        if !self.are_several() || request.no_nodes || request.nodes.is_empty() {
            return;
        }
        let mut unplaced =
            Vec::from_iter(request.nodes.iter_mut().filter(|node| {
                node.role() == BackendRole::Serving && self.homes_of(node).len() > 1
            }));
        if !unplaced.is_empty() {
            let queries = Vec::from_iter(unplaced.iter().map(|node| query(node)));
            let options = ReadOptions::default();
            let mut homes = unplaced.iter().flat_map(|node| self.homes_of(node));
            let patience = match homes.any(|at| self.is_down(at)) {
                true => Duration::ZERO,
                false => PLACING,
            };
            let by_all = timeout(patience, self.get_many(queries.clone(), options, caller));
            let by_first = self.first().inventory.get_many(queries, options, caller);
            let (by_all, by_first) = tokio::join!(by_all, timeout(PLACING, by_first));
            let by_first = by_first.unwrap_or_default();
            for (place, (node, reply)) in unplaced.iter_mut().zip(&by_first).enumerate() {
                if is_absent(reply) && !by_all.as_ref().is_ok_and(|all| is_absent(&all[place])) {
                    node.set_role(BackendRole::Unspecified);
                }
            }
        }
        // A Node that is left out counts as deleted. Until the first scope has been listed, a wrong
        // zone or a scope that leads back to it could make one of its own look like another's.
        let is_listed = LazyCell::new(|| self.is_first_listed());
        request.nodes.retain_mut(|node| {
            let is_further = !self.homes_of(node).contains(&0);
            if is_further {
                node.set_role(BackendRole::Unspecified);
            }
            !(is_further && *is_listed)
        });
        request.no_nodes = request.nodes.is_empty();
    }

    /// However long ago. If it never was, this asks for a listing, and does not wait.
    fn is_first_listed(&self) -> bool {
        let any_age = ReadOptions {
            max_age: Some(Duration::MAX),
            allow_stale: false,
        };
        let listing = self.first().inventory.list("", 0, any_age);
        listing.now_or_never().is_some_and(|page| page.is_ok())
    }

    /// An instance that the first scope has shown is its own, whatever zone the providerID names.
    fn homes_of(&self, node: &LoadBalancerNode) -> Vec<usize> {
        let homes = self.likely_hold(&query(node));
        let is_firsts = || {
            let named = self.naming.parse_provider_id(&node.provider_id);
            named.is_ok_and(|it| self.first().inventory.has_ended(it.id).is_some())
        };
        match !homes.contains(&0) && is_firsts() {
            true => vec![0],
            false => homes,
        }
    }
}

fn query(node: &LoadBalancerNode) -> Query {
    Query::ProviderId(node.provider_id.clone())
}
