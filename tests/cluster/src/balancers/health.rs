//! Health checks, sent from each load balancer's address and reported to the account.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::time::Duration;

use anyhow::{Result, ensure};
use bulkhead_lab::ec2::{Backend, Ec2, Health, HealthCheck};
use reqwest::redirect::Policy;
use tokio::task::AbortHandle;
use tokio::time::{MissedTickBehavior, interval, timeout};

use super::Listener;
use crate::internet::connect;

/// By pool and backend.
#[derive(Default)]
pub(super) struct Probes(BTreeMap<(String, Backend), (Probe, AbortHandle)>);

impl Probes {
    pub(super) fn follow(&mut self, ec2: &Ec2, listeners: &[Listener]) {
        let mut wanted = BTreeMap::new();
        for listener in listeners {
            let forward = &listener.forward;
            for member in forward.members.iter().filter(|member| !member.draining) {
                let probe = Probe {
                    from: listener.address,
                    to: SocketAddrV4::new(member.address, member.health_port),
                    check: forward.health_check.clone(),
                    classic: forward.classic,
                };
                wanted.insert((forward.pool.clone(), member.backend.clone()), probe);
            }
        }
        self.0.retain(|key, (probe, task)| {
            let unchanged = wanted.get(key) == Some(probe);
            if !unchanged {
                task.abort();
            }
            unchanged
        });
        for (key, probe) in wanted {
            self.0.entry(key).or_insert_with_key(|(pool, backend)| {
                let watch = probe
                    .clone()
                    .watch(ec2.clone(), pool.clone(), backend.clone());
                (probe, tokio::spawn(watch).abort_handle())
            });
        }
    }
}

#[derive(Clone, PartialEq)]
struct Probe {
    from: Ipv4Addr,
    to: SocketAddrV4,
    check: HealthCheck,
    classic: bool,
}

impl Probe {
    async fn watch(self, ec2: Ec2, pool: String, backend: Backend) {
        let seconds = |count: u32| Duration::from_secs(count.into());
        let mut ticks = interval(seconds(self.check.interval));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut passes, mut failures) = (0, 0);
        loop {
            ticks.tick().await;
            (passes, failures) = match timeout(seconds(self.check.timeout), self.send()).await {
                Ok(Ok(())) => (passes + 1, 0),
                _ => (0, failures + 1),
            };
            if passes >= self.check.healthy {
                ec2.set_health(&pool, &backend, Health::Healthy);
            } else if failures >= self.check.unhealthy {
                ec2.set_health(&pool, &backend, Health::Unhealthy);
            }
        }
    }

    async fn send(&self) -> Result<()> {
        if !self.check.protocol.starts_with("HTTP") {
            return connect(self.from, self.to).await.map(drop);
        }
        let path = self.check.path.as_deref().unwrap_or("/");
        let client = reqwest::Client::builder()
            .no_proxy()
            .local_address(Some(self.from.into()))
            .redirect(Policy::none())
            // As ELB does.
            .tls_danger_accept_invalid_certs(true);
        let url = format!("{}://{}{path}", self.check.protocol, self.to);
        let status = client.build()?.get(url).send().await?.status().as_u16();
        let highest = if self.classic { 200 } else { 399 };
        ensure!((200..=highest).contains(&status));
        Ok(())
    }
}
