//! What one contestant's go at a piece of work cost, and how ours compares with the others'.

use std::time::Duration;

use anyhow::Result;
use bulkhead_lab::Service;
use bulkhead_lab::ec2::Ec2;

use super::contestant::Contestant;
use super::report::{Figure, Target};

pub const SECONDS: &str = "seconds";
pub const REQUESTS: &str = "EC2 requests";
pub const THROTTLED: &str = "throttled";
pub const CPU: &str = "CPU seconds";
pub const MEMORY: &str = "peak MiB";
const STANDBY_CPU: &str = "standbys' CPU seconds";
const STANDBY_MEMORY: &str = "standbys' peak MiB";
pub const ONE_MORE: &str = "one more Node, ms";
pub const AFTER_BURST: &str = "one more just after a burst, ms";
pub const MEDIAN_JOIN: &str = "median join, ms";
pub const P90_JOIN: &str = "90th percentile join, ms";

pub struct Lap {
    contestant: Contestant,
    measures: Vec<(&'static str, f64)>,
}

impl Lap {
    /// With what `services` have cost the machine and the account so far.
    pub fn of(
        contestant: Contestant,
        took: Option<Duration>,
        services: &[Service],
        ec2: &Ec2,
    ) -> Result<Self> {
        let mut measures = Vec::from_iter(took.map(|took| (SECONDS, took.as_secs_f64())));
        if !services.is_empty() {
            measures.extend(traffic(ec2));
        }
        let (working, standbys) = services.split_at(services.len().min(2));
        for (group, cpu, memory) in [
            (working, CPU, MEMORY),
            (standbys, STANDBY_CPU, STANDBY_MEMORY),
        ] {
            let usages: Vec<_> = group.iter().map(|s| s.usage()).collect::<Result<_>>()?;
            if !usages.is_empty() {
                let peak: u64 = usages.iter().map(|usage| usage.peak_resident_bytes).sum();
                let used: Duration = usages.iter().map(|usage| usage.cpu).sum();
                measures.extend([
                    (cpu, used.as_secs_f64()),
                    (memory, peak as f64 / f64::from(1 << 20)),
                ]);
            }
        }
        Ok(Self {
            contestant,
            measures,
        })
    }

    /// With the requests alone, for contestants that ran before the lap began.
    pub fn of_traffic(contestant: Contestant, took: Option<Duration>, ec2: &Ec2) -> Self {
        let mut measures = Vec::from_iter(took.map(|took| (SECONDS, took.as_secs_f64())));
        measures.extend(traffic(ec2));
        Self {
            contestant,
            measures,
        }
    }

    pub fn add(&mut self, measure: &'static str, value: f64) {
        self.measures.push((measure, value));
    }
}

fn traffic(ec2: &Ec2) -> [(&'static str, f64); 2] {
    let (requests, throttled) = (ec2.total_calls() as f64, ec2.throttled() as f64);
    [(REQUESTS, requests), (THROTTLED, throttled)]
}

/// The most that one of our measures may be.
#[derive(Clone, Copy)]
pub enum Goal {
    Value(&'static str, f64),
    /// As a multiple of a rival's in the same run.
    Ratio(&'static str, Contestant, f64),
}

/// Every measure of every lap, then the ratios whose rival raced. We must never be throttled.
pub fn figures(laps: &[Lap], goals: &[Goal]) -> Vec<Figure> {
    let measures = |contestant| {
        let laps = laps.iter().filter(move |lap| lap.contestant == contestant);
        laps.flat_map(|lap| lap.measures.iter().copied())
    };
    let limit = |wanted| {
        let mut goals = goals.iter().chain(&[Goal::Value(THROTTLED, 0.0)]);
        goals.find_map(|goal| match *goal {
            Goal::Value(measure, most) if measure == wanted => Some(Target::AtMost(most)),
            _ => None,
        })
    };
    let mut figures = Vec::new();
    for contestant in Contestant::ALL {
        for (measure, value) in measures(contestant) {
            let target = limit(measure).filter(|_| contestant == Contestant::Ours);
            figures.push(
                Figure::new(measure, value)
                    .of(contestant.name())
                    .target(target),
            );
        }
    }
    for goal in goals {
        let Goal::Ratio(measure, rival, most) = *goal else {
            continue;
        };
        let value = |contestant| Some(measures(contestant).find(|(name, _)| *name == measure)?.1);
        if let Some((ours, theirs)) = value(Contestant::Ours).zip(value(rival)) {
            let name = format!("{measure}: Bulkhead / {}", rival.name());
            figures.push(Figure::new(name, ours / theirs).target(Target::MedianAtMost(most)));
        }
    }
    figures
}
