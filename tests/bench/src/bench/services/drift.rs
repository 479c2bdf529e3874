//! Load balancers are deleted and changed by hand just after they were read, which is the worst
//! moment.

use std::time::{Duration, Instant};

use anyhow::Result;
use bulkhead_lab::ServiceExt;
use bulkhead_lab::ec2::{Classic, NODE_GROUP, Nlb, Rule, SecurityGroup, TargetGroup};
use futures::future::try_join_all;
use tokio::time::sleep;

use super::{PORTS, Site, classics, nlbs};
use crate::bench::contestant::Contestant::{self, Ours, UpstreamDefault};
use crate::bench::contestant::Heat;
use crate::bench::lap::{self, Goal, Lap};
use crate::bench::report::Figure;

const EACH_KIND: usize = 10;
const LIMIT: Duration = Duration::from_mins(10);
const DEFAULT_CHECK_PERIOD: Duration = Duration::from_mins(6);
const IDLE_TIMEOUT: &str = "ConnectionSettings.IdleTimeout";
const CROSS_ZONE: &str = "load_balancing.cross_zone.enabled";
const REPAIR: &str = "seconds until all is repaired";
const UNREPAIRED: &str = "backends and settings not repaired";

/// `shrink` shortens the limit and Bulkhead's period alike.
pub async fn run(heat: &Heat<'_>, shrink: u32) -> Result<Vec<Figure>> {
    let limit = LIMIT / shrink;
    let lap = async |contestant: Contestant| {
        let mut site = Site::new(heat, 3).await?;
        if shrink > 1 {
            let period = (DEFAULT_CHECK_PERIOD / shrink).as_secs();
            (site.controller_args).push(format!("--service-check-period={period}s"));
        }
        let count = EACH_KIND.div_ceil(shrink as usize).max(2);
        site.add(nlbs(count).chain(classics(count))).await?;
        site.prepare(contestant).await?;

        let name = |n: usize| site.served[n].load_balancer_name();
        let (ec2, nlb, classic) = (&site.ec2, name(count - 1), name(2 * count - 1));
        let settings = || {
            let (of_nlb, of_classic) = (ec2.get::<Nlb>(&nlb), ec2.get::<Classic>(&classic));
            let group = ec2.target_groups_of(&nlb).remove(&PORTS[0]);
            [
                of_nlb.map(|it| it.attributes[CROSS_ZONE].clone()),
                of_classic.map(|it| it.attributes[IDLE_TIMEOUT].clone()),
                group.map(|it| it.health_check.healthy.to_string()),
            ]
        };
        let wanted = settings();
        ec2.remove::<Nlb>(&name(0));
        ec2.remove::<Classic>(&name(count));
        ec2.edit::<Nlb>(&nlb, |it| {
            _ = it.attributes.insert(CROSS_ZONE.into(), "true".into())
        });
        ec2.edit::<Classic>(&classic, |it| {
            it.attributes.insert(IDLE_TIMEOUT.into(), "5".into());
            it.listeners.remove(&PORTS[1]);
        });
        let group = &ec2.target_groups_of(&nlb)[&PORTS[0]].name;
        ec2.edit::<TargetGroup>(group, |it| it.health_check.healthy = 9);
        let rule = Rule::tcp(site.served[count - 1].node_port(PORTS[1]), "0.0.0.0/0");
        ec2.edit::<SecurityGroup>(NODE_GROUP, |it| _ = it.ingress.remove(&rule));

        let started = Instant::now();
        let wrong = || {
            let settings = settings().into_iter().zip(&wanted);
            site.unreached(&site.instances) + settings.filter(|(is, wanted)| is != *wanted).count()
        };
        while wrong() > 0 && started.elapsed() < limit {
            sleep(Duration::from_millis(500)).await;
        }
        let (mut lap, wrong) = (Lap::of_traffic(contestant, None, ec2), wrong());
        lap.add(UNREPAIRED, wrong as f64);
        if wrong == 0 {
            lap.add(REPAIR, started.elapsed().as_secs_f64());
        }
        anyhow::Ok(lap)
    };
    let laps = try_join_all(heat.line_up(&[Ours, UpstreamDefault]).into_iter().map(lap)).await?;
    let goals = [
        Goal::Value(UNREPAIRED, 0.0),
        Goal::Value(REPAIR, limit.as_secs_f64()),
    ];
    Ok(lap::figures(&laps, &goals))
}
