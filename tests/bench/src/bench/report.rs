//! Figures, their targets, and the table and JSON that show them.

use std::path::Path;
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use serde::Serialize;
use serde_json::json;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Under(f64),
    AtMost(f64),
    AtLeast(f64),
    /// For a figure with noise in it. The other targets must hold in every run.
    MedianAtMost(f64),
}

pub struct Figure {
    name: &'static str,
    /// One for each run.
    values: Vec<f64>,
    target: Option<Target>,
}

impl Figure {
    pub fn new(name: &'static str, value: f64) -> Self {
        Self {
            name,
            values: vec![value],
            target: None,
        }
    }

    pub fn count(name: &'static str, count: usize) -> Self {
        Self::new(name, count as f64)
    }

    pub fn seconds(name: &'static str, duration: Duration) -> Self {
        Self::new(name, duration.as_secs_f64())
    }

    pub fn mebibytes(name: &'static str, bytes: u64) -> Self {
        Self::new(name, bytes as f64 / f64::from(1 << 20))
    }

    pub fn target(self, target: impl Into<Option<Target>>) -> Self {
        Self {
            target: target.into(),
            ..self
        }
    }

    fn median(&self) -> f64 {
        let mut sorted = self.values.clone();
        sorted.sort_by(f64::total_cmp);
        f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
    }

    fn is_met(&self) -> Option<bool> {
        let mut values = self.values.iter().copied();
        Some(match self.target? {
            Target::Under(limit) => values.all(|value| value < limit),
            Target::AtMost(limit) => values.all(|value| value <= limit),
            Target::AtLeast(limit) => values.all(|value| value >= limit),
            Target::MedianAtMost(limit) => self.median() <= limit,
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Under(limit) => write!(f, "under {limit}"),
            Self::AtMost(limit) | Self::MedianAtMost(limit) => write!(f, "at most {limit}"),
            Self::AtLeast(limit) => write!(f, "at least {limit}"),
        }
    }
}

pub struct Report {
    shrink: usize,
    /// Each with its scenario.
    figures: Vec<(String, Figure)>,
    /// The runs that did not finish.
    errors: Vec<String>,
}

impl Report {
    pub fn new(shrink: usize) -> Self {
        Self {
            shrink,
            figures: Vec::new(),
            errors: Vec::new(),
        }
    }

    pub fn add(&mut self, scenario: &str, run: Result<Vec<Figure>>) {
        let figures = run.unwrap_or_else(|error| {
            self.errors
                .push(format!("{scenario} did not finish: {error:#}"));
            Vec::new()
        });
        for figure in figures {
            match self
                .figures
                .iter_mut()
                .find(|(of, old)| of == scenario && old.name == figure.name)
            {
                Some((_, earlier)) => earlier.values.extend(figure.values),
                None => self.figures.push((scenario.into(), figure)),
            }
        }
    }

    pub fn failures(&self) -> Vec<String> {
        let missed = self
            .figures
            .iter()
            .filter(|(_, figure)| figure.is_met() == Some(false));
        let missed = missed.map(|(scenario, Figure { name, values, .. })| {
            format!("{scenario} missed its target for \"{name}\": {values:.2?}")
        });
        missed.chain(self.errors.iter().cloned()).collect()
    }

    pub fn table(&self) -> String {
        let mut table = Table::new();
        table.load_style(presets::ASCII_MARKDOWN);
        table.set_header(["Scenario", "Figure", "Measured", "Target", "Met"]);
        for (scenario, figure) in &self.figures {
            let median = figure.median();
            table.add_row([
                scenario.as_str(),
                figure.name,
                &format!("{median:.*}", if median.fract() == 0.0 { 0 } else { 2 }),
                &figure
                    .target
                    .map(|target| target.to_string())
                    .unwrap_or_default(),
                figure
                    .is_met()
                    .map_or("", |met| if met { "yes" } else { "NO" }),
            ]);
        }
        format!(
            "{table}\n{} build on {} cores; EC2 is simulated.",
            profile(),
            cores()
        )
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        let figures = self.figures.iter().map(|(scenario, figure)| {
            json!({
                "scenario": scenario,
                "figure": figure.name,
                "median": figure.median(),
                "runs": figure.values,
                "target": figure.target,
                "met": figure.is_met(),
            })
        });
        let report = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "profile": profile(),
            "cores": cores(),
            "shrink": self.shrink,
            "figures": Vec::from_iter(figures),
            "errors": self.errors,
        });
        fs::write(path, format!("{report:#}\n"))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

fn profile() -> &'static str {
    if cfg!(debug_assertions) {
        "debug"
    } else {
        "release"
    }
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_bad_run_fails_a_hard_target_but_not_a_noisy_one() {
        let mut report = Report::new(1);
        for value in [1.0, 9.0, 2.0] {
            let hard = Figure::new("hard", value).target(Target::AtMost(2.0));
            let noisy = Figure::new("noisy", value).target(Target::MedianAtMost(2.0));
            report.add("a", Ok(vec![hard, noisy]));
        }
        report.add("b", Err(anyhow::anyhow!("stuck")));
        let expected = [
            r#"a missed its target for "hard": [1.00, 9.00, 2.00]"#,
            "b did not finish: stuck",
        ];
        assert_eq!(report.failures(), expected);
    }
}
