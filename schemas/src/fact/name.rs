//! A field's name as words, however it is cased and joined.

/// Lower-case words joined by `_`.
///
/// The lists that its methods take are phrases, joined in the same way, with spaces between them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Name(String);

impl Name {
    /// `gpuName`, `GPU name` and `gpu-name` all give `gpu_name`.
    pub fn new(key: &str) -> Self {
        let mut name = String::with_capacity(key.len() + 2);
        let mut previous = '_';
        for letter in key.chars() {
            if letter.is_alphanumeric() {
                let is_hump = previous.is_lowercase() && letter.is_uppercase();
                if (is_hump || !previous.is_alphanumeric()) && !name.is_empty() {
                    name.push('_');
                }
                name.extend(letter.to_lowercase());
            }
            previous = letter;
        }
        Self(name)
    }

    /// The words, joined by `_`.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Each word.
    pub fn words(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.split('_')
    }

    /// The place of this name in `list`.
    pub fn position(&self, list: &str) -> Option<usize> {
        list.split(' ').position(|phrase| phrase == self.0)
    }

    /// Whether the whole name is in `list`.
    pub fn is(&self, list: &str) -> bool {
        self.position(list).is_some()
    }

    /// Whether every word is in one of `lists`, so that no part of the name is left unexplained.
    pub fn is_made_of(&self, lists: &[&str]) -> bool {
        self.words()
            .all(|word| lists.iter().any(|list| is_in(list, word)))
    }

    /// Whether a phrase of `list` occurs as whole words.
    pub fn has(&self, list: &str) -> bool {
        let mut rest = self.0.as_str();
        loop {
            if list.split(' ').any(|phrase| after(rest, phrase).is_some()) {
                return true;
            }
            match rest.split_once('_') {
                Some((_, later_words)) => rest = later_words,
                None => return false,
            }
        }
    }

    /// Whether the name begins with a phrase of `list`.
    pub fn starts(&self, list: &str) -> bool {
        list.split(' ')
            .any(|phrase| after(&self.0, phrase).is_some())
    }

    /// Whether the name ends with a phrase of `list`.
    pub fn ends(&self, list: &str) -> bool {
        let is_boundary = |before: &str| before.is_empty() || before.ends_with('_');
        list.split(' ')
            .any(|phrase| self.0.strip_suffix(phrase).is_some_and(is_boundary))
    }

    /// What follows the first phrase of `list` with which this name starts.
    pub fn without_start(&self, list: &str) -> Option<Self> {
        let rest = list.split(' ').find_map(|phrase| after(&self.0, phrase))?;
        Some(Self(rest.to_owned()))
    }

    /// The name without the words for which `is_dropped` holds.
    pub fn without(&self, is_dropped: impl Fn(&str) -> bool) -> Self {
        let kept: Vec<&str> = self.words().filter(|word| !is_dropped(word)).collect();
        Self(kept.join("_"))
    }

    /// This name followed by the words of `next`.
    pub fn join(&self, next: &Self) -> Self {
        Self(format!("{}_{}", self.0, next.0))
    }
}

/// Whether `word` is one of the words of `list`.
pub(super) fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// What follows `phrase` at the start of `words`.
fn after<'a>(words: &'a str, phrase: &str) -> Option<&'a str> {
    match words.strip_prefix(phrase)? {
        "" => Some(""),
        rest => rest.strip_prefix('_'),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_words_match() {
        let name = Name::new("meanTokens per-Second");
        assert_eq!(name.as_str(), "mean_tokens_per_second");
        assert!(name.has("per_second") && name.starts("mean") && name.ends("second"));
        assert!(!name.has("token sec") && !name.starts("me") && !name.ends("cond"));
        assert!(
            name.is_made_of(&["mean tokens", "per second"])
                && !name.is_made_of(&["tokens per second"])
        );
    }
}
