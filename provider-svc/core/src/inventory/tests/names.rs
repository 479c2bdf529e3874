//! Which instance a name goes to, however it is answered.

use tokio::time::sleep;

use super::fake_cloud::*;
use crate::{error::Code, inventory::ReadOptions};

const OURS: &str = "net";
const PEER: &str = "peer";
const UNKNOWN: Result<usize, Code> = Err(Code::FailedPrecondition);

/// The network of each instance that has the name, and whether it has the cluster's tag.
type Holders<'a> = &'a [(&'a str, bool)];

fn rig_with(name: &str, holders: Holders) -> Rig {
    let rig = Rig::with(0);
    for (number, &(network, tagged)) in holders.iter().enumerate() {
        rig.edit(number, |instance| {
            instance.short_names = vec![name.into()];
            instance.network_id = network.into();
            (instance.member, instance.cluster_tagged) = (tagged, tagged);
        });
    }
    rig
}

#[tokio::test(start_paused = true)]
async fn only_a_name_that_nothing_has_is_absent() {
    let rows: [(Holders, _); 9] = [
        (&[], Err(Code::NotFound)),
        (&[(OURS, false)], Ok(0)),
        (&[(PEER, true)], Ok(0)),
        (&[(PEER, false)], UNKNOWN),
        (&[("", false)], UNKNOWN),
        (&[(PEER, false), (PEER, true)], Ok(1)),
        (&[(PEER, true), (OURS, true)], Ok(1)),
        (&[(PEER, false), (OURS, false)], Ok(1)),
        (&[(PEER, true), (PEER, true)], UNKNOWN),
    ];
    for (holders, expected) in rows {
        // The cloud can search for the first name, and not for the second.
        for name in ["host-x", "web"] {
            let rig = rig_with(name, holders);
            if name == "web" {
                // As on OCI, a listing covers the network, whatever the tags.
                for instance in rig.world().instances.values_mut() {
                    instance.member = instance.network_id == OURS;
                }
            }
            let check = async |when| {
                let answer = rig.get(by_name(name)).await;
                assert_eq!(answer, expected.map(id), "{name}, {holders:?}, {when}");
            };
            check("cold").await;
            check("again").await;
            let listed = rig.inventory.list("", 1, ReadOptions::fresh()).await;
            assert!(listed.is_ok());
            check("after a listing").await;
            for number in 0..holders.len() {
                rig.get(by_id(number)).await.unwrap();
            }
            check("after reads by ID").await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_untagged_match_inside_and_a_tagged_one_outside_are_ambiguous() {
    let rig = rig_with("host-x", &[(OURS, false), (PEER, true)]);
    for _ in 0..2 {
        assert_eq!(rig.get(by_name("host-x")).await, UNKNOWN.map(id));
    }
}

#[tokio::test(start_paused = true)]
async fn a_match_outside_is_served_from_a_listing_only_once_that_is_complete() {
    let rig = rig_with("host-x", &[(PEER, true), (OURS, true)]);
    rig.world().page_size = 1;
    (rig.world().script).extend([(LATENCY, None), (secs(5), None)]);
    let _watch = rig.inventory.watch();
    sleep(secs(1)).await;
    assert_eq!(rig.inventory.status().instances, 1);
    assert_eq!(rig.get(by_name("host-x")).await, Ok(id(1)));

    let rig = rig_with("host-x", &[(PEER, true)]);
    let _watch = rig.inventory.watch();
    sleep(secs(1)).await;
    assert_eq!(rig.get(by_name("host-x")).await, Ok(id(0)));
    assert_eq!(rig.requests(), [Asked::Page]);
}

#[tokio::test(start_paused = true)]
async fn a_stranger_ends_a_cached_absence_and_is_not_kept() {
    let rig = Rig::with(0);
    assert_eq!(rig.get(by_name("host-0")).await, Err(Code::NotFound));
    rig.edit(0, |one| (one.member, one.network_id) = (false, PEER.into()));
    let fresh = rig.get_with(by_name("host-0"), ReadOptions::fresh()).await;
    assert_eq!(fresh.err(), UNKNOWN.err());
    assert_eq!(rig.get(by_name("host-0")).await, UNKNOWN.map(id));
    assert_eq!(rig.inventory.status().instances, 0);
}
