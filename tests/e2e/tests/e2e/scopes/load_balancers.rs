//! Load balancers are the first scope's.

use anyhow::{Context, Result, ensure};
use bulkhead_lab::eventually;
use bulkhead_proto::v1::{
    BackendRole, LoadBalancerNode, LoadBalancerSpec, LoadBalancerState, ServicePort,
    SyncLoadBalancersRequest,
};

use super::Accounts;

#[tokio::test]
async fn nodes_of_other_scopes_are_no_backends_and_cause_no_warning() -> Result<()> {
    let accounts = Accounts::start()?;
    let instances = accounts.each().map(|account| account.launch());
    let request = SyncLoadBalancersRequest {
        specs: vec![LoadBalancerSpec {
            uid: "00000001-0000-4000-8000-000000000000".into(),
            namespace: "default".into(),
            name: "web".into(),
            cluster_name: "kubernetes".into(),
            ports: vec![ServicePort {
                protocol: "TCP".into(),
                port: 80,
                node_port: 30080,
                ..ServicePort::default()
            }],
            ..LoadBalancerSpec::default()
        }],
        nodes: Vec::from_iter(instances.iter().map(|it| LoadBalancerNode {
            name: it.private_dns_name.clone(),
            provider_id: it.provider_id(),
            role: BackendRole::Serving.into(),
            ready: true,
            ..LoadBalancerNode::default()
        })),
        ..SyncLoadBalancersRequest::default()
    };
    accounts.partner.ec2.deny("DescribeInstances");
    let provider = accounts.asker().await?;
    let home = &accounts.home.ec2;
    let settle = || {
        eventually("the load balancer", async || {
            let mut results = provider.client.sync_load_balancers(request.clone()).await?;
            let result = results.next().await?.context("no result")?;
            ensure!(result.state() == LoadBalancerState::Ready, "{result:?}");
            Ok((result.warnings, result.retry_after))
        })
    };
    // Nobody can say yet whose the third Node is.
    assert_eq!(settle().await?, (Vec::new(), None));

    accounts.partner.ec2.allow("DescribeInstances");
    eventually("a listing", async || provider.members().await).await?;
    home.clear_requests();
    assert_eq!(settle().await?, (Vec::new(), None));
    let is_about_others = |it: &_| {
        (instances[1..].iter()).any(|other| bulkhead_lab::ec2::Request::mentions(it, &other.id))
    };
    assert_eq!(home.count(is_about_others), 0);
    let backends = home.backends("a0000000100004000800000000000000");
    assert!(backends.iter().eq([&instances[0].id]), "{backends:?}");
    Ok(())
}
