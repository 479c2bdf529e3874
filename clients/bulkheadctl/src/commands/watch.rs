//! `watch`: the inventory and its changes, across the provider's restarts.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bulkhead_client::{Client, Error, Events};
use bulkhead_proto::v1::{Instance, WatchInstancesRequest, WatchInstancesResponse};
use serde_json::{Value, json};
use tonic::Code;

use super::filter::Filter;
use crate::{
    failure::{Exit, Failure},
    instance_view,
    output::{Output, cell, note},
};

const RECONNECT_PAUSE: Duration = Duration::from_secs(1);

/// A provider that is down at the start is an error. One that goes down later is waited for.
pub async fn run(provider: &Client, output: Output, filter: Filter) -> Result<Exit, Failure> {
    let request = WatchInstancesRequest {
        filter: filter.message(),
    };
    let mut stream = provider.watch_instances_with(request.clone()).await?;
    let mut shown = Shown::default();
    loop {
        match stream.next().await {
            Ok(Some(message)) => {
                for event in shown.apply(message) {
                    output.event(&event, line)?;
                }
            }
            // The provider ignored the filter, and would again.
            Err(error) if error.code() == Code::Unimplemented => return Err(error.into()),
            ended => {
                let error = ended.err();
                let why = error
                    .as_ref()
                    .map_or("the watch ended".into(), Error::to_string);
                note(format!("warning: {why}; reconnecting"));
                stream = reconnect(provider, &request, error).await?;
                shown.expect_snapshot();
            }
        }
    }
}

async fn reconnect(
    provider: &Client,
    request: &WatchInstancesRequest,
    mut last_error: Option<Error>,
) -> Result<Events<WatchInstancesResponse>, Error> {
    loop {
        let asked = last_error.as_ref().and_then(Error::retry_after);
        tokio::time::sleep(asked.unwrap_or_default().max(RECONNECT_PAUSE)).await;
        match provider.watch_instances_with(request.clone()).await {
            Err(error) if may_pass(&error) => last_error = Some(error),
            outcome => return outcome,
        }
    }
}

fn may_pass(error: &Error) -> bool {
    use Code::{Aborted, DeadlineExceeded, ResourceExhausted, Unavailable};
    [Aborted, DeadlineExceeded, ResourceExhausted, Unavailable].contains(&error.code())
}

/// What has been printed, so that a new snapshot prints only what changed meanwhile.
#[derive(Default)]
struct Shown {
    instances: BTreeMap<String, Instance>,
    /// Printed before the present snapshot, and not yet seen in it.
    unconfirmed: BTreeSet<String>,
}

impl Shown {
    fn expect_snapshot(&mut self) {
        self.unconfirmed = self.instances.keys().cloned().collect();
    }

    fn apply(&mut self, mut message: WatchInstancesResponse) -> Vec<Value> {
        let event = |kind, instance: &Instance| json!({ "event": kind, "instance": instance_view::json(instance) });
        let mut events = Vec::new();
        for instance in message.instances {
            self.unconfirmed.remove(&instance.id);
            match self.instances.get(&instance.id) {
                None => events.push(event("added", &instance)),
                Some(before) if *before != instance => events.push(event("changed", &instance)),
                Some(_) => {}
            }
            self.instances.insert(instance.id.clone(), instance);
        }
        if message.snapshot_complete {
            message
                .removed_ids
                .extend(std::mem::take(&mut self.unconfirmed));
        }
        let removed = message
            .removed_ids
            .iter()
            .filter_map(|id| self.instances.remove(id));
        events.extend(removed.map(|instance| event("removed", &instance)));
        if message.snapshot_complete {
            events.push(json!({ "event": "synced" }));
        }
        events
    }
}

/// Later rows are not known yet, so the columns have fixed widths.
fn line(event: &Value) -> String {
    let kind = cell(event, "/event");
    let Some(instance) = event.get("instance") else {
        return kind;
    };
    let [id, state, size, zone, address, name] =
        instance_view::COLUMNS.map(|(_, pointer)| cell(instance, pointer));
    let line = format!("{kind:7}  {id:19}  {state:13}  {size:12}  {zone:11}  {address:15}  {name}");
    match instance_view::has_scope(instance) {
        true => format!("{line}  {}", cell(instance, "/scope")),
        false => line,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn snapshot(shown: &mut Shown, instances: &[(&str, &str)]) -> Vec<String> {
        let instance = |(id, zone): &(&str, &str)| Instance {
            id: (*id).into(),
            zone: (*zone).into(),
            ..Instance::default()
        };
        shown.expect_snapshot();
        let events = shown.apply(WatchInstancesResponse {
            instances: instances.iter().map(instance).collect(),
            snapshot_complete: true,
            ..Default::default()
        });
        let summary = |event| format!("{} {}", cell(event, "/event"), cell(event, "/instance/id"));
        events.iter().map(summary).collect()
    }

    #[test]
    fn a_new_snapshot_prints_what_was_missed_and_nothing_else() {
        let mut shown = Shown::default();
        snapshot(&mut shown, &[("same", "a"), ("moved", "a"), ("gone", "a")]);
        assert_eq!(
            snapshot(&mut shown, &[("same", "a"), ("moved", "b"), ("new", "a")]),
            ["changed moved", "added new", "removed gone", "synced -"]
        );
    }
}
