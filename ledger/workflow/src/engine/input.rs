//! The input of `score` and `generate`: one JSON object a line. `docs/reference/engine.md` lists the keys.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use ledger_engine::{EngineError, Job, Noise, Others, Package, Task, Text};
use ledger_readers::Problem;
use ledger_schemas::{Digest, FactKey, Facts, Group, Origin, Progress, Sequence, Unit};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{Error, Generation, Item, Request};
use crate::Project;

/// The keys of an exported readout that are results, and so no surprise in an input.
#[rustfmt::skip]
const RESULTS: &[&str] = &[
    "alternatives", "finish_reason", "logprob_sum", "logprobs", "meaning", "origin", "sampling", "text", "tokens",
    "top_logprobs",
];

/// Why one line cannot be used.
struct Fault(String);

impl From<EngineError> for Fault {
    fn from(error: EngineError) -> Self {
        Self(error.to_string())
    }
}

impl From<&str> for Fault {
    fn from(cause: &str) -> Self {
        Self(cause.to_owned())
    }
}

pub struct Row {
    line: usize,
    id: Option<String>,
    sample: u32,
    prompt_token_ids: Option<Vec<u32>>,
    prompt: Option<String>,
    messages: Option<Vec<Value>>,
    template_arguments: Map<String, Value>,
    token_ids: Option<Vec<u32>>,
    completion: Option<String>,
    named_token_ids: Option<Vec<u32>>,
    max_tokens: Option<usize>,
}

fn take<T: DeserializeOwned>(
    fields: &mut Map<String, Value>,
    key: &str,
) -> Result<Option<T>, Fault> {
    serde_json::from_value(fields.swap_remove(key).unwrap_or_default())
        .map_err(|error| Fault(format!("{key}: {error}")))
}

impl Row {
    /// Leaves in `fields` the keys that it does not know.
    fn take(line: usize, fields: &mut Map<String, Value>) -> Result<Self, Fault> {
        let id = match take(fields, "id")? {
            Some(Value::String(id)) => Some(id),
            Some(Value::Number(id)) => Some(id.to_string()),
            Some(_) => return Err("id must be a string or a number".into()),
            None => None,
        };
        let mut template_arguments: Map<_, _> =
            take(fields, "chat_template_kwargs")?.unwrap_or_default();
        template_arguments.extend(take(fields, "tools")?.map(|tools| ("tools".to_owned(), tools)));
        Ok(Self {
            line,
            id,
            sample: take(fields, "sample")?.unwrap_or(0),
            prompt_token_ids: take(fields, "prompt_token_ids")?,
            prompt: take(fields, "prompt")?,
            messages: take::<Vec<Map<_, _>>>(fields, "messages")?
                .map(|all| all.into_iter().map(Value::from).collect()),
            template_arguments,
            token_ids: take(fields, "token_ids")?,
            completion: take(fields, "completion")?,
            // The second is vLLM's name.
            named_token_ids: take(fields, "named_token_ids")?
                .or(take(fields, "logprob_token_ids")?),
            max_tokens: take(fields, "max_tokens")?,
        })
    }
}

fn at_line(path: &Path, line: usize) -> impl Fn(Fault) -> Error {
    move |Fault(cause)| Error::Input {
        place: format!("{}, line {line}", path.display()),
        cause,
    }
}

pub fn read(path: &Path, progress: &dyn Progress) -> Result<Vec<Row>, Error> {
    let (mut rows, mut unknown) = (Vec::new(), BTreeSet::new());
    ledger_readers::read_objects(path, &mut |mut fields, line| {
        rows.push(Row::take(line, &mut fields).map_err(|Fault(cause)| Problem::Malformed(cause))?);
        unknown.extend(
            fields
                .into_iter()
                .map(|(key, _)| key)
                .filter(|key| !RESULTS.contains(&key.as_str())),
        );
        Ok(())
    })?;
    if rows.is_empty() {
        return Err(Error::Input {
            place: path.display().to_string(),
            cause: "it holds no sequence".to_owned(),
        });
    }
    if !unknown.is_empty() {
        let keys: Vec<_> = unknown.into_iter().take(8).collect();
        progress.note(&format!(
            "{}: these keys are not used: {}",
            path.display(),
            keys.join(", ")
        ));
    }
    Ok(rows)
}

/// Turns rows into jobs, and remembers what it used.
pub struct Maker<'a> {
    request: &'a Request,
    package: &'a Package,
    text: OnceCell<Result<Text, EngineError>>,
    stop: Vec<u32>,
    /// How often each id that was made from a row's tokens has occurred.
    unnamed: HashMap<String, u32>,
    prompts: Vec<String>,
}

impl<'a> Maker<'a> {
    pub fn new(request: &'a Request, package: &'a Package) -> Result<Self, Error> {
        let (text, stop, unnamed, prompts) = Default::default();
        let mut maker = Self {
            request,
            package,
            text,
            stop,
            unnamed,
            prompts,
        };
        if let Some(generation) = &request.generation {
            let mut stop = BTreeSet::from_iter(generation.stop_ids.iter().copied());
            if !generation.ignore_eos {
                stop.extend(
                    package
                        .end_tokens()?
                        .into_iter()
                        .chain(maker.text().ok().and_then(Text::end_token)),
                );
            }
            maker.stop = stop.into_iter().collect();
        }
        Ok(maker)
    }

    fn text(&self) -> Result<&Text, Fault> {
        self.text
            .get_or_init(|| self.package.text())
            .as_ref()
            .map_err(|error| Fault(error.to_string()))
    }

    pub fn items(&mut self, rows: Vec<Row>, progress: &dyn Progress) -> Result<Vec<Item>, Error> {
        let (request, mut items, mut names) = (self.request, Vec::new(), HashSet::new());
        progress.start("reading the input", Some(rows.len() as u64), Unit::Items);
        for row in rows {
            let fault = at_line(&request.input, row.line);
            let made = match &request.generation {
                Some(generation) => self.generating(row, generation),
                None => self.scoring(row).map(|item| vec![item]),
            };
            for item in made.map_err(&fault)? {
                self.package
                    .check(&item.job)
                    .map_err(|error| fault(error.into()))?;
                if !names.insert((item.row.id.clone(), item.row.sample)) {
                    return Err(fault(Fault(format!(
                        "the id {} is repeated",
                        item.row.label(0)
                    ))));
                }
                self.prompts.push(tokens_digest(&item.job.prompt, &[]));
                items.push(item);
            }
            progress.advance(1);
        }
        progress.finish();
        Ok(items)
    }

    fn chat(
        &self,
        row: &Row,
        messages: &[Value],
        add_generation_prompt: bool,
    ) -> Result<String, Fault> {
        let mut arguments = Map::from_iter([(
            "add_generation_prompt".to_owned(),
            add_generation_prompt.into(),
        )]);
        arguments.extend(
            self.request
                .template_arguments
                .clone()
                .into_iter()
                .chain(row.template_arguments.clone()),
        );
        Ok(self.text()?.chat(messages, &arguments)?)
    }

    /// The prompt's ids, and its text if it was given as text.
    fn prompt(&self, row: &Row) -> Result<(Vec<u32>, String), Fault> {
        match (&row.prompt_token_ids, &row.prompt, &row.messages) {
            (Some(ids), ..) => Ok((ids.clone(), String::new())),
            (None, Some(_), Some(_)) => Err("give prompt or messages, not both".into()),
            (None, Some(prompt), None) => Ok((self.text()?.prompt(prompt)?, prompt.clone())),
            (None, None, Some(messages)) => {
                let chat = self.chat(row, messages, true)?;
                Ok((self.text()?.plain(&chat)?, chat))
            }
            (None, None, None) => Err("there is no prompt, messages or prompt_token_ids".into()),
        }
    }

    /// The prompt, and the tokens to score after it.
    fn split(&self, row: &Row) -> Result<(Vec<u32>, Vec<u32>), Fault> {
        let first = |ids: &[u32]| ids[..ids.len().min(1)].to_vec();
        let whole = |ids: Vec<u32>| (first(&ids), ids.into_iter().skip(1).collect());
        let has_prompt =
            row.prompt_token_ids.is_some() || row.prompt.is_some() || row.messages.is_some();
        match (
            &row.token_ids,
            &row.completion,
            &row.named_token_ids,
            row.messages.as_deref(),
        ) {
            (Some(tokens), ..) if !has_prompt => Ok(whole(tokens.clone())),
            (Some(tokens), ..) => Ok((self.prompt(row)?.0, tokens.clone())),
            (None, Some(completion), ..) => {
                let (prompt, before) = self.prompt(row)?;
                Ok((prompt, self.text()?.completion(&before, completion)?))
            }
            (None, None, _, Some(all @ [earlier @ .., last])) if last["role"] == "assistant" => {
                let (before, full) = (self.chat(row, earlier, true)?, self.chat(row, all, false)?);
                let answer = full
                    .strip_prefix(&before)
                    .ok_or("the template rewrites the last message; give it as completion")?;
                Ok((
                    self.text()?.plain(&before)?,
                    self.text()?.completion(&before, answer)?,
                ))
            }
            (None, None, Some(named), _) => Ok((self.prompt(row)?.0, first(named))),
            (None, None, None, _) => Ok(whole(self.prompt(row)?.0)),
        }
    }

    /// A row's id and sample. One with no id is named by its tokens, since its place in the file must not matter.
    fn name(&mut self, row: &Row, prompt: &[u32], tokens: &[u32]) -> (String, u32) {
        row.id
            .clone()
            .map(|id| (id, row.sample))
            .unwrap_or_else(|| {
                let id = format!("{:.16}", tokens_digest(prompt, tokens));
                let seen = self.unnamed.entry(id.clone()).or_default();
                *seen += 1;
                (id, row.sample.saturating_add(*seen - 1))
            })
    }

    fn others(&self, row: &Row, positions: usize) -> Others {
        row.named_token_ids
            .clone()
            .map_or(Others::Top(self.request.logprobs), |ids| {
                Others::Named(vec![ids; positions])
            })
    }

    fn scoring(&mut self, row: Row) -> Result<Item, Fault> {
        let (prompt, tokens) = self.split(&row)?;
        let ((id, sample), others) = (
            self.name(&row, &prompt, &tokens),
            self.others(&row, tokens.len()),
        );
        let task = Task::Score {
            tokens,
            chosen_by: None,
            maybe_banned: Vec::new(),
            audited: Vec::new(),
        };
        let row = Sequence {
            id: Some(id),
            sample,
            origin: Some(Origin::Forced),
            prompt: row.prompt,
            ..Sequence::default()
        };
        Ok(Item {
            job: Job {
                prompt,
                task,
                others,
            },
            row,
        })
    }

    fn generating(&mut self, row: Row, generation: &Generation) -> Result<Vec<Item>, Fault> {
        let (prompt, _) = self.prompt(&row)?;
        let room = (self.package.capacity() + 1)
            .saturating_sub(prompt.len())
            .max(1);
        let max_tokens = row.max_tokens.unwrap_or(generation.max_tokens).min(room);
        let (id, number) = self.name(&row, &prompt, &[]);
        let first = number.saturating_mul(generation.samples);
        let item = |sample| {
            let noise = Noise::new(generation.seed, &id, sample);
            let task = Task::Generate {
                sampler: generation.sampler,
                noise,
                max_tokens,
                stop: self.stop.clone(),
            };
            let sequence = Sequence {
                id: Some(id.clone()),
                sample,
                origin: Some(Origin::Generated),
                prompt: row.prompt.clone(),
                sampling: Some(Box::new(generation.sampling())),
                ..Sequence::default()
            };
            Item {
                job: Job {
                    prompt: prompt.clone(),
                    task,
                    others: self.others(&row, max_tokens),
                },
                row: sequence,
            }
        };
        Ok((0..generation.samples)
            .map(|offset| item(first.saturating_add(offset)))
            .collect())
    }

    /// A generated row with its text, if the model has a tokenizer.
    pub fn decoded(&self, row: Sequence) -> Sequence {
        let tokens = row
            .token_ids
            .as_deref()
            .filter(|_| row.origin == Some(Origin::Generated));
        Sequence {
            text: tokens.and_then(|tokens| self.text().ok()?.decode(tokens).ok()),
            ..row
        }
    }

    /// The facts of the input and of the settings. They are those of the whole input, even in a shard of it.
    pub fn describe(&mut self, project: &Project, facts: &mut Facts, progress: &dyn Progress) {
        let request = self.request;
        let file = project.folder().join(&request.input);
        // A pipe cannot be read again.
        if file.is_file() {
            let name = file
                .strip_prefix(project.root())
                .unwrap_or(&file)
                .components()
                .collect::<PathBuf>();
            let path = Group::InputFiles.key(name.display().to_string());
            match ledger_probe::sha256_file(&file, progress) {
                Ok(digest) => facts.set(path, digest),
                Err(error) => facts.set_unknown(path, error.to_string()),
            }
        }
        self.prompts.sort_unstable();
        facts.set(
            FactKey::Prompts,
            ledger_probe::sha256_bytes(self.prompts.concat().as_bytes()),
        );
        facts.set(Group::EngineArguments.key("logprobs"), request.logprobs);
        facts.set_tree(
            Group::EngineArguments.key("template"),
            request.template_arguments.clone().into(),
        );
        if let Some(date) = self
            .text
            .get()
            .and_then(|text| text.as_ref().ok()?.date_used())
        {
            facts.set(FactKey::TemplateDate, date);
        }
        if let Some(generation) = &request.generation {
            facts.set(FactKey::Seed, generation.seed.to_string());
            facts.set_tree(Group::Sampling, json!(generation.sampling()));
            let limits = json!({"max_tokens": generation.max_tokens, "n": generation.samples, "stop_token_ids": self.stop});
            facts.set_tree(Group::Sampling, limits);
        }
    }
}

/// Part of the stored format: it names rows that have no id, and so decides their samples.
fn tokens_digest(prompt: &[u32], tokens: &[u32]) -> String {
    let words = [prompt.len() as u32]
        .into_iter()
        .chain(prompt.iter().chain(tokens).copied());
    Digest::of(&words.flat_map(u32::to_le_bytes).collect::<Vec<_>>()).into()
}
