//! Classes each Node alone, by the naming that the provider gives.

mod fault;

use bulkhead_proto::{
    NamingRules, SCOPE_ANNOTATION,
    v1::{Capability, GetIdentityResponse},
};

pub use self::fault::ForeignFault;
use super::{
    Node, NodeSelector,
    class::{Class, Foreign, IGNORE_LABEL, LONGEST_PROVIDER_ID, SIMULATED_KEY},
};

const LONGEST_SCOPE: usize = 63;

/// What the provider says of itself.
#[derive(Debug)]
pub struct Cloud {
    pub identity: GetIdentityResponse,
    pub naming: NamingRules,
    /// Each scope's name and naming. Empty if the provider has one scope.
    scopes: Vec<(String, NamingRules)>,
}

impl Cloud {
    pub fn new(identity: GetIdentityResponse) -> Result<Self, regex::Error> {
        let naming = NamingRules::new(&identity.naming.clone().unwrap_or_default())?;
        let mut scopes = Vec::new();
        for scope in &identity.scopes {
            let own = NamingRules::new(&scope.naming.clone().unwrap_or_default())?;
            scopes.push((scope.name.clone(), own));
        }
        Ok(Self {
            identity,
            naming,
            scopes,
        })
    }

    /// The scopes that could hold the Node's instance, by the region in its providerID or its
    /// name. Empty if the provider has one scope.
    pub fn scopes_of(&self, node: &Node) -> Vec<String> {
        let could_hold = |own: &NamingRules| match &node.provider_id {
            Some(provider_id) => own.parse_provider_id(provider_id).is_ok(),
            None => own.gives_out(&node.name) || !self.naming.gives_out(&node.name),
        };
        let fitting = self.scopes.iter().filter(|(_, own)| could_hold(own));
        fitting.map(|(name, _)| name.clone()).collect()
    }

    /// The scope that the Node's instance was found in, if this provider has none of that name.
    /// A replica that is yet to be upgraded finds every instance of such an account absent.
    pub fn lacks_scope_of(&self, node: &Node) -> Option<String> {
        let scope = node.annotations.get(SCOPE_ANNOTATION)?;
        let is_lacking = self.scopes.iter().all(|(name, _)| name != scope);
        // A kubelet can write it, at any length.
        is_lacking.then(|| scope.chars().take(LONGEST_SCOPE).collect())
    }

    /// The provider's regions, for people.
    pub fn regions(&self) -> String {
        let mut regions = vec![self.identity.region.as_str()];
        for scope in &self.identity.scopes {
            if !regions.contains(&scope.region.as_str()) {
                regions.push(&scope.region);
            }
        }
        regions.join(" and ")
    }

    /// The name of the capability, if it is needed and this cloud does not have it.
    pub fn lacks(&self, needed: Option<Capability>) -> Option<&'static str> {
        let lacking =
            needed.filter(|needed| !self.identity.capabilities().any(|has| has == *needed));
        lacking.map(|capability| capability.as_str_name())
    }
}

impl Node {
    /// Sets its class and its claim. `cloud` is `None` until a provider has been reached.
    pub fn classify(&mut self, cloud: Option<&Cloud>, selector: &NodeSelector) {
        let provider_id = self.provider_id.as_deref().unwrap_or_default();
        // However the rest is padded or misspelt, the last segment tells which instance is meant.
        let last_segment = provider_id.rsplit('/').find(|part| !part.is_empty());
        let spellings = [provider_id].into_iter().chain(last_segment);
        let claim = (spellings.filter(|text| text.len() <= LONGEST_PROVIDER_ID))
            .find_map(|text| cloud?.naming.parse_provider_id(text).ok());
        self.claim = claim.map(|found| found.id.into());
        self.class = Class::of(self, cloud, selector);
    }
}

impl Class {
    fn of(node: &Node, cloud: Option<&Cloud>, selector: &NodeSelector) -> Self {
        if node.unreadable {
            return Self::Foreign(Foreign::Unreadable);
        }
        let simulated = |value| value == Some("fake");
        if simulated(node.labels.get(SIMULATED_KEY))
            || simulated(node.annotations.get(SIMULATED_KEY))
        {
            return Self::Foreign(Foreign::Simulated);
        }
        if node.labels.get(IGNORE_LABEL) == Some("true") {
            return Self::Foreign(Foreign::Ignored);
        }
        if !selector.matches(&node.labels) {
            return Self::Foreign(Foreign::OutsideSelector);
        }
        match (&node.provider_id, cloud) {
            (None, _) if node.is_uninitialized() => Self::Joining,
            (None, _) => Self::Unclaimed,
            (Some(id), _) if id.len() > LONGEST_PROVIDER_ID => Self::Foreign(Foreign::Oversized),
            (Some(_), None) => Self::Foreign(Foreign::Unjudged),
            (Some(provider_id), Some(cloud)) => match cloud.naming.parse_provider_id(provider_id) {
                Ok(_) => Self::Ours,
                Err(why) => Self::Foreign(Foreign::ProviderId(why)),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn class(node: &Node) -> Class {
        let selector = "pool!=other".parse().unwrap();
        Class::of(node, Some(&Cloud::for_tests()), &selector)
    }

    #[test]
    fn the_provider_id_and_the_taint_decide() {
        let node = Node::named("n");
        assert_eq!(class(&node), Class::Unclaimed);
        assert_eq!(class(&node.clone().tainted()), Class::Joining);
        assert_eq!(class(&node.clone().claiming("here/m1")).label(), "ours");
        for provider_id in ["test://there/m1", "kwok://n", "test://", "*"] {
            let mut node = node.clone().tainted();
            node.provider_id = Some(provider_id.into());
            assert_eq!(class(&node).label(), "foreign", "{provider_id}");
        }
    }

    #[test]
    fn a_foreign_node_still_claims_the_instance_that_it_names() {
        let padded = format!("test://{}m1", "/".repeat(1 << 20));
        for (provider_id, unreadable) in [
            (&*padded, false),
            ("test://there/m1", false),
            ("test://m1", true),
        ] {
            let provider_id = Some(provider_id.into());
            let mut node = Node {
                provider_id,
                unreadable,
                ..Node::named("n")
            };
            node.classify(Some(&Cloud::for_tests()), &NodeSelector::default());
            assert!(node.is_foreign());
            assert_eq!(
                (node.claim.as_deref(), node.instance_id()),
                (Some("m1"), None)
            );
        }
    }

    #[test]
    fn a_mark_makes_even_our_provider_id_foreign() {
        let labelled = |key, value| {
            let mut node = Node::named("n").claiming("m1");
            node.labels.insert(key, value);
            class(&node)
        };
        let foreign = Class::Foreign;
        assert_eq!(labelled(SIMULATED_KEY, "fake"), foreign(Foreign::Simulated));
        assert_eq!(labelled(IGNORE_LABEL, "true"), foreign(Foreign::Ignored));
        assert_eq!(labelled("pool", "other"), foreign(Foreign::OutsideSelector));
        assert_eq!(labelled(IGNORE_LABEL, "false").label(), "ours");

        let mut annotated = Node::named("n").tainted();
        annotated.annotations.insert(SIMULATED_KEY, "fake");
        assert_eq!(class(&annotated), foreign(Foreign::Simulated));
    }
}
