//! The provider's writes under a narrow policy, a lagging or failing cloud, and rival callers.

use std::time::{Duration, Instant};

use bulkhead_lab::{ec2::Fault, stays};
use bulkhead_proto::v1::EnableForwardingRequest;
use tonic::Code;

use super::*;

fn writes(ec2: &Ec2) -> Vec<String> {
    let requests = ec2.requests().into_iter();
    let writes = requests.filter(|request| request.is_write() && request.error_code().is_none());
    writes.map(|request| request.action).collect()
}

#[tokio::test]
async fn a_wrong_target_is_replaced_under_either_policy() -> Result<()> {
    for (upstream_policy, expected) in [
        (false, &["ReplaceRoute"][..]),
        (true, &["DeleteRoute", "CreateRoute"]),
    ] {
        let ec2 = Ec2::start()?;
        if upstream_policy {
            ec2.use_upstream_policy();
        }
        let table = ec2.add_route_table();
        let [first, second] = [(); 2].map(|()| ec2.launch());
        let (_provider, client) = start(Launch::provider(&ec2)).await?;
        let both = |id| wanting([(cidr(0), id), ("fd00:1::/64".into(), id)]);
        sync(&client, both(&second.id)).await?;
        sync(&client, both(&first.id)).await?;
        assert!(forwards(&ec2, &first) && forwards(&ec2, &second));
        assert_eq!(
            target_of(&ec2, &table, "fd00:1::/64"),
            Some(first.id.clone())
        );

        ec2.clear_requests();
        let mut request = both(&first.id);
        request.routes[0].provider_id = second.provider_id();
        assert_eq!(sync(&client, request).await?[&cidr(0)], Ok(1));
        assert_eq!(writes(&ec2), expected);
        assert_eq!(ec2.writes(), expected.len(), "a denial is remembered");
        assert_eq!(target_of(&ec2, &table, &cidr(0)), Some(second.id));
    }
    Ok(())
}

#[tokio::test]
async fn an_instance_with_several_interfaces_is_reached_by_its_primary_one() -> Result<()> {
    let ec2 = Ec2::start()?;
    let table = ec2.add_route_table();
    let instances = [ec2.launch_with(|one| drop(one.add_interface(0, 1).id.clone()))];
    let (_provider, client) = start(Launch::provider(&ec2)).await?;
    ec2.deny("ModifyNetworkInterfaceAttribute");
    let outcomes = sync(&client, wanting_each(&instances)).await?;
    assert_eq!(outcomes[&cidr(0)], Err(RouteProblem::ForwardingFailed));
    let primary = Target::Interface(instances[0].interfaces[0].id.clone());
    assert_eq!(ec2.routes(&table)[&cidr(0)].target, primary);

    ec2.allow("ModifyNetworkInterfaceAttribute");
    assert_eq!(
        sync(&client, wanting_each(&instances)).await?[&cidr(0)],
        Ok(0)
    );
    assert!(forwards(&ec2, &instances[0]));
    Ok(())
}

#[tokio::test]
async fn a_full_table_loses_its_blackholes_first_and_is_then_left_in_peace() -> Result<()> {
    let ec2 = Ec2::start()?;
    ec2.configure(|settings| settings.route_quota = 11);
    let table = ec2.add_route_table();
    seed(&ec2, &table, (100..110).map(cidr).map(Route::blackhole));
    let instances = ec2.launch_many(40);
    let (_provider, client) = start(faster(&ec2, Launch::provider(&ec2), 10.0)).await?;

    let outcomes = sync(&client, wanting_each(&instances)).await?;
    let full = |outcomes: &Outcomes| {
        let outcomes = outcomes.values();
        outcomes
            .filter(|one| **one == Err(RouteProblem::TableFull))
            .count()
    };
    assert_eq!(full(&outcomes), 30);
    let mut writes = writes(&ec2);
    writes.retain(|action| action.ends_with("Route"));
    assert_eq!(writes, [["DeleteRoute"; 10], ["CreateRoute"; 10]].concat());
    assert!(ec2.calls("CreateRoute") <= 18);

    ec2.clear_requests();
    assert_eq!(full(&sync(&client, wanting_each(&instances)).await?), 30);
    assert!(ec2.calls("CreateRoute") <= 1, "at most a probe");

    let mut request = wanting_each(&instances);
    request
        .routes
        .retain(|route| outcomes[&route.destination].is_err());
    assert_eq!(full(&sync(&client, request).await?), 20);
    Ok(())
}

#[tokio::test]
async fn a_failing_route_or_a_hanging_table_stops_no_other() -> Result<()> {
    let ec2 = Ec2::start()?;
    let [hanging, sound] = [(); 2].map(|()| ec2.add_route_table());
    let instances = ec2.launch_many(12);
    let refusal = Fault::error(400, "InvalidParameterValue", "no").on("CreateRoute");
    ec2.inject(refusal.when(|request| request.mentions(&cidr(0))));
    let id = hanging.clone();
    ec2.inject(
        Fault::hang()
            .on("CreateRoute")
            .when(move |request| request.mentions(&id)),
    );
    let (_provider, client) = start(Launch::provider(&ec2)).await?;

    let release = async {
        until("the sound table is done", || ec2.routes(&sound).len() == 12).await?;
        assert_eq!(ec2.routes(&hanging).len(), 1);
        ec2.clear_faults();
        anyhow::Ok(())
    };
    let (outcomes, released) = tokio::join!(sync(&client, wanting_each(&instances)), release);
    released?;
    let mut outcomes = outcomes?;
    assert_eq!(
        outcomes.remove(&cidr(0)),
        Some(Err(RouteProblem::WriteFailed))
    );
    assert_eq!(outcomes.into_values().collect::<Vec<_>>(), [Ok(2); 11]);
    Ok(())
}

#[tokio::test]
async fn a_later_sync_takes_over_and_a_caller_that_leaves_sends_no_more() -> Result<()> {
    let ec2 = Ec2::start()?;
    let table = ec2.add_route_table();
    let instances = ec2.launch_many(20);
    // Three creates at once, and then one in half an hour.
    let provider = Launch::provider(&ec2).arg("--cloud-limit=CreateRoute=6/0.001");
    let (provider, client) = start(provider).await?;

    let take_over = async {
        until("the first creates", || ec2.routes(&table).len() == 4).await?;
        let mut apart = wanting([]);
        apart.scope = vec!["172.16.0.0/12".into()];
        assert!(sync(&client, apart).await?.is_empty());
        anyhow::Ok(sync(&client, wanting([])).await?)
    };
    let (first, second) = tokio::join!(sync(&client, wanting_each(&instances)), take_over);
    assert_eq!(first.unwrap_err().code(), Code::Aborted);
    assert_eq!(second?.into_values().collect::<Vec<_>>(), [Ok(1); 3]);

    let waiting = [("action", "CreateRoute")];
    let results = client.sync_routes(wanting_each(&instances)).await?;
    provider
        .wait_for_metric("bulkhead_budget_waiting", &waiting, 8.0)
        .await?;
    drop(results);
    provider
        .wait_for_metric("bulkhead_budget_waiting", &waiting, 0.0)
        .await?;
    stays(
        Duration::from_millis(400),
        "nothing more is sent",
        async || {
            anyhow::ensure!(ec2.calls("CreateRoute") == 3);
            Ok(())
        },
    )
    .await?;
    assert_eq!(provider.log_lines("create route").len(), 3);
    Ok(())
}

#[tokio::test]
async fn a_short_budget_finishes_each_route_in_every_table_before_the_next() -> Result<()> {
    let ec2 = Ec2::start()?;
    let tables = [(); 3].map(|()| ec2.add_route_table());
    let instances = ec2.launch_many(100);
    let six_creates = Launch::provider(&ec2).arg("--cloud-limit=CreateRoute=12/0.001");
    let (_provider, client) = start(six_creates).await?;

    let _results = client.sync_routes(wanting_each(&instances)).await?;
    let made = || tables.iter().map(|table| ec2.routes(table).len() - 1);
    until("the budget is spent", || made().sum::<usize>() == 6).await?;
    for table in &tables {
        assert!((0..2).all(|serial| target_of(&ec2, table, &cidr(serial)).is_some()));
    }
    Ok(())
}

#[tokio::test]
async fn a_table_that_lags_behind_our_write_is_not_written_again() -> Result<()> {
    let ec2 = Ec2::start()?;
    ec2.configure(|settings| settings.write_lag = Duration::from_secs(600));
    let table = ec2.add_route_table();
    seed(&ec2, &table, [Route::blackhole(cidr(9))]);
    let instances = ec2.launch_many(1);
    let (_provider, client) = start(Launch::provider(&ec2)).await?;

    let began = Instant::now();
    assert_eq!(sync(&client, wanting_each(&instances)).await?.len(), 2);
    let again = sync(&client, wanting_each(&instances)).await?;
    // The provider trusts its own writes for five seconds, which a stalled machine can outlast.
    let in_time = began.elapsed() < Duration::from_secs(5);
    assert!(
        !in_time || again == Outcomes::from([(cidr(0), Ok(0))]),
        "{again:?}"
    );
    assert_eq!(ec2.routes(&table).len(), 2);
    Ok(())
}

#[tokio::test]
async fn calls_that_wait_for_the_budget_are_unavailable_once_the_provider_stops() -> Result<()> {
    let ec2 = Ec2::start()?;
    ec2.add_route_table();
    let instances = ec2.launch_many(2);
    let launch = (Launch::provider(&ec2).arg("--write-share=1e-15"))
        .arg("--cloud-limit=DescribeRouteTables=1e-300/1e-300");
    let (provider, client) = start(launch).await?;
    client.list_routes().await?;

    let stop = async {
        for action in ["DescribeRouteTables", "ModifyInstanceAttribute"] {
            let labels = [("action", action)];
            (provider.wait_for_metric("bulkhead_budget_waiting", &labels, 1.0)).await?;
        }
        provider.terminate().await
    };
    let forward = client.enable_forwarding(EnableForwardingRequest {
        provider_ids: instances.iter().map(Instance::provider_id).collect(),
        ..EnableForwardingRequest::default()
    });
    let (listed, forwarded, stopped) = tokio::join!(client.list_routes(), forward, stop);
    assert!(stopped?.success());
    let refusal = listed.unwrap_err();
    assert_eq!(refusal.code(), Code::Unavailable);
    assert!(refusal.to_string().contains("stopping"), "{refusal}");
    let errors = forwarded?.results.into_iter().filter_map(|one| one.error);
    assert_eq!(
        Vec::from_iter(errors.map(|error| error.code)),
        [Code::Unavailable as i32]
    );
    Ok(())
}

#[tokio::test]
async fn syncs_leave_nothing_behind_while_the_tables_cannot_be_read() -> Result<()> {
    let ec2 = Ec2::start()?;
    ec2.add_route_table();
    ec2.inject(Fault::internal_error().on("DescribeRouteTables"));
    let (provider, client) = start(Launch::provider(&ec2)).await?;

    for _ in 0..50 {
        drop(
            client
                .sync_routes(wanting_each(&ec2.launch_many(20)))
                .await?,
        );
    }

    let labels = [("action", "DescribeRouteTables")];
    (provider.wait_for_metric("bulkhead_budget_waiting", &labels, 0.0)).await?;
    assert_eq!(client.get_status().await?.instances, 0);
    assert_eq!(ec2.total_calls(), ec2.calls("DescribeRouteTables"));
    Ok(())
}
