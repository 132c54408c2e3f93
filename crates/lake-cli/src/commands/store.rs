use std::collections::BTreeMap;

use clap::Subcommand;
use lake_catalog::Store;
use serde_json::json;

use crate::context::Context;
use crate::failure::{Failure, Result};
use crate::format;
use crate::ui::Ui;

/// Give a bucket, or a prefix in one, its own endpoint and credentials
#[derive(Debug, Subcommand)]
#[command(after_help = "Examples:
  lake store add eu s3://lake-eu --profile eu --option region=eu-west-1
  lake store add lab s3://lab/db --option endpoint=https://s3.example.com \\
      --option-from-env access_key_id=LAB_KEY --option-from-env secret_access_key=LAB_SECRET
  lake store add catalog https://catalog.example.com --option-from-env token=CATALOG_TOKEN
  lake store remove lab")]
pub(crate) enum Command {
    /// Add a store, or replace the one of that name; it checks that lake can list, write and delete there
    Add {
        /// What errors and the policy file call it
        name: String,
        /// The URI under which it applies; the longest prefix that covers a table wins
        prefix: String,
        /// One of Lance's storage options that is no secret, such as endpoint, region or sse_kms_key_id
        #[arg(long = "option", value_name = "KEY=VALUE")]
        options: Vec<String>,
        /// An option whose value each worker takes from this variable, such as secret_access_key
        #[arg(long = "option-from-env", value_name = "KEY=VARIABLE")]
        options_from_env: Vec<String>,
        /// The AWS profile that gives the credentials
        #[arg(long, value_name = "NAME")]
        profile: Option<String>,
    },
    /// List the stores
    List,
    /// Remove a store; it is refused if a dataset would then not reach its table
    Remove {
        /// The store's name
        name: String,
    },
}

/// The errors omit what was given, which may be a secret.
fn pairs(flag: &str, given: &[String]) -> Result<BTreeMap<String, String>> {
    let (mut pairs, refuse) = (BTreeMap::new(), |rule| Failure::usage(rule).hint("see `lake store add --help`"));
    for text in given {
        let pair = text.split_once('=').filter(|(key, value)| !key.is_empty() && !value.is_empty());
        let (key, value) = pair.ok_or_else(|| refuse(format!("each {flag} is a key, `=` and a value")))?;
        if pairs.insert(key.to_ascii_lowercase(), value.to_owned()).is_some() {
            return Err(refuse(format!("{flag} has `{key}` twice")));
        }
    }
    Ok(pairs)
}

fn row(store: &Store) -> [String; 3] {
    let options = store.options.iter().map(|(key, value)| format!("{key}={value}"));
    let variables = store.options_from_env.iter().map(|(key, name)| format!("{key}=${name}"));
    let all: Vec<_> =
        options.chain(variables).chain(store.profile.iter().map(|name| format!("profile {name}"))).collect();
    [store.name.clone(), store.prefix.clone(), all.join(", ")]
}

pub(crate) async fn run(command: Command, context: &Context, ui: &Ui) -> Result<()> {
    let retention = context.retention().await?;
    match command {
        Command::Add { name, prefix, options, options_from_env, profile } => {
            let (options, options_from_env) =
                (pairs("--option", &options)?, pairs("--option-from-env", &options_from_env)?);
            let store = Store { name, prefix, options, options_from_env, profile };
            let (store, changes) = ui.with_spinner("Trying the store", retention.add_store(&store)).await?;
            ui.show(&json!({ "store": store, "changes": changes }), |out| {
                let can = if lake_engine::is_in_a_namespace(&store.prefix) {
                    "list the tables of"
                } else {
                    "list, write and delete under"
                };
                out.line(format!("lake can {can} {}, as the store {}.", store.prefix, store.name));
                let replaced = changes.iter().filter(|change| change.before.is_some());
                replaced.for_each(|change| out.line(format!("  {}", format::change(change))));
            });
        }
        Command::List => {
            let stores = retention.catalog().view().await?.stores().await?;
            ui.show(&json!({ "stores": stores }), |out| match stores.is_empty() {
                true => out.line("There is no store, so every bucket is reached with this process's variables."),
                false => out.table(["NAME", "PREFIX", "OPTIONS"], stores.iter().map(row)),
            });
        }
        Command::Remove { name } => {
            ui.with_spinner("Checking its datasets", retention.remove_store(&name)).await?;
            ui.show(&json!({ "removed": name }), |out| out.line(format!("Removed the store {name}.")));
        }
    }
    Ok(())
}
