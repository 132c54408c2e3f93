//! One file for each command.

mod adopt;
mod apply;
mod audit;
mod catalog;
mod clients;
mod cold_tier;
mod completions;
mod dataset;
mod demo;
mod discover;
mod env;
mod erasures;
mod estimate;
mod explain;
mod export;
mod filter;
mod forget;
mod history;
mod hold;
mod maintain;
mod plan;
mod purge;
mod recall;
mod record_filter;
mod reference;
mod repair;
mod retention;
mod rollback;
mod rule;
mod runs;
mod scope;
mod serve;
mod source;
mod status;
mod store;
mod sweep;
mod table_path;
mod target;
mod token;
mod undo;
mod verify;

use std::num::NonZeroU32;

use clap::Subcommand;

use crate::cli::Cli;
use crate::context::{Context, Logging};
use crate::failure::Result;
use crate::ui::Ui;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    Demo(demo::Args),
    Estimate(estimate::Args),
    Plan(plan::Args),
    Apply(apply::Args),
    Export(export::Args),
    #[command(subcommand)]
    Env(env::Command),
    #[command(subcommand)]
    Retention(retention::Command),
    #[command(subcommand)]
    Dataset(dataset::Command),
    #[command(subcommand)]
    Rule(rule::Command),
    #[command(subcommand)]
    Store(store::Command),
    Sweep(sweep::Args),
    Serve(serve::Args),
    #[command(subcommand)]
    Token(token::Command),
    Status(status::Args),
    Explain(explain::Args),
    Runs(runs::Args),
    Audit(audit::Args),
    #[command(subcommand)]
    Hold(hold::Command),
    Undo(undo::Args),
    Purge(purge::Args),
    Forget(forget::Args),
    Erasures(erasures::Args),
    Verify(verify::Args),
    Repair(repair::Args),
    History(history::Args),
    Rollback(rollback::Args),
    Maintain(maintain::Args),
    #[command(subcommand)]
    Catalog(catalog::Command),
    Completions(completions::Args),
    /// Print the command reference as Markdown
    #[command(hide = true)]
    Reference,
}

#[derive(Debug, clap::Args)]
struct RateLimit {
    /// Delete at most this many files and DynamoDB records per second, across all tables of this process
    #[arg(long, value_name = "N")]
    delete_rate: Option<NonZeroU32>,
}

pub(crate) async fn run(cli: Cli, ui: &Ui) -> Result<()> {
    let delete_rate = match &cli.command {
        Command::Sweep(args) => args.limits.rate_limit.delete_rate,
        Command::Serve(args) => args.limits.rate_limit.delete_rate,
        Command::Maintain(args) => args.rate_limit.delete_rate,
        _ => None,
    };
    let logging =
        Logging { verbosity: cli.verbose, only_lake: matches!(cli.command, Command::Forget(_) | Command::Serve(_)) };
    let path = match &cli.command {
        Command::Estimate(args) => Some(args.source.uri()),
        Command::Maintain(args) => Some(args.source.uri()),
        Command::Verify(args) => args.target.as_deref(),
        Command::Repair(args) => Some(args.target.as_str()),
        Command::History(args) => Some(args.target.as_str()),
        Command::Rollback(args) => Some(args.target.as_str()),
        _ => None,
    };
    let context = &Context::open(logging, delete_rate)?.with_the_store_of(path).await?;
    let result = match cli.command {
        Command::Demo(args) => demo::run(args, context, ui).await,
        Command::Estimate(args) => estimate::run(args, context, ui).await,
        Command::Plan(args) => plan::run(args, context, ui).await,
        Command::Apply(args) => apply::run(args, context, ui).await,
        Command::Export(args) => export::run(args, context, ui).await,
        Command::Env(command) => env::run(command, context, ui).await,
        Command::Retention(command) => retention::run(command, context, ui).await,
        Command::Dataset(command) => dataset::run(command, context, ui).await,
        Command::Rule(command) => rule::run(command, context, ui).await,
        Command::Store(command) => store::run(command, context, ui).await,
        Command::Sweep(args) => sweep::run(args, context, ui).await,
        Command::Serve(args) => serve::run(args, context, ui).await,
        Command::Token(command) => token::run(command, context, ui).await,
        Command::Status(args) => status::run(args, context, ui).await,
        Command::Explain(args) => explain::run(args, context, ui).await,
        Command::Runs(args) => runs::run(args, context, ui).await,
        Command::Audit(args) => audit::run(args, context, ui).await,
        Command::Hold(command) => hold::run(command, context, ui).await,
        Command::Undo(args) => undo::run(args, context, ui).await,
        Command::Purge(args) => purge::run(args, context, ui).await,
        Command::Forget(args) => forget::run(args, context, ui).await,
        Command::Erasures(args) => erasures::run(args, context, ui).await,
        Command::Verify(args) => verify::run(args, context, ui).await,
        Command::Repair(args) => repair::run(args, context, ui).await,
        Command::History(args) => history::run(args, context, ui).await,
        Command::Rollback(args) => rollback::run(args, context, ui).await,
        Command::Maintain(args) => maintain::run(args, context, ui).await,
        Command::Catalog(command) => catalog::run(command, context, ui).await,
        Command::Completions(args) => completions::run(&args, ui),
        Command::Reference => reference::run(ui),
    };
    context.close().await;
    result.map_err(|mut failure| {
        if let Some(url) = context.catalog_url.as_ref().filter(|_| failure.is_catalog_error) {
            failure.message = format!("{url}: {}", failure.message);
        }
        failure
    })
}
