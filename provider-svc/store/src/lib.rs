//! Keeps the budget pool in Valkey or Redis. The pool's rules are in `lend.lua`.

mod script;
mod settings;
#[cfg(test)]
mod tests;

use anyhow::Context;
use async_trait::async_trait;
use bulkhead_provider_core::budget::{Lender, LoanReply, LoanRequest};
use bulkhead_service_kit::text::one_line;
use redis::{AsyncConnectionConfig, Script, aio::MultiplexedConnection};

use self::script::Dialogue;
pub use self::settings::StoreSettings;

const LONGEST_ERROR: usize = 300;

/// One connection to the store. It is made anew after any failure, with the files and the name as
/// they are then, so it follows a failover and a new password.
pub struct Store {
    settings: StoreSettings,
    script: Script,
    connection: Option<(MultiplexedConnection, Dialogue)>,
    /// The latest that was sent, which a server's error might quote.
    password: Option<String>,
}

impl Store {
    pub fn new(settings: StoreSettings) -> Self {
        Self {
            settings,
            script: Script::new(script::SOURCE),
            connection: None,
            password: None,
        }
    }

    async fn try_connect(&mut self) -> anyhow::Result<()> {
        self.connection = None;
        let client = self.settings.client()?;
        let login = client.get_connection_info().redis_settings();
        self.password = login.password().map(str::to_owned);
        // The budget has its own deadlines.
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None);
        let connection = client.get_multiplexed_async_connection_with_config(&config);
        self.connection = Some((connection.await?, Dialogue::default()));
        Ok(())
    }

    async fn try_lend(&mut self, request: &LoanRequest) -> anyhow::Result<LoanReply> {
        // Out of `self` meanwhile, so that a failure or a missed deadline closes it.
        let (mut connection, mut dialogue) = self.connection.take().context("not connected")?;
        let mut call = self.script.key(script::key(&request.pool));
        let call = call.arg(dialogue.ask(request));
        let reply = dialogue.read(&call.invoke_async::<String>(&mut connection).await?)?;
        self.connection = Some((connection, dialogue));
        Ok(reply)
    }

    fn describe(&self, error: &anyhow::Error) -> String {
        let mut text = error.to_string();
        if let Some(password) = &self.password {
            text = text.replace(password, "(hidden)");
        }
        one_line(&text).chars().take(LONGEST_ERROR).collect()
    }
}

#[async_trait]
impl Lender for Store {
    fn address(&self) -> String {
        self.settings.address()
    }

    async fn connect(&mut self) -> Result<(), String> {
        let outcome = self.try_connect().await;
        outcome.map_err(|error| self.describe(&error))
    }

    async fn lend(&mut self, request: &LoanRequest) -> Result<LoanReply, String> {
        let outcome = self.try_lend(request).await;
        outcome.map_err(|error| self.describe(&error))
    }
}
