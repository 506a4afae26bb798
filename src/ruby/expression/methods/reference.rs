//! What the method tables hold, for tests, and the check that the tables in docs/ruby-methods.md equal them.

use std::collections::{BTreeMap, BTreeSet};

use super::{FUNCTIONS, Keywords, METHODS, Table};
use crate::ruby::expression::class::Class;

/// Each class in the docs, with the one whose methods it has as well.
const DOCUMENTED: [(Class, Class); 22] = {
    use Class::*;
    [
        (Comparable, Object),
        (Nil, Object),
        (String, Comparable),
        (Symbol, Comparable),
        (Regexp, Object),
        (MatchData, Object),
        (Numeric, Comparable),
        (Integer, Numeric),
        (Enumerable, Object),
        (Array, Enumerable),
        (Range, Enumerable),
        (Hash, Enumerable),
        (File, Enumerable),
        (Time, Comparable),
        (Date, Comparable),
        (DateTime, Date),
        (Uri, Object),
        (IpAddr, Comparable),
        (Addrinfo, Object),
        (Exception, Object),
        (OfClasses, Object),
        (Encoding, Object),
    ]
};

/// One way to call a method or a function.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Form {
    pub name: &'static str,
    pub arguments: usize,
    pub has_block: bool,
    pub is_function: bool,
}

/// Each form that loads, with up to three arguments.
pub fn forms() -> BTreeSet<Form> {
    let mut forms = BTreeSet::new();
    for (tables, is_function) in [(METHODS, false), (FUNCTIONS, true)] {
        for row in tables.iter().flat_map(|table| table.rows).filter(|row| !row.is_gap) {
            let blocks = [(false, row.without_block), (true, row.with_block)];
            for (has_block, _) in blocks.into_iter().filter(|&(_, is_accepted)| is_accepted) {
                for arguments in row.arguments.clone().take_while(|&count| count <= 3) {
                    forms.extend(row.names.split(' ').map(|name| Form { name, arguments, has_block, is_function }));
                }
            }
        }
    }
    forms
}

fn names_in(table: &Table, are_gaps: bool) -> impl Iterator<Item = &'static str> + use<> {
    table.rows.iter().filter(move |row| row.is_gap == are_gaps).flat_map(|row| row.names.split(' '))
}

pub fn names() -> impl Iterator<Item = &'static str> {
    METHODS.iter().flat_map(|table| names_in(table, false))
}

fn methods_of(class: Class, are_gaps: bool) -> BTreeSet<&'static str> {
    METHODS.iter().filter(|table| table.receivers.contains(class)).flat_map(|table| names_in(table, are_gaps)).collect()
}

fn line(owner: &str, names: &BTreeSet<&str>) -> String {
    let names: Vec<_> = names.iter().map(|name| format!("`{}`", name.replace('|', "\\|"))).collect();
    format!("| {owner} | {} |\n", names.join(" "))
}

fn tables() -> String {
    let common = methods_of(Class::Object, false);
    let mut text = format!("| class | methods |\n| --- | --- |\n{}", line("every object", &common));
    for (class, parent) in DOCUMENTED {
        text += &line(class.name(), &(&(&methods_of(class, false) - &methods_of(parent, false)) - &common));
    }
    let mut functions = BTreeMap::<_, BTreeSet<_>>::new();
    for name in FUNCTIONS.iter().flat_map(|table| names_in(table, false)) {
        let (owner, name) = name.split_once('.').unwrap_or(("(none)", name));
        functions.entry(owner).or_default().insert(name);
    }
    text += "\n| constant | functions |\n| --- | --- |\n";
    text += &functions.iter().map(|(owner, names)| line(owner, names)).collect::<String>();
    text += "\n| method | options |\n| --- | --- |\n";
    let rows = METHODS.iter().chain(FUNCTIONS).flat_map(|table| table.rows);
    let options = rows
        .filter_map(|row| if let Keywords::Options(names) = row.keywords { Some((row.names, names)) } else { None });
    let options = options
        .map(|(methods, names)| line(&format!("`{}`", methods.replace(' ', "` `")), &names.split(' ').collect()));
    text + &options.collect::<String>()
}

#[test]
fn the_docs_list_every_method() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/ruby-methods.md");
    let page = std::fs::read_to_string(path).unwrap();
    let wanted = format!("{}{}", &page[..page.find("| class | methods |").unwrap()], tables());
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, wanted).unwrap();
    }
    assert!(page == wanted, "run `UPDATE_DOCS=1 cargo test --lib reference`");
}

/// The class of a field is not known at load, so a gap in it could not be refused.
#[test]
fn no_class_of_a_field_has_a_gap() {
    use Class::*;
    for class in [Nil, True, False, Integer, Float, String, Array, Hash, Time] {
        assert_eq!(methods_of(class, true), BTreeSet::new(), "{}", class.name());
    }
}
