//! `String#succ`, which counts in letters and digits.

use crate::ruby::expression::fault::Outcome;
use crate::ruby::expression::machine::{Machine, STEP};
use crate::ruby::expression::strings::Encoded;

pub(super) fn successor<'a>(machine: &Machine<'a>, text: Encoded<'a>) -> Outcome<Encoded<'a>> {
    machine.spend(text.bytes.len() * STEP)?;
    let mut characters: Vec<_> = text.characters().map(<[u8]>::to_vec).collect();
    if !count_up(&mut characters)
        && let Some(last) = characters.last_mut()
    {
        match single(last).and_then(|last| (last..=char::MAX).nth(1)) {
            Some(next) => *last = next.to_string().into_bytes(),
            None => last.last_mut().into_iter().for_each(|byte| *byte = byte.wrapping_add(1)),
        }
    }
    machine.copy(text.with(&characters.concat()))
}

fn single(character: &[u8]) -> Option<char> {
    str::from_utf8(character).ok()?.chars().next()
}

/// Raises the last letter or digit, with a carry to the left. Returns false if the text has none.
fn count_up(characters: &mut Vec<Vec<u8>>) -> bool {
    // The place of the last carry, and what it becomes if no character takes it.
    let mut carry: Option<(usize, char)> = None;
    for at in (0..characters.len()).rev() {
        let Some(character) = single(&characters[at]).filter(|character| character.is_alphanumeric()) else { continue };
        // A carry crosses punctuation only to another character of its kind.
        if carry.is_some_and(|(from, first)| from > at + 1 && first.is_ascii_digit() != character.is_ascii_digit()) {
            break;
        }
        let (next, first) = match character {
            '9' => ('0', Some('1')),
            'z' => ('a', Some('a')),
            'Z' => ('A', Some('A')),
            _ => ((character..=char::MAX).nth(1).unwrap_or(character), None),
        };
        characters[at] = next.to_string().into_bytes();
        let Some(first) = first else { return true };
        carry = Some((at, first));
    }
    carry.inspect(|&(at, first)| characters.insert(at, vec![first as u8])).is_some()
}
