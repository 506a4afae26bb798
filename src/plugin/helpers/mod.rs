//! Optional helpers that many plugins use.

pub(crate) mod extract;
pub mod http;
pub(crate) mod inject;
pub(crate) mod printing;
pub(crate) mod template;
pub(crate) mod time;
