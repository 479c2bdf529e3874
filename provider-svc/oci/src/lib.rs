//! Oracle Cloud behind the cloud trait.
