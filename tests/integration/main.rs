//! The tests of the real binary. They are one program, so that a change is linked once.

#[path = "../support/mod.rs"]
pub mod support;

mod backlog;
mod buffer;
mod buffer_command;
mod byte_order_marks;
mod check;
mod check_as;
mod chunk_progress;
mod clients;
mod dead_letters;
mod diagnosis;
mod docs;
mod edits;
mod examples;
mod field_reports;
mod file_output;
mod fluentd_core;
mod formats;
mod forward;
mod held;
mod imports;
mod journal;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kafka")]
mod kafka_broker;
#[cfg(feature = "kafka")]
mod kafka_retries;
#[cfg(feature = "kafka")]
mod kafka_security;
mod kubernetes;
mod layers;
mod links;
mod listeners;
#[cfg(feature = "lua")]
mod lua;
mod main_job;
mod masking;
mod memory_report;
mod migrate;
mod monitoring;
mod morning_after;
mod network_inputs;
#[cfg(feature = "s3")]
mod object_store;
mod opentelemetry;
mod outputs;
mod plugin_helpers;
mod private_files;
mod process;
mod reload;
mod replay;
mod secrets;
mod senders;
mod service;
mod shadow;
#[cfg(feature = "s3")]
mod sigv4;
mod small_gems;
mod source_only;
mod status;
mod stores;
mod takeover;
mod try_command;
mod values;
mod workers;
