//! The cloud as one provider reaches it. Its actions and buckets are EC2's, which the checker knows.

mod balancing;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bulkhead_proto::{
    short_name,
    v1::{Capability, Instance, InstanceState, Naming, PermissionCheck},
};
use bulkhead_provider_core::cloud::{
    Action, Cloud, CloudError, ErrorKind, Field, NameSearch, Page, Profile, Ticket,
    balancing::Balancing,
    routing::{RouteEdit, RouteError, Routing, Table},
    writes::{InstanceChange, InstanceWrites, Tags, Targets, WriteError},
};
use bulkhead_soak::checker::{CloudRequest, CloudWrite, Fact};
use tokio::time::sleep;

use crate::{
    clock,
    process::Process,
    random::one_of,
    world::{State, World},
};

const DESCRIBE_INSTANCES: Action = Action::read("DescribeInstances", 100.0, 20.0);
const DESCRIBE_TABLES: Action = Action::read("DescribeRouteTables", 100.0, 20.0);
const CREATE_ROUTE: Action = Action::write("CreateRoute", 50.0, 5.0);
const REPLACE_ROUTE: Action = Action::write("ReplaceRoute", 50.0, 5.0);
const DELETE_ROUTE: Action = Action::write("DeleteRoute", 50.0, 5.0);
const FORWARD: Action = Action::write("ModifyInstanceAttribute", 50.0, 5.0);
const CREATE_TAGS: Action = Action::write("CreateTags", 100.0, 10.0);
const DELETE_TAGS: Action = Action::write("DeleteTags", 100.0, 10.0);
const TERMINATE: Action = Action::write("TerminateInstances", 100.0, 5.0);

const SHUTDOWN_TAKES: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(crate) struct CloudApi {
    world: Arc<World>,
    process: Arc<Process>,
    profile: Arc<Profile>,
    balancers: balancing::Memory,
}

impl CloudApi {
    pub fn new(world: Arc<World>, process: Arc<Process>) -> Self {
        let capabilities = [
            Capability::Ipv6Routes,
            Capability::Terminate,
            Capability::Tags,
            Capability::DelegatedPrefixes,
            Capability::LoadBalancers,
        ];
        let profile = Profile {
            cloud: "sim",
            region: "north".into(),
            cluster_id: "sim".into(),
            cluster_tag: "cluster/sim".into(),
            network_id: "net".into(),
            tagging_marker_label: "sim.example/tagged",
            capabilities: capabilities.into(),
            naming: Naming {
                // The core looks up the target of a route by its bare ID.
                provider_id_patterns: vec!["^(?:sim://)?(?P<id>m[0-9]+)$".into()],
                regions: vec!["north".into()],
                node_name_patterns: vec!["^host-[0-9]+$".into()],
            },
            lookup_action: DESCRIBE_INSTANCES,
            lookup_batch: 100,
            late_labels_batch: 100,
        };
        Self {
            world,
            process,
            profile: profile.into(),
            balancers: Arc::default(),
        }
    }

    /// One attempt at one request. `write` is what the checker must judge.
    async fn exchange<T: Send + 'static>(
        &self,
        action: Action,
        detail: String,
        write: Option<CloudWrite>,
        serve: impl FnOnce(&mut State) -> T + Send + 'static,
    ) -> Result<T, CloudError> {
        self.process.awake().await;
        let passage = self.world.state().cloud_network.passage();
        let (world, provider) = (self.world.clone(), self.process.name);

        // Once it has left, it arrives, whatever becomes of its sender.
        let answer = tokio::spawn(async move {
            sleep(passage.there).await;
            world.step(|state| {
                let refused = if passage.is_refused { ": refused" } else { "" };
                state.note(format_args!(
                    "{provider}: {} {detail}{refused}",
                    action.name
                ));
                state.writes += u64::from(!action.name.starts_with("Describe"));
                let removes = [DELETE_ROUTE, TERMINATE].contains(&action)
                    || balancing::REMOVALS.contains(&action);
                state.removals += u64::from(removes);
                state.checker.see_request(&CloudRequest {
                    at: clock::elapsed(),
                    provider: provider.into(),
                    action: action.name.into(),
                    write,
                });
                (!passage.is_refused).then(|| serve(state))
            })
        });
        let answer = answer.await.ok().flatten();
        sleep(passage.back).await;
        self.process.awake().await;
        match answer {
            Some(_) if passage.is_unanswered => Err(error(ErrorKind::Unavailable)),
            Some(answer) => Ok(answer),
            None => Err(error(one_of(&[
                ErrorKind::Throttled,
                ErrorKind::Unavailable,
            ]))),
        }
    }

    /// Like EC2's, a route's change cannot be made to depend on where the route leads.
    async fn edit_route(
        &self,
        ticket: &Ticket,
        id: &str,
        edit: &RouteEdit,
    ) -> Result<(), RouteError> {
        let (table, cidr) = (id.to_owned(), edit.destination().to_string());
        let target = edit.target().map(|instance| instance.id.clone());
        let (action, write) = match edit {
            RouteEdit::Create(..) => (CREATE_ROUTE, CloudWrite::CreateRoute { table, cidr }),
            RouteEdit::Delete(..) => (DELETE_ROUTE, CloudWrite::DeleteRoute { table, cidr }),
            RouteEdit::Replace(_, instance, _) => {
                let target = instance.id.clone();
                (
                    REPLACE_ROUTE,
                    CloudWrite::ReplaceRoute {
                        table,
                        cidr,
                        target,
                    },
                )
            }
        };
        let attempt = || {
            let (table, cidr, target) = (id.to_owned(), edit.destination(), target.clone());
            let detail = format!("{table} {cidr} {target:?}");
            self.exchange(action, detail, Some(write.clone()), move |state| {
                let exists = state.cloud.tables[&table].latest().contains_key(&cidr);
                match &target {
                    Some(_) if exists == (action == CREATE_ROUTE) => Err(RouteError::Outdated),
                    Some(id) if state.cloud.instance(id).state() != InstanceState::Running => {
                        Err(error(ErrorKind::Rejected).into())
                    }
                    _ => {
                        state.set_route(&table, cidr, target.as_deref());
                        Ok(())
                    }
                }
            })
        };
        ticket.send(action, attempt).await?
    }
}

#[async_trait]
impl Cloud for CloudApi {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    fn name_search(&self, node_name: &str) -> NameSearch {
        NameSearch::Lookup(Field::Name("host"), short_name(node_name).into())
    }

    async fn list_page(&self, ticket: &Ticket, token: Option<&str>) -> Result<Page, CloudError> {
        let attempt = || {
            let (from, size) = (token.unwrap_or_default().to_owned(), self.world.page_size);
            self.exchange(
                DESCRIBE_INSTANCES,
                format!("from {from:?}"),
                None,
                move |state| {
                    let mut rest = state.cloud.shown_instances().filter(|one| one.id >= from);
                    Page {
                        instances: rest.by_ref().take(size).cloned().collect(),
                        next: rest.next().map(|one| one.id.clone()),
                    }
                },
            )
        };
        ticket.send(DESCRIBE_INSTANCES, attempt).await
    }

    async fn look_up(
        &self,
        ticket: &Ticket,
        field: Field,
        values: &[String],
    ) -> Result<Vec<Instance>, CloudError> {
        let attempt = || {
            let values = values.to_vec();
            self.exchange(DESCRIBE_INSTANCES, values.join(","), None, move |state| {
                let matches = |one: &&Instance| match field {
                    Field::Id => values.contains(&one.id),
                    Field::Name(_) => one.names.iter().any(|name| values.contains(name)),
                };
                Vec::from_iter(state.cloud.shown_instances().filter(matches).cloned())
            })
        };
        ticket.send(DESCRIBE_INSTANCES, attempt).await
    }

    async fn check_permissions(&self, _: &Ticket, _: Option<&Instance>) -> Vec<PermissionCheck> {
        Vec::new()
    }

    fn routing(&self) -> Option<&dyn Routing> {
        Some(self)
    }

    fn balancing(&self) -> Option<&dyn Balancing> {
        Some(self)
    }

    fn instance_writes(&self) -> Option<&dyn InstanceWrites> {
        Some(self)
    }
}

#[async_trait]
impl Routing for CloudApi {
    async fn tables(&self, ticket: &Ticket) -> Result<Vec<Table>, CloudError> {
        let attempt = || {
            self.exchange(DESCRIBE_TABLES, String::new(), None, |state| {
                state.cloud.shown_tables()
            })
        };
        ticket.send(DESCRIBE_TABLES, attempt).await
    }

    fn how_to_add_a_table(&self) -> String {
        "the simulated cloud always has two".into()
    }

    fn writes_whole_tables(&self) -> bool {
        false
    }

    async fn apply(
        &self,
        ticket: &Ticket,
        table_id: &str,
        changes: &[RouteEdit],
    ) -> Vec<Result<(), RouteError>> {
        let mut results = Vec::new();
        for edit in changes {
            results.push(self.edit_route(ticket, table_id, edit).await);
        }
        results
    }

    async fn enable_forwarding(
        &self,
        ticket: &Ticket,
        instance: &Instance,
    ) -> Result<(), CloudError> {
        let attempt = || {
            let id = instance.id.clone();
            self.exchange(FORWARD, id.clone(), None, move |state| {
                state.cloud.edit(&id, |instance| {
                    (instance.interfaces.iter_mut()).for_each(|one| one.forwarding = true);
                });
            })
        };
        ticket.send(FORWARD, attempt).await
    }
}

#[async_trait]
impl InstanceWrites for CloudApi {
    fn batch_limit(&self, _: &InstanceChange) -> usize {
        100
    }

    fn check_tag(&self, _: &str, _: &str) -> Result<(), String> {
        Ok(())
    }

    fn check_room(&self, _: &Tags) -> Result<(), String> {
        Ok(())
    }

    async fn write(
        &self,
        ticket: &Ticket,
        change: &InstanceChange,
        targets: &Targets<'_>,
    ) -> Result<(), WriteError> {
        let action = match change {
            InstanceChange::Terminate => TERMINATE,
            InstanceChange::SetTags(_) => CREATE_TAGS,
            InstanceChange::RemoveTags(_) => DELETE_TAGS,
        };
        let attempt = || async {
            self.process.awake().await;
            let (ids, change, world) = (targets.ids()?, change.clone(), self.world.clone());
            let write = (action == TERMINATE).then(|| CloudWrite::Terminate { ids: ids.clone() });
            let sent = self.exchange(action, ids.join(","), write, move |state| {
                (ids.iter()).for_each(|id| change_instance(&world, state, id, &change));
            });
            sent.await
        };
        Ok(ticket.send(action, attempt).await?)
    }
}

fn change_instance(world: &Arc<World>, state: &mut State, id: &str, change: &InstanceChange) {
    match change {
        InstanceChange::SetTags(tags) => state.cloud.edit(id, |it| it.tags.extend(tags.clone())),
        InstanceChange::RemoveTags(tags) => state.cloud.edit(id, |instance| {
            (instance.tags).retain(|key, value| tags.get(key) != Some(value));
        }),
        InstanceChange::Terminate if state.cloud.instance(id).is_ending() => {}
        InstanceChange::Terminate => {
            (state.service_rules).see_termination(id, &state.cloud, &mut state.checker);
            state.record(id, Fact::Died);
            (state.cloud).edit(id, |it| it.set_state(InstanceState::ShuttingDown));
            let (world, id) = (world.clone(), id.to_owned());
            tokio::spawn(async move {
                sleep(SHUTDOWN_TAKES).await;
                world.step(|state| state.cloud.terminate(&id));
            });
        }
    }
}

fn error(kind: ErrorKind) -> CloudError {
    CloudError::new(kind, format!("{kind:?}"), "the simulated cloud says so")
}
