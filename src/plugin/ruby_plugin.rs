//! What the tools say about a plugin that runs in Ruby.

use std::fmt;
use std::path::PathBuf;

/// Why a plugin runs in Ruby.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RubyCause {
    NotBuiltIn,
    /// A file in a plugin folder registers it.
    File(PathBuf),
    /// The built-in plugin refuses the section with this message.
    Refused(String),
}

impl fmt::Display for RubyCause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotBuiltIn => formatter.write_str("it is not built in"),
            Self::File(path) => write!(formatter, "it is the file {}", path.display()),
            Self::Refused(message) => write!(formatter, "the built-in plugin refuses the section: {message}"),
        }
    }
}

/// A plugin that runs in Ruby.
#[derive(Clone, Debug)]
pub struct RubyPlugin {
    pub kind: &'static str,
    pub name: String,
    pub place: String,
    pub cause: RubyCause,
    /// Events may rest in a buffer of Fluentd's, where the agent's guarantees do not apply.
    pub has_own_buffer: bool,
}
