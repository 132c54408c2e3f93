//! Asks for a table's listings side by side, since in a bucket each one takes a round trip.

use futures::future::OptionFuture;
use object_store::ObjectMeta;

use super::LanceTable;
use crate::failure::AttemptResult;
use crate::storage::table_store::History;

/// A table with fewer entries has about one page of files, so a listing that turns out useless has cost little.
const FEW_ENTRIES: usize = 900;

pub(crate) struct Listings {
    pub(crate) history: History,
    pub(crate) ref_files: Vec<ObjectMeta>,
    /// All the table's files, if a listing was at hand that began after the newest version was committed.
    pub(crate) files: Option<Vec<ObjectMeta>>,
}

impl LanceTable {
    /// Lists the versions and the refs. It lists all files too if the table is small and in a bucket, and has needed that
    /// before, which an idle one has not.
    pub(crate) async fn list_together(&mut self) -> AttemptResult<Listings> {
        let is_small = self.files.as_ref().is_some_and(|(_, files)| files.entries().count() < FEW_ENTRIES);
        let files = OptionFuture::from((is_small && self.store.directory.is_none()).then(|| self.store.list(None)));
        let (history, ref_files, files) = futures::join!(self.store.history(), self.store.list_refs(), files);
        let history = self.history.insert(history?).clone();
        let files = files.transpose()?.filter(|_| self.knows(history.newest()));
        Ok(Listings { history, ref_files: self.note_refs(ref_files?), files })
    }
}
