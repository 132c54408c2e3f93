use lake_catalog::DatasetId;
use lake_engine::wall_clock;
use lake_retention::{Explanation, KeptBecause, VersionStatus};

use crate::context::Context;
use crate::failure::Result;
use crate::format;
use crate::ui::{Page, Ui};

/// Say what the next sweep will do to a dataset, and why each old version or expired byte is still kept
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake explain prod/events")]
pub(crate) struct Args {
    /// The dataset
    #[arg(value_name = "ENV/NAME")]
    dataset: DatasetId,
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let explain = context.retention().await?.explain(&args.dataset, wall_clock(), context.grace);
    let explanation = ui.during("Reading the table", explain).await?;
    ui.show(&explanation, |page| {
        summary(page, &explanation);
        versions(page, &explanation.history);
        expired_bytes(page, &explanation);
    });
    Ok(())
}

fn summary(page: &mut Page, explanation: &Explanation) {
    let table = &explanation.table;
    let mut fields = super::dataset::settings(&explanation.dataset);
    let (rows, fragments) = (format::count(table.rows, "row"), format::count(table.fragments, "fragment"));
    fields.push(("Table", format!("{rows} in {fragments}; {} on disk", format::bytes(table.bytes))));
    if explanation.dataset.cold_tier.is_some() || table.cold_bytes > 0 {
        let (hot, cold) = (format::bytes(table.hot_bytes), format::bytes(table.cold_bytes));
        let split = format!("{hot} hot, {cold} cold, with {}", format::count(table.cold_fragments, "cold fragment"));
        fields.push((
            "Tiers",
            [Some(split), super::status::next_move(table)].into_iter().flatten().collect::<Vec<_>>().join("; "),
        ));
    }
    if let Some(cutoff) = table.cutoff {
        let due = match (table.rows_due, table.first_due_at) {
            (0, Some(at)) => format!("the first row is due on {}", format::time(at)),
            (rows, _) => format!("{} due", format::count(rows, "row")),
        };
        fields.push(("Cutoff", format!("{}; {due}", format::time(cutoff))));
    }
    let steps = format::steps(&table.next_sweep);
    fields.push(("Next sweep", if steps.is_empty() { "nothing to do".to_owned() } else { steps.join(", ") }));
    let timeless = format::timeless(table.null_times, table.unreadable_times);
    fields.extend(timeless.into_iter().chain(table.warnings.clone()).map(|note| ("Note", note)));
    page.fields(fields);
}

/// Neighbours that are kept for the same kind of reason share a row.
fn versions(page: &mut Page, history: &[VersionStatus]) {
    let alike = |a: &VersionStatus, b: &VersionStatus| {
        use KeptBecause::{Grace, Recent};
        matches!(
            (&a.kept, &b.kept),
            (None, None) | (Some(Grace { .. }), Some(Grace { .. })) | (Some(Recent { .. }), Some(Recent { .. }))
        )
    };
    let row = |run: &[VersionStatus]| {
        let (first, last) = (&run[0], &run[run.len() - 1]);
        [
            if run.len() > 1 { format!("{}-{}", first.version, last.version) } else { first.version.clone() },
            format::bytes(run.iter().map(|version| version.bytes).sum()),
            format::bytes(run.iter().map(|version| version.expired_bytes).sum()),
            reason(last.kept.as_ref()),
        ]
    };
    page.gap();
    page.table(["VERSIONS", ">BYTES", ">EXPIRED", "IN THE NEXT SWEEP"], history.chunk_by(alike).map(row));
}

fn reason(kept: Option<&KeptBecause>) -> String {
    match kept {
        None => "removed".to_owned(),
        Some(KeptBecause::Grace { until }) => {
            format!("kept by the grace period, at most until {}", format::time(*until))
        }
        Some(KeptBecause::Recent { until_more_versions }) => format!(
            "kept among the newest (LAKE_LANCE_RETAIN_VERSIONS), for at most {}",
            format::count(*until_more_versions, "more version")
        ),
        Some(KeptBecause::Pinned { tags, branches }) => {
            let tags = tags.iter().map(|name| format!("tag {name}"));
            let pins: Vec<_> = tags.chain(branches.iter().map(|name| format!("branch {name}"))).collect();
            format!("kept by {}", pins.join(", "))
        }
        Some(_) => "kept: it is the current version".to_owned(),
    }
}

fn expired_bytes(page: &mut Page, explanation: &Explanation) {
    let Explanation { due_bytes, deleted_bytes, leftover_bytes, leftovers_due_at, table, .. } = explanation;
    page.gap();
    if table.expired_bytes > 0 {
        page.line(format!("About {} of expired rows is still on disk:", format::bytes(table.expired_bytes)));
        let shares = [
            (*due_bytes, "in rows that the next sweep deletes"),
            (*deleted_bytes, "in deleted rows, until their fragment expires whole or is compacted"),
            (table.expired_bytes - due_bytes - deleted_bytes, "in old versions, until they are removed"),
        ];
        for (bytes, why) in shares.into_iter().filter(|(bytes, _)| *bytes > 0) {
            page.line(format!("  {} {why}", format::bytes(bytes)));
        }
    } else {
        page.line("No expired row is on disk.");
    }
    if let Some(at) = leftovers_due_at {
        let (bytes, at) = (format::bytes(*leftover_bytes), format::time(*at));
        page.line(format!(
            "{bytes} is in files that no version names. A writer may yet commit them, so they go from {at}."
        ));
    }
}
