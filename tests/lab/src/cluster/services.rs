//! The Services of the namespace `default`.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Service;
use kube::Api;
use kube::api::Patch;
use serde_json::Value;

use super::Cluster;
use crate::{ServiceExt, eventually};

impl Cluster {
    pub fn services(&self) -> Api<Service> {
        Api::namespaced(self.client(), "default")
    }

    /// The first try can come before the API server has its range of addresses.
    pub async fn create_service(&self, service: impl Into<Service>) -> Result<Service> {
        let service = service.into();
        let created = eventually("the API server to take Services", async || {
            match self.services().create(&Default::default(), &service).await {
                Err(kube::Error::Api(status)) if status.code >= 500 => Err(status.into()),
                outcome => Ok(outcome),
            }
        });
        Ok(created.await??)
    }

    pub async fn service(&self, name: &str) -> Result<Service> {
        let service = self.services().get(name).await;
        service.with_context(|| format!("cannot get Service {name}"))
    }

    /// A JSON merge patch of the Service's metadata or spec.
    pub async fn patch_service(&self, name: &str, patch: Value) -> Result<Service> {
        let (params, patch) = (Default::default(), Patch::Merge(patch));
        Ok(self.services().patch(name, &params, &patch).await?)
    }

    pub async fn delete_service(&self, name: &str) -> Result<()> {
        self.services().delete(name, &Default::default()).await?;
        Ok(())
    }

    pub async fn wait_for_hostname(&self, name: &str) -> Result<String> {
        eventually(
            &format!("Service {name} to get a hostname"),
            async || match self.service(name).await?.hostname() {
                Some(hostname) => Ok(hostname.to_owned()),
                None => anyhow::bail!("its Warnings are {:?}", self.warnings(name).await?),
            },
        )
        .await
    }

    pub async fn wait_service_deleted(&self, name: &str) -> Result<()> {
        eventually(&format!("Service {name} to be deleted"), async || {
            let is_gone = self.services().get_opt(name).await?.is_none();
            ensure!(is_gone, "its Warnings are {:?}", self.warnings(name).await?);
            Ok(())
        })
        .await
    }

    /// The messages of the Warnings about objects called `name`.
    pub async fn warnings(&self, name: &str) -> Result<Vec<String>> {
        let events = self.events(name).await?.into_iter();
        let warnings = events.filter(|event| event.type_.as_deref() == Some("Warning"));
        Ok(warnings.filter_map(|event| event.message).collect())
    }
}
