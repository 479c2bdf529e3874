//! What Kubernetes stores, and the rules by which it changes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::{Value, json};

use crate::clock;

/// An HTTP status, and its reason.
pub(crate) type Refusal = (u16, &'static str);

pub(crate) const NOT_FOUND: Refusal = (404, "NotFound");
const CONFLICT: Refusal = (409, "Conflict");
const INVALID: Refusal = (422, "Invalid");

#[derive(Default)]
pub(crate) struct Cluster {
    pub version: u64,
    pub nodes: BTreeMap<String, Arc<Value>>,
    /// By name. All are in one namespace.
    pub services: BTreeMap<String, Arc<Value>>,
    /// Every version of every Node and Service, oldest first.
    pub changes: Vec<Change>,
    pub lease: Option<Value>,
    /// The version and the Nodes of each listing, which its later pages show too.
    listings: Vec<(u64, Vec<Arc<Value>>)>,
}

pub(crate) struct Change {
    pub at: Duration,
    pub version: u64,
    /// As a watch names it.
    pub kind: &'static str,
    pub object: Arc<Value>,
}

impl Cluster {
    pub fn node(&self, name: &str) -> Result<Arc<Value>, Refusal> {
        self.nodes.get(name).cloned().ok_or(NOT_FOUND)
    }

    pub fn create(&mut self, mut object: Value) -> Arc<Value> {
        object["metadata"]["uid"] = format!("uid-{}", self.version).into();
        object["metadata"]["creationTimestamp"] = clock::text().into();
        self.store("ADDED", object)
    }

    /// As its owner, whose edit of the type also clears the status.
    pub fn edit_service(&mut self, name: &str, patch: &Value) {
        let mut service = Value::clone(&self.services[name]);
        json_patch::merge(&mut service, patch);
        self.store("MODIFIED", service);
    }

    pub fn delete_service(&mut self, name: &str) {
        self.delete(self.services[name].clone());
    }

    /// `token` is a listing's number and a place in it.
    pub fn list_nodes(&mut self, token: Option<&str>, limit: usize) -> Result<Value, Refusal> {
        let (number, from) = match token {
            Some(token) => serde_json::from_str(token).map_err(|_| INVALID)?,
            None => {
                let nodes = self.nodes.values().cloned().collect();
                self.listings.push((self.version, nodes));
                (self.listings.len() - 1, 0_usize)
            }
        };
        let (version, nodes) = &self.listings[number];
        let to = nodes.len().min(from + limit);
        let mut page = list("Node", *version, &nodes[from..to]);
        if to < nodes.len() {
            page["metadata"]["continue"] = json!([number, to]).to_string().into();
        }
        Ok(page)
    }

    /// A merge patch, of the Node or of its status. A strategic one merges conditions by type.
    pub fn patch_node(
        &mut self,
        name: &str,
        patch: Value,
        of_status: bool,
        strategic: bool,
    ) -> Result<Arc<Value>, Refusal> {
        self.patch(self.node(name)?, patch, of_status, strategic)
    }

    pub fn patch(
        &mut self,
        old: Arc<Value>,
        mut patch: Value,
        of_status: bool,
        strategic: bool,
    ) -> Result<Arc<Value>, Refusal> {
        check_preconditions(&patch["metadata"], &old)?;
        if strategic {
            spell_out_lists(&mut patch["status"], &old["status"]);
        }
        let mut new = Value::clone(&old);
        json_patch::merge(&mut new, &patch);
        let kept = if of_status { "spec" } else { "status" };
        new[kept] = old[kept].clone();

        let is_changed =
            |key: &str| !old["spec"][key].is_null() && old["spec"][key] != new["spec"][key];
        let gains_finalizer = finalizers(&new)
            .iter()
            .any(|it| !finalizers(&old).contains(it));
        if is_changed("providerID")
            || is_changed("podCIDRs")
            || (is_deleted(&old) && gains_finalizer)
        {
            return Err(INVALID);
        }
        Ok(match is_deleted(&new) && finalizers(&new).is_empty() {
            true => self.store("DELETED", new),
            false if new == *old => old,
            false => self.store("MODIFIED", new),
        })
    }

    pub fn delete_node(&mut self, name: &str, options: &Value) -> Result<Arc<Value>, Refusal> {
        let old = self.node(name)?;
        check_preconditions(&options["preconditions"], &old)?;
        Ok(self.delete(old))
    }

    fn delete(&mut self, old: Arc<Value>) -> Arc<Value> {
        let mut new = Value::clone(&old);
        if finalizers(&old).is_empty() {
            return self.store("DELETED", new);
        }
        if is_deleted(&old) {
            return old;
        }
        new["metadata"]["deletionTimestamp"] = clock::text().into();
        self.store("MODIFIED", new)
    }

    /// Creates it, or replaces the version that it names.
    pub fn write_lease(&mut self, mut lease: Value) -> Result<Value, Refusal> {
        let version = |lease: &Value| lease["metadata"]["resourceVersion"].clone();
        if self.lease.as_ref().map(version).unwrap_or_default() != version(&lease) {
            return Err(CONFLICT);
        }
        self.version += 1;
        lease["metadata"]["resourceVersion"] = self.version.to_string().into();
        Ok(self.lease.insert(lease).clone())
    }

    fn store(&mut self, kind: &'static str, mut object: Value) -> Arc<Value> {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        let name = object["metadata"]["name"]
            .as_str()
            .expect("a name")
            .to_owned();
        let object = Arc::new(object);
        let stored = match object["kind"] == "Service" {
            true => &mut self.services,
            false => &mut self.nodes,
        };
        match kind {
            "DELETED" => stored.remove(&name),
            _ => stored.insert(name, object.clone()),
        };
        self.changes.push(Change {
            at: clock::elapsed(),
            version: self.version,
            kind,
            object: object.clone(),
        });
        object
    }
}

pub(crate) fn list(kind: &str, version: u64, items: &[Arc<Value>]) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": format!("{kind}List"),
        "metadata": {"resourceVersion": version.to_string()},
        "items": items,
    })
}

pub(crate) fn finalizers(node: &Value) -> &[Value] {
    items(&node["metadata"]["finalizers"])
}

pub(crate) fn is_deleted(node: &Value) -> bool {
    !node["metadata"]["deletionTimestamp"].is_null()
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn check_preconditions(given: &Value, node: &Value) -> Result<(), Refusal> {
    let holds = |key: &str| given[key].is_null() || given[key] == node["metadata"][key];
    (holds("uid") && holds("resourceVersion"))
        .then_some(())
        .ok_or(CONFLICT)
}

/// Turns a strategic patch of the status into a plain one.
fn spell_out_lists(patch: &mut Value, old: &Value) {
    if let Some(addresses) = patch.get_mut("addresses").and_then(Value::as_array_mut) {
        addresses.retain(|address| address["$patch"].is_null());
    }
    let mut conditions = items(&old["conditions"]).to_vec();
    for mut new in items(&patch["conditions"]).iter().cloned() {
        // Their times come from the real clock, and no decision reads them.
        let times = json!({"lastHeartbeatTime": null, "lastTransitionTime": null});
        json_patch::merge(&mut new, &times);
        conditions.retain(|old| old["type"] != new["type"]);
        if new["$patch"] != "delete" {
            conditions.push(new);
        }
    }
    patch["conditions"] = conditions.into();
}
