//! The built-in parsers.
