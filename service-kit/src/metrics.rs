//! The registry and the buckets that both services use.

use std::{fmt, sync::LazyLock};

use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, histogram::Histogram, info::Info},
    registry::Registry,
};

pub(crate) static DROPPED_LOG_LINES: LazyLock<Counter> = LazyLock::new(Counter::default);

/// A registry whose metrics start `bulkhead_`, holding those that both services have.
pub fn registry() -> Registry {
    let mut registry = Registry::with_prefix("bulkhead");
    let build = Info::new([("version", env!("CARGO_PKG_VERSION"))]);
    registry.register("build", "The running release", build);
    registry.register(
        "log_lines_dropped",
        "Log lines lost because standard error was not read",
        DROPPED_LOG_LINES.clone(),
    );
    registry
}

/// A histogram for waits, from a cache hit to a slow join.
pub fn seconds_histogram() -> Histogram {
    Histogram::new([
        0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0,
    ])
}

/// The registry in OpenMetrics. Sub-registries that differ only in a label each describe the same
/// families, and the format allows a family once, so their samples are put together.
pub fn encode(registry: &Registry) -> Result<String, fmt::Error> {
    let mut encoded = String::new();
    text::encode_registry(&mut encoded, registry)?;
    let mut families: Vec<(&str, String)> = Vec::new();
    let (mut current, mut is_repeat) = (0, false);
    for line in encoded.split_inclusive('\n') {
        if line.starts_with("# HELP ") {
            let known = families.iter().position(|(help, _)| *help == line);
            (current, is_repeat) = (known.unwrap_or(families.len()), known.is_some());
            families.extend((!is_repeat).then(|| (line, String::new())));
        }
        if !(is_repeat && line.starts_with('#')) {
            families.get_mut(current).ok_or(fmt::Error)?.1 += line;
        }
    }
    let mut whole = String::from_iter(families.into_iter().map(|(_, lines)| lines));
    text::encode_eof(&mut whole)?;
    Ok(whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_of_several_sub_registries_is_described_once() {
        let mut registry = Registry::default();
        for label in ["a", "b"] {
            let part = registry.sub_registry_with_label(("part".into(), label.into()));
            for name in ["one", "two"] {
                part.register(name, "Help", Counter::<u64>::default());
            }
        }
        let family = |name| {
            format!(
                "# HELP {name} Help.\n# TYPE {name} counter\n\
                 {name}_total{{part=\"a\"}} 0\n{name}_total{{part=\"b\"}} 0\n"
            )
        };
        let expected = family("one") + &family("two") + "# EOF\n";
        assert_eq!(encode(&registry).unwrap(), expected);
    }
}
