use std::collections::HashSet;
use std::path::{Path, PathBuf};

use lake_engine::wall_clock;
use lake_retention::{ApplyFile, FileReport, PolicyFile, Question, Retention, SettingChange};

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::ui::{Text, Ui};
use crate::{confirm, format, text_file};

const MAX_MEGABYTES: u64 = 16;

/// Show what applying a policy file would change, and which rows that would make due; it changes nothing
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake plan lake.toml
  lake plan lake.toml --check")]
pub(crate) struct Args {
    /// The policy file; - is standard input
    #[arg(default_value = "lake.toml")]
    file: PathBuf,
    /// Exit 1 if the catalog differs from the file
    #[arg(long)]
    check: bool,
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let file = read(&args.file)?;
    let (_, report, question) = plan(&file, context.retention().await?, ui).await?;
    ui.show(&report, |out| describe(out, &report, &question));
    match report.changes.len() as u64 {
        changes @ 1.. if args.check => {
            let message = format!("the catalog differs from the file by {}", format::count(changes, "change"));
            Err(Failure::reported(message)
                .hint("`lake apply` changes the catalog, and `lake export` prints a file that matches it"))
        }
        _ => Ok(()),
    }
}

pub(super) fn read(path: &Path) -> Result<PolicyFile> {
    let refuse = |cause| Failure::usage(cause).hint("give a policy file in UTF-8; `lake export` prints one");
    let (text, bytes) = text_file::read_with_bytes(path, MAX_MEGABYTES).map_err(refuse)?;
    let full_path = std::path::absolute(path).map_err(Failure::failed)?;
    let (directory, read_filter) = (full_path.parent().unwrap_or(&full_path), |path: &Path| super::filter::read(path));
    Ok(PolicyFile::read(&text_file::name(path), directory, &bytes, &text, &read_filter)?)
}

pub(super) async fn plan(
    file: &PolicyFile,
    retention: &Retention,
    ui: &Ui,
) -> Result<(ApplyFile, FileReport, Question)> {
    let _progress = ui.progress("Reading the tables");
    let edit = retention.policy_file(file).await?;
    let (report, question) = retention.plan_file(&edit, wall_clock()).await?;
    Ok((edit, report, question))
}

pub(super) fn describe(out: &mut Text, report: &FileReport, question: &Question) {
    for changes in report.changes.chunk_by(|one, next| one.target == next.target) {
        out.line(&changes[0].target);
        changes.iter().for_each(|change| describe_change(out, change));
    }
    out.blank_line();
    confirm::describe_effects(out, question);
    report.notices.iter().for_each(|warning| out.line(format!("Note: {warning}")));
    out.blank_line();
    out.line(match report.changes.len() as u64 {
        0 => "No change: the catalog matches the file.".to_owned(),
        changes => format!(
            "{}, which would make {} due.",
            format::count(changes, "change"),
            format::count(report.rows_due, "row")
        ),
    });
}

fn describe_change(out: &mut Text, change: &SettingChange) {
    if change.setting == "environment" && change.before.is_none() {
        return out.line(format!("  + {}", format::change(change)));
    }
    let lines =
        |value: &Option<String>| value.as_ref().map(|value| format::value_lines(change, value)).unwrap_or_default();
    let (before, after) = (lines(&change.before), lines(&change.after));
    if before.len() == 1 && after.len() == 1 {
        return out.line(format!("  ~ {}", format::change(change)));
    }
    // The order of entries matters, so if only that differs, all of them are shown.
    let is_reordered = HashSet::<_>::from_iter(&before) == HashSet::from_iter(&after);
    for (sign, lines, others) in [('-', &before, &after), ('+', &after, &before)] {
        let shown = lines.iter().filter(|line| is_reordered || !others.contains(line));
        shown.for_each(|line| out.line(format!("  {sign} {}: {line}", change.setting)));
    }
}
