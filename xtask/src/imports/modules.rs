//! A crate's modules and the paths that each names, read from its source.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, ItemMod, UseTree};

/// The segments of a path. A module's is counted from the crate's root, whose own is empty.
pub(super) type ModulePath = Vec<String>;
type ReadFile<'a> = &'a dyn Fn(&Path) -> Option<String>;

/// How many `use`s one path is followed through, since `use name::name` refers to itself.
const MOST_HOPS: usize = 8;

#[derive(Default)]
pub(super) struct Modules(BTreeMap<ModulePath, Module>);

#[derive(Default)]
struct Module {
    paths: BTreeSet<ModulePath>,
    /// What each name that a `use` brings in stands for.
    imports: BTreeMap<String, ModulePath>,
    children: Vec<ItemMod>,
}

impl Modules {
    pub fn parse(root: &Path, read: ReadFile) -> Result<Self> {
        let mut modules = Self::default();
        let dir = root.parent().unwrap_or(root);
        modules.add(Vec::new(), &items_of(&[root], read)?, dir, read)?;
        Ok(modules)
    }

    /// Every path as it is written, with the module that it is written in.
    pub fn paths(&self) -> impl Iterator<Item = (&ModulePath, &ModulePath)> {
        let modules = self.0.iter();
        modules.flat_map(|(name, module)| module.paths.iter().map(move |path| (name, path)))
    }

    /// The innermost module of this crate that `path` leads into, when written in `from`. A name
    /// that `from` or one of its ancestors only imports is followed to where it came from.
    pub fn resolve(&self, from: &ModulePath, path: &ModulePath) -> Option<ModulePath> {
        let (mut at, mut hops) = (from.clone(), 0);
        let mut rest = Vec::from_iter(path.iter().rev());
        while let Some(segment) = rest.pop() {
            let child = [&at[..], std::slice::from_ref(segment)].concat();
            match (segment.as_str(), self.0.get(&at)?.imports.get(segment)) {
                ("crate", _) => at.clear(),
                ("super", _) => drop(at.pop()?),
                ("self", _) => {}
                _ if self.0.contains_key(&child) => at = child,
                (_, Some(import)) if from.starts_with(&at) && hops < MOST_HOPS => {
                    hops += 1;
                    rest.extend(import.iter().rev());
                }
                _ => break,
            }
        }
        Some(at)
    }

    /// `dir` is where the files of its children are.
    fn add(&mut self, name: ModulePath, items: &[Item], dir: &Path, read: ReadFile) -> Result<()> {
        let mut module = Module::default();
        items.iter().for_each(|item| module.visit_item(item));
        for child in std::mem::take(&mut module.children) {
            let dir = dir.join(child.ident.to_string());
            let items = match child.content {
                Some((_, items)) => items,
                None => items_of(&[&dir.with_extension("rs"), &dir.join("mod.rs")], read)?,
            };
            let name = [&name[..], &[child.ident.to_string()]].concat();
            self.add(name, &items, &dir, read)?;
        }
        self.0.insert(name, module);
        Ok(())
    }
}

/// Parses the first of `files` that exists.
fn items_of(files: &[&Path], read: ReadFile) -> Result<Vec<Item>> {
    let name = files[0].display();
    let text = (files.iter().find_map(|file| read(file)))
        .with_context(|| format!("cannot read {name}"))?;
    let file = syn::parse_file(&text).with_context(|| format!("cannot parse {name}"))?;
    Ok(file.items)
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut lists = attributes
        .iter()
        .filter_map(|one| one.meta.require_list().ok());
    lists.any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

impl Module {
    fn add_use(&mut self, mut path: ModulePath, tree: &UseTree) {
        let (segment, alias) = match tree {
            UseTree::Path(inner) => {
                path.push(inner.ident.to_string());
                return self.add_use(path, &inner.tree);
            }
            UseTree::Group(group) => {
                return (group.items.iter()).for_each(|tree| self.add_use(path.clone(), tree));
            }
            UseTree::Glob(_) => {
                self.paths.insert(path);
                return;
            }
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(name) => (&name.ident, Some(name.rename.to_string())),
        };
        if segment != "self" {
            path.push(segment.to_string());
        }
        if let Some(name) = alias.or_else(|| path.last().cloned()) {
            self.imports.insert(name, path.clone());
        }
        self.paths.insert(path);
    }

    /// A name alone is left out: it is a local one, or its `use` has counted already.
    fn add_path(&mut self, path: ModulePath) {
        if path.len() > 1 {
            self.paths.insert(path);
        }
    }

    /// Finds the paths in a macro's arguments, which have no syntax tree.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut colons) = (Vec::new(), 0);
        for token in tokens {
            if matches!(&token, TokenTree::Punct(punct) if punct.as_char() == ':') {
                colons += 1;
                continue;
            }
            if std::mem::take(&mut colons) != 2 || !matches!(token, TokenTree::Ident(_)) {
                self.add_path(std::mem::take(&mut path));
            }
            match token {
                TokenTree::Ident(segment) => path.push(segment.to_string()),
                TokenTree::Group(group) => self.add_tokens(group.stream()),
                _ => {}
            }
        }
        self.add_path(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Mod(child) if is_for_tests(&child.attrs) => {}
            Item::Use(import) if is_for_tests(&import.attrs) => {}
            Item::Impl(block) if is_for_tests(&block.attrs) => {}
            Item::Fn(function) if is_for_tests(&function.attrs) => {}
            Item::Mod(child) => self.children.push(child.clone()),
            Item::Use(import) => self.add_use(Vec::new(), &import.tree),
            _ => visit::visit_item(self, item),
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.add_path(
            path.segments
                .iter()
                .map(|one| one.ident.to_string())
                .collect(),
        );
        visit::visit_path(self, path);
    }

    fn visit_token_stream(&mut self, tokens: &TokenStream) {
        self.add_tokens(tokens.clone());
    }
}
