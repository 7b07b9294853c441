//! What a report says, in reading order, before any format lays it out.

mod abridge;
mod bisection;
mod comparison;
mod diagnosis;
mod facts;
mod gate;
mod group;
mod results;
mod speed;
mod whisker;

use ledger_schemas::{Class, Decision, Finding, Level, Report, Side};
use serde::Serialize;

pub(super) use abridge::Bounds;

use super::printable::Safe;
use super::wording::{counted, grouped, short_digests};
use super::{Document, diff};

/// A verdict with its evidence.
#[derive(Debug, Serialize)]
pub(super) struct Outline<'a> {
    pub tone: Tone,
    /// The verdict or decision.
    pub word: Safe,
    /// Which run or pair this is, where a document has several.
    pub subject: Safe,
    /// A name for it that holds from one CI run to the next.
    pub name: Safe,
    pub reason: Safe,
    pub sections: Vec<Section>,
    /// The runs of a gate or the comparisons of a group, worst first.
    pub parts: Vec<Outline<'a>>,
    /// How many parts were left out to save room.
    pub omitted: usize,
    /// The comparison whose plots belong here.
    #[serde(skip)]
    pub comparison: Option<&'a Report>,
}

/// How a thing should strike the reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Tone {
    Bad,
    Doubtful,
    Good,
    Neutral,
}

/// What a section is about, which decides how much room it gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Topic {
    Runs,
    Failures,
    Accepted,
    Results,
    Flips,
    Speed,
    Numbers,
    Limit,
    Causes,
    Culprits,
    Next,
    Trials,
    Hypotheses,
    Changes,
    Stacks,
    Outputs,
    Warnings,
    Measurements,
    Minor,
    Unknown,
    Hidden,
    Notes,
}

/// A titled list of one kind of thing.
#[derive(Debug, Serialize)]
pub(super) struct Section {
    pub topic: Topic,
    pub title: Safe,
    /// A few words that qualify the title.
    pub caption: Safe,
    #[serde(flatten)]
    pub body: Body,
    /// How many entries were left out to save room.
    pub omitted: usize,
}

/// The content of a section.
#[derive(Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Body {
    Notes(Vec<Note>),
    Table(Table),
    Changes(Vec<ChangedFact>),
    Lists(Vec<List>),
}

/// A sentence, and what follows from it.
#[derive(Debug, Default, Serialize)]
pub(super) struct Note {
    /// A word or two to lead with.
    pub label: Safe,
    pub text: Safe,
    /// Lines that the sentence introduces.
    pub rows: Vec<Safe>,
    /// The changed facts that bear on it.
    pub facts: Option<Safe>,
    /// What to do next.
    pub advice: Option<Safe>,
    #[serde(serialize_with = "diff::serialize_marked")]
    pub diff: Vec<diff::Line>,
}

/// Rows of a name and its figures.
#[derive(Debug, Serialize)]
pub(super) struct Table {
    pub columns: [&'static str; 4],
    pub rows: Vec<Row>,
}

/// A name, two figures, and how they compare.
#[derive(Debug, Serialize)]
pub(super) struct Row {
    pub tone: Tone,
    pub cells: [Safe; 4],
    /// What else there is to say of it, in a line.
    pub detail: Safe,
    /// Its change and interval, for a format that can draw.
    pub whisker: Option<whisker::Whisker>,
}

/// A fact's two values.
#[derive(Debug, Serialize)]
pub(super) struct ChangedFact {
    pub class: Class,
    pub path: Safe,
    pub a: Safe,
    pub b: Safe,
    #[serde(serialize_with = "diff::serialize_marked")]
    pub diff: Vec<diff::Line>,
}

/// Short items that share a label.
#[derive(Debug, Serialize)]
pub(super) struct List {
    pub label: Safe,
    pub items: Vec<Safe>,
}

impl<'a> Outline<'a> {
    pub fn of(document: Document<'a>) -> Self {
        match document {
            Document::Comparison(report) => comparison::outline(report),
            Document::Gate(report) => gate::outline(report),
            Document::Bisection(report) => bisection::outline(report),
            Document::Group(report) => group::outline(report),
        }
    }

    /// The notes of the sections on `topic`.
    pub fn notes(&self, topic: Topic) -> impl Iterator<Item = &Note> {
        self.sections
            .iter()
            .filter(move |section| section.topic == topic)
            .flat_map(|section| match &section.body {
                Body::Notes(notes) => &notes[..],
                _ => &[],
            })
    }

    fn new(
        decision: Decision,
        word: String,
        reason: &str,
        sections: impl IntoIterator<Item = Section>,
    ) -> Self {
        Self {
            tone: decision.into(),
            word: word.into(),
            subject: Safe::default(),
            name: Safe::default(),
            reason: reason.into(),
            sections: sections
                .into_iter()
                .filter(|section| section.body.items() > 0)
                .collect(),
            parts: Vec::new(),
            omitted: 0,
            comparison: None,
        }
    }
}

impl From<Decision> for Tone {
    fn from(decision: Decision) -> Self {
        match decision {
            Decision::Pass => Self::Good,
            Decision::Unchecked => Self::Doubtful,
            Decision::Fail => Self::Bad,
        }
    }
}

impl Section {
    /// Whether it is a table with a row that is not neutral.
    pub fn stands_out(&self) -> bool {
        let Body::Table(table) = &self.body else {
            return false;
        };
        table.rows.iter().any(|row| row.tone != Tone::Neutral)
    }

    fn new(topic: Topic, title: &str, body: Body) -> Self {
        Self {
            topic,
            title: title.into(),
            caption: Safe::default(),
            body,
            omitted: 0,
        }
    }

    fn captioned(self, caption: impl Into<Safe>) -> Self {
        Self {
            caption: caption.into(),
            ..self
        }
    }

    /// The findings of one level.
    fn of_findings<'a>(level: Level, findings: impl IntoIterator<Item = &'a Finding>) -> Self {
        let (topic, title) = match level {
            Level::Failure => (Topic::Failures, "Failures"),
            Level::Warning => (Topic::Warnings, "Warnings"),
            Level::Note => (Topic::Notes, "Notes"),
        };
        let of_level = findings
            .into_iter()
            .filter(|finding| finding.level == level);
        Self::new(
            topic,
            title,
            Body::Notes(of_level.map(Note::of_finding).collect()),
        )
    }
}

impl Body {
    /// How many things there are, counting each item of a list.
    pub fn items(&self) -> usize {
        match self {
            Self::Notes(notes) => notes.len(),
            Self::Table(table) => table.rows.len(),
            Self::Changes(changes) => changes.len(),
            Self::Lists(lists) => lists.iter().map(|list| list.items.len()).sum(),
        }
    }
}

impl Row {
    fn new(tone: Tone, cells: [String; 4]) -> Self {
        Self {
            tone,
            cells: cells.map(Into::into),
            detail: Safe::default(),
            whisker: None,
        }
    }
}

impl Note {
    fn of_finding(finding: &Finding) -> Self {
        // A note may set out a table. Elsewhere a line break can only have come from someone else's text.
        let (text, rows) = match finding.message.split_once('\n') {
            Some(parts) if finding.level == Level::Note => parts,
            _ => (finding.message.as_str(), ""),
        };
        Self {
            rows: rows.lines().map(Safe::from).collect(),
            advice: finding.advice.as_deref().map(Safe::from),
            ..Self::new("", text)
        }
    }

    fn new(label: impl Into<Safe>, text: impl Into<Safe>) -> Self {
        Self {
            label: label.into(),
            text: text.into(),
            ..Self::default()
        }
    }
}

/// What the user called a run, and its short id. A run that was called by its id goes by its name.
fn identify(side: &Side) -> String {
    let Some(id) = &side.id else {
        return short_digests(&side.label);
    };
    let name = if id.as_str().starts_with(&side.label) {
        &side.name
    } else {
        &side.label
    };
    match name.as_str() {
        "" => id.short().to_owned(),
        name if name.contains(id.short()) => short_digests(name),
        name => format!("{name} ({})", id.short()),
    }
}

/// What a run ran, and how much it holds.
fn describe(side: &Side) -> Vec<String> {
    let summary = &side.summary;
    let mut parts = Vec::new();
    if side.status.is_failure() {
        parts.push(side.status.name().to_owned());
    }
    parts.extend(summary.model.as_deref().map(short_digests));
    parts.extend(summary.gpus.as_deref().and_then(describe_gpus));
    for (count, noun) in [(summary.sequences, "sequence"), (summary.logprobs, "score")] {
        if count > 0 {
            parts.push(counted(count, noun));
        }
    }
    if summary.non_finite > 0 {
        parts.push(format!("{} not finite", grouped(summary.non_finite)));
    }
    parts
}

fn describe_gpus(gpus: &[String]) -> Option<String> {
    let (first, rest) = gpus.split_first()?;
    let are_alike = !rest.is_empty() && rest.iter().all(|gpu| gpu == first);
    Some(if are_alike {
        format!("{} × {first}", gpus.len())
    } else {
        gpus.join(" + ")
    })
}
