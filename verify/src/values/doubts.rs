//! Whether values past a derived limit may be noise all the same, of a kind that the baseline does not rule out.

use ledger_schemas::{Finding, Precision, Run};

use super::causes::{Evidence, few_sequences, single_token};
use super::recorded;

/// No limit of a mixture of experts is this many times a dense model's, in a half precision.
const EXPERTS_OVER_DENSE: f64 = 10.0;
/// Rounding moves values both ways. If this many distinct ones all move one way, it is not rounding.
const ENOUGH_SIGNS: f64 = 16.0;
/// If this many tokens, and a quarter of all that moved, agree as only float32 runs do, both runs are of float32.
const ENOUGH_CLOSE_TOKENS: u64 = 8;
/// This many tokens do not stay equal to the bit by chance.
const ENOUGH_EQUAL_TOKENS: u64 = 4;
/// After a change of batch, many tokens that follow a move are still equal, but not this fraction.
const NEARLY_ALL: f64 = 0.9;
/// Differences within this fraction of each other are one amount, but for float32's rounding.
const SAME_AMOUNT: f64 = 1e-4;

/// A drift, and what its limit took for granted.
pub(super) struct Doubts<'a> {
    pub baseline: &'a Run,
    pub evidence: Evidence<'a>,
    /// Whether the baseline could have run in a coarser precision. It could not if the candidate shows a grid that
    /// the baseline would have shown too.
    pub precision_is_open: bool,
    /// Whether the limit is that of a mixture of experts.
    pub experts: bool,
    /// Whether the differences pass the limit of a precision, with or without experts.
    pub would_pass: &'a dyn Fn(Precision, bool) -> bool,
}

impl Doubts<'_> {
    /// Why drift cannot be asserted.
    pub fn reason(&self) -> Option<String> {
        if self.all_move_one_way() {
            return None;
        }
        self.rare_routing()
            .or_else(|| self.coarser_precision())
            .or_else(|| self.unstated_experts())
    }

    /// In a fine precision a near-tie in routing is rare, but moves its sequence as far as it does in bfloat16.
    fn rare_routing(&self) -> Option<String> {
        let evidence = &self.evidence;
        let is_local = || few_sequences(evidence).is_some() || single_token(evidence).is_some();
        let fits = self.experts
            && evidence.precision < Precision::Bfloat16
            && is_local()
            && (self.would_pass)(Precision::Bfloat16, true);
        let reason = "a few sequences moved past the limit, though no further than a near-tie in routing can move them; judge them with --tolerance";
        fits.then(|| reason.to_owned())
    }

    fn coarser_precision(&self) -> Option<String> {
        if !self.may_be_half_precision() || !(self.would_pass)(Precision::Bfloat16, false) {
            return None;
        }
        let finest = if (self.would_pass)(Precision::Float16, false) {
            Precision::Float16
        } else {
            Precision::Bfloat16
        };
        let assumed = self.evidence.precision;
        Some(format!(
            "{assumed} was only assumed, and the differences are within {finest} noise; give A's precision with --dtype"
        ))
    }

    fn unstated_experts(&self) -> Option<String> {
        let name = recorded::name_like_experts(self.baseline).filter(|_| !self.experts)?;
        let precision = if self.may_be_half_precision() {
            Precision::Bfloat16
        } else {
            self.evidence.precision
        };
        let flags = if precision == self.evidence.precision {
            "--experts"
        } else {
            "--experts and --dtype"
        };
        (self.would_pass)(precision, true).then(|| {
            format!("the differences are within the noise of a mixture of experts; if {name} is one, give {flags}")
        })
    }

    /// Whether float32 was only assumed, and the differences do not bear it out.
    fn may_be_half_precision(&self) -> bool {
        if !self.precision_is_open || self.evidence.precision > Precision::Float32 {
            return false;
        }
        let uncertain = &self.evidence.all.uncertain;
        let many_agree_as_in_float32 = uncertain.barely_moved >= ENOUGH_CLOSE_TOKENS
            && 4 * uncertain.barely_moved >= uncertain.moved;
        !many_agree_as_in_float32 && !self.moves_stand_alone()
    }

    /// Whether single values moved and left the others alone. An error of rounding reaches the tokens that follow it.
    fn moves_stand_alone(&self) -> bool {
        let all = self.evidence.all;
        let only_one_moved = all.sizes.len() == 1 && all.total.scored.count > ENOUGH_EQUAL_TOKENS;
        let (downstream, equal) = (all.uncertain.downstream, all.uncertain.equal_downstream);
        let none_reached_far =
            equal >= ENOUGH_EQUAL_TOKENS && equal as f64 > NEARLY_ALL * downstream as f64;
        only_one_moved || none_reached_far || single_token(&self.evidence).is_some()
    }

    /// Whether many values moved one way, or a few by one amount. Rounding does neither.
    fn all_move_one_way(&self) -> bool {
        let all = self.evidence.all;
        let moved = all.sizes.len() as u64;
        let distinct = moved as f64 / all.repeats;
        let by_one_amount = || {
            all.sizes
                .iter()
                .all(|&size| f64::from(size) > (1.0 - SAME_AMOUNT) * all.total.largest)
        };
        (all.rises == 0 || all.rises == moved)
            && (distinct >= ENOUGH_SIGNS || (distinct >= 2.0 && by_one_amount()))
    }

    /// A run that did not see its model's files may be of a mixture of experts, with nothing to show it.
    pub fn note_on_experts(&self) -> Option<Finding> {
        let Evidence {
            precision,
            exceeded,
            ..
        } = &self.evidence;
        let is_open = !self.experts
            && *precision > Precision::Float32
            && !recorded::saw_model_files(self.baseline);
        let is_near = exceeded
            .iter()
            .all(|test| test.value < EXPERTS_OVER_DENSE * test.limit);
        (is_open && is_near && (self.would_pass)(*precision, true)).then(|| {
            Finding::note("experts", "a mixture of experts could be this noisy")
                .advise("if A's model is one, give --experts")
        })
    }
}
