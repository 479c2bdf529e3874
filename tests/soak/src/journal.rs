//! The running account of a soak, on standard error.

use std::fmt;
use std::time::SystemTime;

/// Prints a line with the time of day, as the services' logs have it.
pub(crate) fn journal(line: impl fmt::Display) {
    eprintln!(
        "{} {line}",
        humantime::format_rfc3339_millis(SystemTime::now())
    );
}
