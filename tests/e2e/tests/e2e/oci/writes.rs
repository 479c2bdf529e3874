//! Writes that replace a whole list must lose nothing of anybody else's.

use anyhow::Result;
use bulkhead_lab::oci::{CLUSTER_TAG, Instance, Oci, ROUTE_TABLE};
use bulkhead_lab::{Launch, until};
use bulkhead_proto::v1::{
    RouteProblem, SyncRoutesResponse, TagInstancesRequest, TerminateInstancesRequest, WantedRoute,
};
use serde_json::json;

use super::start;
use crate::ask::{Asker, route};

const PUT_RULES: &str = "UpdateRouteTable";

pub(super) fn cidr(number: usize) -> String {
    format!("10.244.{number}.0/24")
}

pub(super) fn routes_to(instances: &[Instance]) -> Vec<WantedRoute> {
    let numbered = instances.iter().enumerate();
    numbered
        .map(|(number, it)| route(&cidr(number), &it.id))
        .collect()
}

/// The destinations that failed, each with its problem.
pub(super) fn problems(results: &[SyncRoutesResponse]) -> Vec<(String, RouteProblem)> {
    let failed = results.iter().filter(|result| result.error.is_some());
    let mut problems: Vec<_> = failed
        .map(|it| (it.destination.clone(), it.problem()))
        .collect();
    problems.sort();
    problems
}

#[tokio::test]
async fn all_changes_go_in_one_write_and_a_rule_added_meanwhile_survives() -> Result<()> {
    let (oci, provider) = start().await?;
    let instances = oci.launch_many(5);
    let theirs = json!({"destination": "10.244.200.0/24", "networkEntityId": "ocid1.drg.oc1.phx.a", "unheardOf": 1});
    let rule = theirs.clone();
    oci.with(|tenancy| {
        tenancy.before(PUT_RULES, |tenancy| {
            tenancy
                .route_tables
                .get_mut(ROUTE_TABLE)
                .unwrap()
                .rules
                .push(rule)
        });
    });

    assert_eq!(
        problems(&provider.sync_routes(routes_to(&instances)).await?),
        []
    );

    assert_eq!((oci.calls(PUT_RULES), oci.answered(412)), (2, 1));
    for (number, instance) in instances.iter().enumerate() {
        assert_eq!(
            oci.routes()[&cidr(number)],
            instance.vnics[0].private_ip_id()
        );
    }
    let usurping = provider
        .sync_routes(vec![route(&cidr(200), &instances[0].id)])
        .await?;
    assert_eq!(problems(&usurping), [(cidr(200), RouteProblem::Occupied)]);
    assert_eq!(
        Vec::from_iter(oci.routes().into_keys()),
        ["0.0.0.0/0", &cidr(200)]
    );
    let kept = oci.with(|tenancy| tenancy.route_tables[ROUTE_TABLE].rules[1].clone());
    assert_eq!(kept["unheardOf"], theirs["unheardOf"]);
    Ok(())
}

#[tokio::test]
async fn a_full_table_or_a_bad_target_costs_only_the_routes_concerned() -> Result<()> {
    let (oci, provider) = start().await?;
    let instances = oci.launch_many(6);
    let doomed = instances[1].id.clone();
    oci.with(|tenancy| {
        tenancy.rules_per_table = 5;
        tenancy.before(PUT_RULES, move |tenancy| {
            tenancy.instances.get_mut(&doomed).unwrap().state = "TERMINATED".into();
        });
    });

    let results = provider.sync_routes(routes_to(&instances)).await?;

    let expected = [
        (cidr(1), RouteProblem::WriteFailed),
        (cidr(5), RouteProblem::TableFull),
    ];
    assert_eq!(problems(&results), expected);
    assert_eq!(oci.routes().len(), 5);
    Ok(())
}

#[tokio::test]
async fn a_route_waits_for_its_targets_forwarding() -> Result<()> {
    let (oci, provider) = start().await?;
    let instances = [
        oci.launch(),
        oci.launch_with(|it| it.vnics[0].skip_source_dest_check = true),
    ];
    oci.hide("UpdateVnic");

    let results = provider.sync_routes(routes_to(&instances)).await?;

    assert_eq!(problems(&results), [(cidr(0), RouteProblem::WriteFailed)]);
    assert_eq!((oci.calls(PUT_RULES), oci.routes().len()), (1, 2));
    let table = provider.client.list_routes().await?.tables.remove(0);
    assert!(
        table
            .routes
            .iter()
            .any(|it| it.destination == "10.0.0.0/16" && it.target == "local")
    );
    Ok(())
}

#[tokio::test]
async fn a_tag_added_meanwhile_survives_and_a_404_is_no_termination() -> Result<()> {
    let (oci, provider) = start().await?;
    let id = oci.launch().id;
    let raced = id.clone();
    oci.with(|tenancy| {
        tenancy.before("UpdateInstance", move |tenancy| {
            tenancy
                .instances
                .get_mut(&raced)
                .unwrap()
                .tags
                .insert("theirs".into(), "1".into());
        });
    });
    let tag = TagInstancesRequest {
        provider_ids: vec![id.clone()],
        set_tags: [("k8s.io/ours".into(), "1".into())].into(),
        ..TagInstancesRequest::default()
    };
    assert_eq!(
        provider.client.tag_instances(tag).await?.results[0].error,
        None
    );
    let keys = oci.update(&id, |it| Vec::from_iter(it.tags.keys().cloned()));
    assert_eq!(keys, ["k8s_io/ours", CLUSTER_TAG, "theirs"]);

    oci.hide("TerminateInstance");
    let terminate = TerminateInstancesRequest {
        provider_ids: vec![id],
        ..TerminateInstancesRequest::default()
    };
    let refused = provider
        .client
        .terminate_instances(terminate)
        .await?
        .results
        .remove(0)
        .error
        .unwrap();
    assert_eq!(refused.code, tonic::Code::FailedPrecondition as i32);
    assert!(
        refused.message.contains("manage instance-family"),
        "{refused:?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_route_waits_for_no_other_targets_forwarding() -> Result<()> {
    let oci = Oci::start()?;
    let mut instances = oci.launch_many(3);
    instances.push(oci.launch_with(|it| it.vnics[0].skip_source_dest_check = true));
    // One target begins to forward at once, and the next in half an hour.
    let starved = Launch::oci_provider(&oci).arg("--cloud-limit=UpdateVnic=2/0.001");
    let provider = Asker::start(starved).await?;

    let expected = ["0.0.0.0/0".to_owned(), cidr(0), cidr(3)];
    tokio::select! {
        ended = provider.sync_routes(routes_to(&instances)) => panic!("ended early: {ended:?}"),
        written = until("two routes", || oci.routes().keys().eq(&expected)) => written,
    }
}

#[tokio::test]
async fn a_rule_that_another_replica_made_meanwhile_is_not_removed() -> Result<()> {
    let (oci, provider) = start().await?;
    let instances = oci.launch_many(2);
    provider.sync_routes(routes_to(&instances)).await?;
    oci.with(|tenancy| {
        tenancy.before(PUT_RULES, |tenancy| {
            let rules = &mut tenancy.route_tables.get_mut(ROUTE_TABLE).unwrap().rules;
            rules.retain(|rule| rule["destination"] != cidr(0));
            rules[1]["destination"] = cidr(0).into();
        });
    });

    let results = provider.sync_routes(Vec::new()).await?;

    assert_eq!(problems(&results), [(cidr(0), RouteProblem::Unspecified)]);
    assert_eq!(
        oci.routes()[&cidr(0)],
        instances[1].vnics[0].private_ip_id()
    );
    Ok(())
}
