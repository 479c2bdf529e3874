//! The last look at a route that is about to be replaced or deleted.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use ipnet::IpNet;

use super::{
    RouteError, RouteTarget,
    sync::{RouteCall, RouteState},
};
use crate::{
    budget::LastLook,
    cloud::{Cloud, CloudError, ErrorKind, Ticket},
};

struct RouteRecheck {
    cloud: Arc<dyn Cloud>,
    shared: Arc<RouteState>,
    ticket: Ticket,
    table_id: String,
    destination: IpNet,
    expected: RouteTarget,
}

impl RouteCall {
    /// A ticket that writes only while the table still routes `destination` to `expected`.
    pub(super) fn ticket_expecting(
        &self,
        table_id: &str,
        destination: IpNet,
        expected: &RouteTarget,
    ) -> Ticket {
        self.ticket.with_last_look(RouteRecheck {
            cloud: self.provider.cloud.clone(),
            shared: self.shared.clone(),
            ticket: self.ticket.without_last_look(),
            table_id: table_id.to_owned(),
            destination,
            expected: expected.clone(),
        })
    }
}

#[async_trait]
impl LastLook for RouteRecheck {
    async fn confirm(&self, max_age: Duration) -> Result<(), CloudError> {
        let withheld = |why: String| {
            let message = format!("{}: {why}", self.table_id);
            CloudError::new(ErrorKind::Withheld, "Outdated", message)
        };
        let outdated = || withheld(RouteError::Outdated.to_string());
        let routing = self.cloud.routing().ok_or_else(outdated)?;
        let tables = (self
            .shared
            .tables
            .read(routing, &self.ticket, max_age)
            .await)
            .map_err(|error| withheld(format!("the table could not be read again: {error}")))?;
        let table = tables.iter().find(|table| table.id == self.table_id);
        match table.and_then(|table| table.route_to(self.destination)) {
            Some(route) if route.target == self.expected => Ok(()),
            _ => Err(outdated()),
        }
    }
}
