//! The Ruby code that runs inside Fluentd, and how it gets there without a file.

macro_rules! files {
    ($($name:literal)*) => { [$((concat!("tailfwd/", $name, ".rb"), include_str!(concat!("script/", $name, ".rb")))),*] };
}

const BOOT: &str = include_str!("script/boot.rb");

/// In the order in which they are evaluated.
const FILES: &[(&str, &str)] = &files![
    "versions" "connection" "failure" "events" "call" "channel" "router" "log" "section" "lifecycle" "workspace"
    "instance" "parser" "formatter" "filter" "pieces" "chunk_content" "v1/chunk" "v1/commits" "v1/buffer" "v012/buffer"
    "output" "embedded" "catalog" "server"
];

/// A line for Fluentd's configuration, which evaluates `BOOT`. Fluentd parses its configuration more than once.
pub const LOADER: &str = r##"tailfwd "#{TOPLEVEL_BINDING.eval(STDIN.read(STDIN.read(8).to_i), 'tailfwd/boot.rb') unless defined?(::Tailfwd)}""##;

/// What the child reads first on its standard input: `BOOT` and then the other files, each part after its length.
pub fn text() -> String {
    let files = String::from_iter(FILES.iter().map(|(name, code)| format!("{name}\0{code}\0")));
    String::from_iter([BOOT, &files].map(|part| format!("{:08}{part}", part.len())))
}
