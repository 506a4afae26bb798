//! Rewrites flat parameters.
