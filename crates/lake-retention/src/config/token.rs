use lake_catalog::{EnvName, Role, Secret, Token};

use crate::{Result, Retention};

impl Retention {
    /// Makes a token for one environment, or for all. Its secret cannot be had again.
    pub async fn create_token(&self, name: &str, role: Role, environment: Option<&EnvName>) -> Result<(Token, Secret)> {
        let mut change = self.change().await?;
        let made = change.create_token(name, role, environment).await?;
        change.commit().await?;
        Ok(made)
    }

    /// Deletes a token, and signs out whoever has signed in with it.
    pub async fn revoke_token(&self, name: &str) -> Result<Token> {
        let mut change = self.change().await?;
        let token = change.revoke_token(name).await?;
        change.commit().await?;
        Ok(token)
    }
}
