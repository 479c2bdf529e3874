//! The watch, the runtime and the writer together, with scripted controllers.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use async_trait::async_trait;
use bulkhead_decisions::{
    absence::Evidence,
    controllers::{cloud_node::CloudNode, node_termination::drain::Pod},
    model::{Node, TERMINATION_FINALIZER},
};
use bulkhead_proto::v1::Instance;
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    fake_cluster::{FakeCluster, Reply, node_json, page},
    *,
};
use crate::{
    cluster::WriteError,
    context::{Context, NodeController, NodeNext, PerNode},
    controllers::Enabled,
};

type Work = for<'a> fn(&'a Context, &'a Node) -> BoxFuture<'a, Result<(), WriteError>>;

/// Records each Node that it is given, and whether `work` then succeeded.
#[derive(Clone)]
struct Scripted(Work, Arc<Mutex<Vec<String>>>);

#[async_trait]
impl NodeController for Scripted {
    fn concerns(&self, _: &Context, node: &Node) -> bool {
        !self
            .1
            .lock()
            .iter()
            .any(|outcome| outcome.starts_with(&format!("{}:", node.name)))
    }

    async fn reconcile(&self, cx: &Context, node: &Arc<Node>) -> anyhow::Result<NodeNext> {
        let outcome = (self.0)(cx, node).await;
        let text = outcome.err().map_or("ok".into(), |error| error.to_string());
        self.1.lock().push(format!("{}: {text}", node.name));
        Ok(NodeNext::Done)
    }
}

impl Scripted {
    fn new(work: Work) -> Self {
        Self(work, Arc::default())
    }

    fn outcomes(&self) -> Vec<String> {
        let mut outcomes = self.1.lock().clone();
        outcomes.sort();
        outcomes
    }
}

/// These Nodes, with a watch that says nothing. `write` answers every write.
async fn cluster_of(nodes: Vec<Value>, flags: &str, write: fn(&str) -> Reply) -> FakeCluster {
    FakeCluster::start(flags, move |request| match request {
        _ if request.contains("watch=true") => Reply::Open(Vec::new()),
        _ if request.starts_with("GET") => page(nodes.clone(), 1),
        _ => write(request),
    })
    .await
}

fn three_nodes() -> Vec<Value> {
    ["a", "b", "c"].map(|name| node_json(name, 1)).into()
}

/// A Node of instance `m1` that holds the finalizer.
fn opted_in(name: &str, deleted: bool) -> Value {
    let mut node = node_json(name, 1);
    node["spec"]["providerID"] = "test://m1".into();
    node["metadata"]["finalizers"] = json!([TERMINATION_FINALIZER]);
    node["metadata"]["deletionTimestamp"] = json!(deleted.then_some("2026-01-01T00:00:00Z"));
    node
}

async fn run(cluster: &mut FakeCluster, controllers: &[&Scripted], fence: Fence) -> Term {
    let enable = |scripted: &&Scripted| {
        let scripted = (*scripted).clone();
        Enabled::new(Arc::new(CloudNode), move || PerNode(scripted.clone()))
    };
    cluster.service.controllers = controllers.iter().map(enable).collect();
    let authority = Authority::new(fence, cluster.service.peers.provider.clone());
    Term::start(&cluster.service, &Arc::new(authority)).await
}

fn delete<'a>(cx: &'a Context, node: &'a Node) -> BoxFuture<'a, Result<(), WriteError>> {
    let evidence = Evidence::Terminated {
        instance_id: "m1".into(),
    };
    async move { cx.writer.delete_node(node, &evidence, Instant::now()).await }.boxed()
}

fn evict<'a>(cx: &'a Context, node: &'a Node) -> BoxFuture<'a, Result<(), WriteError>> {
    let instance = Instance {
        id: "m1".into(),
        short_names: vec!["host-1".into()],
        ..Instance::default()
    };
    async move {
        cx.writer
            .remove_pod((node, &instance), &Pod::default(), None)
            .await
    }
    .boxed()
}

async fn seconds(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

#[tokio::test(start_paused = true)]
async fn a_panic_or_a_hang_stops_neither_other_nodes_nor_other_controllers() {
    let mut cluster = cluster_of(three_nodes(), "", |_| unreachable!()).await;
    let faulty = Scripted::new(|_, node| match &*node.name {
        "a" => panic!("on purpose"),
        "b" => std::future::pending().boxed(),
        _ => async { Ok(()) }.boxed(),
    });
    let sound = Scripted::new(|_, _| async { Ok(()) }.boxed());
    let _term = run(&mut cluster, &[&faulty, &sound], Fence::always_open()).await;
    seconds(1).await;
    assert_eq!(faulty.outcomes(), ["c: ok"]);
    assert_eq!(sound.outcomes(), ["a: ok", "b: ok", "c: ok"]);
}

#[tokio::test(start_paused = true)]
async fn a_core_task_that_dies_ends_the_term_with_an_error() {
    struct Broken;
    #[async_trait]
    impl NodeController for Broken {
        fn concerns(&self, _: &Context, _: &Node) -> bool {
            false
        }
        async fn reconcile(&self, _: &Context, _: &Arc<Node>) -> anyhow::Result<NodeNext> {
            Ok(NodeNext::Done)
        }
        fn deleted(&self, _: &Context, _: &Node) {
            panic!("on purpose");
        }
    }
    let listings = AtomicU64::new(0);
    let mut cluster = FakeCluster::start("", move |request| match request.contains("watch=true") {
        true => Reply::Open(Vec::new()),
        false if listings.fetch_add(1, Relaxed) == 0 => page(three_nodes(), 1),
        false => page(Vec::new(), 1),
    })
    .await;
    cluster.service.controllers = vec![Enabled::new(Arc::new(CloudNode), || PerNode(Broken))];
    let authority = Authority::new(Fence::always_open(), cluster.service.peers.provider.clone());
    let ended = lead(&cluster.service, &Arc::new(authority), seconds(60)).await;
    assert!(ended.unwrap_err().to_string().contains("a core task died"));
}

#[tokio::test(start_paused = true)]
async fn a_429_is_waited_out_unless_it_answers_an_eviction() {
    let mut cluster = cluster_of(three_nodes(), "", |_| Reply::Throttled(3)).await;
    let _term = run(
        &mut cluster,
        &[&Scripted::new(delete)],
        Fence::always_open(),
    )
    .await;
    seconds(13).await;
    assert_eq!(
        cluster.seconds_of("DELETE /api/v1/nodes/a"),
        [0, 3, 6, 9, 12]
    );

    let mut cluster = cluster_of(vec![opted_in("a", true)], "", |_| Reply::Throttled(3)).await;
    let evicting = Scripted::new(evict);
    let _term = run(&mut cluster, &[&evicting], Fence::always_open()).await;
    seconds(13).await;
    assert_eq!(cluster.seconds_of("/eviction"), [0]);
    assert!(evicting.outcomes()[0].contains("429"));
}

#[tokio::test(start_paused = true)]
async fn our_finalizer_goes_before_our_deletion_which_names_the_version_without_it() {
    let mut cluster = cluster_of(vec![opted_in("a", false)], "", |_| {
        let mut released = node_json("a", 2);
        released["spec"]["providerID"] = "test://m1".into();
        Reply::Json(released)
    })
    .await;
    let _term = run(
        &mut cluster,
        &[&Scripted::new(delete)],
        Fence::always_open(),
    )
    .await;
    seconds(1).await;
    for request in [
        r#"bulkhead {"metadata":{"finalizers":[],"resourceVersion":"1"}}"#,
        r#"DELETE /api/v1/nodes/a {"preconditions":{"resourceVersion":"2","uid":"a"}}"#,
    ] {
        assert_eq!(cluster.seconds_of(request).len(), 1, "{request}");
    }
}

#[tokio::test(start_paused = true)]
async fn whatever_a_controller_asks_no_machine_ends_unasked_or_under_another_node() {
    for (nodes, refusal) in [
        (vec![opted_in("a", false)], "no longer asks"),
        (
            vec![opted_in("a", true), node_json("host-1.corp", 1)],
            "another Node claims",
        ),
    ] {
        let mut cluster = cluster_of(nodes, "", |_| unreachable!()).await;
        let evicting = Scripted::new(evict);
        let _term = run(&mut cluster, &[&evicting], Fence::always_open()).await;
        seconds(1).await;
        assert!(
            evicting.outcomes()[0].contains(refusal),
            "{:?}",
            evicting.outcomes()
        );
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_once_the_fence_has_closed() {
    let mut cluster = cluster_of(three_nodes(), "", |_| Reply::Throttled(3)).await;
    let deleting = Scripted::new(delete);
    let fence = Fence::open_until(Instant::now() + Duration::from_secs(5));
    let _term = run(&mut cluster, &[&deleting], fence).await;
    seconds(13).await;
    assert_eq!(cluster.seconds_of("DELETE /api/v1/nodes/a"), [0, 3]);
    assert_eq!(
        deleting.outcomes()[0],
        format!("a: {}", WriteError::NotLeader)
    );
}

#[tokio::test(start_paused = true)]
async fn a_job_that_began_before_the_watch_broke_writes_nothing_even_after_a_new_listing() {
    let mut cluster = cluster_of(three_nodes(), "", |_| unreachable!()).await;
    let slow = Scripted::new(|cx, node| seconds(20).then(|()| delete(cx, node)).boxed());
    let _term = run(&mut cluster, &[&slow], Fence::always_open()).await;
    seconds(21).await;
    assert_eq!(
        cluster.seconds_of("limit=250"),
        [0, 14],
        "the silent watch is replaced"
    );
    assert!(cluster.service.nodes.current().is_some() && cluster.service.api_server.is_up());
    assert_eq!(slow.outcomes()[0], format!("a: {}", WriteError::Outdated));
}

#[tokio::test(start_paused = true)]
async fn versions_that_go_back_under_an_unbroken_watch_cause_a_listing() {
    let began = Instant::now();
    let cluster = FakeCluster::start("", move |request| match began.elapsed().as_secs() {
        _ if request.contains("watch=true") => Reply::Open(Vec::new()),
        ..5 => page(vec![node_json("before", 900)], 900),
        5.. => page(vec![node_json("after", 7)], 7),
    })
    .await;
    seconds(11).await;
    let known = ["before", "after"].map(|name| cluster.service.nodes.get(name).is_some());
    assert_eq!(known, [false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_node_that_cannot_be_read_stops_neither_the_listing_nor_the_watch_and_is_not_written() {
    let mut bad = opted_in("bad", false);
    bad["spec"]["taints"] = 7.into();
    let mut cluster = FakeCluster::start("", move |request| match request.contains("watch=true") {
        false => page(vec![bad.clone()], 1),
        true => Reply::Open(vec![
            json!({"type": "ADDED", "object": node_json("watched", 3)}),
        ]),
    })
    .await;
    let deleting = Scripted::new(delete);
    let _term = run(&mut cluster, &[&deleting], Fence::always_open()).await;
    seconds(5).await;
    assert_eq!(
        deleting.outcomes(),
        ["bad: the Node cannot be read", "watched: ok"]
    );
    assert_eq!(cluster.service.nodes.claimants("m1"), ["bad".into()]);
    assert_eq!(cluster.service.metrics.undecodable_nodes.get(), 1);
}

#[tokio::test(start_paused = true)]
async fn stopping_finishes_the_write_under_way_and_starts_no_other() {
    let mut cluster = cluster_of(three_nodes(), "", |_| Reply::Open(Vec::new())).await;
    let writing = Scripted::new(|cx, node| {
        let delay = seconds(if &*node.name == "a" { 0 } else { 2 });
        delay.then(|()| delete(cx, node)).boxed()
    });
    let term = run(&mut cluster, &[&writing], Fence::always_open()).await;
    seconds(1).await;
    let began = Instant::now();
    term.finish().await;
    assert_eq!(
        began.elapsed(),
        Duration::from_secs(2),
        "it waits for the write to a"
    );
    let refused = |name| format!("{name}: {}", WriteError::NotLeader);
    assert_eq!(writing.outcomes(), [refused("b"), refused("c")]);
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_sends_no_write_of_any_kind() {
    let mut cluster = cluster_of(three_nodes(), "--dry-run", |_| unreachable!()).await;
    let everything = Scripted::new(|cx, node| {
        async {
            cx.writer.update_node(node, &node.clone().tainted()).await?;
            cx.writer.warn(node, "Reason", "message");
            delete(cx, node).await.and(evict(cx, node).await)
        }
        .boxed()
    });
    let _term = run(&mut cluster, &[&everything], Fence::always_open()).await;
    seconds(1).await;
    assert_eq!(everything.outcomes(), ["a: ok", "b: ok", "c: ok"]);
    assert_eq!(
        cluster.seconds_of("").len(),
        cluster.seconds_of("GET").len()
    );
}

#[tokio::test(start_paused = true)]
async fn a_deletion_for_absence_is_dropped_once_it_has_waited_five_seconds() {
    let mut cluster = cluster_of(three_nodes(), "", |_| Reply::Throttled(3)).await;
    let deleting = Scripted::new(|cx, node| {
        let evidence = Evidence::Absent {
            sought: "m1".into(),
            grace: Duration::ZERO,
        };
        async move { cx.writer.delete_node(node, &evidence, Instant::now()).await }.boxed()
    });
    let _term = run(&mut cluster, &[&deleting], Fence::always_open()).await;
    seconds(13).await;
    assert_eq!(cluster.seconds_of("DELETE /api/v1/nodes/a"), [0, 3]);
    assert_eq!(
        deleting.outcomes()[0],
        format!("a: {}", WriteError::Outdated)
    );
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_keeps_ending_at_once_is_an_outage_and_no_busy_loop() {
    let cluster = FakeCluster::start("", |request| match request.contains("watch=true") {
        true => Reply::Json(json!({"type": "BOOKMARK", "object": {"kind": "Node", "apiVersion": "v1", "metadata": {"resourceVersion": "1"}}})),
        false => page(three_nodes(), 1),
    })
    .await;
    seconds(20).await;
    let watches = cluster.seconds_of("watch=true").len();
    assert!((5..30).contains(&watches), "{watches}");
    assert!(cluster.service.nodes.current().is_none() && !cluster.service.api_server.is_up());
}
