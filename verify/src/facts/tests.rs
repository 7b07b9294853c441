use ledger_schemas::{Class, PRODUCER_LOCK, PRODUCER_RECORD, Run};
use serde_json::{Value, json};

use super::*;

/// A run of `producer` with these facts. A value that starts with `?` is the reason why its fact is unknown.
fn run(producer: &str, facts: Value) -> Run {
    let mut run = Run::default();
    run.manifest.producer = producer.to_owned();
    run.manifest.imported = producer != PRODUCER_RECORD;
    for (path, value) in facts.as_object().unwrap() {
        match value.as_str().and_then(|text| text.strip_prefix('?')) {
            Some(reason) => run.manifest.facts.set_unknown(path, reason),
            None => run.manifest.facts.set(path, value.clone()),
        }
    }
    run
}

fn ours(facts: Value) -> Run {
    run(PRODUCER_RECORD, facts)
}

/// Each change as `path:class`, then each unknown fact as `path?`.
fn outline(a: &Run, b: &Run) -> String {
    let found = compare_facts(a, b, &Classes::default());
    let changes = found
        .changes
        .iter()
        .map(|change| format!("{}:{}", change.path, change.class.name()));
    changes
        .chain(found.unknown.iter().map(|fact| format!("{}?", fact.path)))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn the_likeliest_cause_comes_first_and_noise_is_hidden() {
    let paths = "packages.tqdm result.acc packages.numpy gpu.driver packages.vllm settings.command settings.dtype \
        code.files.a.py model.revision host.name measurement.wall_s models.2.path conda.mkl server.gpu.names";
    let all = |value: u32| ours(paths.split(' ').map(|path| (path, value)).collect());
    let expected = "model.revision:model code.files.a.py:code settings.dtype:settings settings.command:settings \
        packages.vllm:environment gpu.driver:environment server.gpu.names:environment conda.mkl:environment \
        packages.numpy:environment result.acc:result packages.tqdm:minor";
    assert_eq!(outline(&all(1), &all(2)), expected);
    assert_eq!(
        compare_facts(&all(1), &all(2), &Classes::default()).measurements[0].ratio,
        Some(2.0)
    );
    assert_eq!(outline(&all(1), &all(1)), "");
}

#[test]
fn unknown_is_neither_equal_nor_changed() {
    let (hung, seen) = (
        ours(json!({"gpu": "?hung"})),
        ours(json!({"gpu.driver": "550"})),
    );
    assert_eq!(outline(&hung, &hung), "gpu?");
    assert_eq!(outline(&hung, &seen), "gpu? gpu.driver?");
    assert_eq!(compare_facts(&hung, &hung, &Classes::default()).shared, 0);
}

#[test]
fn a_one_sided_fact_is_a_change_only_within_one_producer() {
    let harness = |layout: &[&str], adapter: Option<&str>| {
        let mut run = run(
            "harness",
            json!({"file.layout": layout, "settings.limit": null}),
        );
        adapter
            .into_iter()
            .for_each(|id| run.manifest.facts.set("model.adapter.id", id));
        run
    };
    let plain = harness(&["model", "env"], None);
    assert_eq!(
        outline(&plain, &harness(&["model", "env", "adapter"], Some("x"))),
        "model.adapter.id:model"
    );
    assert_eq!(
        outline(&plain, &harness(&["model", "args", "adapter"], Some("x"))),
        "model.adapter.id?"
    );
    assert_eq!(
        outline(&plain, &ours(json!({"model.adapter.id": "x"}))),
        "model.adapter.id?"
    );
    assert_eq!(
        outline(&plain, &ours(json!({"settings.limit": 5}))),
        "settings.limit:settings"
    );
}

#[test]
fn two_producers_may_spell_one_value_in_two_ways() {
    let cases = [
        ("settings.batch_size", json!(8), json!("8"), ""),
        ("settings.sampling.top_p", json!(1), json!(1.0), ""),
        ("git.commit", json!("0123abc"), json!("0123abcdef"), ""),
        ("gpu.names", json!(["NVIDIA L4"]), json!(["L4"]), ""),
        (
            "gpu.names",
            json!(["NVIDIA L4"]),
            json!(["NVIDIA L40S"]),
            "gpu.names:environment",
        ),
        (
            "gpu.names",
            json!(["NVIDIA H100"]),
            json!(["NVIDIA H100 80GB HBM3"]),
            "gpu.names?",
        ),
        (
            "gpu.names",
            json!(["NVIDIA RTX 40..."]),
            json!(["NVIDIA RTX 4000"]),
            "gpu.names?",
        ),
        (
            "packages.torch",
            json!("2.1.0"),
            json!("2.1.0+cu121"),
            "packages.torch?",
        ),
        (
            "packages.torch",
            json!("2.1.0+cu118"),
            json!("2.1.0+cu121"),
            "packages.torch:environment",
        ),
        (
            "packages.vllm",
            json!("0.6.3"),
            json!("0.6.3.post1"),
            "packages.vllm:environment",
        ),
        (
            "python.version",
            json!("3.1"),
            json!("3.12.1"),
            "python.version:environment",
        ),
    ];
    for (path, a, b, expected) in cases {
        assert_eq!(
            outline(&run("x", json!({path: a})), &run("y", json!({path: b}))),
            expected,
            "{a} {b}"
        );
    }
    let torch = |version: &str| ours(json!({"packages.torch": version}));
    assert_eq!(
        outline(&torch("2.1.0"), &torch("2.1.0+cpu")),
        "packages.torch:environment"
    );
}

#[test]
fn a_commit_is_minor_only_where_digests_show_what_ran() {
    let at = |producer: &str, commit: &str| {
        run(
            producer,
            json!({"git.commit": commit, "code.runner_sha256": "ab"}),
        )
    };
    assert_eq!(
        outline(&at(PRODUCER_RECORD, "a"), &at(PRODUCER_RECORD, "b")),
        "git.commit:minor"
    );
    assert_eq!(
        outline(&at("harness", "a"), &at("harness", "b")),
        "git.commit:code"
    );
}

#[test]
fn a_changed_text_has_a_diff() {
    let with = |text: &str| {
        let mut run = ours(json!({"code.files.eval.py": format!("{:064}", text.len())}));
        run.texts.insert("code.files.eval.py".into(), text.into());
        run
    };
    let (a, mut b) = (with("x = 1\ny = 2\n"), with("x = 1\ny = 30\n"));
    let diff = |b: &Run| {
        compare_facts(&a, b, &Classes::default())
            .changes
            .remove(0)
            .diff
    };
    assert_eq!(
        diff(&b).unwrap(),
        "--- a/eval.py\n+++ b/eval.py\n@@ -1,2 +1,2 @@\n x = 1\n-y = 2\n+y = 30\n"
    );
    b.texts.clear();
    assert_eq!(diff(&b), None);
}

#[test]
fn a_stage_is_compared_with_the_value_that_the_other_runs_stages_share() {
    let shared = run("x", json!({"gpu.driver": "550"}));
    let split = run(
        "x",
        json!({"stages.one.gpu.driver": "550", "stages.two.gpu.driver": "570"}),
    );
    assert_eq!(
        outline(&shared, &split),
        "stages.two.gpu.driver:environment"
    );
    assert_eq!(side(&split).summary.driver.as_deref(), Some("550"));
}

#[test]
fn any_package_that_is_off_its_lock_is_material() {
    let lock = run(
        PRODUCER_LOCK,
        json!({"packages.tqdm": "1", "packages.six": ["1", "2"], "packages.pywin32": "3"}),
    );
    let installed = |tqdm: &str| {
        ours(
            json!({"packages.tqdm": tqdm, "packages.six": "2", "packages.pip": "9", "model.id": "m"}),
        )
    };
    assert_eq!(
        outline(&lock, &installed("1")),
        "packages.pip:minor packages.pywin32?"
    );
    assert_eq!(
        outline(&installed("2"), &lock),
        "packages.tqdm:environment packages.pip:minor packages.pywin32?"
    );
}

#[test]
fn a_project_can_class_a_field_and_the_longest_pattern_wins() {
    let own = [
        ("extra", Class::Incidental),
        ("settings.extra.bound*", Class::Input),
        ("packages.tq*", Class::Environment),
    ];
    let classes = Classes::new(
        &own.map(|(pattern, class)| (pattern.to_owned(), class))
            .into(),
    );
    let paths = [
        "settings.extra.n",
        "stages.a.result.extra.n",
        "settings.extra.boundary",
        "settings.extras",
        "packages.tqdm",
    ];
    let expected = [
        Class::Incidental,
        Class::Incidental,
        Class::Input,
        Class::Settings,
        Class::Environment,
    ];
    assert_eq!(paths.map(|path| classes.of(path)), expected);
}

#[test]
fn a_ratio_that_invites_a_wrong_conclusion_has_a_warning() {
    let at = |vllm: &str, speed: f64| {
        run(
            "x",
            json!({"packages.vllm": vllm, "measurement.tok_s": speed}),
        )
    };
    let ids = |b: Run| {
        compare_facts(&at("1", 50.0), &b, &Classes::default())
            .findings
            .into_iter()
            .map(|f| f.id)
            .collect::<String>()
    };
    assert_eq!(
        [ids(at("2", 90.0)), ids(at("1", 20.0)), ids(at("1", 52.0))],
        ["stack-changed", "unexplained-speed", ""]
    );
}
