use ledger_schemas::{Interpreter, Trace};
use serde_json::json;

use crate::sandbox::{Sandbox, names, why_unknown};

fn python(project: &Sandbox, prefix: &str, search_path: &[&str]) -> Interpreter {
    Interpreter {
        prefix: project.root.join(prefix),
        version: "3.12.1".into(),
        search_path: project.paths(search_path),
        ..Interpreter::default()
    }
}

#[test]
fn the_packages_of_the_python_that_worked_are_compared_with_the_lock() {
    let project = Sandbox::committed(
        r#"printf 'torch==2.4.0\nold-style==1.0\n' > requirements.txt; mkdir -p src ../tool/poetry-2.dist-info ../late/torch-1.dist-info
        git init -q ../peft; (cd ../peft; touch a; git add a; git commit -qm 1; echo edit > a)
        mkdir ../site; cd ../site; mkdir torch-2.4.0+cpu.dist-info '~orch-1.dist-info' peft-1.dist-info trl-1.dist-info own-1.dist-info
        printf 'Name: Old_Style\nVersion: 1.0\n' > old.egg-info
        echo '{"vcs_info": {"commit_id": "abc1234"}}' > trl-1.dist-info/direct_url.json
        editable() { echo "{\"url\": \"file://${PWD%/*}/$2\", \"dir_info\": {\"editable\": true}}" > $1-1.dist-info/direct_url.json; }
        editable peft p%65ft; editable own project; cd ../project"#,
    );
    let interpreters = vec![
        python(&project, "a", &["../site", "../late", "src"]),
        python(&project, "b", &["../tool"]),
    ];
    let seen = project.probe_traced(
        "true",
        &Trace {
            interpreters,
            ..Trace::default()
        },
    );

    assert_eq!(
        names(&seen, "packages"),
        ["old-style", "own", "peft", "torch", "trl"]
    );
    assert_eq!(names(&seen, "pythons.2.packages"), ["poetry"]);
    assert_eq!(seen.facts.text("package_sources.trl"), Some("abc1234"));
    assert!(
        seen.facts
            .text("package_sources.peft")
            .unwrap()
            .starts_with(&(project.shell("git -C ../peft rev-parse HEAD") + "+"))
    );
    assert_eq!(seen.facts.value("host.import_roots"), Some(&json!(["src"])));
    let mismatch = "torch 2.4.0+cpu is installed, but 2.4.0 is locked";
    assert_eq!(
        seen.facts.value("locks.requirements.txt.mismatches"),
        Some(&json!([mismatch]))
    );
    assert!(seen.notes[0].message.contains(mismatch));
}

#[test]
fn with_no_python_a_lock_has_a_digest_but_no_verdict() {
    let seen = Sandbox::new("echo a==1 > requirements.txt").probe("true");
    assert_eq!(
        seen.facts.text("locks.requirements.txt.sha256"),
        Some(ledger_probe::sha256_bytes(b"a==1\n").as_str())
    );
    assert!(why_unknown(&seen, "locks.requirements.txt.mismatches").contains("no Python"));
}

#[test]
fn loaded_numerics_libraries_are_hashed_and_give_the_cuda_runtime() {
    let project = Sandbox::new(
        "mkdir -p ../site/nvidia/lib ../site/nvidia_cuda_runtime_cu12-12.9.79.dist-info; touch kernel.cpython-312.so
        cd ../site; touch nvidia/lib/libcudart.so.12 libgomp-a34b3233.so.1 libssl.so.3",
    );
    let site = project.root.with_file_name("site");
    let mut libraries = Vec::from(
        [
            "nvidia/lib/libcudart.so.12",
            "libgomp-a34b3233.so.1",
            "libssl.so.3",
        ]
        .map(|name| site.join(name)),
    );
    libraries.push(project.root.join("kernel.cpython-312.so"));
    let seen = project.probe_traced(
        "true",
        &Trace {
            libraries,
            ..Trace::default()
        },
    );
    assert_eq!(
        names(&seen, "libraries"),
        ["kernel", "libcudart", "libgomp"]
    );
    assert_eq!(seen.facts.text("cuda.runtime"), Some("12.9"));
}
