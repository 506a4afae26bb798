//! The `tailfwd` command line, with this crate's plugins inside.

fn main() -> std::process::ExitCode {
    tailfwd::main_with(tailfwd_with_plugins::add_plugins)
}
