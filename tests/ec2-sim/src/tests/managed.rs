//! Instances that an AWS service manages.

use super::{describe, filter, list};
use crate::Ec2;

#[tokio::test]
async fn a_managed_instance_is_hidden_from_filters_without_the_flag() {
    let ec2 = Ec2::start().unwrap();
    let id = &*ec2.launch_with(|it| it.managed = true).id;
    let by_filter = filter(1, "instance-id", &[id]);
    let with_flag = format!("{by_filter}&IncludeManagedResources=true");

    let hidden = describe(&ec2, &by_filter).await;
    assert_eq!((hidden.code(), hidden.all("instanceId").len()), ("ok", 0));
    for params in [&with_flag, &list("InstanceId", &[id])] {
        assert_eq!(describe(&ec2, params).await.all("instanceId"), [id]);
    }

    ec2.configure(|settings| settings.managed_flag_supported = false);
    assert_eq!(describe(&ec2, &with_flag).await.code(), "UnknownParameter");
}
