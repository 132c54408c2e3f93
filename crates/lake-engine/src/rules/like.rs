//! SQL's `LIKE`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Piece {
    AnyText,
    AnyCharacter,
    Exactly(char),
}

#[derive(Clone, Debug)]
pub(super) struct Pattern(Vec<Piece>);

impl Pattern {
    pub(super) fn new(pattern: &str) -> Self {
        let (mut pieces, mut rest) = (Vec::new(), pattern.chars());
        while let Some(character) = rest.next() {
            pieces.push(match character {
                '%' => Piece::AnyText,
                '_' => Piece::AnyCharacter,
                '\\' => Piece::Exactly(rest.next().unwrap_or('\\')),
                other => Piece::Exactly(other),
            });
        }
        Self(pieces)
    }

    /// After a mismatch only the last `%` takes one more character, so no pattern takes exponential time.
    pub(super) fn matches(&self, text: &str) -> bool {
        let (mut position, mut rest, mut retry) = (0, text.chars(), None);
        loop {
            if self.0.get(position) == Some(&Piece::AnyText) {
                position += 1;
                retry = Some((position, rest.clone()));
                continue;
            }
            match (self.0.get(position), rest.next()) {
                (piece, None) => return piece.is_none(),
                (Some(Piece::AnyCharacter), Some(_)) => position += 1,
                (Some(Piece::Exactly(wanted)), Some(found)) if *wanted == found => position += 1,
                _ => {
                    let Some((after_any, from)) = &mut retry else { return false };
                    from.next();
                    (position, rest) = (*after_any, from.clone());
                }
            }
        }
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
        ] {
            let found = |texts: &[&str]| texts.iter().filter(|text| Pattern::new(pattern).matches(text)).count();
            assert_eq!((found(matching), found(others)), (matching.len(), 0), "{pattern}");
        }
    }
}
