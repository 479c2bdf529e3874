//! Unreachable is a state, not an error flood.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bulkhead_lab::{
    Authority, Lab, Launch, NodeExt, Proxy, ProxyMode, Service, TestNode, eventually, stays,
};

use super::{kubeconfig_via, register};

const UP: &str = "bulkhead_connection_up";

/// A controller with a network of its own to each peer. It has its own Nodes and Lease too.
struct CutOff {
    pool: String,
    mode: ProxyMode,
    proxies: [Proxy; 2],
    controller: Service,
}

impl CutOff {
    async fn start(lab: &Lab, provider: &Service, mode: ProxyMode, grace: &str) -> Result<Self> {
        let api_server = Proxy::to(lab.cluster.address()).await?;
        let provider = Proxy::to_socket(provider.socket()).await?;
        api_server.set(mode).await?;
        provider.set(mode).await?;
        let pool = format!("{mode:?}-{grace}").to_lowercase();
        let launch = Launch::controller_at(&lab.cluster, &format!("http://{}", provider.address()))
            .arg(kubeconfig_via(
                lab.cluster.controller(),
                api_server.address(),
            )?)
            .arg("--leader-elect")
            .arg(format!("--leader-elect-resource-name={pool}"))
            .arg(format!("--node-selector=pool={pool}"))
            .arg(format!("--unreachable-grace={grace}"));
        Ok(Self {
            pool,
            mode,
            proxies: [api_server, provider],
            controller: launch.start().await?,
        })
    }

    /// Returns how long a Node took to join once it was over.
    async fn outage(&self, lab: &Lab, seconds: u64) -> Result<Duration> {
        let end = Instant::now() + Duration::from_secs(seconds);
        for proxy in &self.proxies {
            proxy.set(self.mode).await?;
        }
        self.controller.wait_for_metric(UP, &[], 0.0).await?;
        let name = register(lab, |node| node.label("pool", &self.pool)).await?;
        stays(
            end.saturating_duration_since(Instant::now()),
            "alive but not ready",
            async || {
                ensure!(self.controller.admin("/healthz").await?.0 == 200);
                ensure!(self.controller.admin("/readyz").await?.0 == 503);
                Ok(())
            },
        )
        .await?;
        assert!(lab.cluster.node(&name).await?.is_uninitialized());

        for proxy in &self.proxies {
            proxy.set(ProxyMode::Pass).await?;
        }
        let over = Instant::now();
        lab.cluster.wait_joined(&name).await?;
        let joined_after = over.elapsed();
        self.controller.wait_until_ready().await?;
        self.controller.wait_for_log(&name).await?;
        self.controller.wait_for_metric(UP, &[], 2.0).await?;
        // No time went on a connection from before the outage.
        let metrics = self.controller.metrics().await?;
        assert_eq!(
            metrics.sum("bulkhead_writes_total", &[("result", "error")]),
            0.0
        );
        Ok(joined_after)
    }
}

#[tokio::test]
async fn outages_at_the_start_and_in_mid_run_are_ridden_out_quietly() -> Result<()> {
    let lab = Lab::start().await?;
    let provider = lab.provider().start().await?;
    let ride_out = async |mode| -> Result<()> {
        let cut_off = CutOff::start(&lab, &provider, mode, "5m").await?;
        let mut lines_before = 0;
        for seconds in [25, 20] {
            let joined_after = cut_off.outage(&lab, seconds).await?;
            let log = cut_off.controller.log();
            let lines = log.lines().count() - lines_before;
            println!("{mode:?} for {seconds} s: {lines} lines, joined after {joined_after:?}");
            assert!(lines <= 20 && !log.contains("ERROR"), "{log}");
            lines_before += lines;
        }
        Ok(())
    };
    let impatient = async {
        let cut_off = CutOff::start(&lab, &provider, ProxyMode::Refuse, "0").await?;
        for peer in ["API server", "provider"] {
            let line = format!("the {peer} is unreachable");
            assert!(
                cut_off
                    .controller
                    .wait_for_log(&line)
                    .await?
                    .contains("ERROR")
            );
        }
        Ok(())
    };
    tokio::try_join!(
        ride_out(ProxyMode::Refuse),
        ride_out(ProxyMode::Hang),
        ride_out(ProxyMode::Blackhole),
        impatient,
        bad_credentials_are_errors_at_once(&lab, &provider),
    )?;
    Ok(())
}

async fn bad_credentials_are_errors_at_once(lab: &Lab, provider: &Service) -> Result<()> {
    let good = lab.cluster.controller();
    let kubeconfig = std::fs::read_to_string(good.kubeconfig())?;
    let powerless = lab.cluster.service_account("default", "powerless").await?;
    let stranger = Authority::new("stranger")?;
    let other_ca = kubeconfig.replace(
        &*good.ca.to_string_lossy(),
        &stranger.cert().to_string_lossy(),
    );
    for (kubeconfig, cause) in [
        (kubeconfig.replace(&good.token, "wrong"), "401"),
        (
            kubeconfig.replace(&good.token, &powerless.token),
            "cannot list",
        ),
        (other_ca, "certificate"),
    ] {
        let launch = lab.controller(provider).file("kubeconfig", kubeconfig);
        let controller = launch.arg("--kubeconfig={dir}/kubeconfig").start().await?;
        let line = controller.wait_for_log("ERROR").await?;
        assert!(
            line.split("cause=").nth(1).unwrap().contains(cause),
            "{line}"
        );
        assert_eq!(controller.admin("/readyz").await?.0, 503);
    }
    Ok(())
}

#[tokio::test]
async fn an_expired_watch_is_rebuilt_and_what_it_missed_is_found() -> Result<()> {
    let lab = Lab::start().await?;
    let provider = lab.provider().start().await?;
    let network = Proxy::to(lab.cluster.address()).await?;
    let via = kubeconfig_via(lab.cluster.controller(), network.address())?;
    let controller = lab.controller(&provider).arg(via).start().await?;
    lab.cluster.create(TestNode::named("missed")).await?;
    let unclaimed = [("class", "unclaimed")];
    controller
        .wait_for_metric("bulkhead_nodes", &unclaimed, 1.0)
        .await?;

    // A restarted API server has forgotten what happened before.
    network.set(ProxyMode::Blackhole).await?;
    lab.cluster.delete("missed").await?;
    let name = register(&lab, |node| node).await?;
    lab.cluster.restart().await?;
    network.set(ProxyMode::Pass).await?;

    lab.cluster.wait_joined(&name).await?;
    controller
        .wait_for_metric("bulkhead_nodes", &unclaimed, 0.0)
        .await?;
    eventually("the expiry to be counted", async || {
        let restarts = "bulkhead_node_watch_restarts_total";
        ensure!(
            controller
                .metrics()
                .await?
                .sum(restarts, &[("reason", "expired")])
                >= 1.0
        );
        Ok(())
    })
    .await?;
    assert!(
        controller.log_lines("ERROR").is_empty(),
        "{}",
        controller.log()
    );
    Ok(())
}
