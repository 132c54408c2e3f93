//! Chooses rows by the values of one column, in a form that can be stored without those values.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use uuid::Uuid;

use crate::{Error, Result};

const SALT_BYTES: usize = 32;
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
            Self::Integer(range) => value.parse().ok().filter(|number| range.contains(number)).map(Key::Integer),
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

/// The rows whose column has one of some values. A null matches nothing.
///
/// A selector that was read back from [its stored form](Selector::to_bytes) has only salted hashes of the values. An
/// engine must write the values nowhere: not to a table, a log or an error. Clones are cheap.
#[derive(Clone)]
pub struct Selector {
    column: String,
    /// The [bits](KeyType::bit) of the types that every value can have.
    types: u8,
    salt: [u8; SALT_BYTES],
    /// Sorted. A value has one for each of `types`.
    digests: Arc<[Digest]>,
    values: Option<Arc<[String]>>,
}

impl fmt::Debug for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Selector").field("column", &self.column).finish_non_exhaustive()
    }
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
        Self { column: column.into(), types, salt, digests: digests.into(), values: Some(values.into()) }
    }

    /// The column's name, or its path if it is nested.
    pub fn column(&self) -> &str {
        &self.column
    }

    /// How many values it was made with. `None` if only their hashes are known.
    pub fn value_count(&self) -> Option<usize> {
        self.values.as_ref().map(|values| values.len())
    }

    /// Whether a row with this value is selected.
    pub fn matches(&self, key: Key<'_>) -> bool {
        self.digests.binary_search(&digest(&self.salt, key)).is_ok()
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
            Error::BadSelector { column: self.column.clone(), reason: format!("holds {holds}, and {which} is not one") }
        };
        let Some(values) = &self.values else {
            return if self.types & key_type.bit() == 0 { Err(refuse("some value".to_owned())) } else { Ok(None) };
        };
        let numbered = values.iter().zip(1..);
        let keys =
            numbered.map(|(value, nth)| key_type.parse(value).ok_or_else(|| refuse(format!("value number {nth}"))));
        keys.collect::<Result<_>>().map(Some)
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
        Some(Self { column: column.into(), types, salt, digests: digests.into(), values: None })
    }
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
    fn the_stored_hashes_never_change() {
        let mut inputs = [b"tab".to_vec(), b"i\x07".to_vec(), [&b"u"[..], &[9; 16]].concat()];
        inputs[1].resize(17, 0);
        for (key, input) in [Key::Text("ab"), Key::Integer(7), Key::Uuid([9; 16])].into_iter().zip(inputs) {
            assert_eq!(digest(&[1; 32], key), blake3::keyed_hash(&[1; 32], &input).as_bytes()[..16]);
        }
    }
}
