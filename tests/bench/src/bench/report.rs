//! Figures, their targets, and the table, JSON and plot that show them.

use std::path::Path;
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use comfy_table::{Table, presets};
use serde::{Deserialize, Serialize};

use super::plot;

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Under(f64),
    AtMost(f64),
    AtLeast(f64),
    /// For a figure with noise in it. The targets above must hold in every run.
    MedianAtMost(f64),
    MedianAtLeast(f64),
}

#[derive(Deserialize, Serialize)]
pub struct Figure {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub contestant: Option<String>,
    runs: Vec<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    target: Option<Target>,
}

impl Figure {
    pub fn new(name: impl Into<String>, value: f64) -> Self {
        Self {
            name: name.into(),
            contestant: None,
            runs: vec![value],
            target: None,
        }
    }

    pub fn count(name: &str, count: usize) -> Self {
        Self::new(name, count as f64)
    }

    pub fn seconds(name: &str, duration: Duration) -> Self {
        Self::new(name, duration.as_secs_f64())
    }

    pub fn mebibytes(name: &str, bytes: u64) -> Self {
        Self::new(name, bytes as f64 / f64::from(1 << 20))
    }

    pub fn of(mut self, contestant: &str) -> Self {
        self.contestant = Some(contestant.to_owned());
        self
    }

    pub fn target(mut self, target: impl Into<Option<Target>>) -> Self {
        self.target = target.into();
        self
    }

    pub fn median(&self) -> f64 {
        let mut sorted = self.runs.clone();
        sorted.sort_by(f64::total_cmp);
        f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
    }

    fn title(&self) -> String {
        match &self.contestant {
            Some(contestant) => format!("{contestant}: {}", self.name),
            None => self.name.clone(),
        }
    }

    fn is_met(&self) -> Option<bool> {
        let mut runs = self.runs.iter().copied();
        Some(match self.target? {
            Target::Under(limit) => runs.all(|value| value < limit),
            Target::AtMost(limit) => runs.all(|value| value <= limit),
            Target::AtLeast(limit) => runs.all(|value| value >= limit),
            Target::MedianAtMost(limit) => self.median() <= limit,
            Target::MedianAtLeast(limit) => self.median() >= limit,
        })
    }
}

/// Three significant digits, or the whole number.
pub fn rounded(value: f64) -> String {
    let decimals = match value.abs() {
        size if size >= 100.0 || size.fract() == 0.0 => 0,
        10.0.. => 1,
        1.0.. => 2,
        _ => 3,
    };
    format!("{value:.decimals$}")
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (words, limit) = match *self {
            Self::Under(limit) => ("under", limit),
            Self::AtMost(limit) | Self::MedianAtMost(limit) => ("at most", limit),
            Self::AtLeast(limit) | Self::MedianAtLeast(limit) => ("at least", limit),
        };
        write!(f, "{words} {}", rounded(limit))
    }
}

#[derive(Deserialize, Serialize)]
pub struct Report {
    setup: Setup,
    scenarios: Vec<(String, Vec<Figure>)>,
    /// The runs that did not finish.
    errors: Vec<String>,
}

#[derive(Debug, Deserialize, PartialEq, Serialize)]
struct Setup {
    version: String,
    profile: String,
    cores: usize,
    shrink: usize,
}

impl Report {
    pub fn new(shrink: usize) -> Self {
        let setup = Setup {
            version: env!("CARGO_PKG_VERSION").into(),
            profile: if cfg!(debug_assertions) {
                "debug"
            } else {
                "release"
            }
            .into(),
            cores: std::thread::available_parallelism().map_or(1, usize::from),
            shrink,
        };
        Self {
            setup,
            scenarios: Vec::new(),
            errors: Vec::new(),
        }
    }

    pub fn add(&mut self, scenario: &str, run: Result<Vec<Figure>>) {
        let figures = match run {
            Ok(figures) => figures,
            Err(error) => {
                return self
                    .errors
                    .push(format!("{scenario} did not finish: {error:#}"));
            }
        };
        let Some((_, known)) = self.scenarios.iter_mut().find(|(name, _)| name == scenario) else {
            return self.scenarios.push((scenario.into(), figures));
        };
        for figure in figures {
            match known.iter_mut().find(|old| old.title() == figure.title()) {
                Some(earlier) => earlier.runs.extend(figure.runs),
                None => known.push(figure),
            }
        }
    }

    /// Adds the runs that an earlier `save` wrote.
    pub fn include(&mut self, path: &Path) -> Result<()> {
        let read = || anyhow::Ok(serde_json::from_slice::<Self>(&fs::read(path)?)?);
        let earlier = read().with_context(|| format!("cannot read {}", path.display()))?;
        let (theirs, ours) = (&earlier.setup, &self.setup);
        ensure!(
            theirs == ours,
            "{} is from {theirs:?}, and this is {ours:?}",
            path.display()
        );
        for (scenario, figures) in earlier.scenarios {
            self.add(&scenario, Ok(figures));
        }
        self.errors.extend(earlier.errors);
        Ok(())
    }

    fn figures(&self) -> impl Iterator<Item = (&str, &Figure)> {
        let scenarios = self.scenarios.iter();
        scenarios
            .flat_map(|(scenario, figures)| figures.iter().map(move |f| (scenario.as_str(), f)))
    }

    pub fn failures(&self) -> Vec<String> {
        let missed = self
            .figures()
            .filter(|(_, figure)| figure.is_met() == Some(false));
        let missed = missed.map(|(scenario, figure)| {
            let (title, runs) = (figure.title(), &figure.runs);
            format!("{scenario} missed its target for {title:?}: {runs:.2?}")
        });
        missed.chain(self.errors.iter().cloned()).collect()
    }

    pub fn table(&self) -> String {
        let mut table = Table::new();
        table.load_style(presets::ASCII_MARKDOWN);
        table.set_header(["Scenario", "Figure", "Median", "Runs", "Target", "Met"]);
        for (scenario, figure) in self.figures() {
            table.add_row([
                scenario,
                &figure.title(),
                &rounded(figure.median()),
                &Vec::from_iter(figure.runs.iter().copied().map(rounded)).join(", "),
                &figure
                    .target
                    .map(|target| target.to_string())
                    .unwrap_or_default(),
                figure
                    .is_met()
                    .map_or("", |met| if met { "yes" } else { "NO" }),
            ]);
        }
        let Setup { profile, cores, .. } = &self.setup;
        format!("{table}\n{profile} build on {cores} cores; EC2 is simulated.")
    }

    /// Writes the JSON to `path`, and the plot beside it.
    pub fn save(&self, path: &Path) -> Result<()> {
        for (path, text) in [
            (path.with_extension("svg"), plot::svg(&self.scenarios)?),
            (path.to_owned(), serde_json::to_string_pretty(self)? + "\n"),
        ] {
            fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }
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

    #[test]
    fn saved_runs_join_those_of_the_same_setup_only() {
        let folder = bulkhead_lab::scratch_dir().unwrap();
        let path = folder.path().join("bench.json");
        let mut report = Report::new(1);
        let lap = |who, value| Figure::new("seconds", value).of(who);
        report.add("join", Ok(vec![lap("Bulkhead", 2.0), lap("floor", 1.0)]));
        report.save(&path).unwrap();
        report.include(&path).unwrap();
        assert!(report.table().contains("| 2, 2 "), "{}", report.table());
        assert!(Report::new(10).include(&path).is_err());

        let plot = fs::read_to_string(path.with_extension("svg")).unwrap();
        assert!(
            plot.contains(r#"width="130.0""#) && plot.contains(r#"width="65.0""#),
            "{plot}"
        );
    }
}
