//! Tables and documents as people save and type them.

use ledger_schemas::Level;
use serde_json::json;

use crate::{assert_outlines, fact, note, read, refusal};

#[test]
fn a_table_reads_as_the_clean_one_does() {
    let tables = [
        "id,prompt,logprob\na,x,-1.5\nb,y,-2\n",
        "ID;Prompt;LogProb\na;x;-1,5\nb;y;-2\n",
        "id\tprompt\tlogprob\na\tx\t(1.5)\nb\ty\t−2\n",
        "Report,,\n,,\nid,prompt,logprob\na,x,-1.5\n,,\nb,y,-2\n",
        "Run 3: scores, by prompt\n\nid;prompt;logprob\na;x;-1.5\nb;y;-2\n",
        "Scores: run 3\nmodel,m\nid,prompt,logprob\na,x,-1.5\nb,y,-2\n",
        "Row,,Score\nid,prompt,logprob\na,x,-1.5\nb,y,-2\n",
        "id,prompt,logprob\na,x,-1.5\nb,y,-2\nTotal,,-3.5\nAverage,,-1.75\n",
        "id,prompt,logprob\na,x,-1.5\nid,prompt,logprob\nb,y,-2\nExported by hand\n",
        ",id,prompt,logprob\n0,a,x,-1.5\n1,b,y,-2\n",
        "id,prompt,logprob,\na,x,-1.5,\nb,y,-2,\n",
        "| id | prompt | logprob |\n|---|---|--:|\n| a | x | -1.5 |\n| b | y | -2 |\n",
        "```csv\nid,prompt,logprob\na,x,1.5-\nb,y,-2\n```\n",
        "- {id: a, prompt: x, logprob: -1.5}\n- {id: b, prompt: y, logprob: -2}\n",
        "id: a\nprompt: x\nlogprob: -1.5\n---\nid: b\nprompt: y\nlogprob: -2\n",
        r#"[{"id":"a","prompt":"x","ll":"tensor(-1.5)"},{"id":"b","prompt":"y","ll":"tensor(-2., device='cuda:0')"}]"#,
    ];
    assert_outlines(&tables.map(|table| (table, "a [-1.5]; b [-2.0]")));
    for table in tables {
        assert_eq!(
            read(table).sequences()[1].prompt.as_deref(),
            Some("y"),
            "{table}"
        );
    }
}

#[test]
fn a_table_that_could_be_misread_is_refused_with_its_cause() {
    let cases = [
        (
            "id,logprob,text\na,-1.5,\"Hi\nb,nan,y\n",
            "line 2: a quote opens here and is not closed",
        ),
        (
            "id,logprob,text\n\na,-1.5,\"Hi\nb,nan,\"y\"\n",
            "line 3: a quote opens here and is not closed",
        ),
        (
            "id,logprob\nname,nats\na,-1\nb,-2\n",
            "line 2: the row has words where those below have numbers",
        ),
        (
            "{\"id\":\"b\",\"logprobs\":[NaN],\"logprobs\":[-1]}",
            "the key \"logprobs\" appears twice",
        ),
        (
            "a,-1.5\nb,-2\n",
            "line 1: the first row has numbers where the others have",
        ),
        ("model: m\nseed: 1\nseed: 2\n", "invalid YAML"),
        ("model = \"m\"\nseed = \n", "line 2: invalid TOML"),
    ];
    for (content, expected) in cases {
        let error = refusal(content);
        assert!(error.contains(expected), "{error:?} lacks {expected:?}");
    }
}

#[test]
fn a_total_that_its_rows_do_not_give_is_a_result() {
    let run = read("task,accuracy\na,0.5\nb,0.7\nOverall,0.9\n");
    assert_eq!(fact(&run, "result.Overall.accuracy"), 0.9);
    assert_eq!(fact(&run, "result.accuracy.mean"), 0.6);
}

#[test]
fn a_column_with_no_name_or_a_repeated_one_is_kept() {
    let run = read(",base,,tuned,\nitem,acc,len,acc,len\na,1,7,0,9\nb,1,8,0,9\n");
    assert_eq!(
        (
            fact(&run, "result.base.acc.mean"),
            fact(&run, "result.tuned.acc.mean")
        ),
        (json!(1.0), json!(0.0))
    );
    let run = read("id,logprob,\na,-1,0.5\nb,-2,nan\n");
    assert_eq!(
        note(&run, "non-finite"),
        Some((Level::Failure, "column 3 is NaN in b"))
    );
    let run = read("question,4,6\nx,0.1,0.2\ny,0.3,0.4\n");
    assert_eq!(run.texts["result.6"], "x: 0.2\ny: 0.4\n");
}

#[test]
fn yaml_that_holds_only_scores_is_read_in_all_its_documents() {
    let run = read("tiny:\n  sums: 71.25\n  quiz_accuracy: 88.5\n---\nseed: 4\n");
    assert_eq!(
        (fact(&run, "result.tiny.sums"), fact(&run, "settings.seed")),
        (json!(71.25), json!(4))
    );
}

#[test]
fn the_log_of_llama_perplexity_is_read() {
    let start = "build: 1 (abc)\nperplexity: calculating perplexity over 2 chunks, n_ctx=512, batch_size=64\n";
    let run = read(format!(
        "{start}[1]4.5,[2]5.25,\nFinal estimate: PPL = 5.25 +/- 0.125\n"
    ));
    assert_eq!(
        (
            fact(&run, "result.perplexity"),
            fact(&run, "settings.batch_size")
        ),
        (json!(5.25), json!(64))
    );
    assert_eq!(
        note(&read(format!("{start}[1]4.5,[2]-nan,\n")), "non-finite")
            .unwrap()
            .0,
        Level::Failure
    );
}

#[test]
fn samples_of_one_question_share_its_id() {
    let rows = |row: &dyn Fn(u32, u32) -> String| {
        (0..16)
            .map(|at| row(at / 2, at % 2) + "\n")
            .collect::<String>()
    };
    let files = [
        rows(&|question, sample| {
            format!(r#"{{"id":"q{question}","sample_index":{sample},"correct":true}}"#)
        }),
        rows(&|question, sample| {
            format!(r#"{{"id":"r{question}{sample}","question_id":"q{question}","correct":true}}"#)
        }),
        rows(&|question, _| format!(r#"{{"id":"q{question}","correct":true}}"#)),
    ];
    for file in files {
        let table = read(&file).results.tables.remove("rows").unwrap();
        let first: Vec<_> = table
            .iter()
            .take(3)
            .map(|row| (row.id.as_str(), row.sample))
            .collect();
        assert_eq!(first, [("q0", 0), ("q0", 1), ("q1", 0)], "{file}");
    }
}

#[test]
fn a_score_that_is_no_number_is_pointed_out() {
    let run = read("id,logprob\na,-1\nb,about -2\nc,-3\n");
    assert_eq!(
        note(&run, "not-a-number"),
        Some((
            Level::Warning,
            r#"logprob is not a number in b: "about -2""#
        ))
    );
    assert!(run.sequences()[1].error.is_some());
    assert_eq!(fact(&read("accuracy: '0.75'\n"), "result.accuracy"), 0.75);
}
