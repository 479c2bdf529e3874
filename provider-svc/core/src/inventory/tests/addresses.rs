//! Which instance an IP address goes to.

use bulkhead_proto::v1::{Instance, InstanceState, NetworkInterface};
use tokio::time::sleep;

use super::fake_cloud::*;
use crate::{
    cloud::ErrorKind,
    error::{Code, Error},
    inventory::{Answer, ReadOptions, choose_holder, parse_address},
};

fn give(instance: &mut Instance, ranges: &[&str]) {
    let (delegated_prefixes, ip_addresses) =
        (ranges.iter().map(ToString::to_string)).partition(|text| text.contains('/'));
    instance.interfaces = vec![NetworkInterface {
        ip_addresses,
        delegated_prefixes,
        ..NetworkInterface::default()
    }];
}

async fn answer(rig: &Rig, text: &str, options: ReadOptions) -> Result<Answer, Error> {
    let address = parse_address("ip_address", text)?;
    let holders = rig.inventory.holders(&[address], options).await?;
    choose_holder(address, &holders[0])
}

/// The holder's ID, or the error's text. Nothing may read as absent.
async fn holder(rig: &Rig, text: &str, options: ReadOptions) -> String {
    match answer(rig, text, options).await {
        Ok(answer) => answer.instance.id.clone(),
        Err(error) => {
            assert_eq!(error.code(), Code::FailedPrecondition, "{text}: {error}");
            error.to_string()
        }
    }
}

#[tokio::test(start_paused = true)]
async fn every_spelling_finds_the_holder_for_one_listing() {
    let rig = Rig::with(3);
    rig.edit(1, |it| {
        give(it, &["10.0.1.5", "fd00::a", "10.0.2.16/28", "fd00:1::/80"])
    });
    rig.edit(2, |it| give(it, &["10.0.1.50", "10.0.2.32/28"]));
    let cached = ReadOptions::default();
    for text in [
        "10.0.1.5",
        " 10.0.1.5\r\n",
        "::ffff:10.0.1.5",
        "::FFFF:a00:105",
        "fd00::a",
        "[FD00::A]",
        "fd00:0000:0:0:0:0:0:000a",
        "10.0.2.16",
        "10.0.2.31",
        "fd00:1::ffff:1",
    ] {
        assert_eq!(holder(&rig, text, cached).await, id(1), "{text:?}");
    }
    for text in ["10.0.1.4", "10.0.2.15", "::10.0.1.5", "fd00:1:0:0:1::"] {
        assert!(
            holder(&rig, text, cached).await.contains("no member"),
            "{text}"
        );
    }
    assert_eq!(rig.requests(), [Asked::Page]);
}

#[test]
fn what_is_not_plainly_one_address_is_refused() {
    for text in [
        " ",
        "010.0.1.5",
        "10.0.261",
        "10.0.1.5:80",
        "10.0.1.5/24",
        "fe80::1%eth0",
        "[10.0.1.5]",
        "host",
    ] {
        let error = parse_address("ip_address", text).unwrap_err();
        assert_eq!(error.code(), Code::InvalidArgument);
        assert!(error.message().contains(&format!("{text:?}")), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_reused_address_goes_to_its_new_holder() {
    let rig = Rig::with(0);
    let now = async || holder(&rig, "10.0.1.5", ReadOptions::fresh()).await;
    rig.edit(0, |it| give(it, &["10.0.1.5"]));
    assert_eq!(now().await, id(0));
    rig.edit(0, |it| it.set_state(InstanceState::ShuttingDown));
    assert_eq!(now().await, id(0));
    rig.edit(1, |it| give(it, &["10.0.1.5"]));
    assert_eq!(now().await, id(1));
    rig.edit(0, |it| it.set_state(InstanceState::Terminated));
    rig.edit(1, |it| give(it, &["10.0.1.6"]));
    assert!(now().await.contains("no member"));
    rig.edit(2, |it| give(it, &["10.0.1.5"]));
    assert_eq!(now().await, id(2));
    rig.world().instances.remove(&id(2));
    assert!(now().await.contains("no member"));
}

#[tokio::test(start_paused = true)]
async fn holders_in_two_networks_are_both_named_even_if_one_is_ending() {
    let rig = Rig::with(0);
    rig.edit(0, |it| give(it, &["10.0.1.5"]));
    rig.edit(1, |it| {
        give(it, &["10.0.1.5"]);
        it.network_id = "peer".into();
        it.set_state(InstanceState::ShuttingDown);
    });
    let error = holder(&rig, "10.0.1.5", ReadOptions::default()).await;
    let both = r#"m000000 in network "net", m000001 in network "peer""#;
    assert!(
        error.contains("ambiguous") && error.contains(both),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn an_outsider_that_another_client_asked_for_does_not_answer() {
    let rig = Rig::with(0);
    rig.edit(0, |it| {
        give(it, &["10.0.1.5"]);
        it.member = false;
    });
    let ask = async || holder(&rig, "10.0.1.5", ReadOptions::default()).await;
    assert!(ask().await.contains("no member"));
    assert_eq!(rig.get(by_id(0)).await, Ok(id(0)));
    assert!(ask().await.contains("no member"));
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_an_old_answer_is_given_only_if_allowed() {
    let rig = Rig::with(0);
    rig.edit(0, |it| give(it, &["10.0.1.5"]));
    let mut options = ReadOptions::default();
    assert!(!answer(&rig, "10.0.1.5", options).await.unwrap().stale);
    rig.world().outage = Some(ErrorKind::Unavailable);
    sleep(secs(120)).await;
    let error = answer(&rig, "10.0.1.5", options).await.unwrap_err();
    assert_eq!(error.code(), Code::Unavailable);
    options.allow_stale = true;
    assert!(answer(&rig, "10.0.1.5", options).await.unwrap().stale);
}
