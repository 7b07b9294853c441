//! Against a small stand-in for vLLM. `tests/real/test_vllm_offline.py` runs the real one.

use std::fs;

use ledger_schemas::{Origin, Score, ScoreKind, Seed, Sequence};
use serde_json::json;

use super::{Project, Ran, with_project};

const ENGINE: &str = "vllm/v1/engine/llm_engine.py";

/// Runs `test` on a project whose `main.py` makes an `llm` and then runs `script`.
fn with_vllm(script: &str, test: impl Fn(&mut Project)) {
    let main = format!(
        "import sys, types\nfrom vllm import *\n\
         llm = LLM('weights', hf_token='secret', seed=float('inf'), worker_cls=object())\n{script}"
    );
    let files = [
        ("main.py", main.as_str()),
        ("weights/config.json", ""),
        (
            "vllm/__init__.py",
            "__version__ = '9.9'\nfrom .entrypoints.llm import *",
        ),
        ("vllm/entrypoints/llm.py", include_str!("mock_vllm_llm.py")),
        (ENGINE, include_str!("mock_vllm_engine.py")),
    ];
    with_project(&files, test);
}

/// Each sequence's id, sample and tokens, sorted.
fn rows(ran: &Ran) -> Vec<(String, u32, Vec<u32>)> {
    let row = |row: &Sequence| {
        (
            row.id.clone().unwrap(),
            row.sample,
            row.token_ids.clone().unwrap(),
        )
    };
    let mut rows: Vec<_> = ran.collected.sequences.iter().map(row).collect();
    rows.sort();
    rows
}

#[test]
fn requests_are_captured_in_order_with_their_settings() {
    let script =
        "llm.generate(['ab', 'c'], SamplingParams(n=2, seed=2**60, logprobs=2, prompt_logprobs=1))";
    with_vllm(script, |project| {
        let ran = project.run("$PYTHON main.py");
        let [scored, first, second, third, _] = &ran.collected.sequences[..] else {
            panic!("{:?}", rows(&ran))
        };
        assert_eq!(
            (scored.origin, &scored.token_ids),
            (Some(Origin::Forced), &Some(vec![98]))
        );
        let line = json!({
            "id": first.id, "sample": 1, "origin": "generated", "prompt_token_ids": [97, 98], "token_ids": [98, 101],
            "text": "ok", "logprobs": [-1.5, -1.5], "meaning": "raw", "finish_reason": "length",
            "top_logprobs": [[[0, -1.0], [98, -1.5], [1, -2.0]], [[0, -1.0], [101, -1.5], [1, -2.0]]],
            "sampling": {"temperature": 1.0, "seed": Seed(1 << 60)},
        });
        assert_eq!(serde_json::to_value(second).unwrap(), line);
        assert_ne!(third.id, first.id);

        let facts = &ran.collected.observations.facts;
        assert_eq!(facts.text("settings.dtype"), Some("bfloat16"));
        assert_eq!(facts.text("engine.version"), Some("9.9"));
        assert_eq!(
            facts.value("settings.resolved.cache.enable_prefix_caching"),
            Some(&json!(true))
        );
        let given: Vec<_> = facts.under("settings.engine").collect();
        assert_eq!(
            given,
            [
                ("seed", &json!("Infinity")),
                ("worker_cls", &json!("object"))
            ]
        );
        assert_eq!(
            ran.collected.trace.models[0].weights.path,
            Some(project.settings.root.join("weights"))
        );
        assert_eq!(ran.notes(), ["vllm-unrepeatable"]);
    });
}

#[test]
fn teacher_scores_are_named_alternatives_from_the_first_scored_position() {
    let script = "llm.generate(['abcd'], SamplingParams(prompt_logprobs=1, prompt_logprob_start=1, \
        prompt_logprob_token_ids=[[4, 6], [8, -1]]))";
    with_vllm(script, |project| {
        let sequences = project.run("$PYTHON main.py").collected.sequences;
        let [own, targets, _] = &sequences[..] else {
            panic!("{sequences:?}")
        };
        assert_eq!(
            (&own.prompt_token_ids, &own.token_ids),
            (&Some(vec![97, 98]), &Some(vec![99, 100]))
        );
        let line = serde_json::to_value(targets).unwrap();
        assert_eq!(
            line["top_logprobs"],
            json!([[[4, -2.0], [6, -3.0]], [[8, -4.0]]])
        );
        assert_eq!(
            (&line["alternatives"], &line["token_ids"]),
            (&json!("named"), &json!([99, 100]))
        );
    });
}

#[test]
fn samples_that_end_one_by_one_are_all_kept() {
    let script = "engine = llm.llm_engine\nengine.add_request('0', 'a', SamplingParams(n=3))\n\
        while not engine.step()[0].finished: pass";
    with_vllm(script, |project| {
        let ran = project.run("ALONE=1 $PYTHON main.py");
        let last_tokens: Vec<u32> = rows(&ran).iter().map(|(_, _, tokens)| tokens[1]).collect();
        assert_eq!(last_tokens, [100, 101, 102]);
    });
}

#[test]
fn any_setting_off_its_default_is_recorded_unless_it_only_shapes_the_output() {
    with_vllm(
        "llm.generate(['a'], SamplingParams(thinking_token_budget=64, detokenize=False))",
        |project| {
            let collected = project.run("$PYTHON main.py").collected;
            let names: Vec<_> = collected
                .observations
                .facts
                .under("settings.sampling")
                .map(|(name, _)| name)
                .collect();
            assert_eq!(names, ["n", "temperature", "thinking_token_budget"]);
            assert_eq!(
                collected.sequences[0].sampling.as_ref().unwrap().extra["thinking_token_budget"],
                64
            );
        },
    );
}

#[test]
fn ids_survive_another_order_and_another_tokenizer() {
    with_vllm(
        "llm.generate(sys.argv[1:], SamplingParams(n=2))",
        |project| {
            let first = project.run("$PYTHON main.py a b a");
            let other = project.run("BOS=^ $PYTHON main.py b a a");
            assert_eq!(rows(&first), rows(&other));
            assert!(rows(&first).is_sorted_by(|a, b| (&a.0, a.1) < (&b.0, b.1)));
            assert_eq!(
                other.collected.sequences[0].prompt_token_ids,
                Some(vec![94, 98])
            );
            let order = |ran: &Ran| {
                ran.collected
                    .observations
                    .facts
                    .value("settings.request_order")
                    .cloned()
                    .unwrap()
            };
            assert_ne!(order(&first), order(&other));
            assert!(first.notes().contains(&"vllm-no-logprobs"));
        },
    );
}

#[test]
fn logprobs_that_the_script_did_not_ask_for_are_captured_and_hidden_from_it() {
    with_vllm(
        "params = SamplingParams()\nprint(llm.generate(['a'], params), params)",
        |project| {
            project.settings.logprobs = Some(20);
            let ran = project.run("LOGPROB=nan $PYTHON main.py");
            assert_eq!(
                ran.output,
                project.command("$PYTHON main.py").output().unwrap()
            );
            let sequence = &ran.collected.sequences[0];
            assert_eq!(
                sequence.scores().map(Score::kind).collect::<Vec<_>>(),
                [ScoreKind::NaN; 2]
            );
            // The engine allows three.
            assert_eq!(sequence.top_logprobs.as_ref().unwrap().at(0).len(), 3 + 1);
        },
    );
}

#[test]
fn without_capture_there_are_only_facts() {
    with_vllm(
        "llm.generate(['a'], SamplingParams(logprobs=1))",
        |project| {
            project.settings.capture = false;
            let collected = project.run("$PYTHON main.py").collected;
            assert_eq!(collected.sequences, []);
            assert_eq!(
                collected
                    .observations
                    .facts
                    .value("settings.sampling.temperature"),
                Some(&json!(1.0))
            );
        },
    );
}

#[test]
fn an_adapter_makes_a_second_model() {
    let script = "llm.generate(['a'], SamplingParams(), types.SimpleNamespace(lora_path='weights'))\n\
        llm.generate(['a'], SamplingParams())";
    with_vllm(script, |project| {
        let collected = project.run("$PYTHON main.py").collected;
        assert_eq!(
            collected
                .trace
                .models
                .iter()
                .map(|model| model.adapters.len())
                .collect::<Vec<_>>(),
            [1, 0]
        );
        let [tuned, base] = &collected.sequences[..] else {
            panic!()
        };
        assert_eq!(
            base.id,
            Some(format!("model2/{}", tuned.id.as_ref().unwrap()))
        );
        assert_eq!(base.extra["model"], 2);
    });
}

#[test]
fn ranks_are_numbered_alike_whichever_starts_first() {
    with_vllm(
        "llm.generate(['a'], SamplingParams(logprobs=0))",
        |project| {
            let (zero, one) = (
                "RANK=0 LOGPROB=-1 $PYTHON main.py",
                "RANK=1 LOGPROB=-2 $PYTHON main.py",
            );
            let sequences = project.run(&format!("{zero}; {one}")).collected.sequences;
            assert_eq!(sequences.len(), 2);
            assert_eq!(
                project.run(&format!("{one}; {zero}")).collected.sequences,
                sequences
            );
        },
    );
}

#[test]
fn requests_that_finished_before_a_kill_are_kept() {
    with_vllm(
        "llm.generate(['crash', 'a', 'b'], SamplingParams())",
        |project| {
            let ran = project.try_run("$PYTHON main.py");
            assert!(!ran.output.status.success());
            assert_eq!(ran.collected.sequences.len(), 2);
        },
    );
}

#[test]
fn an_unknown_version_is_a_stated_failure_and_the_script_goes_on() {
    let changes = [
        ("vllm_config", "config"),
        ("prompt_token_ids=ids", "ids=ids"),
        ("LLMEngine", "Engine"),
    ];
    for (old, new) in changes {
        with_vllm(
            "print(llm.generate(['a'], SamplingParams())[0].outputs[0].text)",
            |project| {
                for file in
                    [ENGINE, "vllm/entrypoints/llm.py"].map(|file| project.settings.root.join(file))
                {
                    let text = fs::read_to_string(&file).unwrap();
                    fs::write(file, text.replace(old, new)).unwrap();
                }
                let ran = project.try_run("$PYTHON main.py");
                assert_eq!((ran.stdout.as_str(), ran.output.stderr.len()), ("ok\n", 0));
                assert!(
                    ran.collected.capture_failures[0].contains("not captured, because"),
                    "{new}"
                );
            },
        );
    }
}

#[test]
fn the_gpus_that_the_ranks_chose_are_reported() {
    with_vllm("llm.generate(['a'], SamplingParams())", |project| {
        let ran = project.run("for n in 3 2; do CUDA_VISIBLE_DEVICES=$n $PYTHON main.py; done");
        assert_eq!(ran.collected.trace.devices["CUDA_VISIBLE_DEVICES"], "2,3");
    });
}
