//! Load balancers, target groups, security groups and subnets: where they are kept, and how a test
//! looks at them and changes them by hand.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::lagged::Lagged;
use crate::{Classic, Ec2, Nlb, SecurityGroup, Subnet, TargetGroup};

pub trait Resource: Clone + Send + Sync + 'static {
    /// The name of a load balancer or target group; the ID of a group or subnet.
    fn key(&self) -> &str;
    #[doc(hidden)]
    fn store(stores: &Stores) -> &Store<Self>;
    #[doc(hidden)]
    fn store_mut(stores: &mut Stores) -> &mut Store<Self>;
}

macro_rules! stores {
    ($($field:ident: $kind:ty, by $key:ident;)*) => {
        #[derive(Default)]
        pub struct Stores {
            $(pub(crate) $field: Store<$kind>,)*
        }

        $(impl Resource for $kind {
            fn key(&self) -> &str {
                &self.$key
            }
            fn store(stores: &Stores) -> &Store<Self> {
                &stores.$field
            }
            fn store_mut(stores: &mut Stores) -> &mut Store<Self> {
                &mut stores.$field
            }
        })*
    };
}

stores! {
    classics: Classic, by name;
    nlbs: Nlb, by name;
    target_groups: TargetGroup, by name;
    groups: SecurityGroup, by id;
    subnets: Subnet, by id;
}

pub struct Store<T>(BTreeMap<String, Lagged<Option<Arc<T>>>>);

impl<T> Default for Store<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Resource> Store<T> {
    /// The truth, whatever the API shows.
    pub(crate) fn get(&self, key: &str) -> Option<&Arc<T>> {
        self.0.get(key)?.current().as_ref().as_ref()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<T>> {
        (self.0.values()).filter_map(|entry| entry.current().as_ref().as_ref())
    }

    /// What a read gets.
    pub(crate) fn shown(&self, key: &str) -> Option<&Arc<T>> {
        self.0.get(key)?.shown(Instant::now()).as_ref().as_ref()
    }

    pub(crate) fn all_shown(&self) -> impl Iterator<Item = &Arc<T>> {
        let now = Instant::now();
        (self.0.values()).filter_map(move |entry| entry.shown(now).as_ref().as_ref())
    }

    /// What a write finds: the truth, once reads show that the resource exists.
    pub(crate) fn known(&self, key: &str) -> Option<&Arc<T>> {
        self.shown(key).and(self.get(key))
    }

    /// Reads show it after `lag`.
    pub(crate) fn put(&mut self, resource: T, lag: Duration) {
        let entry = self.0.entry(resource.key().into());
        let entry = entry.or_insert_with(|| Lagged::new(None));
        entry.set(Some(Arc::new(resource)), lag);
    }

    pub(crate) fn remove(&mut self, key: &str, lag: Duration) {
        if let Some(entry) = self.0.get_mut(key) {
            entry.set(None, lag);
        }
    }
}

impl Ec2 {
    /// In the order of their keys.
    pub fn all<T: Resource>(&self) -> Vec<T> {
        self.view(|view| view.all())
    }

    pub fn get<T: Resource>(&self, key: &str) -> Option<T> {
        self.view(|view| view.get(key))
    }

    /// Adds the resource, or replaces the one with its key. Nothing is checked.
    pub fn put<T: Resource>(&self, resource: T) {
        T::store_mut(&mut self.shared.lock().stores).put(resource, Duration::ZERO);
    }

    /// `edit` must neither change the key nor call the simulator.
    #[track_caller]
    pub fn edit<T: Resource>(&self, key: &str, edit: impl FnOnce(&mut T)) {
        let mut account = self.shared.lock();
        let store = T::store_mut(&mut account.stores);
        let Some(mut resource) = store.get(key).map(|it| T::clone(it)) else {
            panic!("the simulator has no {} {key}", std::any::type_name::<T>())
        };
        edit(&mut resource);
        store.put(resource, Duration::ZERO);
    }

    /// Removes this resource alone, whatever still refers to it.
    pub fn remove<T: Resource>(&self, key: &str) {
        T::store_mut(&mut self.shared.lock().stores).remove(key, Duration::ZERO);
    }
}
