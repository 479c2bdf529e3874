//! ELB's token buckets, from "Request throttling for the Elastic Load Balancing API". Each of its
//! two APIs has a bucket for each category of actions, within one for the account.

use bulkhead_provider_core::cloud::Action;

/// ELB has no bucket for a single action. Ours is there for the breaker and the metrics, and is
/// wide enough for raising a category's limit to take effect.
const ALONE: (f64, f64) = (1000.0, 1000.0);

macro_rules! api {
    ($service:literal, $($category:ident $kind:ident { $($id:ident = $name:literal,)* })*) => {
        use super::{ALONE, Action};

        const ALL_REQUESTS: Action = Action::read("AllRequests", 40.0, 10.0)
            .of($service)
            .counting("the requests of all actions");
        const fn category(bucket: Action, counts: &'static str) -> [Action; 2] {
            [bucket.of($service).counting(counts), ALL_REQUESTS]
        }
        const READS: &[Action] =
            &category(Action::read("Reads", 40.0, 10.0), "the requests that describe");
        const REGISTRATIONS: &[Action] = &category(
            Action::write("Registrations", 20.0, 4.0),
            "the requests that add or remove backends",
        );
        const PROVISIONING: &[Action] = &category(
            Action::write("Provisioning", 10.0, 0.2),
            "the requests that make a load balancer or change its subnets",
        );
        const CHANGES: &[Action] =
            &category(Action::write("Changes", 20.0, 3.0), "the other writes");

        $($(pub(crate) const $id: Action =
            Action::$kind($name, ALONE.0, ALONE.1).of($service).within($category);)*)*
        pub(crate) const ALL: &[Action] = &[$($($id,)*)*];
    };
}

/// Classic load balancers.
pub(crate) mod v1 {
    api! {
        "elb",
        READS read {
            DESCRIBE = "DescribeLoadBalancers",
            DESCRIBE_ATTRIBUTES = "DescribeLoadBalancerAttributes",
            DESCRIBE_TAGS = "DescribeTags",
        }
        REGISTRATIONS write {
            REGISTER = "RegisterInstancesWithLoadBalancer",
            DEREGISTER = "DeregisterInstancesFromLoadBalancer",
        }
        PROVISIONING write {
            CREATE = "CreateLoadBalancer",
            ATTACH_SUBNETS = "AttachLoadBalancerToSubnets",
            DETACH_SUBNETS = "DetachLoadBalancerFromSubnets",
        }
        CHANGES write {
            DELETE = "DeleteLoadBalancer",
            MODIFY_ATTRIBUTES = "ModifyLoadBalancerAttributes",
            ADD_TAGS = "AddTags",
            APPLY_GROUPS = "ApplySecurityGroupsToLoadBalancer",
            CONFIGURE_HEALTH = "ConfigureHealthCheck",
            CREATE_LISTENERS = "CreateLoadBalancerListeners",
            DELETE_LISTENERS = "DeleteLoadBalancerListeners",
            SET_CERTIFICATE = "SetLoadBalancerListenerSSLCertificate",
            CREATE_POLICY = "CreateLoadBalancerPolicy",
            SET_LISTENER_POLICIES = "SetLoadBalancerPoliciesOfListener",
            SET_BACKEND_POLICIES = "SetLoadBalancerPoliciesForBackendServer",
        }
    }
}

/// Network load balancers.
pub(crate) mod v2 {
    api! {
        "elbv2",
        READS read {
            DESCRIBE = "DescribeLoadBalancers",
            DESCRIBE_ATTRIBUTES = "DescribeLoadBalancerAttributes",
            DESCRIBE_TAGS = "DescribeTags",
            DESCRIBE_LISTENERS = "DescribeListeners",
            DESCRIBE_TARGET_GROUPS = "DescribeTargetGroups",
            DESCRIBE_TARGET_ATTRIBUTES = "DescribeTargetGroupAttributes",
            DESCRIBE_TARGETS = "DescribeTargetHealth",
        }
        REGISTRATIONS write {
            REGISTER = "RegisterTargets",
            DEREGISTER = "DeregisterTargets",
        }
        PROVISIONING write {
            CREATE = "CreateLoadBalancer",
        }
        CHANGES write {
            DELETE = "DeleteLoadBalancer",
            MODIFY_ATTRIBUTES = "ModifyLoadBalancerAttributes",
            SET_GROUPS = "SetSecurityGroups",
            CREATE_LISTENER = "CreateListener",
            MODIFY_LISTENER = "ModifyListener",
            DELETE_LISTENER = "DeleteListener",
            CREATE_TARGET_GROUP = "CreateTargetGroup",
            MODIFY_TARGET_GROUP = "ModifyTargetGroup",
            DELETE_TARGET_GROUP = "DeleteTargetGroup",
            MODIFY_TARGET_ATTRIBUTES = "ModifyTargetGroupAttributes",
        }
    }
}
