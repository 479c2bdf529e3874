use std::time::Duration;

use super::*;
use crate::{Route, State, VPC_CIDR};

async fn route(ec2: &Ec2, verb: &str, table: &str, cidr: &str, target: &str) -> String {
    let family = if cidr.contains(':') { "Ipv6" } else { "" };
    let field = if target.starts_with("eni-") {
        "NetworkInterfaceId"
    } else {
        "InstanceId"
    };
    let params =
        format!("RouteTableId={table}&Destination{family}CidrBlock={cidr}&{field}={target}");
    call(ec2, &format!("{verb}Route"), &params)
        .await
        .code()
        .to_owned()
}

#[tokio::test]
async fn route_writes_fail_as_ec2s_do() {
    let ec2 = Ec2::start().unwrap();
    ec2.configure(|settings| settings.route_quota = 3);
    let table =
        ec2.add_route_table_with(|table| table.routes.push(Route::blackhole("10.244.9.0/24")));
    let single = ec2.launch().id;
    let stopped = ec2
        .launch_with(|instance| instance.state = State::Stopped)
        .id;
    let double = ec2.launch_with(|instance| instance.add_interface(0, 1).source_dest_check = true);
    let interface = double.interfaces[0].id.as_str();
    for (verb, cidr, target, code) in [
        ("Create", "10.244.1.7/24", &*single, "ok"),
        ("Create", "10.244.1.0/24", &single, "ok"),
        ("Create", "10.244.1.0/24", interface, "RouteAlreadyExists"),
        ("Create", "10.244.9.0/24", &single, "RouteAlreadyExists"),
        ("Create", "10.244.2.0/24", &single, "RouteLimitExceeded"),
        ("Create", "fd00:1::/64", &double.id, "InvalidInstanceID"),
        ("Create", "fd00:1::/64", &stopped, "IncorrectInstanceState"),
        (
            "Create",
            "fd00:1::/64",
            "eni-1",
            "InvalidNetworkInterfaceID.NotFound",
        ),
        ("Create", "fd00:1::/64", interface, "ok"),
        ("Create", "10.0.5.0/24", &single, "InvalidParameterValue"),
        ("Create", "nonsense", &single, "InvalidParameterValue"),
        ("Replace", "10.244.2.0/24", &single, "InvalidParameterValue"),
        ("Replace", "10.244.9.0/24", interface, "ok"),
        ("Delete", "10.244.1.7/24", "", "InvalidRoute.NotFound"),
        ("Delete", VPC_CIDR, "", "InvalidParameterValue"),
        ("Delete", "10.244.1.0/24", "", "ok"),
    ] {
        assert_eq!(
            route(&ec2, verb, &table, cidr, target).await,
            code,
            "{verb} {cidr} {target}"
        );
    }
    assert_eq!(
        Vec::from_iter(ec2.routes(&table).keys()),
        [VPC_CIDR, "10.244.9.0/24", "fd00:1::/64"]
    );
    assert_eq!(
        ec2.routes(&table)["10.244.9.0/24"].instance_id,
        Some(double.id)
    );
}

#[tokio::test]
async fn a_route_follows_its_instance_and_may_be_read_late() {
    let ec2 = Ec2::start().unwrap();
    let (table, id) = (ec2.add_route_table(), ec2.launch().id);
    route(&ec2, "Create", &table, "10.244.1.0/24", &id).await;
    let by_id = format!("RouteTableId.1={table}");
    for (state, shown, has_instance) in [
        (State::Stopped, "blackhole", true),
        (State::Running, "active", true),
        (State::Terminated, "blackhole", false),
    ] {
        ec2.set_state(&id, state);
        let answer = call(&ec2, "DescribeRouteTables", &by_id).await;
        assert_eq!(answer.all("state"), ["active", shown]);
        assert_eq!(answer.all("instanceId") == [&id], has_instance);
        assert_eq!(answer.all("networkInterfaceId").len(), 1);
    }
    ec2.configure(|settings| settings.write_lag = Duration::from_secs(3600));
    route(&ec2, "Delete", &table, "10.244.1.0/24", "").await;
    assert_eq!(ec2.routes(&table).len(), 1);
    assert_eq!(
        call(&ec2, "DescribeRouteTables", &by_id)
            .await
            .all("state")
            .len(),
        2
    );
}

#[tokio::test]
async fn the_check_of_an_instance_with_two_interfaces_is_set_by_interface() {
    let ec2 = Ec2::start().unwrap();
    let instance =
        ec2.launch_with(|instance| instance.add_interface(0, 1).source_dest_check = true);
    let params = format!("SourceDestCheck.Value=false&InstanceId={}", instance.id);
    assert_eq!(
        call(&ec2, "ModifyInstanceAttribute", &params).await.code(),
        "InvalidInstanceID"
    );
    let params = format!(
        "SourceDestCheck.Value=false&NetworkInterfaceId={}",
        instance.interfaces[1].id
    );
    assert_eq!(
        call(&ec2, "ModifyNetworkInterfaceAttribute", &params)
            .await
            .code(),
        "ok"
    );
    let interfaces = ec2.instance(&instance.id).unwrap().interfaces;
    assert_eq!(
        Vec::from_iter(interfaces.iter().map(|i| i.source_dest_check)),
        [true, false]
    );
}

#[tokio::test]
async fn tags_change_for_all_or_none_and_an_empty_delete_takes_everything() {
    let ec2 = Ec2::start().unwrap();
    let id = ec2.launch_with(|instance| instance.tag("aws:kept", "1")).id;
    let full = ec2
        .launch_with(|i| (0..49).for_each(|n| i.tag(n.to_string(), "")))
        .id;
    for (action, params, code, count) in [
        (
            "CreateTags",
            &*format!("ResourceId.2={full}&Tag.1.Key=a"),
            "TagLimitExceeded",
            2,
        ),
        (
            "CreateTags",
            "ResourceId.2=i-00000000&Tag.1.Key=a",
            "InvalidInstanceID.NotFound",
            2,
        ),
        ("CreateTags", "Tag.1.Key=aws:a", "InvalidParameterValue", 2),
        (
            "CreateTags",
            "Tag.1.Key=a&Tag.1.Value=1&Tag.2.Key=b",
            "ok",
            4,
        ),
        ("DeleteTags", "Tag.1.Key=a&Tag.1.Value=", "ok", 4),
        ("DeleteTags", "Tag.1.Key=a", "ok", 3),
        ("DeleteTags", "", "ok", 1),
    ] {
        let answer = call(&ec2, action, &format!("ResourceId.1={id}&{params}")).await;
        assert_eq!(
            (answer.code(), ec2.instance(&id).unwrap().tags.len()),
            (code, count),
            "{params}"
        );
    }
}

#[tokio::test]
async fn a_protected_instance_shields_only_its_zone() {
    let ec2 = Ec2::start().unwrap();
    ec2.configure(|settings| settings.shutdown_time = Duration::from_secs(3600));
    // The first and the last share a zone.
    let instances = ec2.launch_many(4);
    let ids: Vec<_> = instances
        .iter()
        .map(|instance| instance.id.as_str())
        .collect();
    let terminate =
        async |ids: &[&str]| call(&ec2, "TerminateInstances", &list("InstanceId", ids)).await;
    let states = || Vec::from_iter(ids.iter().map(|id| ec2.instance(id).unwrap().state));
    assert_eq!(
        terminate(&[ids[1], "i-00000000"]).await.code(),
        "InvalidInstanceID.NotFound"
    );
    assert_eq!(states(), [State::Running; 4]);

    ec2.update(ids[0], |instance| instance.protected = true);
    assert_eq!(terminate(&ids).await.code(), "OperationNotPermitted");
    assert_eq!(
        states(),
        [
            State::Running,
            State::ShuttingDown,
            State::ShuttingDown,
            State::Running
        ]
    );

    ec2.configure(|settings| settings.shutdown_time = Duration::ZERO);
    ec2.set_bucket("TerminateInstances:instances", 2.0, 0.0);
    assert_eq!(terminate(&ids[1..]).await.code(), "RequestLimitExceeded");
    assert_eq!(terminate(&ids[2..]).await.code(), "ok");
    assert_eq!(states()[2..], [State::ShuttingDown, State::Terminated]);
}
