//! Parsers for the values of flags that several controllers take.

use std::time::Duration;

use bulkhead_service_kit::flags::duration;

const SLOWEST_RATE: f64 = 0.001;

/// A duration that something repeats at.
pub(crate) fn period(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(10)..=Duration::from_secs(365 * 24 * 3600);
    let period = duration(text)?;
    match allowed.contains(&period) {
        true => Ok(period),
        false => Err("it must be between 10ms and a year".into()),
    }
}

/// How many a second. Zero or less is no limit.
pub(crate) fn rate(text: &str) -> Result<f64, String> {
    let rate = text.parse().ok();
    rate.filter(|rate: &f64| *rate <= 0.0 || *rate >= SLOWEST_RATE)
        .ok_or_else(|| format!("expected 0 for no limit, or a number of at least {SLOWEST_RATE}"))
}
