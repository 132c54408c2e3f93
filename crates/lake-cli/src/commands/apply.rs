use std::path::PathBuf;

use lake_engine::wall_clock;
use lake_retention::{Consent, Error, Question};

use super::plan;
use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::format;
use crate::ui::Ui;

/// How often the plan is made, if the catalog or the tables keep changing under it.
const ATTEMPTS: usize = 3;

/// Give the environments of a policy file its settings, all of them or none
///
/// It shows the plan and asks once, if rows would go sooner, erasure would change, a grace period would shrink, a cold
/// tier would be set or a dataset would be unregistered. Environments that the file does not name are left alone.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  lake apply lake.toml
  lake apply lake.toml --yes --max-rows-due 100000")]
pub(crate) struct Args {
    /// The policy file; - is standard input
    #[arg(default_value = "lake.toml")]
    file: PathBuf,
    /// Exit 2 and change nothing if more rows than this would come due, held ones included, or if a table cannot be read
    #[arg(long, value_name = "N")]
    max_rows_due: Option<u64>,
}

pub(crate) async fn run(args: Args, context: &Context, ui: &Ui) -> Result<()> {
    let file = plan::read(&args.file)?;
    let retention = context.retention().await?;
    for _ in 0..ATTEMPTS {
        let (edit, mut report, question) = plan::plan(&file, retention, ui).await?;
        ui.show_on_stderr(|out| plan::describe(out, &report, &question));
        let agreed = args.max_rows_due.map_or(Ok(()), |limit| check_limit(&question, limit));
        if let Err(failure) = agreed.and_then(|()| if report.needs_confirmation { ui.confirm() } else { Ok(()) }) {
            return Err(Failure { question: Some(Box::new(question)), ..failure.with_plan(&report) });
        }
        let consent = match (report.needs_confirmation, ui.assumes_yes() && args.max_rows_due.is_none()) {
            (_, true) => Consent::Anything,
            (true, _) => Consent::To(Box::new(question)),
            (false, _) => Consent::None,
        };
        match ui.with_spinner("Applying", retention.apply_file(&edit, &consent, wall_clock())).await {
            Err(Error::NeedsConfirmation { .. }) => {
                ui.show_on_stderr(|out| out.line("The plan has changed meanwhile."))
            }
            result => {
                result?;
                report.applied = true;
                ui.show(&report, |out| match report.changes.len() as u64 {
                    0 => out.line("Nothing needed to change."),
                    changes => out.line(format!(
                        "Applied {}. `lake sweep` carries out the policy.",
                        format::count(changes, "change")
                    )),
                });
                return Ok(());
            }
        }
    }
    Err(Failure::failed("the plan kept changing, so nothing was applied").hint("run the command again"))
}

/// Rows under a hold or the brake count too, since they go unasked once it is released.
fn check_limit(question: &Question, limit: u64) -> Result<()> {
    let refuse = |cause: String| {
        Err(Failure::usage(format!("{cause}; nothing was changed"))
            .hint("check the plan, then correct the file or raise --max-rows-due"))
    };
    if let Some((dataset, error)) = question.datasets.iter().find_map(|one| Some((&one.dataset, one.error.as_ref()?))) {
        return refuse(format!("the rows of `{dataset}` cannot be counted for --max-rows-due: {error}"));
    }
    match question.datasets.iter().map(|impact| impact.rows_due).sum() {
        due if due > limit => refuse(format!(
            "{} would come due, and --max-rows-due is {}",
            format::count(due, "row"),
            format::number(limit)
        )),
        _ => Ok(()),
    }
}
