//! The commands that the gate advises can be pasted, and do what was done before.

use super::team::Team;

#[test]
fn recording_again_repeats_the_flags_the_folder_and_the_arguments() {
    let team = Team::without_baseline("");
    team.shift("-__import__('random').random() - len(''.join(__import__('sys').argv))");
    team.shell(
        r#"mkdir sub; mv prompts.txt sub; ci; cd sub
        TOKENIZERS_PARALLELISM=false ledger record --name 'my eval' --seed 7 --deterministic --logprobs 3 --repeat 2 --input prompts.txt \
            -- python3 -B ../eval.py "$(printf 'x\ny')" 'it'\''s `a` $b'
        ledger baseline 'my eval' @; ci; git checkout -qb work; echo '# note' >> ../eval.py"#,
    );
    let before = team.json("show @", 0)["recipe"].clone();
    let text = team.gate().stdout;
    let commands = team.follow_advice(".");
    assert!(
        text.contains(&commands[0]),
        "the command is not whole in\n{text}"
    );
    assert_eq!(team.json("show @", 0)["recipe"], before);
    assert_eq!(team.json("log", 0)["runs"].as_array().unwrap().len(), 4);
    assert_eq!(
        team.passes()["runs"][0]["comparison"]["verdict"],
        "identical"
    );

    assert!(commands[0].starts_with("(cd sub && "), "{commands:?}");
}

#[test]
fn a_path_into_the_project_follows_the_clone_and_a_secret_stays_a_variable() {
    let team = Team::without_baseline("");
    let key = "export EVAL_API_KEY=not-a-real-key-0123456789";
    team.shell(&format!(
        r#"{key}; ledger record --name eval -- python3 -B "$PWD/eval.py" --api-key="$EVAL_API_KEY"
        ledger baseline eval @; ci; git clone -q . ../clone; cd ../clone; git checkout -qb work; echo '# note' >> eval.py"#
    ));
    let report = team
        .try_shell("cd ../clone; ledger gate --base main --format json")
        .exits(1)
        .json();
    let command = super::team::advised_commands(&report).remove(0);
    assert!(
        command.contains("/clone/eval.py") && command.contains("\"${EVAL_API_KEY}\""),
        "{command}"
    );
    team.shell(&format!(
        "{key}; cd ../clone; {command}; ledger gate --base main"
    ));
}

#[test]
fn a_deleted_record_or_baseline_is_restored_from_any_folder() {
    let team = Team::new("");
    team.shell("mkdir below; touch below/file; git rm -qr runs; ci");
    team.follow_advice("below");
    team.follow_advice("below");
    team.passes();
}

#[test]
fn a_run_of_the_engine_is_made_again_with_its_own_flags() {
    let team = Team::empty();
    let tiny = crate::project::fixture("tiny");
    team.write(
        "data/prompts.jsonl",
        "{\"id\": \"a\", \"prompt_token_ids\": [5, 6]}\n",
    );
    team.shell(&format!(
        "cp -R '{tiny}/llama' model; ci
        ledger generate --name eval --model model data/prompts.jsonl --seed 7 --top-p 0.9 --presence-penalty -0.5 -n 2 --max-tokens 4 --logprobs 2
        ledger baseline eval @; ci; git checkout -qb work; echo >> data/prompts.jsonl"
    ));
    team.follow_advice("data");
    let comparison = &team.passes()["runs"][0]["comparison"];
    assert_eq!(comparison["verdict"], "identical");
    let changes = comparison["changes"].as_array().unwrap();
    assert!(
        changes.iter().all(|change| change["class"] != "settings"),
        "{changes:#?}"
    );
}
