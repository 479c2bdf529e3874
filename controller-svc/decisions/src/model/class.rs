//! Whose Node it is.

use std::fmt;

use bulkhead_proto::NotOurs;

pub(super) const SIMULATED_KEY: &str = "kwok.x-k8s.io/node";
pub(super) const IGNORE_LABEL: &str = "bulkhead.internal/ignore";
/// The provider refuses a longer one, and a few of them would fill a whole request.
pub(crate) const LONGEST_PROVIDER_ID: usize = 512;

#[derive(Clone, Debug, PartialEq)]
pub enum Class {
    /// Costs no cloud call and no write. Only a `ForeignFault` is told of.
    Foreign(Foreign),
    /// Tainted, without a providerID: found by name.
    Joining,
    /// Neither tainted nor with a providerID: matched against the inventory only.
    Unclaimed,
    Ours,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Foreign {
    Unreadable,
    Oversized,
    Simulated,
    Ignored,
    OutsideSelector,
    ProviderId(NotOurs),
    /// No provider has given its naming yet. Controllers do not run until one has.
    Unjudged,
}

impl Class {
    /// The value of the metric label `class`.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Foreign(Foreign::Unjudged) => "unknown",
            Self::Foreign(_) => "foreign",
            Self::Joining => "joining",
            Self::Unclaimed => "unclaimed",
            Self::Ours => "ours",
        }
    }
}

impl Default for Class {
    fn default() -> Self {
        Self::Foreign(Foreign::Unjudged)
    }
}

impl Foreign {
    /// The value of the metric label `reason`.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Unreadable => "Unreadable",
            Self::Oversized => "OversizedProviderID",
            Self::Simulated => "Simulated",
            Self::Ignored => "Ignored",
            Self::OutsideSelector => "OutsideSelector",
            Self::ProviderId(_) => "ForeignProviderID",
            Self::Unjudged => "ProviderUnreachable",
        }
    }
}

impl fmt::Display for Foreign {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable => write!(f, "a part of it cannot be read"),
            Self::Oversized => write!(f, "its providerID has over {LONGEST_PROVIDER_ID} bytes"),
            Self::Simulated => write!(f, "it is marked {SIMULATED_KEY}=fake"),
            Self::Ignored => write!(f, "it has the label {IGNORE_LABEL}=true"),
            Self::OutsideSelector => write!(f, "it is outside --node-selector"),
            Self::ProviderId(why) => write!(f, "its providerID {why}"),
            Self::Unjudged => write!(f, "no provider has said which providerIDs are its own"),
        }
    }
}
