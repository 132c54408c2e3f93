//! Names the file when a fragment cannot be read. Lance's errors for a torn file do not, and on some it panics.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use lance_table::format::Fragment;

use crate::failure::{NONSENSE, is_cut_short, message_of};

/// Runs one of Lance's reads of `fragment`. Any error that does not show damage stays as it is.
pub(crate) async fn naming_damage<T>(
    fragment: &Fragment,
    read: impl Future<Output = lance::Result<T>>,
) -> lance::Result<T> {
    let why = match AssertUnwindSafe(Box::pin(read)).catch_unwind().await {
        Ok(Err(error)) if is_cut_short(&error) => "the file is cut short".to_owned(),
        Ok(Err(error)) if error.to_string().contains("does not appear to be a Lance file") => message_of(&error),
        Ok(result) => return result,
        Err(_) => format!("{NONSENSE}; `lake repair --deep` deals with that"),
    };
    let name = fragment.files.first().map_or("", |file| &file.path);
    let has_others = fragment.referenced_lance_files().count() > 1 || fragment.deletion_file.is_some();
    let which = if has_others { format!("this or another file of fragment {}: ", fragment.id) } else { String::new() };
    Err(lance::Error::corrupt_file_named(&format!("data/{name}"), which + &why))
}
