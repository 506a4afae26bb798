//! The five kinds of plugin.
