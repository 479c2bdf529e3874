//! Commands for the simulated cloud, one on each line of standard input.

mod balancers;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use bulkhead_lab::ec2::{Instance, State};
use tokio::io::{AsyncBufReadExt, BufReader, stdin};
use tokio::sync::Mutex;

use crate::cloud::Cloud;
use crate::internet::DEFAULT_CLIENT;
use crate::machine::Role;
use crate::pki::Pki;
use crate::shell::Shell;

const HELP: &str = "\
instances                              Each machine's name, ID, state and role
launch [control-plane] [KEY=VALUE...]  Launch an instance with these tags, and print its name
stop NAME, start NAME, terminate NAME  NAME is a Node's name or an instance's ID
source-dest-check NAME on|off          Change the instance's check
routes                                 Each route to an instance
delete-route CIDR                      Delete a route
load-balancers                         Each listener's host name, kind, address, protocol and port
targets HOST                           Each target of a load balancer, with its health and ports
connect HOST PORT [CLIENT]             Print a Unix socket that leads there from outside the VPC
rules                                  Each rule of each security group
revoke GROUP PROTOCOL PORTS SOURCE     Revoke one, as `rules` prints it
leftovers                              All that exists for the sake of load balancers
deny ACTION, allow ACTION              Deny an action that the policies allow, or stop that
calls                                  Count the cloud's requests by action and outcome, without dry runs
on NAME COMMAND                        Run a shell's command in that machine's network
quit                                   Remove the cluster";

/// Each answer ends with the line `ok`, by when the change has taken effect, or `error: WHY`.
pub(crate) async fn serve(cloud: &Mutex<Cloud>, pki: &Pki, shell: &Shell) -> Result<()> {
    let mut lines = BufReader::new(stdin()).split(b'\n');
    while let Some(line) = lines.next_segment().await? {
        let line = String::from_utf8_lossy(&line);
        let words = Vec::from_iter(line.trim_start_matches('\u{feff}').split_whitespace());
        match words[..] {
            [] => continue,
            ["quit" | "exit"] => break,
            ["on", name, _, ..] => {
                let script = line.split_once(name).map_or("", |(_, script)| script);
                conclude(run_on(cloud, shell, name, script).await);
                continue;
            }
            _ => {}
        }
        let mut cloud = cloud.lock().await;
        let answer = obey(&mut cloud, pki, &words);
        cloud.follow_account()?;
        conclude(answer);
    }
    Ok(())
}

/// The cloud goes on meanwhile.
async fn run_on(cloud: &Mutex<Cloud>, shell: &Shell, name: &str, script: &str) -> Result<()> {
    let link = {
        let cloud = cloud.lock().await;
        let id = living(&cloud, name)?.id;
        let machine = cloud.machines.iter().find(|machine| machine.id == id);
        machine.context("no machine")?.link.clone()
    };
    shell.run(&link, script).await
}

fn conclude(answer: Result<()>) {
    match answer {
        Ok(()) => println!("ok"),
        Err(error) => println!("error: {error:#}"),
    }
}

fn obey(cloud: &mut Cloud, pki: &Pki, words: &[&str]) -> Result<()> {
    let ec2 = cloud.ec2.clone();
    match *words {
        ["help"] => println!("{HELP}"),
        ["instances"] => print_instances(cloud)?,
        ["launch", "control-plane", ref tags @ ..] => launch(cloud, pki, Role::ControlPlane, tags)?,
        ["launch", ref tags @ ..] => launch(cloud, pki, Role::Worker, tags)?,
        ["stop", name] => ec2.set_state(&living(cloud, name)?.id, State::Stopped),
        ["start", name] => ec2.set_state(&living(cloud, name)?.id, State::Running),
        ["terminate", name] => ec2.terminate(&living(cloud, name)?.id),
        ["source-dest-check", name, switch @ ("on" | "off")] => {
            ec2.update(&living(cloud, name)?.id, |instance| {
                for interface in &mut instance.interfaces {
                    interface.source_dest_check = switch == "on";
                }
            });
        }
        ["routes"] => print_routes(cloud),
        ["delete-route", cidr] => {
            let route = ec2.routes(&cloud.route_table).remove(cidr);
            let to_instance = route.is_some_and(|r| r.blackhole || r.instance_id.is_some());
            ensure!(to_instance, "`routes` does not list {cidr}");
            ec2.update_route_table(&cloud.route_table, |table| {
                table.routes.retain(|route| route.destination != cidr);
            });
        }
        ["load-balancers"] => balancers::print_listeners(&ec2),
        ["targets", name] => balancers::print_targets(cloud, name)?,
        ["connect", name, port] => balancers::connect(cloud, name, port, DEFAULT_CLIENT)?,
        ["connect", name, port, client] => balancers::connect(cloud, name, port, client)?,
        ["rules"] => balancers::print_rules(&ec2),
        ["revoke", group, protocol, ports, source] => {
            balancers::revoke(&ec2, group, [protocol, ports, source])?;
        }
        ["leftovers"] => ec2.leftovers().iter().for_each(|it| println!("{it}")),
        ["deny", action] => ec2.deny(action.trim_start_matches("ec2:")),
        ["allow", action] => ec2.allow(action.trim_start_matches("ec2:")),
        ["calls"] => print_calls(cloud),
        _ => bail!("`{}` is not a command; try `help`", words.join(" ")),
    }
    Ok(())
}

fn launch(cloud: &mut Cloud, pki: &Pki, role: Role, tags: &[&str]) -> Result<()> {
    let tags = tags.iter().map(|tag| {
        let pair = tag.split_once('=');
        pair.with_context(|| format!("`{tag}` is neither control-plane nor KEY=VALUE"))
    });
    let tags = tags.collect::<Result<Vec<_>>>()?;
    println!("{}", cloud.launch(role, &tags, pki)?);
    Ok(())
}

fn living(cloud: &Cloud, name: &str) -> Result<Instance> {
    let machine = cloud
        .machines
        .iter()
        .find(|m| m.name == name || m.id == name);
    let instance = machine.and_then(|machine| cloud.ec2.instance(&machine.id));
    let instance = instance.with_context(|| format!("`instances` does not list {name}"))?;
    let dead = matches!(instance.state, State::ShuttingDown | State::Terminated);
    ensure!(!dead, "{name} is terminated");
    Ok(instance)
}

fn print_instances(cloud: &Cloud) -> Result<()> {
    for machine in &cloud.machines {
        let instance = cloud.ec2.instance(&machine.id).context("no instance")?;
        let state = format!("{:?}", instance.state).to_lowercase();
        let role = match machine.role {
            Role::ControlPlane => "control-plane",
            Role::Worker => "worker",
        };
        println!("{:27} {} {state:12} {role}", machine.name, machine.id);
    }
    Ok(())
}

fn print_routes(cloud: &Cloud) {
    for (destination, route) in cloud.ec2.routes(&cloud.route_table) {
        let mut machines = cloud.machines.iter();
        let target = machines.find(|machine| route.instance_id.as_ref() == Some(&machine.id));
        if route.blackhole {
            println!("{destination:18} blackhole");
        } else if let Some(machine) = target {
            println!("{destination:18} {}", machine.name);
        }
    }
}

fn print_calls(cloud: &Cloud) {
    let requests = cloud.ec2.requests();
    let mut counts = BTreeMap::<_, usize>::new();
    for request in requests.iter().filter(|request| !request.is_dry_run()) {
        let outcome = request.error_code().unwrap_or("ok");
        *counts.entry((&request.action, outcome)).or_default() += 1;
    }
    for ((action, outcome), count) in counts {
        println!("{action:46} {outcome:22} {count}");
    }
}
