use std::ops::ControlFlow;

use ledger_engine::kernels::{Backend, Cpu, Dtype, Isa, Scalar};
use ledger_engine::{
    Batching, Engine, Job, Listener, Noise, Others, Output, Package, Sampler, Task,
};
use ledger_schemas::Silent;
use serde_json::Value;

use crate::{fixture, read_json};

const MODELS: [&str; 7] = [
    "gpt2",
    "llama",
    "mistral",
    "qwen2",
    "qwen3",
    "qwen3_5",
    "qwen3_5_lora",
];

/// The fixtures of both folders, each with its logprobs by transformers in float64.
fn references() -> Vec<(String, Vec<f64>)> {
    let mut all = Vec::new();
    for folder in ["../tiny", "../models"] {
        let reference = read_json(&fixture(folder).join("reference.json"));
        for (name, values) in reference.as_object().unwrap() {
            all.push((
                format!("{folder}/{name}"),
                serde_json::from_value(values.clone()).unwrap(),
            ));
        }
    }
    assert!(all.len() >= 33);
    all
}

fn open(name: &str) -> Package {
    let package = match name.strip_suffix("_lora") {
        Some(base) => Package::open(&fixture(base), Some(&fixture(name))),
        None => Package::open(&fixture(name), None),
    };
    package.unwrap()
}

fn load(name: &str, backend: impl Backend + 'static, rounding: Option<Dtype>) -> Box<dyn Engine> {
    open(name).load(backend, rounding, &Silent).unwrap()
}

fn scoring(prompt: Vec<u32>, tokens: Vec<u32>, chosen_by: Option<Sampler>) -> Job {
    Job {
        prompt,
        task: Task::Score {
            tokens,
            chosen_by,
            maybe_banned: Vec::new(),
            audited: Vec::new(),
        },
        others: Others::Top(3),
    }
}

fn inputs() -> Vec<Job> {
    let job = |line: &str| {
        let row: Value = serde_json::from_str(line).unwrap();
        let ids = |key: &str| serde_json::from_value(row[key].clone()).unwrap();
        scoring(ids("prompt_token_ids"), ids("token_ids"), None)
    };
    std::fs::read_to_string(fixture("input.jsonl"))
        .unwrap()
        .lines()
        .map(job)
        .collect()
}

struct Outputs(Vec<Output>, usize);

impl Listener for Outputs {
    fn advanced(&mut self, cost: usize) -> ControlFlow<()> {
        self.1 += cost;
        ControlFlow::Continue(())
    }

    fn finished(&mut self, index: usize, output: Output) {
        self.0[index] = output;
    }
}

fn run(engine: &dyn Engine, jobs: &[Job], batching: Batching) -> Vec<Output> {
    let mut outputs = Outputs(vec![Output::default(); jobs.len()], 0);
    engine
        .run(&jobs.iter().collect::<Vec<_>>(), batching, &mut outputs)
        .unwrap();
    assert_eq!(
        outputs.1,
        jobs.iter().map(Job::cost).sum::<usize>(),
        "progress must end at its total"
    );
    outputs.0
}

fn logprobs(outputs: Vec<Output>) -> Vec<f64> {
    outputs
        .into_iter()
        .flat_map(|output| output.logprobs)
        .map(f64::from)
        .collect()
}

/// Debug text tells every two floats apart, even the zeros.
fn bits(outputs: &[Output]) -> Vec<String> {
    outputs
        .iter()
        .map(|output| format!("{:?}", (&output.tokens, &output.logprobs, &output.others)))
        .collect()
}

#[test]
fn every_architecture_agrees_with_transformers_in_float64() {
    for (name, theirs) in references() {
        let name = &name;
        let ours = logprobs(run(
            &*load(name, Cpu::new(1), None),
            &inputs(),
            Batching::CPU,
        ));

        assert_eq!(ours.len(), theirs.len());
        for (ours, theirs) in ours.iter().zip(theirs) {
            assert!(
                (ours - theirs).abs() < 1e-4,
                "{name}: {ours} against {theirs}"
            );
        }
    }
}

#[test]
fn threads_batches_order_and_instruction_sets_change_no_bit() {
    let batchings =
        [(1, 1, 1), (3, 7, 2), (64, 4096, 512)].map(|(sequences, rows, logit_rows)| Batching {
            sequences,
            rows,
            logit_rows,
            ..Batching::CPU
        });
    let reversed: Vec<_> = inputs().into_iter().rev().collect();
    for (name, _) in &references() {
        let expected = bits(&run(&*load(name, Scalar, None), &inputs(), Batching::CPU));
        for ((isa, threads), batching) in Isa::available()
            .into_iter()
            .cycle()
            .zip([1, 2, 7])
            .zip(batchings)
        {
            let engine = load(name, Cpu::with_isa(threads, isa).unwrap(), None);
            let found: Vec<_> = bits(&run(&*engine, &reversed, batching))
                .into_iter()
                .rev()
                .collect();
            assert_eq!(found, expected, "{name} with {isa:?} and {batching:?}");
        }
    }
}

#[test]
fn decoding_gives_the_bits_of_scoring_and_only_allowed_tokens() {
    let random = Sampler {
        temperature: 0.9,
        ..Sampler::default()
    };
    let samplers = [
        Sampler::default(),
        Sampler { top_k: 4, ..random },
        Sampler {
            top_p: 0.6,
            min_p: 0.1,
            ..random
        },
        Sampler {
            top_k: 9,
            presence_penalty: 1.5,
            repetition_penalty: 1.3,
            ..random
        },
    ];
    for (name, _) in &references() {
        let engine = load(name, Cpu::new(2), None);
        let generating = |(job, sampler)| Job {
            task: Task::Generate {
                sampler,
                noise: Noise::new(3, "row", 0),
                max_tokens: 12,
                stop: Vec::new(),
            },
            ..job
        };
        let jobs: Vec<_> = inputs().into_iter().zip(samplers).map(generating).collect();
        let generated = run(
            &*engine,
            &jobs,
            Batching {
                threads: 3,
                ..Batching::CPU
            },
        );
        let alone = run(
            &*engine,
            &jobs,
            Batching {
                sequences: 1,
                ..Batching::CPU
            },
        );
        assert_eq!(bits(&alone), bits(&generated), "{name}");

        let again = jobs.iter().zip(&generated).zip(samplers);
        let again: Vec<_> = again
            .map(|((job, output), by)| scoring(job.prompt.clone(), output.tokens.clone(), Some(by)))
            .collect();
        let scored = run(&*engine, &again, Batching::CPU);
        assert_eq!(bits(&scored), bits(&generated), "{name}");
        assert!(
            scored.iter().all(|output| output.shortfalls == [0.0; 12]),
            "{name}"
        );
    }
}

#[test]
fn one_layer_at_a_time_gives_the_same_bits() {
    let mut jobs = inputs();
    let (sampler, noise) = (Sampler::default(), Noise::new(0, "row", 0));
    let task = Task::Generate {
        sampler,
        noise,
        max_tokens: 4,
        stop: Vec::new(),
    };
    jobs.insert(
        1,
        Job {
            task,
            ..jobs[2].clone()
        },
    );
    let settings = [
        (100, 3, 40, usize::MAX),
        (32, 1, 384, 0),
        (267, 24, 17, 20_000),
    ];
    for (index, (name, _)) in references().iter().enumerate() {
        let (head_outputs, sequences, rows, sequence_bytes) = settings[index % 3];
        let rounding = [None, Some(Dtype::Bf16)][index % 2];
        let batching = Batching {
            sequences,
            rows,
            logit_rows: 10,
            sequence_bytes,
            threads: 1,
        };
        let streamed = open(name).stream(Cpu::new(2), rounding, head_outputs);
        let resident = load(name, Cpu::new(1), rounding);
        assert_eq!(
            bits(&run(&*streamed, &jobs, batching)),
            bits(&run(&*resident, &jobs, Batching::CPU)),
            "{name}"
        );
    }
}

#[test]
fn sequences_start_only_as_memory_allows() {
    struct Steps(Vec<usize>);
    impl Listener for Steps {
        fn advanced(&mut self, cost: usize) -> ControlFlow<()> {
            self.0.push(cost);
            ControlFlow::Continue(())
        }
        fn finished(&mut self, _: usize, _: Output) {}
    }
    let (package, job) = (open("llama"), scoring(vec![1], vec![2], None));
    let (jobs, footprint) = ([&job; 6], package.footprint(None).unwrap());
    let least = (1..)
        .map(|step| step << 12)
        .find(|&room| footprint.resident(&jobs, Batching::CPU, room, 1).is_some());
    let plan = footprint
        .plan(&jobs, Batching::CPU, least.unwrap())
        .unwrap();
    let engine = package.load(Cpu::new(1), None, &Silent).unwrap();
    for (batching, expected) in [(Batching::CPU, vec![6]), (plan.batching, vec![1; 6])] {
        let mut steps = Steps(Vec::new());
        engine.run(&jobs, batching, &mut steps).unwrap();
        assert_eq!(steps.0, expected);
    }
}

#[test]
fn imitating_a_coarser_precision_moves_the_values_more() {
    let values = |rounding| {
        logprobs(run(
            &*load("qwen3_5", Cpu::new(1), rounding),
            &inputs(),
            Batching::CPU,
        ))
    };
    let exact = values(None);
    let mean_error = |dtype| {
        values(Some(dtype))
            .iter()
            .zip(&exact)
            .map(|(a, b)| (a - b).abs())
            .sum::<f64>()
            / exact.len() as f64
    };
    let single = mean_error(Dtype::F32);
    assert!((1e-7..1e-5).contains(&single), "{single}");
    let (half, brain) = (mean_error(Dtype::F16), mean_error(Dtype::Bf16));
    assert!(
        half > 1e-4 && (3.0 * half..0.2).contains(&brain),
        "{half} and {brain}"
    );
}

/// The commands' digests are pinned too; this pin is for processors on which only this crate is built.
#[test]
fn every_model_keeps_its_bits() {
    let sampler = Sampler {
        temperature: 0.8,
        top_p: 0.9,
        min_p: 0.01,
        repetition_penalty: 1.1,
        ..Sampler::default()
    };
    let task = Task::Generate {
        sampler,
        noise: Noise::new(0, "row", 0),
        max_tokens: 10,
        stop: Vec::new(),
    };
    let mut jobs = inputs();
    jobs.push(Job {
        prompt: vec![5, 6],
        task,
        others: Others::Top(2),
    });
    let outputs = MODELS
        .map(|name| bits(&run(&*load(name, Cpu::new(2), None), &jobs, Batching::CPU)).concat());
    assert_eq!(
        &blake3::hash(outputs.concat().as_bytes()).to_hex()[..16],
        "9fdccf3dbbb9da5f"
    );
}

/// The limits of `replay` come from these passes.
#[test]
fn a_rounded_pass_keeps_its_bits() {
    let mut all = String::new();
    for name in MODELS.into_iter().chain(["../models/llama.gguf"]) {
        for dtype in [Dtype::Bf16, Dtype::F16] {
            let engine = load(name, Cpu::new(2), Some(dtype));
            all += &bits(&run(&*engine, &inputs(), Batching::CPU)).concat();
        }
    }
    assert_eq!(
        &blake3::hash(all.as_bytes()).to_hex()[..16],
        "937484d5d6a4a61a"
    );
}

/// The same for the later families and the quantised formats.
#[test]
fn every_family_and_format_keeps_its_bits() {
    let mut all = String::new();
    // Fixtures that are added later come after these.
    for (name, _) in &references()[MODELS.len()..33] {
        all += &bits(&run(
            &*load(name, Cpu::new(2), None),
            &inputs()[..3],
            Batching::CPU,
        ))
        .concat();
    }
    assert_eq!(
        &blake3::hash(all.as_bytes()).to_hex()[..16],
        "32fb9347805e4499"
    );
}
