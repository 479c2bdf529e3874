use anyhow::Result;
use bulkhead_ec2_sim::{Ec2, State};
use bulkhead_lab::{Launch, until};

use super::{assert_one_line_error, ctl, json};
use crate::ask::sorted;

#[tokio::test]
async fn get_list_and_watch_choose_by_address_tag_state_zone_and_group() -> Result<()> {
    let ec2 = Ec2::start()?;
    let launch = |team: &str, zone: &str, host: u8| {
        let instance = ec2.launch_with(|it| {
            it.tag("team", team);
            it.tag("aws:autoscaling:groupName", format!("{team}-nodes"));
            it.zone = zone.into();
            it.set_private_ip([10, 0, 1, host].into());
        });
        instance.id
    };
    let [a, b, c] = [
        &launch("ml", "us-east-1a", 5),
        &launch("ml", "us-east-1b", 6),
        &launch("a=b,c", "us-east-1a", 7),
    ];
    ec2.launch_with(|it| it.zone = "us-east-1c".into());
    ec2.set_state(b, State::Stopped);
    let provider = Launch::provider(&ec2).arg("--refresh-interval=200ms");
    let provider = provider.start().await?;

    for (flags, expected) in [
        ("--tag team", vec![a, b, c]),
        ("--tag team=a=b,c", vec![c]),
        ("--tag team=", vec![]),
        (
            "--tag team=ml --tag team=a=b,c --state Running,pending",
            vec![a, c],
        ),
        ("--tag team --tag other", vec![]),
        ("--zone us-east-1a", vec![a, c]),
        ("--scaling-group ml-nodes", vec![a, b]),
        ("--ip 10.0.1.6,10.0.1.7", vec![b, c]),
    ] {
        let (code, listing) = json(ctl(&provider, &format!("list {flags}"))).await?;
        let listed = listing["instances"].as_array().unwrap().iter();
        let ids = sorted(listed.filter_map(|it| it["id"].as_str()));
        assert_eq!((code, ids), (0, sorted(expected)), "{flags}");
    }

    let (code, answers) = json(ctl(&provider, "get 10.0.1.5 --ip ::ffff:10.0.1.7")).await?;
    let found = |index: usize, key: &str| answers["results"][index]["instance"][key].clone();
    assert_eq!(
        (code, found(0, "id"), found(1, "id")),
        (0, a.as_str().into(), c.as_str().into())
    );
    let table = ctl(&provider, "get --wide 10.0.1.5")
        .run()
        .await?
        .success()?;
    for expected in ["amd64", "ami-0123456789abcdef0", "subnet-", "ml-nodes"] {
        assert!(
            table.contains(expected) && !table.contains("SCOPE"),
            "{table}"
        );
    }
    for (words, code, cause) in [
        ("get 10.9.9.9", 1, "no member of the cluster"),
        ("get --ip 010.0.1.5", 2, "no leading zeros"),
        ("list --zone=", 2, "an empty value"),
        ("watch --scope typo", 2, "no scope"),
    ] {
        assert_one_line_error(&ctl(&provider, words).run().await?, code, cause);
    }

    let watch = ctl(&provider, "watch --tag team=ml --state running").spawn()?;
    let events = || {
        let event = |line: &str| Vec::from_iter(line.split_whitespace().take(2)).join(" ");
        Vec::from_iter(watch.stdout().lines().map(event))
    };
    until("a snapshot", || events().len() == 2).await?;
    ec2.set_state(a, State::Stopped);
    until("a removal", || events().len() == 3).await?;
    provider.kill();
    ec2.set_state(b, State::Running);
    provider.restart().await?;
    until("a second snapshot", || events().len() >= 5).await?;
    let expected = format!("added {a}, synced, removed {a}, added {b}, synced");
    assert_eq!(events().join(", "), expected);
    Ok(())
}
