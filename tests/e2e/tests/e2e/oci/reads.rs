//! Listings, other compartments, and what a 404 means.

use anyhow::{Result, ensure};
use bulkhead_lab::oci::{COMPARTMENT, OTHER_SUBNET, Oci, SUBNET, TENANCY, Vnic};
use bulkhead_lab::{Launch, eventually};
use bulkhead_proto::v1::Permission;

use super::start;
use crate::ask::{Asker, addresses, by_id, by_name, sorted};

const OTHER_COMPARTMENT: &str = "ocid1.compartment.oc1..other";

#[tokio::test]
async fn requests_grow_with_pages_and_new_vnics() -> Result<()> {
    let (oci, provider) = start().await?;
    oci.with(|tenancy| (tenancy.page_size, tenancy.empty_pages) = (6, true));
    let mut ids: Vec<_> = oci.launch_many(10).into_iter().map(|it| it.id).collect();
    oci.launch_with(|it| it.vnics[0].subnet = OTHER_SUBNET.into());
    for _ in 0..2 {
        assert_eq!(provider.members().await?, ids);
    }
    ids.push(oci.launch().id);
    assert_eq!(provider.members().await?, ids);

    let expected = [
        ("GetSubnet", 2),
        ("GetVnic", 11),
        ("ListInstances", 12),
        ("ListVnicAttachments", 12),
    ];
    assert_eq!(oci.calls_by_operation(), expected.into());
    Ok(())
}

#[tokio::test]
async fn a_fresh_read_has_the_primary_vnics_present_addresses() -> Result<()> {
    let (oci, provider) = start().await?;
    let instance = oci.launch_with(|it| {
        it.vnics.push(Vnic {
            id: "ocid1.vnic.oc1.phx.0".into(),
            host_label: "second".into(),
            private_ip: [10, 0, 9, 9].into(),
            ..it.vnics[0].clone()
        });
    });
    let found = provider.found(by_name("second")).await?;
    assert_eq!(addresses(&found), ["InternalIp 10.0.16.1"]);
    assert_eq!(found.provider_id, format!("oci://{}", instance.id));

    oci.update(&instance.id, |it| {
        it.vnics[0].public_ip = Some([203, 0, 113, 9].into())
    });
    let found = provider.found(by_id(&instance.id)).await?;
    assert_eq!(
        addresses(&found),
        ["InternalIp 10.0.16.1", "ExternalIp 203.0.113.9"]
    );
    Ok(())
}

#[tokio::test]
async fn other_compartments_are_listed_once_named_or_met() -> Result<()> {
    let (oci, provider) = start().await?;
    let home = oci.launch();
    let away = [(); 2].map(|()| oci.launch_with(|it| it.compartment = OTHER_COMPARTMENT.into()));
    let sibling = || by_name(away[1].host_label());
    assert_eq!(provider.verdicts([sibling()]).await, ["absent"]);

    let found = provider.found(by_id(&away[0].id)).await?;
    assert_eq!(
        found.annotations["oci.oraclecloud.com/compartment-id"],
        OTHER_COMPARTMENT
    );
    assert_eq!(provider.found(sibling()).await?.id, away[1].id);
    assert_eq!(provider.members().await?, [home.id.as_str()]);
    assert_eq!(oci.calls("GetInstance"), 1);

    let config = format!(
        "{}additionalCompartments: [{OTHER_COMPARTMENT}]\n",
        oci.cloud_config()
    );
    let told = Asker::start(Launch::oci_provider(&oci).cloud_config(config)).await?;
    assert_eq!(told.found(sibling()).await?.id, away[1].id);
    assert_eq!(
        told.members().await?,
        sorted([&home.id, &away[0].id, &away[1].id])
    );

    // The cluster's own compartment can still be listed, which proves nothing about this one.
    oci.hide(OTHER_COMPARTMENT);
    assert_eq!(provider.members().await?, [home.id]);
    let error = provider.unknown(by_id(&away[0].id)).await?.to_string();
    assert!(error.contains(OTHER_COMPARTMENT), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_404_is_absence_only_beside_a_listing_that_lacks_the_instance() -> Result<()> {
    let (oci, provider) = start().await?;
    let id = oci.launch().id;
    provider.found(by_id(&id)).await?;
    for hidden in [TENANCY, COMPARTMENT, "GetInstance", "GetVnic"] {
        oci.with(|tenancy| tenancy.hidden = [hidden.to_owned()].into());
        let error = provider.unknown(by_id(&id)).await?.to_string();
        assert!(error.contains("allow read"), "{hidden}: {error}");
    }
    oci.with(|tenancy| {
        tenancy.hidden.clear();
        tenancy.instances.clear();
        tenancy.failing.insert("ListInstances".into());
    });
    provider.unknown(by_id(&id)).await?;

    oci.with(|tenancy| tenancy.failing.clear());
    eventually("its absence", async || {
        ensure!(provider.verdicts([by_id(&id)]).await == ["absent"]);
        Ok(())
    })
    .await
}

#[tokio::test]
async fn one_hidden_vnic_harms_no_other_but_a_hidden_network_is_an_error() -> Result<()> {
    let oci = Oci::start()?;
    let [hidden, seen] = [oci.launch(), oci.launch()];
    let provider = Asker::start(Launch::oci_provider(&oci)).await?;
    oci.hide(SUBNET);
    let error = provider
        .unknown(by_name(seen.host_label()))
        .await?
        .to_string();
    assert!(
        error.contains("allow read virtual-network-family"),
        "{error}"
    );

    oci.with(|tenancy| tenancy.hidden = [hidden.vnics[0].id.clone()].into());
    assert_eq!(
        provider.found(by_name(seen.host_label())).await?.id,
        seen.id
    );

    oci.hide("GetRouteTable");
    let checks = provider.client.check_permissions().await?.checks;
    let permission = |action| {
        checks
            .iter()
            .find(|it| it.action == action)
            .unwrap()
            .permission()
    };
    assert_eq!(permission("ListInstances"), Permission::Allowed);
    assert_eq!(permission("GetRouteTable"), Permission::Denied);
    assert_eq!(permission("TerminateInstance"), Permission::Unspecified);
    assert!(oci.requests().iter().all(|request| request.method == "GET"));
    Ok(())
}

#[tokio::test]
async fn a_429_counts_as_throttling_and_the_listing_still_ends() -> Result<()> {
    let (oci, provider) = start().await?;
    oci.launch_many(12);
    oci.with(|tenancy| tenancy.set_rate_limit(1, 1));
    let relent = async {
        eventually("a throttled request", async || {
            let metrics = provider.service.metrics().await?;
            let throttled =
                metrics.get("bulkhead_cloud_requests_total", &[("result", "throttled")]);
            ensure!(throttled > Some(0.0));
            Ok(())
        })
        .await?;
        oci.with(|tenancy| tenancy.set_rate_limit(100, 20));
        Ok(())
    };
    let listing = eventually("a listing", async || provider.members().await);

    let (members, ()) = tokio::try_join!(listing, relent)?;

    assert_eq!(members.len(), 12);
    Ok(())
}
