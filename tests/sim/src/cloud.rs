//! What the cloud holds, and what its reads show of that.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bulkhead_proto::v1::{Instance, InstanceState};
use bulkhead_provider_core::cloud::routing::{Route, RouteTarget, Table};
use bulkhead_soak::checker::{RouteState, Routes};
use ipnet::IpNet;

use crate::{balancers::Balancers, clock};

pub(crate) const TABLES: [&str; 2] = ["table-1", "table-2"];

type Targets = BTreeMap<IpNet, RouteTarget>;

/// Every value that something has had, so that a read can lag.
pub(crate) struct Versions<T>(Vec<(Duration, T)>);

pub(crate) struct Cloud {
    pub instances: BTreeMap<String, Versions<Instance>>,
    pub tables: BTreeMap<String, Versions<Targets>>,
    pub balancers: Balancers,
    /// The IDs that no read shows.
    pub hidden: BTreeSet<String>,
    /// No read shows any instance.
    pub blackout: bool,
    /// How old the state is that reads show.
    pub lag: Duration,
}

impl<T: Clone> Versions<T> {
    pub fn new(first: T) -> Self {
        Self(vec![(clock::elapsed(), first)])
    }

    pub fn latest(&self) -> &T {
        &self.0[self.0.len() - 1].1
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut T)) {
        let mut value = self.latest().clone();
        change(&mut value);
        self.0.push((clock::elapsed(), value));
    }

    fn as_it_was(&self, ago: Duration) -> Option<&T> {
        let then = clock::elapsed().saturating_sub(ago);
        let (_, value) = self.0.iter().rfind(|(at, _)| *at <= then)?;
        Some(value)
    }
}

impl Cloud {
    /// Its tables hold only routes that are not ours.
    pub fn new() -> Self {
        let foreign = [
            ("10.0.0.0/16", RouteTarget::Local),
            ("::/0", RouteTarget::Other("gateway".into())),
            ("2001:db8:0:ffff::/80", RouteTarget::Other("peer".into())),
        ];
        let foreign = foreign.map(|(cidr, target)| (cidr.parse().expect("a CIDR"), target));
        let table = |id: &str| (id.to_owned(), Versions::new(Targets::from(foreign.clone())));
        Self {
            instances: BTreeMap::new(),
            tables: TABLES.map(table).into(),
            balancers: Balancers::new(),
            hidden: BTreeSet::new(),
            blackout: false,
            lag: Duration::ZERO,
        }
    }

    pub fn instance(&self, id: &str) -> &Instance {
        self.instances[id].latest()
    }

    pub fn edit(&mut self, id: &str, change: impl FnOnce(&mut Instance)) {
        let instance = self.instances.get_mut(id);
        instance.expect("a launched instance").edit(change);
    }

    /// Like EC2, it takes the names and addresses from a terminated instance.
    pub fn terminate(&mut self, id: &str) {
        self.edit(id, |instance| {
            instance.set_state(InstanceState::Terminated);
            instance.names.clear();
            instance.short_names.clear();
            instance.addresses.clear();
            instance.interfaces.clear();
        });
    }

    /// In order of ID.
    pub fn shown_instances(&self) -> impl Iterator<Item = &Instance> {
        let shown = self
            .instances
            .values()
            .filter_map(|it| it.as_it_was(self.lag));
        shown.filter(|instance| !self.blackout && !self.hidden.contains(&instance.id))
    }

    pub fn shown_tables(&self) -> Vec<Table> {
        let route = |(destination, target): (&IpNet, &RouteTarget)| Route {
            destination: *destination,
            target: target.clone(),
            blackhole: matches!(target, RouteTarget::Instance(id)
                if self.instance(id).state() != InstanceState::Running),
        };
        let tables = self.tables.iter().map(|(id, table)| Table {
            id: id.clone(),
            exclusive: id == TABLES[0],
            routes: table
                .as_it_was(self.lag)
                .into_iter()
                .flatten()
                .map(route)
                .collect(),
        });
        tables.collect()
    }

    /// A table as it really is, in the checker's words.
    pub fn routes(&self, table: &str) -> Routes {
        let routes = self.tables[table].latest().iter().map(|(cidr, target)| {
            let state = RouteState {
                target: format!("{target:?}"),
                instance_id: match target {
                    RouteTarget::Instance(id) => Some(id.clone()),
                    _ => None,
                },
            };
            (cidr.to_string(), state)
        });
        routes.collect()
    }
}
