//! Each rule, broken and then kept by a hair.

mod cloud;
mod nodes;
mod routes;
mod scopes;
mod services;
mod settled;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bulkhead_lab::TestNode;
use bulkhead_lab::ec2::{Ec2, Instance, Outcome, Request, Route, Target};
use k8s_openapi::api::core::v1::Node;

use super::*;
use crate::cloud as sim;

const GRACE: Duration = Duration::from_secs(30);
const SETTINGS: Settings = Settings {
    grace: GRACE,
    renew_deadline: Duration::from_secs(10),
    replicas: 1,
    share: 1.0,
};
const CIDR: &str = "2001:db8:0:1::/80";
const GATEWAY_CIDR: &str = "2001:db8:0:2::/80";

/// A checker, and one machine that has opted in and needs a route.
struct Case {
    ec2: Ec2,
    checker: Checker,
    instance: Instance,
    table: String,
    other_table: String,
}

impl Case {
    fn new() -> Self {
        let ec2 = Ec2::start().unwrap();
        let gateway = Route::new(GATEWAY_CIDR, Target::Gateway("tgw-1".into()));
        let table = ec2.add_route_table_with(|table| table.routes.push(gateway));
        let other_table = ec2.add_route_table_with(|table| table.tags.clear());
        let tables = Tables {
            ours: vec![table.clone()],
            foreign: [&table, &other_table]
                .map(|id| (id.clone(), sim::routes(&ec2, id)))
                .into(),
        };
        let mut checker = Checker::new(SETTINGS, tables);
        checker.provider_started("a", Duration::ZERO);
        let instance = ec2.launch_with(|instance| instance.tag(OPT_IN_TAG, "true"));
        checker.launched(sim::machine(&instance, &instance.private_dns_name, CIDR));
        Self {
            ec2,
            checker,
            instance,
            table,
            other_table,
        }
    }

    /// With each fact at its second.
    fn after(facts: &[(u64, Fact)]) -> Self {
        let mut case = Self::new();
        for (second, fact) in facts {
            case.checker
                .record(&case.instance.id, *fact, case.at(*second));
        }
        case
    }

    fn at(&self, second: u64) -> Duration {
        Duration::from_secs(second)
    }

    fn node(&self) -> TestNode {
        let node = TestNode::joined(&self.instance).annotation(MACHINE_MARK, &self.instance.id);
        node.edit(|node| node.metadata.uid = Some("uid".into()))
    }

    fn see(&mut self, node: TestNode, seen: Seen) -> Vec<Rule> {
        self.checker
            .see_node(&Node::from(node), seen, self.at(1000));
        self.broken()
    }

    fn request(&mut self, second: u64, action: &str, params: &[(&str, &str)]) -> Vec<Rule> {
        let params = params
            .iter()
            .map(|(key, value)| (key.to_string(), value.to_string()));
        let began = Instant::now();
        let request = Request {
            action: action.into(),
            params: params.collect(),
            headers: BTreeMap::from([("authorization".into(), "Credential=a/date".into())]),
            at: began + self.at(second),
            outcome: Outcome::Pending,
        };
        self.checker.see_request(&sim::request(&request, began));
        self.broken()
    }

    fn excused(&self) -> Vec<(Excuse, u64)> {
        self.checker.findings.excuses.clone().into_iter().collect()
    }

    fn broken(&self) -> Vec<Rule> {
        self.checker
            .violations()
            .iter()
            .map(|violation| violation.rule)
            .collect()
    }
}

#[test]
fn memory_may_warm_up_and_spike_but_not_grow() {
    let judge = |minutes: u64, mebibytes_at: fn(u64) -> u64| {
        let mut case = Case::new();
        for minute in 0..=minutes {
            case.checker
                .see_memory("b", case.at(minute * 60), mebibytes_at(minute) << 20);
        }
        let report = case.checker.conclude();
        (report.memory.len(), case.broken())
    };
    assert_eq!(judge(30, |minute| 30 + minute), (1, vec![Rule::MemoryGrew]));
    assert_eq!(judge(30, |minute| 10 + minute.min(6) * 5), (1, vec![]));
    assert_eq!(
        judge(30, |minute| if minute == 29 { 90 } else { 40 }),
        (1, vec![])
    );
    assert_eq!(judge(9, |minute| 30 + 10 * minute), (0, vec![]));
}

#[test]
fn a_flood_of_one_violation_hides_no_other() {
    let mut case = Case::new();
    case.checker
        .never_settled(&Vec::from_iter((0..100).map(|n| n.to_string())));
    case.checker.crashed("controller-a", "signal: 6");
    assert_eq!(case.broken().len(), VIOLATIONS_KEPT + 1);
    assert_eq!(case.broken().last(), Some(&Rule::Crashed));
    assert_eq!(
        case.checker.conclude().counts["violation: NeverSettled"],
        100
    );
}

#[test]
fn the_manual_states_every_excuse() {
    let manual = include_str!("../../../../docs/soak.md");
    for excuse in Excuse::ALL {
        assert!(manual.contains(&format!("| `{excuse:?}` |")), "{excuse:?}");
    }
}
