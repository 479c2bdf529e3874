//! Flags that both services take, and Go's syntax for durations.

use std::{
    net::{Ipv4Addr, SocketAddr, ToSocketAddrs},
    time::Duration,
};

/// The admin address and the log settings.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct CommonArgs {
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, value_name = "HOST:PORT", value_parser = listen_address)]
    pub admin_listen: Option<SocketAddr>,

    /// How log lines are written to standard error
    #[arg(long, value_name = "FORMAT", value_enum, default_value_t)]
    pub log_format: LogFormat,

    /// Log verbosity: 4 adds debug lines, 6 adds trace lines. RUST_LOG overrides it
    #[arg(long = "v", short = 'v', value_name = "LEVEL", default_value_t = 0)]
    pub verbosity: u8,
}

#[derive(clap::ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

/// For `mut_args`: shows each Go-style switch in the help as `--flag[=<BOOL>]`, and no more.
pub fn plain_switch(flag: clap::Arg) -> clap::Arg {
    match flag.is_require_equals_set() {
        true => flag.value_name("BOOL").hide_possible_values(true),
        false => flag,
    }
}

/// Parses `HOST:PORT`. As in Go, `:PORT` means every interface.
pub fn listen_address(text: &str) -> Result<SocketAddr, String> {
    if let Some(port) = text.strip_prefix(':').and_then(|port| port.parse().ok()) {
        return Ok((Ipv4Addr::UNSPECIFIED, port).into());
    }
    let advice = "expected HOST:PORT, such as 127.0.0.1:8080 or [::1]:8080";
    text.to_socket_addrs()
        .map_err(|error| format!("{advice} ({error})"))?
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or_else(|| advice.to_owned())
}

/// Parses a duration as Go does, but refuses a negative one.
pub fn duration(text: &str) -> Result<Duration, String> {
    if text.starts_with('-') {
        return Err("a duration cannot be negative".into());
    }
    let malformed = || "expected a duration such as 500ms, 30s or 1h30m".to_owned();
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    let is_numeric = |character: char| character.is_ascii_digit() || character == '.';
    let mut nanos = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c)).ok_or_else(malformed)?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let number: f64 = number.parse().map_err(|_| malformed())?;
        nanos += number * nanos_in(unit).ok_or_else(malformed)?;
        rest = tail;
        if rest.is_empty() {
            break;
        }
    }
    // Go's own bound, which also keeps `Instant + duration` from overflowing.
    if nanos > i64::MAX as f64 {
        return Err("a duration cannot exceed 292 years".into());
    }
    Ok(Duration::from_nanos(nanos.round() as u64))
}

fn nanos_in(unit: &str) -> Option<f64> {
    Some(match unit {
        "ns" => 1.0,
        "us" | "µs" | "μs" => 1e3,
        "ms" => 1e6,
        "s" => 1e9,
        "m" => 60e9,
        "h" => 3600e9,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn durations_are_read_as_go_reads_them() {
        for (text, millis) in [
            ("0", 0),
            ("0s", 0),
            ("+5s", 5000),
            (".5s", 500),
            ("1.1s", 1100),
            ("1h30m", 5_400_000),
            ("5m0s", 300_000),
            ("2000µs", 2),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn what_go_refuses_is_refused() {
        for text in [
            "", "5", "s", "1d", "1m5", "1 s", "1..2s", "-1s", "1e3s", "5M", "9999999h",
        ] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    proptest::proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_parts_of_a_duration_add_up(hours in 0..999_u64, minutes in 0..999_u64, millis in 0..99_999_u64) {
            let text = format!("{hours}h{minutes}m{}.{:03}s", millis / 1000, millis % 1000);
            let sum = Duration::from_millis((hours * 60 + minutes) * 60_000 + millis);
            assert_eq!(duration(&text), Ok(sum));
        }

        #[test]
        fn any_duration_that_is_accepted_can_be_waited_for(text in "([0-9.+-]{0,21}[hmsnµé ]{0,2}){0,3}") {
            if let Ok(wait) = duration(&text) {
                assert!(std::time::Instant::now().checked_add(wait).is_some());
            }
        }
    }

    #[test]
    fn a_listen_address_needs_a_port() {
        for (text, address) in [
            (":80", "0.0.0.0:80"),
            ("[::1]:80", "[::1]:80"),
            ("localhost:80", "127.0.0.1:80"),
        ] {
            assert_eq!(listen_address(text).unwrap().to_string(), address);
        }
        for text in ["", "80", "127.0.0.1", "127.0.0.1:99999"] {
            assert!(listen_address(text).unwrap_err().contains("HOST:PORT"));
        }
    }
}
