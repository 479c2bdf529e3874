//! The life of the process: stand by, lead, hand over.

mod census;
mod dry_run;
#[cfg(test)]
mod fake_cluster;
mod foreign;
mod service;
mod term;
#[cfg(test)]
mod tests;

use std::{process::ExitCode, sync::Arc};

use anyhow::Context as _;
use bulkhead_client::Client;
use bulkhead_decisions::flags::Flags;
use bulkhead_service_kit::{shutdown, telemetry};
use clap::Parser;
use k8s_openapi::jiff::Timestamp;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

pub use self::service::Peers;
use self::{
    dry_run::report_once,
    service::{Service, shown_url},
    term::Term,
};
use crate::cluster::{ApiServer, Authority, Connector, Elector, Fence, Retries, load_config};

/// Runs `controller-svc` with the process's arguments, until it is told to stop.
pub async fn main() -> ExitCode {
    run(Flags::parse()).await.unwrap_or_else(|error| {
        telemetry::print_final_error(error);
        ExitCode::FAILURE
    })
}

async fn run(mut flags: Flags) -> anyhow::Result<ExitCode> {
    flags.check()?;
    let telemetry = telemetry::init("controller-svc", &flags.common)?;
    let served = async {
        let stop = shutdown::on_signal()?;
        flags.upstream.log_notices(&flags.controllers);
        let config = load_config(flags.kubeconfig.as_deref(), flags.master.as_ref()).await?;
        // Wherever it came from, so that messages can name it.
        flags.master = Some(config.cluster_url.clone());
        let (version, api_server) = (env!("CARGO_PKG_VERSION"), shown_url(&config.cluster_url));
        info!(version, api_server, dry_run = flags.dry_run, "starting");
        let peers = Peers {
            api_server: Connector::to(config),
            provider: Client::new(&flags.provider, "controller-svc")?,
            clock: Timestamp::now,
        };
        serve(flags, peers, stop).await
    };
    let code = served.await;
    telemetry.shutdown().await;
    code
}

/// Runs the controller until `stop`. A core task that dies ends it with an error, so that no Lease
/// is ever renewed over a view that has frozen.
pub async fn serve(
    flags: Flags,
    peers: Peers,
    stop: CancellationToken,
) -> anyhow::Result<ExitCode> {
    let (service, mut tasks) = Service::start(flags, peers).await?;
    let flags = &service.flags;
    let work = async {
        if flags.leader.elect && !flags.dry_run {
            return lead_when_elected(&service, &stop)
                .await
                .map(|()| ExitCode::SUCCESS);
        }
        let authority = Arc::new(Authority::new(
            Fence::always_open(),
            service.peers.provider.clone(),
        ));
        if flags.once {
            let report = stop
                .run_until_cancelled(report_once(&service, &authority))
                .await;
            return report.context("interrupted").flatten();
        }
        lead(&service, &authority, stop.cancelled())
            .await
            .map(|()| ExitCode::SUCCESS)
    };
    tokio::select! {
        biased;
        died = shutdown::first_death(&mut tasks) => Err(died),
        code = work => code,
    }
}

async fn lead_when_elected(service: &Service, stop: &CancellationToken) -> anyhow::Result<()> {
    let (api_server, provider) = (&service.api_server, &service.provider);
    let leases = ApiServer::new(&service.peers.api_server, Retries::Off)?;
    let mut elector = Elector::new(leases, service.flags.leader.clone());
    while let Some(fence) = stop
        .run_until_cancelled(elector.acquire(api_server, provider))
        .await
    {
        // What a standby saw may be long out of date.
        service.nodes.list_again();
        let authority = Arc::new(Authority::new(
            fence.clone(),
            service.peers.provider.clone(),
        ));
        let grace = service.flags.leader.provider_grace;
        let time_to_go = async {
            if stop
                .run_until_cancelled(provider.until_down_for(grace))
                .await
                .is_some()
            {
                warn!("handing the Lease on: no provider for {grace:?}");
            }
        };
        let is_first = elector.is_first_leader();
        let lost = tokio::select! {
            biased;
            why = elector.hold(&fence) => Some(why),
            never = authority.keep_borrowing(is_first) => match never {},
            led = lead(service, &authority, time_to_go) => led.map(|()| None)?,
        };
        match (lost, authority.end().await) {
            (Some(why), _) => warn!("lost the Lease, standing by: {why}"),
            (None, true) => elector.release().await,
            (None, false) => {
                warn!("leaving the Lease to expire, since a provider may still be writing")
            }
        }
    }
    Ok(())
}

/// Runs the controllers until `time_to_go`, and starts them anew whenever the provider's identity
/// changes, since that decides which of them can run.
async fn lead(
    service: &Service,
    authority: &Arc<Authority>,
    time_to_go: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let mut time_to_go = std::pin::pin!(time_to_go);
    loop {
        let mut term = tokio::select! {
            biased;
            () = &mut time_to_go => return Ok(()),
            term = Term::start(service, authority) => term,
        };
        let is_over = tokio::select! {
            biased;
            () = &mut time_to_go => true,
            outlived = term.until_outlived() => outlived.map(|()| false)?,
        };
        term.finish().await;
        if is_over {
            return Ok(());
        }
    }
}
