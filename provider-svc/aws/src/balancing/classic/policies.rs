//! A Classic load balancer's policies: the proxy protocol, and the choice of TLS versions.

use std::collections::BTreeSet;

use aws_sdk_elasticloadbalancing::types::PolicyAttribute;
use bulkhead_provider_core::cloud::{CloudError, balancing::Failure};

use crate::balancing::{
    actions::v1,
    annotations as key,
    api::{or_empty, request},
    model::join,
    problems::blame,
    survey::HeldClassic,
    visit::Visit,
    wish::Wish,
};

const PROXY_POLICY: &str = "k8s-proxyprotocol-enabled";

impl Visit {
    /// Comes before the listeners, so that a new node port has its policy from the start.
    pub(super) async fn ensure_backend_policies(
        &self,
        wish: &Wish,
        classic: &mut HeldClassic,
        by_hand: &BTreeSet<i32>,
    ) -> Result<(), CloudError> {
        let (theirs, ours): (Vec<_>, Vec<_>) =
            (classic.listeners.values()).partition(|it| by_hand.contains(&it.port));
        let in_use = wish.ports.iter().chain(ours);
        let in_use = BTreeSet::from_iter(in_use.map(|port| port.node_port));
        let mut with_policies = BTreeSet::from_iter(classic.backend_policies.keys().copied());
        with_policies.retain(|port| theirs.iter().all(|it| it.node_port != *port));
        for &port in in_use.union(&with_policies) {
            let mut policies = classic
                .backend_policies
                .get(&port)
                .cloned()
                .unwrap_or_default();
            let is_wanted = wish.proxy_protocol && in_use.contains(&port);
            if policies.remove(PROXY_POLICY) == is_wanted {
                continue;
            }
            if is_wanted {
                let kind = ("ProxyProtocolPolicyType", "ProxyProtocol");
                (self.ensure_policy(classic, PROXY_POLICY, kind, "true")).await?;
                policies.insert(PROXY_POLICY.to_owned());
            }
            let set = (self
                .elb
                .api
                .v1
                .set_load_balancer_policies_for_backend_server())
            .load_balancer_name(self.name())
            .instance_port(port)
            .set_policy_names(Some(policies.iter().cloned().collect()));
            let state = if is_wanted { "on" } else { "off" };
            let detail = format!("turn the proxy protocol {state} for node port {port}");
            let change = self.change(v1::SET_BACKEND_POLICIES, detail);
            self.write(&classic.known, change, request!(set)).await?;
            classic.edit(|classic| {
                classic.backend_policies.insert(port, policies);
                classic.backend_policies.retain(|_, it| !it.is_empty());
            });
        }
        Ok(())
    }

    pub(super) async fn ensure_tls_policy(
        &self,
        wish: &Wish,
        classic: &mut HeldClassic,
    ) -> Result<(), Failure> {
        let Some(reference) = &wish.tls_policy else {
            return Ok(());
        };
        let name = format!("k8s-SSLNegotiationPolicy-{reference}");
        let secure = classic
            .listeners
            .values()
            .filter(|it| it.certificate.is_some() && wish.has_port(it.port));
        for port in Vec::from_iter(secure.map(|listener| listener.port)) {
            let mut policies = classic
                .listener_policies
                .get(&port)
                .cloned()
                .unwrap_or_default();
            if policies.contains(&name) {
                continue;
            }
            let kind = ("SSLNegotiationPolicyType", "Reference-Security-Policy");
            let made = self.ensure_policy(classic, &name, kind, reference).await;
            made.map_err(|error| blame(key::TLS_POLICY, error))?;
            policies.retain(|policy| classic.cookie_policies.contains(policy));
            policies.insert(name.clone());
            self.set_listener_policies(classic, port, policies).await?;
        }
        Ok(())
    }

    pub(super) async fn set_listener_policies(
        &self,
        classic: &mut HeldClassic,
        port: i32,
        policies: BTreeSet<String>,
    ) -> Result<(), CloudError> {
        let set = (self.elb.api.v1.set_load_balancer_policies_of_listener())
            .load_balancer_name(self.name())
            .load_balancer_port(port)
            .set_policy_names(Some(policies.iter().cloned().collect()));
        let detail = format!("give port {port} the policies {}", join(&policies));
        let change = self.change(v1::SET_LISTENER_POLICIES, detail);
        self.write(&classic.known, change, request!(set)).await?;
        classic.edit(|classic| drop(classic.listener_policies.insert(port, policies)));
        Ok(())
    }

    async fn ensure_policy(
        &self,
        classic: &mut HeldClassic,
        name: &str,
        (kind, attribute): (&str, &str),
        value: &str,
    ) -> Result<(), CloudError> {
        if classic.our_policies.contains(name) {
            return Ok(());
        }
        let attribute = PolicyAttribute::builder().attribute_name(attribute);
        let create = (self.elb.api.v1.create_load_balancer_policy())
            .load_balancer_name(self.name())
            .policy_name(name)
            .policy_type_name(kind)
            .policy_attributes(attribute.attribute_value(value).build());
        let change = self.change(v1::CREATE_POLICY, format!("create the policy {name}"));
        let made = self.write(&classic.known, change, request!(create)).await;
        or_empty("DuplicatePolicyName", made)?;
        classic.edit(|classic| classic.our_policies.extend([name.to_owned()]));
        Ok(())
    }
}
