use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use async_trait::async_trait;
use bulkhead_proto::{NamingRules, v1::*};
use parking_lot::Mutex;
use tokio::{task::JoinHandle, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    Provider,
    authority::Terms,
    budget::Budget,
    caller::Requester,
    cloud::{
        Action, Cloud, CloudError, ErrorKind, Field, NameSearch, Page, Profile, Ticket,
        balancing::*,
    },
    inventory::tests::fake_cloud::{self, FakeCloud, LATENCY, id},
    load_balancers::{BalancerCall, BalancerState},
};

/// By default, one at once and then one every 10 s.
const CREATE: Action = Action::write("Create", 2.0, 0.2);
/// By default, one at once and then one a second.
const REGISTER: Action = Action::write("Register", 2.0, 2.0);

#[derive(Default)]
pub struct World {
    /// The members of each load balancer's one pool, by UID.
    pub pools: BTreeMap<String, BTreeSet<String>>,
    pub edits: Vec<(BackendEdit, Vec<String>)>,
    pub bad: BTreeSet<String>,
    pub names_the_bad: bool,
    pub quota: Option<usize>,
    /// The `name` of each spec that was created.
    pub created: Vec<String>,
}

struct Fake(Arc<FakeCloud>, Arc<Mutex<World>>);
struct Pool(String, Arc<Mutex<World>>);

pub struct Rig {
    pub machines: fake_cloud::Rig,
    pub world: Arc<Mutex<World>>,
    provider: Provider,
    shared: Arc<BalancerState>,
}

pub fn node(number: usize, role: BackendRole) -> LoadBalancerNode {
    LoadBalancerNode {
        name: format!("host-{number}"),
        provider_id: format!("fake://a/{}", id(number)),
        role: role.into(),
        addresses: vec![format!("10.0.0.{number}")],
        ..Default::default()
    }
}

pub fn serving(numbers: impl IntoIterator<Item = usize>) -> Vec<LoadBalancerNode> {
    Vec::from_iter(numbers.into_iter().map(|it| node(it, BackendRole::Serving)))
}

pub fn ids(numbers: impl IntoIterator<Item = usize>) -> Vec<String> {
    numbers.into_iter().map(id).collect()
}

pub fn spec(uid: &str) -> LoadBalancerSpec {
    LoadBalancerSpec {
        uid: uid.into(),
        ..Default::default()
    }
}

pub fn request(uid: &str, nodes: Vec<LoadBalancerNode>) -> SyncLoadBalancersRequest {
    SyncLoadBalancersRequest {
        specs: vec![spec(uid)],
        nodes,
        ..Default::default()
    }
}

impl Rig {
    /// With 20 instances, and the load balancer "web" on these.
    pub fn with_web_on(members: impl IntoIterator<Item = usize>) -> Self {
        let machines = fake_cloud::Rig::with(20);
        (0..20).for_each(|number| machines.edit(number, |it| it.cluster_tagged = true));
        let mut profile = machines.cloud.profile().naming.clone();
        profile.provider_id_patterns.push(r"^(?P<id>m\d+)$".into());
        let world = Arc::new(Mutex::new(World::default()));
        (world.lock().pools).insert("web".into(), ids(members).into_iter().collect());
        let cloud = Arc::new(Fake(machines.cloud.clone(), world.clone()));
        let (budget, naming) = (Budget::for_tests(), NamingRules::new(&profile).unwrap());
        let mut machines = machines;
        let inventory = crate::inventory::Inventory::start(
            cloud.clone(),
            budget.clone(),
            naming.clone(),
            fake_cloud::secs(30),
            &mut Default::default(),
            &mut machines.tasks,
        );
        let provider = Provider {
            cloud,
            budget,
            inventory,
            naming,
            terms: Arc::new(Terms::new()),
        };
        Self {
            machines,
            world,
            provider,
            shared: Arc::default(),
        }
    }

    pub fn web(&self) -> Vec<String> {
        self.world.lock().pools["web"].iter().cloned().collect()
    }

    pub fn call(&self) -> BalancerCall {
        let requester = Requester {
            principal: "test".into(),
            client_id: "test".into(),
        };
        let authority = Authority {
            term: "first".into(),
            since: self.provider.terms.renew(&Default::default()).unwrap(),
            valid_for: fake_cloud::secs(60).try_into().ok(),
        };
        let (provider, shared) = (self.provider.clone(), self.shared.clone());
        let stop = CancellationToken::new();
        BalancerCall::new(provider, shared, requester, Some(&authority), stop).unwrap()
    }

    pub fn start(
        &self,
        request: SyncLoadBalancersRequest,
    ) -> JoinHandle<Vec<SyncLoadBalancersResponse>> {
        let (sender, results) = std::sync::mpsc::channel();
        let sync = (self.call()).sync(request, move |result| sender.send(result).unwrap());
        let sync = sync.unwrap();
        tokio::spawn(async move {
            sync.await.unwrap();
            results.try_iter().collect()
        })
    }

    pub async fn sync(&self, request: SyncLoadBalancersRequest) -> SyncLoadBalancersResponse {
        self.start(request).await.unwrap().remove(0)
    }
}

#[async_trait]
impl Cloud for Fake {
    fn profile(&self) -> &Profile {
        self.0.profile()
    }

    fn name_search(&self, name: &str) -> NameSearch {
        self.0.name_search(name)
    }

    async fn list_page(&self, ticket: &Ticket, token: Option<&str>) -> Result<Page, CloudError> {
        self.0.list_page(ticket, token).await
    }

    async fn look_up(
        &self,
        ticket: &Ticket,
        field: Field,
        values: &[String],
    ) -> Result<Vec<Instance>, CloudError> {
        self.0.look_up(ticket, field, values).await
    }

    async fn check_permissions(&self, _: &Ticket, _: Option<&Instance>) -> Vec<PermissionCheck> {
        Vec::new()
    }

    fn balancing(&self) -> Option<&dyn Balancing> {
        Some(self)
    }
}

#[async_trait]
impl Balancing for Fake {
    fn annotation_prefixes(&self) -> &'static [&'static str] {
        &[""]
    }

    /// Each source range is an error and a warning.
    fn plan(&self, spec: &LoadBalancerSpec) -> LoadBalancerPlan {
        let problems = (spec.source_ranges.iter()).map(|it| problem(ProblemKind::Invalid, "", it));
        LoadBalancerPlan {
            served: true,
            errors: problems.clone().collect(),
            warnings: problems.collect(),
            ..Default::default()
        }
    }

    /// Each annotation is a label that a Node must have.
    fn selector(&self, spec: &LoadBalancerSpec) -> Selector {
        let wanted = spec.annotations.clone();
        Box::new(move |labels| wanted.keys().all(|key| labels.contains_key(key)))
    }

    async fn pools(
        &self,
        _: &Pass,
        spec: &LoadBalancerSpec,
    ) -> Result<Vec<Arc<dyn BackendPool>>, Failure> {
        let exists = self.1.lock().pools.contains_key(&spec.uid);
        let pool = || Arc::new(Pool(spec.uid.clone(), self.1.clone())) as _;
        Ok(exists.then(pool).into_iter().collect())
    }

    async fn ensure(
        &self,
        pass: &Pass,
        spec: &LoadBalancerSpec,
        backends: &dyn Backends,
    ) -> Result<Progress, Failure> {
        assert_ne!(spec.name, "panics");
        if !spec.source_ranges.is_empty() {
            return Err(Failure::Problems(self.plan(spec).errors));
        }
        if !self.1.lock().pools.contains_key(&spec.uid) {
            let create = || async {
                let mut world = self.1.lock();
                world.pools.insert(spec.uid.clone(), BTreeSet::new());
                world.created.push(spec.name.clone());
                Ok(())
            };
            let change = Change::new(CREATE, &spec.uid, "create it");
            pass.write(change, create).await?;
            let pool = Pool(spec.uid.clone(), self.1.clone());
            backends.fill(&pool).await?;
        }
        Ok(Progress::Done)
    }

    async fn delete(&self, _: &Pass, spec: &LoadBalancerSpec) -> Result<Progress, Failure> {
        self.1.lock().pools.remove(&spec.uid);
        Ok(Progress::Done)
    }

    async fn list(&self, _: &Ticket, _: &[String]) -> Result<Vec<LoadBalancer>, CloudError> {
        Ok(Vec::new())
    }
}

#[async_trait]
impl BackendPool for Pool {
    fn name(&self) -> &str {
        &self.0
    }

    fn members(&self) -> BTreeSet<String> {
        self.1.lock().pools[&self.0].clone()
    }

    fn action(&self, _: BackendEdit) -> Action {
        REGISTER
    }

    fn batch(&self) -> usize {
        10
    }

    async fn send(&self, edit: BackendEdit, ids: &[String]) -> Result<(), CloudError> {
        sleep(LATENCY).await;
        let world = &mut *self.1.lock();
        world.edits.push((edit, ids.to_vec()));
        let members = world.pools.get_mut(&self.0).unwrap();
        let refuse = |code, text: &str| Err(CloudError::new(ErrorKind::Rejected, code, text));
        match (edit, ids.iter().find(|id| world.bad.contains(*id))) {
            (BackendEdit::Remove, _) => members.retain(|id| !ids.contains(id)),
            (_, Some(bad)) => return refuse("Bad", if world.names_the_bad { bad } else { "" }),
            _ if world
                .quota
                .is_some_and(|most| members.len() + ids.len() > most) =>
            {
                return refuse("Full", "");
            }
            _ => members.extend(ids.iter().cloned()),
        }
        Ok(())
    }

    fn refusal(&self, error: &CloudError, _: &[String]) -> Refusal {
        match &*error.code {
            "Bad" => Refusal::Instances(error.message.split_whitespace().map(Into::into).collect()),
            "Full" => Refusal::Full,
            _ => Refusal::Other,
        }
    }
}
