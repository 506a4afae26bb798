//! Links the functions that a running agent uses next to each other. The kernel maps code in blocks of many pages, so
//! scattered functions would make most of the program resident.

use std::env;
use std::process::Command;

const SCRIPT: &str = "packaging/function-order.ld";

fn main() {
    println!("cargo::rerun-if-changed={SCRIPT}");
    let arguments = ["-T".into(), format!("{}/{SCRIPT}", variable("CARGO_MANIFEST_DIR"))];
    // The script adds seconds to a link, so only a build for release gets it.
    if variable("OPT_LEVEL") == "3" && linker_accepts(&arguments) {
        arguments.iter().for_each(|argument| println!("cargo::rustc-link-arg-bins={argument}"));
    }
}

/// Links an empty program. GNU ld and LLD read the script, while gold and mold refuse it.
fn linker_accepts(arguments: &[String]) -> bool {
    let folder = variable("OUT_DIR");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.current_dir(&folder).args(["empty.rs", "--target", &variable("TARGET")]);
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(arguments.iter().map(|argument| format!("-Clink-arg={argument}")));
    std::fs::write(format!("{folder}/empty.rs"), "fn main() {}")
        .and_then(|()| rustc.status())
        .is_ok_and(|end| end.success())
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
