//! `merge` joins the shards of one run, and nothing else.

use serde_json::json;

use crate::project::{LEDGER, Output, TestProject};

/// Scores the rows whose number is its rank, modulo the number of ranks.
const SHARE: &str = r#"
for row in 0 1 2 3 4 5; do
  if [ $((row % ${WORLD_SIZE:-1})) = "${RANK:-0}" ] || [ "$row" = "${EXTRA:-}" ]; then
    echo "{\"id\":\"q$row\",\"logprobs\":[-1.$row]}" >> "$LEDGER_READOUTS"
  fi
done
exit "${CODE:-0}"
"#;

fn shard(project: &TestProject, rank: u32, variables: &[(&str, &str)]) -> Output {
    let mut record = project.command(LEDGER);
    record
        .env("RANK", rank.to_string())
        .env("WORLD_SIZE", "3")
        .env("SLURM_JOB_ID", "7");
    record
        .env("SLURMD_NODENAME", format!("n{rank}"))
        .envs(variables.iter().copied());
    Output::of(record.args([
        "record",
        "--out",
        "part-{shard}.json",
        "--",
        "sh",
        "shard.sh",
    ]))
}

fn three_shards() -> TestProject {
    let project = TestProject::new();
    project.write("shard.sh", SHARE);
    (0..3).for_each(|rank| drop(shard(&project, rank, &[]).exits(0)));
    project
}

const MERGE: &str = "merge part-2.json part-0.json part-1.json --out whole.json";

#[test]
fn merged_shards_have_the_digest_of_the_whole() {
    let project = three_shards();
    assert_eq!(
        project.json("show part-1.json", 0)["facts"]["job.rank"],
        "1"
    );
    project.run(MERGE).exits(0);
    project.run("merge shard").exits(0).says("merged 3 shards");
    project
        .run("record --out single.json -- sh shard.sh")
        .exits(0);
    let readouts = |run: &str| project.json(&format!("show {run}"), 0)["readouts"].take();
    assert_eq!(readouts("whole.json"), readouts("single.json"));
    assert_eq!(readouts("@~1"), readouts("single.json"));
    let report = project.json("verify single.json whole.json --exact", 0);
    assert_eq!(report["changes"], json!([]));
}

#[test]
fn gaps_overlaps_failures_and_other_code_are_refused() {
    let project = three_shards();
    project
        .run("merge part-0.json part-2.json")
        .exits(1)
        .says("missing: 1");
    project
        .run("merge part-0.json part-1.json part-1.json part-2.json")
        .exits(1)
        .says("both shard 1");
    shard(&project, 1, &[("EXTRA", "0")]).exits(0);
    project
        .run(MERGE)
        .exits(1)
        .says("both hold the sequence q0");
    shard(&project, 1, &[("CODE", "3")]).exits(3);
    project
        .run(MERGE)
        .exits(1)
        .says("part-1.json is not complete");
    project.write("shard.sh", format!("# edited{SHARE}"));
    shard(&project, 1, &[]).exits(0);
    project.run(MERGE).exits(1).says("code.files.shard.sh");
    assert!(!project.path("whole.json").exists());
}

#[test]
fn a_node_that_differs_is_named_and_its_fact_is_unknown() {
    let project = three_shards();
    shard(&project, 0, &[("MKL_CBWR", "AVX2")]).exits(0);
    project
        .run(MERGE)
        .exits(0)
        .says("node n0 (part-0.json) differs")
        .says("env.MKL_CBWR is AVX2");
    assert!(project.json("show whole.json", 0)["unknown"]["env.MKL_CBWR"].is_string());
}
