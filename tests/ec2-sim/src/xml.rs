//! A small writer for EC2's XML, which has elements and text and nothing else.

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
        let mut items: Vec<T> = items.into_iter().collect();
        if let Some(rng) = &mut self.rng {
            rng.shuffle(&mut items);
        }
        self.element(name, |xml| {
            for item in items {
                xml.element("item", |xml| content(xml, item));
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
