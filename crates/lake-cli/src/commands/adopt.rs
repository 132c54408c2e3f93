//! `lake dataset adopt`: makes a renamed or restored table the owner of its cold files again.

use lake_catalog::DatasetId;
use lake_retention::Retention;
use serde_json::json;

use crate::failure::Result;
use crate::ui::Ui;

pub(crate) async fn run(dataset: &DatasetId, retention: &Retention, ui: &Ui) -> Result<()> {
    let adopted = ui.with_spinner("Reading the table", retention.adopt(dataset)).await?;
    ui.show(&json!({ "dataset": dataset, "adopted": adopted }), |out| {
        out.line(match adopted {
            true => format!("{dataset} owns its cold files again, and sweeps will delete those that it does not use."),
            false => format!("{dataset} shows no sign of a rename or a restore, so nothing was changed."),
        });
    });
    Ok(())
}
