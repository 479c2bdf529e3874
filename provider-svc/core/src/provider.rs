//! One scope's cloud with its budget and inventory: what the duties work on.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use bulkhead_proto::NamingRules;
use prometheus_client::registry::Registry;
use tokio::task::JoinSet;

use crate::{authority::Terms, budget::Budget, cloud::Cloud, inventory::Inventory};

#[derive(Clone)]
pub struct Provider {
    pub(crate) cloud: Arc<dyn Cloud>,
    pub(crate) budget: Arc<Budget>,
    pub(crate) inventory: Inventory,
    pub(crate) naming: NamingRules,
    pub(crate) terms: Arc<Terms>,
}

impl Provider {
    pub fn start(
        cloud: Arc<dyn Cloud>,
        budget: Arc<Budget>,
        refresh_interval: Duration,
        registry: &mut Registry,
        tasks: &mut JoinSet<()>,
    ) -> anyhow::Result<Self> {
        let naming = NamingRules::new(&cloud.profile().naming)
            .context("the cloud's naming patterns do not compile")?;
        let inventory = Inventory::start(
            cloud.clone(),
            budget.clone(),
            naming.clone(),
            refresh_interval,
            registry,
            tasks,
        );
        tasks.spawn(budget.clone().notice_recoveries());
        Ok(Self {
            cloud,
            budget,
            inventory,
            naming,
            terms: Arc::new(Terms::new()),
        })
    }
}
