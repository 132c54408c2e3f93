//! The server's tokens and sessions. Secrets are 256 random bits, so a fast hash protects them as well as a slow one.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::database::row::Columns;
use crate::name::check;
use crate::{Catalog, Change, EnvName, Error, Result, SCHEDULE, Timestamp, View};

/// What a token allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// May read.
    Viewer,
    /// May read and make changes.
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Admin { "admin" } else { "viewer" })
    }
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let role = [Self::Viewer, Self::Admin].into_iter().find(|role| role.to_string() == text);
        role.ok_or_else(|| Error::Invalid { message: format!("{text:?} is not a role: use viewer or admin") })
    }
}

/// A token, without its secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Token {
    /// The name that the audit log records for its changes.
    pub name: String,
    /// What it allows.
    pub role: Role,
    /// The only environment that it sees, if it is limited to one.
    pub environment: Option<EnvName>,
    /// When it was made.
    pub created_at: Timestamp,
}

/// The text of a token or a session. It does not show in debug output.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    fn random(prefix: &str) -> Result<Self> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).map_err(|error| Error::Storage { source: error.to_string().into() })?;
        Ok(Self(format!("{prefix}{}", blake3::Hash::from_bytes(bytes).to_hex())))
    }

    /// Wraps the text that a caller presented. It is not validated.
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    /// The text itself.
    pub fn reveal(&self) -> &str {
        &self.0
    }

    /// A value that only a holder of the secret can know, and that does not give the secret away.
    pub fn proof(&self) -> String {
        self.derive("lake proof of a secret 1").to_hex().to_string()
    }

    /// Whether `text` is its [proof](Self::proof). The comparison takes constant time.
    pub fn is_proved_by(&self, text: &str) -> bool {
        blake3::Hash::from_hex(text).is_ok_and(|given| given == self.derive("lake proof of a secret 1"))
    }

    /// The catalog stores this hash, so changing it would invalidate every token and session.
    fn hash(&self) -> String {
        self.derive("lake stored secret 1").to_hex().to_string()
    }

    fn derive(&self, context: &str) -> blake3::Hash {
        blake3::derive_key(context, self.0.as_bytes()).into()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

fn token(row: &AnyRow) -> Result<Token> {
    Ok(Token {
        name: row.try_get("name")?,
        role: row.try_get::<String, _>("role")?.parse()?,
        environment: row.try_get::<Option<String>, _>("environment")?.map(EnvName),
        created_at: row.time("created_at")?.unwrap_or_default(),
    })
}

impl View {
    /// Every token, in order of name.
    pub async fn tokens(&mut self) -> Result<Vec<Token>> {
        let rows = sqlx::query("SELECT * FROM tokens").fetch_all(self.connection()).await?;
        let mut tokens: Vec<_> = rows.iter().map(token).collect::<Result<_>>()?;
        tokens.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(tokens)
    }
}

impl Change {
    /// Creates a token. Only a hash of its secret is stored, so the secret cannot be shown again.
    pub async fn create_token(
        &mut self,
        name: &str,
        role: Role,
        environment: Option<&EnvName>,
    ) -> Result<(Token, Secret)> {
        check("a token", name)?;
        if let Some(environment) = environment {
            self.environment(environment).await?;
        }
        if name == SCHEDULE {
            return Err(Error::Invalid {
                message: format!("`{name}` cannot name a token: it is reserved for the daily sweep"),
            });
        }
        if self.tokens().await?.iter().any(|token| token.name == name) {
            return Err(Error::Taken { message: format!("there is already a token called `{name}`") });
        }
        let token = Token { name: name.to_owned(), role, environment: environment.cloned(), created_at: self.at };
        let secret = Secret::random("lake_")?;
        sqlx::query("INSERT INTO tokens (name, hash, role, environment, created_at) VALUES ($1, $2, $3, $4, $5)")
            .bind(name)
            .bind(secret.hash())
            .bind(role.to_string())
            .bind(environment.map(EnvName::as_str))
            .bind(self.at.timestamp_micros())
            .execute(self.connection())
            .await?;
        self.audit_in("token.created", environment, None, (), &token).await?;
        Ok((token, secret))
    }

    /// Deletes a token and ends its sessions.
    pub async fn revoke_token(&mut self, name: &str) -> Result<Token> {
        let found = self.tokens().await?.into_iter().find(|token| token.name == name);
        let token = found.ok_or_else(|| Error::UnknownToken { name: name.to_owned() })?;
        sqlx::query("DELETE FROM tokens WHERE name = $1").bind(name).execute(self.connection()).await?;
        self.audit_in("token.revoked", token.environment.as_ref(), None, &token, ()).await?;
        Ok(token)
    }
}

impl Catalog {
    /// The token that has this secret, if any does.
    pub async fn token(&self, secret: &Secret) -> Result<Option<Token>> {
        let query = sqlx::query("SELECT * FROM tokens WHERE hash = $1").bind(secret.hash());
        query.fetch_optional(&self.work).await?.as_ref().map(token).transpose()
    }

    /// Starts a session for the token with this secret, valid until `until`. None if there is no such token.
    pub async fn start_session(&self, token: &Secret, now: Timestamp, until: Timestamp) -> Result<Option<Secret>> {
        if self.token(token).await?.is_none() {
            return Ok(None);
        }
        let ended = sqlx::query("DELETE FROM sessions WHERE expires_at <= $1").bind(now.timestamp_micros());
        ended.execute(&self.work).await?;
        let session = Secret::random("")?;
        let made = sqlx::query(
            "INSERT INTO sessions (hash, token, expires_at) SELECT $1, name, $2 FROM tokens WHERE hash = $3",
        )
        .bind(session.hash())
        .bind(until.timestamp_micros())
        .bind(token.hash())
        .execute(&self.work)
        .await?;
        Ok((made.rows_affected() == 1).then_some(session))
    }

    /// The token that a session belongs to, unless the session has ended.
    pub async fn session(&self, session: &Secret, now: Timestamp) -> Result<Option<Token>> {
        let sql = "SELECT t.* FROM tokens t JOIN sessions s ON s.token = t.name WHERE s.hash = $1 AND expires_at > $2";
        let query = sqlx::query(sql).bind(session.hash()).bind(now.timestamp_micros());
        query.fetch_optional(&self.work).await?.as_ref().map(token).transpose()
    }

    /// Leaves a message for a session's next page, in place of any other.
    pub async fn leave_message(&self, session: &Secret, message: Option<&str>) -> Result<()> {
        let query = sqlx::query("UPDATE sessions SET message = $1 WHERE hash = $2");
        query.bind(message).bind(session.hash()).execute(&self.changes).await?;
        Ok(())
    }

    /// The message that was left for a session, which is then gone.
    pub async fn take_message(&self, session: &Secret) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT message FROM sessions WHERE hash = $1 AND message IS NOT NULL");
        let message = query.bind(session.hash()).fetch_optional(self.view().await?.connection()).await?;
        if message.is_some() {
            self.leave_message(session, None).await?;
        }
        Ok(message)
    }

    /// Ends a session.
    pub async fn end_session(&self, session: &Secret) -> Result<()> {
        sqlx::query("DELETE FROM sessions WHERE hash = $1").bind(session.hash()).execute(&self.changes).await?;
        Ok(())
    }
}
