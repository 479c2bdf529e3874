//! Whether a Node's machine is gone. `terminated` is proof. Absence is not, because lag, a wrong
//! account and a wrong policy look the same: it must last, in answers of one provider, while that
//! provider sees the rest of the cluster.

use std::{fmt, sync::Arc, time::Duration};

use bulkhead_proto::{NamingRules, SCOPE_ANNOTATION, short_name, v1::Instance};

use crate::model::{Answer, Class, Cloud, Node};

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Gone(Evidence),
    /// In any state but terminated.
    Alive(Arc<Instance>),
    Held(Hold),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Evidence {
    Terminated { instance_id: String },
    Absent { sought: Arc<str>, grace: Duration },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Hold {
    Grace(Duration),
    NoClusterInstance,
    /// The Node names this scope, and the provider has none such.
    ScopeLacking(String),
    Unknown,
    /// Nothing that the cloud says shows that this Node's machine is gone.
    NotJudged,
}

/// Whether anything that the cloud says could get this Node deleted.
pub fn can_be_gone(node: &Node, naming: &NamingRules) -> bool {
    match node.class {
        Class::Ours => true,
        Class::Joining => naming.gives_out(&node.name),
        Class::Unclaimed | Class::Foreign(_) => false,
    }
}

/// The verdict on one answer, with no history.
pub fn first_sight(node: &Node, answer: &Answer, cloud: &Cloud, grace: Duration) -> Verdict {
    // Other names pass from one instance to the next, which the cloud may not be showing yet.
    let names_it = |id: &str| node.instance_id().unwrap_or(short_name(&node.name)) == id;
    match answer {
        Answer::Found(instance) if !instance.is_terminated() => Verdict::Alive(instance.clone()),
        Answer::Unknown(_) => Verdict::Held(Hold::Unknown),
        _ if !can_be_gone(node, &cloud.naming) => Verdict::Held(Hold::NotJudged),
        Answer::Found(instance) if names_it(&instance.id) => Verdict::Gone(Evidence::Terminated {
            instance_id: instance.id.clone(),
        }),
        Answer::Found(_) | Answer::Absent => {
            let lacking = cloud.lacks_scope_of(node);
            Verdict::Held(lacking.map_or(Hold::Grace(grace), Hold::ScopeLacking))
        }
    }
}

impl Evidence {
    pub const LABELS: [&str; 2] = ["terminated", "absent"];

    pub fn label(&self) -> &'static str {
        match self {
            Self::Terminated { .. } => "terminated",
            Self::Absent { .. } => "absent",
        }
    }
}

impl Hold {
    pub const LABELS: [&str; 3] = ["grace", "no_cluster_instance", "unknown"];

    pub fn label(&self) -> Option<&'static str> {
        match self {
            Self::Grace(_) => Some("grace"),
            Self::NoClusterInstance => Some("no_cluster_instance"),
            Self::ScopeLacking(_) | Self::Unknown => Some("unknown"),
            Self::NotJudged => None,
        }
    }
}

impl fmt::Display for Evidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Terminated { instance_id } => write!(f, "instance {instance_id} is terminated"),
            Self::Absent { sought, grace } => write!(
                f,
                "instance {sought} has been absent from every read for {grace:?}, while a listing \
                 shows other instances of the cluster"
            ),
        }
    }
}

impl fmt::Display for Hold {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Grace(grace) => write!(
                f,
                "the cloud does not show its instance, which counts as gone once that has lasted \
                 {grace:?} (--missing-instance-grace)"
            ),
            Self::NoClusterInstance => f.write_str(
                "the cloud shows neither its instance nor any other of the cluster; check the \
                 provider's account, region, policy and cluster ID",
            ),
            Self::ScopeLacking(scope) => write!(
                f,
                "its instance is in scope {scope:?}, which this provider lacks; give every replica \
                 that --scope, or if it is gone or renamed, remove the annotation {SCOPE_ANNOTATION}"
            ),
            Self::Unknown => f.write_str("the provider cannot tell whether its instance exists"),
            Self::NotJudged => f.write_str(
                "it has neither a providerID of this cloud nor a name that this cloud gives out",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use bulkhead_proto::v1::InstanceState;
    use tonic::Status;

    use super::*;

    const GRACE: Duration = Duration::from_secs(300);

    fn found(id: &str, state: InstanceState) -> Answer {
        Answer::Found(Arc::new(Instance {
            id: id.into(),
            state: state.into(),
            ..Instance::default()
        }))
    }

    fn verdict(node: &Node, answer: &Answer) -> Verdict {
        first_sight(node, answer, &Cloud::for_tests(), GRACE)
    }

    #[test]
    fn of_all_answers_only_terminated_is_proof() {
        use InstanceState::*;
        let node = Node::named("n").claiming("m1");
        assert!(matches!(
            verdict(&node, &found("m1", Terminated)),
            Verdict::Gone(_)
        ));
        for state in [
            Unspecified,
            Pending,
            Running,
            Stopping,
            Stopped,
            ShuttingDown,
        ] {
            assert!(matches!(
                verdict(&node, &found("m1", state)),
                Verdict::Alive(_)
            ));
        }
        assert_eq!(
            verdict(&node, &Answer::Absent),
            Verdict::Held(Hold::Grace(GRACE))
        );
        let unknown = Answer::Unknown(Status::unavailable("down"));
        assert_eq!(verdict(&node, &unknown), Verdict::Held(Hold::Unknown));
    }

    #[test]
    fn a_name_is_proof_only_if_it_is_the_instances_id() {
        let node = Node::named("host-1.example").tainted();
        let terminated = |id| found(id, InstanceState::Terminated);
        assert!(matches!(
            verdict(&node, &terminated("host-1")),
            Verdict::Gone(_)
        ));
        assert_eq!(
            verdict(&node, &terminated("m1")),
            Verdict::Held(Hold::Grace(GRACE))
        );
    }

    #[test]
    fn unclaimed_nodes_and_names_of_other_origin_are_never_gone() {
        for node in [Node::named("host-1"), Node::named("laptop").tainted()] {
            for answer in [Answer::Absent, found(&node.name, InstanceState::Terminated)] {
                assert_eq!(verdict(&node, &answer), Verdict::Held(Hold::NotJudged));
            }
        }
    }
}
