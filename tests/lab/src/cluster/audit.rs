//! What the programs under test asked of the API server, from its own audit log.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{ADMIN, Cluster};

const LOG: &str = "audit.log";
/// The lab asks for a Node of this name to see whether a user's rights have arrived.
pub(super) const UNRECORDED_NAME: &str = "lab-probe";

#[derive(Clone, Debug)]
pub struct ApiRequest {
    pub user: String,
    /// `get`, `list`, `watch`, `create`, `update`, `patch` or `delete`.
    pub verb: String,
    /// As in RBAC: `nodes`, `nodes/status`, `events`, `leases`. Empty for `/version` and the like.
    pub resource: String,
    pub name: String,
    pub code: u16,
}

impl ApiRequest {
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }

    pub fn succeeded(&self) -> bool {
        self.code < 300
    }
}

pub(super) fn flags(dir: &Path) -> Result<[String; 2]> {
    let probe = json!({ "resources": ["nodes"], "resourceNames": [UNRECORDED_NAME] });
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            { "level": "None", "users": [ADMIN, "system:apiserver"] },
            { "level": "None", "resources": [probe] },
            { "level": "Metadata" },
        ],
    });
    fs::write(dir.join("audit-policy.json"), policy.to_string())?;
    Ok([
        "--audit-policy-file=audit-policy.json".into(),
        format!("--audit-log-path={LOG}"),
    ])
}

impl Cluster {
    /// Every request so far by anyone but the administrator, refused ones too. A write is logged
    /// just after watchers see it, so wait for a count before asserting that it is exact.
    pub fn requests(&self) -> Result<Vec<ApiRequest>> {
        let log = fs::read_to_string(self.dir.path().join(LOG)).context("no audit log")?;
        // The last line may be half written.
        let events = log
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let once_each =
            events.filter(|e| (e["verb"] == "watch") == (e["stage"] == "ResponseStarted"));
        Ok(once_each.map(|event| parse(&event)).collect())
    }

    /// The `requests` that tried to change anything, Events and Leases included.
    pub fn writes(&self) -> Result<Vec<ApiRequest>> {
        Ok(self
            .requests()?
            .into_iter()
            .filter(ApiRequest::is_write)
            .collect())
    }

    /// The `writes` to the Node called `name` or to its status.
    pub fn writes_to(&self, name: &str) -> Result<Vec<ApiRequest>> {
        let to_node =
            |write: &ApiRequest| write.resource.starts_with("nodes") && write.name == name;
        Ok(self.writes()?.into_iter().filter(to_node).collect())
    }
}

fn parse(event: &Value) -> ApiRequest {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let object = &event["objectRef"];
    let resource = [&object["resource"], &object["subresource"]].map(Value::as_str);
    ApiRequest {
        user: text(&event["user"]["username"]),
        verb: text(&event["verb"]),
        resource: resource.into_iter().flatten().collect::<Vec<_>>().join("/"),
        name: text(&object["name"]),
        code: event["responseStatus"]["code"]
            .as_u64()
            .map_or(0, |code| code as u16),
    }
}
