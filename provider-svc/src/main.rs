//! Serves a cloud's instances and routes over gRPC, within a budget.

mod clouds;
mod flags;
mod pool;

use std::{io::Write, process::ExitCode};

use bulkhead_provider_core::{
    Provider,
    budget::{Budget, Caller},
    server::{Listener, Server},
};
use bulkhead_service_kit::{admin, metrics, shutdown, telemetry};
use clap::Parser;
use tokio::task::JoinSet;

use crate::{clouds::CloudSettings, flags::Flags};

// A page of a listing takes about 10 MiB to parse, and the allocator keeps that for each thread
// that has ever parsed one. One thread serves tens of thousands of calls a second.
#[tokio::main(worker_threads = 1)]
async fn main() -> ExitCode {
    let flags = Flags::parse();
    let outcome = match telemetry::init("provider-svc", &flags.common) {
        Ok(telemetry) => {
            let outcome = run(flags).await;
            telemetry.shutdown().await;
            outcome
        }
        Err(error) => Err(error),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            telemetry::print_final_error(error);
            ExitCode::FAILURE
        }
    }
}

async fn run(flags: Flags) -> anyhow::Result<()> {
    let stop = shutdown::on_signal()?;
    let settings = flags.cloud.load()?;
    for warning in settings.warnings() {
        tracing::warn!("{warning}");
    }
    let (shares, budget_file) = flags.budget.load(settings.actions())?;
    let pool = flags.pool.load()?;
    let tls = flags.tls.load()?;
    let mut registry = metrics::registry();
    let budget = Budget::new(shares, settings.actions(), &mut registry);
    if let Some(excess) = pool.as_ref().and_then(|_| budget.pool_excess()) {
        tracing::warn!("{excess}. Lower --pool-share, --read-share or --write-share");
    }
    if flags.check_config {
        print_config(&flags, &settings, &budget)?;
        return pool.map_or(Ok(()), |pool| pool.print(&budget));
    }
    // The provider cannot do without any of these, so the first to end ends the process.
    let mut core_tasks = JoinSet::new();
    if let Some(file) = budget_file {
        core_tasks.spawn(file.follow(budget.clone()));
    }

    let ticket = budget.ticket(Caller::background());
    let Some(cloud) = stop
        .run_until_cancelled(settings.connect(&ticket))
        .await
        .transpose()?
    else {
        return Ok(());
    };
    let profile = cloud.profile();
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        cloud = profile.cloud,
        region = profile.region,
        cluster = profile.cluster_id,
        network = profile.network_id,
        "starting"
    );
    if let Some(pool) = pool {
        core_tasks.spawn(pool.join(budget.clone(), cloud.clone()));
    }
    let provider = Provider::start(
        cloud,
        budget,
        flags.refresh_interval,
        &mut registry,
        &mut core_tasks,
    )?;
    let server = Server::new(provider, flags.inbound_limits(), &mut registry);

    let mut listeners = Vec::new();
    for address in &flags.listen {
        listeners.push(Listener::bind(address, flags.socket_mode).await?);
    }
    if let Some((address, tls, access)) = tls {
        listeners.push(Listener::bind_tls(address, tls, access).await?);
    }
    // Readiness leaves the cloud out: in its outage the provider still has answers to give.
    let readiness = admin::Readiness::default();
    let serving = readiness.check("grpc");
    serving.ready();
    if let Some(address) = flags.common.admin_listen {
        let admin = admin::spawn(address, registry, readiness).await?;
        core_tasks.spawn(async { drop(admin.await) });
    }
    let stopping = async {
        stop.cancelled().await;
        serving.not_ready("stopping");
    };
    tokio::select! {
        (served, ()) = async { tokio::join!(server.serve(listeners, stop.clone()), stopping) } => served,
        death = shutdown::first_death(&mut core_tasks) => Err(death),
    }
}

fn print_config(flags: &Flags, settings: &CloudSettings, budget: &Budget) -> anyhow::Result<()> {
    let mut out = std::io::stdout().lock();
    writeln!(out, "{}\n{flags}", settings.to_string().trim_end())?;
    for bucket in budget.status() {
        let (action, rate, burst) = (bucket.action, bucket.configured_rate, bucket.burst);
        writeln!(
            out,
            "budget of {action}: {rate:.2} a second, {burst:.0} at once"
        )?;
    }
    if budget.lends() {
        for (action, burst, rate) in budget.when_borrowing() {
            writeln!(
                out,
                "for the leader, of {action}: {rate:.2} a second, {burst:.0} at once"
            )?;
        }
    }
    Ok(())
}
