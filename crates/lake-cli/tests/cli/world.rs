use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use chrono::TimeDelta;
use lake_engine::testing::{Fixture, Row};
use lake_engine::{Location, Timestamp, wall_clock};
use lake_engine_lance::LanceFixture;
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::Runtime;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub(crate) fn wait<T>(work: impl Future<Output = lake_engine::Result<T>>) -> T {
    RUNTIME.block_on(work).unwrap()
}

/// A working directory, with the catalog in `home` and tables in `db`.
pub(crate) struct World {
    pub(crate) directory: PathBuf,
    pub(crate) now: Timestamp,
    _temporary: TempDir,
}

#[derive(Debug)]
pub(crate) struct Output {
    pub(crate) code: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl World {
    pub(crate) fn new() -> Self {
        let temporary = TempDir::new().unwrap();
        Self { directory: temporary.path().canonicalize().unwrap(), now: wall_clock(), _temporary: temporary }
    }

    /// A world with the environment `prod`, which keeps 30 days, and in it the table `events` with 60.
    pub(crate) fn with_events() -> (Self, Location) {
        let world = Self::new();
        let table = world.table("events");
        for days in [45..60, 25..45, 0..25] {
            world.append(&table, days);
        }
        world.json("env create prod");
        world.json("retention set prod --hot-days 7 --cold-days 30");
        world.json("dataset register prod/events db/events.lance --time-column ts --yes");
        (world, table)
    }

    pub(crate) fn table(&self, name: &str) -> Location {
        wait(LanceFixture.create(&Location::new(self.directory.join("db").to_str().unwrap()), name))
    }

    /// Appends a row for each age in days, with the age as its id. Each is half a day older than that.
    pub(crate) fn append(&self, table: &Location, ages: Range<i64>) {
        let rows: Vec<_> = ages.map(|id| Row { id, time: Some(self.now - TimeDelta::hours(id * 24 + 12)) }).collect();
        wait(LanceFixture.append(table, &rows));
    }

    /// Runs `lake` with no terminal. `line` is split at spaces, and may start with `NAME=value` words.
    pub(crate) fn run(&self, line: &str) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lake"));
        let is_setting = |name: &str| ["LAKE_", "AWS_", "DYNAMODB_"].iter().any(|prefix| name.starts_with(prefix));
        for (name, _) in std::env::vars_os().filter(|(name, _)| is_setting(&name.to_string_lossy())) {
            command.env_remove(name);
        }
        // Should a test ever name a bucket, it gets no further than loopback.
        command.envs(["AWS_ENDPOINT", "DYNAMODB_ENDPOINT"].map(|name| (name, "http://127.0.0.1:1")));
        command.envs([("AWS_REGION", "us-east-1"), ("AWS_EC2_METADATA_DISABLED", "true")]);
        let words: Vec<_> = line.split(' ').collect();
        let (variables, arguments) = words.split_at(words.iter().take_while(|word| word.contains('=')).count());
        command.env("LAKE_HOME", self.directory.join("home"));
        command.envs(variables.iter().filter_map(|word| word.split_once('=')));
        let output = command.args(arguments).current_dir(&self.directory).stdin(Stdio::null()).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap().replace(self.directory.to_str().unwrap(), "$DIR");
        Output { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    /// The document of a command that must succeed.
    pub(crate) fn json(&self, line: &str) -> Value {
        let output = self.run(&format!("{line} --json"));
        assert_eq!(output.code, 0, "{line}: {output:?}");
        serde_json::from_str(&output.stdout).unwrap()
    }

    /// Each command with what it prints, and its exit code unless that is 0.
    pub(crate) fn transcript(&self, lines: &[&str]) -> String {
        let one = |line: &&str| {
            let Output { code, stdout, stderr } = self.run(line);
            format!(
                "$ lake {line}\n{stderr}{stdout}{}",
                if code == 0 { String::new() } else { format!("[exit {code}]\n") }
            )
        };
        lines.iter().map(one).collect::<Vec<_>>().join("\n")
    }
}

pub(crate) fn ids(table: &Location) -> Vec<i64> {
    wait(LanceFixture.ids(table))
}

/// Every file under a directory, with its size.
pub(crate) fn files(directory: impl AsRef<Path>) -> BTreeMap<PathBuf, u64> {
    let entries = directory.as_ref().read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries
        .flat_map(
            |path| if path.is_dir() { files(path) } else { [(path.clone(), path.metadata().unwrap().len())].into() },
        )
        .collect()
}

pub(crate) fn versions(table: &Location) -> usize {
    files(table.as_str()).keys().filter(|path| path.extension().is_some_and(|ending| ending == "manifest")).count()
}

/// Compares with a stored snapshot, with times and sizes masked.
macro_rules! assert_screen {
    ($screen:expr) => {
        let filters = vec![
            (r"\d{4}-\d\d-\d\d \d\d:\d\d UTC", "YYYY-MM-DD hh:mm UTC"),
            (r"\d{4}-\d\d-\d\d", "YYYY-MM-DD"),
            (r" +[\d.]+ k?B\b", " [size]"),
            (r" +(WRITTEN|MOVED|FREED|BYTES|HOT|COLD|TOOK)\b", " $1"),
            (r"by \S+ since", "by [user] since"),
            (r"UTC by \S+", "UTC by [user]"),
            (r" +\d+\.\ds\b", " [time]"),
        ];
        insta::with_settings!({ filters => filters, omit_expression => true }, { insta::assert_snapshot!($screen) })
    };
}
pub(crate) use assert_screen;
