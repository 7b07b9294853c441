//! A run that lacks part of what the command did never looks complete.

use super::project;
use crate::project::TestProject;

fn record_shell(project: &TestProject, line: &str) -> crate::project::Output {
    project.ledger(["record", "--", "sh", "-c", line])
}

#[test]
fn a_python_that_fails_behind_a_pipe_fails_the_gate() {
    let project = project();
    let endings = [
        ("1 / 0", "ended with ZeroDivisionError"),
        ("import sys; sys.exit(3)", "exited with code 3"),
        ("raise SystemExit('no')", "exited with code 1"),
        ("os.kill(os.getpid(), 9)", "was killed"),
    ];
    for (ending, said) in endings {
        project.write("late.py", format!("import eval, os\n{ending}\n"));
        record_shell(&project, "python3 late.py | cat")
            .exits(0)
            .says(said);
        project.run("gate @").exits(1).says("late.py");
    }
}

#[test]
fn a_failure_that_was_dealt_with_is_no_crash() {
    let project = project();
    let caught = "import eval, os, sys, subprocess\ntry: sys.exit(2)\nexcept SystemExit as error: assert error.code == 2\n\
        subprocess.run([sys.executable, 'candidate.py'], capture_output=True)\nos._exit(0)";
    project
        .write("caught.py", caught)
        .write("candidate.py", "assert False");
    project.write(
        "flaky.py",
        "import os\nif not os.path.exists('tried'):\n    os.mkdir('tried'); 1 / 0\nimport eval",
    );
    for line in [
        "python3 -c 'import missing'; python3 caught.py | cat",
        "python3 flaky.py || python3 flaky.py",
    ] {
        record_shell(&project, line).exits(0);
        project.run("gate @").exits(0);
    }
}

#[test]
fn an_engine_that_the_hook_cannot_see_is_inconclusive_unless_the_script_gives_its_values() {
    let project = project();
    project
        .write("mlx_lm/__init__.py", "")
        .write("other.py", "import mlx_lm")
        .write("own.py", "import mlx_lm, eval");
    project
        .run("record -- python3 other.py")
        .exits(0)
        .says("mlx_lm");
    assert_eq!(project.json("verify @ @", 3)["verdict"], "inconclusive");
    project.run("record -- python3 own.py").exits(0);
    project.run("verify @ @").exits(0);
}

#[test]
fn one_python_that_skips_the_hook_is_said_though_another_reported() {
    let project = project();
    project.write("run.sh", "python3 -c pass\nPYTHONPATH=. python3 eval.py\n");
    project
        .run("record -- sh run.sh")
        .exits(0)
        .says("hook did not run in every Python");
}

#[test]
fn git_clean_loses_no_row_and_a_removed_scratch_folder_is_said() {
    let project = project();
    record_shell(&project, "python3 eval.py; git clean -fdxq")
        .exits(0)
        .says("160 logprobs");
    project.run("gate @").exits(0);
    record_shell(
        &project,
        r#"python3 eval.py; rm -r "$(dirname "$LEDGER_READOUTS")""#,
    )
    .exits(0)
    .says("was removed while the command ran");
    project.run("verify @ @").exits(3);
}

#[cfg(target_os = "linux")]
#[test]
fn a_child_that_outlives_the_command_is_waited_for_briefly_and_then_named() {
    let project = project();
    let late = r#"echo '{"id":"late","logprobs":[-1]}' >> "$LEDGER_READOUTS""#;
    record_shell(&project, &format!("python3 eval.py; (sleep 0.2; {late}) &"))
        .exits(0)
        .says("161 logprobs");
    project.run("gate @").exits(0);

    let waits = "(while test -e hold; do sleep 0.1; done) > /dev/null 2>&1 &";
    project.write("hold", "");
    let output = record_shell(&project, &format!("python3 eval.py; {waits}"));
    std::fs::remove_file(project.path("hold")).unwrap();
    output.exits(0).says("outlived the command");
    project.run("gate @").exits(3);
}
