fn main() -> std::process::ExitCode {
    tailfwd::main()
}
