use clap::CommandFactory;
use clap_complete::Shell;

use crate::cli::Cli;
use crate::failure::Result;
use crate::ui::Ui;

/// Print a script that completes lake's commands in a shell
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  source <(lake completions bash)
  lake completions fish > ~/.config/fish/completions/lake.fish")]
pub(crate) struct Args {
    /// The shell
    shell: Shell,
}

pub(crate) fn run(args: &Args, ui: &Ui) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "lake", &mut script);
    ui.show_file("script", &String::from_utf8_lossy(&script));
    Ok(())
}
