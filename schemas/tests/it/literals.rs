//! Code names a fact by its `FactKey`, so that a misspelt path cannot compile.

use std::path::Path;

use ledger_schemas::FactKey;

/// The string literals of `source` that are the path of a fact, or the start of one.
fn spelt_paths(source: &str) -> Vec<&str> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = code
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"));
    let literals = lines.flat_map(|line| line.split('"').skip(1).step_by(2));
    let is_path = |text: &&str| {
        // A file's extension is no part of a fact.
        let is_dotted = text.contains('.') && !text.contains(' ') && !text.ends_with(".sha256");
        is_dotted && !matches!(FactKey::parse(text), FactKey::Other(_))
    };
    literals.filter(is_path).collect()
}

#[test]
fn no_fact_is_named_by_a_string() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let mut found = Vec::new();
    for folder in ["ledger", "verify"] {
        for entry in walkdir::WalkDir::new(root.join(folder))
            .into_iter()
            .map(Result::unwrap)
        {
            let path = entry.path().strip_prefix(&root).unwrap().to_string_lossy();
            // The engine's strings are tensors and options, and it records no fact.
            if path.ends_with(".rs")
                && !path.contains("tests")
                && !path.starts_with("ledger/engine")
            {
                let source = std::fs::read_to_string(entry.path()).unwrap();
                found.extend(
                    spelt_paths(&source)
                        .iter()
                        .map(|literal| format!("{path}: {literal}")),
                );
            }
        }
    }
    assert!(found.is_empty(), "{found:#?}");
}

#[test]
fn a_planted_path_is_found() {
    assert_eq!(
        spelt_paths(r#"facts.set("gpu.driver", "a.b"); // "model.id""#)[0],
        "gpu.driver"
    );
}
