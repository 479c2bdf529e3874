//! Keeps the state of the connection to the provider, and learns its identity on each new one.

use std::{sync::Arc, time::Duration};

use bulkhead_client::{Client, Error};
use bulkhead_decisions::model::Cloud;
use tokio::time::sleep;
use tonic::Code;

use crate::{
    cluster::Nodes,
    connection::{Connection, Failure},
};

const CHECK_PERIOD: Duration = Duration::from_secs(2);
const RETRY_PERIOD: Duration = Duration::from_millis(500);
const CHECK_DEADLINE: Duration = Duration::from_secs(4);

pub(crate) async fn monitor(client: Client, connection: Arc<Connection>, nodes: Arc<Nodes>) {
    let client = client.with_timeout(CHECK_DEADLINE);
    let mut identified_in = None;
    let mut failures = 0;
    loop {
        match check(&client, &nodes, &mut identified_in).await {
            Ok(()) => {
                failures = 0;
                connection.succeeded();
            }
            Err(failure) => {
                failures += 1;
                // A check that timed out has moved the client on to the next endpoint.
                if failures > 1 || !connection.is_up() {
                    connection.failed(&failure);
                }
            }
        }
        let is_well = failures == 0;
        sleep(if is_well { CHECK_PERIOD } else { RETRY_PERIOD }).await;
    }
}

/// `identified_in` is the client's epoch when the identity was last read.
async fn check(
    client: &Client,
    nodes: &Nodes,
    identified_in: &mut Option<u64>,
) -> Result<(), Failure> {
    if !client.is_serving().await? {
        return Err(Failure::Unreachable("it is not serving".into()));
    }
    if *identified_in != Some(client.epoch()) {
        let cloud = Cloud::new(client.get_identity().await?);
        let unusable = |error| Failure::Rejected(format!("its naming cannot be used: {error}"));
        nodes.set_cloud(cloud.map_err(unusable)?);
        *identified_in = Some(client.epoch());
    }
    Ok(())
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.code() {
            Code::Unauthenticated | Code::PermissionDenied => Self::Rejected(error.to_string()),
            _ => Self::Unreachable(error.to_string()),
        }
    }
}
