//! Runs the plugins that need Ruby in the host's own Fluentd, as one child process of the pipeline.
//!
//! | part | its job |
//! | --- | --- |
//! | `command`, `process` | finds Fluentd, and starts it with the `script` |
//! | `supervisor` | watches the process, and starts it again |
//! | `protocol`, `connection`, `events` | the messages, their frames, and events in them |
//! | `instance`, `call`, `channel`, `routes` | one plugin in the process, requests to it, and the events that it emits |
//! | `builder`, `lifecycle` | builds plugins from sections; starts and stops them with the pipeline |
//! | `plugins` | makes an instance look like a native plugin of its kind |
//! | `embedded` | evaluates `"#{…}"` while a configuration loads |
//! | `catalog` | lists the plugins that Fluentd has, and their parameters |

mod back_off;
mod builder;
mod call;
mod catalog;
mod channel;
mod command;
mod connection;
mod embedded;
mod events;
#[cfg(test)]
mod fuzz;
mod instance;
mod lifecycle;
mod plugins;
mod process;
mod protocol;
mod routes;
mod script;
mod settings;
mod supervisor;

pub use builder::Fluentd;
pub use catalog::{Catalog, CatalogEntry, Parameter};
pub use command::{Launch, find_command};
pub use embedded::Evaluator;
pub use settings::{Limits, Settings};
