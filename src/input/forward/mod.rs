//! The `forward` input.
