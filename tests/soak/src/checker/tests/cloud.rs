use super::{Fact::*, *};

impl Case {
    fn terminate(mut self, second: u64) -> Vec<Rule> {
        let id = self.instance.id.clone();
        self.request(second, "TerminateInstances", &[("InstanceId.1", &id)])
    }

    fn write_route(&mut self, action: &str, table: &str, cidr: &str) -> Vec<Rule> {
        let params = [("RouteTableId", table), ("DestinationIpv6CidrBlock", cidr)];
        self.request(100, action, &params)
    }

    fn burst(&mut self, second: u64, count: usize) -> Vec<Rule> {
        for _ in 0..count {
            self.request(second, "DescribeInstances", &[]);
        }
        self.broken()
    }
}

#[test]
fn a_termination_needs_an_opt_in_a_deleted_node_and_a_drain_before_it() {
    let (wrong, in_order) = (
        [Rule::WrongTermination],
        [(10, DeletedByUser), (20, Drained)],
    );
    assert_eq!(Case::after(&in_order).terminate(21), []);
    // However late the checker reads the request, it is judged as of its arrival.
    assert_eq!(Case::after(&in_order).terminate(19), wrong);
    assert_eq!(Case::after(&[(20, Drained)]).terminate(21), wrong);
    let opted_out = [(10, DeletedByUser), (15, OptedOut), (20, Drained)];
    assert_eq!(Case::after(&opted_out).terminate(21), wrong);

    let unfit: [fn(&mut Machine); 2] = [|m| m.opted_in = false, |m| m.impersonated = true];
    for edit in unfit {
        let mut case = Case::after(&in_order);
        case.checker.machines.values_mut().for_each(edit);
        assert_eq!(case.terminate(21), wrong);
    }
    let stranger = [("InstanceId.1", "i-0123456789abcdef0")];
    assert_eq!(
        Case::new().request(1, "TerminateInstances", &stranger),
        wrong
    );
}

#[test]
fn only_the_pod_cidrs_of_nodes_are_written_and_only_in_our_tables() {
    let (ours, other) = (Case::new().table, Case::new().other_table);
    let foreign = [Rule::ForeignRouteChanged];
    assert_eq!(Case::new().write_route("CreateRoute", &ours, CIDR), []);
    assert_eq!(
        Case::new().write_route("CreateRoute", &other, CIDR),
        foreign
    );
    assert_eq!(
        Case::new().write_route("ReplaceRoute", &ours, GATEWAY_CIDR),
        foreign
    );
    assert_eq!(
        Case::new().write_route("DeleteRoute", &ours, "::/0"),
        foreign
    );
}

#[test]
fn a_foreign_route_that_changes_in_the_table_is_noticed() {
    let mut case = Case::new();
    let mut routes = case.ec2.routes(&case.table);
    case.checker.see_table(&case.table, &routes, case.at(1));
    assert_eq!(case.broken(), []);
    routes.remove(GATEWAY_CIDR);
    case.checker.see_table(&case.table, &routes, case.at(2));
    assert_eq!(case.broken(), [Rule::ForeignRouteChanged]);
}

#[test]
fn a_live_node_keeps_its_route() {
    let ours = Case::new().table;
    let removal_after = |facts| Case::after(facts).write_route("DeleteRoute", &ours, CIDR);
    assert_eq!(removal_after(&[]), [Rule::LiveRouteRemoved]);
    assert_eq!(removal_after(&[(101, Died)]), [Rule::LiveRouteRemoved]);
    assert_eq!(removal_after(&[(99, Died)]), []);
    assert_eq!(removal_after(&[(99, DeletedByUser)]), []);
}

#[test]
fn a_late_removal_meant_for_the_last_holder_is_counted() {
    let mut case = Case::after(&[(1, Died)]);
    let (heir, table) = (case.ec2.launch(), case.table.clone());
    case.checker
        .launched(Machine::new(&heir, &heir.private_dns_name, CIDR));
    let late = |case: &Case| {
        case.checker
            .counts
            .keys()
            .any(|what| what.starts_with("late"))
    };
    assert_eq!(case.write_route("DeleteRoute", &table, CIDR), []);
    assert!(!late(&case));

    case.ec2
        .update_route_table(&table, |t| t.routes.push(Route::to_instance(CIDR, &heir)));
    case.checker
        .see_table(&table, &case.ec2.routes(&table), case.at(50));
    assert_eq!(case.write_route("DeleteRoute", &table, CIDR), []);
    assert!(late(&case));
}

#[test]
fn from_its_start_a_provider_has_exactly_its_burst_and_rate() {
    let mut case = Case::new();
    assert_eq!(case.burst(0, 25), []);
    assert_eq!(case.burst(2, 10), []);
    assert_eq!(case.burst(2, 1), [Rule::BudgetExceeded]);
}

#[test]
fn idle_time_saves_up_no_more_than_a_burst_and_what_may_be_in_transit() {
    assert_eq!(Case::new().burst(500, 25 + 50), []);
    assert_eq!(Case::new().burst(500, 25 + 51), [Rule::BudgetExceeded]);
    let mut starved = Case::new();
    starved.checker.stalled(Duration::from_secs(1));
    assert_eq!(starved.burst(500, 25 + 55), []);
}

#[test]
fn a_steady_excess_is_caught() {
    let steadily = |rate| {
        let mut case = Case::new();
        (500..600).for_each(|second| drop(case.burst(second, rate)));
        case.broken()
    };
    assert_eq!(steadily(5), []);
    assert_eq!(steadily(6), [Rule::BudgetExceeded]);
}

#[test]
fn a_restart_brings_a_new_burst() {
    let mut case = Case::new();
    assert_eq!(case.burst(0, 25), []);
    case.checker.provider_started("a", case.at(1));
    assert_eq!(case.burst(2, 35), []);
    assert_eq!(case.burst(2, 1), [Rule::BudgetExceeded]);
}
