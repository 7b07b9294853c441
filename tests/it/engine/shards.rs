use std::fs;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use super::{digest, project, readouts};
use crate::project::{LEDGER, Output, TestProject, wait_until};

fn merged_digest(project: &TestProject, files: &str) -> String {
    project
        .run(&format!("merge {files} --out whole.json"))
        .exits(0);
    let text = project.read("whole.json");
    text.split_once("\"digest\"")
        .unwrap()
        .1
        .split('"')
        .nth(1)
        .unwrap()
        .to_owned()
}

#[test]
fn merged_shards_have_the_single_machines_digest() {
    let mut project = project();
    for command in [
        "score --model tiny/mistral in.jsonl",
        "generate --model tiny/mistral in.jsonl --max-tokens 5 -n 2",
    ] {
        let single = digest(&project, &format!("{command} --out single.json"));
        for index in 0..3 {
            project
                .run(&format!(
                    "{command} --shard {index}/3 --out s{{shard}}.json"
                ))
                .exits(0);
        }
        assert_eq!(merged_digest(&project, "s0.json s1.json s2.json"), single);
    }
    project
        .run("replay single.json --shard auto")
        .exits(2)
        .says("no rank");

    let mut sequences = 0;
    for rank in ["0", "1"] {
        let report = project
            .set("WORLD_SIZE", "2")
            .set("RANK", rank)
            .json("replay single.json --shard auto --out r{shard}.json", 0);
        assert_eq!(report["verdict"], "identical");
        sequences += readouts(&project, &format!("r{rank}.json")).len();
    }
    assert_eq!(sequences, 8);
    assert_eq!(
        merged_digest(&project, "r0.json r1.json"),
        merged_digest(&project, "s0.json s1.json s2.json")
    );
}

fn journals(project: &TestProject) -> Vec<u64> {
    let found = project
        .command("find")
        .args(["runs", "-path", "*/resume/*", "-type", "f"])
        .output()
        .unwrap();
    let files = String::from_utf8(found.stdout).unwrap();
    files
        .lines()
        .filter_map(|file| Some(fs::metadata(project.path(file)).ok()?.len()))
        .collect()
}

#[test]
fn an_interrupted_run_goes_on_to_the_same_digest() {
    let project = project();
    let rows = (0..12).map(|id| format!("{{\"id\": {id}, \"prompt_token_ids\": [{id}]}}\n"));
    project.write("many.jsonl", rows.collect::<String>());
    let command = "generate --model tiny/qwen3 many.jsonl --max-tokens 150 --ignore-eos --batch-size 1 --threads 1";
    let interrupt = |signal| {
        let before: u64 = journals(&project).iter().sum();
        let mut ledger = project.command(LEDGER);
        // The slowest instruction set leaves time for the signal.
        ledger
            .args(command.split(' '))
            .env("LEDGER_ISA", "portable")
            .stdout(Stdio::null())
            .stderr(Stdio::piped());
        let child = ledger.spawn().unwrap();
        wait_until("a sequence is finished", || {
            journals(&project).iter().sum::<u64>() > before
        });
        kill_process(Pid::from_child(&child), signal).unwrap();
        Output::from(child.wait_with_output().unwrap())
    };
    assert_eq!(interrupt(Signal::KILL).code, None);
    interrupt(Signal::TERM)
        .exits(143)
        .says("resuming")
        .says("cancelled: stopped after");
    assert!((1..12).contains(&readouts(&project, "@").len()));
    project.run("gate @").exits(1);

    let resumed = project.run(command).exits(0).says("resuming");
    assert_eq!(journals(&project), [0; 0]);
    resumed.says(&digest(&project, command));
}
