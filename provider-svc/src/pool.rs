//! The budget pool's flags, and joining it.

use std::{io::Write, path::PathBuf, sync::Arc};

use bulkhead_provider_core::{budget::Budget, cloud::Cloud};
use bulkhead_provider_store::{Store, StoreSettings};
use clap::Args;

const LONGEST_NAME: usize = 128;

#[derive(Debug, Args)]
pub struct PoolArgs {
    /// The Valkey or Redis that keeps the account's pool: redis://HOST:PORT, or rediss:// for TLS
    // Checked later, since clap's error would repeat a password in it.
    #[arg(long, value_name = "URL")]
    budget_store: Option<String>,

    /// A file that holds the store's password. This and the next are read for each connection
    #[arg(long, value_name = "PATH", requires = "budget_store")]
    budget_store_password_file: Option<PathBuf>,

    /// The authorities that sign the store's certificate, in PEM, instead of the system's
    #[arg(long, value_name = "PATH", requires = "budget_store")]
    budget_store_ca: Option<PathBuf>,

    /// Names the pool, instead of the account's ID. The region is always added
    #[arg(long, value_name = "NAME", requires = "budget_store", value_parser = name)]
    pool_name: Option<String>,
}

#[derive(Clone)]
pub struct Pool {
    store: StoreSettings,
    name: Option<String>,
}

impl PoolArgs {
    /// Reads and checks the settings, and calls nothing.
    pub fn load(&self) -> anyhow::Result<Option<Pool>> {
        let Some(address) = &self.budget_store else {
            return Ok(None);
        };
        let password_file = self.budget_store_password_file.clone();
        Ok(Some(Pool {
            store: StoreSettings::new(address, password_file, self.budget_store_ca.clone())?,
            name: self.pool_name.clone(),
        }))
    }
}

impl Pool {
    /// `--pool-name` stands for the first scope's account, so another's pool goes by its ID.
    pub fn of_another_account(&self, id: Option<String>) -> Self {
        Self {
            name: id,
            ..self.clone()
        }
    }

    /// Lets `budget` borrow from the pool of `cloud`'s account and region. Never returns.
    pub async fn join(self, budget: Arc<Budget>, cloud: Arc<dyn Cloud>) {
        let profile = cloud.profile();
        // Clusters in different networks may well have the same ID.
        let cluster = format!("{}/{}", profile.cluster_id, profile.network_id);
        let name = || {
            let account = self.name.clone().or_else(|| cloud.account())?;
            Some(format!("{account}/{}", profile.region))
        };
        let store = Store::new(self.store.clone());
        budget.draw_on_pool(store, name, cluster).await;
    }

    /// For people.
    pub fn name(&self) -> String {
        let name = self.name.as_deref().unwrap_or("the account's ID");
        format!("{name}, and the region")
    }

    /// Its part of `--check-config`.
    pub fn print(&self, budget: &Budget) -> anyhow::Result<()> {
        let mut out = std::io::stdout().lock();
        writeln!(out, "budget store: {}", self.store)?;
        writeln!(out, "pool name: {}", self.name())?;
        for (action, burst, rate) in budget.when_pooled() {
            writeln!(
                out,
                "in the pool, of {action}: {rate:.2} a second, {burst:.1} at once"
            )?;
        }
        Ok(())
    }
}

fn name(text: &str) -> Result<String, String> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    let is_name = (1..=LONGEST_NAME).contains(&text.len()) && text.chars().all(is_plain);
    (is_name.then(|| text.to_owned()))
        .ok_or_else(|| format!("give 1 to {LONGEST_NAME} letters, digits, dots, - or _"))
}
