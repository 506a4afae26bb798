//! What many plugins need, and none has to use.

pub(crate) mod extract;
pub mod http;
pub(crate) mod inject;
pub(crate) mod printing;
pub(crate) mod template;
pub(crate) mod time;
