//! The hand-over and the rollback, as commands for a POSIX shell.

use serde_json::{Value, json};

use super::{
    arguments::Arguments,
    plan::{Moved, NEW_SECRET, Place, Plan, STOPPED},
    release::{CONTROLLERS, NAME, Release},
    survey::Survey,
    text,
    upstream::Kind,
};
use crate::{cluster::KubeArgs, output::items};

pub struct Step {
    pub text: String,
    pub commands: Vec<String>,
}

pub struct Steps {
    pub hand_over: Vec<Step>,
    pub rollback: Vec<Step>,
}

struct Writer<'a> {
    survey: &'a Survey,
    plan: &'a Plan,
    release: &'a Release<'a>,
    kube: &'a KubeArgs,
}

pub fn steps(survey: &Survey, plan: &Plan, release: &Release<'_>, kube: &KubeArgs) -> Steps {
    let writer = Writer {
        survey,
        plan,
        release,
        kube,
    };
    if plan.completes {
        return writer.completion();
    }
    Steps {
        hand_over: writer.hand_over(),
        rollback: writer.rollback(),
    }
}

fn step(text: impl Into<String>, commands: impl Into<Vec<String>>) -> Step {
    Step {
        text: text.into(),
        commands: commands.into(),
    }
}

/// No word holds a NUL, which neither a command line nor a name in Kubernetes can.
fn shell<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    shlex::try_join(words).unwrap_or_default()
}

impl Writer<'_> {
    fn hand_over(&self) -> Vec<Step> {
        let plan = self.plan;
        let mut steps = Vec::from_iter(self.make_secret());
        if let Some(right) = &plan.trust {
            let account = format!(
                "system:serviceaccount:{}:{NAME}-provider",
                self.release.namespace
            );
            steps.push(step(format!("Let {account} {right}."), []));
        }
        let test = self.on_release("test", "--logs");
        steps.push(match plan.shares_lease {
            true => step(
                "Install Bulkhead and try its permissions. It stands by while upstream holds the Lease.",
                [self.deploy("install", &[]), test],
            ),
            false => step(
                "Install Bulkhead so that it writes nothing, and try its permissions.",
                [self.deploy("install", &["--set", "dryRun=true"]), test],
            ),
        });
        steps.push(self.retire());
        if !plan.shares_lease {
            let text = "Only then let Bulkhead write, since no Lease keeps the two apart. Nodes that join meanwhile wait.";
            steps.push(step(text, [self.deploy("upgrade", &[])]));
        }
        let logs = self.kubectl(&["logs", "--selector", CONTROLLERS, "--tail", "-1"]);
        steps.push(step(
            "See that a controller leads, which takes up to 20 s. Then see that a new Node joins.",
            [format!("{logs} | grep 'acquired the Lease'")],
        ));
        steps.extend(self.check_services());
        steps
    }

    /// The two hold different Leases, so each lets go of the load balancers before the other begins.
    fn completion(&self) -> Steps {
        let upgrade = |more: &[&str]| {
            self.deploy("upgrade", &[&["--reset-then-reuse-values"], more].concat())
        };
        let allow = step(
            "Give the provider the rights of deploy/iam/service.json, unless it has upstream's role.",
            [],
        );
        let begin = step(
            "Only then let Bulkhead serve the load balancers, and try its permissions. They carry traffic meanwhile.",
            [upgrade(&[]), self.on_release("test", "--logs")],
        );
        let end = step(
            "Turn Bulkhead's service controller off first. The load balancers and finalizers stay for upstream.",
            [upgrade(&["--set", "controllers.service=false"])],
        );
        let mut hand_over = vec![allow, self.retire(), begin];
        hand_over.extend(self.check_services());
        Steps {
            hand_over,
            rollback: vec![end, self.reinstate()],
        }
    }

    fn check_services(&self) -> Option<Step> {
        let has_services = (self.survey.served.as_ref()).is_some_and(|all| !all.is_empty());
        let selector = "type=Warning,involvedObject.kind=Service";
        let events = [
            "get",
            "events",
            "--all-namespaces",
            "--field-selector",
            selector,
        ];
        (has_services && self.plan.takes_load_balancers()).then(|| {
            step(
                "Read what Bulkhead says of the Services. It warns of each setting that is not in effect.",
                [self.command("kubectl", "--context", &events)],
            )
        })
    }

    fn retire(&self) -> Step {
        match self.plan.keep_upstream.is_empty() {
            true => self.stop(),
            false => self.narrow(),
        }
    }

    fn reinstate(&self) -> Step {
        match self.plan.keep_upstream.is_empty() {
            true => self.start(),
            false => self.widen(),
        }
    }

    fn rollback(&self) -> Vec<Step> {
        let uninstall = self.on_release("uninstall", "--wait");
        let stay = match self.plan.takes_load_balancers() {
            true => " The load balancers and the Services' finalizers stay for upstream.",
            false => "",
        };
        if self.plan.shares_lease {
            let remove = step(
                format!("Remove Bulkhead, which releases the Lease as it stops.{stay}"),
                [uninstall],
            );
            return vec![self.start(), remove];
        }
        let gone = self.wait_until_gone(CONTROLLERS);
        let remove = step(
            format!("Remove Bulkhead first, since no Lease keeps the two apart.{stay}"),
            [uninstall, gone],
        );
        vec![remove, self.reinstate()]
    }

    fn make_secret(&self) -> Option<Step> {
        let sources = Vec::from_iter(self.plan.moved.iter().map(|it| self.source_of(it)));
        let create = self.kubectl(&["create", "secret", "generic", NEW_SECRET]);
        let text = "Put what is secret in a Secret, which the values refer to.";
        (!sources.is_empty()).then(|| step(text, [format!("{create} {}", sources.join(" "))]))
    }

    /// The option of `kubectl create secret` that fetches the value, so that it is never printed.
    fn source_of(&self, moved: &Moved) -> String {
        let upstream = &self.survey.upstream;
        let (object, template) = match &moved.from {
            Place::File(path) => return shell(["--from-file", &format!("{}={path}", moved.key)]),
            Place::ConfigMap(key) => (
                format!("configmap/{}", key.holder.name),
                format!("{{.data.{}}}", key.name.replace('.', "\\.")),
            ),
            Place::Variable => {
                let (object, pod) = match upstream.kind {
                    Kind::StaticPod => (
                        format!("pod/{}", text(&upstream.object["metadata"]["name"])),
                        ".spec",
                    ),
                    _ => (upstream.reference(), ".spec.template.spec"),
                };
                let (container, variable) = (&upstream.container["name"], json!(moved.key));
                (
                    object,
                    format!(
                        "{{{pod}.containers[?(@.name=={container})].env[?(@.name=={variable})].value}}"
                    ),
                )
            }
        };
        let fetch = self.kubectl(&["get", &object, "--output", &format!("jsonpath={template}")]);
        format!("--from-literal {}=\"$({fetch})\"", shell([&*moved.key]))
    }

    fn stop(&self) -> Step {
        let upstream = &self.survey.upstream;
        let change = match upstream.kind {
            Kind::DaemonSet => self.patch(json!({ "nodeSelector": { STOPPED: "true" } })),
            Kind::Deployment => self.kubectl(&["scale", &upstream.reference(), "--replicas", "0"]),
            Kind::StaticPod => {
                return self.on_hosts("move upstream's manifest out of the kubelet's folder, usually /etc/kubernetes/manifests, and wait until its Pod is gone");
            }
        };
        let spec = &upstream.object["spec"];
        let labels = spec["selector"]
            .get("matchLabels")
            .unwrap_or(&spec["template"]["metadata"]["labels"]);
        let labels = labels.as_object().into_iter().flatten();
        let selector = Vec::from_iter(labels.map(|(key, value)| format!("{key}={}", text(value))));
        step(
            "Stop upstream, and keep it for the rollback. Stop whatever would undo that, such as Argo CD or Cluster API's add-ons.",
            [change, self.wait_until_gone(&selector.join(","))],
        )
    }

    fn start(&self) -> Step {
        let upstream = &self.survey.upstream;
        let replicas = upstream.object["spec"]["replicas"]
            .as_u64()
            .unwrap_or(1)
            .max(1);
        let change = match upstream.kind {
            Kind::DaemonSet => self.patch(json!({ "nodeSelector": { STOPPED: null } })),
            Kind::Deployment => self.kubectl(&[
                "scale",
                &upstream.reference(),
                "--replicas",
                &replicas.to_string(),
            ]),
            Kind::StaticPod => return self.on_hosts("put upstream's manifest back"),
        };
        step("Start upstream.", [change, self.rolled_out()])
    }

    fn narrow(&self) -> Step {
        let upstream = &self.survey.upstream;
        // Upstream must not begin to make load balancers if it made none.
        let only = if self.survey.arguments.runs("service") && !self.plan.takes_load_balancers() {
            "service"
        } else {
            "-service"
        };
        let flag = format!("--controllers={only}");
        if upstream.is_from_kops() {
            let text = format!(
                "Narrow upstream: set spec.cloudControllerManager.controllers to [{only}] with `kops edit cluster`, \
                 and run `kops update cluster --yes`. Wait until its Pods have {flag}."
            );
            return step(text, [self.rolled_out()]);
        }
        let instruction = format!("make {flag} upstream's only --controllers");
        if upstream.kind == Kind::StaticPod {
            return self.on_hosts(&format!(
                "{instruction} in its manifest, and wait until its Pod has restarted"
            ));
        }
        if upstream.is_scripted {
            return self.edit(format!("Narrow upstream: in its script, {instruction}."));
        }
        // A second --controllers would add to the first.
        let flags = Arguments::parse(&upstream.words).0;
        let old = Vec::from_iter(flags.into_iter().filter(|flag| flag.name == "controllers"));
        let in_command = items(&upstream.container, "command").count();
        let (mut command, mut args) = (Vec::new(), Vec::new());
        for (at, word) in upstream.words.iter().enumerate() {
            if !old.iter().any(|flag| flag.words.contains(&at)) {
                if at < in_command {
                    &mut command
                } else {
                    &mut args
                }
                .push(word);
            }
        }
        args.push(&flag);
        step(
            "Narrow upstream. Make the same change in whatever installed it, or both would act once that undoes this.",
            [
                self.set_words(json!(command), json!(args)),
                self.rolled_out(),
            ],
        )
    }

    fn widen(&self) -> Step {
        let upstream = &self.survey.upstream;
        let instruction = match Vec::from_iter(self.survey.arguments.all("controllers")).join(",") {
            none if none.is_empty() => "take out upstream's --controllers".to_owned(),
            list => format!("set upstream's --controllers back to {list}"),
        };
        if upstream.is_from_kops() {
            let text = format!(
                "With `kops edit cluster`, {instruction}. Run `kops update cluster --yes`."
            );
            step(text, [self.rolled_out()])
        } else if upstream.kind == Kind::StaticPod {
            self.on_hosts(&instruction)
        } else if upstream.is_scripted {
            self.edit(format!("In its script, {instruction}."))
        } else {
            let old = |field: &str| upstream.container[field].clone();
            let restore = self.set_words(old("command"), old("args"));
            step(
                "Give upstream its controllers back.",
                [restore, self.rolled_out()],
            )
        }
    }

    fn on_hosts(&self, instruction: &str) -> Step {
        let hosts = self.survey.upstream.hosts.join(", ");
        step(format!("On each of {hosts}, {instruction}."), [])
    }

    fn edit(&self, text: String) -> Step {
        let edit = self.kubectl(&["edit", &self.survey.upstream.reference()]);
        step(text, [edit, self.rolled_out()])
    }

    fn set_words(&self, command: Value, args: Value) -> String {
        let old = &self.survey.upstream.container;
        let mut container = json!({ "name": old["name"], "args": args });
        if old.get("command").is_some() {
            container["command"] = command;
        }
        self.patch(json!({ "containers": [container] }))
    }

    fn patch(&self, pod: Value) -> String {
        let patch = json!({ "spec": { "template": { "spec": pod } } }).to_string();
        self.kubectl(&[
            "patch",
            &self.survey.upstream.reference(),
            "--patch",
            &patch,
        ])
    }

    fn rolled_out(&self) -> String {
        self.kubectl(&["rollout", "status", &self.survey.upstream.reference()])
    }

    fn wait_until_gone(&self, selector: &str) -> String {
        self.kubectl(&[
            "wait",
            "pod",
            "--for",
            "delete",
            "--selector",
            selector,
            "--timeout",
            "2m",
        ])
    }

    fn deploy(&self, verb: &str, more: &[&str]) -> String {
        let words = [&[verb], &self.release.arguments()[..], more, &["--wait"]].concat();
        self.command("helm", "--kube-context", &words)
    }

    fn on_release(&self, verb: &str, option: &str) -> String {
        let words = [verb, NAME, "--namespace", self.release.namespace, option];
        self.command("helm", "--kube-context", &words)
    }

    fn kubectl(&self, words: &[&str]) -> String {
        let words = [&["--namespace", self.release.namespace], words].concat();
        self.command("kubectl", "--context", &words)
    }

    /// Aimed at the cluster that was looked at.
    fn command(&self, program: &str, context_flag: &str, words: &[&str]) -> String {
        let file = (self.kube.kubeconfig.as_ref()).map(|path| path.to_string_lossy());
        let mut all = vec![program];
        all.extend(file.iter().flat_map(|file| ["--kubeconfig", file]));
        all.extend(
            self.kube
                .context
                .iter()
                .flat_map(|name| [context_flag, name]),
        );
        all.extend(words);
        shell(all)
    }
}
