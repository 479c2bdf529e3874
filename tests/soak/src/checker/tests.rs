//! Each rule, broken and then kept by a hair.

mod cloud;
mod nodes;
mod settled;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bulkhead_lab::TestNode;
use bulkhead_lab::ec2::{Ec2, Instance, Outcome, Request, Route, Target};
use k8s_openapi::api::core::v1::Node;

use super::*;

const GRACE: Duration = Duration::from_secs(30);
const CIDR: &str = "2001:db8:0:1::/80";
const GATEWAY_CIDR: &str = "2001:db8:0:2::/80";

/// A checker, and one machine that has opted in and needs a route.
struct Case {
    ec2: Ec2,
    checker: Checker,
    instance: Instance,
    table: String,
    other_table: String,
    /// Time zero, which is long past.
    began: Instant,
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
                .map(|id| (id.clone(), ec2.routes(id)))
                .into(),
        };
        let began = Instant::now() - Duration::from_secs(1000);
        let mut checker = Checker::new(GRACE, tables);
        checker.provider_started("a", began);
        let instance = ec2.launch_with(|instance| instance.tag(OPT_IN_TAG, "true"));
        checker.launched(Machine::new(&instance, &instance.private_dns_name, CIDR));
        Self {
            ec2,
            checker,
            instance,
            table,
            other_table,
            began,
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

    fn at(&self, second: u64) -> Instant {
        self.began + Duration::from_secs(second)
    }

    fn node(&self) -> TestNode {
        let node = TestNode::joined(&self.instance).annotation(MACHINE_MARK, &self.instance.id);
        node.edit(|node| node.metadata.uid = Some("uid".into()))
    }

    fn see(&mut self, node: TestNode, seen: Seen) -> Vec<Rule> {
        self.checker.see_node(&Node::from(node), seen);
        self.broken()
    }

    fn request(&mut self, second: u64, action: &str, params: &[(&str, &str)]) -> Vec<Rule> {
        let params = params
            .iter()
            .map(|(key, value)| (key.to_string(), value.to_string()));
        self.checker.see_request(&Request {
            action: action.into(),
            params: params.collect(),
            headers: BTreeMap::from([("authorization".into(), "Credential=a/date".into())]),
            at: self.at(second),
            outcome: Outcome::Pending,
        });
        self.broken()
    }

    fn broken(&self) -> Vec<Rule> {
        self.checker
            .violations
            .iter()
            .map(|violation| violation.rule)
            .collect()
    }
}

#[test]
fn memory_may_warm_up_and_spike_but_not_grow() {
    let judge = |minutes: u64, mebibytes_at: fn(u64) -> u64| {
        let (mut case, options) = (Case::new(), clap::Parser::parse_from(["soak"]));
        for minute in 0..=minutes {
            case.checker
                .see_memory("b", case.at(minute * 60), mebibytes_at(minute) << 20);
        }
        let report = case.checker.conclude(&options, None);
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
}
