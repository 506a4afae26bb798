//! One plugin of each kind.

mod counter;
mod key_value;
mod redact;
mod summary;
mod tcp_lines;

/// Registers them all.
pub fn add_plugins(plugins: &mut tailfwd::plugin::Registry) {
    plugins.add::<counter::Params>();
    plugins.add::<key_value::Params>();
    plugins.add::<redact::Params>();
    plugins.add::<summary::Params>();
    plugins.add::<tcp_lines::Params>();
}
