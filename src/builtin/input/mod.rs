//! The built-in inputs.

mod admission;
pub mod exec;
pub mod forward;
pub mod http;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(feature = "lua")]
pub mod lua;
pub mod monitor;
mod observed;
pub mod opentelemetry;
mod pace;
mod pending;
pub mod ruby_process;
pub mod sample;
mod senders;
mod socket;
mod storage;
pub mod syslog;
pub mod systemd;
pub mod tail;
mod task;
pub mod tcp;
mod thread;
pub mod udp;
