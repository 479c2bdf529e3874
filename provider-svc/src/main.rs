//! Serves a cloud's instances and routes over gRPC, within a budget.

mod clouds;
mod flags;
mod pool;
mod scopes;

use std::{io::Write, process::ExitCode};

use bulkhead_provider_core::server::{Listener, Server};
use bulkhead_service_kit::{admin, metrics, shutdown, telemetry};
use clap::Parser;
use tokio::task::JoinSet;

use crate::{flags::Flags, scopes::Planned};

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
    let mut registry = metrics::registry();
    // The provider cannot do without any of these, so the first to end ends the process.
    let mut core_tasks = JoinSet::new();
    let planned = scopes::plan(&flags, &mut registry, &mut core_tasks)?;
    let tls = flags.tls.load()?;
    if flags.check_config {
        return print_config(&flags, &planned);
    }
    let starting = scopes::start(planned, &flags, &mut registry, &mut core_tasks);
    let Some(scopes) = stop.run_until_cancelled(starting).await.transpose()? else {
        return Ok(());
    };
    let server = Server::new(scopes, flags.inbound_limits(), &mut registry);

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

fn print_config(flags: &Flags, planned: &[Planned]) -> anyhow::Result<()> {
    let first = &planned[0];
    let (settings, budget) = (&first.settings, &first.budget);
    let mut out = std::io::stdout().lock();
    writeln!(out, "{}", settings.to_string().trim_end())?;
    for scope in flags.cloud.further_scopes()? {
        writeln!(out, "{scope}")?;
    }
    writeln!(out, "{flags}")?;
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
    (first.pool.as_ref()).map_or(Ok(()), |pool| pool.print(budget))?;
    for Planned { name, pool, .. } in &planned[1..] {
        if let Some(pool) = pool {
            writeln!(out, "pool name in scope {name}: {}", pool.name())?;
        }
    }
    Ok(())
}
