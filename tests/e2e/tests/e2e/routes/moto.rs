//! The route requests against an implementation of EC2 that is not ours.

use bulkhead_lab::{Moto, ec2::CLUSTER_TAG};

use super::*;

#[tokio::test]
async fn moto_understands_our_routes() -> Result<()> {
    let moto = Moto::start().await?;
    let vpc = [("CidrBlock", "10.0.0.0/16")];
    let vpc = moto.call_for("vpcId", "CreateVpc", &vpc).await?;
    let subnet = [("VpcId", &*vpc), ("CidrBlock", "10.0.1.0/24")];
    let subnet = moto.call_for("subnetId", "CreateSubnet", &subnet).await?;
    let in_vpc = [("VpcId", &*vpc)];
    let table = moto
        .call_for("routeTableId", "CreateRouteTable", &in_vpc)
        .await?;
    let launch = [
        ("ImageId", "ami-12345678"),
        ("MinCount", "1"),
        ("MaxCount", "1"),
        ("SubnetId", &subnet),
    ];
    let first = moto.call_for("instanceId", "RunInstances", &launch).await?;
    let second = moto.call_for("instanceId", "RunInstances", &launch).await?;
    for id in [&table, &first, &second] {
        let tag = [
            ("ResourceId.1", &**id),
            ("Tag.1.Key", CLUSTER_TAG),
            ("Tag.1.Value", "owned"),
        ];
        moto.call("CreateTags", &tag).await?;
    }
    let (provider, client) = start(moto.provider(&vpc)).await?;
    let (v4, v6) = (cidr(0), "fd00:1::/64".to_owned());
    // From a new process each time, which has only moto's word for them.
    let routes = async || {
        provider.restart().await?;
        let tables = client.list_routes().await?.tables;
        assert!(tables.iter().map(|one| &one.id).eq([&table]));
        let routes = tables[0].routes.iter().filter(|one| one.target != "local");
        let routes = routes.map(|one| (one.destination.clone(), one.instance_id.clone()));
        anyhow::Ok(routes.collect::<BTreeMap<_, _>>())
    };

    for target in [&first, &second] {
        let request = wanting([(v4.clone(), target), (v6.clone(), target)]);
        let changed = Outcomes::from([(v4.clone(), Ok(1)), (v6.clone(), Ok(1))]);
        assert_eq!(sync(&client, request).await?, changed);
        let expected = [(v4.clone(), target.clone()), (v6.clone(), target.clone())];
        assert_eq!(routes().await?, expected.into());
        let check = [("InstanceId", &**target), ("Attribute", "sourceDestCheck")];
        let check = moto
            .call_for("value", "DescribeInstanceAttribute", &check)
            .await?;
        assert_eq!(check, "false");
    }
    sync(&client, wanting([])).await?;
    assert_eq!(routes().await?, BTreeMap::new());
    Ok(())
}
