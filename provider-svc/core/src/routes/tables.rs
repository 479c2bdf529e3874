//! Reads the cluster's tables. Callers who ask together share a read, and a read that lags
//! behind one of our own writes is corrected, so that the write is not made twice.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use crate::error::Error;
use ipnet::IpNet;
use tokio::time::Instant;

use super::{RouteEdit, RouteTarget, Routing, Table, plan::Write};
use crate::cloud::Ticket;

/// Also how long it can take to notice that someone undid a write at once.
const LONGEST_LAG: Duration = Duration::from_secs(5);

const NO_TABLE: &str = "the cluster has no route table";

type TablesRead = Result<Arc<[Table]>, Error>;

#[derive(Default)]
pub(super) struct Tables {
    /// The last read, and when it began. Locked for as long as one is under way.
    last: tokio::sync::Mutex<Option<(Instant, TablesRead)>>,
    unconfirmed: parking_lot::Mutex<BTreeMap<(String, IpNet), Written>>,
}

struct Written {
    at: Instant,
    was: Option<RouteTarget>,
    change: RouteEdit,
}

/// Whether the read worked, and showed no table.
pub(crate) fn is_lack_of_tables(error: &Error) -> bool {
    error.message().starts_with(NO_TABLE)
}

impl Tables {
    /// In order of ID, and never none.
    pub async fn read(
        &self,
        routing: &dyn Routing,
        ticket: &Ticket,
        max_age: Duration,
    ) -> TablesRead {
        let asked_at = Instant::now();
        let mut last = self.last.lock().await;
        if let Some((began, reading)) = &*last
            && *began + max_age > asked_at
        {
            return reading.clone();
        }
        let began = Instant::now();
        let reading = match routing.tables(ticket).await {
            // This caller's own trouble, which the others must not inherit.
            Err(error) if error.kind.is_own() => return Err(error.into()),
            Err(error) => Err(error.into()),
            Ok(tables) if tables.is_empty() => Err(Error::failed_precondition(format!(
                "{NO_TABLE}; {}",
                routing.how_to_add_a_table()
            ))),
            Ok(mut tables) => {
                tables.sort_by(|one, other| one.id.cmp(&other.id));
                self.correct(&mut tables, began);
                Ok(tables.into())
            }
        };
        *last = Some((began, reading.clone()));
        reading
    }

    pub fn note_written(&self, table_id: &str, write: &Write) {
        let key = (table_id.to_owned(), write.change.destination());
        let written = Written {
            at: Instant::now(),
            was: write.was.as_ref().map(|route| route.target.clone()),
            change: write.change.clone(),
        };
        self.unconfirmed.lock().insert(key, written);
    }

    fn correct(&self, tables: &mut [Table], read_at: Instant) {
        self.unconfirmed
            .lock()
            .retain(|(id, destination), written| {
                let Some(table) = tables.iter_mut().find(|table| table.id == *id) else {
                    return false;
                };
                let shown = table.route_to(*destination).map(|route| &route.target);
                let lags = shown == written.was.as_ref() && read_at < written.at + LONGEST_LAG;
                if lags {
                    table.record(&written.change);
                }
                lags
            });
    }
}
