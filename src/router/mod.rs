//! Routing.

mod pattern;
