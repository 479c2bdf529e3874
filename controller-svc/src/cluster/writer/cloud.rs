//! Writes to the cloud, through the provider. In a dry run it is asked what they would do.

use std::{pin::pin, sync::Arc, time::Duration};

use bulkhead_client::{Client, Error};
use bulkhead_decisions::{
    controllers::{node_termination::claim::OPT_IN_TAG, route::routes_request, tagging::Tags},
    model::Node,
};
use bulkhead_proto::v1::{
    Authority, EnableForwardingRequest, Instance, SyncRoutesResponse, TagInstancesRequest,
    TerminateInstancesRequest, WriteResult,
};
use ipnet::IpNet;
use tokio::time::timeout;

use super::{WriteError, Writer, rules::Act};

/// Longer than the provider's reads may take.
const LONGEST_WAIT_FOR_A_RESULT: Duration = Duration::from_secs(60);

impl Writer {
    /// The provider gathers the calls of all Nodes into batches.
    pub async fn terminate(
        &self,
        node: &Node,
        instance: &Instance,
    ) -> Result<Vec<WriteResult>, WriteError> {
        // A watch can lag, and this cannot be undone.
        if *self.read_node(node).await? != *node {
            return Err(WriteError::Conflict);
        }
        let why = format!("Node {} was deleted", node.name);
        let act = Act::EndMachine(node, instance);
        self.call(act, async |provider, authority, dry_run| {
            self.audit("TerminateInstance", &instance.id, &why);
            let request = TerminateInstancesRequest {
                provider_ids: Vec::from_iter(node.provider_id.clone()),
                required_tags: [(OPT_IN_TAG.to_owned(), "true".to_owned())].into(),
                dry_run,
                authority,
            };
            Ok(provider.terminate_instances(request).await?.results)
        })
        .await
    }

    pub async fn tag(
        &self,
        provider_ids: Vec<String>,
        set_tags: Tags,
        remove_tags: Tags,
    ) -> Result<Vec<WriteResult>, WriteError> {
        self.call(Act::Change, async |provider, authority, dry_run| {
            let request = TagInstancesRequest {
                provider_ids,
                set_tags: set_tags.clone(),
                remove_tags: remove_tags.clone(),
                dry_run,
                authority,
            };
            Ok(provider.tag_instances(request).await?.results)
        })
        .await
        .inspect(|results| self.report_tags((&set_tags, &remove_tags), results))
    }

    pub async fn enable_forwarding(
        &self,
        provider_ids: Vec<String>,
    ) -> Result<Vec<WriteResult>, WriteError> {
        self.call(Act::Change, async |provider, authority, dry_run| {
            let request = EnableForwardingRequest {
                provider_ids,
                dry_run,
                authority,
            };
            Ok(provider.enable_forwarding(request).await?.results)
        })
        .await
        .inspect(|results| self.report_forwarding(results))
    }

    /// Gives the `routed` Nodes their routes, in this order, and keeps those of every other Node.
    /// Says whether it ran to its end. It leaves when `enough` ends, which is first polled once
    /// results flow; the provider then drops the writes not yet sent.
    pub async fn sync_routes(
        &self,
        scope: &[IpNet],
        routed: &[&Arc<Node>],
        enough: impl Future<Output = ()>,
        mut on_result: impl FnMut(SyncRoutesResponse),
    ) -> Result<bool, WriteError> {
        let comebacks = self.path.nodes.comebacks();
        let mut request = routes_request(scope, routed, &self.path.nodes.all());
        let act = Act::SyncRoutes { comebacks };
        let mut rehearsed = Vec::new();
        let synced = self.call(act, async |provider, authority, dry_run| {
            (request.dry_run, request.authority) = (dry_run, authority);
            let mut results = provider.sync_routes(request).await?;
            let first = timeout(LONGEST_WAIT_FOR_A_RESULT, results.next()).await;
            let mut next = first.map_err(|_| Error::TimedOut(LONGEST_WAIT_FOR_A_RESULT))??;
            let mut enough = pin!(enough);
            while let Some(result) = next {
                rehearsed.extend(dry_run.then(|| result.clone()));
                on_result(result);
                next = tokio::select! {
                        biased;
                        next = results.next() => next?,
                        () = &mut enough => return Ok(false),
                };
            }
            Ok(true)
        });
        let synced = synced.await;
        self.report_routes(routed, &rehearsed, &synced);
        match synced {
            Err(WriteError::Outdated) => Ok(false),
            ended => ended,
        }
    }

    pub(super) async fn call<T, F>(
        &self,
        act: Act<'_>,
        call: impl FnOnce(Client, Option<Authority>, bool) -> F,
    ) -> Result<T, WriteError>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let authority = &self.path.authority;
        if self.is_dry_run() {
            return Ok(call(authority.provider_for_dry_runs(), None, true).await?);
        }
        let lent = authority.lend(|provider, authority| call(provider, authority, false));
        let result = self.guarded(act, async { Ok(lent.await?) }).await;
        self.count("cloud", &result);
        result
    }
}
