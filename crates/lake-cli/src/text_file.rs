//! Reads a file that a person has written.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// What messages call the file. The path `-` is standard input.
pub(crate) fn name(path: &Path) -> String {
    if path == Path::new("-") { "standard input".to_owned() } else { path.display().to_string() }
}

/// An error names the file and the cause.
pub(crate) fn read(path: &Path, max_megabytes: u64) -> Result<String, String> {
    read_with_bytes(path, max_megabytes).map(|(text, _)| text)
}

/// The text, and the bytes that it was read from.
pub(crate) fn read_with_bytes(path: &Path, max_megabytes: u64) -> Result<(String, Vec<u8>), String> {
    let refuse = |cause: &dyn std::fmt::Display| format!("{}: {cause}", name(path));
    let (mut bytes, max_bytes) = (Vec::new(), max_megabytes * 1_000_000);
    let read = match path == Path::new("-") {
        true => io::stdin().take(max_bytes + 1).read_to_end(&mut bytes),
        false => File::open(path).and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes)),
    };
    if read.map_err(|error| refuse(&error))? as u64 > max_bytes {
        return Err(refuse(&format!("it has more than {max_megabytes} MB")));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    if is_malformed || text.contains('\0') {
        return Err(refuse(&"it is not UTF-8 text"));
    }
    Ok((text.into_owned(), bytes))
}
