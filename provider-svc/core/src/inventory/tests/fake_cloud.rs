use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use crate::error::Code;
use async_trait::async_trait;
use bulkhead_proto::{
    NamingRules, short_name,
    v1::{Instance, InstanceState, Naming, PermissionCheck},
};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::{
    budget::{Action, Budget, Caller, Priority, Ticket},
    cloud::{Cloud, CloudError, ErrorKind, Field, Labels, NameSearch, Page, Profile},
    inventory::{Answer, Inventory, Query, ReadOptions},
};

/// By default: a burst of 25, then 5 a second.
pub const DESCRIBE: Action = Action::read("Describe", 100.0, 20.0);
const TOPOLOGY: Action = Action::read("Topology", 1.0, 1.0);
pub const BATCH: usize = 199;
pub const LATENCY: Duration = Duration::from_millis(80);

#[derive(Clone, Debug, PartialEq)]
pub enum Asked {
    Page,
    Lookup(Vec<String>),
    InZone(Vec<String>),
    Labels(usize),
}

#[derive(Default)]
pub struct World {
    pub instances: BTreeMap<String, Instance>,
    pub requests: Vec<(Instant, Asked)>,
    /// What the next requests do: how long they take, and how they fail.
    pub script: VecDeque<(Duration, Option<ErrorKind>)>,
    pub outage: Option<ErrorKind>,
    pub zone_down: Option<&'static str>,
    pub labels_denied: bool,
    pub page_size: usize,
    /// What each instance in a reply adds to its latency.
    pub latency_per_item: Duration,
}

pub struct FakeCloud {
    profile: Profile,
    pub world: Mutex<World>,
}

pub struct Rig {
    pub cloud: Arc<FakeCloud>,
    pub inventory: Inventory,
    pub tasks: JoinSet<()>,
}

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub fn id(number: usize) -> String {
    format!("m{number:06}")
}

/// In zone a, b or c by turns, and named `host-<number>`.
pub fn instance(number: usize) -> Instance {
    Instance {
        id: id(number),
        zone: ["a", "b", "c"][number % 3].to_owned(),
        state: InstanceState::Running.into(),
        short_names: vec![format!("host-{number}")],
        member: true,
        network_id: "net".to_owned(),
        ..Instance::default()
    }
}

pub fn by_id(number: usize) -> Query {
    Query::ProviderId(format!("fake://{}/{}", instance(number).zone, id(number)))
}

pub fn by_name(name: &str) -> Query {
    Query::NodeName(name.to_owned())
}

pub fn caller(client: &str, priority: Priority) -> Caller {
    Caller {
        client: client.into(),
        priority,
    }
}

impl Rig {
    pub fn with(instances: usize) -> Self {
        let cloud = Arc::new(FakeCloud {
            profile: Profile {
                cloud: "fake",
                region: String::new(),
                cluster_id: String::new(),
                cluster_tag: String::new(),
                network_id: "net".to_owned(),
                tagging_marker_label: "",
                capabilities: Vec::new(),
                naming: Naming {
                    provider_id_patterns: vec![
                        r"^(?:fake://(?P<zone>\w+)/)?(?P<id>m\d+)$".to_owned(),
                    ],
                    ..Naming::default()
                },
                lookup_action: DESCRIBE,
                lookup_batch: BATCH,
                late_labels_batch: 100,
            },
            world: Mutex::new(World {
                instances: (0..instances).map(|n| (id(n), instance(n))).collect(),
                page_size: 1000,
                ..World::default()
            }),
        });
        let registry = &mut Registry::default();
        let naming = NamingRules::new(&cloud.profile.naming).unwrap();
        let (budget, mut tasks) = (Budget::for_tests(), JoinSet::new());
        let inventory = Inventory::start(
            cloud.clone(),
            budget,
            naming,
            secs(30),
            registry,
            &mut tasks,
        );
        Self {
            cloud,
            inventory,
            tasks,
        }
    }

    pub fn world(&self) -> parking_lot::MutexGuard<'_, World> {
        self.cloud.world.lock()
    }

    pub fn edit(&self, number: usize, edit: impl FnOnce(&mut Instance)) {
        let mut world = self.world();
        edit(
            world
                .instances
                .entry(id(number))
                .or_insert_with(|| instance(number)),
        );
    }

    pub fn requests(&self) -> Vec<Asked> {
        self.world()
            .requests
            .iter()
            .map(|(_, asked)| asked.clone())
            .collect()
    }

    pub async fn get_with(&self, query: Query, options: ReadOptions) -> Result<Answer, Code> {
        let caller = caller("test", Priority::Normal);
        self.inventory
            .get(query, options, &caller)
            .await
            .map_err(|status| status.code())
    }

    /// The ID of the instance that answers.
    pub async fn get(&self, query: Query) -> Result<String, Code> {
        let answer = self.get_with(query, ReadOptions::default()).await?;
        Ok(answer.instance.id.clone())
    }
}

impl FakeCloud {
    /// Reads the world when the request begins and answers after its latency, the worst order
    /// for freshness.
    async fn request(
        &self,
        ticket: &Ticket,
        asked: Asked,
        read: impl Fn(&World) -> Vec<Instance>,
    ) -> Result<Vec<Instance>, CloudError> {
        let attempt = || async {
            let (latency, fault, instances) = {
                let mut world = self.world.lock();
                world.requests.push((Instant::now(), asked.clone()));
                let (latency, scripted) = world.script.pop_front().unwrap_or((LATENCY, None));
                let instances = read(&world);
                let latency = latency + world.latency_per_item * instances.len() as u32;
                let touches = |zone: &&str| match asked {
                    Asked::InZone(_) => instances.iter().any(|i| i.zone == *zone),
                    _ => true,
                };
                let zone_fault = world
                    .zone_down
                    .filter(touches)
                    .map(|_| ErrorKind::Unavailable);
                (latency, scripted.or(world.outage).or(zone_fault), instances)
            };
            sleep(latency).await;
            fault.map_or(Ok(instances), |kind| {
                Err(CloudError::new(kind, "Fault", "injected"))
            })
        };
        ticket.send(DESCRIBE, attempt).await
    }
}

fn with_ids(world: &World, ids: &[String]) -> Vec<Instance> {
    ids.iter()
        .filter_map(|id| world.instances.get(id))
        .cloned()
        .collect()
}

#[async_trait]
impl Cloud for FakeCloud {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn name_search(&self, node_name: &str) -> NameSearch {
        match short_name(node_name) {
            name if name.starts_with("host-") => {
                NameSearch::Lookup(Field::Name("host"), name.into())
            }
            name if name.starts_with('m') => NameSearch::Lookup(Field::Id, name.into()),
            _ => NameSearch::Listing,
        }
    }

    async fn list_page(&self, ticket: &Ticket, token: Option<&str>) -> Result<Page, CloudError> {
        let size = self.world.lock().page_size;
        let page = |world: &World| {
            let rest = world
                .instances
                .range(token.unwrap_or_default().to_owned()..);
            rest.map(|(_, i)| i)
                .filter(|i| i.member)
                .take(size + 1)
                .cloned()
                .collect()
        };
        let mut instances = self.request(ticket, Asked::Page, page).await?;
        let next = instances
            .split_off(size.min(instances.len()))
            .pop()
            .map(|next| next.id);
        Ok(Page { instances, next })
    }

    async fn look_up(
        &self,
        ticket: &Ticket,
        field: Field,
        values: &[String],
    ) -> Result<Vec<Instance>, CloudError> {
        let named = |i: &&Instance| i.short_names.iter().any(|name| values.contains(name));
        let read = |world: &World| match field {
            Field::Id => with_ids(world, values),
            Field::Name(_) => world.instances.values().filter(named).cloned().collect(),
        };
        self.request(ticket, Asked::Lookup(values.to_vec()), read)
            .await
    }

    async fn unlisted(&self, _: &Ticket, _: Instant) -> Result<Arc<[Instance]>, CloudError> {
        let world = self.world.lock();
        Ok((world.instances.values().filter(|i| !i.member).cloned()).collect())
    }

    /// Like a cloud in which one unknown ID spoils the whole answer.
    async fn look_up_in_zone(
        &self,
        ticket: &Ticket,
        ids: &[String],
    ) -> Result<Vec<Instance>, CloudError> {
        let read = |world: &World| with_ids(world, ids);
        let found = self
            .request(ticket, Asked::InZone(ids.to_vec()), read)
            .await?;
        Ok(if found.len() == ids.len() {
            found
        } else {
            Vec::new()
        })
    }

    async fn late_labels(
        &self,
        ticket: &Ticket,
        instances: &[Instance],
    ) -> Result<BTreeMap<String, Labels>, CloudError> {
        let attempt = || async {
            sleep(secs(5)).await;
            let mut world = self.world.lock();
            world
                .requests
                .push((Instant::now(), Asked::Labels(instances.len())));
            if world.labels_denied {
                return Err(CloudError::new(ErrorKind::Denied, "Denied", "injected"));
            }
            let labels = Labels::from([("layer".to_owned(), "1".to_owned())]);
            Ok(instances
                .iter()
                .map(|i| (i.id.clone(), labels.clone()))
                .collect())
        };
        ticket.send(TOPOLOGY, attempt).await
    }

    async fn check_permissions(&self, _: &Ticket, _: Option<&Instance>) -> Vec<PermissionCheck> {
        Vec::new()
    }
}
