//! Each layer's input in one run, so that a variant which leaves the first layers alone can start after them.

use std::rc::Rc;

use ledger_kernels::Dtype;

use super::Batching;
use crate::files::Files;
use crate::job::Job;
use crate::variant::shared_layers;

/// Filled by the first run that is given it, and used by later runs of the same jobs.
#[derive(Default)]
pub struct Residuals {
    /// What made them: the model, and a description of the work.
    source: Option<(Rc<Files>, String)>,
    /// For each trip, the input of each layer and then the last layer's output.
    trips: Vec<Vec<Vec<f32>>>,
}

/// What one trip does with them.
pub(super) enum Sharing<'a> {
    None,
    Keep(&'a mut Vec<Vec<f32>>),
    /// The first layer to compute, and its input.
    Resume(usize, &'a [f32]),
}

/// What all the trips of one run do with them.
#[derive(Clone, Copy)]
pub(super) enum Use {
    Keep,
    ResumeAt(usize),
}

impl Residuals {
    pub(super) fn begin(
        &mut self,
        files: &Rc<Files>,
        work: (&[&Job], Batching, Option<Dtype>),
    ) -> Use {
        let work = format!("{work:?}");
        match &self.source {
            None => {
                self.source = Some((Rc::clone(files), work));
                Use::Keep
            }
            Some((kept, kept_work)) if *kept_work == work => Use::ResumeAt(shared_layers(
                (&kept.spec, &kept.faults),
                (&files.spec, &files.faults),
            )),
            Some(_) => Use::ResumeAt(0),
        }
    }

    pub(super) fn of_trip(&mut self, usage: Use, trip: usize) -> Sharing<'_> {
        match usage {
            Use::Keep => {
                self.trips.push(Vec::new());
                Sharing::Keep(&mut self.trips[trip])
            }
            Use::ResumeAt(0) => Sharing::None,
            Use::ResumeAt(layer) => Sharing::Resume(layer, &self.trips[trip][layer]),
        }
    }
}
