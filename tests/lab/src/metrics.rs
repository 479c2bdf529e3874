//! One scrape of `/metrics`.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

#[derive(Clone, Debug)]
pub struct Metrics {
    text: String,
    samples: Vec<Sample>,
}

#[derive(Clone, Debug)]
struct Sample {
    name: String,
    /// As written, with a comma at each end.
    labels: String,
    value: f64,
}

impl Metrics {
    pub fn parse(text: String) -> Result<Self> {
        let lines = text
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'));
        let sample = |line| Sample::parse(line).with_context(|| format!("bad sample: {line}"));
        Ok(Self {
            samples: lines.map(sample).collect::<Result<_>>()?,
            text,
        })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The sum of the series called `name` that have at least these labels, if there is any.
    pub fn get(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let has = |sample: &Sample, (key, value): &(&str, &str)| {
            sample.labels.contains(&format!(",{key}={value:?},"))
        };
        let named = self.samples.iter().filter(|sample| sample.name == name);
        let chosen = named.filter(|sample| labels.iter().all(|label| has(sample, label)));
        chosen
            .map(|sample| sample.value)
            .reduce(|sum, value| sum + value)
    }

    /// As `get`, with 0 for a series that does not exist yet.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.get(name, labels).unwrap_or(0.0)
    }

    /// Each declared family's name, with or without samples. A counter's ends in `_total`.
    pub fn families(&self) -> BTreeSet<String> {
        let declared = self
            .text
            .lines()
            .filter_map(|line| line.strip_prefix("# TYPE "));
        let name = |(name, kind): (&str, &str)| match kind {
            "counter" => format!("{}_total", name.trim_end_matches("_total")),
            _ => name.to_owned(),
        };
        declared
            .filter_map(|rest| rest.split_once(' '))
            .map(name)
            .collect()
    }
}

impl Sample {
    fn parse(line: &str) -> Option<Self> {
        let without_exemplar = line.split(" # {").next()?;
        let (series, value) = without_exemplar.rsplit_once(' ')?;
        let (name, labels) = series.split_once('{').unwrap_or((series, "}"));
        let labels = format!(",{},", labels.strip_suffix('}')?);
        Some(Self {
            name: name.into(),
            labels,
            value: value.parse().ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_are_summed_by_whole_labels() {
        let text = "# TYPE calls counter\ncalls_total{a=\"x\",result=\"ok\"} 2\n\
            calls_total{a=\"x y\",result=\"ok\"} 3 # {trace=\"1\"} 1.0\nup 1\n# EOF\n";
        let metrics = Metrics::parse(text.into()).unwrap();
        assert_eq!(metrics.get("calls_total", &[("result", "ok")]), Some(5.0));
        assert_eq!(metrics.get("calls_total", &[("a", "x")]), Some(2.0));
        assert_eq!(metrics.get("calls_total", &[("sult", "ok")]), None);
        assert_eq!(metrics.get("up", &[]), Some(1.0));
        assert_eq!(metrics.families(), BTreeSet::from(["calls_total".into()]));
    }
}
