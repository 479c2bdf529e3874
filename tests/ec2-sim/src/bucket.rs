//! EC2's and ELB's token buckets, at the sizes that AWS documents.

use std::collections::HashMap;
use std::time::Instant;

pub(crate) const UNFILTERED: &str = "DescribeInstances:unfiltered";
pub(crate) const UNFILTERED_GROUPS: &str = "DescribeSecurityGroups:unfiltered";
pub(crate) const TERMINATED_INSTANCES: &str = "TerminateInstances:instances";

struct Bucket {
    size: f64,
    refill: f64,
    tokens: f64,
    at: Instant,
}

impl Bucket {
    fn full(size: f64, refill: f64, now: Instant) -> Self {
        Self {
            size,
            refill,
            tokens: size,
            at: now,
        }
    }
}

#[derive(Default)]
pub(crate) struct Buckets(HashMap<String, Bucket>);

impl Buckets {
    pub(crate) fn set(&mut self, name: &str, size: f64, refill: f64) {
        self.0
            .insert(name.into(), Bucket::full(size, refill, Instant::now()));
    }

    pub(crate) fn drain(&mut self, name: &str, now: Instant) {
        self.refilled(name, now).tokens = 0.0;
    }

    pub(crate) fn take(&mut self, name: &str, tokens: f64, now: Instant) -> bool {
        let bucket = self.refilled(name, now);
        let enough = bucket.tokens >= tokens;
        if enough {
            bucket.tokens -= tokens;
        }
        enough
    }

    /// One token from each, or none from any.
    pub(crate) fn take_from_each(&mut self, names: &[String], now: Instant) -> bool {
        let enough = names.iter().all(|it| self.refilled(it, now).tokens >= 1.0);
        enough && names.iter().all(|name| self.take(name, 1.0, now))
    }

    fn refilled(&mut self, name: &str, now: Instant) -> &mut Bucket {
        let (size, refill) = documented(name);
        let bucket = self
            .0
            .entry(name.into())
            .or_insert_with(|| Bucket::full(size, refill, now));
        let gained = now.saturating_duration_since(bucket.at).as_secs_f64() * bucket.refill;
        bucket.tokens = (bucket.tokens + gained).min(bucket.size);
        bucket.at = bucket.at.max(now);
        bucket
    }
}

/// Size, and tokens regained a second.
fn documented(name: &str) -> (f64, f64) {
    let of_elb = name.strip_prefix("elb:").or(name.strip_prefix("elbv2:"));
    match of_elb.unwrap_or(name) {
        "account" | "non-mutating" => (40.0, 10.0),
        "registration" => (20.0, 4.0),
        "mutating" => (20.0, 3.0),
        "resource-intensive" => (10.0, 0.2),
        UNFILTERED | UNFILTERED_GROUPS => (50.0, 10.0),
        TERMINATED_INSTANCES => (1000.0, 20.0),
        "DescribeInstanceTopology" => (1.0, 1.0),
        "CreateTags" | "DeleteTags" => (100.0, 10.0),
        "ModifyNetworkInterfaceAttribute" | "TerminateInstances" => (100.0, 5.0),
        read if read.starts_with("Describe") => (100.0, 20.0),
        _ => (50.0, 5.0),
    }
}
