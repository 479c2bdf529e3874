//! The life of the process: stand by, lead, hand over.

use std::{process::ExitCode, time::Duration};

use anyhow::Context as _;
use bulkhead_service_kit::{metrics, shutdown, telemetry};
use clap::Parser;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::{
    api_server::{self, ApiServer, Connector, JSON},
    flags::Flags,
    framework::term::Running,
    gateway::Fence,
    leader::Elector,
    service::Service,
};

/// Short enough for a standby to lead within five seconds of a SIGTERM.
const FINISH_WRITES_WITHIN: Duration = Duration::from_secs(2);
/// How long `--once` waits for a peer.
const PATIENCE: Duration = Duration::from_secs(20);

/// Runs `controller-svc` with the process's arguments, until it is told to stop.
pub async fn main() -> ExitCode {
    run(Flags::parse()).await.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

async fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    flags.check()?;
    let telemetry = telemetry::init("controller-svc", &flags.common)?;
    let stop = shutdown::on_signal()?;
    flags.upstream.log_notices(&flags.controllers);
    let config =
        api_server::load_config(flags.kubeconfig.as_deref(), flags.master.as_ref()).await?;
    let api_server = config.cluster_url.host().map(str::to_owned);
    let (connector, mut registry) = (Connector::to(config), metrics::registry());
    let service = Service::new(flags, &connector, &mut registry)?;
    let (flags, version) = (&service.flags, env!("CARGO_PKG_VERSION"));
    info!(version, api_server, dry_run = flags.dry_run, "starting");
    service.start(&connector, registry).await?;

    let mut code = Ok(ExitCode::SUCCESS);
    if flags.once {
        let report = stop.run_until_cancelled(report_once(&service)).await;
        code = report.context("interrupted").flatten();
    } else if flags.leader.elect && !flags.dry_run {
        let elector = Elector::new(ApiServer::new(&connector, JSON)?, flags.leader.clone());
        lead_when_elected(&service, elector, &stop).await;
    } else if let Some(running) = stop.run_until_cancelled(start_unelected(&service)).await {
        stop.cancelled().await;
        running.finish(FINISH_WRITES_WITHIN).await;
    }
    telemetry.shutdown().await;
    code
}

async fn start_unelected(service: &Service) -> Running {
    service.api_server.until_up().await;
    Running::start(service, Fence::always_open()).await
}

async fn lead_when_elected(service: &Service, mut elector: Elector, stop: &CancellationToken) {
    let (api_server, provider) = (&service.api_server, &service.provider_connection);
    let grace = service.flags.leader.provider_grace;
    while let Some(fence) = stop
        .run_until_cancelled(elector.acquire(api_server, provider))
        .await
    {
        let lead = async {
            let running = Running::start(service, fence.clone()).await;
            let deserted = stop.run_until_cancelled(provider.until_down_for(grace));
            if deserted.await.is_some() {
                warn!("handing the Lease on: no provider for {grace:?}");
            }
            running.finish(FINISH_WRITES_WITHIN).await;
        };
        let lost = tokio::select! {
            () = lead => None,
            why = elector.hold(&fence) => Some(why),
        };
        fence.close();
        match lost {
            Some(why) => warn!("lost the Lease, standing by: {why}"),
            None => elector.release().await,
        }
    }
}

/// Prints what one look at every Node would change.
async fn report_once(service: &Service) -> anyhow::Result<ExitCode> {
    let look = async {
        let running = start_unelected(service).await;
        running.settled().await
    };
    let unanswered = tokio::select! {
        unanswered = look => unanswered,
        () = service.api_server.until_down_for(PATIENCE) => anyhow::bail!("cannot use the API server"),
        () = service.provider_connection.until_down_for(PATIENCE) => anyhow::bail!("cannot use the provider"),
    };
    let report = service.report.as_ref().context("--once needs --dry-run")?;
    let summary = report.summary(service.nodes.all().len(), unanswered);
    serde_json::to_writer_pretty(std::io::stdout().lock(), &summary)?;
    println!();
    Ok(summary.exit_code().into())
}
