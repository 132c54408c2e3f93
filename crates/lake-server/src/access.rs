//! Who may do what. A route reaches the catalog only through a [`Caller`], by stating what access it needs.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use lake_catalog::{EnvName, Role, Secret, Token};
use lake_retention::Retention;

use crate::app::App;
use crate::problem::{Problem, Result};
use crate::sweeper::Sweeper;

/// The holder of a valid token.
pub(crate) struct Caller {
    pub(crate) token: Token,
    app: Arc<App>,
}

impl Caller {
    /// The command line may have changed the stores since the last request.
    pub(crate) async fn new(token: Token, app: &Arc<App>) -> Result<Self> {
        app.retention.reload_stores().await?;
        Ok(Self { token, app: app.clone() })
    }

    /// Checks that the caller may read one environment, or with `None` all of them.
    ///
    /// A refusal does not reveal whether the environment exists.
    pub(crate) fn reading(&self, environment: Option<&EnvName>) -> Result<Retention> {
        match self.token.environment.as_ref().filter(|own| Some(*own) != environment) {
            Some(own) => Err(Problem::forbidden(format!("this token is limited to the environment `{own}`"))),
            None => Ok(self.app.retention.acting_as(&self.token.name)),
        }
    }

    /// Checks that the caller may change one environment, or with `None` is an admin of all environments.
    pub(crate) fn changing(&self, environment: Option<&EnvName>) -> Result<Retention> {
        let retention = self.reading(environment)?;
        if self.app.demo {
            return Err(Problem::forbidden("this server is a demo, and changes nothing"));
        }
        if self.token.role != Role::Admin {
            return Err(Problem::forbidden("this token has the viewer role, and changes need the admin role"));
        }
        Ok(retention)
    }

    /// Checks that the caller may read a list. Returns the environment to limit the list to: the one that was asked
    /// for, or else the token's.
    pub(crate) fn listing(&self, asked: Option<&str>) -> Result<(Retention, Option<EnvName>)> {
        let environment = asked.map(str::parse).transpose()?.or(self.token.environment.clone());
        Ok((self.reading(environment.as_ref())?, environment))
    }

    /// Like [`Self::listing`], but fails if the environment does not exist.
    pub(crate) async fn listing_existing(&self, asked: Option<&str>) -> Result<(Retention, Option<EnvName>)> {
        let (retention, only) = self.listing(asked)?;
        if let Some(only) = &only {
            retention.catalog().view().await?.environment(only).await?;
        }
        Ok((retention, only))
    }

    /// The caller must have checked that the token may change what is swept.
    pub(crate) fn sweeper(&self) -> &Sweeper {
        &self.app.sweeper
    }

    pub(crate) fn forgets(&self) -> &crate::recent_forgets::RecentForgets {
        &self.app.forgets
    }

    /// The grace period that overrides every environment's in this server's sweeps.
    pub(crate) fn grace(&self) -> Option<std::time::Duration> {
        self.app.grace
    }
}

/// The API takes no cookie, so another site cannot make a signed-in browser call it.
impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self> {
        let refuse = |detail| Problem::new(StatusCode::UNAUTHORIZED, detail);
        let given = parts.headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let Some((_, secret)) = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
            return Err(refuse("send a token as `Authorization: Bearer TOKEN`; `lake token create` creates one"));
        };
        let token = app.retention.catalog().token(&Secret::new(secret.trim())).await?;
        Self::new(token.ok_or_else(|| refuse("this token is unknown, or has been revoked"))?, app).await
    }
}
