//! Labels or annotations.

use std::collections::BTreeMap;

/// Sorted by key. Its strings are boxed, since every Node has dozens.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
pub struct TextMap(BTreeMap<Box<str>, Box<str>>);

impl TextMap {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (&**key, &**value))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| &**value)
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn insert(&mut self, key: impl AsRef<str>, value: impl AsRef<str>) {
        self.0.insert(key.as_ref().into(), value.as_ref().into());
    }

    pub fn remove(&mut self, key: &str) {
        self.0.remove(key);
    }
}

impl<K: Into<Box<str>>, V: Into<Box<str>>> FromIterator<(K, V)> for TextMap {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let boxed = |(key, value): (K, V)| (key.into(), value.into());
        Self(entries.into_iter().map(boxed).collect())
    }
}
