use super::{Fact::*, *};

impl Case {
    fn terminate(mut self, second: u64) -> Vec<Rule> {
        let id = self.instance.id.clone();
        self.request(second, "TerminateInstances", &[("InstanceId.1", &id)])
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
        case.checker
            .machines
            .values_mut()
            .for_each(|it| edit(&mut it.machine));
        assert_eq!(case.terminate(21), wrong);
    }
    let stranger = [("InstanceId.1", "i-0123456789abcdef0")];
    assert_eq!(
        Case::new().request(1, "TerminateInstances", &stranger),
        wrong
    );
}

#[test]
fn neither_absence_nor_death_stands_in_for_the_owner_s_deletion() {
    let wrong = [Rule::WrongTermination];
    let shown_again = [(0, Drained), (0, Hidden), (40, Shown)];
    assert_eq!(Case::after(&shown_again).terminate(45), wrong);
    assert_eq!(Case::after(&[(0, Drained), (1, Died)]).terminate(2), wrong);
    let returned = [(0, Drained), (1, DeletedByUser), (2, RegisteredAgain)];
    assert_eq!(Case::after(&returned).terminate(3), wrong);
}

#[test]
fn no_machine_is_terminated_under_a_second_node() {
    let facts = [
        (0, Drained),
        (1, RivalCame),
        (2, DeletedByUser),
        (20, RivalLeft),
    ];
    assert_eq!(Case::after(&facts).terminate(19), [Rule::WrongTermination]);
    assert_eq!(Case::after(&facts).terminate(20), []);
}

#[test]
fn replicas_have_one_budget_less_what_the_absent_ones_keep() {
    let mut case = Case::new();
    case.checker = Checker::new(
        Settings {
            replicas: 3,
            ..SETTINGS
        },
        Tables::default(),
    );
    case.checker.provider_started("a", Duration::ZERO);
    case.checker.provider_started("b", Duration::ZERO);
    for _ in 0..13 {
        case.checker.see_request(&CloudRequest {
            at: Duration::ZERO,
            provider: "b".into(),
            action: "DescribeInstances".into(),
            write: None,
        });
    }
    assert_eq!(case.burst(0, 10), []);
    assert_eq!(case.burst(0, 1), [Rule::BudgetExceeded]);
}

#[test]
fn a_pool_widens_the_budget_by_its_share() {
    let mut case = Case::new();
    case.checker.allow_pool(0.1);
    assert_eq!(case.burst(0, 25 + 10), []);
    assert_eq!(case.burst(1, 5 + 2), []);
    assert_eq!(case.burst(1, 1), [Rule::BudgetExceeded]);
}

#[test]
fn each_request_beyond_the_bucket_is_counted() {
    let mut case = Case::new();
    assert_eq!((case.burst(500, 25), case.excused()), (vec![], vec![]));
    assert_eq!(case.burst(500, 3), []);
    assert_eq!(case.excused(), [(Excuse::BunchedRequest, 3)]);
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

#[test]
fn a_request_to_elb_pays_its_category_and_its_api() {
    let send = |actions: &[(&str, usize)]| {
        let mut case = Case::new();
        for (action, count) in actions {
            (0..*count).for_each(|_| drop(case.request(0, action, &[])));
        }
        case.broken()
    };
    let (create, register) = ("elbv2:CreateLoadBalancer", "elbv2:RegisterTargets");
    assert_eq!(send(&[(create, 5), (register, 5), ("elb:AddTags", 10)]), []);
    assert_eq!(send(&[(create, 6)]), [Rule::BudgetExceeded]);
    assert_eq!(send(&[(create, 5), (register, 6)]), [Rule::BudgetExceeded]);
}
