//! Trouble that comes and goes counts as one spell, so that the log tells of it once.

use std::time::Duration;

use tokio::time::Instant;

const QUIET: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Spell {
    latest: Option<Instant>,
}

impl Spell {
    /// Notes trouble, and says whether that begins a spell.
    pub fn begins(&mut self) -> bool {
        self.latest.replace(Instant::now()).is_none()
    }

    /// Notes that all is well, and says whether that ends a spell.
    pub fn ends(&mut self) -> bool {
        self.latest.take_if(|at| at.elapsed() >= QUIET).is_some()
    }
}
