//! Reads the JSON body of an answer.

use serde::de::DeserializeOwned;
use serde_json_lenient::de::{Deserializer, SliceRead};

/// Invalid text is replaced, so that one string that a server quotes cannot spoil the whole answer.
pub fn parse_lenient<T: DeserializeOwned>(json: &[u8]) -> serde_json_lenient::Result<T> {
    T::deserialize(&mut Deserializer::new(SliceRead::new(json, true, true, true, false, false)))
}
