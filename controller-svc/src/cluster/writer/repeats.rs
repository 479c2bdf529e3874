//! Notices a change that does not last, so that no Node is written in a loop. A webhook undoes it
//! within the write, and another controller soon after.

use std::{collections::BTreeMap, time::Duration};

use bulkhead_service_kit::backoff::Backoff;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::WriteError;

/// The same change may be made this often in a row before it counts as undone.
const TOLERATED: u32 = 3;
const IN_A_ROW_WITHIN: Duration = Duration::from_secs(60);
const WAITS: Backoff = Backoff {
    first: Duration::from_secs(4),
    longest: Duration::from_secs(5 * 60),
};

/// A Node's UID, the controller and the kind of write.
pub(super) type Series = (String, &'static str, &'static str);

#[derive(Default)]
pub(super) struct Repeats(Mutex<State>);

#[derive(Default)]
struct State {
    last: BTreeMap<Series, Last>,
    /// When the table is this long, what has lapsed is dropped.
    sweep_at: usize,
}

struct Last {
    change: String,
    times: u32,
    next_at: Instant,
}

impl Repeats {
    /// Refuses a write that would repeat too soon a change that did not last.
    pub fn admit(&self, series: &Series, changes: &[String]) -> Result<(), WriteError> {
        match self.0.lock().last.get(series) {
            Some(last) if changes.contains(&last.change) && Instant::now() < last.next_at => {
                Err(last.error())
            }
            _ => Ok(()),
        }
    }

    /// `undone` is the change, if any, that the answer to the write did not show.
    pub fn record(
        &self,
        series: Series,
        changes: &[String],
        undone: Option<&String>,
    ) -> Result<(), WriteError> {
        let Some(change) = undone.or(changes.last()) else {
            return Ok(());
        };
        let state = &mut *self.0.lock();
        if state.last.len() >= state.sweep_at {
            state.last.retain(|_, last| last.is_recent());
            state.sweep_at = state.last.len() * 2 + 100;
        }
        let before =
            (state.last.get(&series)).filter(|last| last.change == *change && last.is_recent());
        let times = before.map_or(1, |last| last.times + 1);
        let times = times.max(if undone.is_some() { TOLERATED } else { 0 });
        let wait = (times >= TOLERATED).then(|| WAITS.after(times + 1 - TOLERATED));
        let last = Last {
            change: change.clone(),
            times,
            next_at: Instant::now() + wait.unwrap_or_default(),
        };
        let result = undone.map_or(Ok(()), |_| Err(last.error()));
        state.last.insert(series, last);
        result
    }

    pub fn forget(&self, uid: &str) {
        let last = &mut self.0.lock().last;
        let from = last
            .range((uid.to_owned(), "", "")..)
            .map(|(series, _)| series);
        for series in Vec::from_iter(from.take_while(|series| series.0 == uid).cloned()) {
            last.remove(&series);
        }
    }
}

impl Last {
    fn is_recent(&self) -> bool {
        Instant::now() < self.next_at + IN_A_ROW_WITHIN
    }

    fn error(&self) -> WriteError {
        WriteError::Undone {
            change: self.change.clone(),
            retry_after: self.next_at.duration_since(Instant::now()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many writes go out in ten minutes, if one is wanted every second.
    async fn writes(change_at: fn(u32) -> &'static str, undone_at_once: bool) -> usize {
        let (repeats, series, mut sent) =
            (Repeats::default(), ("uid".to_owned(), "one", "patch"), 0);
        for second in 0..600 {
            let changes = [change_at(second).to_owned()];
            if repeats.admit(&series, &changes).is_ok() {
                sent += 1;
                let recorded = repeats.record(
                    series.clone(),
                    &changes,
                    undone_at_once.then_some(&changes[0]),
                );
                assert_eq!(recorded.is_err(), undone_at_once);
            }
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        sent
    }

    #[tokio::test(start_paused = true)]
    async fn a_change_that_does_not_last_backs_off_and_one_that_alternates_does_not() {
        assert!((7..=11).contains(&writes(|_| "untaint", true).await));
        assert!((9..=13).contains(&writes(|_| "untaint", false).await));
        assert_eq!(
            writes(|second| ["taint", "untaint"][second as usize % 2], false).await,
            600
        );
    }

    #[test]
    fn nothing_is_kept_of_a_deleted_node() {
        let (repeats, changes) = (Repeats::default(), ["untaint".to_owned()]);
        for (uid, kind) in [
            ("a", "patch"),
            ("b", "patch"),
            ("b", "status"),
            ("bb", "patch"),
        ] {
            repeats
                .record((uid.to_owned(), "one", kind), &changes, None)
                .unwrap();
        }
        repeats.forget("b");
        let kept = Vec::from_iter(repeats.0.lock().last.keys().map(|series| series.0.clone()));
        assert_eq!(kept, ["a", "bb"]);
    }
}
