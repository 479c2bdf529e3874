//! What the suite needs of a cloud, for each of the three.

use anyhow::{Context, Result};
use bulkhead_lab::ec2::{CLUSTER_TAG, Ec2, State};
use bulkhead_lab::oci::{OTHER_SUBNET, Oci};
use bulkhead_lab::{Launch, Moto};

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Cluster,
    /// In the cluster's network, without its tag.
    Untagged,
    /// Untagged too.
    OtherNetwork,
    /// Another network, with the cluster's tag.
    PeeredNetwork,
}

impl Place {
    fn is_tagged(self) -> bool {
        matches!(self, Self::Cluster | Self::PeeredNetwork)
    }

    fn is_outside(self) -> bool {
        matches!(self, Self::OtherNetwork | Self::PeeredNetwork)
    }
}

pub struct Machine {
    pub id: String,
    /// Its host name, without a domain.
    pub host: String,
    pub address: String,
    pub zone: String,
    pub kind: String,
}

/// Its cluster has one route table, and at first no instance.
pub trait Cloud {
    const UNKNOWN_ID: &str = "i-0123456789abcdef0";
    const ID_IN_OTHER_REGION: &str = "aws:///eu-west-1a/i-0123456789abcdef0";

    fn provider(&self) -> Launch;
    async fn launch(&self, place: Place) -> Result<Machine>;
    async fn stop(&self, id: &str) -> Result<()>;
}

fn ec2_machine(id: String, address: String, zone: String) -> Machine {
    Machine {
        id,
        host: format!("ip-{}", address.replace('.', "-")),
        address,
        zone,
        kind: "m5.large".into(),
    }
}

pub struct Ec2Cloud(Ec2);

impl Ec2Cloud {
    pub fn start() -> Result<Self> {
        let ec2 = Ec2::start()?;
        ec2.add_route_table();
        Ok(Self(ec2))
    }
}

impl Cloud for Ec2Cloud {
    fn provider(&self) -> Launch {
        Launch::provider(&self.0)
    }

    async fn launch(&self, place: Place) -> Result<Machine> {
        let instance = self.0.launch_with(|instance| {
            instance.tags.retain(|_, _| place.is_tagged());
            if place.is_outside() {
                instance.vpc_id = "vpc-2".into();
            }
        });
        let address = instance.private_ip().context("it has no address")?;
        Ok(ec2_machine(instance.id, address.to_string(), instance.zone))
    }

    async fn stop(&self, id: &str) -> Result<()> {
        self.0.set_state(id, State::Stopped);
        Ok(())
    }
}

pub struct MotoCloud {
    moto: Moto,
    vpc: String,
    subnet: String,
    other_subnet: String,
    launched: std::cell::Cell<u8>,
}

const MOTO_ZONE: &str = "us-east-1b";

fn tagged(resource_type: &str) -> [(&str, &str); 3] {
    [
        ("TagSpecification.1.ResourceType", resource_type),
        ("TagSpecification.1.Tag.1.Key", CLUSTER_TAG),
        ("TagSpecification.1.Tag.1.Value", "owned"),
    ]
}

impl MotoCloud {
    pub async fn start() -> Result<Self> {
        let moto = Moto::start().await?;
        let network = async || {
            let range = ("CidrBlock", "10.0.0.0/16");
            let vpc = moto.call_for("vpcId", "CreateVpc", &[range]).await?;
            let params = [range, ("VpcId", &vpc), ("AvailabilityZone", MOTO_ZONE)];
            let subnet = moto.call_for("subnetId", "CreateSubnet", &params).await?;
            anyhow::Ok((vpc, subnet))
        };
        let ((vpc, subnet), (_, other_subnet)) = (network().await?, network().await?);
        let table = [&tagged("route-table")[..], &[("VpcId", &vpc)]].concat();
        moto.call("CreateRouteTable", &table).await?;
        Ok(Self {
            moto,
            vpc,
            subnet,
            other_subnet,
            launched: 0.into(),
        })
    }
}

impl Cloud for MotoCloud {
    fn provider(&self) -> Launch {
        self.moto.provider(&self.vpc)
    }

    async fn launch(&self, place: Place) -> Result<Machine> {
        self.launched.update(|count| count + 1);
        let address = format!("10.0.1.{}", 100 + self.launched.get());
        let subnet = match place {
            Place::OtherNetwork | Place::PeeredNetwork => &self.other_subnet,
            _ => &self.subnet,
        };
        let mut params = vec![
            ("ImageId", "ami-12345678"),
            ("InstanceType", "m5.large"),
            ("MinCount", "1"),
            ("MaxCount", "1"),
            ("SubnetId", subnet),
            ("PrivateIpAddress", &address),
        ];
        if place.is_tagged() {
            params.extend(tagged("instance"));
        }
        let id = self
            .moto
            .call_for("instanceId", "RunInstances", &params)
            .await?;
        Ok(ec2_machine(id, address, MOTO_ZONE.into()))
    }

    async fn stop(&self, id: &str) -> Result<()> {
        let stopped = self
            .moto
            .call("StopInstances", &[("InstanceId.1", id)])
            .await;
        stopped.map(drop)
    }
}

pub struct OciCloud(Oci);

impl OciCloud {
    pub fn start() -> Result<Self> {
        Oci::start().map(Self)
    }
}

impl Cloud for OciCloud {
    const UNKNOWN_ID: &str = "ocid1.instance.oc1.phx.unknown";
    const ID_IN_OTHER_REGION: &str = "oci://ocid1.instance.oc1.iad.unknown";

    fn provider(&self) -> Launch {
        Launch::oci_provider(&self.0)
    }

    async fn launch(&self, place: Place) -> Result<Machine> {
        let instance = self.0.launch_with(|instance| {
            instance.tags.retain(|_, _| place.is_tagged());
            if place.is_outside() {
                instance.vnics[0].subnet = OTHER_SUBNET.into();
            }
        });
        Ok(Machine {
            host: instance.host_label().into(),
            address: instance.vnics[0].private_ip.to_string(),
            zone: instance.availability_domain.replace("Uocm:", ""),
            kind: "VM.Standard.E4.Flex".into(),
            id: instance.id,
        })
    }

    async fn stop(&self, id: &str) -> Result<()> {
        self.0
            .update(id, |instance| instance.state = "STOPPED".into());
        Ok(())
    }
}
