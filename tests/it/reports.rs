//! Reports in every format, and the manual.

use serde_json::json;

use crate::project::TestProject;

const FORMATS: [&str; 5] = ["text", "json", "markdown", "junit", "html"];
const HOSTILE: &str = "x\n::error::forged <script>\x1b[2J\u{202e}";

/// Holds `a.jsonl`, and `b.jsonl`, which drifts from it, and `nan.jsonl`. Their ids and tokens are hostile.
fn project() -> TestProject {
    let project = TestProject::new();
    for (name, last) in [
        ("a", json!(-0.371)),
        ("b", json!(-4.113)),
        ("nan", json!("NaN")),
    ] {
        let row = json!({"id": HOSTILE, "tokens": [HOSTILE, "b"], "logprobs": [-1.237, last]});
        project.write(&format!("{name}.jsonl"), format!("{row}\n"));
    }
    project
}

/// The names that `ledger --help` lists.
fn commands(project: &TestProject) -> Vec<String> {
    let help = project.run("--help").exits(0).stdout;
    let listing = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty());
    let names = listing.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let names: Vec<_> = names
        .filter(|name| !["", "help"].contains(name))
        .map(str::to_owned)
        .collect();
    assert!(names.iter().any(|name| name == "verify"), "{help}");
    names
}

#[test]
fn the_format_changes_no_exit_code_and_lets_no_text_act() {
    let mut project = project();
    project.set("GITHUB_ACTIONS", "true");
    let calls = [
        ("verify a.jsonl a.jsonl", 0),
        ("verify a.jsonl b.jsonl", 1),
        ("gate nan.jsonl", 1),
    ];
    for (call, code) in calls
        .into_iter()
        .chain([("verify a.jsonl b.jsonl nan.jsonl", 1)])
    {
        for format in FORMATS {
            let output = project
                .run(&format!("{call} --format {format}"))
                .exits(code);
            assert!(
                !output
                    .stdout
                    .lines()
                    .any(|line| line.trim_start().starts_with("::")),
                "{}",
                output.stdout
            );
            assert!(
                !output
                    .stderr
                    .lines()
                    .any(|line| line.starts_with("::error::forged")),
                "{}",
                output.stderr
            );
            assert!(
                ![output.stdout, output.stderr]
                    .concat()
                    .contains(['\x1b', '\u{202e}']),
                "{call} {format}"
            );
        }
    }
}

#[test]
fn github_gets_annotations_and_a_summary_beside_the_report() {
    let mut project = project();
    assert_eq!(project.run("verify a.jsonl b.jsonl").exits(1).stderr, "");
    project.write("summary.md", "earlier\n");
    project
        .set("GITHUB_ACTIONS", "true")
        .set("GITHUB_STEP_SUMMARY", "summary.md");
    let output = project.run("verify a.jsonl b.jsonl --format json").exits(1);
    assert_eq!(output.json()["verdict"], "drift");
    assert!(
        output.stderr.starts_with("::error title=ledger DRIFT::"),
        "{}",
        output.stderr
    );
    assert!(
        project
            .read("summary.md")
            .starts_with("earlier\n## ❌ DRIFT\n")
    );
}

#[test]
fn colour_is_given_only_where_it_is_wanted() {
    let mut project = project();
    let is_coloured = |project: &TestProject| {
        project
            .run("verify a.jsonl b.jsonl")
            .stdout
            .contains('\x1b')
    };
    assert!(!is_coloured(&project));
    assert!(is_coloured(project.set("CLICOLOR_FORCE", "1")));
    assert!(!is_coloured(project.set("NO_COLOR", "1")));
}

#[test]
fn every_command_has_an_example_in_its_help_and_its_manual_page() {
    let project = TestProject::new();
    project.run("man --out pages").exits(0);
    assert_eq!(
        project.read("pages/ledger.1"),
        project.run("man").exits(0).stdout
    );
    for name in commands(&project) {
        let help = project.run(&format!("{name} --help")).exits(0).stdout;
        let page = project.read(&format!("pages/ledger-{name}.1"));
        for (text, heading) in [(help, "\nExample"), (page, "\n.SH EXAMPLES")] {
            let examples = text
                .split_once(heading)
                .map_or("", |(_, examples)| examples);
            assert!(
                examples.contains(&format!("ledger {name}")),
                "{name} has no example in\n{text}"
            );
        }
    }
    project
        .run("man verfiy")
        .exits(2)
        .says("no command \"verfiy\"");
}

#[test]
fn every_shell_can_complete_every_command() {
    let project = TestProject::new();
    let commands = commands(&project);
    for shell in ["bash", "zsh", "fish", "elvish", "powershell"] {
        let script = project.run(&format!("completions {shell}")).exits(0).stdout;
        assert!(
            commands.iter().all(|name| script.contains(name)) && script.contains("expect-change"),
            "{shell}"
        );
    }
}
