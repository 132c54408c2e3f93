//! The list of commands in `lake --help`, grouped by what they are for. clap would list them all in one.

use std::fmt::Write;

type Group = (&'static str, &'static [(&'static str, &'static str)]);

const GROUPS: [Group; 6] = [
    (
        "Start here",
        &[
            ("demo", "Build some tables, sweep them, and show the difference"),
            ("estimate", "Show where the bytes are, and what a policy would save"),
            ("maintain", "Compact tables and remove old versions; deletes no row"),
            ("apply", "Set the policy from a lake.toml"),
            ("sweep", "Expire, compact, index and clean up, as the policy says"),
            ("serve", "Sweep every day, and serve a web page, an API and metrics"),
        ],
    ),
    (
        "See what happens",
        &[
            ("status", "Show each dataset's policy, size, and what is due"),
            ("explain", "Say why a dataset still stores what it does"),
            ("runs", "List past sweeps"),
            ("audit", "List who changed what"),
        ],
    ),
    (
        "Change settings",
        &[
            ("plan", "Show what a lake.toml would change"),
            ("export", "Print the lake.toml of the present settings"),
            ("retention", "Say how long rows live"),
            ("rule", "Keep some rows for longer or shorter"),
            ("dataset", "Register tables, and name their time columns"),
            ("env", "Group datasets under one policy, and give them a cold tier"),
        ],
    ),
    (
        "Keep or erase",
        &[
            ("hold", "Stop all deletion, or that of some rows"),
            ("forget", "Erase one person's rows from every table"),
            ("purge", "Erase expired and deleted rows from every file"),
            ("erasures", "List the erasure requests, or show a receipt"),
        ],
    ),
    (
        "Recover",
        &[
            ("undo", "Put back the rows that a sweep expired"),
            ("verify", "Check the tables' files"),
            ("repair", "Mend a table that will not open"),
            ("history", "List a table's versions"),
            ("rollback", "Go back to an older version"),
        ],
    ),
    (
        "Set up",
        &[
            ("store", "Give a bucket or a namespace its own credentials"),
            ("token", "Manage the tokens that `lake serve` accepts"),
            ("catalog", "Move the catalog to PostgreSQL"),
            ("completions", "Print a script that completes these commands in a shell"),
            ("help", "Show the help of a command"),
        ],
    ),
];

pub(crate) fn template() -> String {
    let mut text = "{about-with-newline}\n{usage-heading} {usage}\n".to_owned();
    for (heading, commands) in GROUPS {
        let _ = writeln!(text, "\n{heading}:");
        commands.iter().for_each(|(name, summary)| _ = writeln!(text, "  {name:<13}{summary}"));
    }
    text + "\nOptions:\n{options}{after-help}"
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn each_command_is_in_one_group() {
        let mut command = crate::cli::Cli::command();
        command.build();
        let mut all: Vec<_> =
            command.get_subcommands().filter(|one| !one.is_hide_set()).map(|one| one.get_name()).collect();
        let mut grouped: Vec<_> =
            super::GROUPS.iter().flat_map(|(_, commands)| commands.iter().map(|(name, _)| *name)).collect();
        all.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, all);
    }
}
