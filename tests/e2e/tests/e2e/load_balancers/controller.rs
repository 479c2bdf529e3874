//! The `service` controller, on a real API server.

mod backends;
mod dry_run;
mod leaders;
mod lifecycle;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use bulkhead_lab::{Lab, ServiceExt, TestService, eventually};

const STATES: &str = "bulkhead_load_balancers";
const STUCK: &str = "bulkhead_load_balancers_stuck";

/// Creates the Service, waits for its address, and gives its load balancer's name.
async fn served(lab: &Lab, service: TestService) -> Result<String> {
    let service = lab.cluster.create_service(service).await?;
    let name = service.metadata.name.as_deref().unwrap_or_default();
    lab.cluster.wait_for_hostname(name).await?;
    Ok(service.load_balancer_name())
}

async fn wait_for_backends(lab: &Lab, balancer: &str, wanted: &BTreeSet<String>) -> Result<()> {
    eventually(&format!("the backends to be {wanted:?}"), async || {
        let backends = lab.ec2.backends(balancer);
        ensure!(backends == *wanted, "they are {backends:?}");
        Ok(())
    })
    .await
}

/// How often a controller has tried to write to the Service.
fn patches_of(lab: &Lab, name: &str) -> Result<usize> {
    let writes = lab.cluster.writes()?.into_iter();
    Ok(writes
        .filter(|it| it.resource.starts_with("services") && it.name == name)
        .count())
}

/// The message of the Service's first Event with this reason.
async fn told(lab: &Lab, name: &str, reason: &str) -> Result<String> {
    let event = lab.cluster.wait_for_event(name, reason).await?;
    Ok(event.message.unwrap_or_default())
}
