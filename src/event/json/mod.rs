//! The JSON form of records.
