//! Checks that the tables in docs/ruby.md equal the method tables.

use std::collections::{BTreeMap, BTreeSet};

use super::{FUNCTIONS, TABLES, Table};
use crate::ruby::expression::Workspace;
use crate::ruby::expression::grammar::{Grammar, Scope};
use crate::ruby::expression::object::Object;

/// Code for an object of each class.
const SAMPLES: &str = "[nil, '', :a, //, ''.match(//), 1, 1.0, [], 1..2, {}, Time.at(0), URI('a')]";

fn names_in(table: &Table) -> impl Iterator<Item = &'static str> + use<> {
    table.rows.iter().flat_map(|row| row.names.split(' '))
}

pub fn names() -> impl Iterator<Item = &'static str> {
    TABLES.iter().flat_map(names_in)
}

fn methods_of(object: Object<'_>) -> BTreeSet<&'static str> {
    TABLES.iter().filter(|table| (table.receives)(object)).flat_map(names_in).collect()
}

fn line(owner: &str, names: &BTreeSet<&str>) -> String {
    let names: Vec<_> = names.iter().map(|name| format!("`{}`", name.replace('|', "\\|"))).collect();
    format!("| {owner} | {} |\n", names.join(" "))
}

fn tables() -> String {
    let samples = Grammar::new(SAMPLES, Scope::Load).program().unwrap();
    let mut workspace = Workspace::default();
    let machine = workspace.at_load(None);
    let samples = machine.run(&samples).unwrap().list().unwrap().items(machine).unwrap();
    let common = methods_of(Object::Bool(true));
    let mut text = format!("| class | methods |\n| --- | --- |\n{}", line("every object", &common));
    for &sample in samples.iter().chain([&Object::File(machine.arena.alloc(b"".as_slice().into()))]) {
        text += &line(sample.class(), &(&methods_of(sample) - &common));
    }
    let mut functions = BTreeMap::<_, BTreeSet<_>>::new();
    for name in FUNCTIONS.iter().flat_map(names_in) {
        let (owner, name) = name.split_once('.').unwrap_or(("(none)", name));
        functions.entry(owner).or_default().insert(name);
    }
    text += "\n| constant | functions |\n| --- | --- |\n";
    text + &functions.iter().map(|(owner, names)| line(owner, names)).collect::<String>()
}

#[test]
fn the_docs_list_every_method() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/ruby.md");
    let page = std::fs::read_to_string(path).unwrap();
    let wanted = format!("{}{}", &page[..page.find("| class | methods |").unwrap()], tables());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, wanted).unwrap();
    }
    assert!(page == wanted, "run `UPDATE_DOCS=1 cargo test --lib reference`");
}
