//! The provider's terminate and tag calls: its guards and its batches.

use std::collections::BTreeMap;

use anyhow::Result;
use bulkhead_client::{Client, Lookup, ProviderArgs};
use bulkhead_lab::ec2::{CLUSTER_TAG, Ec2, Fault, Instance, State};
use bulkhead_lab::{Launch, Moto, until};
use bulkhead_proto::v1::{
    GetInstanceRequest, TagInstancesRequest, TerminateInstancesRequest, WriteResult,
};
use futures::future::try_join_all;
use tonic::Code;

const CHANGED: Result<bool, Code> = Ok(true);
const UNCHANGED: Result<bool, Code> = Ok(false);
const REFUSED: Result<bool, Code> = Err(Code::FailedPrecondition);

fn client(endpoint: String) -> Result<Client> {
    let args = ProviderArgs {
        provider_endpoint: vec![endpoint],
        ..ProviderArgs::default()
    };
    Ok(Client::new(&args, "writer")?)
}

fn tags(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs
        .iter()
        .map(|(key, value)| ((*key).into(), (*value).into()))
        .collect()
}

fn outcomes(results: Vec<WriteResult>) -> Vec<Result<bool, Code>> {
    let outcome = |result: WriteResult| match result.error {
        Some(error) => Err(error.code.into()),
        None => Ok(result.changed),
    };
    results.into_iter().map(outcome).collect()
}

fn ids<'a>(instances: impl IntoIterator<Item = &'a Instance>) -> Vec<String> {
    instances.into_iter().map(Instance::provider_id).collect()
}

async fn terminate(client: &Client, provider_ids: Vec<String>) -> Result<Vec<Result<bool, Code>>> {
    let request = TerminateInstancesRequest {
        provider_ids,
        ..Default::default()
    };
    Ok(outcomes(client.terminate_instances(request).await?.results))
}

async fn tag(
    client: &Client,
    provider_ids: &[String],
    set: &[(&str, &str)],
    remove: &[(&str, &str)],
) -> Result<Vec<Result<bool, Code>>, Code> {
    let request = TagInstancesRequest {
        provider_ids: provider_ids.into(),
        set_tags: tags(set),
        remove_tags: tags(remove),
        dry_run: false,
        authority: None,
    };
    let response = client.tag_instances(request).await;
    Ok(outcomes(response.map_err(|error| error.code())?.results))
}

fn is_running(ec2: &Ec2, instance: &Instance) -> bool {
    ec2.instance(&instance.id)
        .is_some_and(|now| now.state == State::Running)
}

#[tokio::test]
async fn each_instance_of_a_termination_is_judged_alone_on_a_fresh_read() -> Result<()> {
    let ec2 = Ec2::start()?;
    let [good, protected, moved, opted_out, dead] =
        [(); 5].map(|()| ec2.launch_with(|instance| instance.tag("doomed", "yes")));
    let provider = Launch::provider(&ec2).tcp().start().await?;
    let writer = client(provider.endpoint())?;
    let mut request = TerminateInstancesRequest {
        provider_ids: ids([&good, &protected, &moved, &opted_out, &dead, &good]),
        required_tags: tags(&[("doomed", "yes")]),
        dry_run: true,
        authority: None,
    };
    let rehearsal = writer.terminate_instances(request.clone()).await?;
    assert_eq!(outcomes(rehearsal.results), [CHANGED; 6]);

    request.dry_run = false;
    let reader = client(format!("http://{}", provider.tcp_address()))?;
    let refusal = reader
        .terminate_instances(request.clone())
        .await
        .unwrap_err();
    assert_eq!(refusal.code(), Code::PermissionDenied);
    let refusal = tag(&reader, &request.provider_ids, &[("a", "1")], &[]).await;
    assert_eq!(refusal, Err(Code::PermissionDenied));
    assert_eq!(terminate(&writer, vec![]).await?, []);
    assert_eq!(ec2.writes(), 0);

    // The inventory now holds all five as they were.
    ec2.update(&protected.id, |instance| instance.protected = true);
    ec2.update(&moved.id, |instance| instance.move_to_cluster("other"));
    ec2.update(&opted_out.id, |instance| instance.tag("doomed", "no"));
    ec2.terminate(&dead.id);
    request
        .provider_ids
        .extend(["i-0123456789abcdef0".into(), "*".into()]);
    let (absent, invalid) = (Err(Code::NotFound), Err(Code::InvalidArgument));
    assert_eq!(
        outcomes(writer.terminate_instances(request).await?.results),
        [
            CHANGED, REFUSED, REFUSED, REFUSED, UNCHANGED, CHANGED, absent, invalid
        ]
    );
    let running = [&good, &protected, &moved, &opted_out].map(|one| is_running(&ec2, one));
    assert_eq!(running, [false, true, true, true]);
    assert_eq!(ec2.calls("TerminateInstances"), 2);
    for (instance, outcome) in [(&good, "done"), (&protected, "failed"), (&moved, "refused")] {
        let line = provider.wait_for_log(&instance.id).await?;
        assert!(line.contains("audit") && line.contains(outcome), "{line}");
    }
    assert_eq!(terminate(&writer, ids([&good])).await?, [UNCHANGED]);
    Ok(())
}

#[tokio::test]
async fn single_terminations_are_gathered_and_a_throttled_batch_stays_whole() -> Result<()> {
    let ec2 = Ec2::start()?;
    ec2.configure(|settings| settings.latency = std::time::Duration::from_millis(80));
    let (singles, throttled) = (ec2.launch_many(100), ec2.launch_many(20));
    let provider = Launch::provider(&ec2).start().await?;
    let writer = client(provider.endpoint())?;

    let calls = singles.iter().map(|one| terminate(&writer, ids([one])));
    assert_eq!(try_join_all(calls).await?.concat(), [CHANGED; 100]);
    println!("100 single terminations: {:?}", ec2.calls_by_action());
    assert!(ec2.calls("TerminateInstances") <= 10);

    ec2.clear_requests();
    ec2.inject(Fault::throttle().on("TerminateInstances"));
    assert_eq!(
        terminate(&writer, ids(&throttled)).await?,
        [Err(Code::Unavailable); 20]
    );
    let attempts = ec2.requests_for("TerminateInstances");
    let sizes = Vec::from_iter(attempts.iter().map(|one| one.list("InstanceId").len()));
    assert_eq!(sizes, [20; 4]);
    Ok(())
}

#[tokio::test]
async fn a_write_dies_with_its_caller_only_until_it_is_sent() -> Result<()> {
    let ec2 = Ec2::start()?;
    let [sent, unsent, later] = [(); 3].map(|()| ec2.launch());
    // One request, and then one in a thousand seconds.
    let starved = Launch::provider(&ec2).arg("--cloud-limit=TerminateInstances=2/0.002");
    let provider = starved.start().await?;
    let writer = client(provider.endpoint())?;

    ec2.inject(Fault::hang().on("TerminateInstances"));
    tokio::select! {
        answer = terminate(&writer, ids([&sent])) => panic!("answered early: {answer:?}"),
        arrived = until("the request", || ec2.calls("TerminateInstances") == 1) => arrived?,
    }
    ec2.clear_faults();
    assert!(provider.wait_for_log(&sent.id).await?.contains("done"));

    let action = [("action", "TerminateInstances")];
    let waiting = |count| provider.wait_for_metric("bulkhead_budget_waiting", &action, count);
    tokio::select! {
        answer = terminate(&writer, ids([&unsent])) => panic!("answered early: {answer:?}"),
        queued = waiting(1.0) => queued?,
    }
    waiting(0.0).await?;
    // The queue has moved on, and tags never waited behind it.
    assert_eq!(terminate(&writer, ids([&sent])).await?, [UNCHANGED]);
    assert_eq!(
        tag(&writer, &ids([&later]), &[("a", "1")], &[]).await,
        Ok(vec![CHANGED])
    );
    assert!(is_running(&ec2, &unsent));
    assert_eq!(ec2.calls("TerminateInstances"), 1);
    Ok(())
}

fn sizes_of_terminations(ec2: &Ec2) -> Vec<usize> {
    let requests = ec2.requests_for("TerminateInstances");
    Vec::from_iter(requests.iter().map(|one| one.list("InstanceId").len()))
}

#[tokio::test]
async fn a_batch_is_cut_to_the_tokens_at_hand() -> Result<()> {
    let ec2 = Ec2::start()?;
    let instances = ec2.launch_many(100);
    let launch = Launch::provider(&ec2).args(["--write-share=0.1", "--replicas=3", "--own-part=1"]);
    // The bursts are the documented ones. The rates are 30 times those, or 20 instances a second.
    let provider = (launch.also("--cloud-limit=TerminatedInstances=1000/600"))
        .also("--cloud-limit=TerminateInstances=100/150")
        .also("--cloud-limit=DescribeInstances=100/600")
        .start()
        .await?;
    let writer = client(provider.endpoint())?;

    assert_eq!(terminate(&writer, ids(&instances)).await?, [CHANGED; 100]);

    let (requests, sizes) = (
        ec2.requests_for("TerminateInstances"),
        sizes_of_terminations(&ec2),
    );
    assert_eq!(
        (sizes[0], sizes.iter().sum::<usize>()),
        (33, 100),
        "{sizes:?}"
    );
    // Counted from the first read, since the first write may be slow to arrive.
    let (began, mut sent) = (ec2.requests()[0].at, 0);
    for (request, size) in requests.iter().zip(sizes) {
        sent += size;
        let allowed = 33.4 + 20.0 * (request.at - began).as_secs_f64();
        assert!(sent as f64 <= allowed, "{sent} of {allowed}");
    }
    Ok(())
}

#[tokio::test]
async fn an_instance_is_read_again_after_the_wait_for_the_budget() -> Result<()> {
    let ec2 = Ec2::start()?;
    let [first, moved, stays] = [(); 3].map(|()| ec2.launch());
    let launch = Launch::provider(&ec2).arg("--budget-file=budget");
    let provider = launch.file("budget", "write-share = 1e-15").start().await?;
    let writer = client(provider.endpoint())?;
    let wanted = [("a", "1")];
    tag(&writer, &ids([&first]), &wanted, &[]).await.unwrap();
    assert_eq!(terminate(&writer, ids([&first])).await?, [CHANGED]);

    let meanwhile = async {
        for action in ["TerminatedInstances", "CreateTags"] {
            let labels = [("action", action)];
            (provider.wait_for_metric("bulkhead_budget_waiting", &labels, 1.0)).await?;
        }
        ec2.update(&moved.id, |instance| instance.move_to_cluster("other"));
        anyhow::Ok(std::fs::write(provider.dir().join("budget"), "")?)
    };
    let both = ids([&moved, &stays]);
    let (terminated, tagged, changed) = tokio::join!(
        terminate(&writer, ids([&moved])),
        tag(&writer, &both, &wanted, &[]),
        meanwhile
    );
    changed?;
    assert_eq!(
        (terminated?, tagged),
        (vec![REFUSED], Ok(vec![REFUSED, CHANGED]))
    );
    assert_eq!(ec2.count(|it| it.is_write() && it.mentions(&moved.id)), 0);
    assert_eq!(provider.log_lines("refused").len(), 2);
    Ok(())
}

#[tokio::test]
async fn an_instance_that_iam_denies_fails_alone_and_a_denial_of_all_does_not_fan_out() -> Result<()>
{
    let ec2 = Ec2::start()?;
    let deny = |instance: &Instance| {
        let id = instance.id.clone();
        let message = format!(
            "You are not authorized to perform this operation on resource: \
             arn:aws:ec2:us-east-1:123456789012:instance/{id} because no policy allows it."
        );
        let denial = Fault::error(403, "UnauthorizedOperation", &message);
        ec2.inject(denial.when(move |request| request.is_write() && request.mentions(&id)));
    };
    let (mixed, denied) = (ec2.launch_many(3), ec2.launch_many(50));
    denied.iter().chain([&mixed[1]]).for_each(deny);
    let provider = Launch::provider(&ec2).start().await?;
    let writer = client(provider.endpoint())?;

    assert_eq!(terminate(&writer, ids(&denied)).await?, [REFUSED; 50]);
    assert_eq!(ec2.calls("TerminateInstances"), 9);
    let expected = vec![CHANGED, REFUSED, CHANGED];
    assert_eq!(
        tag(&writer, &ids(&mixed), &[("a", "1")], &[]).await,
        Ok(expected.clone())
    );
    assert_eq!(terminate(&writer, ids(&mixed)).await?, expected);
    Ok(())
}

#[tokio::test]
async fn tags_change_only_on_the_clusters_instances_and_only_where_needed() -> Result<()> {
    let ec2 = Ec2::start()?;
    let bare = ec2.launch();
    let right = ec2.launch_with(|instance| instance.tags.extend(tags(&[("a", "1"), ("b", "")])));
    let full = ec2.launch_with(|instance| (1..50).for_each(|n| instance.tag(n.to_string(), "")));
    let stranger = ec2.launch_with(|instance| instance.move_to_cluster("other"));
    let provider = Launch::provider(&ec2).start().await?;
    let writer = client(provider.endpoint())?;
    let all = ids([&bare, &right, &full, &stranger]);

    let opt_in = ("bulkhead.internal/terminate-on-delete", "true");
    for (set, remove) in [
        (None, None),
        (Some(opt_in), None),
        (Some((CLUSTER_TAG, "shared")), None),
        (Some(("kubernetes.io/cluster/other", "owned")), None),
        (Some(("aws:x", "1")), None),
        (None, Some((CLUSTER_TAG, "owned"))),
    ] {
        let refusal = tag(&writer, &all, set.as_slice(), remove.as_slice()).await;
        assert_eq!(refusal, Err(Code::InvalidArgument), "{set:?} {remove:?}");
    }
    assert_eq!(ec2.total_calls(), 0);

    let wanted = [("a", "1"), ("b", "")];
    assert_eq!(
        tag(&writer, &all, &wanted, &[]).await,
        Ok(vec![CHANGED, UNCHANGED, REFUSED, REFUSED])
    );
    assert_eq!(
        tag(&writer, &all[..2], &wanted, &[]).await,
        Ok(vec![UNCHANGED; 2])
    );
    let creates = ec2.requests_for("CreateTags");
    assert_eq!(
        Vec::from_iter(creates.iter().map(|one| one.list("ResourceId"))),
        [[&bare.id]]
    );

    ec2.update(&right.id, |instance| instance.tag("b", "theirs"));
    assert_eq!(
        tag(&writer, &all[..2], &[], &wanted).await,
        Ok(vec![CHANGED; 2])
    );
    let tags_of = |instance: &Instance| ec2.instance(&instance.id).unwrap().tags;
    assert_eq!(tags_of(&bare), bare.tags);
    assert_eq!(
        tags_of(&right),
        tags(&[(CLUSTER_TAG, "owned"), ("b", "theirs")])
    );
    Ok(())
}

#[tokio::test]
async fn moto_understands_our_tags_and_terminations() -> Result<()> {
    let moto = Moto::start().await?;
    let vpc = moto
        .call_for("vpcId", "CreateVpc", &[("CidrBlock", "10.0.0.0/16")])
        .await?;
    let subnet = [("VpcId", &*vpc), ("CidrBlock", "10.0.1.0/24")];
    let subnet = moto.call_for("subnetId", "CreateSubnet", &subnet).await?;
    let mut all = Vec::new();
    for tag in [CLUSTER_TAG, CLUSTER_TAG, CLUSTER_TAG, "Name"] {
        let launch = [
            ("ImageId", "ami-12345678"),
            ("MinCount", "1"),
            ("MaxCount", "1"),
            ("SubnetId", &subnet),
            ("TagSpecification.1.ResourceType", "instance"),
            ("TagSpecification.1.Tag.1.Key", tag),
            ("TagSpecification.1.Tag.1.Value", "owned"),
        ];
        all.push(moto.call_for("instanceId", "RunInstances", &launch).await?);
    }
    let protect = [
        ("InstanceId", &*all[1]),
        ("DisableApiTermination.Value", "true"),
    ];
    moto.call("ModifyInstanceAttribute", &protect).await?;
    let provider = moto.provider(&vpc).start().await?;
    let writer = client(provider.endpoint())?;
    let read = async |id: &str| {
        let request = GetInstanceRequest {
            provider_id: id.into(),
            ..Default::default()
        };
        match writer.get_instance(request).await {
            Lookup::Found(found) => found.instance,
            other => panic!("{other:?}"),
        }
    };

    let set = [("team", "a&b=c d"), ("empty", ""), ("kept", "1")];
    assert_eq!(
        tag(&writer, &all, &set, &[]).await,
        Ok(vec![CHANGED, CHANGED, CHANGED, REFUSED])
    );
    let remove = [("empty", ""), ("kept", "other")];
    assert_eq!(
        tag(&writer, &all[..1], &[], &remove).await,
        Ok(vec![CHANGED])
    );
    assert_eq!(
        read(&all[0]).await.tags,
        tags(&[(CLUSTER_TAG, "owned"), set[0], set[2]])
    );

    assert_eq!(
        terminate(&writer, all.clone()).await?,
        [CHANGED, REFUSED, CHANGED, REFUSED]
    );
    for (id, terminated) in all.iter().zip([true, false, true, false]) {
        assert_eq!(read(id).await.is_terminated(), terminated, "{id}");
    }
    Ok(())
}
