//! Commits the deletion of rows that an operation has already chosen.

use lake_engine::Provenance;
use lance::dataset::fragment::FileFragment;
use lance::dataset::transaction::Operation;
use lance_table::io::deletion::relative_deletion_file_path;

use crate::failure::AttemptResult;
use crate::table::LanceTable;
use crate::time::stats::DueRows;
use crate::versions::commit_guard::same_rows;
use crate::versions::deletions::Note;
use crate::versions::loaded::LoadedVersion;

impl LanceTable {
    /// Lance does not evaluate `predicate`. It only records it for people who read the table's history.
    pub(super) async fn delete_rows(
        &mut self,
        latest: &LoadedVersion,
        chosen: Vec<(FileFragment, DueRows)>,
        predicate: String,
        provenance: &Provenance,
    ) -> AttemptResult<()> {
        // The commit looks for a hold too, but these rows need a file before it.
        if chosen.iter().any(|(_, rows)| matches!(rows, DueRows::Some(..))) {
            self.refuse_if_held(latest).await?;
        }
        let (mut sources, mut updated_fragments, mut deleted_fragment_ids) = (Vec::new(), Vec::new(), Vec::new());
        let (mut written, mut note) = (Vec::new(), Note::default());
        for (fragment, rows) in chosen {
            let source = fragment.metadata().clone();
            let remaining = match rows {
                DueRows::Some(offsets, _) => {
                    self.store.create_directory("_deletions").await.map_err(lance::Error::from)?;
                    note.add(source.id, &offsets);
                    fragment.extend_deletions(offsets.iter()).await?.map(|remaining| remaining.metadata().clone())
                }
                DueRows::All => None,
                DueRows::None => continue,
            };
            match remaining {
                Some(remaining) => {
                    let new = remaining.deletion_file.as_ref().filter(|_| !same_rows(&remaining, &source));
                    written.extend(new.map(|file| relative_deletion_file_path(source.id, file)));
                    updated_fragments.push(remaining);
                }
                None => deleted_fragment_ids.push(source.id),
            }
            sources.push(source);
        }

        let operation = Operation::Delete { updated_fragments, deleted_fragment_ids, predicate };
        if let Err(error) = latest.commit_delete(operation, sources, &note, provenance).await {
            self.discard_files(latest, written).await;
            return Err(error.into());
        }
        Ok(())
    }
}
