//! The built-in formatters.
