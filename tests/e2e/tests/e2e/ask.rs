//! Short ways to ask a running provider about instances.

use anyhow::{Result, bail};
use bulkhead_client::{Client, Error, Lookup, ProviderArgs};
use bulkhead_lab::{Launch, PATIENCE, Service};
use bulkhead_proto::v1::{
    BatchGetInstancesRequest, Instance, InstanceQuery, ListInstancesRequest, SyncRoutesRequest,
    SyncRoutesResponse, WantedRoute,
};

/// A provider, and a client on its socket. Every read is a fresh one.
pub struct Asker {
    pub service: Service,
    pub client: Client,
}

pub fn by_id(provider_id: impl Into<String>) -> InstanceQuery {
    InstanceQuery {
        provider_id: provider_id.into(),
        ..InstanceQuery::default()
    }
}

pub fn by_name(node_name: impl Into<String>) -> InstanceQuery {
    InstanceQuery {
        node_name: node_name.into(),
        ..InstanceQuery::default()
    }
}

pub fn by_address(ip_address: impl Into<String>) -> InstanceQuery {
    InstanceQuery {
        ip_address: ip_address.into(),
        ..InstanceQuery::default()
    }
}

pub fn route(destination: &str, provider_id: &str) -> WantedRoute {
    WantedRoute {
        destination: destination.into(),
        provider_id: provider_id.into(),
    }
}

impl Asker {
    pub async fn start(launch: Launch) -> Result<Self> {
        let service = launch.start().await?;
        let args = ProviderArgs {
            provider_endpoint: vec![service.endpoint()],
            ..ProviderArgs::default()
        };
        let client = Client::new(&args, "test")?.with_timeout(PATIENCE);
        Ok(Self { service, client })
    }

    pub async fn all(&self, queries: impl IntoIterator<Item = InstanceQuery>) -> Vec<Lookup> {
        let request = BatchGetInstancesRequest {
            queries: queries.into_iter().collect(),
            max_age: Some(Default::default()),
            ..BatchGetInstancesRequest::default()
        };
        self.client.batch_get_instances(request).await
    }

    /// For each query: the instance's ID, `absent`, or the code of an unknown answer.
    pub async fn verdicts(&self, queries: impl IntoIterator<Item = InstanceQuery>) -> Vec<String> {
        let verdict = |lookup| match lookup {
            Lookup::Found(found) => found.instance.id,
            Lookup::Absent => "absent".to_owned(),
            Lookup::Unknown(error) => format!("{:?}", error.code()),
        };
        self.all(queries).await.into_iter().map(verdict).collect()
    }

    pub async fn found(&self, query: InstanceQuery) -> Result<Instance> {
        match self.all([query]).await.pop() {
            Some(Lookup::Found(found)) => Ok(found.instance),
            other => bail!("expected an instance, got {other:?}"),
        }
    }

    pub async fn unknown(&self, query: InstanceQuery) -> Result<Error> {
        match self.all([query]).await.pop() {
            Some(Lookup::Unknown(error)) => Ok(error),
            other => bail!("expected an error, got {other:?}"),
        }
    }

    /// Makes these the only routes in 10.244.0.0/16.
    pub async fn sync_routes(&self, routes: Vec<WantedRoute>) -> Result<Vec<SyncRoutesResponse>> {
        let request = SyncRoutesRequest {
            scope: vec!["10.244.0.0/16".into()],
            routes,
            ..SyncRoutesRequest::default()
        };
        let mut stream = self.client.sync_routes(request).await?;
        let mut results = Vec::new();
        while let Some(result) = stream.next().await? {
            results.push(result);
        }
        Ok(results)
    }

    /// The IDs of the cluster's members, in order.
    pub async fn members(&self) -> Result<Vec<String>> {
        let request = ListInstancesRequest {
            max_age: Some(Default::default()),
            ..ListInstancesRequest::default()
        };
        let listed = self.client.list_all_instances(request).await?.instances;
        Ok(listed.into_iter().map(|instance| instance.id).collect())
    }
}

/// Each address as `<type> <address>`.
pub fn addresses(instance: &Instance) -> Vec<String> {
    let all = instance.addresses.iter();
    all.map(|entry| format!("{:?} {}", entry.r#type(), entry.address))
        .collect()
}

pub fn sorted(ids: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    let mut ids: Vec<String> = ids.into_iter().map(Into::into).collect();
    ids.sort();
    ids
}

/// Runs a provider that must refuse to start, and returns all that it printed.
pub async fn refusal(launch: Launch) -> Result<String> {
    let output = launch.run().await?;
    let printed = output.stdout + &output.stderr;
    if output.code.is_none_or(|code| code == 0) || printed.contains("panicked") {
        bail!("expected a refusal, got {:?}: {printed}", output.code);
    }
    Ok(printed)
}
