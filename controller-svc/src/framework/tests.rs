use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::{term::Running, *};
use crate::{
    fake_cluster::{FakeCluster, Reply, node_json, page},
    gateway::{Fence, WriteError},
};

type Work = for<'a> fn(&'a Context, &'a Node) -> BoxFuture<'a, anyhow::Result<()>>;

/// Records each Node that it is given, and whether `work` then succeeded.
#[derive(Clone)]
struct Scripted {
    early: bool,
    work: Work,
    outcomes: Arc<Mutex<Vec<String>>>,
}

#[async_trait]
impl NodeController for Scripted {
    fn starts_early(&self) -> bool {
        self.early
    }

    async fn reconcile(&self, cx: &Context, node: &Arc<Node>) -> anyhow::Result<Next> {
        let outcome = (self.work)(cx, node).await;
        let text = outcome.err().map_or("ok".into(), |error| error.to_string());
        self.outcomes.lock().push(format!("{}: {text}", node.name));
        Ok(Next::Done)
    }
}

impl Scripted {
    fn new(work: Work) -> Self {
        Self {
            early: false,
            work,
            outcomes: Arc::default(),
        }
    }

    fn outcomes(&self) -> Vec<String> {
        let mut outcomes = self.outcomes.lock().clone();
        outcomes.sort();
        outcomes
    }
}

/// Nodes `a`, `b` and `c`, whose writes are all answered by `write`.
async fn three_nodes(flags: &str, write: fn() -> Reply) -> FakeCluster {
    FakeCluster::start(flags, move |request| match request {
        _ if request.contains("watch=true") => Reply::Open(vec![
            serde_json::json!({"type": "BOOKMARK", "object": node_json("", 1)}),
        ]),
        _ if request.starts_with("GET") => {
            page(["a", "b", "c"].map(|name| node_json(name, 1)).into(), "")
        }
        _ => write(),
    })
    .await
}

async fn run(cluster: &mut FakeCluster, controllers: &[&Scripted], fence: Fence) -> Running {
    let runner = |controller: &&Scripted| Runner::per_node((*controller).clone());
    let named = ["one", "two"]
        .into_iter()
        .zip(controllers.iter().map(runner));
    cluster.service.controllers = named.collect();
    Running::start(&cluster.service, fence).await
}

fn succeed<'a>(_: &'a Context, _: &'a Node) -> BoxFuture<'a, anyhow::Result<()>> {
    async { Ok(()) }.boxed()
}

fn delete<'a>(cx: &'a Context, node: &'a Node) -> BoxFuture<'a, anyhow::Result<()>> {
    async { Ok(cx.delete_node(node, "test").await?) }.boxed()
}

async fn seconds(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

#[tokio::test(start_paused = true)]
async fn a_panic_or_a_hang_stops_neither_other_nodes_nor_other_controllers() {
    let mut cluster = three_nodes("", || unreachable!()).await;
    let faulty = Scripted::new(|cx, node| match &*node.name {
        "a" => panic!("on purpose"),
        "b" => std::future::pending().boxed(),
        _ => succeed(cx, node),
    });
    let sound = Scripted::new(succeed);
    let _running = run(&mut cluster, &[&faulty, &sound], Fence::always_open()).await;
    seconds(1).await;
    assert_eq!(faulty.outcomes(), ["c: ok"]);
    assert_eq!(sound.outcomes(), ["a: ok", "b: ok", "c: ok"]);
}

#[tokio::test(start_paused = true)]
async fn the_last_free_worker_goes_on_while_all_the_others_hang() {
    let hanging = (1..Tuning::default().workers).map(|serial| format!("hang-{serial}"));
    let names = hanging.chain(["a", "b", "c"].map(String::from));
    let nodes = Vec::from_iter(names.map(|name| node_json(&name, 1)));
    let mut cluster = FakeCluster::start("", move |request| match request.contains("watch=true") {
        true => Reply::Open(Vec::new()),
        false => page(nodes.clone(), ""),
    })
    .await;
    let faulty = Scripted::new(|cx, node| match node.name.starts_with("hang") {
        true => std::future::pending().boxed(),
        false => succeed(cx, node),
    });
    let _running = run(&mut cluster, &[&faulty], Fence::always_open()).await;
    seconds(1).await;
    assert_eq!(faulty.outcomes(), ["a: ok", "b: ok", "c: ok"]);
}

#[tokio::test(start_paused = true)]
async fn only_an_early_controller_starts_before_the_listing_ends() {
    let mut cluster = FakeCluster::start("", |request| match request.ends_with("continue=more") {
        true => Reply::Open(Vec::new()),
        false => page(vec![node_json("a", 1)], "more"),
    })
    .await;
    let (mut early, late) = (Scripted::new(succeed), Scripted::new(succeed));
    early.early = true;
    let _running = run(&mut cluster, &[&early, &late], Fence::always_open()).await;
    seconds(1).await;
    assert_eq!((early.outcomes().len(), late.outcomes().len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_429_is_waited_out_unless_it_answers_an_eviction() {
    let mut cluster = three_nodes("--kube-api-qps=0", || Reply::Throttled(3)).await;
    let evict = Scripted::new(|cx, node| {
        async { Ok(cx.evict_pod("default", &node.name, "uid").await?) }.boxed()
    });
    let _running = run(
        &mut cluster,
        &[&Scripted::new(delete), &evict],
        Fence::always_open(),
    )
    .await;
    seconds(14).await;
    assert_eq!(
        cluster.seconds_of("DELETE /api/v1/nodes/a"),
        [0, 3, 6, 9, 12]
    );
    assert_eq!(cluster.seconds_of("pods/a/eviction"), [0]);
    assert!(evict.outcomes()[0].contains("429"));
}

#[tokio::test(start_paused = true)]
async fn every_write_to_a_node_names_the_version_seen_and_a_deletion_the_uid() {
    let mut cluster = three_nodes("", || Reply::Json(node_json("other", 2))).await;
    let writing = Scripted::new(|cx, node| match &*node.name {
        "a" => delete(cx, node),
        _ => async {
            Ok(cx
                .update_node(node, &node.clone().tainted())
                .await
                .map(drop)?)
        }
        .boxed(),
    });
    let _running = run(&mut cluster, &[&writing], Fence::always_open()).await;
    seconds(1).await;
    assert_eq!(cluster.seconds_of(r#""resourceVersion":"1""#).len(), 3);
    assert_eq!(
        cluster
            .seconds_of(r#"DELETE /api/v1/nodes/a {"preconditions":{"#)
            .len(),
        1
    );
    assert_eq!(cluster.seconds_of(r#""uid":"a""#).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_once_the_fence_has_closed() {
    let mut cluster = three_nodes("--kube-api-qps=0", || Reply::Throttled(3)).await;
    let deleting = Scripted::new(delete);
    let fence = Fence::open_until(Instant::now() + Duration::from_secs(5));
    let _running = run(&mut cluster, &[&deleting], fence).await;
    seconds(14).await;
    assert_eq!(cluster.seconds_of("DELETE /api/v1/nodes/a"), [0, 3]);
    assert_eq!(
        deleting.outcomes()[0],
        format!("a: {}", WriteError::NotLeader)
    );
}

#[tokio::test(start_paused = true)]
async fn stopping_finishes_the_write_under_way_and_starts_no_other() {
    let mut cluster = three_nodes("", || unreachable!()).await;
    let writing = Scripted::new(|cx, node| {
        let write = |_| seconds(3).map(Ok);
        let delay = seconds(if &*node.name == "a" { 0 } else { 2 });
        delay.then(move |()| cx.write_cloud(write)).boxed()
    });
    let running = run(&mut cluster, &[&writing], Fence::always_open()).await;
    seconds(1).await;
    running.finish(Duration::from_secs(10)).await;
    let refused = |name| format!("{name}: {}", WriteError::NotLeader);
    assert_eq!(
        writing.outcomes(),
        ["a: ok".into(), refused("b"), refused("c")]
    );
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_sends_no_write_of_any_kind() {
    let mut cluster = three_nodes("--dry-run", || unreachable!()).await;
    let everything = Scripted::new(|cx, node| {
        async {
            cx.update_node(node, &node.clone().tainted()).await?;
            cx.delete_node(node, "test").await?;
            cx.evict_pod("default", "pod", "uid").await?;
            cx.delete_pod("default", "pod", "uid", 1).await?;
            cx.warn(node, "Reason", "message");
            anyhow::ensure!(cx.write_cloud(async |dry_run| Ok(dry_run)).await?);
            Ok(())
        }
        .boxed()
    });
    let _running = run(&mut cluster, &[&everything], Fence::always_open()).await;
    seconds(1).await;
    assert_eq!(everything.outcomes(), ["a: ok", "b: ok", "c: ok"]);
    assert_eq!(
        cluster.seconds_of("").len(),
        cluster.seconds_of("GET").len()
    );
}
