//! Unreachable is a state: its changes are logged, and each failure is not.

use std::time::Duration;

use bulkhead_service_kit::admin::Check;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use tokio::time::Instant;
use tracing::{Level, error, info, warn};

use crate::signal::Signal;

const SUMMARY_PERIOD: Duration = Duration::from_secs(60);

/// What messages say of a peer.
pub(crate) struct Peer {
    pub name: &'static str,
    /// `None` if its failures name it.
    pub url: Option<String>,
    /// The settings that say where it is.
    pub hint: &'static str,
}

/// The state of the connection to one peer. It starts down.
pub(crate) struct Connection {
    peer: Peer,
    /// How long unreachable is expected before it is an error.
    grace: Duration,
    up: Signal<bool>,
    gauge: Gauge,
    readiness: Check,
    outage: Mutex<Option<Outage>>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// Refused, timed out or dropped. Waiting may cure it.
    #[error("{0}")]
    Unreachable(String),
    /// Bad credentials or certificates. Waiting will not.
    #[error("{0}")]
    Rejected(String),
}

struct Outage {
    began: Instant,
    /// Until the first success, unreachable is the ordinary state of a cluster that boots.
    at_start: bool,
    logged: Option<(Instant, Level)>,
    latest: Option<Failure>,
}

impl Connection {
    pub fn new(peer: Peer, grace: Duration, gauge: Gauge, readiness: Check) -> Self {
        readiness.not_ready("unreachable");
        Self {
            peer,
            grace,
            up: Signal::default(),
            gauge,
            readiness,
            outage: Mutex::new(Some(Outage::new(true))),
        }
    }

    pub fn is_up(&self) -> bool {
        self.up.get()
    }

    pub async fn until_up(&self) {
        self.up.until(|up| *up).await;
    }

    pub async fn until_down(&self) {
        self.up.until(|up| !up).await;
    }

    /// Ends once the peer has been down for `duration` without a break.
    pub async fn until_down_for(&self, duration: Duration) {
        loop {
            self.until_down().await;
            let recovered = tokio::time::timeout(duration, self.until_up()).await;
            if recovered.is_err() {
                return;
            }
        }
    }

    pub fn succeeded(&self) {
        let mut outage = self.outage.lock();
        if let Some(over) = outage.take() {
            let waited_seconds = over.began.elapsed().as_secs();
            info!(waited_seconds, "connected to the {}", self.peer.name);
            self.set_up(true);
        }
    }

    pub fn failed(&self, failure: &Failure) {
        let mut outage = self.outage.lock();
        let outage = outage.get_or_insert_with(|| {
            self.set_up(false);
            Outage::new(false)
        });
        let (peer, seconds) = (self.peer.name, outage.began.elapsed().as_secs());
        let (url, cause, hint) = (&self.peer.url, failure.to_string(), self.peer.hint);
        outage.latest = Some(failure.clone());
        match (outage.line_due(failure, self.grace), failure) {
            (None, _) => {}
            (Some(_), Failure::Rejected(_)) => {
                error!(
                    url,
                    cause, "cannot use the {peer}: check credentials, certificates and rights"
                );
            }
            (Some(Level::ERROR), _) => {
                error!(url, seconds, cause, hint, "the {peer} is unreachable")
            }
            (Some(Level::WARN), _) => {
                warn!(url, seconds, cause, "waiting for the {peer} to return")
            }
            (Some(_), _) => info!(url, seconds, cause, hint, "waiting for the {peer}"),
        }
    }

    /// Why the peer cannot be used, for one who gives up waiting.
    pub fn complaint(&self) -> String {
        let Peer { name, url, hint } = &self.peer;
        let at = url
            .as_ref()
            .map_or_else(String::new, |url| format!(" at {url}"));
        let why = match self
            .outage
            .lock()
            .as_ref()
            .and_then(|it| it.latest.as_ref())
        {
            Some(Failure::Rejected(cause)) => {
                format!("{cause}; check credentials, certificates and rights")
            }
            Some(Failure::Unreachable(cause)) => format!("{cause}; {hint}"),
            None => format!("no answer; {hint}"),
        };
        format!("cannot use the {name}{at}: {why}")
    }

    fn set_up(&self, up: bool) {
        self.gauge.set(up.into());
        match up {
            true => self.readiness.ready(),
            false => self.readiness.not_ready("unreachable"),
        }
        self.up.set(up);
    }
}

impl Outage {
    fn new(at_start: bool) -> Self {
        Self {
            began: Instant::now(),
            at_start,
            logged: None,
            latest: None,
        }
    }

    /// The level at which to log this failure, if it is the first, is worse, or a summary is due.
    fn line_due(&mut self, failure: &Failure, grace: Duration) -> Option<Level> {
        let level = match failure {
            Failure::Rejected(_) => Level::ERROR,
            Failure::Unreachable(_) if self.began.elapsed() >= grace => Level::ERROR,
            Failure::Unreachable(_) if self.at_start => Level::INFO,
            Failure::Unreachable(_) => Level::WARN,
        };
        let due = self.logged.is_none_or(|(at, last)| {
            at.elapsed() >= SUMMARY_PERIOD || (level == Level::ERROR && last != Level::ERROR)
        });
        due.then(|| self.logged.insert((Instant::now(), level)).1)
    }
}

#[cfg(test)]
mod tests {
    use bulkhead_service_kit::admin::Readiness;
    use tokio::time::{advance, sleep};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// The lines that a failure every second causes, with their times.
    async fn lines(failure: Failure, grace: u32, seconds: u32) -> Vec<(u32, Level)> {
        let (mut outage, mut lines) = (Outage::new(true), Vec::new());
        for second in 0..seconds {
            let level = outage.line_due(&failure, SECOND * grace);
            lines.extend(level.map(|level| (second, level)));
            advance(SECOND).await;
        }
        lines
    }

    fn refused() -> Failure {
        Failure::Unreachable("refused".into())
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_is_a_line_a_minute_and_an_error_only_after_the_grace() {
        let (info, error) = (Level::INFO, Level::ERROR);
        let expected = [(0, info), (60, info), (90, error), (150, error)];
        assert_eq!(lines(refused(), 90, 200).await, expected);
    }

    #[tokio::test(start_paused = true)]
    async fn no_grace_or_bad_credentials_is_an_error_at_once() {
        assert_eq!(lines(refused(), 0, 30).await, [(0, Level::ERROR)]);
        let rejected = Failure::Rejected("401".into());
        assert_eq!(lines(rejected, 300, 30).await, [(0, Level::ERROR)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_recovery_restarts_the_time_down() {
        let check = Readiness::default().check("peer");
        let (name, url, hint) = ("peer", None, "");
        let connection = Connection::new(
            Peer { name, url, hint },
            Duration::MAX,
            Gauge::default(),
            check,
        );
        let start = Instant::now();
        let flap = async {
            sleep(SECOND * 20).await;
            connection.succeeded();
            sleep(SECOND).await;
            connection.failed(&refused());
        };
        tokio::join!(flap, connection.until_down_for(SECOND * 30));
        assert_eq!(start.elapsed(), SECOND * 51);
    }
}
