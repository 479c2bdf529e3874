//! Real budgets that borrow through the real script on a real server, on a paused clock. The
//! script is given that clock's time, and calls block, so no time passes during one.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use bulkhead_lab::{Port, Valkey};
use bulkhead_provider_core::{
    budget::{Action, Budget, BudgetSettings, Caller, Lender, LoanReply, LoanRequest},
    error::CloudError,
};
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use redis::{Client, Connection, Script};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use crate::script::{self, Dialogue};

const POOL: &str = "pool";
/// Enough to keep any bucket busy, and to have requests hold one token while they wait for another.
const CALLERS: usize = 60;

pub struct World {
    pub store: Mutex<Remote>,
    /// When the cloud charged each bucket, and which cluster's request that was.
    charges: Mutex<BTreeMap<&'static str, Vec<(Instant, usize)>>>,
    _valkey: Valkey,
}

pub struct Remote {
    connection: Connection,
    script: Script,
    began: Instant,
    /// What the store's clock read at `began`, in milliseconds.
    pub origin: u64,
    /// The most that a message takes, each way.
    pub latency: Duration,
    pub is_down: bool,
    rng: fastrand::Rng,
}

struct Link(Arc<World>, Dialogue);

/// Dropping it is a crash.
pub struct Replica {
    world: Arc<World>,
    cluster: usize,
    pub budget: Arc<Budget>,
    _borrower: JoinSet<()>,
    callers: JoinSet<()>,
}

impl World {
    /// Pauses the clock.
    pub async fn start(seed: u64) -> Arc<Self> {
        let valkey = Valkey::start().await.unwrap();
        let source = script::SOURCE.replace("redis.call('TIME')", "{ ARGV[2], ARGV[3] }");
        assert_ne!(source, script::SOURCE);
        tokio::time::pause();
        let store = Remote {
            connection: Client::open(valkey.url())
                .unwrap()
                .get_connection()
                .unwrap(),
            script: Script::new(&source),
            began: Instant::now(),
            origin: 1_800_000_000_000,
            latency: Duration::from_millis(4),
            is_down: false,
            rng: fastrand::Rng::with_seed(seed),
        };
        Arc::new(Self {
            store: Mutex::new(store),
            charges: Mutex::default(),
            _valkey: valkey,
        })
    }

    pub fn replica(self: &Arc<Self>, cluster: usize, own_share: f64, pool_share: f64) -> Replica {
        let settings = BudgetSettings {
            read_share: own_share,
            pool_share,
            ..BudgetSettings::default()
        };
        let budget = Budget::new(settings, &[], &mut Registry::default());
        let (link, name) = (Link(self.clone(), Dialogue::default()), || {
            Some(POOL.into())
        });
        let mut borrower = JoinSet::new();
        borrower.spawn(budget.clone().draw_on_pool(link, name, cluster.to_string()));
        Replica {
            world: self.clone(),
            cluster,
            budget,
            _borrower: borrower,
            callers: JoinSet::new(),
        }
    }

    pub fn charges(&self, bucket: Action) -> Vec<(Instant, usize)> {
        let charges = self.charges.lock();
        charges.get(bucket.name).cloned().unwrap_or_default()
    }

    /// Waits, and says how many tokens of `bucket` each cluster spent meanwhile.
    pub async fn spent_in<const CLUSTERS: usize>(
        &self,
        bucket: Action,
        seconds: u64,
    ) -> [usize; CLUSTERS] {
        let before = self.charges(bucket).len();
        sleep(Duration::from_secs(seconds)).await;
        let charges = self.charges(bucket).split_off(before);
        std::array::from_fn(|cluster| charges.iter().filter(|it| it.1 == cluster).count())
    }

    async fn travel(&self) {
        let time = {
            let store = &mut *self.store.lock();
            store.latency.mul_f64(store.rng.f64())
        };
        sleep(time).await;
    }
}

impl Remote {
    pub fn state(&mut self) -> String {
        let state = redis::cmd("GET")
            .arg(script::key(POOL))
            .query(&mut self.connection);
        state.unwrap()
    }

    pub fn set_state(&mut self, state: &str) {
        self.run(&["SET", &script::key(POOL), state]);
    }

    /// Makes it a replica of nothing, and promotes it.
    pub fn promote(&mut self) {
        let closed = Port::reserve().unwrap();
        self.run(&[
            "REPLICAOF",
            "127.0.0.1",
            &closed.address().port().to_string(),
        ]);
        self.run(&["REPLICAOF", "NO", "ONE"]);
    }

    pub fn run(&mut self, words: &[&str]) {
        let outcome = redis::cmd(words[0])
            .arg(&words[1..])
            .exec(&mut self.connection);
        outcome.unwrap();
    }

    fn call(&mut self, argument: String) -> Result<String, String> {
        if self.is_down {
            return Err("down".into());
        }
        let now = self.origin + self.began.elapsed().as_millis() as u64;
        let mut call = self.script.key(script::key(POOL));
        let call = call.arg(argument).arg(now / 1000).arg(now % 1000 * 1000);
        Ok(call.invoke(&mut self.connection).unwrap())
    }
}

#[async_trait]
impl Lender for Link {
    fn address(&self) -> String {
        "simulated".into()
    }

    async fn connect(&mut self) -> Result<(), String> {
        self.1 = Dialogue::default();
        Ok(())
    }

    async fn lend(&mut self, request: &LoanRequest) -> Result<LoanReply, String> {
        let Self(world, dialogue) = self;
        let argument = dialogue.ask(request);
        world.travel().await;
        let answer = world.store.lock().call(argument)?;
        world.travel().await;
        Ok(dialogue.read(&answer).unwrap())
    }
}

impl Replica {
    /// Sends `action` without pause, each time with `count` tokens of `resource`.
    pub fn flood_counted(&mut self, action: Action, (resource, count): (Action, usize)) {
        for _ in 0..if count == 0 { CALLERS } else { 1 } {
            let ticket = self.budget.ticket(Caller::background());
            let (world, cluster) = (self.world.clone(), self.cluster);
            self.callers.spawn(async move {
                let charge = || async {
                    let buckets = action.shared.iter().chain([&action]);
                    for bucket in buckets.chain(std::iter::repeat_n(&resource, count)) {
                        let mut charges = world.charges.lock();
                        let charges = charges.entry(bucket.name).or_default();
                        charges.push((Instant::now(), cluster));
                    }
                    Ok::<_, CloudError>(())
                };
                loop {
                    let sent = ticket.send_counted(action, (resource, count), charge);
                    sent.await.unwrap();
                }
            });
        }
    }

    pub fn flood(&mut self, action: Action) {
        self.flood_counted(action, (action, 0));
    }

    pub fn rest(&mut self) {
        self.callers = JoinSet::new();
    }
}
