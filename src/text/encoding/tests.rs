//! Encodings against values from Ruby.
