//! `TerminateInstances`.

use super::instance_xml::write_state;
use super::{ApiError, Reply, named_instances, required_list, take_tokens};
use crate::account::Account;
use crate::bucket::TERMINATED_INSTANCES;
use crate::{Instance, Request, State};

pub(super) fn terminate(account: &mut Account, request: &Request) -> Result<Reply, ApiError> {
    let ids = required_list(request, "InstanceId")?;
    take_tokens(account, TERMINATED_INSTANCES, ids.len())?;
    let named: Vec<Instance> = named_instances(account, &ids)?
        .into_iter()
        .cloned()
        .collect();
    let alive = |i: &&Instance| !matches!(i.state, State::ShuttingDown | State::Terminated);
    let protected: Vec<_> = named.iter().filter(alive).filter(|i| i.protected).collect();
    // A protected instance fails the call, but shields only its own zone.
    for instance in named.iter().filter(alive) {
        if protected.iter().all(|other| other.zone != instance.zone) {
            account
                .fleet
                .shut_down(&instance.id, account.settings.shutdown_time);
        }
    }
    if let Some(instance) = protected.first() {
        let message = format!(
            "The instance '{}' may not be terminated. \
             Modify its 'disableApiTermination' instance attribute and try again.",
            instance.id
        );
        return Err(ApiError::bad("OperationNotPermitted", message));
    }
    Ok(Reply::new(named.len(), move |xml| {
        xml.set("instancesSet", named, |xml, instance| {
            let done = instance.state == State::Terminated;
            xml.text("instanceId", &instance.id);
            write_state(
                xml,
                "currentState",
                if done {
                    instance.state
                } else {
                    State::ShuttingDown
                },
            );
            write_state(xml, "previousState", instance.state);
        });
    }))
}
