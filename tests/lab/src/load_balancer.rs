//! Services of type LoadBalancer as a user would write them, and short ways to read them.

use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use kube::ResourceExt;

pub const AWS_ANNOTATION_PREFIX: &str = "service.beta.kubernetes.io/aws-load-balancer-";
pub const CLEANUP_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";

#[derive(Clone, Debug)]
#[must_use]
pub struct TestService(Service);

impl TestService {
    /// TCP port 80, and no annotation. The API server chooses the node ports.
    pub fn classic(name: &str) -> Self {
        let mut service = Service::default();
        service.metadata.name = Some(name.into());
        let service = Self(service).spec(|spec| spec.type_ = Some("LoadBalancer".into()));
        service.ports(&[80])
    }

    pub fn nlb(name: &str) -> Self {
        Self::classic(name).aws("type", "nlb")
    }

    pub fn edit(mut self, edit: impl FnOnce(&mut Service)) -> Self {
        edit(&mut self.0);
        self
    }

    pub fn spec(self, edit: impl FnOnce(&mut ServiceSpec)) -> Self {
        self.edit(|service| edit(service.spec.get_or_insert_default()))
    }

    /// TCP ports, each named as in `port-80`.
    pub fn ports(self, ports: &[u16]) -> Self {
        let ports = ports.iter().map(|port| ServicePort {
            name: Some(format!("port-{port}")),
            port: (*port).into(),
            ..ServicePort::default()
        });
        self.spec(|spec| spec.ports = Some(ports.collect()))
    }

    /// Makes the ports so far UDP.
    pub fn udp(self) -> Self {
        self.spec(|spec| {
            for port in spec.ports.iter_mut().flatten() {
                port.protocol = Some("UDP".into());
            }
        })
    }

    pub fn local(self) -> Self {
        self.spec(|spec| spec.external_traffic_policy = Some("Local".into()))
    }

    pub fn source_ranges(self, ranges: &[&str]) -> Self {
        let ranges = ranges.iter().map(|range| (*range).to_owned());
        self.spec(|spec| spec.load_balancer_source_ranges = Some(ranges.collect()))
    }

    pub fn class(self, class: &str) -> Self {
        self.spec(|spec| spec.load_balancer_class = Some(class.into()))
    }

    pub fn annotation(self, key: &str, value: &str) -> Self {
        self.edit(|service| _ = service.annotations_mut().insert(key.into(), value.into()))
    }

    /// The annotation whose key is `name` after [`AWS_ANNOTATION_PREFIX`].
    pub fn aws(self, name: &str, value: &str) -> Self {
        self.annotation(&format!("{AWS_ANNOTATION_PREFIX}{name}"), value)
    }
}

impl From<TestService> for Service {
    fn from(service: TestService) -> Self {
        service.0
    }
}

pub trait ServiceExt {
    /// What AWS calls its load balancer.
    fn load_balancer_name(&self) -> String;
    /// It panics if `port` has none.
    fn node_port(&self, port: u16) -> u16;
    fn hostname(&self) -> Option<&str>;
    fn has_finalizer(&self) -> bool;
}

impl ServiceExt for Service {
    fn load_balancer_name(&self) -> String {
        let uid = self.uid().unwrap_or_default().replace('-', "");
        format!("a{uid:.31}")
    }

    fn node_port(&self, port: u16) -> u16 {
        let mut ports = self
            .spec
            .iter()
            .flat_map(|spec| spec.ports.iter().flatten());
        let found = ports.find(|it| it.port == i32::from(port));
        let node_port = found.and_then(|it| it.node_port?.try_into().ok());
        node_port.unwrap_or_else(|| panic!("{} has no node port for {port}", self.name_any()))
    }

    fn hostname(&self) -> Option<&str> {
        let ingress = self
            .status
            .as_ref()?
            .load_balancer
            .as_ref()?
            .ingress
            .as_ref()?;
        ingress.first()?.hostname.as_deref()
    }

    fn has_finalizer(&self) -> bool {
        self.finalizers().iter().any(|it| it == CLEANUP_FINALIZER)
    }
}
