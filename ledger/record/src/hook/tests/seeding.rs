use std::collections::BTreeSet;

use ledger_schemas::Mode;

use super::with_project;

const DRAW: &str = "import random; print(random.random())";

#[test]
fn the_command_gets_the_seed_itself_and_may_set_its_own() {
    let script = "import random; print(random.random() == random.Random(7).random()); \
        random.seed(1); import tempfile; print(random.random() == random.Random(1).random())";
    with_project(&[("main.py", script)], |project| {
        let ran = project.run("$PYTHON main.py");
        assert_eq!(ran.stdout, "True\nTrue\n");
        assert_eq!(
            ran.collected
                .observations
                .facts
                .text("settings.set.random.seed"),
            Some("7")
        );
    });
}

#[test]
fn observing_sets_nothing() {
    with_project(&[("main.py", DRAW)], |project| {
        project.settings.mode = Mode::Observe;
        let (first, second) = (
            project.run("$PYTHON main.py"),
            project.run("$PYTHON main.py"),
        );
        assert_ne!(first.stdout, second.stdout);
        assert_eq!(first.collected.observations.facts.seen().count(), 0);
    });
}

#[test]
fn ranks_workers_and_repeats_differ_from_each_other_and_not_between_runs() {
    let workers = r#"
import multiprocessing, random
def draw(): print(random.random(), flush=True)
if __name__ == "__main__":
    for method in ["fork", "fork", "spawn", "spawn", "forkserver", "forkserver"]:
        worker = multiprocessing.get_context(method).Process(target=draw)
        worker.start()
        worker.join()
"#;
    with_project(&[("draw.py", DRAW), ("workers.py", workers)], |project| {
        let line = "$PYTHON draw.py; $PYTHON draw.py; RANK=1 $PYTHON draw.py; $PYTHON workers.py";
        let draws = project.run(line).stdout;
        assert_eq!(draws.lines().collect::<BTreeSet<_>>().len(), 9, "{draws}");
        assert_eq!(project.run(line).stdout, draws);
    });
}

#[test]
fn a_spawned_worker_keeps_the_seed_that_the_script_sets_on_import() {
    let script = r#"
import multiprocessing, random
random.seed(1)
def draw(): print(random.random() == random.Random(1).random())
if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=draw).start()
"#;
    with_project(&[("main.py", script)], |project| {
        assert_eq!(project.run("$PYTHON main.py").stdout, "True\n")
    });
}
