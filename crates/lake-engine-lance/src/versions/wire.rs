//! Reads protobuf messages field by field, to find what decoding them would lose.
//!
//! prost drops the fields that it does not know, and a newer Lance may add fields without setting a feature flag.

use std::collections::BTreeMap;
use std::ops::Range;

use prost::Message;
use prost::encoding::decode_varint;

/// Takes the first field's number and value off a message, without decoding the value.
fn next_field<'a>(message: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    let key = decode_varint(message).ok()?;
    let length = match key & 7 {
        0 => message.iter().position(|byte| byte & 0x80 == 0)? + 1,
        1 => 8,
        2 => usize::try_from(decode_varint(message).ok()?).ok()?,
        5 => 4,
        _ => return None,
    };
    Some((key >> 3, message.split_off(..length)?))
}

/// Splits a message into its fields' numbers and values. `None` if it is not a valid message.
pub(crate) fn fields(mut message: &[u8]) -> Option<Vec<(u64, &[u8])>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        fields.push(next_field(&mut message)?);
    }
    Some(fields)
}

/// Where the values of one repeated field are in the message at `place`, and that message without them.
pub(crate) fn take_out(number: u64, bytes: &[u8], place: Range<usize>) -> Option<(Vec<Range<usize>>, Vec<u8>)> {
    let (mut values, mut others, mut rest) = (Vec::new(), Vec::new(), bytes.get(place.clone())?);
    while !rest.is_empty() {
        let start = place.end - rest.len();
        let (found, value) = next_field(&mut rest)?;
        let end = place.end - rest.len();
        if found == number { values.push(end - value.len()..end) } else { others.extend(&bytes[start..end]) }
    }
    Some((values, others))
}

/// A field that does not survive being decoded and encoded again.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct LostField<'a> {
    /// The field's number, after those of the messages that contain it.
    pub(crate) path: Vec<u64>,
    pub(crate) value: &'a [u8],
}

impl LostField<'_> {
    /// Such as `2.5`.
    pub(crate) fn number(&self) -> String {
        self.path.iter().map(u64::to_string).collect::<Vec<_>>().join(".")
    }
}

/// The fields of `original` that are missing from `decoded`, at any depth.
pub(crate) fn lost_fields<'a>(original: &'a [u8], decoded: &impl Message) -> Vec<LostField<'a>> {
    let mut lost = Vec::new();
    // Encoding never adds a field, so a message of the same length has lost none.
    if original.len() != decoded.encoded_len() {
        compare(original, &decoded.encode_to_vec(), &[], &mut lost);
    }
    lost
}

fn by_number(message: &[u8]) -> Option<BTreeMap<u64, Vec<&[u8]>>> {
    let mut grouped: BTreeMap<_, Vec<_>> = BTreeMap::new();
    fields(message)?.into_iter().for_each(|(number, value)| grouped.entry(number).or_default().push(value));
    Some(grouped)
}

fn compare<'a>(original: &'a [u8], kept: &[u8], path: &[u64], lost: &mut Vec<LostField<'a>>) {
    let Some((before, after)) = by_number(original).zip(by_number(kept)) else {
        return lost.push(LostField { path: path.to_vec(), value: original });
    };
    let length = |values: &[&[u8]]| values.iter().map(|value| value.len()).sum::<usize>();
    for (number, values) in before {
        let (path, kept) = ([path, &[number]].concat(), after.get(&number).map_or(&[][..], Vec::as_slice));
        // The entries of a map come in any order, so the totals are compared before the entries are.
        if values.len() == kept.len() && length(&values) == length(kept) {
            continue;
        }
        for (position, value) in values.into_iter().enumerate() {
            match kept.get(position) {
                None => lost.push(LostField { path: path.clone(), value }),
                Some(kept) if kept.len() != value.len() => compare(value, kept, &path, lost),
                Some(_) => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use lance_table::format::pb;
    use prost::Message;
    use prost::encoding::{bytes, string};

    use super::{LostField, lost_fields};

    fn lost_from(encoded: &[u8]) -> Vec<LostField<'_>> {
        lost_fields(encoded, &pb::Manifest::decode(encoded).unwrap())
    }

    #[test]
    fn an_unknown_field_is_found_at_any_depth_and_a_known_one_never() {
        let config = (0..20).map(|number| (format!("key{number}"), "x".repeat(number))).collect();
        let fragments = vec![pb::DataFragment { id: 1, ..Default::default() }];
        let mut encoded = pb::Manifest { version: 3, config, fragments, ..Default::default() }.encode_to_vec();
        assert_eq!(lost_from(&encoded), []);

        let mut fragment = pb::DataFragment { id: 2, ..Default::default() }.encode_to_vec();
        string::encode(900, &"inner".to_owned(), &mut fragment);
        bytes::encode(2, &fragment, &mut encoded);
        string::encode(901, &String::new(), &mut encoded);
        let expected = [LostField { path: vec![2, 900], value: b"inner" }, LostField { path: vec![901], value: b"" }];
        assert_eq!(lost_from(&encoded), expected);
    }
}
