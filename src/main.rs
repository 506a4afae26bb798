//! The `tailfwd` binary.

fn main() -> std::process::ExitCode {
    tailfwd::main()
}
