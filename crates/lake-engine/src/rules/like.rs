//! SQL's `LIKE`.

/// What stands between two `%`.
#[derive(Clone, Debug, Default)]
struct Piece {
    /// `None` for a `_`.
    characters: Vec<Option<char>>,
    /// The same as text, if it has no `_`.
    text: Option<String>,
}

impl Piece {
    /// What follows it, if `text` starts with it.
    fn after_start_of<'a>(&self, text: &'a str) -> Option<&'a str> {
        let mut rest = text.chars();
        let fits = |wanted: &Option<char>| rest.next().is_some_and(|found| wanted.is_none_or(|wanted| wanted == found));
        self.characters.iter().all(fits).then_some(rest.as_str())
    }

    /// What follows its first match. That takes linear time if it has no `_`.
    fn after_first_in<'a>(&self, text: &'a str) -> Option<&'a str> {
        match &self.text {
            Some(own) if own.len() > text.len() => None,
            Some(own) => text.split_once(own.as_str()).map(|(_, rest)| rest),
            None => text.char_indices().find_map(|(start, _)| self.after_start_of(&text[start..])),
        }
    }

    fn is_end_of(&self, text: &str) -> bool {
        let mut rest = text.chars().rev();
        self.characters
            .iter()
            .rev()
            .all(|wanted| rest.next().is_some_and(|found| wanted.is_none_or(|wanted| wanted == found)))
    }
}

/// It has at least one piece, and only the first and the last may be empty.
#[derive(Clone, Debug)]
pub(super) struct Pattern(Vec<Piece>);

impl Pattern {
    pub(super) fn new(pattern: &str) -> Self {
        let (mut pieces, mut characters, mut rest) = (Vec::new(), Vec::new(), pattern.chars());
        let piece = |characters: Vec<Option<char>>| Piece { text: characters.iter().copied().collect(), characters };
        while let Some(character) = rest.next() {
            match character {
                '%' if characters.is_empty() && !pieces.is_empty() => {}
                '%' => pieces.push(piece(std::mem::take(&mut characters))),
                '_' => characters.push(None),
                '\\' => characters.push(Some(rest.next().unwrap_or('\\'))),
                other => characters.push(Some(other)),
            }
        }
        pieces.push(piece(characters));
        Self(pieces)
    }

    /// The earliest match of a piece leaves the most for the others, so none is tried twice.
    pub(super) fn matches(&self, text: &str) -> bool {
        let Some(rest) = self.0[0].after_start_of(text) else { return false };
        let Some((last, between)) = self.0[1..].split_last() else { return rest.is_empty() };
        between.iter().try_fold(rest, |rest, piece| piece.after_first_in(rest)).is_some_and(|rest| last.is_end_of(rest))
    }
}

#[cfg(test)]
mod tests {
    use super::Pattern;

    #[test]
    fn a_pattern_must_match_the_whole_text() {
        for (pattern, matching, others) in [
            ("a%", &["a", "ab\n"][..], &["", "ba", "A"][..]),
            ("%a_c%c", &["abcc", "aaéc-c"], &["abc", "acc"]),
            (r"50\%", &["50%"], &["500", r"50\%"]),
            ("", &[""], &["a"]),
            ("%%", &["", "a"], &[]),
            ("ab%%%ba", &["abba", "ab-ba"], &["aba"]),
            ("%_%_", &["ab", "éé-"], &["é"]),
        ] {
            let found = |texts: &[&str]| texts.iter().filter(|text| Pattern::new(pattern).matches(text)).count();
            assert_eq!((found(matching), found(others)), (matching.len(), 0), "{pattern}");
        }
    }
}
