//! A small writer for EC2's and ELB's XML, which has elements and text and nothing else.

use std::fmt::{Display, Write};

pub(crate) struct Xml {
    out: String,
    /// Set if lists are to be shuffled.
    rng: Option<fastrand::Rng>,
}

impl Xml {
    pub(crate) fn new(shuffle_seed: Option<u64>) -> Self {
        let out = r#"<?xml version="1.0" encoding="UTF-8"?>"#.to_owned();
        Self {
            out,
            rng: shuffle_seed.map(fastrand::Rng::with_seed),
        }
    }

    pub(crate) fn raw(&mut self, markup: &str) {
        self.out.push_str(markup);
    }

    pub(crate) fn element(&mut self, name: &str, content: impl FnOnce(&mut Self)) {
        self.out.push('<');
        self.out.push_str(name);
        self.out.push('>');
        content(self);
        self.out.push_str("</");
        self.out.push_str(name);
        self.out.push('>');
    }

    pub(crate) fn text(&mut self, name: &str, text: &str) {
        self.element(name, |xml| xml.raw(&quick_xml::escape::escape(text)));
    }

    /// For numbers, booleans and addresses, which need no escaping.
    pub(crate) fn value(&mut self, name: &str, value: impl Display) {
        self.element(name, |xml| {
            let _ = write!(xml.out, "{value}");
        });
    }

    /// A list whose order EC2 does not promise.
    pub(crate) fn set<T>(
        &mut self,
        name: &str,
        items: impl IntoIterator<Item = T>,
        content: impl Fn(&mut Self, T),
    ) {
        self.list(name, "item", items, content);
    }

    /// The same, as ELB writes it.
    pub(crate) fn members<T>(
        &mut self,
        name: &str,
        items: impl IntoIterator<Item = T>,
        content: impl Fn(&mut Self, T),
    ) {
        self.list(name, "member", items, content);
    }

    pub(crate) fn texts<'a>(&mut self, name: &str, texts: impl IntoIterator<Item = &'a String>) {
        self.members(name, texts, |xml, text| {
            xml.raw(&quick_xml::escape::escape(text))
        });
    }

    /// ELB's tags and attributes.
    pub(crate) fn pairs<'a>(
        &mut self,
        name: &str,
        pairs: impl IntoIterator<Item = (&'a String, &'a String)>,
    ) {
        self.members(name, pairs, |xml, (key, value)| {
            xml.text("Key", key);
            xml.text("Value", value);
        });
    }

    pub(crate) fn optional(&mut self, name: &str, text: Option<&String>) {
        if let Some(text) = text {
            self.text(name, text);
        }
    }

    fn list<T>(
        &mut self,
        name: &str,
        entry: &str,
        items: impl IntoIterator<Item = T>,
        content: impl Fn(&mut Self, T),
    ) {
        let mut items: Vec<T> = items.into_iter().collect();
        if let Some(rng) = &mut self.rng {
            rng.shuffle(&mut items);
        }
        self.element(name, |xml| {
            for item in items {
                xml.element(entry, |xml| content(xml, item));
            }
        });
    }

    pub(crate) fn tags<'a>(&mut self, tags: impl IntoIterator<Item = (&'a String, &'a String)>) {
        self.set("tagSet", tags, |xml, (key, value)| {
            xml.text("key", key);
            xml.text("value", value);
        });
    }

    pub(crate) fn finish(self) -> String {
        self.out
    }
}
