//! No module of the readers imports one that imports it.
//!
//! A module and its children count as one towards the others, so the check runs among the siblings at each level.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use regex::Regex;

type Module = Vec<String>;
type Graph = BTreeMap<Module, BTreeSet<Module>>;

fn sources() -> BTreeMap<Module, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut sources = BTreeMap::new();
    for entry in walkdir::WalkDir::new(&root).into_iter().map(Result::unwrap) {
        let path = entry.path().strip_prefix(&root).unwrap().with_extension("");
        if entry.file_type().is_file() && path != Path::new("lib") && !path.ends_with("tests") {
            let module = path
                .iter()
                .map(|part| part.to_str().unwrap().to_owned())
                .collect();
            let text = std::fs::read_to_string(entry.path()).unwrap();
            sources.insert(
                module,
                text.split("#[cfg(test)]\nmod tests {")
                    .next()
                    .unwrap()
                    .to_owned(),
            );
        }
    }
    sources
}

/// Each path that `text`, the source of `module`, names from `crate` or `super`.
fn imports(module: &Module, text: &str) -> Vec<Module> {
    let pattern = Regex::new(r"\b(crate|super)::((?:\w+::)*)(\w+|\{[^;]*\})").unwrap();
    let mut paths = Vec::new();
    for found in pattern.captures_iter(text) {
        let mut start = if &found[1] == "super" {
            module[..module.len() - 1].to_vec()
        } else {
            Vec::new()
        };
        start.extend(found[2].split_terminator("::").map(str::to_owned));
        for name in found[3].split(|letter: char| !letter.is_alphanumeric() && letter != '_') {
            // The crate's root offers the errors again under their own names.
            let is_error = start.is_empty() && ["Problem", "ReadError"].contains(&name);
            paths.push(
                [
                    start.clone(),
                    vec![if is_error { "error" } else { name }.to_owned()],
                ]
                .concat(),
            );
        }
    }
    paths
}

/// Which module imports which of its siblings, its children's imports included.
fn graph(sources: &BTreeMap<Module, String>) -> Graph {
    let mut graph = Graph::new();
    for (module, text) in sources {
        for target in imports(module, text) {
            let common = module
                .iter()
                .zip(&target)
                .take_while(|(a, b)| a == b)
                .count();
            if let (Some(from), Some(to)) = (module.get(..=common), target.get(..=common))
                && sources.contains_key(to)
            {
                graph.entry(from.to_vec()).or_default().insert(to.to_vec());
            }
        }
    }
    graph
}

/// The modules that lie on a circle, or import one that does.
fn entangled(mut graph: Graph) -> Vec<String> {
    loop {
        let importers: BTreeSet<Module> = graph.keys().cloned().collect();
        graph.retain(|_, targets| !targets.is_disjoint(&importers));
        if graph.len() == importers.len() {
            return graph.keys().map(|module| module.join("::")).collect();
        }
    }
}

#[test]
fn no_module_imports_one_that_imports_it() {
    assert_eq!(entangled(graph(&sources())), [""; 0]);
}

#[test]
fn a_planted_circle_is_found() {
    for (module, import) in [
        ("json", "use crate::{text, file};"),
        ("general/column", "use super::table::Table;"),
    ] {
        let (mut sources, module): (_, Module) =
            (sources(), module.split('/').map(str::to_owned).collect());
        sources.get_mut(&module).unwrap().push_str(import);
        assert!(
            entangled(graph(&sources)).contains(&module.join("::")),
            "{import}"
        );
    }
}
