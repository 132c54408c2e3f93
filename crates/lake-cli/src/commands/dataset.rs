use std::time::Duration;

use clap::{ArgGroup, Subcommand};
use lake_catalog::{Dataset, DatasetId, EnvName, Target};
use lake_engine::{TimeColumn, TimeUnit};
use lake_retention::{DatasetSettings, Register, Retention};
use serde_json::json;

use super::clients::ClientArgs;
use super::{adopt, discover, recall};
use crate::context::Context;
use crate::failure::Result;
use crate::parse::{self, OrNone};
use crate::ui::{Text, Ui};
use crate::{confirm, format};

/// Manage datasets: the tables that are registered with lake
#[derive(Debug, Subcommand)]
#[command(after_help = "Examples:
  lake dataset register prod/events /data/events.lance --time-column created_at
  lake dataset set prod/events --refresh-indices false")]
pub(crate) enum Command {
    /// Register a table; asks if its rows would start to expire
    ///
    /// Registering a table again changes only the settings that are given.
    #[command(after_help = "Examples:
  lake dataset register prod/events /data/events.lance --time-column created_at
  lake dataset register prod/logs s3://lake/logs.lance --time-column meta.epoch --time-unit ms")]
    Register {
        /// The name of the new dataset
        #[arg(value_name = "ENV/NAME")]
        dataset: DatasetId,
        /// The table's directory, or a file://, s3:// or s3+ddb:// URI
        uri: String,
        #[command(flatten)]
        settings: SettingsArgs,
    },
    Discover(discover::Args),
    /// Change a dataset's settings; asks if its rows or versions would go sooner
    #[command(group(ArgGroup::new("change").required(true).multiple(true)
        .args(["time_column", "age_by", "no_time_column", "expires_column", "no_expires_column", "grace", "refresh_indices"])
        .args(["oldest_lance", "shift_row_offsets", "compact_unattended"])))]
    Set {
        /// The dataset
        #[arg(value_name = "ENV/NAME")]
        dataset: DatasetId,
        #[command(flatten)]
        settings: SettingsArgs,
        /// Stop its rows from expiring by their age
        #[arg(long, conflicts_with_all = ["time_column", "time_unit", "age_by"])]
        no_time_column: bool,
        /// Stop its rows from having their own expiry
        #[arg(long, conflicts_with = "expires_column")]
        no_expires_column: bool,
    },
    /// List the datasets
    List {
        /// Only the datasets of this environment
        env: Option<EnvName>,
    },
    /// Show a dataset's settings
    Show {
        /// The dataset
        #[arg(value_name = "ENV/NAME")]
        dataset: DatasetId,
    },
    /// Move a dataset's data from the cold tier back into its table's directory
    ///
    /// Clear the tier or raise the hot days first, or the next sweep moves the data to the tier again.
    Recall {
        /// The dataset
        #[arg(value_name = "ENV/NAME")]
        dataset: DatasetId,
    },
    /// Make a renamed or restored table the owner of its cold files again
    ///
    /// Sweeps then delete the cold files that the table does not refer to. Make sure that no other table or backup
    /// still needs them.
    Adopt {
        /// The dataset
        #[arg(value_name = "ENV/NAME")]
        dataset: DatasetId,
    },
    /// Remove a dataset from the catalog; its table keeps every version, and no sweep registers it again
    Unregister {
        /// The dataset
        #[arg(value_name = "ENV/NAME")]
        dataset: DatasetId,
        /// Unregister it even if it has data in a cold tier
        #[arg(long)]
        force: bool,
    },
}

#[derive(Debug, clap::Args)]
#[command(group(ArgGroup::new("with_times").multiple(true)))]
pub(crate) struct TimeColumnArgs {
    /// The column that gives a row's age, such as `ts`, or `meta.ts` within a struct or JSON; without one, no row expires by its age
    #[arg(long, value_name = "C", group = "with_times")]
    time_column: Option<String>,
    /// The unit of a time column that counts from 1970, as numbers or as text: s, ms, us or ns
    #[arg(long, value_name = "UNIT", requires = "with_times")]
    time_unit: Option<TimeUnit>,
    /// With `written`, a row's age counts from the commit that last wrote it, so the table needs no time column
    #[arg(long, value_name = "written", value_parser = parse::age_by, conflicts_with = "time_column")]
    age_by: Option<TimeColumn>,
}

impl TimeColumnArgs {
    pub(crate) fn into_column(self) -> Option<TimeColumn> {
        self.time_column.map(|name| TimeColumn::new(name, self.time_unit)).or(self.age_by)
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct SettingsArgs {
    #[command(flatten)]
    time: TimeColumnArgs,
    /// The column that has each row's own expiry, which outranks --keep and the rules; a null falls back on them
    #[arg(long, value_name = "C", group = "with_times")]
    expires_column: Option<String>,
    /// The unit of an expires column that counts from 1970 [default: --time-unit]
    #[arg(long, value_name = "UNIT", requires = "expires_column")]
    expires_unit: Option<TimeUnit>,
    /// The dataset's own grace period, such as 1d, or `inherit` for its environment's
    #[arg(long, value_name = "D", value_parser = parse::duration_or_inherit)]
    grace: Option<OrNone<Duration>>,
    /// Whether sweeps add new rows to the table's indices, which they do by default
    #[arg(long, value_name = "BOOL")]
    refresh_indices: Option<bool>,
    #[command(flatten)]
    clients: ClientArgs,
}

impl From<SettingsArgs> for DatasetSettings {
    fn from(args: SettingsArgs) -> Self {
        let mut settings = Self::default();
        let unit = args.expires_unit.or(args.time.time_unit.filter(|_| args.time.time_column.is_none()));
        settings.expires_column = args.expires_column.map(|name| Some(TimeColumn::new(name, unit)));
        settings.grace = args.grace.map(|OrNone(grace)| grace);
        settings.time_column = args.time.into_column().map(Some);
        settings.refresh_indices = args.refresh_indices;
        settings.engine_options = args.clients.into_options();
        settings
    }
}

pub(crate) async fn run(command: Command, context: &Context, ui: &Ui) -> Result<()> {
    let retention = context.retention().await?;
    match command {
        Command::Register { dataset, uri, settings } => {
            let edit =
                ui.with_spinner("Reading the table", retention.registration(dataset, &uri, settings.into())).await?;
            register(&edit, retention, ui).await?;
        }
        Command::Discover(args) => discover::run(args, retention, ui).await?,
        Command::Set { dataset, settings, no_time_column, no_expires_column } => {
            let mut settings = DatasetSettings::from(settings);
            settings.time_column = settings.time_column.or(no_time_column.then_some(None));
            settings.expires_column = settings.expires_column.or(no_expires_column.then_some(None));
            register(&ui.with_spinner("Reading the table", retention.update(dataset, settings)).await?, retention, ui)
                .await?;
        }
        Command::List { env } => {
            let datasets = retention.catalog().view().await?.datasets(env.map(Target::Environment).as_ref()).await?;
            ui.show(&json!({ "datasets": datasets }), |out| list(out, &datasets));
        }
        Command::Show { dataset } => {
            let dataset = retention.catalog().view().await?.dataset(&dataset).await?;
            ui.show(&dataset, |out| show(out, &dataset));
        }
        Command::Recall { dataset } => recall::run(&dataset, retention, ui).await?,
        Command::Adopt { dataset } => adopt::run(&dataset, retention, ui).await?,
        Command::Unregister { dataset, force } => {
            let uri = retention.unregister(&dataset, force).await?.registration.uri;
            ui.show(&json!({ "unregistered": dataset, "uri": uri }), |out| {
                out.line(format!("Unregistered {dataset}. The table at {uri} keeps its rows."));
            });
        }
    }
    Ok(())
}

async fn register(edit: &Register, retention: &Retention, ui: &Ui) -> Result<()> {
    let report = confirm::apply(ui, retention, edit).await?;
    ui.show(&report, |out| {
        out.line(match (report.created, report.changed) {
            (true, _) => "Registered.",
            (false, true) => "Updated.",
            (false, false) => "Already registered with these settings.",
        });
        show(out, &report.dataset);
        report.notices.iter().for_each(|notice| out.line(format!("Warning: {notice}.")));
        match report.suggested_time_columns.join(", ") {
            _ if report.dataset.can_lose_rows() => {}
            columns if !columns.is_empty() => {
                out.line(format!("To expire its rows, run this again with --time-column. Likely columns: {columns}"))
            }
            _ if report.created => {
                out.line("To expire its rows with no time column, run this again with --age-by written.")
            }
            _ => {}
        }
    });
    Ok(())
}

pub(crate) const NO_DATASETS: &str =
    "No dataset is registered. Add some with `lake dataset register` or `lake dataset discover`.";

pub(crate) fn list(out: &mut Text, datasets: &[Dataset]) {
    if datasets.is_empty() {
        return out.line(NO_DATASETS);
    }
    let row = |dataset: &Dataset| {
        let column = match (&dataset.registration.time_column, &dataset.registration.expires_column) {
            (None, Some(expires)) => format!("none; expires by {}", expires.name),
            (column, _) => format::time_column(column.as_ref()),
        };
        [
            dataset.id.to_string(),
            column,
            format::policy(&dataset.policy, dataset.cold_tier.is_some()),
            dataset.registration.uri.clone(),
        ]
    };
    out.table(["DATASET", "TIME COLUMN", "POLICY", "URI"], datasets.iter().map(row));
    out.blank_line();
    for dataset in datasets {
        dataset
            .registration
            .flag
            .iter()
            .for_each(|flag| out.line(format!("{}: maintained, but no row expires: {flag}", dataset.id)));
    }
    let tiers = datasets.iter().map(|dataset| (dataset.id.environment(), dataset.cold_tier.as_ref()));
    format::tiers(tiers).into_iter().for_each(|line| out.line(line));
}

fn show(out: &mut Text, dataset: &Dataset) {
    out.fields(
        format::settings(dataset)
            .into_iter()
            .chain(dataset.registration.flag.clone().map(|flag| ("Flag", flag)))
            .chain(dataset.holds.iter().map(|hold| ("Hold", format::hold(hold)))),
    );
}
