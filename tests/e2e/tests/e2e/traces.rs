//! What a collector receives: the spans' attributes, and the effect of the `OTEL_*` variables.

use anyhow::Result;
use bulkhead_lab::ec2::{Ec2, Fault};
use bulkhead_lab::{Authority, Jaeger, Launch, Service, Span, Trace, eventually, hoard};
use bulkhead_proto::v1::ListInstancesRequest;

use crate::ask::Asker;

const PROVIDER: &str = "provider-svc";
const CLIENT: &str = "bulkheadctl";
const LIST_ROUTES: &str = "bulkhead.v1.RouteService/ListRoutes";

fn list_routes(provider: &Service) -> Launch {
    let endpoint = format!("--provider-endpoint={}", provider.endpoint());
    Launch::bare(CLIENT).args(["routes", &endpoint])
}

/// Repeats the command, whose exit waits only a second for the collector.
async fn trace_of(
    jaeger: &Jaeger,
    command: Launch,
    tags: &[(&str, &str)],
    complete: impl Fn(&Trace) -> bool,
) -> Result<Trace> {
    eventually("the command's trace", async || {
        command.clone().traced(jaeger).run().await?;
        let found = jaeger
            .traces(CLIENT, tags)
            .await?
            .into_iter()
            .find(&complete);
        found.ok_or_else(|| anyhow::anyhow!("none with {tags:?} is complete"))
    })
    .await
}

fn tag<'a>(span: &'a Span, key: &str) -> Option<&'a str> {
    span.tags.get(key).map(String::as_str)
}

#[tokio::test]
async fn both_ends_of_a_call_follow_the_conventions_for_grpc() -> Result<()> {
    let (ec2, jaeger) = (Ec2::start()?, Jaeger::start().await?);
    let provider = Launch::provider(&ec2).arg("--v=6").traced(&jaeger);
    let provider = provider.start().await?;

    for (number, code, client_fails, server_fails) in [
        ("9", "FAILED_PRECONDITION", true, false),
        ("0", "OK", false, false),
        ("14", "UNAVAILABLE", true, true),
    ] {
        match code {
            "OK" => drop(ec2.add_route_table_with(|_| ())),
            "UNAVAILABLE" => ec2.inject(Fault::error(503, "Unavailable", "try later")),
            _ => {}
        }
        let tags = [("rpc.method", LIST_ROUTES), ("rpc.status_code", code)];
        let whole = |trace: &Trace| trace.has(PROVIDER, LIST_ROUTES);
        let trace = trace_of(&jaeger, list_routes(&provider), &tags, whole).await?;
        for (service, fails) in [(CLIENT, client_fails), (PROVIDER, server_fails)] {
            let span = trace.span(service, LIST_ROUTES).unwrap();
            assert_eq!(span.name, LIST_ROUTES);
            for (key, expected) in [
                ("rpc.system", Some("grpc")),
                ("rpc.system.name", Some("grpc")),
                ("rpc.method", Some(LIST_ROUTES)),
                ("rpc.method_original", None),
                ("rpc.grpc.status_code", Some(number)),
                ("rpc.response.status_code", Some(code)),
                ("rpc.status_code", Some(code)),
                ("error.type", fails.then_some(code)),
                ("error", fails.then_some("true")),
            ] {
                assert_eq!(tag(span, key), expected, "{key} of {service} on {code}");
            }
        }
        let client = trace.span(CLIENT, LIST_ROUTES).unwrap();
        assert_eq!(tag(client, "server.address"), provider.socket().to_str());
    }
    let log = provider.log();
    assert!(
        !log.contains("rpc.") && !log.contains("error.type"),
        "{log}"
    );
    Ok(())
}

#[tokio::test]
async fn an_unknown_method_names_no_span() -> Result<()> {
    let (ec2, jaeger) = (Ec2::start()?, Jaeger::start().await?);
    let provider = Launch::provider(&ec2).traced(&jaeger).start().await?;
    let channel = tonic::transport::Endpoint::try_from(provider.endpoint())?;
    let path = format!("/other.Service/{}", "x".repeat(500));
    let refusal = hoard::withhold_last_byte(channel.connect().await?, &path, 1).await;
    assert_eq!(refusal.code(), tonic::Code::Unimplemented);

    let tags = [("rpc.method", "_OTHER"), ("error.type", "UNIMPLEMENTED")];
    let trace = jaeger.wait_for_trace(PROVIDER, &tags, |_| true).await?;
    let span = &trace.spans[0];
    assert_eq!(span.name, "grpc");
    assert_eq!(tag(span, "rpc.method_original"), Some(&path[1..129]));
    Ok(())
}

#[tokio::test]
async fn either_protocol_reaches_a_collector_behind_mutual_tls() -> Result<()> {
    let (ec2, ca) = (Ec2::start()?, Authority::new("collector")?);
    let (jaeger, own) = (Jaeger::start_with_mutual_tls(&ca).await?, ca.client("us")?);
    for (name, protocol, url) in [
        ("over-grpc", "GRPC", jaeger.otlp_grpc_url()),
        ("over-http", "HTTP/protobuf", jaeger.otlp_http_url()),
    ] {
        let launch = Launch::provider(&ec2)
            .traced_to(&url.replace("http:", "https:"))
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
            .env("OTEL_EXPORTER_OTLP_CERTIFICATE", ca.cert())
            .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", &own.cert)
            .env("OTEL_EXPORTER_OTLP_TRACES_CLIENT_KEY", &own.key)
            .env("OTEL_RESOURCE_ATTRIBUTES", "service.name=loses")
            .env("OTEL_SERVICE_NAME", name);
        let provider = Asker::start(launch).await?;
        (provider
            .client
            .list_instances(ListInstancesRequest::default()))
        .await?;
        let served = |trace: &Trace| trace.has(name, "ListInstances");
        jaeger.wait_for_trace(name, &[], served).await?;
        assert!(provider.service.terminate().await?.success());
    }

    let half = Launch::provider(&ec2)
        .traced_to(&jaeger.otlp_grpc_url().replace("http:", "https:"))
        .file("empty.pem", "");
    for (suffix, cause) in [
        ("CERTIFICATE", "empty.pem: is cut short"),
        ("CLIENT_KEY", "go together"),
    ] {
        let name = format!("OTEL_EXPORTER_OTLP_{suffix}");
        let provider = half.clone().env(&name, "{dir}/empty.pem").start().await?;
        provider.wait_for_log(cause).await?;
    }
    Ok(())
}

#[tokio::test]
async fn without_propagators_each_process_has_its_own_trace() -> Result<()> {
    let (ec2, jaeger) = (Ec2::start()?, Jaeger::start().await?);
    for (of_client, of_provider) in [("none", ""), ("", "none")] {
        let name = format!("provider-{of_provider}");
        let provider = Launch::provider(&ec2)
            .traced(&jaeger)
            .env("OTEL_SERVICE_NAME", &name)
            .env("OTEL_PROPAGATORS", of_provider);
        let provider = provider.start().await?;
        let command = list_routes(&provider).env("OTEL_PROPAGATORS", of_client);
        command.traced(&jaeger).run().await?;
        let tags = [("rpc.method", LIST_ROUTES)];
        let trace = jaeger.wait_for_trace(&name, &tags, |_| true).await?;
        assert_eq!(trace.span(&name, LIST_ROUTES).unwrap().parent_id, None);
    }
    Ok(())
}
