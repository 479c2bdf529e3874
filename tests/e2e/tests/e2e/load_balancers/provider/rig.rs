//! A provider beside a simulated account, and what tests ask of the two.

use super::*;

/// A simulated account with two Nodes, and a provider for it.
pub struct Rig {
    pub ec2: Ec2,
    pub caller: Caller,
}

impl std::ops::Deref for Rig {
    type Target = Caller;

    fn deref(&self) -> &Caller {
        &self.caller
    }
}

impl Rig {
    pub async fn start(config: &str) -> Result<Self> {
        let ec2 = Ec2::start()?;
        ec2.configure(|it| (it.throttling, it.quotas) = (false, Quotas::unlimited()));
        let first = ec2.launch_many(2);
        let mut caller = Caller::start(Launch::provider(&ec2), config).await?;
        caller.nodes.extend(first.iter().map(|it| node(&it.id)));
        Ok(Self { ec2, caller })
    }

    pub fn join(&mut self, edit: impl FnOnce(&mut Instance)) -> String {
        let id = self.ec2.launch_with(edit).id;
        self.caller.nodes.push(node(&id));
        id
    }

    pub fn classic(&self, spec: &Spec) -> Classic {
        self.ec2.get(&spec.name()).unwrap()
    }

    pub fn nlb(&self, spec: &Spec) -> Nlb {
        self.ec2.get(&spec.name()).unwrap()
    }

    pub fn target_group(&self, spec: &Spec, port: u16) -> TargetGroup {
        self.ec2
            .target_groups_of(&spec.name())
            .remove(&port)
            .unwrap()
    }

    pub fn rules(&self, group: &str) -> BTreeSet<Rule> {
        let group: SecurityGroup = self.ec2.get(group).unwrap();
        group.ingress.into_keys().collect()
    }

    /// A group of the user's that admits anybody.
    pub fn open_group(&self, name: &str) -> String {
        let anybody = (Rule::all("0.0.0.0/0"), String::new());
        (self.ec2).add_security_group(name, |it| it.ingress.extend([anybody]))
    }

    /// The node port that `CLIENT` gets to on each Node that it reaches.
    pub fn reach(&self, spec: &Spec, port: u16) -> Vec<u16> {
        let backends = self.ec2.reach(&spec.name(), CLIENT, "TCP", port);
        backends.into_iter().map(|(_, port)| port).collect()
    }

    /// Runs `work`, and gives each write after which `CLIENT`, or the health check, reached fewer
    /// Nodes through the port than at the start.
    pub async fn drops<T>(
        &self,
        spec: &Spec,
        port: u16,
        work: impl Future<Output = Result<T>>,
    ) -> Result<Vec<String>> {
        let (name, drops) = (spec.name(), Arc::new(Mutex::new(Vec::new())));
        let (before, seen) = (self.reach(spec, port).len(), drops.clone());
        ensure!(before > 0, "port {port} is closed already");
        self.ec2.on_write(move |request, view| {
            let (reached, probed) = (view.reach(&name, CLIENT, "TCP", port), view.probed(&name));
            if reached.len() < before || !reached.is_subset(&probed) {
                seen.lock().unwrap().push(request.action.clone());
            }
        });
        work.await?;
        self.ec2.clear_hooks();
        Ok(drops.lock().unwrap().clone())
    }

    /// A provider that starts beside these finds them ready, and writes nothing.
    pub async fn assert_adopted(&self, specs: &[&Spec]) -> Result<Vec<Synced>> {
        self.restart().await?;
        self.ec2.clear_requests();
        let results = self.all_ready(specs).await?;
        assert_eq!(cloud_writes(&self.ec2), [""; 0]);
        Ok(results)
    }

    pub async fn assert_deleted_whole(&self, specs: &[&Spec]) -> Result<()> {
        for spec in specs {
            self.delete(spec).await?;
        }
        assert_eq!(self.ec2.leftovers(), [""; 0]);
        assert_eq!(self.rules(NODE_GROUP), [Rule::all(NODE_GROUP)].into());
        Ok(())
    }
}
