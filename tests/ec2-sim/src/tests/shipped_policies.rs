//! The policies in `deploy/iam` grant what docs/install.md says, and no more.

use super::call;
use crate::{CLUSTER, CLUSTER_TAG, Ec2};

const POLICIES: [&str; 4] = [
    include_str!("../../../../deploy/iam/node-termination.json"),
    include_str!("../../../../deploy/iam/route.json"),
    include_str!("../../../../deploy/iam/route-several-interfaces.json"),
    include_str!("../../../../deploy/iam/tagging.json"),
];
const OPT_IN: &str = "bulkhead.internal/terminate-on-delete";

#[tokio::test]
async fn writes_are_limited_alike_in_every_partition() {
    for region in ["us-east-1", "us-gov-west-1", "cn-north-1"] {
        let ec2 = Ec2::start_in(region).unwrap();
        ec2.configure(|settings| settings.throttling = false);
        let policies = POLICIES.map(|text| text.replace("CLUSTER_ID", CLUSTER));
        (ec2.enforce_policies(&policies.each_ref().map(String::as_str))).unwrap();
        let (ours, theirs) = (
            ec2.launch(),
            ec2.launch_with(|it| it.move_to_cluster("other")),
        );
        let opted_in = ec2.launch_with(|it| it.tag(OPT_IN, "true"));

        let instance = |id: &str, attribute: &str| {
            let params = format!("InstanceId={id}&{attribute}.Value=false");
            ("ModifyInstanceAttribute", params)
        };
        let interface = |attribute: &str| {
            let id = &ours.interfaces[0].id;
            let params = format!("NetworkInterfaceId={id}&{attribute}.Value=false");
            ("ModifyNetworkInterfaceAttribute", params)
        };
        let tag = |action, key: &str| {
            let params = format!("ResourceId.1={}&Tag.1.Key=team&Tag.2.Key={key}", ours.id);
            (action, params)
        };
        let terminate = |id: &str| ("TerminateInstances", format!("InstanceId.1={id}"));
        let allowed = [
            instance(&ours.id, "SourceDestCheck"),
            interface("SourceDestCheck"),
            tag("CreateTags", "owner"),
            tag("DeleteTags", OPT_IN),
            terminate(&opted_in.id),
        ];
        let denied = [
            instance(&theirs.id, "SourceDestCheck"),
            instance(&ours.id, "DisableApiTermination"),
            instance(&ours.id, "UserData"),
            interface("Description"),
            tag("CreateTags", OPT_IN),
            tag("CreateTags", &OPT_IN.to_uppercase()),
            tag("CreateTags", "kubernetes.io/cluster/other"),
            tag("CreateTags", "KubernetesCluster"),
            tag("DeleteTags", CLUSTER_TAG),
            tag("DeleteTags", "KubernetesCluster"),
            // With no key, this deletes every tag.
            ("DeleteTags", format!("ResourceId.1={}", ours.id)),
            (
                "CreateTags",
                format!("ResourceId.1={}&Tag.1.Key=team", theirs.id),
            ),
            terminate(&ours.id),
        ];
        for (requests, code) in [
            (&allowed[..], "DryRunOperation"),
            (&denied, "UnauthorizedOperation"),
        ] {
            for (action, params) in requests {
                let answer = call(&ec2, action, &format!("{params}&DryRun=true")).await;
                assert_eq!(answer.code(), code, "{region}: {action} {params}");
            }
        }
    }
}
