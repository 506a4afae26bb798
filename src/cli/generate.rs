//! `tailfwd generate`: the man page and the shells' completions, for packages.

use std::io::{self, Write};

use clap::{Command, ValueEnum};
use clap_complete::Shell;
use clap_mangen::Man;

#[derive(Clone, Copy, ValueEnum)]
pub enum Product {
    Man,
    Bash,
    Fish,
    Zsh,
}

pub fn print(product: Product, mut command: Command) -> io::Result<()> {
    let mut text = Vec::new();
    match product {
        Product::Man => {
            command = command.disable_help_subcommand(true);
            command.build();
            let man = Man::new(command.clone()).section("8");
            for part in
                [Man::render_title, Man::render_name_section, Man::render_synopsis_section, Man::render_options_section]
            {
                part(&man, &mut text)?;
            }
            man.render_extra_section(&mut text)?;
            command.get_subcommands().try_for_each(|subcommand| describe(subcommand, &mut text))?;
        }
        Product::Bash => clap_complete::generate(Shell::Bash, &mut command, "tailfwd", &mut text),
        Product::Fish => clap_complete::generate(Shell::Fish, &mut command, "tailfwd", &mut text),
        Product::Zsh => clap_complete::generate(Shell::Zsh, &mut command, "tailfwd", &mut text),
    }
    io::stdout().write_all(&text)
}

/// Appends a subcommand to the one man page. `clap_mangen` alone would give each its own page.
fn describe(command: &Command, out: &mut Vec<u8>) -> io::Result<()> {
    if command.is_hide_set() {
        return Ok(());
    }
    let man = Man::new(command.clone());
    let mut parts = Vec::new();
    man.render_description_section(&mut parts)?;
    man.render_options_section(&mut parts)?;
    writeln!(out, ".SH \"{}\"", command.get_bin_name().unwrap_or_default().to_uppercase())?;
    String::from_utf8_lossy(&parts)
        .lines()
        .filter(|line| !line.starts_with(".SH"))
        .try_for_each(|line| writeln!(out, "{line}"))?;
    command.get_subcommands().try_for_each(|subcommand| describe(subcommand, out))
}
