//! All output. Results go to standard output; questions, progress and errors go to standard error.

use std::fmt::Display;
use std::io::{self, ErrorKind, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::OnceLock;
use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

use crate::failure::{Failure, Result};

pub(crate) struct Ui {
    json: bool,
    yes: bool,
    output_error: OnceLock<String>,
}

/// Human-readable output. Control characters are escaped, since names come from other people's tables.
#[derive(Default)]
pub(crate) struct Text(String);

fn printable(text: impl Display) -> String {
    let escape =
        |letter: char| if letter.is_control() { letter.escape_default().collect() } else { letter.to_string() };
    text.to_string().chars().map(escape).collect()
}

impl Text {
    pub(crate) fn line(&mut self, text: impl Display) {
        self.0.extend([printable(text), "\n".to_owned()]);
    }

    /// Adds a blank line, except at the start or after another blank line.
    pub(crate) fn blank_line(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    /// Adds a table. A `>` at the start of a header aligns that column to the right.
    pub(crate) fn table<const N: usize>(&mut self, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        if header.iter().any(|title| !title.is_empty()) {
            table.set_header(header.map(|title| title.trim_start_matches('>')));
        }
        table.add_rows(rows.into_iter().map(|row| row.map(printable)));
        for (column, title) in table.column_iter_mut().zip(header) {
            column.set_padding((0, 2));
            column.set_cell_alignment(if title.starts_with('>') { CellAlignment::Right } else { CellAlignment::Left });
        }
        self.0.extend([table.trim_fmt(), "\n".to_owned()]);
    }

    /// Names and their values, aligned.
    pub(crate) fn fields<'a>(&mut self, fields: impl IntoIterator<Item = (&'a str, String)>) {
        self.table(["", ""], fields.into_iter().map(|(name, value)| [name.to_owned(), value]));
    }
}

impl Ui {
    pub(crate) fn new(json: bool, yes: bool) -> Self {
        Self { json, yes, output_error: OnceLock::new() }
    }

    /// Prints a command's result: `document` with `--json`, and otherwise what `write` writes.
    pub(crate) fn show(&self, document: &impl Serialize, write: impl FnOnce(&mut Text)) {
        if self.json {
            return self.print_json(document);
        }
        let mut out = Text::default();
        write(&mut out);
        self.print(&out.0);
    }

    /// Prints a generated file, which with `--json` is the value of `key`.
    pub(crate) fn show_file(&self, key: &str, text: &str) {
        if self.json { self.print_json(&serde_json::json!({ key: text })) } else { self.print(text) }
    }

    pub(crate) fn print_json(&self, document: &impl Serialize) {
        match serde_json::to_string_pretty(document) {
            Ok(text) => self.print(&(text + "\n")),
            Err(error) => drop(self.output_error.set(error.to_string())),
        }
    }

    fn print(&self, text: &str) {
        let mut stdout = io::stdout().lock();
        match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
            // A reader such as `head` has seen enough.
            Err(error) if error.kind() != ErrorKind::BrokenPipe => drop(self.output_error.set(error.to_string())),
            _ => {}
        }
    }

    /// Fails if some output could not be written.
    pub(crate) fn finish(&self) -> Result<()> {
        match self.output_error.get() {
            Some(error) => Err(Failure::failed(format!("the command ran, but its output was lost: {error}"))),
            None => Ok(()),
        }
    }

    /// Prints text that is not the command's result, such as a question or an error.
    pub(crate) fn show_on_stderr(&self, write: impl FnOnce(&mut Text)) {
        let mut out = Text::default();
        write(&mut out);
        let _ = io::stderr().write_all(out.0.as_bytes());
    }

    /// Prints one line of a log: `document` with `--json`, and otherwise `text`.
    pub(crate) fn log(&self, document: &serde_json::Value, text: String) {
        match self.json {
            true => drop(io::stderr().write_all(format!("{document}\n").as_bytes())),
            false => self.show_on_stderr(|out| out.line(text)),
        }
    }

    pub(crate) fn fail(&self, failure: &Failure) -> ExitCode {
        if self.json && !failure.reported {
            self.print_json(&failure.document());
        }
        self.show_on_stderr(|out| {
            out.line(format!("error: {}", failure.message));
            failure.hint.iter().for_each(|hint| out.line(format!("hint: {hint}")));
        });
        ExitCode::from(failure.exit_code)
    }

    /// Whether `--yes` has answered every question in advance.
    pub(crate) fn assumes_yes(&self) -> bool {
        self.yes
    }

    /// Whether there is a terminal to ask a question on.
    pub(crate) fn can_ask(&self) -> bool {
        io::stdin().is_terminal() && io::stderr().is_terminal()
    }

    /// Asks whether to go on with what was just described. Any answer but yes fails, with exit code 2.
    pub(crate) fn confirm(&self) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !self.can_ask() {
            let failure =
                Failure::usage("this needs confirmation, and there is no terminal to ask on; nothing was changed");
            return Err(Failure { needs_confirmation: true, ..failure.hint("add --yes to confirm") });
        }
        let mut answer = String::new();
        write!(io::stderr(), "Go on? [y/N] ")
            .and_then(|()| io::stdin().read_line(&mut answer))
            .map_err(Failure::failed)?;
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ => Err(Failure::usage("not confirmed; nothing was changed")),
        }
    }

    /// A spinner that becomes a bar once it has a length. It shows only on a terminal, and is cleared when dropped.
    pub(crate) fn progress(&self, doing: &'static str) -> Progress {
        let bar = ProgressBar::new_spinner().with_message(doing).with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(120));
        }
        Progress(bar)
    }

    /// Shows a spinner while `work` runs.
    pub(crate) async fn with_spinner<T>(&self, doing: &'static str, work: impl Future<Output = T>) -> T {
        let _progress = self.progress(doing);
        work.await
    }
}

pub(crate) struct Progress(ProgressBar);

impl Progress {
    pub(crate) fn set(&self, done: usize, total: usize) {
        if self.0.length().is_none()
            && let Ok(style) = ProgressStyle::with_template("{spinner} {msg} [{bar:30}] {pos}/{len} {elapsed}")
        {
            self.0.set_style(style.progress_chars("=> "));
            self.0.set_length(total as u64);
        }
        self.0.set_position(done as u64);
    }
}
