//! Mutated bodies in each format: the items do not depend on how the body arrives.

use std::borrow::Cow;

use super::forms::{self, Multipart};
use super::items::{self, JsonAs};
use super::window::{Allowance, Window};
use crate::event::repeated;
use crate::testing::fuzz::{GoOn, check_mutations, run_briefly, run_for_a_while};

const ALLOWANCE: Allowance = Allowance { work: usize::MAX, item: usize::MAX, is_oversize: false };

/// Adds the items of a body, and returns `None` if it is refused.
type Split = for<'a> fn(&dyn Fn() -> Window<'a>, &mut Vec<Vec<u8>>) -> Option<()>;

const CASES: [(Split, &[u8]); 5] = [
    (json, br#" [{"a":[1,"\ud83d\ude00"]} /* b */, -12.5e3,[],true ,"]"] // c"#),
    (msgpack, b"\x92\x82\xa1a\x01\xa1a\xc4\x01v\x80\xdc\0\x01\x81\xa1k\x91\xcb\0\0\0\0\0\0\0\0\x07"),
    (lines, b"{}\r\n\n[1]\n2"),
    (form, b"time=1.5&&js%6Fn=%7B%22a%22:+1%7D&b&c=%4"),
    (
        multipart,
        b"--b\r\nContent-Disposition: form-data; name=\"json\"\r\n\r\n{}\r\n--b\r\nA: b\r\n\r\n1\r\n-\r\n--b--\r\n",
    ),
];

fn collect(found: &mut Vec<Vec<u8>>, is_msgpack: bool) -> impl items::Take {
    move |item: Cow<'_, [u8]>| {
        assert!(!is_msgpack || repeated::check(&item).is_ok_and(|it| it.length == item.len() && !it.has_repeats));
        found.push(item.into());
        Ok(())
    }
}

fn json<'a>(open: &dyn Fn() -> Window<'a>, found: &mut Vec<Vec<u8>>) -> Option<()> {
    items::json(&mut open(), JsonAs::Msgpack, collect(found, true)).ok()?.ok()
}

fn msgpack<'a>(open: &dyn Fn() -> Window<'a>, found: &mut Vec<Vec<u8>>) -> Option<()> {
    items::msgpack(&mut open(), collect(found, true)).ok()?.ok()
}

fn lines<'a>(open: &dyn Fn() -> Window<'a>, found: &mut Vec<Vec<u8>>) -> Option<()> {
    items::lines(&mut open(), collect(found, false)).ok()
}

fn form<'a>(open: &dyn Fn() -> Window<'a>, found: &mut Vec<Vec<u8>>) -> Option<()> {
    let mut fields = Vec::new();
    forms::scan_form(open(), |name, _, range| fields.push((name.to_vec(), range))).ok()?;
    // Each value costs a pass over the form, and the input reads only one.
    for (name, range) in fields.into_iter().take(4) {
        found.extend([name, forms::form_value(open(), range, ALLOWANCE).ok()?.fill(usize::MAX).ok()?.to_vec()]);
    }
    Some(())
}

fn multipart<'a>(open: &dyn Fn() -> Window<'a>, found: &mut Vec<Vec<u8>>) -> Option<()> {
    let mut parts = Multipart::new(open(), "multipart/form-data; boundary=b").ok()?;
    while let Some(name) = parts.next_part().ok()? {
        let mut part = name.as_bytes().to_vec();
        while let Some(chunk) = parts.next_chunk().ok()? {
            part.extend_from_slice(&chunk);
        }
        found.push(part);
    }
    parts.finish().ok()
}

fn fuzz(seed: u64, go_on: GoOn<'_>) -> (u64, u64) {
    check_mutations(seed, go_on, &CASES.map(|(_, sample)| sample), |index, input, random| {
        let (split, _) = CASES[index];
        let step = random.usize(1..20);
        let in_steps = || {
            let mut parts = input.chunks(step);
            Window::new(ALLOWANCE, move |out| Ok(parts.next().inspect(|part| out.extend_from_slice(part)).is_some()))
        };
        let mut expected = Vec::new();
        let mut found = Vec::new();
        let outcome = split(&|| Window::whole(input), &mut expected);
        assert_eq!((split(&in_steps, &mut found), found), (outcome, expected), "in steps of {step}");
        outcome.is_some()
    })
}

#[test]
fn a_mutated_body_gives_the_same_items_however_it_arrives() {
    run_briefly(fuzz, 3000);
}

#[test]
#[ignore = "runs for TAILFWD_FUZZ_SECONDS"]
fn no_mutation_panics_or_hangs() {
    run_for_a_while(fuzz);
}
