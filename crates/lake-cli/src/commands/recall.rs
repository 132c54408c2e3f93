//! The ways out of a cold tier, and back into one.

use lake_catalog::DatasetId;
use lake_retention::Retention;
use serde_json::json;

use crate::failure::Result;
use crate::format;
use crate::ui::Ui;

pub(crate) async fn recall(dataset: &DatasetId, retention: &Retention, ui: &Ui) -> Result<()> {
    let report = ui.during("Bringing the data home", retention.recall(dataset)).await?;
    ui.show(&report, |page| {
        let (fragments, bytes) =
            (format::count(report.fragments_recalled, "fragment"), format::bytes(report.bytes_recalled));
        page.line(match report.fragments_recalled {
            0 => format!("{dataset} has no data in a cold tier."),
            _ => format!("Recalled {fragments} ({bytes}). Their cold copies go with the old versions that name them."),
        });
        report.warnings.iter().for_each(|warning| page.line(format!("Note: {warning}")));
        if report.moves_again {
            page.line("The next sweep will move data out again, unless you clear the tier or raise the hot days.");
        }
    });
    Ok(())
}

pub(crate) async fn adopt(dataset: &DatasetId, retention: &Retention, ui: &Ui) -> Result<()> {
    let adopted = ui.during("Reading the table", retention.adopt(dataset)).await?;
    ui.show(&json!({ "dataset": dataset, "adopted": adopted }), |page| {
        page.line(match adopted {
            true => format!("{dataset} owns its cold files again, and sweeps will delete those that it does not name."),
            false => format!("{dataset} shows no sign of a rename or a restore, so nothing was changed."),
        });
    });
    Ok(())
}
