//! What kube's stores hold in place of whole objects.

use std::{borrow::Cow, sync::Arc};

use kube::runtime::{reflector::Lookup, watcher::Event};

#[derive(Clone)]
pub(super) struct Trimmed<T> {
    /// Unique in its store: a Node's name, or another object's UID.
    pub key: Arc<str>,
    pub value: T,
}

/// A store holds one kind, and goes by the key alone.
impl<T> Lookup for Trimmed<T> {
    type DynamicType = ();

    fn name(&self) -> Option<Cow<'_, str>> {
        Some(self.key[..].into())
    }

    fn kind((): &()) -> Cow<'_, str> {
        "Trimmed".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        Cow::default()
    }

    fn version((): &()) -> Cow<'_, str> {
        Cow::default()
    }

    fn plural((): &()) -> Cow<'_, str> {
        Cow::default()
    }

    fn namespace(&self) -> Option<Cow<'_, str>> {
        None
    }

    fn resource_version(&self) -> Option<Cow<'_, str>> {
        None
    }

    fn uid(&self) -> Option<Cow<'_, str>> {
        None
    }
}

/// The same event about another form of its object.
pub(super) fn map_event<K, T>(event: Event<K>, map: impl FnOnce(K) -> T) -> Event<T> {
    match event {
        Event::Init => Event::Init,
        Event::InitApply(object) => Event::InitApply(map(object)),
        Event::InitDone => Event::InitDone,
        Event::Apply(object) => Event::Apply(map(object)),
        Event::Delete(object) => Event::Delete(map(object)),
    }
}
