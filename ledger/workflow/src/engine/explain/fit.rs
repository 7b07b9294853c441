//! Fits the dials of one or two guesses by Gauss-Newton steps. Broyden's update spares a trial for each derivative.

use super::candidate::{Candidate, Part};
use super::dial::Dial;
use super::probe::Probe;
use super::statistics::{dot, minus, plus_times, slopes};
use crate::engine::Error;

/// No fit takes more trials than this. From a good start, it is at float32's noise after six.
const MOST_STEPS: usize = 9;
/// A step is not worth a trial unless it promises to take away this part of what is left.
const LEAST_GAIN: f64 = 0.01;
/// A fit ends after this many steps that made it worse.
const MOST_FAILURES: usize = 2;
/// A step changes a logarithmic dial by no more than a factor of 10.
const LONGEST_STEP: f64 = std::f64::consts::LN_10;
/// A derivative is measured over this part of the way back to the checkpoint's own value.
const NUDGE: f64 = 0.03;
/// A rounder value is preferred if it lies within this many standard errors.
const ROUNDING_ERRORS: f64 = 2.0;
/// Nor can a value be known better than to this part of its distance from the checkpoint's.
const FINEST: f64 = 2e-6;

/// Gives a probe's numbers under some guesses; `None` if they are not finite.
pub type Trial<'a> = dyn FnMut(&[Part]) -> Result<Option<Vec<f64>>, Error> + 'a;

/// A dial that is being fitted.
pub struct Free {
    /// Which part's.
    pub index: usize,
    pub dial: Dial,
    /// Of the probe's numbers, by the dial's coordinate.
    pub derivative: Vec<f64>,
}

impl Free {
    /// From the numbers at another value of the dial.
    pub fn between(
        candidate: &Candidate,
        index: usize,
        dial: Dial,
        (value, numbers): (f64, &[f64]),
    ) -> Self {
        let distance = dial.coordinate(value) - dial.coordinate(candidate.parts[index].value);
        let change = minus(numbers, &candidate.numbers);
        Self {
            index,
            dial,
            derivative: change.iter().map(|change| change / distance).collect(),
        }
    }
}

/// Every dial of `candidate`, at the cost of a trial for each.
pub fn all_dials(candidate: &Candidate, trial: &mut Trial<'_>) -> Result<Vec<Free>, Error> {
    let mut free = Vec::new();
    for (index, part) in candidate.parts.iter().enumerate() {
        let Some(dial) = part.guess.dial() else {
            continue;
        };
        let [here, neutral] = [part.value, dial.neutral].map(|value| dial.coordinate(value));
        let mut parts = candidate.parts.clone();
        parts[index].value = dial.value(here + NUDGE * (neutral - here));
        if parts[index].value != part.value
            && let Some(numbers) = trial(&parts)?
        {
            free.push(Free::between(
                candidate,
                index,
                dial,
                (parts[index].value, &numbers),
            ));
        }
    }
    Ok(free)
}

/// Moves the `free` dials of `best` to where the least of the run is left unexplained.
pub fn fit(
    probe: &Probe<'_>,
    mut best: Candidate,
    mut free: Vec<Free>,
    trial: &mut Trial<'_>,
) -> Result<Candidate, Error> {
    let mut failures = 0;
    for _ in 0..MOST_STEPS {
        let left = minus(&probe.recorded, &best.numbers);
        let derivatives: Vec<_> = free.iter().map(|free| free.derivative.clone()).collect();
        let (mut parts, mut steps) = (best.parts.clone(), Vec::new());
        let (mut predicted, mut is_significant) = (vec![0.0; left.len()], false);
        for (free, slope) in free
            .iter()
            .zip(slopes(&left, &derivatives, &probe.clusters))
        {
            let (dial, part) = (&free.dial, &mut parts[free.index]);
            let longest = if dial.power == 0 {
                LONGEST_STEP
            } else {
                f64::INFINITY
            };
            let here = dial.coordinate(part.value);
            part.value = dial.value(here + slope.value.clamp(-longest, longest));
            (part.error, best.parts[free.index].error) = (slope.error, slope.error);
            let step = dial.coordinate(part.value) - here;
            is_significant |= step.abs() > slope.error;
            predicted = plus_times(&predicted, step, &free.derivative);
            steps.push(step);
        }
        let hoped = minus(&left, &predicted);
        if !is_significant || dot(&hoped, &hoped) > (1.0 - LEAST_GAIN) * dot(&left, &left) {
            break;
        }
        let Some(numbers) = trial(&parts)? else {
            break;
        };

        let surprise = minus(&minus(&numbers, &best.numbers), &predicted);
        // Each dial takes the blame in step with how much it was meant to do, so that their scales do not matter.
        let efforts: Vec<f64> = derivatives
            .iter()
            .zip(&steps)
            .map(|(each, step)| dot(each, each) * step)
            .collect();
        for (free, effort) in free.iter_mut().zip(&efforts) {
            free.derivative =
                plus_times(&free.derivative, effort / dot(&efforts, &steps), &surprise);
        }
        let now_left = minus(&probe.recorded, &numbers);
        if dot(&now_left, &now_left) < dot(&left, &left) {
            best = Candidate { parts, numbers };
        } else {
            failures += 1;
        }
        if failures == MOST_FAILURES {
            break;
        }
    }
    Ok(best)
}

/// `parts`, each with the roundest value that fits as well as its own.
pub fn rounded(parts: &[Part]) -> Vec<Part> {
    let mut parts = parts.to_vec();
    for part in &mut parts {
        if let Some(dial) = part.guess.dial() {
            let distance = (dial.coordinate(part.value) - dial.coordinate(dial.neutral)).abs();
            let slack = (ROUNDING_ERRORS * part.error).clamp(FINEST * distance, distance / 4.0);
            part.value = dial.roundest(part.value, slack);
        }
    }
    parts
}
