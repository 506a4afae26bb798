//! Tag patterns.
