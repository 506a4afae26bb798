//! Embedded Ruby that the agent's own interpreter cannot run.

use super::Place;

/// A real Ruby.
pub trait EmbeddedRuby {
    /// Runs the code of a `#{…}`. The text is `None` after `use_default` or `use_nil`.
    fn evaluate(&self, code: &str, worker: usize, place: &Place) -> Result<(Option<String>, Snippet), String>;
}

/// Code that a real Ruby has run while the configuration was loaded.
#[derive(Clone, Debug)]
pub struct Snippet {
    pub code: String,
    pub worker: usize,
    /// What commands in backticks are assumed to print, if they are not run.
    pub command_output: Option<&'static str>,
    pub place: Place,
}
