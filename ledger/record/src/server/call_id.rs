//! The ids of the sequences that the proxy records: `call-PROMPT`, then `call-PROMPT-2` for that prompt's next call.

const PREFIX: &str = "call-";

/// The parts of such an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallId<'a> {
    /// The short digest of what was asked.
    pub prompt: &'a str,
    /// Which call with that prompt this is, from 1.
    pub number: u32,
    /// Empty for an output, and `/prompt` for a prompt that was scored.
    pub suffix: &'a str,
}

impl<'a> CallId<'a> {
    /// `None` for any other id.
    pub fn parse(id: &'a str) -> Option<Self> {
        let rest = id.strip_prefix(PREFIX)?;
        let (call, suffix) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (prompt, number) = match call.split_once('-') {
            Some((prompt, number)) => (prompt, number.parse().ok()?),
            None => (call, 1),
        };
        Some(Self {
            prompt,
            number,
            suffix,
        })
    }

    /// The same id, for the call `number`.
    pub fn with_number(self, number: u32) -> String {
        let Self { prompt, suffix, .. } = self;
        match number {
            1 => format!("{PREFIX}{prompt}{suffix}"),
            _ => format!("{PREFIX}{prompt}-{number}{suffix}"),
        }
    }

    /// The id without its suffix, which all the sequences of one call share.
    pub fn whole_call(self) -> String {
        Self { suffix: "", ..self }.with_number(self.number)
    }
}
