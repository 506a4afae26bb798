//! Upper and lower case.

use super::encoding::to_unicode;
use super::{Call, Table, methods, row};
use crate::ruby::expression::class::Class;
use crate::ruby::expression::fault::Outcome;
use crate::ruby::expression::object::Object;
use crate::ruby::expression::strings::Encoded;
use crate::text::{Encoding, Replace};

pub(super) const METHODS: Table = methods(
    &[Class::String, Class::Symbol],
    &[
        row("upcase", 0..=0, |call| call.like_this(upcase(call)?)),
        row("downcase", 0..=0, |call| call.like_this(downcase(call)?)),
        row("capitalize", 0..=0, |call| call.like_this(capitalize(call)?)),
        row("swapcase", 0..=0, |call| call.like_this(swapcase(call)?)),
        row("casecmp", 1..=1, |call| {
            let lower = |text: Encoded<'_>| text.bytes.to_ascii_lowercase();
            Ok(comparable(call)?.map(|[this, other]| lower(this).cmp(&lower(other)) as i64).into())
        }),
        row("casecmp?", 1..=1, |call| {
            let Some([this, other]) = comparable(call)? else { return Ok(Object::Nil) };
            let fold = |text| recase(call, recase(call, text, |_, _| Case::Upper)?, |_, _| Case::Lower);
            Ok((fold(this)? == fold(other)?).into())
        }),
    ],
);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Case {
    Upper,
    Lower,
    /// Upper case for the first letter that a character gives, so `ß` becomes `Ss`.
    Title,
}

pub(super) fn upcase<'a>(call: &Call<'a>) -> Outcome<Encoded<'a>> {
    recase(call, call.text()?, |_, _| Case::Upper)
}

pub(super) fn downcase<'a>(call: &Call<'a>) -> Outcome<Encoded<'a>> {
    recase(call, call.text()?, |_, _| Case::Lower)
}

pub(super) fn capitalize<'a>(call: &Call<'a>) -> Outcome<Encoded<'a>> {
    recase(call, call.text()?, |is_first, _| if is_first { Case::Title } else { Case::Lower })
}

pub(super) fn swapcase<'a>(call: &Call<'a>) -> Outcome<Encoded<'a>> {
    recase(call, call.text()?, |_, letter| if letter.is_lowercase() { Case::Upper } else { Case::Lower })
}

/// The texts of the receiver and the argument, if they are of one class and their encodings agree.
fn comparable<'a>(call: &Call<'a>) -> Outcome<Option<[Encoded<'a>; 2]>> {
    if call.argument(0).class() != call.this.class() {
        return Ok(None);
    }
    let this = call.text()?;
    let other = call.on(call.argument(0)).text()?;
    Ok(this.joint_encoding(other).ok().map(|_| [this, other]))
}

/// `choose` decides each letter's case, from whether it is the first and from the letter itself.
#[inline]
fn recase<'a>(call: &Call<'a>, text: Encoded<'a>, choose: impl Fn(bool, char) -> Case) -> Outcome<Encoded<'a>> {
    call.machine.build_text(text.encoding, |out| {
        let in_ascii = |is_first, byte: u8| match choose(is_first, byte.into()) {
            Case::Lower => byte.to_ascii_lowercase(),
            Case::Upper | Case::Title => byte.to_ascii_uppercase(),
        };
        if text.is_ascii() {
            out.extend(text.bytes.iter().enumerate().map(|(at, &byte)| in_ascii(at == 0, byte)));
            return Ok(());
        }
        for character in text.characters() {
            let is_first = out.is_empty();
            match *character {
                [byte @ ..0x80] => out.push(in_ascii(is_first, byte)),
                // In the multi-byte encodings of East Asia, Ruby changes only ASCII letters.
                _ if (character.len() == 1 || text.encoding == Encoding::UTF_8)
                    && let Some(letter) = to_unicode(text.with(character))
                    && write_letter(letter, choose(is_first, letter), text.encoding, out) => {}
                _ => out.extend(character),
            }
        }
        Ok(())
    })
}

/// Returns false, and writes nothing, if the encoding lacks the result.
fn write_letter(letter: char, case: Case, encoding: Encoding, out: &mut Vec<u8>) -> bool {
    let letters: String = match case {
        Case::Upper => letter.to_uppercase().collect(),
        Case::Lower => letter.to_lowercase().collect(),
        Case::Title => {
            letter.to_uppercase().take(1).chain(letter.to_uppercase().skip(1).flat_map(char::to_lowercase)).collect()
        }
    };
    let start = out.len();
    Encoding::UTF_8
        .transcode(letters.as_bytes(), encoding, Replace::default(), out)
        .inspect_err(|_| out.truncate(start))
        .is_ok()
}
