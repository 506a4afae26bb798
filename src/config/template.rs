//! A value as it is written, with the Ruby that it embeds.

use super::{Error, Place, secrets};

/// Runs a command in backticks, and returns what it prints.
pub type RunCommand<'a> = dyn FnMut(&str) -> Result<String, String> + 'a;

/// Why a statement cannot be read. It never quotes a value, which may be a secret.
#[derive(Debug, Default)]
pub struct SyntaxError {
    pub message: String,
    pub help: Option<&'static str>,
}

impl SyntaxError {
    pub fn new(message: impl Into<String>, help: Option<&'static str>) -> Self {
        Self { message: message.into(), help }
    }

    pub fn at(self, place: &Place) -> Error {
        Error { help: self.help.map(String::from), ..Error::new(place, self.message) }
    }
}

pub const QUOTE_IT: &str = "to keep a value exactly as it is written, put all of it in single quotes";

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    Plain(String),
    /// The code between `#{` and `}`.
    Ruby(String),
}

impl From<&str> for Piece {
    fn from(text: &str) -> Self {
        Self::Plain(text.into())
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Template {
    pub pieces: Vec<Piece>,
    /// Whether the expanded text must be a JSON array or hash.
    pub is_json: bool,
}

impl From<&str> for Template {
    fn from(text: &str) -> Self {
        Self { pieces: vec![text.into()], is_json: false }
    }
}

impl Template {
    /// Plain pieces are merged, so that a long value is not held as many small ones.
    pub fn and(mut self, piece: Piece) -> Self {
        match (self.pieces.last_mut(), piece) {
            (Some(Piece::Plain(text)), Piece::Plain(more)) => *text += &more,
            (_, piece) => self.pieces.push(piece),
        }
        self
    }

    /// The unexpanded source, if it takes text from the environment, a file or a command.
    pub fn written(&self) -> Option<String> {
        let reads_outside = |piece: &Piece| matches!(piece, Piece::Ruby(code) if secrets::reads_outside(code));
        self.pieces.iter().any(reads_outside).then(|| self.unexpanded())?
    }

    /// The unexpanded source, if it has embedded Ruby.
    pub fn unexpanded(&self) -> Option<String> {
        let written = |piece: &Piece| match piece {
            Piece::Plain(text) => text.clone(),
            Piece::Ruby(code) => format!("#{{{code}}}"),
        };
        let has_ruby = self.pieces.iter().any(|piece| matches!(piece, Piece::Ruby(_)));
        has_ruby.then(|| self.pieces.iter().map(written).collect())
    }

    /// The text, or `None` after `use_default` or `use_nil`. The length of what Ruby yields is subtracted from
    /// `bytes_left`.
    pub fn expand(
        &self,
        evaluate: &mut dyn FnMut(&str) -> Result<Option<String>, String>,
        bytes_left: &mut u64,
    ) -> Result<Option<String>, SyntaxError> {
        let mut text = String::new();
        for piece in &self.pieces {
            match piece {
                Piece::Plain(plain) => text += plain,
                Piece::Ruby(code) => match evaluate(code) {
                    Ok(Some(value)) => {
                        let too_much = || SyntaxError::new("embedded Ruby makes the configuration too large", None);
                        *bytes_left = bytes_left.checked_sub(value.len() as u64).ok_or_else(too_much)?;
                        secrets::add_result(code, &value);
                        text += &value;
                    }
                    Ok(None) => return Ok(None),
                    Err(error) => return Err(SyntaxError::new(format!("in embedded Ruby: {error}"), None)),
                },
            }
        }
        if !self.is_json {
            return Ok(Some(text));
        }
        serde_json::from_str::<serde_json::Value>(&text).map(|value| Some(value.to_string())).map_err(|error| {
            SyntaxError::new(
                format!("a value that starts with `[` or `{{` must be JSON: {error} of it"),
                Some(QUOTE_IT),
            )
        })
    }
}
