//! Reads the values of one TOML table, and knows the line of each.

use std::fmt::Display;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::format::{list, nearest};

/// A line, and what is wrong there.
pub(super) struct Mistake(pub(super) usize, pub(super) String);

pub(super) type Result<T> = std::result::Result<T, Mistake>;

/// Where each line of a text starts, but for the first.
pub(super) struct Lines(Vec<usize>);

impl Lines {
    pub(super) fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(at, _)| at + 1).collect())
    }

    pub(super) fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|start| *start <= offset) + 1
    }
}

#[derive(Clone, Copy)]
pub(super) struct Fields<'a> {
    table: &'a DeTable<'a>,
    lines: &'a Lines,
    /// Where the table starts.
    pub(super) line: usize,
}

impl<'a> Fields<'a> {
    pub(super) fn new(table: &'a DeTable<'a>, lines: &'a Lines, line: usize) -> Self {
        Self { table, lines, line }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.table.keys().map(|key| key.get_ref().as_ref())
    }

    fn get(&self, key: &str) -> Option<&'a Spanned<DeValue<'a>>> {
        self.table.get(key)
    }

    pub(super) fn line_of(&self, key: &str) -> usize {
        self.get(key).map_or(self.line, |value| self.lines.at(value.span().start))
    }

    pub(super) fn mistake(&self, key: &str, reason: impl Display) -> Mistake {
        Mistake(self.line_of(key), format!("`{key}`: {reason}"))
    }

    /// Refuses any other key than `known`. `hint` may say where such a key belongs.
    pub(super) fn only(self, known: &[&str], what: &str, hint: impl Fn(&str) -> Option<&'static str>) -> Result<Self> {
        let Some(key) = self.keys().filter(|key| !known.contains(key)).min_by_key(|key| self.line_of(key)) else {
            return Ok(self);
        };
        let all = || format!("its keys are {}", list(&known.iter().map(ToString::to_string).collect::<Vec<_>>()));
        let likely = || nearest(key, known.iter().copied()).map(|name| format!("did you mean `{name}`?"));
        let advice = hint(key).map(str::to_owned).or_else(likely).unwrap_or_else(all);
        Err(Mistake(self.line_of(key), format!("{what} has no key `{key}`; {advice}")))
    }

    fn wrong_type(&self, key: &str, wanted: &str, found: &DeValue<'_>) -> Mistake {
        self.mistake(key, format!("it must be {wanted}, and is of the type {}", found.type_str()))
    }

    /// Text, or a number or a boolean as it would be written in text.
    pub(super) fn value<T, E: Display>(
        &self,
        key: &str,
        parse: impl Fn(&str) -> std::result::Result<T, E>,
    ) -> Result<Option<T>> {
        let text = match self.get(key).map(Spanned::get_ref) {
            None => return Ok(None),
            Some(DeValue::String(text)) => text.to_string(),
            Some(DeValue::Integer(number)) if number.radix() == 10 => number.as_str().to_owned(),
            Some(DeValue::Float(number)) => number.as_str().to_owned(),
            Some(DeValue::Boolean(value)) => value.to_string(),
            Some(other) => return Err(self.wrong_type(key, "one value", other)),
        };
        parse(&text).map(Some).map_err(|reason| self.mistake(key, reason))
    }

    pub(super) fn text(&self, key: &str) -> Result<Option<String>> {
        self.value(key, |text| if text.is_empty() { Err("it must not be empty") } else { Ok(text.to_owned()) })
    }

    pub(super) fn required<T>(&self, key: &str, what: &str, value: Option<T>) -> Result<T> {
        value.ok_or_else(|| Mistake(self.line, format!("{what} needs the key `{key}`")))
    }

    pub(super) fn flag(&self, key: &str) -> Result<Option<bool>> {
        self.value(key, |text| text.parse().map_err(|_| "it must be true or false"))
    }

    /// The items of a list. A single value counts as a list of one.
    fn items(&self, key: &str) -> Option<&'a [Spanned<DeValue<'a>>]> {
        self.get(key).map(|value| value.get_ref().as_array().map_or(std::slice::from_ref(value), |items| items))
    }

    pub(super) fn texts(&self, key: &str) -> Result<Option<Vec<String>>> {
        let text = |item: &Spanned<DeValue<'_>>| match item.get_ref() {
            DeValue::String(text) if text.is_empty() => Err(self.mistake(key, "it must not be empty text")),
            DeValue::String(text) => Ok(text.to_string()),
            other => Err(self.wrong_type(key, "text, or a list of texts", other)),
        };
        self.items(key).map(|items| items.iter().map(text).collect()).transpose()
    }

    fn as_table(&self, key: &str, value: &'a Spanned<DeValue<'a>>) -> Result<Self> {
        match value.get_ref() {
            DeValue::Table(table) => Ok(Self::new(table, self.lines, self.lines.at(value.span().start))),
            DeValue::Array(_) => Err(self.mistake(key, "it must be one table: write its header in single brackets")),
            other => Err(self.wrong_type(key, "a table under a header in brackets", other)),
        }
    }

    pub(super) fn table(&self, key: &str) -> Result<Option<Self>> {
        self.get(key).map(|value| self.as_table(key, value)).transpose()
    }

    pub(super) fn tables(&self, key: &str) -> Result<Vec<Self>> {
        self.items(key).unwrap_or_default().iter().map(|item| self.as_table(key, item)).collect()
    }
}
