//! Against a small stand-in for SGLang, whose real engine needs a GPU.

use ledger_schemas::{Meaning, Origin};
use serde_json::json;

use super::{Project, with_project};
use crate::hook::Unseen;

fn with_sglang(script: &str, test: impl Fn(&mut Project)) {
    let files = [
        ("main.py", script),
        ("weights/config.json", ""),
        (
            "sglang/__init__.py",
            "__version__ = '1.0'\nfrom .srt.entrypoints.engine import Engine",
        ),
        (
            "sglang/srt/entrypoints/engine.py",
            include_str!("mock_sglang.py"),
        ),
    ];
    with_project(&files, test);
}

const ENGINE: &str =
    "import sglang\nengine = sglang.Engine(model_path='weights', api_key='secret', page_size=16)\n";

#[test]
fn each_sample_is_captured_with_its_prompt_and_meaning() {
    let script = format!(
        "{ENGINE}engine.generate(['ab', 'cd'], {{'n': 2, 'temperature': 0.7, 'max_new_tokens': 2}}, return_logprob=True)\n\
         engine.generate('xyz', {{'temperature': 0}}, return_logprob=True, logprob_start_len=0)"
    );
    with_sglang(&script, |project| {
        let collected = project.run("$PYTHON main.py").collected;
        let [_, second, third, _, scored, greedy] = &collected.spare_sequences[..] else {
            panic!("{:?}", collected.spare_sequences)
        };
        assert_eq!(
            (&second.prompt_token_ids, &second.token_ids, second.sample),
            (&Some(vec![97, 98]), &Some(vec![98, 101]), 1)
        );
        assert_eq!(third.prompt_token_ids, Some(vec![99, 100]));
        assert_eq!(
            (second.meaning, greedy.meaning),
            (Some(Meaning::Processed), Some(Meaning::Raw))
        );
        assert_eq!(
            (scored.origin, &scored.prompt_token_ids, &scored.token_ids),
            (
                Some(Origin::Forced),
                &Some(vec![120]),
                &Some(vec![121, 122])
            )
        );

        let facts = &collected.observations.facts;
        assert_eq!(
            facts.under("settings.engine").collect::<Vec<_>>(),
            [("page_size", &json!(16))]
        );
        assert_eq!(facts.text("settings.kv_cache_dtype"), Some("bfloat16"));
        assert_eq!(facts.value("settings.sampling.max_tokens"), Some(&json!(2)));
        assert_eq!(collected.unseen, []);
    });
}

#[test]
fn what_the_hook_asks_for_is_hidden_from_the_script() {
    with_sglang(
        &format!("{ENGINE}print(engine.generate('a', {{}}))"),
        |project| {
            project.settings.logprobs = Some(2);
            let ran = project.run("$PYTHON main.py");
            assert_eq!(
                ran.output,
                project.command("$PYTHON main.py").output().unwrap()
            );
            assert_eq!(
                ran.collected.spare_sequences[0]
                    .top_logprobs
                    .as_ref()
                    .unwrap()
                    .at(1)
                    .len(),
                2
            );
        },
    );
}

#[test]
fn any_other_use_of_it_is_reported_as_unseen() {
    with_sglang("import sglang", |project| {
        assert_eq!(
            project.run("$PYTHON main.py").collected.unseen,
            [Unseen::Engine("sglang".into())]
        );
    });
}
