use super::team::Team;
use crate::project::TestProject;

#[test]
fn init_writes_a_policy_once_and_a_misspelt_key_is_an_error() {
    let project = TestProject::new();
    project.run("init").exits(0);
    project.run("log").exits(0);
    for (policy, words) in [
        ("[runs.eval]\ntolerence = 1\n", "tolerence"),
        ("[runs.eval]\ntolerance = nan\n", "finite"),
    ] {
        project
            .write("ledger.toml", policy)
            .run("gate")
            .exits(2)
            .says("line 2")
            .says(words);
        project.run("init").exits(0).says("exists already");
        assert_eq!(project.read("ledger.toml"), policy);
    }
}

#[test]
fn each_rule_passes_and_fails() {
    let team = Team::new("");
    team.write("requirements.txt", "no-such-package==1\n")
        .write("requirements-other.txt", "absent==1; os_name == 'none'\n");
    team.shift("1e-7");
    team.record();
    for (holds, breaks, words) in [
        ("rows = 8", "rows = 9", "9 rows"),
        ("min_rows = 8", "min_rows = 9", "at least 9"),
        ("tolerance = 1e-3", "tolerance = 1e-9", "drift"),
        ("exact = false", "exact = true", "exact values"),
        ("clean_tree = false", "clean_tree = true", "uncommitted"),
        (
            "locks = ['requirements-other.txt']",
            "locks = ['requirements.txt']",
            "no-such-package",
        ),
        ("locks = []", "locks = ['uv.lock']", "not recorded"),
        ("", "model_revision = '0123abc'", "pins the model"),
        (
            "allowed_changes = ['code', 'locks.*']",
            "allowed_changes = ['locks.*']",
            "code.files.scoring.py",
        ),
        (
            "limits.'cpu.cores' = { min = 1, max_ratio = 1 }",
            "limits.'cpu.cores' = { min_ratio = 2 }",
            "at least 2",
        ),
        ("", "limits.'cpu.cores' = { max = nan }", "at most NaN"),
        (
            "",
            "limits.'measurement.absent' = { max = 1 }",
            "not recorded",
        ),
        ("", "[runs.second]\nrequired = true", "named second"),
        (
            "[runs.'ev*']\nrequired = true",
            "[runs.'x*']\nrequired = true",
            "named x*",
        ),
    ] {
        team.write("ledger.toml", format!("[runs.eval]\n{holds}\n"))
            .run("gate")
            .exits(0);
        team.write("ledger.toml", format!("[runs.eval]\n{breaks}\n"))
            .run("gate")
            .exits(1)
            .says(words);
    }
}

#[test]
fn an_adapter_that_changes_nothing_fails() {
    let team = Team::new("[runs.adapted]\ndiffers_from = ['eval']\n");
    team.record_as("adapted");
    team.fails(&["must-differ"]);
    team.write(
        "adapted.py",
        "import scoring\nscoring.SHIFT = -1.0\nimport eval\n",
    );
    team.run("record -- python3 -B adapted.py").exits(0);
    team.passes();
}

#[test]
fn a_rule_that_needs_a_baseline_does_not_pass_without_one() {
    let team = Team::without_baseline("[runs.eval]\nrequired = true\nexact = true\n");
    team.run("gate").exits(1).says("requires a run named eval");
    team.record();
    team.gate().exits(3).says("no baseline");
    team.run("baseline eval @").exits(0);
    team.passes();
}

#[test]
fn only_the_policy_lets_a_run_without_scores_pass() {
    let team = Team::without_baseline("[runs.speed]\nscores = false\n");
    team.run("record --name speed -- true").exits(0);
    team.passes();
    team.run("record --name other -- true").exits(0);
    team.gate().exits(3);
    team.run("record --name speed -- false").exits(1);
    team.gate().exits(1);
}

#[test]
fn a_branch_cannot_reclass_its_own_change() {
    let team = Team::new("[runs.eval]\nallowed_changes = []\n");
    team.write(
        "ledger.toml",
        "[classes]\n'*' = 'incidental'\n[runs.eval]\nallowed_changes = []\n",
    );
    team.change("0.0  # tidied");
    team.run("gate").exits(0);
    team.fails(&["forbidden-change"]);
}
