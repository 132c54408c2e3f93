//! `lake dataset recall`: moves a dataset's data back from the cold tier.

use lake_catalog::DatasetId;
use lake_retention::Retention;

use crate::failure::Result;
use crate::format;
use crate::ui::Ui;

pub(crate) async fn run(dataset: &DatasetId, retention: &Retention, ui: &Ui) -> Result<()> {
    let report = ui.with_spinner("Recalling the data", retention.recall(dataset)).await?;
    ui.show(&report, |out| {
        let (fragments, bytes) =
            (format::count(report.fragments_recalled, "fragment"), format::bytes(report.bytes_recalled));
        out.line(match report.fragments_recalled {
            0 => format!("{dataset} has no data in a cold tier."),
            _ => format!(
                "Recalled {fragments} ({bytes}). The cold copies are deleted with the old versions that use them."
            ),
        });
        report.notices.iter().for_each(|warning| out.line(format!("Note: {warning}")));
        if report.moves_again {
            out.line(
                "The next sweep will move data to the tier again, unless you clear the tier or raise the hot days.",
            );
        }
    });
    Ok(())
}
