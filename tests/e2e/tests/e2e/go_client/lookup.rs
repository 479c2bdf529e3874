use anyhow::Result;
use bulkhead_lab::ec2::{Ec2, Fault};
use bulkhead_lab::{Authority, Credentials, Jaeger, Launch, Output, Trace};

use super::example;

#[track_caller]
fn assert_fails(output: Output, code: i32, cause: &str) {
    let one_line = output.stderr.lines().count() == 1;
    assert!(
        output.code == Some(code) && one_line && output.stderr.contains(cause),
        "{output:?}"
    );
}

#[tokio::test]
async fn a_go_span_and_the_providers_are_in_one_trace() -> Result<()> {
    let (ec2, jaeger) = (Ec2::start()?, Jaeger::start().await?);
    let instance = ec2.launch();
    let provider = Launch::provider(&ec2).traced(&jaeger).start().await?;
    let lookup = example("lookup").await?.traced(&jaeger);
    let lookup = lookup.arg(format!("--provider-endpoint={}", provider.endpoint()));
    let printed = lookup.arg(instance.provider_id()).run().await?.success()?;
    assert!(
        printed.contains("ADDRESS_TYPE_INTERNAL_IP 10.0.16.4"),
        "{printed}"
    );

    let go_span_is_the_parent = |trace: &Trace| {
        let served = trace.span("provider-svc", "GetInstance");
        served.is_some_and(|span| trace.ancestors(span).any(|above| above.name == "lookup"))
    };
    jaeger
        .wait_for_trace("go-lookup", &[], go_span_is_the_parent)
        .await?;
    let calls = provider.metrics().await?;
    assert_eq!(
        calls.sum("bulkhead_grpc_requests_total", &[("client", "go-lookup")]),
        1.0
    );
    Ok(())
}

#[tokio::test]
async fn each_failure_is_one_line_that_names_its_cause() -> Result<()> {
    let (ec2, ca, other_ca) = (
        Ec2::start()?,
        Authority::new("ca")?,
        Authority::new("other")?,
    );
    let id = ec2.launch().id;
    let server = ca.server()?;
    let provider = Launch::provider(&ec2)
        .args(["--tls-listen={tcp}", "--reader=reader"])
        .arg(format!("--tls-cert={}", server.cert.display()))
        .arg(format!("--tls-key={}", server.key.display()))
        .arg(format!("--tls-client-ca={}", ca.cert().display()))
        .start()
        .await?;
    let lookup = example("lookup").await?;
    let over_socket = |id: &str| {
        lookup
            .clone()
            .arg(format!("--provider-endpoint={}", provider.endpoint()))
            .arg(id)
            .run()
    };
    let over_tls = |trusted: &Authority, shown: Credentials| {
        lookup
            .clone()
            .arg(format!(
                "--provider-endpoint=https://{}",
                provider.tcp_address()
            ))
            .arg(format!("--provider-tls-ca={}", trusted.cert().display()))
            .arg(format!("--provider-tls-cert={}", shown.cert.display()))
            .arg(format!("--provider-tls-key={}", shown.key.display()))
            .arg(&id)
            .run()
    };

    assert!(
        over_tls(&ca, ca.client("reader")?)
            .await?
            .success()?
            .contains(&id)
    );
    assert_fails(
        over_tls(&ca, other_ca.client("reader")?).await?,
        1,
        "unknown certificate authority",
    );
    assert_fails(
        over_tls(&ca, ca.expired_client("reader")?).await?,
        1,
        "expired certificate",
    );
    assert_fails(
        over_tls(&ca, ca.client("stranger")?).await?,
        1,
        "PermissionDenied",
    );
    assert_fails(
        over_tls(&other_ca, ca.client("reader")?).await?,
        1,
        "unknown authority",
    );

    assert_fails(over_socket("i-*").await?, 1, "malformed");
    assert_fails(
        over_socket("i-00000000000000001").await?,
        3,
        "no such instance",
    );
    ec2.inject(Fault::error(403, "UnauthorizedOperation", "not allowed"));
    assert_fails(
        over_socket("i-00000000000000002").await?,
        1,
        "UnauthorizedOperation",
    );
    provider.kill();
    assert_fails(
        over_socket(&id).await?,
        1,
        "provider.sock: connect: connection refused",
    );
    Ok(())
}
