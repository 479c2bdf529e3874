//! The file through which an operator changes shares while the provider runs.

use std::{fs, io, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail};

use super::{
    Action, Budget, BudgetSettings,
    settings::{find_action, parse_share},
};

const POLL: Duration = Duration::from_secs(1);

pub struct BudgetFile {
    pub path: PathBuf,
    /// What the flags say, which holds wherever the file is silent.
    pub base: BudgetSettings,
    pub actions: &'static [Action],
}

impl BudgetFile {
    /// A missing file changes nothing, so that it can be made in an emergency.
    pub fn read(&self) -> anyhow::Result<BudgetSettings> {
        match fs::read_to_string(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(self.base.clone()),
            Err(error) => Err(error.into()),
            Ok(text) => self.parse(&text),
        }
        .with_context(|| format!("--budget-file {}", self.path.display()))
    }

    /// Applies each change of the file. A bad one is logged once and changes nothing.
    pub async fn follow(self, budget: Arc<Budget>) {
        let mut last = Ok(budget.gates.lock().settings.clone());
        loop {
            tokio::time::sleep(POLL).await;
            let read = self.read().map_err(|error| format!("{error:#}"));
            if read == last {
                continue;
            }
            let scope = budget.scope();
            match &read {
                Ok(settings) => {
                    tracing::info!(scope, %settings, "the budget changed");
                    budget.reconfigure(settings.clone());
                }
                Err(error) => tracing::error!(scope, error, "keeping the budget as it was"),
            }
            last = read;
        }
    }

    fn parse(&self, text: &str) -> anyhow::Result<BudgetSettings> {
        let mut settings = self.base.clone();
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        for (index, line) in text.split(['\n', '\r']).enumerate() {
            let line = line.split(['#', ';']).next().unwrap_or_default().trim();
            if !line.is_empty() {
                (self.apply(line, &mut settings)).with_context(|| format!("line {}", index + 1))?;
            }
        }
        Ok(settings)
    }

    fn apply(&self, line: &str, settings: &mut BudgetSettings) -> anyhow::Result<()> {
        let Some((key, value)) = line.split_once(['=', ':']) else {
            bail!("{line:?} is not KEY = SHARE, such as read-share = 0.1");
        };
        let share = parse_share(value.trim().trim_matches(['"', '\'']))?;
        match key.trim().to_ascii_lowercase().as_str() {
            "read-share" => settings.read_share = share,
            "write-share" => settings.write_share = share,
            "pool-share" => settings.pool_share = share,
            _ => {
                let action = find_action(self.actions, key.trim()).map_err(|error| {
                    anyhow!("the key must be read-share, write-share, pool-share or an action, but {error}")
                })?;
                settings.action_shares.insert(action, share);
            }
        }
        Ok(())
    }
}
