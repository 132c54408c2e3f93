//! `lake`: retention and maintenance for Lance and LanceDB tables.

mod cli;
mod commands;
mod confirm;
mod context;
mod failure;
mod help;
mod signal;
mod text_file;
mod ui;
mod values_file;

use std::process::ExitCode;

use clap::Parser;
use lake_retention::format::{self, spreadsheet};
use lake_retention::parse;
use tokio::runtime::Runtime;

use crate::cli::Cli;
use crate::commands::Command;
use crate::failure::Failure;
use crate::ui::Ui;

/// A sweep is a short process, and with the system's allocator a tenth of its time goes to first touching its memory.
/// Huge pages are off: the kernel would zero whole huge pages for each thread, which would use little of them.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Lance's futures need a large stack, especially in a debug build.
const STACK_BYTES: usize = 16 << 20;

fn runtime_for(command: &Command) -> std::io::Result<Runtime> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    if matches!(command, Command::Forget(_)) {
        // A search of many tables is thousands of tiny reads. Waking an idle thread for one costs more than the read does.
        builder.max_blocking_threads(2 * std::thread::available_parallelism().map_or(1, usize::from));
    }
    builder.enable_all().thread_stack_size(STACK_BYTES).build()
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let (text, is_json) =
                (error.render().to_string(), std::env::args_os().any(|argument| argument == "--json"));
            let message = text.lines().take_while(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
            let (ui, failure) = (Ui::new(is_json, false), Failure::usage(message.trim_start_matches("error: ")));
            // clap would repeat a huge argument whole.
            if error.use_stderr()
                && text.len() > format::LONGEST_ERROR
                && error.kind() != clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand
            {
                return ui.fail(&failure);
            }
            if error.use_stderr() && is_json {
                ui.print_json(&failure.document());
            }
            error.exit()
        }
    };
    let ui = Ui::new(cli.json, cli.yes);
    let result = runtime_for(&cli.command).map_err(Failure::failed).and_then(|runtime| {
        let result = runtime.block_on(commands::run(cli, &ui));
        // Do not wait for the threads: a dataset that timed out may have left one blocked on its disk.
        // Nor detach them while they end, as a shutdown does: glibc then reads their freed stacks.
        std::mem::forget(runtime);
        result
    });
    result.and_then(|()| ui.finish()).map_or_else(|failure| ui.fail(&failure), |()| ExitCode::SUCCESS)
}
