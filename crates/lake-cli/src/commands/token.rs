use clap::Subcommand;
use lake_catalog::{EnvName, Role, Token};
use serde::Serialize;
use serde_json::json;

use crate::context::Context;
use crate::failure::Result;
use crate::format;
use crate::ui::Ui;

/// Create, list and revoke the tokens that `lake serve` accepts
#[derive(Debug, Subcommand)]
#[command(after_help = "Examples:
  lake token create ada --role admin
  lake token create prometheus --role viewer --json
  lake token create search-team --role admin --env search
  lake token revoke ada")]
pub(crate) enum Command {
    /// Create a token and print it; it cannot be shown again
    Create {
        /// The name that the audit log records for the token's changes
        name: String,
        /// A viewer can read; an admin can also make changes
        #[arg(long, value_name = "viewer|admin")]
        role: Role,
        /// Limit the token to this environment, so that it sees nothing of the others
        #[arg(long)]
        env: Option<EnvName>,
    },
    /// List the tokens, without their secrets
    List,
    /// Delete a token, and sign out whoever has signed in with it
    Revoke {
        /// The token's name
        name: String,
    },
}

#[derive(Serialize)]
struct Created<'a> {
    token: &'a str,
    #[serde(flatten)]
    details: &'a Token,
}

fn scope(token: &Token) -> String {
    token.environment.as_ref().map_or_else(|| "all environments".to_owned(), ToString::to_string)
}

pub(crate) async fn run(command: Command, context: &Context, ui: &Ui) -> Result<()> {
    let retention = context.retention().await?;
    match command {
        Command::Create { name, role, env } => {
            let (token, secret) = retention.create_token(&name, role, env.as_ref()).await?;
            ui.show_on_stderr(|out| {
                out.line(format!("Created the {role} token {name}, for {}. It cannot be shown again.", scope(&token)))
            });
            ui.show(&Created { token: secret.reveal(), details: &token }, |out| out.line(secret.reveal()));
        }
        Command::List => {
            let tokens = retention.catalog().view().await?.tokens().await?;
            let row = |token: &Token| {
                [token.name.clone(), token.role.to_string(), scope(token), format::time(token.created_at)]
            };
            ui.show(&json!({ "tokens": tokens }), |out| match tokens.is_empty() {
                true => out.line("There is no token yet. Create one with `lake token create NAME --role admin`."),
                false => out.table(["NAME", "ROLE", "SCOPE", "CREATED"], tokens.iter().map(row)),
            });
        }
        Command::Revoke { name } => {
            retention.revoke_token(&name).await?;
            ui.show(&json!({ "revoked": name }), |out| out.line(format!("Revoked the token {name}.")));
        }
    }
    Ok(())
}
