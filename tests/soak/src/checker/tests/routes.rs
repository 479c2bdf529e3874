use super::{Fact::*, *};

const REMOVED: [Rule; 1] = [Rule::LiveRouteRemoved];

impl Case {
    fn write_route(&mut self, action: &str, table: &str, cidr: &str) -> Vec<Rule> {
        let params = [("RouteTableId", table), ("DestinationIpv6CidrBlock", cidr)];
        self.request(100, action, &params)
    }

    fn delete_route(&mut self, second: u64) -> Vec<Rule> {
        let table = self.table.clone();
        let params = [
            ("RouteTableId", &*table),
            ("DestinationIpv6CidrBlock", CIDR),
        ];
        self.request(second, "DeleteRoute", &params)
    }

    /// The first machine has died, and an heir has its pod CIDR, with a route from second 50.
    fn reused() -> Self {
        let mut case = Case::after(&[(1, Died)]);
        let (heir, table) = (case.ec2.launch(), case.table.clone());
        case.checker
            .launched(sim::machine(&heir, &heir.private_dns_name, CIDR));
        case.ec2
            .update_route_table(&table, |t| t.routes.push(Route::to_instance(CIDR, &heir)));
        case.checker
            .see_table(&table, &sim::routes(&case.ec2, &table), case.at(50));
        case
    }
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
    let mut routes = sim::routes(&case.ec2, &case.table);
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
fn a_draining_node_keeps_its_route() {
    let drain = [(1, Occupied), (10, DeletedByUser), (20, Drained)];
    assert_eq!(Case::after(&drain).delete_route(19), REMOVED);
    assert_eq!(Case::after(&drain).delete_route(20), []);
}

#[test]
fn a_live_route_may_be_replaced_only_by_one_to_the_same_machine() {
    let replace = |param: &str, target: fn(&Instance) -> String| {
        let mut case = Case::new();
        let (table, target) = (case.table.clone(), target(&case.instance));
        let params = [
            ("RouteTableId", &*table),
            ("DestinationIpv6CidrBlock", CIDR),
            (param, &*target),
        ];
        case.request(1, "ReplaceRoute", &params)
    };
    assert_eq!(replace("InstanceId", |it| it.id.clone()), []);
    assert_eq!(
        replace("NetworkInterfaceId", |it| it.interfaces[0].id.clone()),
        []
    );
    assert_eq!(replace("InstanceId", |_| "i-another".into()), REMOVED);
}

#[test]
fn an_earlier_holder_excuses_a_removal_only_while_an_authority_could_last() {
    let mut case = Case::reused();
    assert_eq!((case.delete_route(49), case.excused()), (vec![], vec![]));
    assert_eq!(case.delete_route(62), []);
    assert_eq!(case.excused(), [(Excuse::CidrJustReused, 1)]);
    assert_eq!(case.delete_route(63), REMOVED);
}

#[test]
fn a_node_that_registers_again_has_its_route_back_in_use() {
    let mut case = Case::after(&[(10, DeletedByUser), (20, RegisteredAgain)]);
    assert_eq!((case.delete_route(19), case.excused()), (vec![], vec![]));
    assert_eq!(case.delete_route(32), []);
    assert_eq!(case.excused(), [(Excuse::NodeJustReturned, 1)]);
    assert_eq!(case.delete_route(33), REMOVED);

    let at_once = [(10, DeletedByUser), (10, RegisteredAgain)];
    assert_eq!(Case::after(&at_once).delete_route(23), REMOVED);
}

#[test]
fn only_its_own_sender_s_freeze_lets_a_removal_come_later() {
    let removal_after = |provider, from, to| {
        let mut case = Case::reused();
        case.checker
            .provider_frozen(provider, case.at(from)..case.at(to));
        case.delete_route(80)
    };
    assert_eq!(removal_after("a", 55, 79), []);
    assert_eq!(removal_after("b", 55, 79), REMOVED);
    assert_eq!(removal_after("a", 5, 45), REMOVED);
}

#[test]
fn a_hidden_machine_loses_its_route_only_with_its_node() {
    let removed = || {
        let mut case = Case::after(&[(0, Hidden)]);
        assert_eq!(case.delete_route(40), []);
        case
    };
    let mut deleted = removed();
    deleted.see(deleted.node().ready(false), Seen::Removed);
    deleted.delete_route(1001);
    assert_eq!(deleted.checker.conclude().violations, []);

    let mut recovered = removed();
    recovered
        .checker
        .record(&recovered.instance.id, Recovered, recovered.at(50));
    assert_eq!(recovered.broken(), REMOVED);

    let mut kept = removed();
    kept.checker.conclude();
    assert_eq!(kept.broken(), REMOVED);
}
