//! The configuration language, and typed parameters.
