//! Full tables and dead rules, under each answer that OCI might give.

use anyhow::Result;
use bulkhead_lab::Launch;
use bulkhead_lab::oci::{Instance, Oci, ROUTE_TABLE, Refusal};
use bulkhead_proto::v1::{RouteProblem, SyncRoutesRequest, SyncRoutesResponse};
use serde_json::json;

use super::writes::{cidr, problems, routes_to};
use crate::ask::{Asker, by_id, route};

/// A provider that is not kept waiting, and instances that forward.
async fn start(count: usize) -> Result<(Oci, Asker, Vec<Instance>)> {
    let oci = Oci::start()?;
    oci.with(|tenancy| tenancy.set_rate_limit(1000, 1000));
    let launch = |_| oci.launch_with(|it| it.vnics[0].skip_source_dest_check = true);
    let instances = (0..count).map(launch).collect();
    let provider = Launch::oci_provider(&oci).args(["--read-share=1", "--write-share=1"]);
    let provider = Asker::start(provider).await?;
    Ok((oci, provider, instances))
}

/// Terminates them, and lets the provider see it.
async fn terminate(oci: &Oci, provider: &Asker, instances: &[Instance]) -> Result<()> {
    for instance in instances {
        oci.update(&instance.id, |it| it.state = "TERMINATED".into());
    }
    provider.members().await.map(drop)
}

async fn sync(provider: &Asker, request: SyncRoutesRequest) -> Result<Vec<SyncRoutesResponse>> {
    let (mut stream, mut results) = (provider.client.sync_routes(request).await?, Vec::new());
    while let Some(result) = stream.next().await? {
        results.push(result);
    }
    Ok(results)
}

/// The third byte of each pod CIDR that has a rule.
fn routed(oci: &Oci) -> Vec<usize> {
    let routes = oci.routes();
    (0..10)
        .filter(|it| routes.contains_key(&cidr(*it)))
        .collect()
}

#[tokio::test]
async fn the_201st_rule_is_table_full_by_either_code() -> Result<()> {
    for code in ["LimitExceeded", "InvalidParameter"] {
        let (oci, provider, instances) = start(5).await?;
        oci.with(|tenancy| {
            tenancy.table_full = Refusal(400, code, "Rule count '201' is invalid.");
            let rule = |n| json!({"destination": format!("172.16.{n}.0/24"), "networkEntityId": "ocid1.drg.oc1.phx.a"});
            let table = tenancy.route_tables.get_mut(ROUTE_TABLE).unwrap();
            table.rules.extend((0..197).map(rule));
        });
        let full = [2, 3, 4].map(|number| (cidr(number), RouteProblem::TableFull));

        assert_eq!(
            problems(&provider.sync_routes(routes_to(&instances)).await?),
            full,
            "{code}"
        );
        let writes = oci.calls("UpdateRouteTable");
        assert_eq!(
            problems(&provider.sync_routes(routes_to(&instances)).await?),
            full,
            "{code}"
        );
        assert_eq!(
            (oci.routes().len(), oci.calls("UpdateRouteTable")),
            (200, writes)
        );
    }
    Ok(())
}

#[tokio::test]
async fn dead_rules_go_together_only_if_oci_takes_no_write_that_holds_them() -> Result<()> {
    let refusals = [
        Refusal::no_private_ip(),
        Refusal::invalid("Bad target."),
        Refusal::hidden(),
    ];
    for answer in refusals.map(Some).into_iter().chain([None]) {
        let (oci, provider, instances) = start(5).await?;
        oci.with(|tenancy| tenancy.dead_rule = answer);
        provider.sync_routes(routes_to(&instances[..4])).await?;
        oci.with(|tenancy| tenancy.instances.remove(&instances[2].id));
        terminate(&oci, &provider, &instances[..2]).await?;
        assert_eq!(
            provider.verdicts([by_id(&instances[2].id)]).await,
            ["absent"]
        );

        // The first is no longer wanted, the second is to be kept, and a Node claims the absent one.
        let request = SyncRoutesRequest {
            scope: vec!["10.244.0.0/16".into()],
            routes: routes_to(&instances).split_off(2),
            keep: vec![cidr(1)],
            ..SyncRoutesRequest::default()
        };
        let results = sync(&provider, request).await?;

        assert_eq!(
            problems(&results),
            [(cidr(2), RouteProblem::TargetDown)],
            "{answer:?}"
        );
        let expected = answer.map_or(vec![1, 2, 3, 4], |_| vec![3, 4]);
        assert_eq!(routed(&oci), expected, "{answer:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_bad_target_does_not_part_the_removals() -> Result<()> {
    let (oci, provider, instances) = start(4).await?;
    provider.sync_routes(routes_to(&instances[..2])).await?;
    terminate(&oci, &provider, &instances[..2]).await?;
    oci.update(&instances[2].id, |it| {
        it.vnics[0].skip_source_dest_check = false
    });

    let results = provider
        .sync_routes(routes_to(&instances).split_off(2))
        .await?;

    assert_eq!(problems(&results), [(cidr(2), RouteProblem::WriteFailed)]);
    assert_eq!(routed(&oci), [3]);
    Ok(())
}

#[tokio::test]
async fn a_hidden_instance_keeps_its_rule_and_a_dead_one_outside_the_scope_is_named() -> Result<()>
{
    let (oci, provider, instances) = start(3).await?;
    provider.sync_routes(routes_to(&instances[..2])).await?;
    oci.hide(&instances[0].id);
    terminate(&oci, &provider, &instances[1..2]).await?;

    let narrow = SyncRoutesRequest {
        scope: vec![cidr(2)],
        routes: vec![route(&cidr(2), &instances[2].id)],
        ..SyncRoutesRequest::default()
    };
    let refused = sync(&provider, narrow).await?.remove(0);
    let error = refused.error.unwrap().message;
    assert!(
        error.contains(&format!("together: {} (", cidr(1))),
        "{error}"
    );
    assert_eq!(routed(&oci), [0, 1]);

    provider.sync_routes(routes_to(&instances)).await?;
    assert_eq!(routed(&oci), [0, 2]);
    Ok(())
}

#[tokio::test]
async fn a_vnic_with_a_table_of_its_own_gets_a_warning() -> Result<()> {
    let (oci, provider, instances) = start(2).await?;
    for (instance, table) in instances
        .iter()
        .zip([ROUTE_TABLE, "ocid1.routetable.oc1.phx.own"])
    {
        oci.update(&instance.id, |it| {
            it.vnics[0].route_table = Some(table.into())
        });
    }

    provider.sync_routes(routes_to(&instances)).await?;

    let said = provider
        .service
        .wait_for_log("a route table of its own")
        .await?;
    assert!(said.contains(&instances[1].vnics[0].id), "{said}");
    assert_eq!(
        provider.service.log_lines("a route table of its own").len(),
        1
    );
    Ok(())
}
