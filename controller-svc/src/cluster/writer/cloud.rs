//! Writes to the cloud, through the provider. In a dry run it is asked what they would do.

use std::{collections::HashSet, pin::pin, sync::Arc, time::Duration};

use bulkhead_client::{Client, Error};
use bulkhead_decisions::{
    controllers::{node_termination::claim::OPT_IN_TAG, route::is_inside, tagging::Tags},
    model::Node,
};
use bulkhead_proto::v1::{
    Authority, EnableForwardingRequest, Instance, SyncRoutesRequest, SyncRoutesResponse,
    TagInstancesRequest, TerminateInstancesRequest, WantedRoute, WriteResult,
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

    async fn call<T, F>(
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

fn routes_request(scope: &[IpNet], routed: &[&Arc<Node>], all: &[Arc<Node>]) -> SyncRoutesRequest {
    let routes = routed.iter().flat_map(|node| {
        node.pod_cidrs.iter().map(|cidr| WantedRoute {
            destination: cidr.clone(),
            provider_id: node.provider_id.clone().unwrap_or_default(),
        })
    });
    // A Node that has changed since the caller chose is one of the others.
    let chosen = HashSet::<_>::from_iter(routed.iter().map(|node| (&node.uid, &node.pod_cidrs)));
    let is_chosen = |node: &Node| chosen.contains(&(&node.uid, &node.pod_cidrs));
    let others = || all.iter().filter(|node| !is_chosen(node));
    let cidrs = others().flat_map(|node| node.pod_cidrs.iter().cloned());
    let claims = others().filter_map(|node| node.claim.as_deref());
    SyncRoutesRequest {
        scope: scope.iter().map(IpNet::to_string).collect(),
        routes: routes.collect(),
        keep: cidrs.filter(|cidr| is_inside(scope, cidr)).collect(),
        keep_provider_ids: claims.map(str::to_owned).collect(),
        ..SyncRoutesRequest::default()
    }
}

#[cfg(test)]
mod tests {
    use bulkhead_decisions::model::{Class, Foreign};

    use super::*;

    #[test]
    fn every_node_that_is_not_routed_keeps_what_it_has() {
        let node = |node: Node, cidr: &str| {
            Arc::new(Node {
                pod_cidrs: vec![cidr.into()],
                ..node
            })
        };
        let class = Class::Foreign(Foreign::Unreadable);
        let all = [
            node(Node::named("routed").claiming("m1"), "10.128.1.0/24"),
            node(Node::named("joining").tainted(), "10.128.2.0/24"),
            node(
                Node {
                    class,
                    ..Node::named("unreadable").claiming("m3")
                },
                "10.128.3.0/24",
            ),
            node(Node::named("forgotten").claiming("m4"), "10.128.4.0/24"),
            node(Node::named("elsewhere"), "192.168.0.0/24"),
        ];
        let request = routes_request(&["10.128.0.0/9".parse().unwrap()], &[&all[0]], &all);
        let route = WantedRoute {
            destination: "10.128.1.0/24".into(),
            provider_id: "test://m1".into(),
        };
        assert_eq!(request.routes, [route]);
        assert_eq!(
            request.keep,
            ["10.128.2.0/24", "10.128.3.0/24", "10.128.4.0/24"]
        );
        assert_eq!(request.keep_provider_ids, ["m3", "m4"]);
    }
}
