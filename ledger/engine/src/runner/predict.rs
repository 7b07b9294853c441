//! From rows of logits to each sequence's next tokens and their logprobs.

use std::ops::ControlFlow;

use ledger_kernels::{Backend, Shaped, Softmax};

use super::{Active, Batching};
use crate::error::Result;
use crate::job::{Job, Prediction};

/// A row of a step that predicts a token after its sequence's prompt.
struct Wanted {
    row: u32,
    slot: usize,
    /// Of that token, in the output.
    index: usize,
}

/// Moves each sequence past its rows of this step, and extends its output.
///
/// `logits` computes those of some rows of the step. If it gives `None`, the work is broken off.
pub(super) fn predict<B: Backend>(
    backend: &B,
    active: &mut [Active<'_, B>],
    batching: Batching,
    mut logits: impl FnMut(&[u32]) -> Result<Option<B::Tensor>>,
) -> Result<ControlFlow<()>> {
    let mut wanted = Vec::new();
    let mut row = 0;
    for (slot, sequence) in active.iter_mut().enumerate() {
        for _ in 0..sequence.rows {
            sequence.position += 1;
            if let Some(index) = sequence.position.checked_sub(sequence.job.prompt.len()) {
                wanted.push(Wanted { row, slot, index });
            }
            row += 1;
        }
    }

    for chunk in wanted.chunks(batching.logit_rows) {
        let rows: Vec<u32> = chunk.iter().map(|wanted| wanted.row).collect();
        let Some(logits) = logits(&rows)? else {
            return Ok(ControlFlow::Break(()));
        };
        let question = |wanted: &Wanted| {
            let sequence = &active[wanted.slot];
            Question {
                job: sequence.job,
                index: wanted.index,
                generated: &sequence.output.tokens,
            }
        };
        let questions: Vec<_> = chunk.iter().map(question).collect();
        let predictions = answer(backend, &questions, &logits, batching.threads)?;
        for (wanted, prediction) in chunk.iter().zip(predictions) {
            active[wanted.slot].output.push(prediction);
        }
    }
    Ok(ControlFlow::Continue(()))
}

/// One position of one job.
struct Question<'a> {
    job: &'a Job,
    index: usize,
    generated: &'a [u32],
}

impl Question<'_> {
    fn answer(&self, summary: &Softmax, whole_row: Option<&[f32]>) -> Option<Prediction> {
        self.job
            .predict(self.index, self.generated, summary, whole_row)
    }
}

/// The device's summary of a row settles most questions. Only the other rows are copied to the host, where threads
/// share them out.
fn answer<B: Backend>(
    backend: &B,
    questions: &[Question<'_>],
    logits: &B::Tensor,
    threads: usize,
) -> Result<Vec<Prediction>> {
    let top = questions
        .iter()
        .map(|question| question.job.top())
        .max()
        .unwrap_or(0);
    let picks: Vec<_> = questions
        .iter()
        .map(|question| question.job.picks(question.index))
        .collect();
    let summaries = backend.softmax(logits, top.min(logits.columns()), &picks)?;
    let mut answers: Vec<_> = questions
        .iter()
        .zip(&summaries)
        .map(|(question, summary)| question.answer(summary, None))
        .collect();

    let mut open: Vec<_> = answers
        .iter_mut()
        .enumerate()
        .filter(|(_, answer)| answer.is_none())
        .collect();
    if !open.is_empty() {
        let rows: Vec<u32> = open.iter().map(|(row, _)| *row as u32).collect();
        let whole = match rows.len() == questions.len() {
            true => backend.read(logits)?,
            false => backend.read(&backend.select_rows(logits, &rows)?)?,
        };
        let (columns, each) = (logits.columns(), open.len().div_ceil(threads.max(1)));
        let settle = |part: &mut [(usize, &mut Option<Prediction>)], whole: &[f32]| {
            for ((row, answer), whole_row) in part.iter_mut().zip(whole.chunks(columns)) {
                **answer = questions[*row].answer(&summaries[*row], Some(whole_row));
            }
        };
        std::thread::scope(|scope| {
            let mut parts = open.chunks_mut(each).zip(whole.chunks(each * columns));
            let own = parts.next();
            for (part, whole) in parts {
                scope.spawn(|| settle(part, whole));
            }
            if let Some((part, whole)) = own {
                settle(part, whole);
            }
        });
    }
    Ok(answers
        .into_iter()
        .map(|answer| answer.expect("a whole row settles every question"))
        .collect())
}
