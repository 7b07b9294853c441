//! Asks a server whether it still computes what a run recorded.
//!
//! Scoring the recorded tokens compares every one of them. Repeating a request compares only those before a fork, so
//! it is the second choice.

use std::collections::BTreeSet;
use std::io;

use ledger_schemas::{
    Alternatives, AlternativesKind, FactKey, Facts, Finding, Meaning, Observations, Origin,
    Progress,
};
use ledger_schemas::{Run, Sequence, Token, Unit};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::calls::describe_server;
use super::client::{Client, Limits};
use super::endpoint::{self, Endpoint};
use super::identity::Identity;
use super::request::Request;

/// Servers refuse more alternatives than this by default.
const MOST_ALTERNATIVES: usize = 20;

/// A server's answers.
#[derive(Debug)]
pub struct Replayed {
    /// The server's facts, and a note on how it was asked.
    pub observations: Observations,
    /// Under the recorded ids. A failed request gives a sequence with an error.
    pub sequences: Vec<Sequence>,
}

/// How a server is asked for the logprobs of given tokens.
#[derive(Clone, Copy)]
enum Scoring {
    /// vLLM's `prompt_logprobs`.
    PromptLogprobs,
    /// SGLang's `logprob_start_len`.
    InputLogprobs,
}

/// One request, and the recorded rows that it is to answer.
struct Job<'a> {
    rows: &'a [Sequence],
    /// Or why none can be made.
    request: Result<Request, &'static str>,
    is_scoring: bool,
}

struct Replayer {
    client: Client,
    limits: Limits,
    model: Option<String>,
}

/// Scores or repeats every sequence of `run` at `endpoint`, on `model` if one is named.
pub fn replay(
    endpoint: &Endpoint,
    run: &Run,
    model: Option<&str>,
    limits: Limits,
    progress: &dyn Progress,
) -> io::Result<Replayed> {
    let client = Client::new(endpoint)?;
    Ok(endpoint::runtime()?.block_on(async {
        let before = Identity::of(&client).await;
        let replayer =
            Replayer { client, limits, model: model.map(str::to_owned).or_else(|| choose_model(run, &before)) };
        let scoring = replayer.find_scoring(run.sequences(), before.engine()).await;
        let jobs = replayer.plan(run.sequences(), scoring);
        let (sequences, said) = replayer.run(&jobs, progress).await;

        let identities = [before, Identity::of(&replayer.client).await];
        let requests = jobs.iter().filter_map(|job| job.request.as_ref().ok());
        let asked: BTreeSet<String> = requests.filter_map(|request| request.model().map(str::to_owned)).collect();
        let mut observations = describe_server(&identities, &asked, said.iter());
        let scored = jobs.iter().filter(|job| job.is_scoring).count();
        let repeated = jobs.iter().filter(|job| !job.is_scoring && job.request.is_ok()).count();
        let message =
            format!("the server was asked to score {scored} recorded sequence(s), and to repeat {repeated} request(s)");
        observations.notes.push(Finding::note("replayed", message));
        Replayed { observations, sequences }
    }))
}

/// The served name to use in place of the recorded ones; `None` if the server has those.
fn choose_model(run: &Run, server: &Identity) -> Option<String> {
    let mut requests = run.sequences().iter().filter_map(Request::of).peekable();
    let is_served = |request: Request| {
        request
            .model()
            .is_none_or(|name| server.models.contains_key(name))
    };
    if requests.peek().is_some() && (server.models.len() != 1 || requests.all(is_served)) {
        return None;
    }
    let facts = &run.manifest.facts;
    let recorded = facts
        .text(FactKey::ModelId.on_server())
        .or(facts.text(FactKey::ModelId));
    let is_it = |(name, model): &(&String, &Facts)| {
        recorded == Some(name) || recorded == model.text(FactKey::ModelId)
    };
    let only = server
        .models
        .iter()
        .next()
        .filter(|_| server.models.len() == 1);
    server
        .models
        .iter()
        .find(is_it)
        .or(only)
        .map(|(name, _)| name.as_str())
        .or(recorded)
        .map(str::to_owned)
}

/// The prompt and the scored tokens, if a raw scoring of them is comparable with the recorded values.
fn tokens_to_score(row: &Sequence) -> Option<(&[u32], &[u32])> {
    let (prompt, tokens) = (row.prompt_token_ids.as_deref()?, row.token_ids.as_deref()?);
    let is_comparable = row.error.is_none()
        && row.scores().next().is_some()
        && matches!(row.meaning, None | Some(Meaning::Raw))
        && row.alternatives != Some(AlternativesKind::Named);
    (is_comparable && !prompt.is_empty() && !tokens.is_empty()).then_some((prompt, tokens))
}

fn alternatives_wanted(row: &Sequence) -> usize {
    let widest = row
        .top_logprobs
        .as_ref()
        .and_then(|top| (0..top.positions()).map(|at| top.at(at).len()).min());
    widest.unwrap_or_default().min(MOST_ALTERNATIVES)
}

impl Replayer {
    /// A server of unknown make is tried on one sequence.
    async fn find_scoring(&self, rows: &[Sequence], engine: Option<&str>) -> Option<Scoring> {
        match engine {
            Some("vllm") => return Some(Scoring::PromptLogprobs),
            Some("sglang") => return Some(Scoring::InputLogprobs),
            Some(_) => return None,
            None => {}
        }
        let trial = rows
            .iter()
            .find_map(|row| self.scoring_job(row, None, Scoring::PromptLogprobs))?;
        let (answers, _) = self.run(&[trial], &ledger_schemas::Silent).await;
        answers
            .iter()
            .all(|row| row.error.is_none())
            .then_some(Scoring::PromptLogprobs)
    }

    /// The rows of one recorded call follow its first, which holds the request.
    fn plan<'a>(&self, rows: &'a [Sequence], scoring: Option<Scoring>) -> Vec<Job<'a>> {
        let mut jobs = Vec::new();
        let mut rest = rows;
        while let Some(first) = rest.first() {
            let request = Request::of(first);
            let is_of_the_call =
                |row: &&Sequence| request.is_some() && call_id(row) == call_id(first);
            let rows;
            (rows, rest) = rest.split_at(1 + rest[1..].iter().take_while(is_of_the_call).count());
            let model = request.as_ref().and_then(Request::model);
            match rows
                .iter()
                .map(|row| self.scoring_job(row, model, scoring?))
                .collect::<Option<Vec<_>>>()
            {
                Some(scored) => jobs.extend(scored),
                None => {
                    let request = request.map_or_else(
                        || self.generation(first),
                        |request| Ok(self.on_model(request)),
                    );
                    jobs.push(Job {
                        rows,
                        request,
                        is_scoring: false,
                    });
                }
            }
        }
        jobs
    }

    fn scoring_job<'a>(
        &self,
        row: &'a Sequence,
        model: Option<&str>,
        scoring: Scoring,
    ) -> Option<Job<'a>> {
        let (prompt, tokens) = tokens_to_score(row)?;
        let (ids, count) = ([prompt, tokens].concat(), alternatives_wanted(row));
        let request = match scoring {
            Scoring::PromptLogprobs => self.completion(json!({
                "model": model, "prompt": ids, "max_tokens": 1, "temperature": 0,
                "prompt_logprobs": count, "return_token_ids": true,
            })),
            Scoring::InputLogprobs => request_of(
                "/generate",
                json!({
                    "input_ids": ids, "sampling_params": { "max_new_tokens": 0, "temperature": 0 },
                    "return_logprob": true, "logprob_start_len": 0, "top_logprobs_num": count,
                }),
            ),
        };
        Some(Job {
            rows: std::slice::from_ref(row),
            request: Ok(request),
            is_scoring: true,
        })
    }

    /// A request that generates from the row's prompt, for a run that was not made through a server.
    fn generation(&self, row: &Sequence) -> Result<Request, &'static str> {
        if row.origin == Some(Origin::Forced) {
            return Err(
                "this server cannot score these tokens, and the run holds no request to repeat",
            );
        }
        let (Some(prompt), Some(tokens)) = (&row.prompt_token_ids, &row.token_ids) else {
            return Err("the run holds neither the request nor its token ids");
        };
        let mut body = json!({
            "model": null, "prompt": prompt, "max_tokens": tokens.len(), "temperature": 0,
            "logprobs": alternatives_wanted(row).max(1), "return_token_ids": true,
        });
        for (key, value) in json!(row.sampling)
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| value.is_number())
        {
            body[key] = value.clone();
        }
        row.sampling
            .as_ref()
            .and_then(|sampling| sampling.seed)
            .inspect(|seed| body["seed"] = seed.0.into());
        Ok(self.completion(body))
    }

    fn completion(&self, body: Value) -> Request {
        let endpoint = &self.client.endpoint;
        let path = format!(
            "{}/completions",
            &endpoint.api_path()[endpoint.root_path().len()..]
        );
        self.on_model(request_of(&path, body))
    }

    fn on_model(&self, mut request: Request) -> Request {
        if let (Some(model), Some(asked)) = (&self.model, request.body.get_mut("model")) {
            *asked = model.as_str().into();
        }
        request
            .body
            .retain(|key, value| key != "model" || !value.is_null());
        request
    }

    /// The answers in the order of the jobs, and what each reply said of the server.
    async fn run(&self, jobs: &[Job<'_>], progress: &dyn Progress) -> (Vec<Sequence>, Vec<Facts>) {
        let unsent = |job: &Job| {
            job.answer(Err(job
                .request
                .as_ref()
                .err()
                .unwrap_or(&"the request was lost")
                .to_string()))
        };
        let mut answers: Vec<_> = jobs.iter().map(unsent).collect();
        let mut waiting = jobs
            .iter()
            .enumerate()
            .filter_map(|(index, job)| Some((index, job.request.clone().ok()?)));
        let mut in_flight = JoinSet::new();
        progress.start("asking the server", Some(jobs.len() as u64), Unit::Items);
        loop {
            for (index, request) in waiting
                .by_ref()
                .take(self.limits.concurrency.max(1) - in_flight.len())
            {
                let (client, limit) = (self.client.clone(), self.limits.timeout);
                let path = format!("{}{}", client.endpoint.root_path(), request.target());
                in_flight.spawn(async move {
                    (index, client.post(&path, &request.body.into(), limit).await)
                });
            }
            let Some(ended) = in_flight.join_next().await else {
                break;
            };
            if let Ok((index, reply)) = ended {
                answers[index] = jobs[index].answer(reply.as_deref().map_err(String::clone));
            }
            progress.advance(1);
        }
        progress.finish();
        let (sequences, said): (Vec<_>, _) = answers.into_iter().unzip();
        (sequences.into_iter().flatten().collect(), said)
    }
}

fn request_of(path: &str, mut body: Value) -> Request {
    Request {
        path: path.to_owned(),
        api_version: None,
        body: body.as_object_mut().map(std::mem::take).unwrap_or_default(),
    }
}

fn call_id(row: &Sequence) -> &str {
    let id = row.id.as_deref().unwrap_or_default();
    id.strip_suffix("/prompt").unwrap_or(id)
}

impl Job<'_> {
    fn answer(&self, reply: Result<&[u8], String>) -> (Vec<Sequence>, Facts) {
        let first = &self.rows[0];
        let missing = |reason: String| {
            let twin = |row: &Sequence| Sequence {
                error: Some(reason.clone()),
                ..twin_of(row)
            };
            (self.rows.iter().map(twin).collect(), Facts::default())
        };
        let (request, body) = match (&self.request, reply) {
            (Ok(request), Ok(body)) => (request, body),
            (_, reply) => return missing(reply.err().unwrap_or_default()),
        };
        let (mut sequences, said) = request.sequences(call_id(first), Ok(body));
        if self.is_scoring {
            let scored = sequences
                .iter()
                .find_map(|prompt| scored_tail(prompt, first));
            let reason = sequences.iter().find_map(|row| row.error.clone());
            let reason = reason
                .unwrap_or_else(|| "the reply holds no scores for the recorded tokens".to_owned());
            return scored.map_or_else(|| missing(reason), |scored| (vec![scored], said));
        }
        if Request::of(first).is_none() {
            sequences
                .iter_mut()
                .for_each(|row| (row.id, row.sample) = (first.id.clone(), first.sample));
        }
        (sequences, said)
    }
}

/// A sequence that will be joined to `row`, and has no values yet.
fn twin_of(row: &Sequence) -> Sequence {
    let (id, prompt, prompt_token_ids) = (
        row.id.clone(),
        row.prompt.clone(),
        row.prompt_token_ids.clone(),
    );
    Sequence {
        id,
        sample: row.sample,
        prompt,
        prompt_token_ids,
        ..Sequence::default()
    }
}

/// The end of a scored prompt, as the twin of `row`; `None` unless it ends in that row's tokens.
fn scored_tail(prompt: &Sequence, row: &Sequence) -> Option<Sequence> {
    let (tokens, scores) = (row.token_ids.as_ref()?, prompt.logprobs.as_ref()?);
    let is_theirs =
        |ids: &&Vec<u32>| prompt.origin == Some(Origin::Forced) && ids.len() == scores.len();
    let start = prompt
        .token_ids
        .as_ref()
        .filter(is_theirs)?
        .strip_suffix(tokens.as_slice())?
        .len();
    let by_id = |(token, score)| {
        if let Token::Id(id) = token {
            Some((id, score))
        } else {
            None
        }
    };
    let top = prompt
        .top_logprobs
        .as_ref()
        .filter(|_| row.top_logprobs.is_some());
    let mut scored = Sequence {
        origin: Some(Origin::Forced),
        meaning: Some(Meaning::Raw),
        token_ids: Some(tokens.clone()),
        top_logprobs: top.map(|top| {
            Alternatives::from_ids((start..scores.len()).map(|at| top.at(at).filter_map(by_id)))
        }),
        ..twin_of(row)
    };
    match row.logprobs {
        Some(_) => scored.logprobs = Some(scores.iter().skip(start).collect()),
        None => {
            scored.logprob_sum = Some(
                scores
                    .iter()
                    .skip(start)
                    .map(|score| score.value())
                    .sum::<f64>()
                    .into(),
            )
        }
    }
    Some(scored)
}
