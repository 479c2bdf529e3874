use bulkhead_sim::{Episode, Fault, ServiceEpisode, run};

#[test]
fn seeded_schedules_keep_every_rule_settle_and_replay_exactly() {
    let outcomes = [1, 2, 3].map(|seed| {
        let outcome = run(seed);
        assert_eq!(outcome.findings.violations, [], "seed {seed}");
        assert_eq!(outcome.findings.counts["schedules settled"], 1);
        assert_eq!(outcome.first_difference(&run(seed)), None, "seed {seed}");
        outcome
    });
    assert!(outcomes[0].first_difference(&outcomes[1]).is_some());

    let counted = || outcomes.iter().flat_map(|one| one.findings.counts.keys());
    for what in ["fault: ", "episode: ", "CreateRoute", "DeleteRoute"] {
        assert!(counted().any(|name| name.contains(what)), "no {what}");
    }
}

#[test]
fn the_manual_states_every_fault_and_episode() {
    let manual = include_str!("../../../docs/simulation.md");
    let faults = Fault::LANES
        .concat()
        .into_iter()
        .map(|it| format!("`{it:?}`"));
    let of_services = ServiceEpisode::ALL.map(|it| format!("`{it:?}`"));
    for name in faults
        .chain(Episode::ALL.map(|it| format!("`{it:?}`")))
        .chain(of_services)
    {
        assert!(manual.contains(&name), "{name}");
    }
}
