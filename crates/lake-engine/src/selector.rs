//! Chooses rows by the values of some columns, in a form that can be stored without those values.

use std::collections::HashSet;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use uuid::Uuid;

use crate::{Error, Result};

const SALT_BYTES: usize = 32;
/// Beside the [bits](KeyType::bit) of the types, that of a [mixed](Selector::mixed) selector.
const MIXED: u8 = 8;
type Digest = [u8; 16];

/// A value as a row has it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Key<'a> {
    /// It matches only the same text, byte for byte.
    Text(&'a str),
    /// It matches any decimal spelling of the number.
    Integer(i128),
    /// It matches any spelling of the UUID.
    Uuid([u8; 16]),
}

/// The values that a column can hold.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyType {
    /// Any text.
    Text,
    /// The integers in this range.
    Integer(RangeInclusive<i128>),
    /// UUIDs.
    Uuid,
}

const ANY_TYPE: [KeyType; 3] = [KeyType::Text, KeyType::Integer(i128::MIN..=i128::MAX), KeyType::Uuid];

impl KeyType {
    fn parse<'a>(&self, value: &'a str) -> Option<Key<'a>> {
        match self {
            Self::Text => Some(Key::Text(value)),
            Self::Integer(range) => {
                // A spreadsheet or pandas may save 1001 as `1001.0`. From 2^53 on, such a number has been rounded.
                let whole = value
                    .split_once('.')
                    .filter(|(_, zeros)| !zeros.is_empty() && zeros.bytes().all(|digit| digit == b'0'));
                let from_float = || whole?.0.parse().ok().filter(|number: &i128| number.unsigned_abs() < 1 << 53);
                value.parse().ok().or_else(from_float).filter(|number| range.contains(number)).map(Key::Integer)
            }
            Self::Uuid => Uuid::try_parse(value).ok().map(|uuid| Key::Uuid(uuid.into_bytes())),
        }
    }

    /// Its bit in a selector's stored form.
    fn bit(&self) -> u8 {
        match self {
            Self::Text => 1,
            Self::Integer(_) => 2,
            Self::Uuid => 4,
        }
    }
}

/// The rows that have one of some values in any of some columns. A null matches nothing.
///
/// A selector that was read back from [its stored form](Selector::to_bytes) has only salted hashes of the values. An
/// engine must write the values nowhere: not to a table, a log or an error. Clones are cheap.
#[derive(Clone)]
pub struct Selector {
    columns: Vec<String>,
    /// The [bits](KeyType::bit) of the types that every value can have.
    types: u8,
    salt: [u8; SALT_BYTES],
    /// Sorted. A value has one for each of `types`.
    digests: Arc<[Digest]>,
    values: Option<Arc<[String]>>,
    /// If it is [loosened](Self::loosened): the values without case and spaces.
    loose: Option<Arc<HashSet<String>>>,
}

impl fmt::Debug for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Selector").field("columns", &self.columns).finish_non_exhaustive()
    }
}

fn without_case_and_spaces(text: &str) -> String {
    text.chars().filter(|letter| !letter.is_whitespace()).flat_map(char::to_lowercase).collect()
}

fn digest(salt: &[u8; SALT_BYTES], key: Key<'_>) -> Digest {
    let mut hasher = blake3::Hasher::new_keyed(salt);
    match key {
        Key::Text(text) => hasher.update(b"t").update(text.as_bytes()),
        Key::Integer(number) => hasher.update(b"i").update(&number.to_le_bytes()),
        Key::Uuid(uuid) => hasher.update(b"u").update(&uuid),
    };
    std::array::from_fn({
        let hash = hasher.finalize();
        move |position| hash.as_bytes()[position]
    })
}

impl Selector {
    /// The rows whose `column` has one of `values`, with a new random salt.
    pub fn new(column: impl Into<String>, values: Vec<String>) -> Self {
        let salt = blake3::hash(&[Uuid::new_v4().into_bytes(), Uuid::new_v4().into_bytes()].concat()).into();
        let (mut types, mut digests) = (0, Vec::new());
        for key_type in ANY_TYPE {
            if let Some(keys) = values.iter().map(|value| key_type.parse(value)).collect::<Option<Vec<_>>>() {
                types |= key_type.bit();
                digests.extend(keys.into_iter().map(|key| digest(&salt, key)));
            }
        }
        digests.sort_unstable();
        Self {
            columns: vec![column.into()],
            types,
            salt,
            digests: digests.into(),
            values: Some(values.into()),
            loose: None,
        }
    }

    /// A selector for columns of different types. Each column is searched for the values that it can hold, and none is refused.
    pub fn mixed(columns: &[String], values: Vec<String>) -> Self {
        let mut selector = Self::new("", values).in_columns(columns);
        let values = selector.values.iter().flat_map(|values| values.iter());
        let keys = values.flat_map(|value| ANY_TYPE.map(|key_type| key_type.parse(value))).flatten();
        let mut digests: Vec<_> = keys.map(|key| digest(&selector.salt, key)).collect();
        digests.sort_unstable();
        (selector.types, selector.digests) = (selector.types | MIXED, digests.into());
        selector
    }

    /// The same values, in any of these columns.
    #[must_use]
    pub fn in_columns(&self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { columns: columns.into_iter().map(Into::into).collect(), ..self.clone() }
    }

    /// A selector that also matches the text which differs from a value only in case or spaces. It is only for counting.
    #[must_use]
    pub fn loosened(&self) -> Self {
        let loose = self.values.iter().flat_map(|values| values.iter()).map(|value| without_case_and_spaces(value));
        Self { loose: Some(Arc::new(loose.collect())), ..self.clone() }
    }

    /// Whether it has been loosened, so that its [keys](Self::keys) are not all the text that it matches.
    pub fn is_loose(&self) -> bool {
        self.loose.is_some()
    }

    /// Each column's name, or its path if it is nested. The table must have them all.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// How many values it was made with. `None` if only their hashes are known.
    pub fn value_count(&self) -> Option<usize> {
        self.values.as_ref().map(|values| values.len())
    }

    /// Whether a row with this value is selected.
    pub fn matches(&self, key: Key<'_>) -> bool {
        match (key, &self.loose) {
            (Key::Text(text), Some(loose)) => loose.contains(&without_case_and_spaces(text)),
            _ => self.digests.binary_search(&digest(&self.salt, key)).is_ok(),
        }
    }

    /// The values as a column of this type has them, for a lookup in an index. `None` if only their hashes are known.
    ///
    /// It fails with [`Error::BadSelector`] if some value cannot be of the type, so call it before any search.
    pub fn keys(&self, key_type: &KeyType) -> Result<Option<Vec<Key<'_>>>> {
        let refuse = |which: String| {
            let holds = match key_type {
                KeyType::Text => "text".to_owned(),
                KeyType::Integer(range) => format!("integers from {} to {}", range.start(), range.end()),
                KeyType::Uuid => "UUIDs".to_owned(),
            };
            Error::BadSelector {
                column: self.columns.join(", "),
                reason: format!("holds {holds}, and {which} is not one"),
            }
        };
        let Some(values) = &self.values else {
            return if self.types & (key_type.bit() | MIXED) == 0 {
                Err(refuse("some value".to_owned()))
            } else {
                Ok(None)
            };
        };
        let numbered = values.iter().zip(1..);
        let keys =
            numbered.map(|(value, nth)| key_type.parse(value).ok_or_else(|| refuse(format!("value number {nth}"))));
        keys.collect::<Result<_>>()
            .map(Some)
            .or_else(|error| if self.types & MIXED == 0 { Err(error) } else { Ok(None) })
    }

    /// The salt and the hashes, without the values or the column. Later releases read this form.
    pub fn to_bytes(&self) -> Vec<u8> {
        [&[self.types][..], &self.salt, self.digests.as_flattened()].concat()
    }

    /// Reads what [`Selector::to_bytes`] wrote. `None` if it is cut short.
    pub fn from_bytes(column: impl Into<String>, bytes: &[u8]) -> Option<Self> {
        let (&types, rest) = bytes.split_first()?;
        let (&salt, rest) = rest.split_first_chunk()?;
        let (digests, []) = rest.as_chunks() else { return None };
        Some(Self { columns: vec![column.into()], types, salt, digests: digests.into(), values: None, loose: None })
    }
}

/// What has become of a column that a table no longer has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LostColumn {
    /// Some file may still store its values.
    Dropped,
    /// Its values are live under this name.
    Renamed(String),
}

/// Whether a table's files store the rows of a [`Selector`], live or deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Traces {
    /// Every snapshot was searched, and none has anything of them.
    Absent,
    /// None was found, but something that cannot be searched, such as an index, may have parts of them.
    Possible,
    /// Some snapshot stores them.
    Found,
}

#[cfg(test)]
mod tests {
    use super::{Key, KeyType, Selector, digest};

    #[test]
    fn a_stored_selector_matches_the_same_rows_and_has_no_value() {
        let made = Selector::new("id", vec!["007".to_owned(), "1234567".to_owned()]);
        let stored = Selector::from_bytes("id", &made.to_bytes()).unwrap();
        let keys = [Key::Text("007"), Key::Integer(7), Key::Text("7"), Key::Integer(8)];
        assert_eq!(keys.map(|key| stored.matches(key)), [true, true, false, false]);
        assert!(!format!("{made:?} {}", made.to_bytes().escape_ascii()).contains("1234567"));
        assert!(stored.keys(&KeyType::Uuid).is_err());
        assert!(Selector::from_bytes("id", &made.to_bytes()[..40]).is_none());
    }

    #[test]
    fn a_value_that_the_column_cannot_hold_is_named_by_its_position() {
        let selector = Selector::new("id", vec!["1".to_owned(), "300".to_owned()]);
        let error = selector.keys(&KeyType::Integer(0..=255)).err().unwrap();
        assert_eq!(error.to_string(), "the column `id` holds integers from 0 to 255, and value number 2 is not one");
    }

    #[test]
    fn a_whole_float_is_its_integer_unless_it_may_have_been_rounded() {
        let values = ["1001.0", "-7.00", "1001.5", "1001.", "9007199254740992.0"];
        let any = KeyType::Integer(i128::MIN..=i128::MAX);
        assert!(
            values.map(|value| any.parse(value))
                == [Some(Key::Integer(1001)), Some(Key::Integer(-7)), None, None, None]
        );
    }

    #[test]
    fn the_stored_hashes_never_change() {
        let mut inputs = [b"tab".to_vec(), b"i\x07".to_vec(), [&b"u"[..], &[9; 16]].concat()];
        inputs[1].resize(17, 0);
        for (key, input) in [Key::Text("ab"), Key::Integer(7), Key::Uuid([9; 16])].into_iter().zip(inputs) {
            assert_eq!(digest(&[1; 32], key), blake3::keyed_hash(&[1; 32], &input).as_bytes()[..16]);
        }
    }
}
