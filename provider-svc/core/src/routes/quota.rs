//! Remembers which tables are full, so that the routes that do not fit stop spending the budget.

use std::{collections::BTreeMap, time::Duration};

use ipnet::IpNet;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Table;
use bulkhead_service_kit::backoff::Backoff;

/// A raised quota can only be found by trying.
const PROBES: Backoff = Backoff {
    first: Duration::from_secs(10),
    longest: Duration::from_secs(120),
};

/// A table's ID, and whether the routes are IPv6: each family has a quota of its own.
type QuotaKey = (String, bool);

#[derive(Default)]
pub(super) struct Quotas(Mutex<BTreeMap<QuotaKey, Full>>);

struct Full {
    message: String,
    /// How many routes have gone since, less the creates let through for them.
    room: usize,
    /// How many routes the last read showed.
    held: Option<usize>,
    probes: u32,
    next_probe: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Room {
    HasRoom,
    Probe,
}

fn key(table_id: &str, destination: IpNet) -> QuotaKey {
    (table_id.to_owned(), destination.addr().is_ipv6())
}

impl Quotas {
    /// Counts the room that others have made.
    pub fn observe(&self, tables: &[Table]) {
        self.0.lock().retain(|(id, ipv6), full| {
            let Some(table) = tables.iter().find(|table| table.id == *id) else {
                return false;
            };
            let routes = table.routes.iter();
            let held = (routes.filter(|route| route.destination.addr().is_ipv6() == *ipv6)).count();
            full.room += full.held.map_or(0, |before| before.saturating_sub(held));
            full.held = Some(held);
            true
        });
    }

    /// Lets a create through, or says why the table is full.
    pub fn admit(&self, table_id: &str, destination: IpNet) -> Result<Room, String> {
        let mut tables = self.0.lock();
        let Some(full) = tables.get_mut(&key(table_id, destination)) else {
            return Ok(Room::HasRoom);
        };
        if full.room > 0 {
            full.room -= 1;
            return Ok(Room::HasRoom);
        }
        if Instant::now() < full.next_probe {
            return Err(full.message.clone());
        }
        full.probes = full.probes.saturating_add(1);
        full.next_probe = Instant::now() + PROBES.after(full.probes);
        Ok(Room::Probe)
    }

    pub fn note_full(&self, table_id: &str, destination: IpNet, message: &str) {
        let mut tables = self.0.lock();
        tables
            .entry(key(table_id, destination))
            .or_insert_with(|| Full {
                message: message.to_owned(),
                room: 0,
                held: None,
                probes: 1,
                next_probe: Instant::now() + PROBES.after(1),
            });
    }

    pub fn note_probe_fitted(&self, table_id: &str, destination: IpNet) {
        self.0.lock().remove(&key(table_id, destination));
    }

    pub fn note_removed(&self, table_id: &str, destination: IpNet) {
        if let Some(full) = self.0.lock().get_mut(&key(table_id, destination)) {
            full.room += 1;
            full.held = full.held.map(|held| held.saturating_sub(1));
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_full_table_gets_a_create_only_for_new_room_and_ever_rarer_probes() {
        let (v4, v6) = ("10.1.0.0/24".parse().unwrap(), "fd00::/64".parse().unwrap());
        let quotas = Quotas::default();
        quotas.note_full("a", v4, "full");
        assert_eq!(quotas.admit("a", v4), Err("full".into()));
        assert_eq!(quotas.admit("a", v6), Ok(Room::HasRoom));
        assert_eq!(quotas.admit("b", v4), Ok(Room::HasRoom));

        quotas.note_removed("a", v4);
        assert_eq!(quotas.admit("a", v4), Ok(Room::HasRoom));
        assert!(quotas.admit("a", v4).is_err());

        let mut probes = 0;
        for _ in 0..600 {
            sleep(Duration::from_secs(1)).await;
            probes += usize::from(quotas.admit("a", v4) == Ok(Room::Probe));
        }
        assert!((7..=13).contains(&probes), "{probes} probes in 10 minutes");

        quotas.note_probe_fitted("a", v4);
        assert_eq!(quotas.admit("a", v4), Ok(Room::HasRoom));
    }
}
