//! Runs the services, and starts each again after it has exited, as a kubelet would.

use std::{io, num::NonZeroU32, sync::Arc, time::Duration};

use bulkhead_client::Client;
use bulkhead_decisions::flags::Flags;
use bulkhead_provider_core::{
    Provider,
    budget::{Budget, BudgetSettings},
    server::{InboundLimits, Listener, Server},
};
use bulkhead_soak::checker::TAGGING_TAG;
use controller_svc::{Connector, Peers};
use prometheus_client::registry::Registry;
use tokio::{io::DuplexStream, sync::mpsc, task::JoinSet, time::sleep};

use crate::{
    api_server::ApiServer,
    clock,
    cloud_api::CloudApi,
    pipe,
    process::Process,
    random::{millis, seconds},
    world::World,
};

const REFRESH_INTERVAL: Duration = Duration::from_secs(15);

pub(crate) fn start(world: &Arc<World>) {
    let names = [
        ("controller-a", "provider-a"),
        ("controller-b", "provider-b"),
    ];
    for (replica, (controller, provider)) in names.into_iter().enumerate() {
        tokio::spawn(keep_running(world.clone(), replica, provider, run_provider));
        tokio::spawn(keep_running(
            world.clone(),
            replica,
            controller,
            run_controller,
        ));
    }
}

async fn keep_running<F: Future<Output = anyhow::Result<()>>>(
    world: Arc<World>,
    replica: usize,
    name: &'static str,
    run: fn(Arc<World>, usize, Arc<Process>) -> F,
) {
    sleep(millis(0, 500)).await;
    loop {
        let process = Process::new(name);
        world.state().note(format_args!("{name} starts"));
        let life = run(world.clone(), replica, process.clone());
        let exit = process.dead.run_until_cancelled(life).await;
        process.dead.cancel();
        world.step(|state| match exit {
            Some(Err(error)) => state.checker.crashed(name, &format!("{error:#}")),
            Some(Ok(())) if !process.stop.is_cancelled() => {
                state.checker.crashed(name, "it exited")
            }
            _ => state.note(format_args!("{name} has ended")),
        });
        sleep(seconds(2, 12)).await;
    }
}

async fn run_controller(
    world: Arc<World>,
    replica: usize,
    process: Arc<Process>,
) -> anyhow::Result<()> {
    world.state().replicas[replica].controller = process.clone();
    let flags = Flags::from_arguments([
        "--controllers=*,node-ipam,node-labels,node-termination,tagging,service",
        "--service-check-period=40s",
        "--cluster-cidr=2001:db8::/48",
        &format!("--tags={TAGGING_TAG}=true"),
        &format!("--missing-instance-grace={:?}", world.settings.grace),
        &format!(
            "--leader-elect-renew-deadline={:?}",
            world.settings.renew_deadline
        ),
    ])?;
    anyhow::ensure!(flags.common.admin_listen.is_none(), "it would open a port");
    let api_server = ApiServer {
        world: world.clone(),
        replica,
        process: process.clone(),
    };
    let stop = process.stop.clone();
    let connect = move || connect(world.clone(), replica, process.clone());
    let peers = Peers {
        api_server: Connector::new(move |_| Ok(api_server.client())),
        provider: Client::with_connector("its provider", connect, "controller-svc")?,
        clock: clock::timestamp,
    };
    controller_svc::serve(flags, peers, stop).await.map(drop)
}

/// Another client of a replica's provider.
pub(crate) fn client(world: &Arc<World>, replica: usize) -> Client {
    let (world, process) = (world.clone(), Process::new("client"));
    let connect = move || connect(world.clone(), replica, process.clone());
    Client::with_connector("a provider", connect, "client").expect("a plain name")
}

async fn connect(
    world: Arc<World>,
    replica: usize,
    controller: Arc<Process>,
) -> io::Result<DuplexStream> {
    controller.awake().await;
    let state = world.state();
    let replica = &state.replicas[replica];
    let listener = replica.listener.as_ref().filter(|it| !it.is_closed());
    let listener = listener.ok_or(io::ErrorKind::ConnectionRefused)?;
    let [client, server] = pipe::open(controller, replica.provider.clone());
    listener.send(server).map_err(io::Error::other)?;
    Ok(client)
}

async fn run_provider(
    world: Arc<World>,
    replica: usize,
    process: Arc<Process>,
) -> anyhow::Result<()> {
    let (listener, streams) = mpsc::unbounded_channel();
    world.step(|state| {
        state
            .checker
            .provider_started(process.name, clock::elapsed());
        state.replicas[replica].provider = process.clone();
        state.replicas[replica].listener = Some(listener);
    });
    let (mut registry, mut tasks) = (Registry::default(), JoinSet::new());
    let defaults = BudgetSettings::default();
    let shares = BudgetSettings {
        replicas: world.settings.replicas,
        read_share: defaults.read_share * world.settings.share,
        write_share: defaults.write_share * world.settings.share,
        ..defaults
    };
    let budget = Budget::new(shares, &[], &mut registry);
    let cloud = Arc::new(CloudApi::new(world, process.clone()));
    let provider = Provider::start(cloud, budget, REFRESH_INTERVAL, &mut registry, &mut tasks)?;
    let plenty = NonZeroU32::new(1024).expect("not zero");
    let limits = InboundLimits {
        rate: plenty,
        burst: plenty,
        connections: plenty,
        memory: 144 << 20,
    };
    let server = Server::new(provider, limits, &mut registry).with_clock(clock::system_time);
    tokio::select! {
        biased;
        Some(died) = tasks.join_next() => anyhow::bail!("a core task ended: {died:?}"),
        served = server.serve(vec![Listener::in_memory(streams)], process.stop.clone()) => served,
    }
}
