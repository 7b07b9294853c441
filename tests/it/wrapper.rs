//! The command under `record` behaves as it would with no wrapper, and leaves a record however it ends.

use std::io::{Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::{Value, json};

use crate::project::{LEDGER, Output, TestProject, wait_until};

/// Writes down each signal, and ends when the file `stop` appears.
const LISTENER: &str = r#"
import os, signal, time
def note(number, _):
    with open("signals", "a") as file:
        file.write(signal.Signals(number).name + "\n")
for name in "HUP INT QUIT TERM USR1 USR2 ALRM".split():
    signal.signal(getattr(signal, "SIG" + name), note)
open("ready", "w").close()
while not os.path.exists("stop"):
    time.sleep(0.005)
"#;

/// `program`, with the signals restored that `nohup` and a shell's `&` leave ignored in these tests' own process.
fn with_default_signals(project: &TestProject, program: &str) -> Command {
    let restore = "import os, signal, sys\n\
        for name in ('HUP', 'INT', 'QUIT', 'PIPE', 'XFSZ'): signal.signal(getattr(signal, 'SIG' + name), signal.SIG_DFL)\n\
        os.execvp(sys.argv[1], sys.argv[1:])";
    let mut command = project.command("python3");
    command.args(["-c", restore, program]);
    command
}

/// Starts `ledger record` as a job of its own, and waits for the command to make the file `ready`.
fn start(project: &TestProject, arguments: &[&str]) -> Child {
    let mut command = with_default_signals(project, LEDGER);
    let job = command
        .arg("record")
        .args(arguments)
        .process_group(0)
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until("the command is ready", || project.path("ready").exists());
    job
}

fn outcome(project: &TestProject) -> Value {
    project.json("show @", 0)["outcome"].take()
}

#[test]
fn the_command_keeps_its_streams_and_exit_code() {
    let project = TestProject::new();
    let mut command = project.command(LEDGER);
    command.args(["record", "--", "sh", "-c", "cat; echo aside >&2; exit 7"]);
    let mut job = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    job.stdin.take().unwrap().write_all(b"in\0put").unwrap();
    let output = Output::from(job.wait_with_output().unwrap()).exits(7);
    assert_eq!(output.stdout, "in\0put");
    assert!(
        output.stderr.starts_with("aside\nledger: recorded sh as "),
        "{}",
        output.stderr
    );
    assert_eq!(
        outcome(&project),
        json!({"status": "failed", "exit_code": 7, "detail": "it exited with code 7"})
    );
}

#[test]
fn a_command_that_cannot_start_or_is_killed_exits_as_in_a_shell() {
    let project = TestProject::new();
    project.write("plain.txt", "");
    for (command, code, status) in [
        (vec!["no-such-program"], 127, "failed"),
        (vec!["./plain.txt"], 126, "failed"),
        (vec!["sh", "-c", "kill -9 $$"], 137, "killed"),
        (vec!["sh", "-c", "kill -TERM $$"], 143, "cancelled"),
    ] {
        project
            .ledger(["record", "--"].into_iter().chain(command))
            .exits(code);
        assert_eq!(outcome(&project)["status"], status);
        project.run("gate @").exits(1);
    }
    project.run("record --no-such-flag -- true").exits(125);
}

#[test]
fn each_signal_arrives_once_whether_sent_to_ledger_or_to_the_job() {
    let project = TestProject::new();
    project.write("listen.py", LISTENER).write("signals", "");
    let mut job = start(&project, &["--", "python3", "listen.py"]);
    let pid = Pid::from_child(&job);
    let mut expected = String::new();
    let mut send = |signal, name: &str, to_job: bool| {
        if to_job {
            kill_process_group(pid, signal)
        } else {
            kill_process(pid, signal)
        }
        .unwrap();
        expected += &format!("SIG{name}\n");
        wait_until(name, || project.read("signals").len() >= expected.len());
        assert_eq!(project.read("signals"), expected);
    };
    for (signal, name) in [
        (Signal::USR1, "USR1"),
        (Signal::HUP, "HUP"),
        (Signal::INT, "INT"),
        (Signal::TERM, "TERM"),
    ] {
        send(signal, name, false);
        // A marker, which takes the same path: a second copy would show by the time that it has arrived.
        send(Signal::ALARM, "ALRM", false);
        send(signal, name, true);
        send(Signal::ALARM, "ALRM", false);
    }
    project.write("stop", "");
    assert_eq!(job.wait().unwrap().code(), Some(0));
    assert_eq!(project.read("signals"), expected);
    assert_eq!(outcome(&project)["status"], "cancelled");
}

#[test]
fn a_signal_that_the_caller_ignores_stays_ignored() {
    let project = TestProject::new();
    let script = "trap '' HUP; exec \"$0\" record -- sh -c 'kill -HUP $$; echo alive'";
    assert_eq!(
        Output::of(project.command("sh").args(["-c", script, LEDGER]))
            .exits(0)
            .stdout,
        "alive\n"
    );
}

#[test]
fn the_command_has_the_terminal_and_ctrl_c_ends_both() {
    let project = TestProject::new();
    let inner = "test -t 0 && test -t 1 && read line && echo \"got $line\" && exec sleep 100";
    project.write(
        "terminal.py",
        r#"
import os, pty, sys
pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[1], [sys.argv[1], "record", "--", "sh", "-c", sys.argv[2]])
os.write(terminal, b"word\n")
seen = b""
while b"got word" not in seen:
    seen += os.read(terminal, 1024)
os.write(terminal, b"\x03")
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"#,
    );
    let output =
        Output::of(with_default_signals(&project, "python3").args(["terminal.py", LEDGER, inner]))
            .exits(0);
    assert_eq!(
        output.stdout, "-2\n",
        "ledger must die of SIGINT, so that a shell's loop stops"
    );
    assert_eq!(outcome(&project)["detail"], "it was stopped by SIGINT");
}

#[test]
fn killing_ledger_ends_the_command_and_the_next_command_saves_its_rows() {
    let project = TestProject::new();
    let script = r#"echo '{"id":"a","logprobs":[-1.5]}' >> "$LEDGER_READOUTS"; test -e slow || exit 0; touch ready; exec sleep 100"#;
    project
        .ledger(["record", "--out", "a.json", "--", "sh", "-c", script])
        .exits(0);
    project.run("gate a.json").exits(0);

    project.write("slow", "");
    let mut command = project.command(LEDGER);
    command.args(["record", "--out", "a.json", "--", "sh", "-c", script]);
    let mut job = command.stdout(Stdio::piped()).spawn().unwrap();
    wait_until("the command is ready", || project.path("ready").exists());
    assert_eq!(
        project.json("log", 0)["runs"].as_array().unwrap().len(),
        1,
        "a live run is left alone"
    );
    job.kill().unwrap();
    // The pipe closes only when the command has gone too.
    job.stdout
        .take()
        .unwrap()
        .read_to_end(&mut Vec::new())
        .unwrap();
    assert_eq!(job.wait().unwrap().signal(), Some(9));

    project.run("gate a.json").exits(1).says("never finished");
    let shown = project.json("show @", 0);
    assert_eq!(
        (&shown["outcome"]["status"], &shown["summary"]["logprobs"]),
        (&json!("killed"), &json!(1))
    );
    assert_eq!(project.json("check", 0)["runs"], 2);
}

#[cfg(target_os = "linux")]
#[test]
fn a_stop_also_reaches_what_a_shell_script_started() {
    let project = TestProject::new();
    let script = "import signal, time\nsignal.signal(15, lambda *_: exit(open('stopped', 'w').close()))\n\
        open('ready', 'w').close(); time.sleep(100)";
    project
        .write("wait.py", script)
        .write("run.sh", "python3 wait.py\ntrue\n");
    let mut job = start(&project, &["--", "sh", "run.sh"]);
    kill_process(Pid::from_child(&job), Signal::TERM).unwrap();
    assert_eq!(job.wait().unwrap().code(), Some(143));
    wait_until("the script has stopped", || {
        project.path("stopped").exists()
    });
}

#[test]
fn with_no_room_for_any_file_ledger_alone_fails() {
    let project = crate::record::project();
    let mut command = with_default_signals(&project, "sh");
    command.args([
        "-c",
        "ulimit -f 0; exec \"$0\" record -- true 2> ../log",
        LEDGER,
    ]);
    Output::of(&mut command).exits(125);
}

#[test]
fn a_run_that_could_not_be_saved_is_saved_later_once_with_its_true_outcome() {
    for keeps_copy in [true, false] {
        let project = crate::record::project();
        let script = "python3 eval.py; rm -rf runs; echo in the way > runs";
        project
            .ledger(["record", "--out", "a.json", "--", "sh", "-c", script])
            .exits(125);
        std::fs::remove_file(project.path("runs")).unwrap();
        if keeps_copy {
            project.run("log").exits(0);
            project.run("import a.json").exits(0);
        } else {
            std::fs::remove_file(project.path("a.json")).unwrap();
        }
        assert_eq!(project.json("log", 0)["runs"].as_array().unwrap().len(), 1);
        assert_eq!(outcome(&project)["status"], "succeeded");
        project.run("gate @").exits(0);
    }
}
