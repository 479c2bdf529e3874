//! A map of strings in two allocations. A `BTreeMap` of a Node's labels costs four times as much.

use std::fmt;

/// Nearly every Node has these labels, so no map holds a copy of them.
const COMMON_KEYS: [&str; 11] = [
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "beta.kubernetes.io/os",
    "failure-domain.beta.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "kubernetes.io/arch",
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "node.kubernetes.io/instance-type",
    "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone",
];

/// Sorted by key. Reads are linear and changes rebuild it, which suits a few dozen entries.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct TextMap {
    text: Box<str>,
    /// Where each entry's key and value end in `text`.
    ends: Box<[(u32, u32)]>,
}

/// The end of a common key is no offset, but counts down from here by the key's index.
const FIRST_COMMON: u32 = u32::MAX;

impl TextMap {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.ends.iter().scan(0, |start, &(key_end, value_end)| {
            let mut up_to = |end: u32| {
                let from = std::mem::replace(start, end as usize);
                &self.text[from..end as usize]
            };
            let common = COMMON_KEYS.get((FIRST_COMMON - key_end) as usize);
            let key = common.copied().unwrap_or_else(|| up_to(key_end));
            Some((key, up_to(value_end)))
        })
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.iter()
            .find_map(|(found, value)| (found == key).then_some(value))
    }

    pub fn contains_key(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    pub fn insert(&mut self, key: impl AsRef<str>, value: impl AsRef<str>) {
        let (key, value) = (key.as_ref(), value.as_ref());
        if self.get(key) != Some(value) {
            *self = self.iter().chain([(key, value)]).collect();
        }
    }

    pub fn remove(&mut self, key: &str) {
        if self.contains_key(key) {
            *self = self.iter().filter(|(found, _)| *found != key).collect();
        }
    }
}

/// The last value of a key wins.
impl<K: AsRef<str> + Ord, V: AsRef<str>> FromIterator<(K, V)> for TextMap {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut sorted = Vec::from_iter(entries);
        // The sort is stable, and of equal neighbours the first stays.
        sorted.reverse();
        sorted.sort_by(|one, other| one.0.cmp(&other.0));
        sorted.dedup_by(|one, other| one.0 == other.0);
        let common = |key: &K| COMMON_KEYS.iter().position(|it| *it == key.as_ref());
        let length = |(key, value): &(K, V)| {
            common(key).map_or(key.as_ref().len(), |_| 0) + value.as_ref().len()
        };
        let mut text = String::with_capacity(sorted.iter().map(length).sum());
        // The API server holds an object to a few MiB, so the offsets fit.
        let mut push = |part: &str| {
            text.push_str(part);
            text.len() as u32
        };
        let entry = |(key, value): &(K, V)| {
            let common = common(key).map(|index| FIRST_COMMON - index as u32);
            let key_end = common.unwrap_or_else(|| push(key.as_ref()));
            (key_end, push(value.as_ref()))
        };
        let ends = sorted.iter().map(entry).collect();
        Self {
            text: text.into(),
            ends,
        }
    }
}

impl fmt::Debug for TextMap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_behaves_as_a_sorted_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let words = ["", "a", "ab", "é", "z", COMMON_KEYS[0], COMMON_KEYS[10]];
        let (mut map, mut model) = (TextMap::default(), BTreeMap::new());
        for _ in 0..500 {
            let (key, value) = (words[random.usize(..7)], words[random.usize(..7)]);
            if random.bool() {
                map.insert(key, value);
                model.insert(key, value);
            } else {
                map.remove(key);
                model.remove(key);
            }
            assert!(map.iter().eq(model.clone()));
            assert_eq!(map.get(value), model.get(value).copied());
        }
    }
}
