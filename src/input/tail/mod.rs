//! The `tail` input.
