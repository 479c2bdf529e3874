//! The account's resources as JSON. Settings, faults, buckets, the log and draining are not saved.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::fleet::Fleet;
use crate::lagged::Lagged;
use crate::store::Stores;
use crate::{
    Classic, Ec2, Instance, Nlb, Resource, RouteTable, SecurityGroup, Subnet, TargetGroup, View,
};

#[derive(Serialize, Deserialize)]
struct Saved {
    region: String,
    launched: u32,
    created: u64,
    instances: Vec<Instance>,
    route_tables: Vec<RouteTable>,
    subnets: Vec<Subnet>,
    security_groups: Vec<SecurityGroup>,
    classics: Vec<Classic>,
    nlbs: Vec<Nlb>,
    target_groups: Vec<TargetGroup>,
}

impl Ec2 {
    pub fn save(&self) -> String {
        let account = self.shared.lock();
        let view = View(&account);
        let tables = account.tables.values();
        let saved = Saved {
            region: account.region.clone(),
            launched: account.launched,
            created: account.created,
            instances: account.fleet.all().cloned().collect(),
            route_tables: tables.map(|it| RouteTable::clone(it.current())).collect(),
            subnets: view.all(),
            security_groups: view.all(),
            classics: view.all(),
            nlbs: view.all(),
            target_groups: view.all(),
        };
        serde_json::to_string_pretty(&saved).expect("every key is text or a number")
    }

    /// Replaces every resource with those of an earlier `save`.
    pub fn load(&self, json: &str) -> Result<()> {
        let saved: Saved = serde_json::from_str(json)?;
        let account = &mut *self.shared.lock();
        let region = saved.region;
        ensure!(region == account.region, "it was saved in {region}");
        account.launched = saved.launched;
        account.created = saved.created;
        account.fleet = Fleet::default();
        for instance in saved.instances {
            account.fleet.insert(instance);
        }
        account.tables = (saved.route_tables.into_iter())
            .map(|table| (table.id.clone(), Lagged::new(table)))
            .collect();
        account.health.clear();
        account.holds.clear();
        account.stores = Stores::default();
        fill(&mut account.stores, saved.subnets);
        fill(&mut account.stores, saved.security_groups);
        fill(&mut account.stores, saved.classics);
        fill(&mut account.stores, saved.nlbs);
        fill(&mut account.stores, saved.target_groups);
        Ok(())
    }
}

fn fill<T: Resource>(stores: &mut Stores, resources: Vec<T>) {
    for resource in resources {
        T::store_mut(stores).put(resource, Duration::ZERO);
    }
}

/// Rules as a list of pairs, since JSON's keys are text.
pub(crate) mod pairs {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Deserializer, Serializer};

    use crate::Rule;

    type Rules = BTreeMap<Rule, String>;

    pub(crate) fn serialize<S: Serializer>(rules: &Rules, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(rules)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Rules, D::Error> {
        Vec::<(Rule, String)>::deserialize(from).map(Rules::from_iter)
    }
}
