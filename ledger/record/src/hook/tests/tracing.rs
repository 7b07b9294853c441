use super::with_project;

#[test]
fn code_is_kept_as_it_ran_and_files_are_sorted_into_inputs_and_outputs() {
    let script = r#"
import json, os, pathlib, tempfile, threading, pkg.helper
pathlib.Path("pkg/helper.py").write_text("edited = True")
thread = threading.Thread(target=lambda: open("data/in.txt").close())
thread.start(); thread.join()
os.chdir("data")
open("updated.txt").close(); open("updated.txt", "a").close()
open("out.tmp", "w").close(); os.replace("out.tmp", "out.txt"); open("out.txt").close()
tempfile.NamedTemporaryFile(dir=".").close()
open("../.cache/entry").close()
"#;
    let files = [
        ("main.py", script),
        ("pkg/helper.py", "edited = False"),
        ("unused.py", ""),
        ("data/in.txt", ""),
        ("data/updated.txt", ""),
        (".cache/entry", ""),
    ];
    with_project(&files, |project| {
        let trace = project.run("$PYTHON -m main").collected.trace;
        assert_eq!(
            project.relative(trace.code.iter().map(|file| &file.path)),
            ["main.py", "pkg/helper.py"]
        );
        assert_eq!(trace.code[1].content, b"edited = False");
        assert_eq!(
            project.relative(&trace.read),
            ["data/in.txt", "data/updated.txt"]
        );
        assert_eq!(
            project.relative(&trace.written),
            ["data/out.txt", "data/updated.txt", "pkg/helper.py"]
        );
    });
}

#[test]
fn a_module_that_runs_from_its_bytecode_is_still_seen() {
    with_project(
        &[("main.py", "import helper"), ("helper.py", "")],
        |project| {
            let (first, second) = (
                project.run("$PYTHON main.py"),
                project.run("$PYTHON main.py"),
            );
            assert!(project.settings.root.join("__pycache__").exists());
            assert_eq!(first.collected.trace.code.len(), 2);
            assert_eq!(first.collected.trace, second.collected.trace);
        },
    );
}

#[test]
fn an_environment_inside_the_project_is_not_first_party() {
    let files = [("main.py", "import installed, vendoring")];
    with_project(&files, |project| {
        let setup = r#"$PYTHON -m venv --without-pip env && cd env/lib/*/site-packages && touch installed.py &&
            echo 'import sys; sys.path.append(__file__ + "/_vendor")' > vendoring.py && echo 'import main' > ../../../bin/tool"#;
        assert!(project.command(setup).status().unwrap().success());
        let trace = project
            .run("PYTHONPATH=$PYTHONPATH:. env/bin/python env/bin/tool")
            .collected
            .trace;
        assert_eq!(
            project.relative(trace.code.iter().map(|file| &file.path)),
            ["main.py"]
        );
        assert_eq!((trace.read.len(), trace.written.len()), (0, 0));
        let [python] = &trace.interpreters[..] else {
            panic!("{:?}", trace.interpreters)
        };
        assert_eq!(project.relative([&python.prefix]), ["env"]);
        assert!(
            python
                .search_path
                .iter()
                .any(|entry| entry.ends_with("site-packages"))
        );
        assert!(
            !python
                .search_path
                .iter()
                .any(|entry| entry.ends_with("_vendor") || entry.ends_with("ledger-hook"))
        );
    });
}

#[test]
fn a_script_outside_the_project_and_a_project_behind_a_link_are_seen() {
    let files = [
        ("../tools/main.py", "import beside, inside"),
        ("../tools/beside.py", ""),
        ("inside.py", ""),
    ];
    with_project(&files, |project| {
        let line =
            "ln -s \"$PWD\" ../link; PYTHONPATH=$PYTHONPATH:../link $PYTHON ../tools/main.py";
        let code = project.run(line).collected.trace.code;
        let names: Vec<_> = code
            .iter()
            .map(|file| file.path.file_name().unwrap())
            .collect();
        assert_eq!(names, ["inside.py", "beside.py", "main.py"]);
        assert_eq!(code[0].path, project.settings.root.join("inside.py"));
    });
}

#[test]
fn children_that_end_abruptly_have_reported() {
    let script = r#"
import os, subprocess, sys
os.closerange(3, 1000)
subprocess.run([sys.executable, "-c", "import os, killed; open('made', 'w'); os.kill(os.getpid(), 9)"])
if os.fork() == 0:
    import forked
    open("made").close()
    os._exit(0)
os.wait()
os._exit(0)
"#;
    with_project(
        &[("main.py", script), ("killed.py", ""), ("forked.py", "")],
        |project| {
            let trace = project.run("$PYTHON main.py").collected.trace;
            assert_eq!(
                project.relative(trace.code.iter().map(|file| &file.path)),
                ["forked.py", "killed.py", "main.py"]
            );
            assert_eq!(
                (trace.read.len(), project.relative(&trace.written)),
                (0, vec!["made"])
            );
            assert_eq!(trace.interpreters.len(), 1);
            assert!(
                trace
                    .libraries
                    .iter()
                    .any(|library| library.to_string_lossy().contains("libc"))
            );
        },
    );
}

#[test]
fn what_the_hook_cannot_follow_is_a_warning() {
    let script = "import subprocess, sys; subprocess.run([sys.executable, '-I', '-c', 'pass'])";
    with_project(&[("main.py", script)], |project| {
        assert_eq!(project.run("$PYTHON main.py").notes(), ["python-unwatched"]);
        let edit = "echo 1 > a.py; $PYTHON a.py; echo 2 > a.py; $PYTHON a.py";
        assert_eq!(project.run(edit).notes(), ["code-changed-in-run"]);
    });
}
