//! Calls a provider as the controller would.

use super::*;

/// A provider with no limits to speak of, and the Nodes that it is told of.
pub struct Caller {
    pub provider: Asker,
    pub nodes: Vec<LoadBalancerNode>,
}

impl Caller {
    pub async fn start(launch: Launch, config: &str) -> Result<Self> {
        let shared = [
            "AllRequests",
            "Reads",
            "Registrations",
            "Changes",
            "Provisioning",
        ];
        let of_elb = shared
            .iter()
            .flat_map(|it| [format!("elb.{it}"), format!("elbv2.{it}")]);
        let of_ec2 = [
            "DescribeAvailabilityZones",
            "DescribeRouteTables",
            "DescribeSubnets",
            "DescribeSecurityGroups",
            "CreateSecurityGroup",
            "DeleteSecurityGroup",
            "AuthorizeSecurityGroupIngress",
            "RevokeSecurityGroupIngress",
        ];
        let limits = of_elb.chain(of_ec2.map(str::to_owned));
        let limits = limits.map(|bucket| format!("--cloud-limit={bucket}=4000/4000"));
        let launch = limits.fold(
            launch.cloud_config(format!("[Global]\n{config}\n")),
            Launch::also,
        );
        Ok(Self {
            provider: Asker::start(launch).await?,
            nodes: Vec::new(),
        })
    }

    /// The results, in the order of the specs.
    pub async fn call(
        &self,
        specs: &[&Spec],
        edit: impl FnOnce(&mut SyncLoadBalancersRequest),
    ) -> Result<Vec<Synced>> {
        let mut request = SyncLoadBalancersRequest {
            specs: specs.iter().map(|spec| spec.0.clone()).collect(),
            nodes: self.nodes.clone(),
            ..SyncLoadBalancersRequest::default()
        };
        edit(&mut request);
        let mut stream = self.provider.client.sync_load_balancers(request).await?;
        let mut results = Vec::new();
        while let Some(result) = stream.next().await? {
            results.push(result);
        }
        results.sort_by_key(|it| specs.iter().position(|spec| spec.0.uid == it.uid));
        Ok(results)
    }

    /// Syncs until none is in progress. With `fresh`, the first call reads everything anew.
    pub async fn settle(&self, specs: &[&Spec], mut fresh: bool) -> Result<Vec<Synced>> {
        let began = Instant::now();
        loop {
            let max_age = std::mem::take(&mut fresh).then(Default::default);
            let results = self.call(specs, |it| it.max_age = max_age).await?;
            if results.iter().all(|it| it.state() != State::InProgress) {
                return Ok(results);
            }
            ensure!(
                began.elapsed() < PATIENCE,
                "still in progress: {results:#?}"
            );
            sleep(POLL).await;
        }
    }

    pub async fn all_ready(&self, specs: &[&Spec]) -> Result<Vec<Synced>> {
        let results = self.settle(specs, false).await?;
        if let Some(result) = results.iter().find(|it| it.state() != State::Ready) {
            bail!("not ready: {result:#?}");
        }
        Ok(results)
    }

    pub async fn ready(&self, spec: &Spec) -> Result<Synced> {
        Ok(self.all_ready(&[spec]).await?.remove(0))
    }

    pub async fn failed(&self, spec: &Spec) -> Result<Synced> {
        let result = self.settle(&[spec], false).await?.remove(0);
        ensure!(result.state() == State::Failed, "not failed: {result:#?}");
        Ok(result)
    }

    /// Gives only the Service's identity.
    pub async fn delete_once(
        &self,
        spec: &Spec,
        dry_run: bool,
    ) -> Result<DeleteLoadBalancerResponse> {
        let bare = spec.edit(|it| (it.ports, it.annotations) = Default::default());
        let request = DeleteLoadBalancerRequest {
            spec: Some(bare.0),
            dry_run,
            ..DeleteLoadBalancerRequest::default()
        };
        Ok(self.provider.client.delete_load_balancer(request).await?)
    }

    pub async fn delete(&self, spec: &Spec) -> Result<()> {
        let began = Instant::now();
        loop {
            let result = self.delete_once(spec, false).await?;
            if result.gone {
                return Ok(());
            }
            ensure!(
                result.errors.is_empty() && began.elapsed() < PATIENCE,
                "{result:#?}"
            );
            sleep(POLL).await;
        }
    }

    /// After it, the provider knows only what it can read.
    pub async fn restart(&self) -> Result<()> {
        self.provider.service.restart().await?;
        let serves = async || {
            ensure!(self.provider.client.is_serving().await?);
            Ok(())
        };
        bulkhead_lab::eventually("the provider serves again", serves).await
    }
}
