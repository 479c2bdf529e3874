//! Refusals that pass, and answers that are slow, early or ambiguous.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use bulkhead_lab::oci::{Oci, Refusal};
use bulkhead_lab::{Launch, until};
use bulkhead_proto::v1::{Authority, ItemError, RenewAuthorityRequest, TagInstancesRequest};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tonic::Code;

use super::start;
use crate::ask::{Asker, by_id, by_name, route};

const TAG: &str = "UpdateInstance";
const UNAUTHENTICATED: Refusal = Refusal(401, "NotAuthenticated", "Who?");
const BUSY: Refusal = Refusal(409, "IncorrectState", "Not now.");

fn refuse(oci: &Oci, operation: &'static str, refusals: &[Refusal]) {
    oci.with(|tenancy| (tenancy.refusals).extend(refusals.iter().map(|it| (operation, *it))));
}

fn as_instance(oci: &Oci) -> Launch {
    Launch::oci_provider(oci).cloud_config(oci.cloud_config() + "useInstancePrincipals: true")
}

/// Sets one tag to `value`, and gives the error.
async fn tag(
    provider: &Asker,
    id: &str,
    value: &str,
    authority: Option<Authority>,
) -> Result<Option<ItemError>> {
    let request = TagInstancesRequest {
        provider_ids: vec![id.to_owned()],
        set_tags: [("a".into(), value.into())].into(),
        authority,
        ..TagInstancesRequest::default()
    };
    let mut results = provider.client.tag_instances(request).await?.results;
    Ok(results.remove(0).error)
}

#[tokio::test]
async fn a_conflict_that_passes_is_retried_and_one_that_lasts_says_to_try_again() -> Result<()> {
    let (oci, provider) = start().await?;
    let id = oci.launch().id;
    refuse(
        &oci,
        "UpdateRouteTable",
        &[Refusal(409, "LockConflict", "")],
    );
    let results = (provider.sync_routes(vec![route("10.244.0.0/24", &id)])).await?;
    assert_eq!((&results[0].error, oci.routes().len()), (&None, 2));

    refuse(&oci, TAG, &[BUSY, Refusal(409, "Conflict", "")]);
    assert_eq!(tag(&provider, &id, "1", None).await?, None);
    assert_eq!(oci.calls(TAG), 3);

    refuse(&oci, TAG, &[BUSY; 4]);
    let error = tag(&provider, &id, "2", None).await?.unwrap();
    assert!(
        error.code == Code::Unavailable as i32 && error.retry_after.is_some(),
        "{error:?}"
    );

    refuse(
        &oci,
        TAG,
        &[Refusal(409, "NotAuthorizedOrResourceAlreadyExists", "")],
    );
    let error = tag(&provider, &id, "2", None).await?.unwrap();
    assert_eq!(
        (error.code, oci.calls(TAG)),
        (Code::FailedPrecondition as i32, 8)
    );
    let last = oci
        .requests()
        .iter()
        .rposition(|it| it.status == 409)
        .unwrap();
    let request_id = format!("{:032X}", last + 1);
    provider.service.wait_for_log(&request_id).await.map(drop)
}

#[tokio::test]
async fn a_refused_token_gets_three_tries_and_a_refused_key_one() -> Result<()> {
    let (oci, with_key) = start().await?;
    let id = oci.launch().id;
    refuse(&oci, TAG, &[UNAUTHENTICATED]);
    assert!(tag(&with_key, &id, "1", None).await?.is_some());
    assert_eq!(oci.calls(TAG), 1);

    let provider = Asker::start(as_instance(&oci).arg("--read-share=1")).await?;
    refuse(&oci, TAG, &[UNAUTHENTICATED; 2]);
    assert_eq!(tag(&provider, &id, "1", None).await?, None);
    assert_eq!((oci.calls(TAG), oci.calls("CreateSecurityToken")), (4, 2));

    refuse(&oci, TAG, &[UNAUTHENTICATED; 4]);
    let error = tag(&provider, &id, "2", None).await?.unwrap();
    assert_eq!(
        (error.code, oci.calls(TAG)),
        (Code::FailedPrecondition as i32, 7)
    );
    Ok(())
}

#[tokio::test]
async fn a_retry_waits_for_the_budget_and_ends_with_its_authority() -> Result<()> {
    for refusal in [BUSY, UNAUTHENTICATED] {
        let oci = Oci::start()?;
        let id = oci.launch().id;
        // One write at once, and the next in half an hour.
        let launch = as_instance(&oci).arg("--cloud-limit=UpdateInstance=2/0.001");
        let provider = Asker::start(launch).await?;
        let reading = (provider.client).renew_authority(RenewAuthorityRequest::default());
        let authority = Some(Authority {
            term: "leader".into(),
            since: reading.await?.clock,
            valid_for: Some(Duration::from_secs(600).try_into()?),
        });
        refuse(&oci, TAG, &[refusal]);

        let end = async {
            until("the refusal", || oci.calls(TAG) == 1).await?;
            let labels = [("action", TAG)];
            (provider
                .service
                .wait_for_metric("bulkhead_budget_waiting", &labels, 1.0))
            .await?;
            let request = RenewAuthorityRequest {
                authority: authority.clone(),
                end: true,
                ..Default::default()
            };
            Ok(provider.client.renew_authority(request).await?)
        };
        let (error, _) = tokio::try_join!(tag(&provider, &id, "1", authority.clone()), end)?;

        assert_eq!(
            (error.unwrap().code, oci.calls(TAG)),
            (Code::Aborted as i32, 1)
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_429_for_one_operation_slows_the_bucket_that_all_pay() -> Result<()> {
    let (oci, provider) = start().await?;
    let id = oci.launch().id;
    refuse(
        &oci,
        TAG,
        &[Refusal(
            429,
            "TooManyRequests",
            "Too many requests for the user.",
        )],
    );

    assert_eq!(tag(&provider, &id, "1", None).await?, None);

    let budgets = provider.client.get_status().await?.budgets;
    let shared = budgets
        .iter()
        .find(|it| it.action == "AllRequests")
        .unwrap();
    assert!(
        shared.configured_rate == 20.0 && shared.rate < 20.0,
        "{shared:?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_refusal_of_tags_names_their_size() -> Result<()> {
    let (oci, provider) = start().await?;
    let id = (oci.launch_with(|it| it.defined_tags = json!({"a": {"b": "c".repeat(5000)}}))).id;
    let error = tag(&provider, &id, &"v".repeat(200), None).await?.unwrap();
    assert!(error.message.contains("OCI allows 5 KB"), "{error:?}");
    Ok(())
}

#[tokio::test]
async fn pages_that_take_too_long_shrink_until_the_listing_ends() -> Result<()> {
    let (oci, provider) = start().await?;
    oci.with(|tenancy| tenancy.prompt_page_size = 50);
    for _ in 0..26 {
        oci.launch_with(|it| it.user_data = "A".repeat(32_000));
    }

    assert_eq!(provider.members().await?.len(), 26);

    let mut pages = oci.requests();
    pages.retain(|it| it.operation == "ListInstances");
    let limits = Vec::from_iter(pages.iter().filter_map(|it| it.param("limit")));
    assert_eq!(limits, ["100", "25", "25"]);
    Ok(())
}

#[tokio::test]
async fn a_vnic_that_is_too_new_to_read_is_no_fault_of_the_policy() -> Result<()> {
    let (oci, provider) = start().await?;
    let now = Timestamp::try_from(SystemTime::now())?.to_string();
    let instance = oci.launch_with(|it| it.attached_at = now);
    oci.hide(&instance.vnics[0].id);

    let error = provider.unknown(by_id(&instance.id)).await?;
    assert!(
        error.code() == Code::Unavailable && error.to_string().contains("just attached"),
        "{error}"
    );
    assert_eq!(provider.members().await?, [instance.id.as_str()]);

    oci.with(|tenancy| tenancy.hidden.clear());
    assert_eq!(
        provider.found(by_id(&instance.id)).await?.addresses.len(),
        1
    );
    Ok(())
}

#[tokio::test]
async fn a_display_name_wins_over_a_host_label_but_not_over_the_clusters_tag() -> Result<()> {
    let (oci, provider) = start().await?;
    oci.launch_with(|it| it.vnics[0].host_label = "worker-0".into());
    let named = oci.launch_with(|it| it.display_name = "worker-0".into()).id;
    let verdict = async || provider.verdicts([by_name("worker-0")]).await.remove(0);
    assert_eq!(verdict().await, named);

    let tags = oci.update(&named, |it| std::mem::take(&mut it.tags));
    assert_eq!(verdict().await, "FailedPrecondition");

    oci.update(&named, |it| it.tags = tags);
    oci.launch_with(|it| it.display_name = "worker-0".into());
    assert_eq!(verdict().await, "FailedPrecondition");
    Ok(())
}
