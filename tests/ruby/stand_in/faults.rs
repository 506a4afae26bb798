//! The faults that a record asks for with its message. With ` once` after it, only the first attempt has the fault.

use std::fs::File;
use std::io;

use serde_json::{Value, json};

use super::linger;
use super::wire::{Wire, frame};

/// Returns false if the request has been answered with an exception.
pub fn survives(message: &str, wire: &mut Wire) -> io::Result<bool> {
    let fault = match message.strip_suffix(" once") {
        Some(_) if File::create_new(message).is_err() => return Ok(true),
        Some(fault) => fault,
        None => message,
    };
    let filtered = |passed: Value, body| frame("done", json!({ "times": [1, 0, 1], "passed": passed }), body);
    match fault {
        "raise" => {
            wire.send("failed", json!({ "message": "RuntimeError: as asked", "kind": "other" }), &[])?;
            return Ok(false);
        }
        "crash" => std::process::exit(3),
        "crash in a frame" => {
            wire.send_bytes(&filtered(json!([1]), &[0x80])[..12])?;
            std::process::exit(3)
        }
        "hang" => {}
        "grow" => _ = std::hint::black_box(vec![1u8; 80 << 20].leak()),
        "huge frame" => wire.send_bytes(&[0xff; 8])?,
        "no msgpack" => wire.send_bytes(&[0, 0, 0, 1, 0, 0, 0, 0, 0xc1])?,
        "unknown reply" => wire.send("perhaps", Value::Null, &[])?,
        "too many results" => wire.send_bytes(&filtered(json!([1, 1]), &[0x80]))?,
        "no map" => wire.send_bytes(&filtered(json!([1]), &[7]))?,
        "half a record" => wire.send_bytes(&filtered(json!([1]), &[0x81]))?,
        _ => return Ok(true),
    }
    linger()
}
