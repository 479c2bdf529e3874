//! What is particular to Oracle Cloud.

mod cluster;
mod environments;
mod reads;
mod refusals;
mod sdk;
mod settings;
mod tables;
mod writes;

use anyhow::Result;
use bulkhead_lab::Launch;
use bulkhead_lab::oci::Oci;

use crate::ask::Asker;

async fn start() -> Result<(Oci, Asker)> {
    let oci = Oci::start()?;
    let provider = Asker::start(Launch::oci_provider(&oci).arg("--refresh-interval=1h")).await?;
    Ok((oci, provider))
}
