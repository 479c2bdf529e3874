//! Load balancers as one provider reaches them. Like the real one, it trusts what it remembers for
//! as long as the pass allows, so a wrong `max_age` shows.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use bulkhead_proto::v1::{InstanceState, LoadBalancer, LoadBalancerPlan, LoadBalancerSpec};
use bulkhead_provider_core::cloud::{
    Action, CloudError, ErrorKind, Ticket,
    balancing::{
        BackendEdit, BackendPool, Backends, Balancing, Change, Failure, Pass, ProblemKind,
        Progress, Refusal, Selector, hostname, problem,
    },
};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{CloudApi, error};
use crate::{
    balancers::{Balancer, EXTERNAL, INVALID, Parts},
    clock,
    world::State,
};

const DESCRIBE: Action = Action::read("DescribeLoadBalancers", 100.0, 20.0);
const CREATE_GROUP: Action = Action::write("CreateSecurityGroup", 50.0, 5.0);
const DELETE_GROUP: Action = Action::write("DeleteSecurityGroup", 50.0, 5.0);
const CREATE: Action = Action::write("CreateLoadBalancer", 50.0, 5.0);
const MODIFY: Action = Action::write("ModifyListener", 50.0, 5.0);
const DELETE: Action = Action::write("DeleteLoadBalancer", 50.0, 5.0);
const REGISTER: Action = Action::write("RegisterTargets", 50.0, 5.0);
const DEREGISTER: Action = Action::write("DeregisterTargets", 50.0, 5.0);
pub(super) const REMOVALS: [Action; 3] = [DELETE, DELETE_GROUP, DEREGISTER];

const GROUP_IS_HELD_FOR: Duration = Duration::from_secs(3);

/// By UID: when the read began, and what it and the writes since have shown.
pub(super) type Memory = Arc<Mutex<BTreeMap<String, (Instant, Parts)>>>;

struct Pool {
    api: CloudApi,
    uid: String,
    members: Mutex<BTreeSet<String>>,
}

impl CloudApi {
    async fn parts(&self, pass: &Pass, uid: &str) -> Result<Parts, CloudError> {
        let known = self.balancers.lock().get(uid).cloned();
        if let Some((_, parts)) = known.filter(|(at, _)| *at >= pass.not_before()) {
            return Ok(parts);
        }
        let began = Instant::now();
        let attempt = || {
            let uid = uid.to_owned();
            self.exchange(DESCRIBE, uid.clone(), None, move |state| {
                state.cloud.balancers.get(&uid).cloned().unwrap_or_default()
            })
        };
        let parts = pass.ticket().send(DESCRIBE, attempt).await?;
        (self.balancers.lock()).insert(uid.to_owned(), (began, parts.clone()));
        Ok(parts)
    }

    /// One attempt. `apply` edits the parts in the cloud, and then those that are remembered, or
    /// says that the cloud refuses.
    async fn edit(
        &self,
        (action, uid): (Action, &str),
        judge: impl FnOnce(&mut State) -> bool + Send + 'static,
        apply: impl Fn(&mut Parts) -> Option<()> + Clone + Send + 'static,
    ) -> Result<(), CloudError> {
        let known = self.balancers.lock().remove(uid);
        let (owner, in_the_cloud) = (uid.to_owned(), apply.clone());
        let sent = self.exchange(action, owner.clone(), None, move |state| {
            judge(state).then_some(())?;
            in_the_cloud(state.cloud.balancers.entry(owner).or_default())
        });
        sent.await?.ok_or_else(|| error(ErrorKind::Rejected))?;
        // Only a read tells the name of a new one.
        if let Some((at, mut parts)) = known.filter(|_| action != CREATE) {
            apply(&mut parts);
            self.balancers.lock().insert(uid.to_owned(), (at, parts));
        }
        Ok(())
    }

    async fn change(
        &self,
        pass: &Pass,
        (action, uid): (Action, &str),
        apply: impl Fn(&mut Parts) -> Option<()> + Clone + Send + Sync + 'static,
    ) -> Result<(), CloudError> {
        let attempt = || {
            let owner = uid.to_owned();
            let judge = move |state: &mut State| {
                if REMOVALS.contains(&action) {
                    (state.service_rules).see_deletion(&owner, &mut state.checker);
                }
                true
            };
            self.edit((action, uid), judge, apply.clone())
        };
        let change = Change::new(action, uid, action.name);
        pass.write(change, attempt).await.map(drop)
    }

    fn pool(&self, uid: &str, balancer: Balancer) -> Pool {
        Pool {
            api: self.clone(),
            uid: uid.to_owned(),
            members: Mutex::new(balancer.members),
        }
    }
}

#[async_trait]
impl Balancing for CloudApi {
    fn annotation_prefixes(&self) -> &'static [&'static str] {
        &["sim.example/"]
    }

    fn plan(&self, spec: &LoadBalancerSpec) -> LoadBalancerPlan {
        let invalid = spec.annotations.get(INVALID);
        LoadBalancerPlan {
            served: !spec.annotations.contains_key(EXTERNAL),
            errors: Vec::from_iter(invalid.map(|it| problem(ProblemKind::Invalid, INVALID, it))),
            ..LoadBalancerPlan::default()
        }
    }

    fn selector(&self, _: &LoadBalancerSpec) -> Selector {
        Box::new(|_| true)
    }

    async fn pools(
        &self,
        pass: &Pass,
        spec: &LoadBalancerSpec,
    ) -> Result<Vec<Arc<dyn BackendPool>>, Failure> {
        let balancer = self.parts(pass, &spec.uid).await?.balancer;
        Ok(Vec::from_iter(
            balancer.map(|it| Arc::new(self.pool(&spec.uid, it)) as _),
        ))
    }

    async fn ensure(
        &self,
        pass: &Pass,
        spec: &LoadBalancerSpec,
        backends: &dyn Backends,
    ) -> Result<Progress, Failure> {
        let (uid, port, plan) = (&*spec.uid, spec.ports[0].port, self.plan(spec));
        if !plan.served {
            return Err(Failure::new(ProblemKind::Immutable, EXTERNAL, "it has one"));
        }
        if !plan.errors.is_empty() {
            return Err(Failure::Problems(plan.errors));
        }
        let parts = self.parts(pass, uid).await?;
        if !parts.has_group {
            let create = |parts: &mut Parts| {
                parts.has_group = true;
                Some(())
            };
            self.change(pass, (CREATE_GROUP, uid), create).await?;
        }
        if parts.balancer.is_none() {
            let create = move |parts: &mut Parts| {
                parts.has_group.then_some(())?;
                parts.balancer.get_or_insert_with(|| Balancer {
                    hostname: format!("made-at-{}", clock::elapsed().as_millis()),
                    port,
                    members: BTreeSet::new(),
                });
                Some(())
            };
            self.change(pass, (CREATE, uid), create).await?;
        }
        let Some(balancer) = self.parts(pass, uid).await?.balancer else {
            return Ok(Progress::Waiting(Duration::from_secs(1)));
        };
        pass.publish(vec![hostname(&balancer.hostname)]);
        if balancer.port != port {
            let modify = move |parts: &mut Parts| parts.balancer.as_mut().map(|it| it.port = port);
            self.change(pass, (MODIFY, uid), modify).await?;
        }
        if parts.balancer.is_none() {
            backends.fill(&self.pool(uid, balancer)).await?;
        }
        Ok(Progress::Done)
    }

    async fn delete(&self, pass: &Pass, spec: &LoadBalancerSpec) -> Result<Progress, Failure> {
        // On a paused clock, a read can be as old as this pass and still be of an earlier one.
        self.balancers.lock().remove(&spec.uid);
        let parts = self.parts(pass, &spec.uid).await?;
        if parts.is_empty() {
            return Ok(Progress::Done);
        }
        if parts.balancer.is_some() {
            let delete = |parts: &mut Parts| {
                parts.group_held_until = clock::elapsed() + GROUP_IS_HELD_FOR;
                parts.balancer = None;
                Some(())
            };
            self.change(pass, (DELETE, &spec.uid), delete).await?;
            return Ok(Progress::Waiting(GROUP_IS_HELD_FOR));
        }
        let delete = |parts: &mut Parts| {
            let is_free = parts.balancer.is_none() && parts.group_held_until <= clock::elapsed();
            is_free.then(|| parts.has_group = false)
        };
        self.change(pass, (DELETE_GROUP, &spec.uid), delete).await?;
        Ok(Progress::Waiting(Duration::ZERO))
    }

    async fn list(&self, _: &Ticket, _: &[String]) -> Result<Vec<LoadBalancer>, CloudError> {
        panic!("no controller lists load balancers")
    }
}

#[async_trait]
impl BackendPool for Pool {
    fn name(&self) -> &str {
        &self.uid
    }

    fn members(&self) -> BTreeSet<String> {
        self.members.lock().clone()
    }

    fn action(&self, edit: BackendEdit) -> Action {
        match edit {
            BackendEdit::Add => REGISTER,
            BackendEdit::Remove => DEREGISTER,
        }
    }

    fn batch(&self) -> usize {
        5
    }

    async fn send(&self, edit: BackendEdit, ids: &[String]) -> Result<(), CloudError> {
        let (judged, edited) = (ids.to_vec(), ids.to_vec());
        let judge = move |state: &mut State| {
            state.note(format_args!("{edit:?} {judged:?}"));
            let State {
                cloud,
                checker,
                service_rules,
                ..
            } = state;
            if edit == BackendEdit::Remove {
                (judged.iter()).for_each(|id| service_rules.see_removal(id, cloud, checker));
            }
            let runs = |id: &String| cloud.instance(id).state() == InstanceState::Running;
            edit == BackendEdit::Remove || judged.iter().all(runs)
        };
        let apply = move |members: &mut BTreeSet<String>| match edit {
            BackendEdit::Add => members.extend(edited.clone()),
            BackendEdit::Remove => members.retain(|id| !edited.contains(id)),
        };
        let to_members = apply.clone();
        let to_parts =
            move |it: &mut Parts| it.balancer.as_mut().map(|it| to_members(&mut it.members));
        (self
            .api
            .edit((self.action(edit), &self.uid), judge, to_parts))
        .await?;
        apply(&mut self.members.lock());
        Ok(())
    }

    fn refusal(&self, error: &CloudError, _: &[String]) -> Refusal {
        match error.kind {
            ErrorKind::Rejected => Refusal::Instances(Vec::new()),
            _ => Refusal::Other,
        }
    }
}
