//! `cargo xtask check-imports`: in the services, imports among sibling modules never form a circle.
//!
//! A module and its own descendants may use each other. Test code does not count.

mod modules;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bulkhead_tools::workspace_root;

use modules::{ModulePath, Modules};

const SERVICES: [&str; 2] = ["controller-svc", "provider-svc"];
const PROVIDER_CORE: &str = "provider-svc/core/src/lib.rs";

/// For each module, the siblings that it imports, each with one path that does so.
type Graph = BTreeMap<ModulePath, BTreeMap<ModulePath, String>>;

pub(crate) fn check() -> Result<()> {
    let read = |file: &Path| fs::read_to_string(workspace_root().join(file)).ok();
    let mut roots = Vec::new();
    for service in SERVICES {
        find_crate_roots(Path::new(service), &mut roots)?;
    }
    let core = PathBuf::from(PROVIDER_CORE);
    ensure!(roots.contains(&core), "there is no {PROVIDER_CORE}");
    let mut faults = Vec::new();
    for root in roots {
        let modules = Modules::parse(&root, &read)?;
        let mut found = circles(&modules);
        if root == core {
            found.extend(tonic_outside_server(&modules));
        }
        faults.extend(
            found
                .iter()
                .map(|fault| format!("{}: {fault}", root.display())),
        );
    }
    ensure!(
        faults.is_empty(),
        "the layers are broken:\n{}",
        faults.join("\n")
    );
    Ok(())
}

fn find_crate_roots(dir: &Path, roots: &mut Vec<PathBuf>) -> Result<()> {
    let exists = |file: &PathBuf| workspace_root().join(file).is_file();
    roots.extend(
        ["src/lib.rs", "src/main.rs"]
            .map(|file| dir.join(file))
            .into_iter()
            .filter(exists),
    );
    let entries = fs::read_dir(workspace_root().join(dir))
        .with_context(|| format!("cannot read {}", dir.display()))?;
    for entry in entries {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            find_crate_roots(&dir.join(entry.file_name()), roots)?;
        }
    }
    Ok(())
}

fn circles(modules: &Modules) -> Vec<String> {
    let mut graph = Graph::new();
    for (from, path) in modules.paths() {
        let Some(to) = modules.resolve(from, path) else {
            continue;
        };
        // The edge is between the two ancestors that are siblings.
        if let Some(depth) = from.iter().zip(&to).position(|(one, other)| one != other) {
            let edges = graph.entry(from[..=depth].to_vec()).or_default();
            let why = format!("{} names {}", from.join("::"), path.join("::"));
            edges.insert(to[..=depth].to_vec(), why);
        }
    }
    let (mut done, mut found) = (BTreeSet::new(), Vec::new());
    for module in graph.keys() {
        search(&graph, module, &mut Vec::new(), &mut done, &mut found);
    }
    found
}

/// Searches depth first, and describes each circle that closes on `trail`.
fn search<'a>(
    graph: &'a Graph,
    module: &'a ModulePath,
    trail: &mut Vec<&'a ModulePath>,
    done: &mut BTreeSet<&'a ModulePath>,
    found: &mut Vec<String>,
) {
    if let Some(start) = trail.iter().position(|earlier| *earlier == module) {
        let circle = [&trail[start..], &[module]].concat();
        let names = Vec::from_iter(circle.iter().map(|module| module.join("::")));
        let steps = circle.windows(2).map(|pair| &*graph[pair[0]][pair[1]]);
        let steps = Vec::from_iter(steps).join("\n    ");
        found.push(format!("{} is a circle\n    {steps}", names.join(" -> ")));
    } else if done.insert(module) {
        trail.push(module);
        for next in graph.get(module).into_iter().flat_map(BTreeMap::keys) {
            search(graph, next, trail, done, found);
        }
        trail.pop();
    }
}

fn tonic_outside_server(modules: &Modules) -> Vec<String> {
    let is_tonic = |name: &String| name == "tonic" || name.starts_with("tonic_");
    let outside = modules.paths().filter(|(module, path)| {
        path.first().is_some_and(is_tonic) && module.first().is_none_or(|top| top != "server")
    });
    let describe = |(module, path): (&ModulePath, &ModulePath)| {
        let module = [&["crate".to_owned()], &module[..]].concat().join("::");
        format!(
            "{module} names {}; only server may know tonic",
            path.join("::")
        )
    };
    outside.map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(files: &[(&str, &str)]) -> Modules {
        let read = |path: &Path| {
            let file = files.iter().find(|(name, _)| Path::new(name) == path);
            file.map(|(_, text)| text.to_string())
        };
        Modules::parse(Path::new("src/lib.rs"), &read).unwrap()
    }

    fn circles_in(source: &str) -> Vec<String> {
        let found = circles(&parse(&[("src/lib.rs", source)]));
        let headline = |text: &String| text.split(" is a circle").next().unwrap().to_owned();
        found.iter().map(headline).collect()
    }

    #[test]
    fn a_circle_across_files_is_named_with_its_imports() {
        let modules = parse(&[
            ("src/lib.rs", "mod a; mod b; mod c;"),
            ("src/a.rs", "mod deep;"),
            ("src/a/deep.rs", "use crate::{b::B, c::{self, C as D}};"),
            ("src/b/mod.rs", "fn f() { super::c::g() }"),
            ("src/c.rs", "struct C(crate::a::A);"),
        ]);
        let expected = "a -> b -> c -> a is a circle\n    a::deep names crate::b::B\n    \
                        b names super::c::g\n    c names crate::a::A";
        assert_eq!(circles(&modules), [expected]);
    }

    #[test]
    fn every_way_to_name_a_sibling_closes_a_circle_at_any_depth() {
        for way in [
            "use super::a::*;",
            "use super::a;",
            "use super::Renamed;",
            "use crate::top; fn f() { top::a::g() }",
            "fn f() { use crate::top::a::A; }",
            "fn f() { assert!(matches!(x, super::a::A::One)); }",
            "impl super::a::Trait for u8 {}",
            "#[cfg(not(test))] use super::a::A;",
        ] {
            let source = format!(
                "mod top {{ use self::a::A as Renamed; mod a {{ use super::b::B; }} mod b {{ {way} }} }}"
            );
            assert_eq!(circles_in(&source), ["top::a -> top::b -> top::a"], "{way}");
        }
    }

    #[test]
    fn layers_parents_tests_and_other_crates_are_no_circle() {
        let source = "
            mod a { use crate::{b::B, c::C, Root}; }
            mod b { use crate::c::C; use other::a::A; #[cfg(test)] mod tests { use crate::a::A; } }
            mod c { use child::X; mod child { use super::C; } }
            use a::A;";
        assert_eq!(circles_in(source), [""; 0]);
    }

    #[test]
    fn only_the_server_may_name_tonic() {
        let source = "
            mod server { use tonic::Status; mod watch { use tonic::Code; } }
            mod routes { fn f() -> tonic::Status {} mod plan { use tonic_types::StatusExt; } }";
        let expected = [
            "crate::routes names tonic::Status; only server may know tonic",
            "crate::routes::plan names tonic_types::StatusExt; only server may know tonic",
        ];
        assert_eq!(
            tonic_outside_server(&parse(&[("src/lib.rs", source)])),
            expected
        );
    }
}
