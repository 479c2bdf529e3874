//! What the provider changes and what it never does, whoever asks.

use bulkhead_lab::ec2::{CLUSTER_TAG, Fault, State, VPC_CIDR};
use bulkhead_proto::v1::EnableForwardingRequest;
use tonic::Code;

use super::*;

const OTHER_TAG: &str = "kubernetes.io/cluster/other";

#[tokio::test]
async fn only_our_routes_in_our_tables_change() -> Result<()> {
    let ec2 = Ec2::start()?;
    let [ours, left, kept, nat] = [(); 4].map(|()| ec2.launch());
    let theirs = ec2.launch_with(|one| one.move_to_cluster("other"));
    let theirs_stopped = ec2.launch_with(|one| one.move_to_cluster("other"));
    ec2.set_state(&theirs_stopped.id, State::Stopped);
    let untouchable = [
        Route::to_instance("0.0.0.0/0", &nat),
        Route::to_instance("10.0.0.0/8", &nat),
        Route::to_instance("10.0.7.0/24", &nat),
        Route::to_instance(cidr(1), &theirs),
        Route::to_instance(cidr(2), &theirs_stopped),
        Route::to_instance(cidr(3), &kept),
        Route::to_instance(cidr(4), &left),
        to_gateway(cidr(5)),
        Route::new(cidr(6), Target::Propagated("vgw-1".into())),
    ];
    let stale = [
        Route::to_instance(cidr(7), &left),
        Route::blackhole(cidr(8)),
    ];
    let shared = ec2.add_route_table_with(|table| {
        table.tags.insert(OTHER_TAG.into(), "shared".into());
    });
    let not_ours = [
        ec2.add_route_table_with(|table| table.tags = [(OTHER_TAG.into(), "owned".into())].into()),
        ec2.add_route_table_with(|table| {
            table.tags = [("KubernetesCluster".into(), "other".into())].into()
        }),
        ec2.add_route_table_with(|table| table.vpc_id = "vpc-00000000000000002".into()),
    ];
    for table in not_ours.iter().chain([&shared]) {
        seed(&ec2, table, untouchable.iter().chain(&stale).cloned());
    }
    let before = not_ours.each_ref().map(|table| ec2.route_table(table));
    let (provider, client) = start(Launch::provider(&ec2)).await?;

    let destinations = [cidr(0), cidr(1), cidr(5), VPC_CIDR.into()];
    let mut request = wanting(destinations.map(|destination| (destination, &ours.id)));
    request
        .routes
        .extend(wanting([(cidr(9), &theirs.id), ("bad".into(), &ours.id)]).routes);
    request.scope = vec!["0.0.0.0/0".into()];
    request.keep = vec![cidr(4)];
    request.keep_provider_ids = vec![kept.provider_id(), "kwok://n".into()];
    let expected = Outcomes::from([
        (cidr(0), Ok(1)),
        (cidr(1), Err(RouteProblem::Occupied)),
        (cidr(5), Err(RouteProblem::Occupied)),
        (cidr(7), Ok(1)),
        (cidr(8), Ok(1)),
        (cidr(9), Err(RouteProblem::NotAllowed)),
        (VPC_CIDR.into(), Err(RouteProblem::NotAllowed)),
        ("bad".into(), Err(RouteProblem::NotAllowed)),
    ]);
    let dry_run = SyncRoutesRequest {
        dry_run: true,
        ..request.clone()
    };
    assert_eq!(sync(&client, dry_run).await?, expected);
    assert_eq!(ec2.writes(), 0);
    assert_eq!(sync(&client, request).await?, expected);

    let routes = ec2.route_table(&shared).routes;
    assert_eq!(routes[1..routes.len() - 1], untouchable);
    assert_eq!(target_of(&ec2, &shared, &cidr(0)), Some(ours.id.clone()));
    assert_eq!(not_ours.map(|table| ec2.route_table(&table)), before);
    assert!(forwards(&ec2, &ours) && !forwards(&ec2, &theirs));
    assert_eq!((ec2.writes(), provider.log_lines("audit").len()), (4, 4));

    let mut default_route = wanting([("0.0.0.0/0".into(), &ours.id)]);
    default_route.scope = vec!["0.0.0.0/0".into()];
    default_route.dry_run = true;
    let outcomes = sync(&client, default_route).await?;
    assert_eq!(outcomes["0.0.0.0/0"], Err(RouteProblem::NotAllowed));
    Ok(())
}

#[tokio::test]
async fn routes_to_unknown_instances_cost_one_lookup_and_go_only_if_it_succeeds() -> Result<()> {
    let ec2 = Ec2::start()?;
    let table = ec2.add_route_table();
    let unknown = (0..50).map(|_| ec2.launch_with(|one| one.hidden = true));
    let routes = unknown
        .enumerate()
        .map(|(at, one)| Route::to_instance(cidr(at), &one));
    seed(&ec2, &table, routes);
    let (provider, client) = start(faster(&ec2, Launch::provider(&ec2), 10.0)).await?;

    let dry_run = SyncRoutesRequest {
        dry_run: true,
        ..wanting([])
    };
    assert_eq!(sync(&client, dry_run).await?.len(), 50);
    assert!(ec2.total_calls() <= 4, "{:?}", ec2.calls_by_action());

    provider.restart().await?;
    ec2.deny("DescribeInstances");
    let outcomes = sync(&client, wanting([])).await?;
    let unknown = Err(RouteProblem::Unspecified);
    assert_eq!(outcomes.into_values().collect::<Vec<_>>(), [unknown; 50]);
    assert_eq!(ec2.writes(), 0);

    ec2.allow("DescribeInstances");
    sync(&client, wanting([])).await?;
    assert_eq!(ec2.routes(&table).len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_route_that_someone_repoints_during_a_long_sync_is_not_deleted() -> Result<()> {
    let ec2 = Ec2::start()?;
    let table = ec2.add_route_table();
    seed(&ec2, &table, (0..20).map(cidr).map(Route::blackhole));
    let (_provider, client) = start(Launch::provider(&ec2)).await?;
    ec2.inject(
        Fault::delay(std::time::Duration::from_secs(4))
            .on("DeleteRoute")
            .times(8),
    );

    let repoint = async {
        until("the first deletes", || ec2.calls("DeleteRoute") > 0).await?;
        ec2.update_route_table(&table, |table| {
            table.routes.retain(|route| route.destination != cidr(19));
            table.routes.push(to_gateway(cidr(19)));
        });
        anyhow::Ok(())
    };
    let (outcomes, repointed) = tokio::join!(sync(&client, wanting([])), repoint);
    repointed?;
    assert_eq!(outcomes?[&cidr(19)], Err(RouteProblem::Unspecified));
    assert_eq!(ec2.route_table(&table).routes[1..], [to_gateway(cidr(19))]);
    Ok(())
}

#[tokio::test]
async fn named_tables_replace_tagged_ones_and_bad_calls_cost_nothing() -> Result<()> {
    let ec2 = Ec2::start()?;
    let instances = ec2.launch_many(1);
    let (_untagged_only, lost) = start(Launch::provider(&ec2)).await?;
    let error = sync(&lost, wanting_each(&instances)).await.unwrap_err();
    assert_eq!(error.code(), Code::FailedPrecondition);
    assert!(error.to_string().contains(CLUSTER_TAG), "{error}");

    let tagged = ec2.add_route_table();
    let named = [(); 2].map(|()| ec2.add_route_table_with(|table| table.tags.clear()));
    let ids = [&*named[0], &named[1], "rtb-0000000000000dead"];
    let config = format!(
        "[Global]\n{}",
        ids.map(|id| format!("RouteTableID = {id}\n")).concat()
    );
    let (provider, writer) = start(Launch::provider(&ec2).cloud_config(config).tcp()).await?;
    let over_tcp = ProviderArgs {
        provider_endpoint: vec![format!("http://{}", provider.tcp_address())],
        ..ProviderArgs::default()
    };
    let reader = Client::new(&over_tcp, "reader")?;

    ec2.clear_requests();
    let refused = sync(&reader, wanting_each(&instances)).await.unwrap_err();
    assert_eq!(refused.code(), Code::PermissionDenied);
    let forward = EnableForwardingRequest {
        provider_ids: vec![instances[0].provider_id()],
        dry_run: false,
        authority: None,
    };
    let refused = reader.enable_forwarding(forward).await.unwrap_err();
    assert_eq!(refused.code(), Code::PermissionDenied);
    for (scope, keep) in [
        (vec![], vec![]),
        (vec!["10.0.0.0"], vec![]),
        (vec![SCOPE], vec!["x"]),
    ] {
        let request = SyncRoutesRequest {
            scope: scope.into_iter().map(String::from).collect(),
            keep: keep.into_iter().map(String::from).collect(),
            ..wanting_each(&instances)
        };
        let error = sync(&writer, request).await.unwrap_err();
        assert_eq!(error.code(), Code::InvalidArgument, "{error}");
    }
    assert_eq!(ec2.calls("DescribeRouteTables") + ec2.writes(), 0);

    assert_eq!(
        sync(&writer, wanting_each(&instances)).await?[&cidr(0)],
        Ok(2)
    );
    assert_eq!(ec2.routes(&tagged).len(), 1);
    let tables = reader.list_routes().await?.tables;
    assert!(tables.iter().map(|table| &table.id).eq(&named));
    assert!(
        tables[0]
            .routes
            .iter()
            .any(|route| route.instance_id == instances[0].id)
    );
    assert_eq!(provider.log_lines(ids[2]).len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_route_is_read_again_after_the_wait_for_the_budget() -> Result<()> {
    let ec2 = Ec2::start()?;
    let table = ec2.add_route_table();
    let [old, new, rival] =
        [(); 3].map(|()| ec2.launch_with(|one| one.interfaces[0].source_dest_check = false));
    seed(
        &ec2,
        &table,
        (0..4).map(|serial| Route::to_instance(cidr(serial), &old)),
    );
    let launch = Launch::provider(&ec2).arg("--budget-file=budget");
    // One replacement and one deletion go at once, and the other two wait.
    let (provider, client) = start(launch.file("budget", "write-share = 1e-15")).await?;

    let repoint = async {
        for action in ["ReplaceRoute", "DeleteRoute"] {
            let labels = [("action", action)];
            (provider.wait_for_metric("bulkhead_budget_waiting", &labels, 1.0)).await?;
        }
        provider.wait_for_log("replace route").await?;
        provider.wait_for_log("delete route").await?;
        ec2.update_route_table(&table, |table| {
            let waiting = [cidr(1), cidr(3)];
            table
                .routes
                .retain(|route| !waiting.contains(&route.destination));
            (table.routes)
                .extend(waiting.map(|destination| Route::to_instance(destination, &rival)));
        });
        anyhow::Ok(std::fs::write(provider.dir().join("budget"), "")?)
    };
    let request = wanting([(cidr(0), &new.id), (cidr(1), &new.id)]);
    let (outcomes, repointed) = tokio::join!(sync(&client, request), repoint);
    repointed?;
    let outdated = Err(RouteProblem::Unspecified);
    assert_eq!(
        Vec::from_iter(outcomes?.into_values()),
        [Ok(1), outdated, Ok(1), outdated]
    );
    assert_eq!(ec2.writes(), 2);
    Ok(())
}
