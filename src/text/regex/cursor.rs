//! Reads the small tokens of a regex's source: escaped characters, counts and names.

use crate::text::convert::control_escape;

/// The error is the reason why a regex is refused.
pub type RegexResult<T> = Result<T, String>;

/// The source that is still to be read.
#[derive(Clone, Copy, Default)]
pub struct RegexCursor<'a>(pub &'a str);

impl<'a> RegexCursor<'a> {
    pub fn peek(self) -> Option<char> {
        self.0.chars().next()
    }

    pub fn take(&mut self) -> Option<char> {
        self.peek().inspect(|character| self.0 = &self.0[character.len_utf8()..])
    }

    pub fn eat(&mut self, prefix: &str) -> bool {
        self.0.strip_prefix(prefix).inspect(|rest| self.0 = rest).is_some()
    }

    /// Reads the text before `end`, and skips `end`.
    pub fn until(&mut self, end: char) -> RegexResult<&'a str> {
        let text;
        (text, self.0) = self.0.split_once(end).ok_or_else(|| format!("`{end}` is missing"))?;
        Ok(text)
    }

    /// Reads `<name>` or `'name'`, if one is next.
    pub fn name(&mut self) -> RegexResult<Option<&'a str>> {
        match () {
            () if self.eat("<") => self.until('>').map(Some),
            () if self.eat("'") => self.until('\'').map(Some),
            () => Ok(None),
        }
    }

    pub fn number(&mut self, radix: u32, most_digits: usize) -> Option<u32> {
        let length = self.0.chars().take(most_digits).take_while(|digit| digit.is_digit(radix)).count();
        let digits;
        (digits, self.0) = self.0.split_at(length);
        (length > 0).then(|| u32::from_str_radix(digits, radix).unwrap_or(u32::MAX))
    }

    /// Reads `{n}`, `{n,}`, `{,m}` or `{n,m}`, and returns it in PCRE2's syntax. Any other brace is literal text.
    pub fn interval(&mut self) -> Option<String> {
        let mut ahead = Self(self.0.strip_prefix('{')?);
        let least = ahead.number(10, usize::MAX);
        let has_comma = ahead.eat(",");
        let most = ahead.number(10, usize::MAX);
        let interval = match (least, most) {
            (None, None) => return None,
            (least, Some(most)) => format!("{{{},{most}}}", least.unwrap_or(0)),
            (Some(least), None) => format!("{{{least}{}}}", if has_comma { "," } else { "" }),
        };
        *self = Self(ahead.0.strip_prefix('}')?);
        Some(interval)
    }

    /// Reads an escape of literal text, after its backslash. Only `\u{…}` gives more than one character.
    pub fn escaped_text(&mut self) -> RegexResult<String> {
        if let Some(first) = self.escaped_byte()? {
            let mut bytes = vec![first];
            while bytes.len() < first.leading_ones() as usize && self.eat("\\") {
                bytes.push(self.escaped_byte()?.unwrap_or_default());
            }
            return String::from_utf8(bytes).map_err(|_| format!("the bytes from `\\x{first:02X}` on are not UTF-8"));
        }
        let code_point = |digits: &str| {
            let character = u32::from_str_radix(digits, 16).ok().and_then(char::from_u32);
            character.ok_or_else(|| "`\\u` needs a character's code, as in `\\u00e9` or `\\u{1f600}`".to_string())
        };
        let character = match self.take().ok_or("it ends with a backslash")? {
            'u' if self.eat("{") => return self.until('}')?.trim().split(' ').map(code_point).collect(),
            'u' => code_point(&(0..4).map(|_| self.take().unwrap_or(' ')).collect::<String>())?,
            letter if letter == 'c' || letter == 'C' && self.eat("-") => match self.take() {
                Some(key) if key.is_ascii() && key != '\\' => char::from(key as u8 & 0x1f),
                _ => return Err("a control escape needs an ASCII character, as in `\\cA`".into()),
            },
            letter @ ('C' | 'M') => return Err(format!("the escape `\\{letter}` is not supported")),
            other => control_escape(other).map_or(other, char::from),
        };
        Ok(character.into())
    }

    fn escaped_byte(&mut self) -> RegexResult<Option<u8>> {
        let byte = match self.eat("x") {
            true => Some(self.number(16, 2).ok_or("`\\x` needs hex digits")?),
            false => self.number(8, 3),
        };
        byte.map(u8::try_from).transpose().map_err(|_| "an octal escape is above `\\377`".into())
    }
}
