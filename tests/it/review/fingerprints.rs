//! Probes whose behaviour depends on the process's environment.

use super::team::Team;
use crate::project::{LEDGER, Output};

#[test]
fn a_probe_that_hangs_or_fails_leaves_its_facts_unknown() {
    let team = Team::without_baseline("");
    team.shell(r"mkdir ../bin; cd ../bin; printf '#!/bin/sh\nsleep 600\n' > git; printf '#!/bin/sh\nexit 3\n' > nvcc; chmod +x *");
    team.shell(&format!(
        "CUDA_HOME= PATH=$PWD/../bin:$PATH LEDGER_PROBE_TIMEOUT=2 '{LEDGER}' record -- true"
    ));
    let run = team.json("show @", 0);
    assert!(
        run["unknown"]["git"]
            .as_str()
            .unwrap()
            .contains("no answer"),
        "{run:#}"
    );
    assert!(
        run["unknown"]["cuda.toolkit"]
            .as_str()
            .unwrap()
            .contains("nvcc failed")
    );
}

#[test]
fn without_the_git_program_the_patch_is_the_same() {
    let team = Team::without_baseline("");
    team.shift("-1.0");
    team.shell("echo more >> prompts.txt; git rm -q eval.py; touch stray");
    let git_facts = |path: &str| {
        Output::of(
            team.command(LEDGER)
                .env("PATH", path)
                .args(["record", "--", "/bin/sh", "-c", ":"]),
        )
        .exits(0);
        let facts = team.json("show @", 0)["facts"].clone();
        [
            "git.commit",
            "git.branch",
            "git.dirty",
            "git.untracked",
            "git.patch",
        ]
        .map(|path| facts[path].clone())
    };
    let without = git_facts("/nowhere");
    assert!(without.iter().all(|fact| !fact.is_null()), "{without:?}");
    assert_eq!(without, git_facts(&team.shell("echo $PATH")));
}

#[test]
fn weights_are_hashed_once_and_again_when_they_change() {
    let team = Team::without_baseline("");
    let digest = || {
        team.run("record -- true ../m.gguf").exits(0);
        team.json("show @", 0)["facts"]["model.files.m.gguf"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    team.shell("head -c 1000000 /dev/zero > ../m.gguf; touch -t 200001010000 ../m.gguf; sleep 0.1");
    let (real, planted) = (digest(), "f".repeat(64));
    let entry = team.shell(&format!("grep -rl {real} ~/.cache"));
    team.write(&entry, team.read(&entry).replace(&real, &planted));
    assert_eq!(digest(), planted);
    team.shell("printf x | dd of=../m.gguf conv=notrunc; touch -t 200001010000 ../m.gguf");
    assert!(![real, planted].contains(&digest()));
}

#[test]
#[cfg(target_os = "linux")]
fn redirected_streams_are_an_input_and_no_dirt() {
    let team = Team::without_baseline("");
    team.shell(&format!("'{LEDGER}' record -- cat < prompts.txt > log.txt"));
    let facts = &team.json("show @", 0)["facts"];
    assert_eq!(facts["git.dirty"], false);
    assert!(facts["input.files.prompts.txt"].is_string());
}
