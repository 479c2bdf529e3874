//! A reply with the status 200 that is not the answer: empty, an error document, or endless.

use anyhow::Result;
use bulkhead_lab::Launch;
use bulkhead_lab::ec2::{Ec2, Fault};
use bulkhead_lab::oci::Oci;
use bulkhead_proto::v1::{
    EnableForwardingRequest, RouteProblem, TagInstancesRequest, TerminateInstancesRequest,
};
use tonic::Code;

use crate::ask::{Asker, by_id, route};

/// `routed` must forward already.
async fn assert_every_write_fails(provider: &Asker, id: &str, routed: &str) -> Result<()> {
    let (client, provider_ids) = (&provider.client, || vec![id.to_owned()]);
    let (terminated, tagged, forwarded, synced) = tokio::join!(
        client.terminate_instances(TerminateInstancesRequest {
            provider_ids: provider_ids(),
            ..Default::default()
        }),
        client.tag_instances(TagInstancesRequest {
            provider_ids: provider_ids(),
            set_tags: [("a".into(), "1".into())].into(),
            ..Default::default()
        }),
        client.enable_forwarding(EnableForwardingRequest {
            provider_ids: provider_ids(),
            ..Default::default()
        }),
        provider.sync_routes(vec![route("10.244.0.0/24", routed)]),
    );
    for results in [terminated?.results, tagged?.results, forwarded?.results] {
        let code = results[0].error.as_ref().map(|error| error.code.into());
        assert_eq!((results[0].changed, code), (false, Some(Code::Unavailable)));
    }
    assert_eq!(synced?[0].problem(), RouteProblem::WriteFailed);
    Ok(())
}

#[tokio::test]
async fn on_ec2_an_empty_read_is_unknown_and_an_error_document_fails_a_write() -> Result<()> {
    let ec2 = Ec2::start()?;
    ec2.add_route_table();
    let id = ec2.launch().id;
    let routed = ec2.launch_with(|one| one.interfaces[0].source_dest_check = false);
    let provider = Asker::start(Launch::provider(&ec2)).await?;

    let error = "<Response><Errors><Error><Code>No</Code></Error></Errors></Response>";
    ec2.inject(Fault::body(error).when(|request| request.is_write()));
    assert_every_write_fails(&provider, &id, &routed.id).await?;

    for action in ["DescribeInstances", "DescribeRouteTables"] {
        ec2.inject(Fault::body(format!("<{action}Response/>")).on(action));
    }
    let (instance, tables) =
        tokio::join!(provider.unknown(by_id(&id)), provider.client.list_routes());
    for error in [instance?, tables.unwrap_err()] {
        assert_eq!(error.code(), Code::Unavailable);
        assert!(error.to_string().contains("the reply lacks its"), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn on_oci_an_error_document_fails_a_write_or_a_read() -> Result<()> {
    let oci = Oci::start()?;
    let id = oci.launch().id;
    let routed = oci.launch_with(|one| one.vnics[0].skip_source_dest_check = true);
    let provider = Asker::start(Launch::oci_provider(&oci)).await?;
    let spoil = |operation: &str| {
        let error = r#"{"code": "InternalServerError", "message": "no"}"#;
        oci.with(|tenancy| tenancy.bodies.insert(operation.into(), error.into()));
    };

    spoil("GetVcn");
    let refusal = provider.client.list_routes().await.unwrap_err();
    assert_eq!(refusal.code(), Code::Unavailable);
    oci.with(|tenancy| tenancy.bodies.clear());

    let writes = [
        "TerminateInstance",
        "UpdateInstance",
        "UpdateVnic",
        "UpdateRouteTable",
    ];
    writes.into_iter().for_each(spoil);
    assert_every_write_fails(&provider, &id, &routed.id).await
}

#[tokio::test]
async fn a_reply_of_700_mib_is_refused_by_the_name_of_its_limit() -> Result<()> {
    let (ec2, oci) = (Ec2::start()?, Oci::start()?);
    let id = ec2.launch().id;
    let on_ec2 = Asker::start(Launch::provider(&ec2)).await?;
    let role = "[Global]\nRoleARN = arn:aws:iam::210987654321:role/provider";
    let with_role = Asker::start(Launch::provider(&ec2).cloud_config(role)).await?;
    let on_oci = Asker::start(Launch::oci_provider(&oci)).await?;

    // A listing goes on in smaller pages.
    ec2.inject(Fault::flood(700).when(|request| request.param("MaxResults") == Some("1000")));
    assert_eq!(on_ec2.members().await?, [id]);

    ec2.inject(Fault::flood(700));
    oci.with(|tenancy| tenancy.floods.insert("GetRouteTable".into(), 700));
    for (provider, limit) in [(&on_ec2, 64), (&with_role, 1), (&on_oci, 64)] {
        let error = provider.client.list_routes().await.unwrap_err().to_string();
        assert!(error.contains(&format!("limit of {limit} MiB")), "{error}");
    }
    Ok(())
}
