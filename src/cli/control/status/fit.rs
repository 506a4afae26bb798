//! Fits a page into a terminal. If not all of it fits, the problems come first.

use unicode_width::UnicodeWidthChar;

use super::page::{Line, Page};
use crate::cli::console::counted;

const KEYS: &str = "q quits";
const CONTINUATION: &str = "    ";

#[derive(Clone, Copy)]
pub struct Size {
    pub columns: usize,
    pub rows: usize,
}

/// Returns at most `size.rows` rows of at most `size.columns` columns.
pub fn fit(page: &Page, size: Size) -> Vec<String> {
    let room = size.rows.saturating_sub(1);
    let mut rows = in_order(page, size.columns);
    if rows.len() > room {
        rows = problems_first(page, size.columns);
    }
    let hidden = rows.len().saturating_sub(room);
    rows.truncate(room);
    let footer = if hidden > 0 { format!("… {}; {KEYS}", counted(hidden, "more line")) } else { KEYS.into() };
    rows.push(truncate(&footer, size.columns));
    rows
}

fn in_order(page: &Page, columns: usize) -> Vec<String> {
    let mut rows = Vec::new();
    for section in &page.0 {
        rows.push(truncate(&section.heading(), columns));
        for line in &section.lines {
            match line {
                Line::Plain(_) => rows.push(truncate(&section.indented(line), columns)),
                Line::Problem(_) => rows.extend(wrap(&section.indented(line), columns)),
            }
        }
        rows.push(String::new());
    }
    rows
}

fn problems_first(page: &Page, columns: usize) -> Vec<String> {
    let mut rows = Vec::new();
    for (section, text) in page.problems() {
        let text = if section.plugin_id.is_some() { format!("{}: {text}", section.name) } else { text.into() };
        rows.extend(wrap(&Line::Problem(text).text(), columns));
    }
    for section in &page.0 {
        let plain = section.lines.iter().filter(|line| line.problem().is_none());
        rows.push(truncate(&section.heading(), columns));
        rows.extend(plain.map(|line| truncate(&section.indented(line), columns)));
    }
    rows
}

/// A problem is wrapped and not truncated, since its cause is at its end.
fn wrap(text: &str, columns: usize) -> Vec<String> {
    // A continuation must have room for a wide character.
    if columns < CONTINUATION.len() + 2 {
        return vec![truncate(text, columns)];
    }
    let (first, mut rest) = split_at_word(text, columns);
    let mut rows = vec![first.to_owned()];
    while !rest.is_empty() {
        let (row, later) = split_at_word(rest, columns - CONTINUATION.len());
        rows.push(format!("{CONTINUATION}{row}"));
        rest = later;
    }
    rows
}

fn split_at_word(text: &str, columns: usize) -> (&str, &str) {
    let (start, rest) = split_at_column(text, columns);
    match start.rfind(' ').filter(|&space| !rest.is_empty() && space > start.len() / 2) {
        Some(space) => (&text[..space], &text[space + 1..]),
        None => (start, rest),
    }
}

fn truncate(text: &str, columns: usize) -> String {
    match split_at_column(text, columns) {
        (whole, "") => whole.into(),
        _ => format!("{}…", split_at_column(text, columns.saturating_sub(1)).0),
    }
}

fn split_at_column(text: &str, columns: usize) -> (&str, &str) {
    let mut used = 0;
    let beyond = text.char_indices().find(|(_, character)| {
        used += character.width().unwrap_or(0);
        used > columns
    });
    text.split_at(beyond.map_or(text.len(), |(index, _)| index))
}

#[cfg(test)]
mod tests {
    use unicode_width::UnicodeWidthStr;

    use super::super::page::PageSection;
    use super::*;

    fn page() -> Page {
        let section = |id: Option<&str>, heading: &str, lines| PageSection {
            plugin_id: id.map(String::from),
            name: id.unwrap_or_default().into(),
            heading: heading.into(),
            lines,
        };
        Page(vec![
            section(None, "tailfwd", vec![]),
            section(Some("in"), "in: <source>", vec![Line::Plain("/var/log/日本語のログ.log: up to date".into())]),
            section(Some("out"), "out: <match>", vec![Line::Problem("サーバー is down: Connection refused".into())]),
        ])
    }

    #[test]
    fn no_size_is_exceeded() {
        for columns in 1..50 {
            for rows in 1..15 {
                let fitted = fit(&page(), Size { columns, rows });
                assert!(fitted.len() <= rows && fitted.iter().all(|row| row.width() <= columns), "{fitted:?}");
            }
        }
    }

    #[test]
    fn problems_move_to_the_top_only_if_lines_are_cut() {
        assert_eq!(fit(&page(), Size { columns: 80, rows: 24 }).join("\n"), page().text() + "\n\nq quits");
        let expected = ["! out: サーバー is down:", "    Connection refused", "tailfwd", "… 3 more lines; q quits"];
        assert_eq!(fit(&page(), Size { columns: 30, rows: 4 }), expected);
    }
}
