//! The whole server and the real client, in memory and on a paused clock.

use std::{
    io,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::UNIX_EPOCH,
};

use async_trait::async_trait;
use bulkhead_client::Client;
use bulkhead_proto::v1::{Access, Instance, ListInstancesRequest, PermissionCheck};
use tokio::{sync::mpsc, time::sleep};

use super::*;
use crate::{
    Provider,
    budget::Budget,
    cloud::{
        Action, Cloud, CloudError, Field, NameSearch, Page, Profile, Ticket, writes::InstanceWrites,
    },
};

/// Has one instance, and panics at any use once it is broken.
struct BrittleCloud {
    profile: Profile,
    broken: AtomicBool,
}

#[async_trait]
impl Cloud for BrittleCloud {
    fn profile(&self) -> &Profile {
        assert!(!self.broken.load(Relaxed), "broken on purpose");
        &self.profile
    }

    fn name_search(&self, _: &str) -> NameSearch {
        NameSearch::Listing
    }

    async fn list_page(&self, _: &Ticket, _: Option<&str>) -> Result<Page, CloudError> {
        let instance = Instance {
            id: "m1".into(),
            member: true,
            ..Instance::default()
        };
        Ok(Page {
            instances: vec![instance],
            ..Page::default()
        })
    }

    async fn look_up(
        &self,
        _: &Ticket,
        _: Field,
        _: &[String],
    ) -> Result<Vec<Instance>, CloudError> {
        Ok(Vec::new())
    }

    async fn check_permissions(&self, _: &Ticket, _: Option<&Instance>) -> Vec<PermissionCheck> {
        Vec::new()
    }

    fn instance_writes(&self) -> Option<&dyn InstanceWrites> {
        self.profile();
        None
    }
}

struct Rig {
    cloud: Arc<BrittleCloud>,
    client: Client,
    core_tasks: JoinSet<()>,
    server: tokio::task::JoinHandle<anyhow::Result<()>>,
}

fn start() -> Rig {
    let cloud = Arc::new(BrittleCloud {
        profile: Profile {
            cloud: "brittle",
            region: String::new(),
            cluster_id: String::new(),
            cluster_tag: String::new(),
            network_id: String::new(),
            tagging_marker_label: "",
            capabilities: Vec::new(),
            naming: Default::default(),
            lookup_action: Action::read("Describe", 100.0, 20.0),
            lookup_batch: 10,
            late_labels_batch: 10,
        },
        broken: AtomicBool::new(false),
    });
    let (registry, mut core_tasks) = (&mut Registry::default(), JoinSet::new());
    let refresh = Duration::from_secs(30);
    let provider = Provider::start(
        cloud.clone(),
        Budget::for_tests(),
        refresh,
        registry,
        &mut core_tasks,
    );
    let limits = InboundLimits {
        rate: NonZeroU32::MIN,
        burst: NonZeroU32::MIN,
        connections: NonZeroU32::MAX,
        memory: 144 << 20,
    };
    let server = Server::new(provider.unwrap(), limits, registry)
        .with_clock(|| UNIX_EPOCH + Duration::from_secs(1000));
    let (streams, accepted) = mpsc::unbounded_channel();
    let server = tokio::spawn(server.serve(
        vec![Listener::in_memory(accepted)],
        CancellationToken::new(),
    ));
    let connect = move || {
        let (ours, theirs) = tokio::io::duplex(64 << 10);
        std::future::ready(
            streams
                .send(theirs)
                .map(|()| ours)
                .map_err(io::Error::other),
        )
    };
    let client = Client::with_connector("memory", connect, "test").unwrap();
    Rig {
        cloud,
        client,
        core_tasks,
        server,
    }
}

#[tokio::test(start_paused = true)]
async fn an_in_memory_client_is_a_writer_that_needs_no_real_time() {
    let rig = start();
    let began = tokio::time::Instant::now();
    for _ in 0..20 {
        assert_eq!(
            rig.client.get_identity().await.unwrap().access(),
            Access::Writer
        );
    }
    assert_eq!(began.elapsed(), Duration::ZERO);

    // The pings of both ends keep the one connection open.
    sleep(Duration::from_secs(600)).await;
    let page = rig
        .client
        .list_instances(ListInstancesRequest::default())
        .await
        .unwrap();
    assert_eq!(page.instances[0].id, "m1");
    assert!((999..=1000).contains(&page.read_at.unwrap().seconds));
    assert_eq!(rig.client.epoch(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_death_of_an_inventory_task_is_reported() {
    let mut rig = start();
    let _watch = rig.client.watch_instances().await.unwrap();
    let within_a_minute = Duration::from_secs(60);
    assert!(
        tokio::time::timeout(within_a_minute, first_death(&mut rig.core_tasks))
            .await
            .is_err()
    );
    rig.cloud.broken.store(true, Relaxed);
    let death = tokio::time::timeout(within_a_minute, first_death(&mut rig.core_tasks)).await;
    assert!(death.unwrap().to_string().contains("broken on purpose"));
}

#[tokio::test(start_paused = true)]
async fn the_death_of_a_write_queue_ends_the_server() {
    let mut rig = start();
    rig.core_tasks.abort_all();
    // No task has run yet, and a queue looks at the cloud as soon as it does.
    rig.cloud.broken.store(true, Relaxed);
    let ended = tokio::time::timeout(Duration::from_secs(60), rig.server).await;
    let error = ended.unwrap().unwrap().unwrap_err().to_string();
    assert!(error.starts_with("a core task died"), "{error}");
}
