use crate::sandbox::{Sandbox, names, why_unknown};

#[test]
fn the_runner_is_found_through_launchers() {
    let project = Sandbox::new(
        "mkdir -p pkg sub; echo 1 | tee eval.py pkg/__main__.py pkg/cli.py sub/eval.py other.py",
    );
    for (command, runner) in [
        ("python3.12 -u -X dev eval.py other.py", "eval.py"),
        ("python -um pkg.cli", "pkg/cli.py"),
        ("python -m pkg", "pkg/__main__.py"),
        (
            "env -u sh A=b nice -n 5 timeout 10 python ./sub/../eval.py",
            "eval.py",
        ),
        ("uv run --python python3 --with sh eval.py", "eval.py"),
        ("uv run --directory sub python eval.py", "sub/eval.py"),
        ("uv run -m pkg.cli", "pkg/cli.py"),
        (
            "python -m torch.distributed.run --nproc-per-node 2 eval.py",
            "eval.py",
        ),
        ("srun --gres=gpu:1 accelerate launch eval.py", "eval.py"),
    ] {
        let seen = project.probe(command);
        assert_eq!(seen.facts.text("code.runner"), Some(runner), "{command}");
        assert_eq!(
            seen.facts.text("code.runner_sha256"),
            Some(ledger_probe::sha256_bytes(b"1\n").as_str()),
            "{command}"
        );
        assert_eq!(names(&seen, "input"), [""; 0], "{command}");
    }
    assert_eq!(
        project.probe("python -c pass").facts.text("code.runner"),
        Some("python -c")
    );
    assert!(
        why_unknown(&project.probe("no-such-program"), "code.runner_sha256").contains("not found")
    );
}

#[test]
fn a_shell_script_brings_the_scripts_and_files_that_it_names() {
    let project = Sandbox::new(
        r#"mkdir bin pkg; touch eval.py unused.py pkg/score.py prompts.txt seed.txt
        cat > bin/run.sh <<'END'
# python unused.py
. "$(dirname "$0")/common.sh"
python "$ROOT/eval.py" --data=prompts.txt|tee log
echo "not unused.py"
echo "seed: $(cat seed.txt)"
END
        echo 'python -m pkg.score; sh bin/run.sh' > bin/common.sh"#,
    );
    for command in ["bash -eo pipefail bin/run.sh", "sh -c 'bin/run.sh && true'"] {
        let seen = project.probe(command);
        assert_eq!(
            names(&seen, "code.files"),
            ["bin/common.sh", "bin/run.sh", "eval.py", "pkg/score.py"],
            "{command}"
        );
        assert_eq!(names(&seen, "input.files"), ["prompts.txt", "seed.txt"]);
    }
}

#[test]
fn a_rust_runner_has_its_sources_crates_and_features() {
    let project = Sandbox::new(
        r#"mkdir -p src kernel/src; echo 'fn main() {}' > src/main.rs; touch src/sampler.rs kernel/src/lib.rs
        printf '[package]\nname="kernel"\nversion="0.2.0"\n[features]\nfast=[]\n' > kernel/Cargo.toml
        printf '[workspace]\n[package]\nname="app"\nversion="0.1.0"\n[dependencies]\nkernel={path="kernel"}\n' > Cargo.toml
        cargo generate-lockfile --offline -q"#,
    );
    let seen = project.probe("cargo run --release --features=kernel/fast -- --bin other");
    assert_eq!(
        seen.facts.text("code.runner"),
        Some("src/main.rs"),
        "{:?}",
        seen.facts
    );
    assert_eq!(seen.facts.text("code.crates.kernel"), Some("0.2.0 (fast)"));
    assert_eq!(
        names(&seen, "code.files"),
        [
            "Cargo.toml",
            "kernel/Cargo.toml",
            "kernel/src/lib.rs",
            "src/main.rs",
            "src/sampler.rs"
        ]
    );
    assert_eq!(names(&seen, "locks"), ["Cargo.lock.sha256"]);
}

#[test]
fn a_script_under_a_cargo_target_folder_is_not_cargos() {
    let project = Sandbox::new(
        "touch Cargo.toml; mkdir -p target/env/bin; cd target/env; touch pyvenv.cfg
        echo '#!/usr/bin/python3' > bin/tool; chmod +x bin/tool",
    );
    let seen = project.probe("target/env/bin/tool");
    assert_eq!(seen.facts.text("code.runner"), Some("tool"));
    assert!(matches!(
        seen.facts.get("code.files"),
        ledger_schemas::Fact::Absent
    ));
}
