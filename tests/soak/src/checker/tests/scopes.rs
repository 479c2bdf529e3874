use std::collections::HashMap;

use super::*;

const SECOND_TABLE: &str = "rtb-second";

fn with_second_scope() -> Case {
    let mut case = Case::new();
    case.checker.add_scope(Tables {
        ours: vec![SECOND_TABLE.into()],
        ..Tables::default()
    });
    case
}

#[test]
fn each_scope_has_a_budget_of_its_own() {
    let mut case = with_second_scope();
    let mut burst = |scope, count| {
        let request = CloudRequest {
            at: Duration::ZERO,
            provider: "a".into(),
            action: "DescribeInstances".into(),
            write: None,
        };
        (0..count).for_each(|_| case.checker.see_request_in(scope, &request));
        case.broken()
    };
    assert_eq!(burst(0, 20), []);
    assert_eq!(burst(1, 25), []);
    assert_eq!(burst(1, 1), [Rule::BudgetExceeded]);
}

#[test]
fn a_route_belongs_in_the_tables_of_its_machine_s_scope() {
    let params = |table| [("RouteTableId", table), ("DestinationIpv6CidrBlock", CIDR)];
    let misplaced = with_second_scope().request(1, "CreateRoute", &params(SECOND_TABLE));
    assert_eq!(misplaced, [Rule::ForeignRouteChanged]);

    // The pod CIDR passes to the second scope, so the first's route is free to go.
    let mut case = with_second_scope();
    (case.checker).record(&case.instance.id, Fact::Died, Duration::ZERO);
    case.checker.launched(Machine {
        scope: 1,
        ..sim::machine(&case.ec2.launch(), "heir", CIDR)
    });
    let faults = (case.checker).unsettled(&[], &HashMap::new(), |_| Routes::new());
    let unrouted = Vec::from_iter(faults.iter().filter(|it| it.contains("lacks the route")));
    assert!(matches!(&unrouted[..], [only] if only.starts_with(SECOND_TABLE)));
    let first_table = case.table.clone();
    assert_eq!(case.request(1, "DeleteRoute", &params(&first_table)), []);
    let removed = case.request(1, "DeleteRoute", &params(SECOND_TABLE));
    assert_eq!(removed, [Rule::LiveRouteRemoved]);
}
