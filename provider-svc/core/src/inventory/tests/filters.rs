//! What a filter matches and refuses, and what a filtered watcher is told.

use std::collections::BTreeMap;

use bulkhead_proto::v1::{
    Address, Instance, InstanceFilter, InstanceState, TagFilter, WatchInstancesResponse,
};

use super::fake_cloud::{id, instance};
use crate::{
    error::Code,
    inventory::{Filter, Selection},
};

type Edit = fn(&mut InstanceFilter);

fn texts(values: &[&str]) -> Vec<String> {
    values.iter().map(ToString::to_string).collect()
}

fn tag(key: &str, values: &[&str]) -> TagFilter {
    TagFilter {
        key: key.into(),
        values: texts(values),
    }
}

fn asked(edit: Edit) -> Option<InstanceFilter> {
    let mut filter = InstanceFilter::default();
    edit(&mut filter);
    Some(filter)
}

#[test]
fn every_field_must_pass_by_one_of_its_values() {
    let instance = Instance {
        tags: [
            ("team".into(), "ml".into()),
            ("blank".into(), String::new()),
        ]
        .into(),
        scope: "east".into(),
        scaling_group: "gpu".into(),
        addresses: vec![Address {
            address: "fd00::a".into(),
            ..Address::default()
        }],
        ..instance(0)
    };
    let rows: [(Edit, bool); 21] = [
        (|_| {}, true),
        (|it| it.tags = vec![tag("team", &[])], true),
        (
            |it| it.tags = vec![tag("team", &["web", "ml"]), tag("blank", &[""])],
            true,
        ),
        (
            |it| it.tags = vec![tag("team", &["ml"]), tag("other", &[])],
            false,
        ),
        (
            |it| it.tags = vec![tag("team", &["m", "ML", "m*", "*", ""])],
            false,
        ),
        (|it| it.tags = vec![tag("Team", &[])], false),
        (|it| it.tags = vec![tag("other", &[""])], false),
        (|it| it.states = vec![1, 2], true),
        (|it| it.push_states(InstanceState::Stopped), false),
        (|it| it.push_states(InstanceState::Unspecified), false),
        (|it| it.zones = texts(&["b", "a"]), true),
        (|it| it.zones = texts(&["b"]), false),
        (|it| it.scopes = texts(&["east"]), true),
        (|it| it.scopes = texts(&["west"]), false),
        (|it| it.scaling_groups = texts(&["gpu"]), true),
        (|it| it.scaling_groups = texts(&["gp"]), false),
        (
            |it| it.ip_addresses = texts(&["10.0.0.1", "FD00:0::A"]),
            true,
        ),
        (|it| it.ip_addresses = texts(&["fd00::b"]), false),
        (
            |it| (it.zones, it.scopes) = (texts(&["a"]), texts(&["east"])),
            true,
        ),
        (
            |it| (it.zones, it.scopes) = (texts(&["a"]), texts(&["west"])),
            false,
        ),
        (|it| it.zones = texts(&["a"; 200]), true),
    ];
    for (edit, expected) in rows {
        let filter = Filter::new(asked(edit)).unwrap();
        assert_eq!(filter.matches(&instance), expected, "{filter:?}");
        assert!(expected || !filter.matches_everything(), "{filter:?}");
        assert_eq!(filter.applied(), asked(edit));
    }
}

#[test]
fn a_bad_filter_is_refused_with_the_cause() {
    let rows: [(Edit, &str); 8] = [
        (
            |it| it.tags = vec![tag("k", &["v"; 200])],
            "201 keys and values; the limit is 200",
        ),
        (
            |it| it.zones = vec!["z".repeat(16 << 10)],
            "bytes; the limit is 16384",
        ),
        (|it| it.states = vec![99], "filter.states has 99"),
        (|it| it.tags = vec![tag("", &["v"])], "an empty key"),
        (
            |it| it.zones = texts(&[""]),
            "filter.zones has an empty value",
        ),
        (
            |it| it.scopes = texts(&[""]),
            "filter.scopes has an empty value",
        ),
        (
            |it| it.scaling_groups = texts(&[""]),
            "filter.scaling_groups has an empty value",
        ),
        (
            |it| it.ip_addresses = texts(&["10.0.0.0/8"]),
            "is not an IP address",
        ),
    ];
    for (edit, cause) in rows {
        let error = Filter::new(asked(edit)).unwrap_err();
        assert_eq!(error.code(), Code::InvalidArgument);
        assert!(error.message().contains(cause), "{error}");
    }
}

fn apply(view: &mut BTreeMap<String, Instance>, message: &WatchInstancesResponse) {
    view.extend(
        message
            .instances
            .iter()
            .map(|it| (it.id.clone(), it.clone())),
    );
    view.retain(|id, _| !message.removed_ids.contains(id));
}

#[test]
fn a_watcher_holds_exactly_what_matches_and_hears_of_nothing_else() {
    let filter = || Filter::new(asked(|it| it.zones = texts(&["a"]))).unwrap();
    let mut selection = Selection::new(filter());
    let (mut whole, mut view) = (BTreeMap::new(), BTreeMap::new());
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let mut message = WatchInstancesResponse::default();
        for _ in 0..random.usize(..4) {
            let (id, zone_of) = (id(random.usize(..5)), random.usize(..2));
            message.instances.push(Instance {
                id,
                ..instance(zone_of)
            });
        }
        (message.removed_ids).extend((random.u8(..4) == 0).then(|| id(random.usize(..5))));
        apply(&mut whole, &message);
        selection.narrow(&mut message);
        let was_told =
            |id: &String| view.contains_key(id) || message.instances.iter().any(|it| it.id == *id);
        assert!(message.removed_ids.iter().all(was_told));
        apply(&mut view, &message);
        assert!(
            view.iter()
                .eq(whole.iter().filter(|(_, it)| it.zone == "a"))
        );
        assert_eq!(selection.bytes() > filter().bytes(), !view.is_empty());
    }
}
