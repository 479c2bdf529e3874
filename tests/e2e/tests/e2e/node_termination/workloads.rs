//! Real Pods, budgets and attachments, with the test standing in for their controllers.

use anyhow::{Result, ensure};
use bulkhead_lab::{Cluster, eventually};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::api::{DeleteParams, Patch};
use kube::{Api, ResourceExt};
use serde_json::{Value, from_value, json};

pub struct Workloads {
    pods: Api<Pod>,
    budgets: Api<PodDisruptionBudget>,
    claims: Api<PersistentVolumeClaim>,
    attachments: Api<VolumeAttachment>,
}

impl Workloads {
    pub fn of(cluster: &Cluster) -> Self {
        Self {
            pods: Api::namespaced(cluster.client(), "kube-system"),
            budgets: Api::namespaced(cluster.client(), "kube-system"),
            claims: Api::namespaced(cluster.client(), "kube-system"),
            attachments: Api::all(cluster.client()),
        }
    }

    /// Running and Ready, since the API server ignores the budget of any other Pod.
    pub async fn run(&self, name: &str, node: &str, owner: &str, mut spec: Value) -> Result<()> {
        spec["nodeName"] = json!(node);
        spec["containers"] = json!([{ "name": "main", "image": "pause" }]);
        // With no kubelet, an evicted Pod stays until the test ends it.
        spec["terminationGracePeriodSeconds"] = json!(600);
        let owner = json!({ "apiVersion": "v1", "kind": owner, "name": "owner", "uid": "owner" });
        let metadata =
            json!({ "name": name, "labels": { "app": name }, "ownerReferences": [owner] });
        let pod = from_value(json!({ "metadata": metadata, "spec": spec }))?;
        // The system priority classes appear a moment after the server is ready.
        eventually("a Pod", async || {
            Ok(self.pods.create(&Default::default(), &pod).await?)
        })
        .await?;
        let ready = json!({ "type": "Ready", "status": "True" });
        let status =
            Patch::Merge(json!({ "status": { "phase": "Running", "conditions": [ready] } }));
        self.pods
            .patch_status(name, &Default::default(), &status)
            .await?;
        Ok(())
    }

    /// The names of the Pods that have been told to stop.
    pub async fn stopping(&self) -> Result<Vec<String>> {
        let pods = self.pods.list(&Default::default()).await?.into_iter();
        let stopping = pods.filter(|pod| pod.metadata.deletion_timestamp.is_some());
        Ok(stopping.map(|pod| pod.name_any()).collect())
    }

    pub async fn wait_until_stopping(&self, names: &[&str]) -> Result<()> {
        eventually(&format!("exactly {names:?} to be stopping"), async || {
            let stopping = self.stopping().await?;
            ensure!(stopping == names, "these are: {stopping:?}");
            Ok(())
        })
        .await
    }

    pub async fn end(&self, name: &str) -> Result<()> {
        self.pods
            .delete(name, &DeleteParams::default().grace_period(0))
            .await?;
        Ok(())
    }

    pub async fn protect(&self, pod: &str) -> Result<()> {
        let spec = json!({ "minAvailable": 1, "selector": { "matchLabels": { "app": pod } } });
        let budget = from_value(json!({ "metadata": { "name": pod }, "spec": spec }))?;
        self.budgets.create(&Default::default(), &budget).await?;
        self.allow_disruptions(pod, 0).await
    }

    pub async fn allow_disruptions(&self, pod: &str, allowed: u32) -> Result<()> {
        let status = Patch::Merge(json!({ "status": {
            "observedGeneration": 1,
            "disruptionsAllowed": allowed,
            "desiredHealthy": 1,
            "currentHealthy": 1 + allowed,
            "expectedPods": 1 + allowed,
        }}));
        self.budgets
            .patch_status(pod, &Default::default(), &status)
            .await?;
        Ok(())
    }

    /// A claim, its volume and the volume's attachment, all of one name.
    pub async fn attach(&self, name: &str, node: &str) -> Result<()> {
        let claim = from_value(json!({ "metadata": { "name": name }, "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": { "requests": { "storage": "1Gi" } },
            "volumeName": name,
        }}))?;
        self.claims.create(&Default::default(), &claim).await?;
        let attachment = from_value(json!({ "metadata": { "name": name }, "spec": {
            "attacher": "disks.example.com",
            "nodeName": node,
            "source": { "persistentVolumeName": name },
        }}))?;
        self.attachments
            .create(&Default::default(), &attachment)
            .await?;
        Ok(())
    }

    pub async fn detach(&self, name: &str) -> Result<()> {
        self.attachments.delete(name, &Default::default()).await?;
        Ok(())
    }
}
