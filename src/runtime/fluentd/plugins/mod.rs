//! Makes a plugin in the child look like a native plugin of its kind.

mod buffer_section;
mod chunks;
mod emitting;
mod events;
mod filter;
mod formatter;
mod input;
mod output;
mod parser;
mod pieces;

use std::any::Any;
use std::sync::Arc;

pub use buffer_section::primary_buffer;

use super::instance::Instance;
use super::lifecycle::{Lifecycle, Order};
use super::protocol::Created;
use crate::plugin::{AnyPlugin, Filter, Formatter, Input, Parser, Setup, Tags};

pub fn build(instance: Arc<Instance>, created: Created, lifecycle: &Arc<Lifecycle>, setup: &Setup<'_>) -> AnyPlugin {
    let own = instance.clone();
    let mut section = setup.section().raw.clone();
    let (order, plugin): (_, Box<dyn Any>) = match instance.definition.kind {
        "input" => {
            setup.describe(|plugin| plugin.tags = Some(Tags::Any));
            setup.describe(|plugin| plugin.cannot_replay = true);
            (Order::Input, Box::new(Box::new(input::RubyInput(own)) as Box<dyn Input>))
        }
        "parser" => (Order::Last, Box::new(Box::new(parser::RubyParser::new(own, &created)) as Box<dyn Parser>)),
        "formatter" => (Order::Last, Box::new(Box::new(formatter::RubyFormatter::new(own)) as Box<dyn Formatter>)),
        "filter" => (Order::Filter, Box::new(Box::new(filter::RubyFilter::new(own, lifecycle)) as Box<dyn Filter>)),
        _ => {
            section = buffer_section::for_pipeline(setup.section().raw, &created);
            let (order, destination) = output::build(own, &created, setup);
            (order, Box::new(destination))
        }
    };
    if matches!(instance.definition.kind, "parser" | "formatter" | "filter") {
        setup.add_gate(instance.clone());
    }
    lifecycle.add(order, &instance);
    (plugin, section)
}
