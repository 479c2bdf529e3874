//! From what upstream runs with to Bulkhead's Helm values. No I/O.

mod cloud;
mod duties;
mod flags;
mod lease;
mod load_balancers;
mod placement;
mod variables;

use anyhow::ensure;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Map, Value, json};

use super::{release::NAME, store::Key, survey::Survey};

/// Takes the secrets that upstream keeps outside any Secret.
pub const NEW_SECRET: &str = "bulkhead-from-upstream";

/// No Node has this label, so a DaemonSet that selects it has no Pods and loses no setting.
pub const STOPPED: &str = "bulkhead.internal/stopped";

#[derive(Default)]
pub struct Plan {
    pub values: Value,
    /// The controllers that are on.
    pub duties: Vec<&'static str>,
    /// What does not carry over, and why.
    pub left: Vec<(String, String)>,
    /// Why upstream stays, narrowed. If there is no reason, it is stopped.
    pub keep_upstream: Vec<String>,
    /// An earlier hand-over left upstream the load balancers alone, and the values add only those.
    pub completes: bool,
    /// Whether one Lease keeps the two apart.
    pub shares_lease: bool,
    /// What the cloud must let the provider's ServiceAccount do, as it lets upstream's.
    pub trust: Option<String>,
    /// The keys of [`NEW_SECRET`].
    pub moved: Vec<Moved>,
}

pub struct Moved {
    pub key: String,
    pub from: Place,
    contents: String,
}

pub enum Place {
    /// The literal value of upstream's variable that is named as the key is.
    Variable,
    File(String),
    ConfigMap(Key),
}

impl Plan {
    pub fn new(survey: &Survey, keep_upstream: bool) -> anyhow::Result<Self> {
        let mut plan = Self::default();
        flags::carry(survey, &mut plan)?;
        duties::carry(survey, &mut plan)?;
        if plan.duties.is_empty() {
            return Self::completing(survey, keep_upstream);
        }
        load_balancers::carry(survey, keep_upstream, &mut plan);
        lease::choose(survey, keep_upstream, &mut plan);
        cloud::carry(survey, &mut plan);
        variables::carry(survey, &mut plan);
        placement::carry(survey, &mut plan)?;
        Ok(plan)
    }

    fn completing(survey: &Survey, keep_upstream: bool) -> anyhow::Result<Self> {
        let mut plan = Self {
            completes: true,
            ..Self::default()
        };
        load_balancers::carry(survey, keep_upstream, &mut plan);
        let upstream = &survey.upstream;
        ensure!(
            plan.takes_load_balancers(),
            "{upstream} runs no controller that Bulkhead replaces. If it was narrowed for a \
             hand-over, go on with the values and steps from before"
        );
        ensure!(
            survey.is_installed,
            "{upstream} runs no controller but service, and no release named {NAME} is at work in \
             its namespace. If a hand-over is under way, finish it first. For another release, \
             follow the steps in migrating.md"
        );
        plan.keep_upstream = lease::reasons_to_keep(survey, false);
        Ok(plan)
    }

    pub fn takes_load_balancers(&self) -> bool {
        self.duties.contains(&"service")
    }

    /// The Secret as the first step will make it, for the dry run alone.
    pub fn new_secret(&self) -> Value {
        let entry = |it: &Moved| (it.key.clone(), BASE64_STANDARD.encode(&it.contents).into());
        let data = Map::from_iter(self.moved.iter().map(entry));
        json!({ "kind": "Secret", "metadata": { "name": NEW_SECRET }, "data": data })
    }

    /// `path` has dots between its keys, as in Helm's `--set`.
    fn at(&mut self, path: &str) -> &mut Value {
        let keys = path.split('.');
        keys.fold(&mut self.values, |value, key| &mut value[key])
    }

    fn set(&mut self, path: &str, value: impl Into<Value>) {
        *self.at(path) = value.into();
    }

    /// Adds an item to a list, unless it is there.
    fn add(&mut self, path: &str, item: impl Into<Value>) {
        match (self.at(path), item.into()) {
            (Value::Array(list), item) if list.contains(&item) => {}
            (Value::Array(list), item) => list.push(item),
            (unset, item) => *unset = json!([item]),
        }
    }

    fn leave(&mut self, what: impl Into<String>, why: impl Into<String>) {
        let entry = (what.into(), why.into());
        if !self.left.contains(&entry) {
            self.left.push(entry);
        }
    }
}

/// Kubernetes expands `$(NAME)` and `$$` in arguments and variables, and this text is final.
fn literal(text: &str) -> String {
    text.replace('$', "$$")
}
