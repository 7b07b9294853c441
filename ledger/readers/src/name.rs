//! A field's name as words, however it is cased and joined.

/// Lower-case words joined by `_`. The lists that its methods take are phrases, so joined, with spaces between.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Name(String);

impl Name {
    /// `gpuName`, `GPU name` and `gpu-name` all give `gpu_name`.
    pub fn new(key: &str) -> Self {
        let mut name = String::with_capacity(key.len() + 2);
        let mut previous = '_';
        for letter in key.chars() {
            let starts_word =
                !previous.is_alphanumeric() || (previous.is_lowercase() && letter.is_uppercase());
            if letter.is_alphanumeric() {
                if starts_word && !name.is_empty() {
                    name.push('_');
                }
                name.extend(letter.to_lowercase());
            }
            previous = letter;
        }
        Self(name)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The place of this name in `list`.
    pub fn position(&self, list: &str) -> Option<usize> {
        list.split(' ').position(|phrase| phrase == self.0)
    }

    pub fn is(&self, list: &str) -> bool {
        self.position(list).is_some()
    }

    /// Whether a phrase of `list` occurs as whole words.
    pub fn has(&self, list: &str) -> bool {
        let tails = || {
            std::iter::once(&*self.0)
                .chain(self.0.match_indices('_').map(|(at, _)| &self.0[at + 1..]))
        };
        tails().any(|tail| list.split(' ').any(|phrase| after(tail, phrase).is_some()))
    }

    pub fn starts(&self, list: &str) -> bool {
        self.without_start(list).is_some()
    }

    pub fn ends(&self, list: &str) -> bool {
        let is_end = |phrase| {
            self.0
                .strip_suffix(phrase)
                .is_some_and(|rest| rest.is_empty() || rest.ends_with('_'))
        };
        list.split(' ').any(is_end)
    }

    /// What follows the first phrase of `list` with which this name starts.
    pub fn without_start(&self, list: &str) -> Option<Self> {
        list.split(' ')
            .find_map(|phrase| after(&self.0, phrase))
            .map(|rest| Self(rest.to_owned()))
    }

    pub fn first_word(&self) -> &str {
        self.0.split('_').next().unwrap_or_default()
    }

    /// This name followed by the words of `next`.
    pub fn join(&self, next: &Self) -> Self {
        Self(format!("{}_{}", self.0, next.0))
    }
}

fn after<'a>(words: &'a str, phrase: &str) -> Option<&'a str> {
    let rest = words.strip_prefix(phrase)?;
    if rest.is_empty() {
        Some(rest)
    } else {
        rest.strip_prefix('_')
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
    }
}
