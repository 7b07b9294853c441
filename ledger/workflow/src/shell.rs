//! Commands for the user to paste.

/// `words` as a shell would take them.
pub(crate) fn shell_words(words: &[impl AsRef<str>]) -> String {
    let mut quoted = Vec::new();
    for word in words.iter().map(AsRef::as_ref) {
        quoted.push(shlex::try_quote(word).map_or_else(|_| format!("{word:?}"), Into::into));
    }
    quoted.join(" ")
}
