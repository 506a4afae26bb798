//! The globals `crypto` and `base64`: digests, keyed digests and Base64.

use std::sync::Arc;

use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use base64::{Engine, alphabet};
use hmac::digest::Digest;
use hmac::digest::block_api::BlockSizeUser;
use hmac::{KeyInit, Mac, SimpleHmac};
use mlua::{BorrowedStr, Lua, LuaString, Value};

use super::budget::Budget;
use super::error::{fail, with_reason};
use crate::text::hex_digits;

/// Hashing or encoding this many bytes costs one instruction.
const BYTES_PER_INSTRUCTION: usize = 4;
const LENIENT_BASE64: GeneralPurpose = GeneralPurpose::new(
    &alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub fn install(lua: &Lua, budget: &Arc<Budget>) -> mlua::Result<()> {
    let budget = budget.clone();
    let spend = move |lua: &Lua, bytes: usize| budget.spend(lua, (10 + bytes / BYTES_PER_INSTRUCTION) as u64);
    let [for_digest, for_hmac, for_encode, for_decode] = [(); 4].map(|()| spend.clone());
    let digest = move |lua: &Lua, (algorithm, text, form): (BorrowedStr, LuaString, Option<BorrowedStr>)| {
        let text = text.as_bytes();
        for_digest(lua, text.len())?;
        written(lua, &hash(&algorithm, None, &text)?, form.as_deref())
    };
    let hmac =
        move |lua: &Lua, (algorithm, key, text, form): (BorrowedStr, LuaString, LuaString, Option<BorrowedStr>)| {
            let key = key.as_bytes();
            let text = text.as_bytes();
            for_hmac(lua, key.len() + text.len())?;
            written(lua, &hash(&algorithm, Some(&key), &text)?, form.as_deref())
        };
    let encode = move |lua: &Lua, (text, form): (LuaString, Option<BorrowedStr>)| {
        let text = text.as_bytes();
        for_encode(lua, text.len())?;
        match form.as_deref() {
            None => lua.create_string(STANDARD.encode(&*text)),
            Some("url") => lua.create_string(URL_SAFE_NO_PAD.encode(&*text)),
            Some(_) => fail("the second argument of `base64.encode` must be \"url\" or nil"),
        }
    };
    let decode = move |lua: &Lua, text: LuaString| {
        let text = text.as_bytes();
        for_decode(lua, text.len())?;
        Ok(with_reason(match from_base64(&text) {
            Some(bytes) => Ok(Value::String(lua.create_string(bytes)?)),
            None => Err("invalid Base64".into()),
        }))
    };
    let crypto = [("digest", lua.create_function(digest)?), ("hmac", lua.create_function(hmac)?)];
    let base64 = [("encode", lua.create_function(encode)?), ("decode", lua.create_function(decode)?)];
    lua.globals().set("crypto", lua.create_table_from(crypto)?)?;
    lua.globals().set("base64", lua.create_table_from(base64)?)
}

fn hash(algorithm: &str, key: Option<&[u8]>, text: &[u8]) -> mlua::Result<Vec<u8>> {
    let hash = match &*algorithm.to_ascii_lowercase() {
        "md5" => hash_with::<md5::Md5>,
        "sha1" => hash_with::<sha1::Sha1>,
        "sha224" => hash_with::<sha2::Sha224>,
        "sha256" => hash_with::<sha2::Sha256>,
        "sha384" => hash_with::<sha2::Sha384>,
        "sha512" => hash_with::<sha2::Sha512>,
        // The message leaves the argument out, since it may be a key in the wrong place.
        _ => return fail("the algorithm must be md5, sha1, sha224, sha256, sha384 or sha512"),
    };
    hash(key, text)
}

fn hash_with<D: Digest + BlockSizeUser>(key: Option<&[u8]>, text: &[u8]) -> mlua::Result<Vec<u8>> {
    let Some(key) = key else { return Ok(D::digest(text).to_vec()) };
    Ok(SimpleHmac::<D>::new_from_slice(key).or_else(fail)?.chain_update(text).finalize().into_bytes().to_vec())
}

fn written(lua: &Lua, digest: &[u8], form: Option<&str>) -> mlua::Result<LuaString> {
    match form.unwrap_or("hex") {
        "hex" => lua.create_string(Vec::from_iter(hex_digits(digest))),
        "raw" => lua.create_string(digest),
        _ => fail("the form of a digest must be \"hex\" or \"raw\""),
    }
}

/// Takes either alphabet, with or without padding, and skips white space.
fn from_base64(text: &[u8]) -> Option<Vec<u8>> {
    let standard = text.iter().filter(|byte| !byte.is_ascii_whitespace()).map(|&byte| match byte {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    });
    LENIENT_BASE64.decode(Vec::from_iter(standard)).ok()
}
