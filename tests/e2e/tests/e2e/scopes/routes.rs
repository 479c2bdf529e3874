//! Each scope's routes go into its own tables, and rest on no other scope.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use bulkhead_lab::ec2::{Fault, Instance, Route};
use bulkhead_proto::v1::{ListRoutesRequest, RouteProblem, WantedRoute};
use tokio::time::timeout;

use super::{Account, Accounts};
use crate::ask::{Asker, route};

fn cidr(serial: usize) -> String {
    format!("10.244.{serial}.0/24")
}

fn wanting(targets: &[(usize, &Instance)]) -> Vec<WantedRoute> {
    let wanted = targets.iter();
    Vec::from_iter(wanted.map(|(serial, it)| route(&cidr(*serial), &it.provider_id())))
}

/// The destination and the target of each route to an instance.
fn routes(account: &Account, table: &str) -> Vec<(String, String)> {
    let all = account.ec2.routes(table).into_iter();
    Vec::from_iter(all.filter_map(|(destination, it)| Some((destination, it.instance_id?))))
}

fn only(serial: usize, target: &Instance) -> [(String, String); 1] {
    [(cidr(serial), target.id.clone())]
}

/// The problem of each wanted route, in order. Each must have one result.
async fn sync(provider: &Asker, wanted: Vec<WantedRoute>) -> Result<Vec<Option<RouteProblem>>> {
    let mut problems = BTreeMap::new();
    for result in provider.sync_routes(wanted).await? {
        let problem = result.error.is_some().then(|| result.problem());
        if !result.provider_id.is_empty() {
            assert_eq!(problems.insert(result.destination, problem), None);
        }
    }
    Ok(problems.into_values().collect())
}

#[tokio::test]
async fn a_route_follows_its_cidr_between_scopes_but_never_goes_for_lack_of_knowledge() -> Result<()>
{
    let accounts = Accounts::start()?;
    let (home, west, partner) = (&accounts.home, &accounts.west, &accounts.partner);
    let [ours, far, partners] = accounts.each().map(|account| account.launch());
    let tables = accounts.each().map(|account| account.add_table());
    let provider = accounts.asker().await?;
    let all = wanting(&[(1, &ours), (2, &far), (3, &partners)]);
    assert_eq!(sync(&provider, all.clone()).await?, [None; 3]);
    assert_eq!(routes(home, &tables[0]), only(1, &ours));
    assert_eq!(routes(west, &tables[1]), only(2, &far));
    assert_eq!(routes(partner, &tables[2]), only(3, &partners));
    let listed = provider.client.list_routes().await?.tables;
    let scopes = Vec::from_iter(listed.iter().map(|table| &*table.scope));
    assert_eq!(scopes, ["default", "west", "partner"]);

    // Two CIDRs pass to instances that no scope shows yet.
    let new_far = west.launch_with(|it| it.hidden = true);
    let new_partners = partner.launch_with(|it| it.hidden = true);
    let moved = wanting(&[(1, &new_far), (2, &new_partners), (3, &partners)]);
    let down = Some(RouteProblem::TargetDown);
    assert_eq!(sync(&provider, moved.clone()).await?, [down, down, None]);
    assert_eq!(routes(home, &tables[0]), only(1, &ours));
    assert_eq!(routes(west, &tables[1]), only(2, &far));

    west.ec2.set_hidden(&new_far.id, false);
    partner.ec2.set_hidden(&new_partners.id, false);
    provider.members().await?;
    assert_eq!(sync(&provider, moved).await?, [None; 3]);
    assert_eq!(routes(home, &tables[0]), []);
    assert_eq!(routes(west, &tables[1]), only(1, &new_far));
    assert_eq!(routes(partner, &tables[2]).len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_scope_that_hangs_is_denied_or_has_no_table_touches_no_other() -> Result<()> {
    let accounts = Accounts::start()?;
    let (home, west, partner) = (&accounts.home, &accounts.west, &accounts.partner);
    let [ours, far, partners] = accounts.each().map(|account| account.launch());
    let (table, partners_table) = (home.add_table(), partner.add_table());
    let existing = Route::to_instance(cidr(3), &partners);
    (partner.ec2).update_route_table(&partners_table, |table| table.routes.push(existing));
    partner.ec2.deny("AssumeRole");
    let provider = accounts.asker().await?;

    let all = wanting(&[(1, &ours), (2, &far), (3, &partners)]);
    let expected = [RouteProblem::NoTable, RouteProblem::Unspecified].map(Some);
    assert_eq!(
        sync(&provider, all).await?,
        [None, expected[0], expected[1]]
    );
    assert_eq!(routes(home, &table), only(1, &ours));
    assert_eq!(routes(partner, &partners_table), only(3, &partners));

    // Without that scope's tables, a caller would take its routes for missing.
    let error = provider.client.list_routes().await.unwrap_err();
    assert!(error.to_string().contains("in scope partner"), "{error}");
    let scope = "default".to_owned();
    let own = provider
        .client
        .list_routes_with(ListRoutesRequest { scope });
    assert_eq!(own.await?.tables.len(), 1);

    west.ec2.inject(Fault::hang());
    // Shorter than one request to the scope that hangs.
    let alone = sync(&provider, wanting(&[(4, &ours)]));
    assert_eq!(timeout(Duration::from_secs(9), alone).await??, [None]);
    assert_eq!(routes(home, &table), only(4, &ours));
    Ok(())
}
