//! The `forward` output.
