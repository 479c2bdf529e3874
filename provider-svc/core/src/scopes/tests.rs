//! Two scopes of one region, against fake clouds on a paused clock.

use bulkhead_proto::v1::{Address, BackendRole, LoadBalancerNode, SyncLoadBalancersRequest};
use prometheus_client::registry::Registry;
use tokio::time::{Instant, sleep};

use super::*;
use crate::{
    budget::Budget,
    caller::Caller,
    cloud::ErrorKind,
    inventory::{
        ReadOptions,
        tests::fake_cloud::{Rig, by_id, id, secs},
    },
};

/// Each scope's cloud has the instances with these numbers.
fn start(numbers: [&[usize]; 2]) -> (Scopes, [Rig; 2]) {
    let (mut rigs, mut providers) = (numbers.map(|_| Rig::with(0)), Vec::new());
    for ((rig, numbers), name) in rigs.iter_mut().zip(numbers).zip(["default", "partner"]) {
        numbers.iter().for_each(|number| rig.edit(*number, |_| {}));
        let (cloud, budget) = (rig.cloud.clone(), Budget::for_tests());
        let registry = &mut Registry::default();
        let provider = Provider::start(cloud, budget, secs(30), registry, &mut rig.tasks);
        providers.push((name.to_owned(), provider.unwrap()));
    }
    (Scopes::new(providers).unwrap(), rigs)
}

async fn list(scopes: &Scopes, name: &str) -> Result<(), Error> {
    let names = [name.to_owned()];
    (scopes.list(&names, "", 1, ReadOptions::fresh()).await).map(drop)
}

/// The roles that the first scope is given, for serving Nodes of these instances.
async fn roles(scopes: &Scopes, numbers: &[usize]) -> Vec<BackendRole> {
    let node = |number: &usize| LoadBalancerNode {
        provider_id: format!("fake://a/{}", id(*number)),
        role: BackendRole::Serving.into(),
        ..LoadBalancerNode::default()
    };
    let mut request = SyncLoadBalancersRequest {
        nodes: numbers.iter().map(node).collect(),
        ..SyncLoadBalancersRequest::default()
    };
    (scopes.leave_out_further(&mut request, &Caller::background())).await;
    assert_eq!(request.no_nodes, request.nodes.is_empty());
    request.nodes.iter().map(LoadBalancerNode::role).collect()
}

#[tokio::test(start_paused = true)]
async fn a_scope_that_leads_back_to_the_first_vouches_for_nothing_and_costs_no_backend() {
    let (scopes, _rigs) = start([&[1], &[1]]);
    list(&scopes, "partner").await.unwrap();
    assert_eq!(roles(&scopes, &[1]).await, [BackendRole::Unspecified]);
    sleep(secs(1)).await;
    assert_eq!(roles(&scopes, &[1]).await, [BackendRole::Serving]);

    let caller = Caller::background();
    let unseen = scopes.get(by_id(2), ReadOptions::fresh(), &caller).await;
    let error = unseen.unwrap_err();
    assert_eq!(error.code(), Code::FailedPrecondition);
    let expected = "in scope partner, the cloud shows m000001, which scope default has too";
    assert!(error.message().starts_with(expected), "{error}");
}

#[tokio::test(start_paused = true)]
async fn neither_an_address_nor_a_backend_waits_for_a_scope_that_is_down() {
    let (scopes, [home, partner]) = start([&[1], &[2]]);
    home.edit(1, |it| {
        it.addresses.push(Address {
            address: "10.0.0.1".into(),
            ..Address::default()
        });
    });
    partner.world().outage = Some(ErrorKind::Unavailable);
    while !scopes.all[1].provider.inventory.is_cloud_down() {
        list(&scopes, "partner").await.unwrap_err();
    }
    list(&scopes, "default").await.unwrap();

    let (began, address) = (Instant::now(), ["10.0.0.1".parse().unwrap()]);
    let holders = scopes.holders(&address, ReadOptions::default()).await;
    assert_eq!(holders.unwrap()[0][0].instance.unpack().id, id(1));
    let expected = [BackendRole::Serving, BackendRole::Unspecified];
    assert_eq!(roles(&scopes, &[1, 2]).await, expected);
    assert!(began.elapsed() < secs(1) / 2, "{:?}", began.elapsed());
}
