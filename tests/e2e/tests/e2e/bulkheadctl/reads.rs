use anyhow::Result;
use bulkhead_ec2_sim::{Ec2, Fault, State};
use bulkhead_lab::{Authority, Credentials, Jaeger, Launch, eventually, until};
use serde_json::{Value, json};

use super::{assert_one_line_error, ctl, json};

const NO_SUCH_ID: &str = "i-0fffffffffffffff0";

#[tokio::test]
async fn get_keeps_found_absent_and_unknown_apart() -> Result<()> {
    let ec2 = Ec2::start()?;
    let instance = ec2.launch();
    let (id, name) = (&instance.id, &instance.private_dns_name);
    let provider = Launch::provider(&ec2).start().await?;

    let targets = format!("get {id} {} {name} {NO_SUCH_ID}", instance.provider_id());
    let (code, answers) = json(ctl(&provider, &targets)).await?;
    assert_eq!(code, 3);
    for index in 0..3 {
        assert_eq!(answers["results"][index]["instance"]["id"], *id);
    }
    assert_eq!(answers["results"][3]["answer"], "absent");
    let table = ctl(&provider, &format!("get {name}"))
        .run()
        .await?
        .success()?;
    let row = Vec::from_iter(table.lines().last().unwrap().split_whitespace());
    let ip = instance.private_ip().unwrap().to_string();
    assert_eq!(row, [id, "running", "m5.large", &instance.zone, &ip, name]);

    for (target, code, cause) in [
        (NO_SUCH_ID, 3, "absent"),
        ("aws:///us-west-2a/oops", 2, "malformed"),
        ("gce://project/zone/vm", 2, "another cloud"),
        ("i-oops", 3, "as an ID it is malformed"),
    ] {
        let output = ctl(&provider, &format!("get {target}")).run().await?;
        assert_one_line_error(&output, code, cause);
    }

    ec2.inject(Fault::error(403, "UnauthorizedOperation", "not today"));
    let afresh = format!("get --max-age=0 {id}");
    assert_one_line_error(&ctl(&provider, &afresh).run().await?, 1, "not today");
    let (code, answers) = json(ctl(&provider, &afresh).arg("--allow-stale")).await?;
    assert_eq!((code, &answers["results"][0]["stale"]), (0, &json!(true)));
    Ok(())
}

#[tokio::test]
async fn list_joins_pages_and_status_shows_what_it_cost() -> Result<()> {
    let ec2 = Ec2::start()?;
    ec2.launch_many(520);
    let provider = Launch::provider(&ec2).start().await?;

    let (code, listing) = json(ctl(&provider, "list")).await?;
    assert_eq!(
        (code, listing["instances"].as_array().unwrap().len()),
        (0, 520)
    );
    let table = ctl(&provider, "list").run().await?.success()?;
    assert_eq!(table.lines().count(), 521);

    let (_, status) = json(ctl(&provider, "status")).await?;
    assert_eq!(status["instances"], 520);
    assert_eq!(status["clients"][0]["clientId"], "bulkheadctl");
    assert!(status["listingAgeSeconds"].is_number());
    let from_variable =
        Launch::bare("bulkheadctl").env("BULKHEAD_PROVIDER_ENDPOINT", provider.endpoint());
    let text = from_variable.arg("status").run().await?.success()?;
    let budget = text
        .lines()
        .find(|line| line.starts_with("DescribeInstances "));
    let budget = Vec::from_iter(budget.unwrap().split_whitespace());
    assert_eq!(budget[2..], ["25", "5", "5", "0", "no", "no"], "{text}");
    Ok(())
}

#[tokio::test]
async fn watch_prints_changes_and_outlives_the_provider() -> Result<()> {
    let ec2 = Ec2::start()?;
    let (first, second) = (ec2.launch().id, ec2.launch().id);
    let provider = Launch::provider(&ec2).arg("--refresh-interval=200ms");
    let provider = provider.start().await?;
    let watch = ctl(&provider, "watch -o json").spawn()?;
    let seen = async |event: &str, id: &str| {
        let matches = |line: Value| line["event"] == event && line["instance"]["id"] == id;
        let lines = || {
            watch
                .stdout()
                .lines()
                .flat_map(serde_json::from_str)
                .any(matches)
        };
        until(&format!("{event} {id}"), lines).await
    };

    seen("added", &second).await?;
    ec2.set_state(&first, State::Stopped);
    seen("changed", &first).await?;
    provider.kill();
    watch.wait_for_log("reconnecting").await?;
    ec2.purge(&second);
    provider.restart().await?;
    seen("removed", &second).await?;
    assert_eq!(watch.stdout().matches(r#""added""#).count(), 2);
    Ok(())
}

#[tokio::test]
async fn an_idle_watch_notices_a_frozen_provider_and_moves_to_another() -> Result<()> {
    let ec2 = Ec2::start()?;
    let first = Launch::provider(&ec2).start().await?;
    let second = Launch::provider(&ec2).start().await?;
    let spare = format!("--provider-endpoint={}", second.endpoint());
    let watch = ctl(&first, "watch").also(spare).spawn()?;
    until("a snapshot", || watch.stdout().contains("synced")).await?;

    first.freeze()?;
    let id = ec2.launch().id;
    let warning = watch.wait_for_log("reconnecting").await?;
    assert!(warning.contains(&format!(
        "cannot reach the provider at {}",
        first.endpoint()
    )));
    until("the other provider's snapshot", || {
        watch.stdout().contains(&id)
    })
    .await
}

#[tokio::test]
async fn connection_faults_are_one_line_that_names_the_cause() -> Result<()> {
    let ec2 = Ec2::start()?;
    let (ca, other) = (Authority::new("ca")?, Authority::new("other")?);
    let serving = ca.server()?;
    let provider = Launch::provider(&ec2).args([
        "--tls-listen={tcp}".to_owned(),
        format!("--tls-cert={}", serving.cert.display()),
        format!("--tls-key={}", serving.key.display()),
        format!("--tls-client-ca={}", ca.cert().display()),
        "--reader=reader".to_owned(),
    ]);
    let provider = provider.start().await?;
    let over_tls = |client: Credentials, trusted: &Authority| {
        Launch::bare("bulkheadctl").args([
            "--provider-endpoint=unix:{dir}/down".to_owned(),
            format!("--provider-endpoint=https://{}", provider.tcp_address()),
            format!("--provider-tls-cert={}", client.cert.display()),
            format!("--provider-tls-key={}", client.key.display()),
            format!("--provider-tls-ca={}", trusted.cert().display()),
            "status".to_owned(),
        ])
    };

    let (code, status) = json(over_tls(ca.client("reader")?, &ca)).await?;
    assert_eq!((code, &status["access"]), (0, &json!("reader")));
    for (client, trusted, code, cause) in [
        (
            other.client("reader")?,
            &ca,
            4,
            "our certificate: it is from an unknown CA",
        ),
        (ca.expired_client("reader")?, &ca, 4, "expired"),
        (
            ca.client("reader")?,
            &other,
            4,
            "server's certificate is from an unknown CA",
        ),
        (ca.client("stranger")?, &ca, 1, "stranger"),
    ] {
        assert_one_line_error(&over_tls(client, trusted).run().await?, code, cause);
    }
    let misnamed = over_tls(ca.client("reader")?, &ca).arg("--provider-tls-server-name=elsewhere");
    assert_one_line_error(&misnamed.run().await?, 4, "elsewhere");
    let in_the_clear = format!("--provider-endpoint=http://{}", provider.tcp_address());
    let in_the_clear = Launch::bare("bulkheadctl").args(["status", &in_the_clear]);
    assert_one_line_error(&in_the_clear.run().await?, 4, "https");

    provider.terminate().await?;
    for command in ["get x", "list", "watch", "routes", "status", "terminate x"] {
        let output = ctl(&provider, command).run().await?;
        assert_one_line_error(&output, 4, "cannot reach the provider at unix:");
    }
    Ok(())
}

#[tokio::test]
async fn a_scripts_trace_reaches_the_provider_over_either_protocol() -> Result<()> {
    const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
    let (ec2, jaeger) = (Ec2::start()?, Jaeger::start().await?);
    let provider = Launch::provider(&ec2).traced(&jaeger).start().await?;
    let command = ctl(&provider, "list")
        .env("TRACEPARENT", format!("00-{TRACE}-b7ad6b7169203331-01"))
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", jaeger.otlp_http_url())
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf");
    // The exit waits only a second for the collector, which a loaded machine may miss.
    eventually("both ends in one trace", async || {
        command.clone().run().await?.success()?;
        let trace = jaeger.trace(TRACE).await?;
        let callers = trace
            .spans
            .iter()
            .filter(|span| span.service == "provider-svc");
        let mut callers = callers.filter_map(|span| trace.parent(span));
        anyhow::ensure!(
            callers.any(|it| it.service == "bulkheadctl"),
            "{}",
            trace.outline()
        );
        Ok(())
    })
    .await?;

    drop(jaeger);
    let output = command.run().await?;
    assert_eq!((output.code, output.stderr.as_str()), (Some(0), ""));
    assert!(provider.terminate().await?.success());
    assert!(!provider.log().contains("WARN") && !provider.log().contains("ERROR"));
    Ok(())
}

#[tokio::test]
async fn completions_need_no_provider() -> Result<()> {
    for shell in ["bash", "zsh", "fish"] {
        let command = Launch::bare("bulkheadctl").args(["completions", shell]);
        let script = command.run().await?.success()?;
        assert!(script.contains("doctor") && script.contains("provider-endpoint"));
    }
    Ok(())
}
