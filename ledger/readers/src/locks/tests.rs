use std::collections::BTreeMap;

use serde_json::json;

use super::*;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

fn lock(text: &str) -> Lock {
    let lock = parse_lock(text).expect("a lock").unwrap();
    let from_windows = format!("\u{feff}{}\r\n", text.replace('\n', "\r\n"));
    assert_eq!(parse_lock(&from_windows).unwrap().unwrap(), lock);
    lock
}

fn versions(list: &str) -> BTreeMap<String, String> {
    list.split_whitespace()
        .filter_map(|pin| pin.split_once('='))
        .map(|(name, version)| (name.into(), version.into()))
        .collect()
}

fn python(list: &str) -> Installed {
    Installed {
        python: versions(list),
        ..Installed::default()
    }
}

#[test]
fn compiled_requirements_name_wrong_missing_and_extra_packages() {
    let lock = lock(
        "--index-url https://example.com/simple\nRay[serve]==2.9 \\\n    --hash=sha256:00\n    # via x\n\
         colorama==0.4.6 ; sys_platform == 'win32'\ntorch==2.4.0\n\
         vllm @ https://example.com/vllm-0.24.0%2Bcu129-cp38-abi3-linux_x86_64.whl#sha256=00\n",
    );
    assert_eq!(
        lock.mismatches(&python("ray=2.9.0 torch=2.4.0 vllm=0.24.0+cu129 pip=25")),
        [""; 0]
    );
    assert_eq!(
        lock.mismatches(&python("torch=2.4.0+cu121 vllm=0.24.0+cu129 triton=3")),
        [
            "ray 2.9 is locked, but not installed",
            "torch 2.4.0+cu121 is installed, but 2.4.0 is locked",
            "triton 3 is installed, but not locked"
        ]
    );
}

#[test]
fn handwritten_requirements_check_ranges_and_commits_but_allow_extras() {
    let lock = lock(&format!(
        "numpy >= 1.26, <2  # old\ntqdm\n-e .\n-e git+https://example.com/p.git@{COMMIT}#egg=peft\n"
    ));
    let mut installed = python("numpy=1.26.4 tqdm=4 peft=1 other=1");
    assert_eq!(
        lock.mismatches(&installed),
        [format!(
            "peft is not installed from git, but commit {COMMIT} is locked"
        )]
    );
    installed.commits.insert("peft".into(), COMMIT.into());
    assert_eq!(lock.mismatches(&installed), [""; 0]);
    installed.python.insert("numpy".into(), "2.0.0".into());
    assert_eq!(
        lock.mismatches(&installed),
        ["numpy 2.0.0 is installed, but >=1.26,<2 is locked"]
    );
}

#[test]
fn uv_requires_only_what_the_project_always_needs() {
    let lock = lock(
        "version = 1\nrequires-python = '>=3.9'\n\
         [[package]]\nname = 'app'\nsource = { virtual = '.' }\ndependencies = [{ name = 'a' }, { name = 'win', marker = 'x' }]\n\
         [[package]]\nname = 'a'\nversion = '1'\ndependencies = [{ name = 'b' }]\n\
         [[package]]\nname = 'b'\nversion = '1'\n[[package]]\nname = 'b'\nversion = '2'\n[[package]]\nname = 'win'\nversion = '1'\n",
    );
    assert_eq!(lock.kind, LockKind::Uv);
    assert_eq!(lock.facts().value("packages.b"), Some(&json!(["1", "2"])));
    assert_eq!(lock.mismatches(&python("a=1 b=2")), [""; 0]);
    assert_eq!(
        lock.mismatches(&python("a=1")),
        ["b 1 or 2 is locked, but not installed"]
    );
}

#[test]
fn each_format_gives_its_pins() {
    for (kind, path, text) in [
        (
            LockKind::Poetry,
            "packages.a-b",
            "[[package]]\nname = 'A_b'\nversion = '1.0'\n[metadata]\ncontent-hash = '0'\n",
        ),
        (
            LockKind::Pylock,
            "packages.a-b",
            "lock-version = '1.0'\n[[packages]]\nname = 'a.b'\nversion = '1.0'\n",
        ),
        (
            LockKind::Cargo,
            "code.crates.a_b",
            "version = 4\n[[package]]\nname = 'a_b'\nversion = '1.0'\n",
        ),
        (
            LockKind::Pipfile,
            "packages.a",
            r#"{"_meta": {"pipfile-spec": 6}, "default": {"a": {"version": "==1.0"}}}"#,
        ),
        (
            LockKind::Conda,
            "packages.a_b-c",
            "@EXPLICIT\nhttps://example.com/noarch/a_b-c-1.0-h0_1.conda#00\n",
        ),
        (
            LockKind::Conda,
            "packages.a",
            "dependencies:\n- python=3.12\n- a=1.0=h0_1\n- pip:\n  - b==2\n",
        ),
        (
            LockKind::Conda,
            "packages.a",
            "version: 1\nmetadata: {}\npackage:\n- {name: a, version: 1.0, manager: pip, platform: x}\n",
        ),
    ] {
        let lock = lock(text);
        assert_eq!(
            (lock.kind, lock.facts().text(path)),
            (kind, Some("1.0")),
            "{text}"
        );
    }
}

#[test]
fn pixi_is_compared_with_its_nearest_environment() {
    let lock = lock(
        "version: 6\nenvironments:\n  old:\n    packages:\n      linux-64:\n      - conda: x/a-1-0.conda\n      - pypi: x/b.whl\n  \
         new:\n    packages:\n      linux-64:\n      - conda: x/a-2-0.conda\n\
         packages:\n- conda: x/a-1-0.conda\n- conda: x/a-2-0.conda\n- pypi: x/b.whl\n  name: B\n  version: 3.10\n",
    );
    let with = |conda, wheels| {
        lock.mismatches(&Installed {
            conda: versions(conda),
            ..python(wheels)
        })
    };
    assert_eq!(with("a=2", ""), [""; 0]);
    assert_eq!(with("a=1", "b=3.10"), [""; 0]);
    assert_eq!(with("a=3", ""), ["a 3 is installed, but 2 is locked"]);
}

#[test]
fn another_conda_build_of_one_version_is_a_mismatch() {
    for text in [
        "@EXPLICIT\nhttps://example.com/linux-64/libblas-3.9.0-31_mkl.conda\n",
        "dependencies:\n- libblas=3.9.0=31_mkl\n",
    ] {
        let with = |build| {
            lock(text).mismatches(&Installed {
                conda: versions("libblas=3.9.0"),
                conda_builds: versions(build),
                ..Installed::default()
            })
        };
        assert_eq!(with("libblas=31_mkl"), [""; 0]);
        assert_eq!(
            with("libblas=31_openblas"),
            ["libblas is installed as the build 31_openblas, but 31_mkl is locked"]
        );
    }
}

#[test]
fn other_files_are_no_locks() {
    for text in [
        "",
        "hello world",
        "torch>=2\nnumpy\n",
        "{\"a\": 1}",
        "[1]",
        "a,b\n1,2\n",
        "dependencies:\n- torch>=2.7=cuda*\n",
    ] {
        assert!(parse_lock(text).is_none(), "{text}");
    }
}

#[test]
fn a_broken_lock_says_where() {
    for (text, expected) in [
        ("a==1\n<<<<<<< HEAD\n", "line 2"),
        ("[[package]]\nname = \n", "line 2"),
        ("[[package]]\nversion = '1'\n", "entry 1"),
        ("version: 6\nenvironments: &a {}\npackages: *a\n", "line 3"),
    ] {
        let error = parse_lock(text).unwrap().unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
