//! Finds the upstream controller among the cluster's DaemonSets, Deployments and static Pods.

use std::fmt;

use anyhow::anyhow;
use kube::api::ListParams;
use serde_json::Value;

use super::{arguments::Arguments, text};
use crate::{
    cluster::{Cluster, dns_label},
    failure::{Exit, Failure},
    output::items,
};

/// One of these is in its container's name, image or program. Others take `--cloud-provider` too,
/// such as the autoscaler and Bulkhead's provider.
const MARKS: [&str; 3] = [
    "cloud-controller-manager",
    "cloud-provider-aws",
    "cloud-provider-oci",
];

#[derive(Debug, clap::Args)]
pub struct Search {
    /// Look only here [default: everywhere, but for static Pods only in kube-system]
    #[arg(long, short, value_name = "NAME", value_parser = dns_label)]
    namespace: Option<String>,

    /// Which one, if several are found, such as daemonset/aws-cloud-controller-manager
    #[arg(long, value_name = "KIND/NAME")]
    upstream: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    DaemonSet,
    Deployment,
    StaticPod,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cloud {
    Aws,
    Oci,
}

pub struct Upstream {
    pub kind: Kind,
    pub namespace: String,
    /// A static Pod's lacks the name of its Node.
    pub name: String,
    pub cloud: Cloud,
    pub object: Value,
    /// The Pod's spec.
    pub pod: Value,
    pub container: Value,
    /// Its program and arguments, with variables not yet expanded.
    pub words: Vec<String>,
    /// Whether those stand in a shell's script.
    pub is_scripted: bool,
    /// The Nodes that have the static Pod.
    pub hosts: Vec<String>,
}

impl Search {
    pub async fn find(&self, cluster: &Cluster) -> Result<Upstream, Failure> {
        let scope = self
            .namespace
            .as_ref()
            .map(|it| format!("/namespaces/{it}"));
        let of_pods = scope.as_deref().unwrap_or("/namespaces/kube-system");
        let scope = scope.as_deref().unwrap_or_default();
        let mut found: Vec<Upstream> = Vec::new();
        for (kind, path) in [
            (Kind::DaemonSet, format!("/apis/apps/v1{scope}/daemonsets")),
            (
                Kind::Deployment,
                format!("/apis/apps/v1{scope}/deployments"),
            ),
            (Kind::StaticPod, format!("/api/v1{of_pods}/pods")),
        ] {
            let objects = cluster.list(&path, ListParams::default()).await?;
            let recognised = objects.into_iter().filter_map(|it| recognise(kind, it));
            for one in recognised.filter(|one| self.admits(one)) {
                let twin = (found.iter_mut())
                    .find(|it| (it.kind, &it.name) == (Kind::StaticPod, &one.name));
                match twin {
                    Some(twin) => twin.join(one)?,
                    None => found.push(one),
                }
            }
        }
        if found.len() > 1 {
            let all = Vec::from_iter(found.iter().map(Upstream::to_string)).join(", ");
            let message = format!("found {all}: choose one with --namespace or --upstream");
            return Err(Failure::new(Exit::Usage, message));
        }
        found.pop().ok_or_else(|| self.nothing_found())
    }

    fn admits(&self, one: &Upstream) -> bool {
        let wanted = self.upstream.as_ref();
        wanted.is_none_or(|wanted| wanted.eq_ignore_ascii_case(&one.reference()))
    }

    fn nothing_found(&self) -> Failure {
        let what = self.upstream.as_deref();
        let what = what.unwrap_or("DaemonSet, Deployment or static Pod");
        let place = self.namespace.as_deref().unwrap_or("the cluster");
        let message = format!(
            "{place} has no {what} that runs a cloud-controller-manager with --cloud-provider=aws \
             or oci. A managed control plane, as of EKS or OKE, hides its own"
        );
        Failure::new(Exit::Absent, message)
    }
}

impl Upstream {
    /// As kubectl takes it.
    pub fn reference(&self) -> String {
        let kind = match self.kind {
            Kind::DaemonSet => "daemonset",
            Kind::Deployment => "deployment",
            Kind::StaticPod => "pod",
        };
        format!("{kind}/{}", self.name)
    }

    pub fn is_from_kops(&self) -> bool {
        self.object["metadata"]["labels"]["addon.kops.k8s.io/name"].is_string()
    }

    /// Takes in another Node's copy of the static Pod.
    fn join(&mut self, other: Self) -> anyhow::Result<()> {
        if (&self.words, &self.container["env"]) != (&other.words, &other.container["env"]) {
            let (first, second) = (self.hosts.join(", "), other.hosts.join(", "));
            return Err(anyhow!(
                "{self} has other arguments or variables on {second} than on {first}: make them agree"
            ));
        }
        self.hosts.extend(other.hosts);
        Ok(())
    }
}

impl fmt::Display for Upstream {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} in {}", self.reference(), self.namespace)
    }
}

impl Cloud {
    pub fn name(self) -> &'static str {
        match self {
            Self::Aws => "aws",
            Self::Oci => "oci",
        }
    }
}

fn recognise(kind: Kind, object: Value) -> Option<Upstream> {
    let metadata = &object["metadata"];
    let (mut name, mut hosts) = (text(&metadata["name"]), Vec::new());
    let mut pod = &object["spec"]["template"]["spec"];
    if kind == Kind::StaticPod {
        metadata["annotations"].get("kubernetes.io/config.mirror")?;
        pod = &object["spec"];
        let host = text(&pod["nodeName"]);
        name = name.strip_suffix(&format!("-{host}")).unwrap_or(name);
        hosts.push(host.to_owned());
    }
    items(pod, "containers").find_map(|container| {
        let given = items(container, "command").chain(items(container, "args"));
        let given = Vec::from_iter(given.map(|word| text(word).to_owned()));
        let scripted = scripted(&given);
        let is_scripted = scripted.is_some();
        let words = scripted.unwrap_or(given);
        let program = words.iter().filter(|word| !word.starts_with('-'));
        let names = [text(&container["name"]), text(&container["image"])];
        if !program.map(String::as_str).chain(names).any(is_marked) {
            return None;
        }
        let cloud = match Arguments::parse(&words).value("cloud-provider")? {
            "aws" => Cloud::Aws,
            "oci" => Cloud::Oci,
            _ => return None,
        };
        Some(Upstream {
            kind,
            namespace: text(&metadata["namespace"]).to_owned(),
            name: name.to_owned(),
            cloud,
            object: object.clone(),
            pod: pod.clone(),
            container: container.clone(),
            words,
            is_scripted,
            hosts: hosts.clone(),
        })
    })
}

fn is_marked(name: &str) -> bool {
    MARKS.iter().any(|mark| name.contains(mark))
}

/// The controller's own command, where the container runs `sh -c SCRIPT`, as on OpenShift.
fn scripted(words: &[String]) -> Option<Vec<String>> {
    let [shell, .., script] = words else {
        return None;
    };
    if !shell.ends_with("sh") {
        return None;
    }
    let script = script.replace("\\\n", " ");
    let mut lines = script.lines().filter_map(shlex::split);
    let line = lines.find(|line| Arguments::parse(line).value("cloud-provider").is_some())?;
    let command = line.into_iter().skip_while(|word| !is_marked(word));
    let is_operator = |word: &String| word.starts_with([';', '&', '|', '>']) || word == "2>&1";
    Some(command.take_while(|word| !is_operator(word)).collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn found(container: Value) -> Option<Vec<String>> {
        let object = json!({ "spec": { "template": { "spec": { "containers": [container] } } } });
        recognise(Kind::Deployment, object).map(|upstream| upstream.words)
    }

    #[test]
    fn other_programs_that_name_a_cloud_are_not_upstream() {
        let named =
            |name, cloud| found(json!({ "name": name, "args": ["--cloud-provider", cloud] }));
        assert!(named("aws-cloud-controller-manager", "aws").is_some());
        assert!(named("cloud-controller-manager", "openstack").is_none());
        for other in ["cluster-autoscaler", "kube-controller-manager", "provider"] {
            assert!(named(other, "aws").is_none(), "{other}");
        }
    }

    #[test]
    fn the_command_is_taken_out_of_a_script() {
        let script = "#!/bin/bash\n# It's set by the installer.\n. /etc/kubernetes/url.env\n\
                      exec /bin/oci-cloud-controller-manager \\\n  --cloud-provider=oci \\\n  \
                      --controllers='*,-route' 2>&1 | tee -a log\necho --v=9\n";
        let words = found(json!({ "command": ["/bin/bash", "-c", script] })).unwrap();
        let expected =
            "/bin/oci-cloud-controller-manager --cloud-provider=oci --controllers=*,-route";
        assert_eq!(words.join(" "), expected);
    }
}
