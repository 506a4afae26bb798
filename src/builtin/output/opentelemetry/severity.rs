//! The severity number for the name of a log level.

/// Follows the example mappings in OpenTelemetry's data model for logs.
pub fn number_of(name: &[u8]) -> Option<u64> {
    let mut lower = [0; 16];
    let lower = lower.get_mut(..name.len())?;
    lower.copy_from_slice(name);
    lower.make_ascii_lowercase();
    // Each of the protocol's own six names has four steps, as in `INFO` to `INFO4`.
    let own = |name: &[u8]| {
        [&b"trace"[..], b"debug", b"info", b"warn", b"error", b"fatal"].iter().position(|own| *own == name)
    };
    Some(match &*lower {
        name if let Some(place) = own(name) => 4 * place as u64 + 1,
        [name @ .., step @ b'2'..=b'4'] => 4 * own(name)? as u64 + u64::from(step - b'0'),
        b"finest" | b"verbose" => 1,
        b"finer" => 5,
        b"fine" => 6,
        b"config" => 7,
        b"information" | b"informational" => 9,
        b"notice" => 10,
        b"warning" => 13,
        b"err" | b"severe" => 17,
        b"crit" | b"dpanic" => 18,
        b"alert" | b"panic" => 19,
        b"critical" | b"emerg" | b"emergency" => 21,
        _ => return None,
    })
}
