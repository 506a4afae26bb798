//! No source files import each other in a circle.

use std::collections::{BTreeMap, BTreeSet};

use crate::layers::product_sources;

/// The folders and files whose parts depend on each other by nature.
const RECURSIVE: [&str; 4] = [
    // An interpreter: methods take blocks, which the evaluator runs.
    "ruby::expression",
    // A plugin builds its nested parser or formatter through the registry, or else through the fallback.
    "plugin::fallback",
    "plugin::registry",
    "plugin::setup",
];

/// The code of each module, without comments, by its path from `crate`.
struct Modules(BTreeMap<String, String>);

/// `a::{b, c::{d, e}}` as `a::b`, `a::c::d` and `a::c::e`.
fn expand(tree: &str) -> Vec<String> {
    let Some((head, list)) = tree.trim().split_once('{') else { return vec![tree.trim().into()] };
    let mut depth = 0;
    let items = list[..list.rfind('}').unwrap()].split(|letter| {
        depth += i32::from(letter == '{') - i32::from(letter == '}');
        letter == ',' && depth == 0
    });
    items.filter(|item| !item.trim().is_empty()).flat_map(expand).map(|item| format!("{head}{item}")).collect()
}

fn imported_name(path: &str) -> &str {
    path.rsplit([':', ' ']).next().unwrap()
}

impl Modules {
    fn new<'a>(files: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let module = |(name, code): (&str, &str)| {
            let path = format!("crate/{name}").replace("/mod.rs", "").replace("/lib.rs", "").replace(".rs", "");
            let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
            (path.replace('/', "::"), Vec::from_iter(lines).join("\n"))
        };
        Self(files.into_iter().map(module).collect())
    }

    /// The paths in a module's `use` declarations, each with whether it is exported, and the rest of its code.
    fn split(&self, module: &str) -> (Vec<(String, bool)>, String) {
        let (mut imports, mut rest) = (Vec::new(), String::new());
        let mut lines = self.0[module].lines();
        while let Some(line) = lines.next() {
            match line.trim_start().split_once("use ") {
                Some((before @ ("" | "pub " | "pub(crate) " | "pub(super) "), tree)) => {
                    let mut tree = tree.to_owned();
                    while !tree.ends_with(';') {
                        tree += lines.next().unwrap();
                    }
                    imports.extend(expand(&tree[..tree.len() - 1]).into_iter().map(|path| (path, !before.is_empty())));
                }
                _ => rest += &format!("{line}\n"),
            }
        }
        (imports, rest)
    }

    /// The module that defines what `path` names. `None` for another crate's item.
    fn resolve(&self, from: &str, path: &str) -> Option<String> {
        let mut module = from.to_owned();
        for (index, part) in path.split(" as ").next().unwrap().split("::").enumerate() {
            let child = format!("{module}::{part}");
            match part {
                "crate" => module = part.into(),
                "super" => module.truncate(module.rfind("::")?),
                "self" => {}
                _ if self.0.contains_key(&child) => module = child,
                _ if index == 0 => return None,
                _ => {
                    let import = self.split(&module).0.into_iter().find(|(path, _)| imported_name(path) == part);
                    return import.map_or(Some(module.clone()), |(path, _)| self.resolve(&module, &path));
                }
            }
        }
        Some(module)
    }

    /// Exporting a name again is not a use of it.
    fn used_by(&self, module: &str) -> BTreeSet<String> {
        let (imports, code) = self.split(module);
        let words = BTreeSet::from_iter(code.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':'));
        let names = BTreeSet::from_iter(words.iter().filter_map(|word| word.split(':').next()));
        let imports = imports.iter().filter(|(path, is_export)| !is_export || names.contains(imported_name(path)));
        let paths = imports.map(|(path, _)| path.as_str()).chain(words.into_iter().filter(|word| word.contains("::")));
        paths.filter_map(|path| self.resolve(module, path)).filter(|used| used != module).collect()
    }

    /// The modules that use themselves by way of others, leaving out the uses of `recursive` ones among each other.
    fn in_circles(&self, recursive: &[&str]) -> Vec<&str> {
        let is_recursive = |module: &str| recursive.iter().any(|name| module.starts_with(&format!("crate::{name}")));
        let uses = BTreeMap::from_iter(self.0.keys().map(|module| {
            let mut used = self.used_by(module);
            used.retain(|used| !is_recursive(module) || !is_recursive(used));
            (module.as_str(), used)
        }));
        let reaches_itself = |start: &&str| {
            let (mut seen, mut next) = (BTreeSet::new(), Vec::from_iter(&uses[start]));
            while let Some(module) = next.pop() {
                if seen.insert(module.as_str()) {
                    next.extend(&uses[module.as_str()]);
                }
            }
            seen.contains(start)
        };
        uses.keys().copied().filter(reaches_itself).collect()
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let sources = Vec::from_iter(product_sources().filter(|(name, _)| !name.starts_with("testing/")));
    let modules = Modules::new(sources.iter().map(|(name, code)| (name.as_str(), code.as_str())));
    assert_eq!(modules.in_circles(&RECURSIVE), [""; 0]);
    assert!(modules.used_by("crate::builtin::input::tail::plugin").contains("crate::plugin::setup"));
}

#[test]
fn a_circle_is_found_through_exports_and_paths_in_the_code() {
    let files = |last| {
        [
            ("lib.rs", "mod a;"),
            ("a/mod.rs", "pub use b::B;\npub use c::C;"),
            ("a/b.rs", "use super::{\n    C,\n};"),
            ("a/c.rs", last),
        ]
    };
    assert_eq!(Modules::new(files("fn f(_: crate::a::B) {}")).in_circles(&[]), ["crate::a::b", "crate::a::c"]);
    assert_eq!(Modules::new(files("// crate::a::B")).in_circles(&[]), [""; 0]);
}
