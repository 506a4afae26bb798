//! Comparing names, and guessing which one a typo meant.

fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| !matches!(c, '_' | '-')).map(|c| c.to_ascii_lowercase())
}

/// Whether two names are equal, ignoring letter case, `_` and `-`.
pub fn same_name(a: &str, b: &str) -> bool {
    letters(a).eq(letters(b))
}

/// The candidate that `word` is most likely a misspelling of, if any is close.
pub fn suggest<'a, S: AsRef<str> + ?Sized + 'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a S>,
) -> Option<&'a str> {
    let word: String = letters(word).collect();
    let tolerance = (word.len() / 3).clamp(1, 3);
    candidates
        .into_iter()
        .map(|candidate| (letters(candidate.as_ref()).collect::<String>(), candidate.as_ref()))
        .filter(|(plain, _)| plain.len().abs_diff(word.len()) <= tolerance)
        .map(|(plain, candidate)| (strsim::osa_distance(&word, &plain), candidate))
        .filter(|&(distance, _)| distance <= tolerance)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_whatever_their_case_and_separators() {
        assert!(same_name("SingleValue", "single_value"));
        assert!(same_name("psv-schema", "psv_schema"));
        assert!(!same_name("none", "none_with_hostname"));
    }

    #[test]
    fn only_close_names_are_suggested() {
        let known = ["tail", "forward", "pos_file"];
        assert_eq!(suggest("tial", known), Some("tail"));
        assert_eq!(suggest("PosFlie", known), Some("pos_file"));
        assert_eq!(suggest("kafka", known), None);
    }
}
