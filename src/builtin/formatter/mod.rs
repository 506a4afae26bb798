//! Formatters, which serialize events.

mod cell;
pub mod csv;
pub mod hash;
pub mod hostname_and_message;
pub mod json;
pub mod ltsv;
#[cfg(feature = "lua")]
pub mod lua;
pub mod msgpack;
pub mod newline;
pub mod out_file;
pub mod single_value;
pub mod stdout;
pub mod tsv;

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::event::{Block, Entries, decode};
    use crate::plugin::Formatter;
    use crate::testing::{self, Rig, TAG, entries};

    /// What a formatter of this type and these parameters makes of some records.
    pub fn formatted(body: &str, records: &[serde_json::Value]) -> String {
        String::from_utf8(testing::format(&format!("@type {body}"), &entries(records)).unwrap()).unwrap()
    }

    #[test]
    fn every_sound_entry_gives_a_line() {
        let (rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(1));
        let sample = entries(&[json!({"message": [1.5, {"é": null}, -300], "hostname": "a\"b\n", "n": u64::MAX})]);
        let with_fields = ["csv\nfields hostname,$.message[1],message\nforce_quotes false", "tsv\nkeys message,n"];
        for name in with_fields.into_iter().chain([
            "hash",
            "ltsv",
            "hostname_and_message",
            "json",
            "out_file",
            "single_value",
            "stdout",
        ]) {
            let (mut formatter, mut valid) = (rig.build::<Box<dyn Formatter>>(&format!("@type {name}")).unwrap(), 0);
            for _ in 0..5000 {
                let mut bytes = sample.bytes().to_vec();
                (0..3).for_each(|_| bytes[random.usize(..sample.bytes().len())] = random.u8(..));
                let prefix = decode::valid_prefix(&bytes);
                for event in Entries::from_valid(Block::copy_of(&bytes[..prefix.length]), prefix.count).iter() {
                    let mut out = Vec::new();
                    formatter.format(TAG, event, &mut out).unwrap();
                    assert!(out.ends_with(b"\n"), "{name}: {bytes:02x?}");
                    valid += 1;
                }
            }
            assert!(valid > 1000);
        }
    }
}
