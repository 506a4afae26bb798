//! Passes the linker what keeps a running agent's resident memory small.

use std::env;
use std::process::Command;

const SCRIPT: &str = "packaging/function-order.ld";

fn main() {
    println!("cargo::rerun-if-changed={SCRIPT}");
    // The script adds seconds to a link, so only a build for release gets any of this.
    if variable("OPT_LEVEL") != "3" {
        return;
    }
    // The kernel maps code in blocks of many pages, so scattered functions would make most of the program resident.
    // GNU ld and LLD read the script, while gold and mold refuse it.
    let order = ["-T".into(), format!("{}/{SCRIPT}", variable("CARGO_MANIFEST_DIR"))];
    if links(&order) {
        pass(&order);
    }
    // The loader reads all relocations, which shrink from 600 KiB to 10. It must be that of glibc 2.36 or later, so
    // this is left out if the program may be meant for another system.
    let compact = ["-Wl,-z,pack-relative-relocs".into()];
    let has_own_linker =
        env::var_os("RUSTC_LINKER").is_some() || variable("CARGO_ENCODED_RUSTFLAGS").contains("linker=");
    let is_for_this_system = variable("HOST") == variable("TARGET") && !has_own_linker;
    if is_for_this_system && links(&compact) && succeeds(&mut Command::new(format!("{}/probe", variable("OUT_DIR")))) {
        pass(&compact);
    }
}

fn pass(arguments: &[String]) {
    arguments.iter().for_each(|argument| println!("cargo::rustc-link-arg-bins={argument}"));
}

/// Links the program `probe`, which needs its relocations to start.
fn links(arguments: &[String]) -> bool {
    let folder = variable("OUT_DIR");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.current_dir(&folder).args(["probe.rs", "--target", &variable("TARGET")]);
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split_terminator('\x1f'));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(arguments.iter().map(|argument| format!("-Clink-arg={argument}")));
    std::fs::write(format!("{folder}/probe.rs"), "fn main() {}").is_ok() && succeeds(&mut rustc)
}

fn succeeds(command: &mut Command) -> bool {
    command.status().is_ok_and(|end| end.success())
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}
