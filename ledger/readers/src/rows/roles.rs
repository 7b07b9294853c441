//! What a field of a row is, by its name.

use crate::name::Name;

const LOGPROBS: &str = "logprob logprobs log_prob log_probs logp logps log_p lp lps ll lls loglik loglikelihood \
    loglikelihoods log_likelihood log_likelihoods logprobability log_probability log_probabilities nll nlls \
    surprisal surprisals token_losses per_token_loss";
/// Words that make a logprob's name that of a setting, a count or a comparison.
const NOT_LOGPROBS: &str = "max min num n k mode ids id return requested enabled available count std var delta diff \
    threshold ratio margin gain rank has include request";
const OUTPUTS: &str = "text generated_text output_text completion_text response_text completion completions response \
    responses output outputs generation generations generated prediction predictions pred model_output model_answer \
    model_response raw_output raw_response decoded decoded_text reply continuation hypothesis gen_text message \
    generated_texts out sampled";

/// The part that a field plays in a row's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// One logprob, or one for each token.
    Logprobs,
    /// The logprobs of the prompt's own tokens.
    PromptLogprobs,
    /// The alternatives at each position.
    Top,
    /// The tokens, as ids or as text.
    Tokens,
    /// The complete output, as text.
    Output,
    Finish,
    None,
}

pub(crate) fn role(name: &Name) -> Role {
    let is_input = name.has("prompt input context prefill");
    let is_logprobs = name.has(LOGPROBS) || name.ends("token_probs");
    match () {
        () if name.has("top topk top5 top10 top20") && (is_logprobs || name.ends("tokens"))
            || name.is("alternatives top topk top5 top10 top20") =>
        {
            Role::Top
        }
        () if is_logprobs && name.has(NOT_LOGPROBS) => Role::None,
        () if is_logprobs && is_input => Role::PromptLogprobs,
        () if is_logprobs => Role::Logprobs,
        () if name.has("stop eos bos pad logprob think special prompt input context prefill")
            && !name.is("stop_reason") =>
        {
            Role::None
        }
        () if name.ends(
            "token_ids tokens toks output_ids completion_ids generated_ids response_ids target_ids gen_ids \
            continuation_ids answer_ids token_strs",
        ) =>
        {
            Role::Tokens
        }
        () if name.is(OUTPUTS)
            || (name.has("pred predicted prediction") && name.ends("label answer choice class text")) =>
        {
            Role::Output
        }
        () if name.is("finish_reason stop_reason done_reason finish") => Role::Finish,
        () => Role::None,
    }
}

/// How well a name suits the main score of a row, the least being best: a sum before a mean, a plain name first.
pub(super) fn prominence(field: &str) -> (bool, usize, bool, usize, &str) {
    let name = Name::new(field.rsplit('.').next().unwrap_or(field));
    let is_aside = name
        .has("mean avg average norm normalized normalised per first last prompt ref reference empty prior baseline");
    (
        is_aside,
        field.matches('.').count(),
        !name.has("sum total cumulative"),
        name.as_str().matches('_').count(),
        field,
    )
}

/// Equal for fields that matter equally: `chosen.logprob` and `rejected.logprob`, or `logprobs.A` and `logprobs.B`.
pub(super) fn family(field: &str) -> (usize, &str) {
    let holder = field
        .split('.')
        .find(|key| role(&Name::new(key)) == Role::Logprobs);
    (field.matches('.').count(), holder.unwrap_or(field))
}

/// The first word of a name such as `answer_token_ids`, which ties it to `answer_logprobs`.
pub(super) fn qualifier(name: &Name) -> &str {
    let word = name.first_word();
    let is_generic = Name::new(word).is("token tokens top sum total cumulative mean avg per log")
        || Name::new(word).is(LOGPROBS);
    if is_generic { "" } else { word }
}
