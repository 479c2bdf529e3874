//! Turns one bucket's throttled answers into spells, so that the log gets a few lines for each.

use std::time::Duration;

use tokio::time::Instant;

/// Longer than the gap between two refreshes, so that a spell does not end and begin with each.
const QUIET: Duration = Duration::from_secs(60);
const REMINDER: Duration = Duration::from_secs(5 * 60);

#[derive(Default)]
pub(super) struct Throttling(Option<Spell>);

#[derive(Clone, Copy)]
struct Spell {
    began: Instant,
    latest: Instant,
    told_at: Instant,
    requests: u64,
}

/// A spell so far, for the log.
#[derive(Debug, PartialEq)]
pub(super) struct Tally {
    pub requests: u64,
    pub seconds: u64,
}

impl Throttling {
    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    /// Counts a throttled request. Returns the tally if the spell is new or a reminder is due.
    pub fn note(&mut self, now: Instant) -> Option<Tally> {
        let spell = self.0.get_or_insert(Spell {
            began: now,
            latest: now,
            told_at: now,
            requests: 0,
        });
        (spell.latest, spell.requests) = (now, spell.requests + 1);
        (spell.requests == 1 || now >= spell.told_at + REMINDER).then(|| {
            spell.told_at = now;
            spell.tally()
        })
    }

    pub fn end_if_quiet(&mut self, now: Instant) -> Option<Tally> {
        let ended = self.0.take_if(|spell| now >= spell.latest + QUIET);
        ended.map(|spell| spell.tally())
    }
}

impl Spell {
    fn tally(&self) -> Tally {
        Tally {
            requests: self.requests,
            seconds: self.latest.duration_since(self.began).as_secs(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spell_is_told_at_once_then_every_five_minutes_and_at_its_end() {
        let (start, mut throttling) = (Instant::now(), Throttling::default());
        let at = |seconds| start + Duration::from_secs(seconds);
        let tally = |requests, seconds| Tally { requests, seconds };
        let mut told = Vec::new();
        for second in (0..=660).step_by(30) {
            assert_eq!(throttling.end_if_quiet(at(second)), None);
            told.extend(throttling.note(at(second)));
        }
        assert_eq!(told, [tally(1, 0), tally(11, 300), tally(21, 600)]);

        assert_eq!(throttling.end_if_quiet(at(719)), None);
        assert_eq!(throttling.end_if_quiet(at(720)), Some(tally(23, 660)));
        assert_eq!(throttling.end_if_quiet(at(721)), None);
        assert_eq!(throttling.note(at(722)), Some(tally(1, 0)));
    }
}
