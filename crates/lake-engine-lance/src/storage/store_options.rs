//! Checks a store's options, and turns them into those that Lance takes.

use std::collections::HashMap;

use lake_engine::{Error, Location, Result, Store};
use object_store::aws::AmazonS3ConfigKey as S3;
use url::Url;

use super::namespace::{Address, header_name};
use super::uri::BucketUri;

/// Gives the value of a variable.
pub(crate) type Variables = fn(&str) -> Option<String>;

/// The options that Lance reads itself.
const LANCES_OWN: [&str; 5] =
    ["dynamodb_endpoint", "client_max_retries", "client_retry_timeout", "download_retry_count", "block_size"];
const NEEDS_A_NAME: &str = "must be given the name of a variable, and not its value";
const SECRET_ENDINGS: [&str; 5] = ["key", "token", "secret", "access_key_id", "key_base64"];

/// Whether the text is `http://` or `https://` and a host, with no credentials. A store's client panics on an endpoint that
/// is no URL.
pub fn is_endpoint(text: &str) -> bool {
    let plain = !text.contains(|letter: char| !letter.is_ascii_graphic() || letter == '@');
    plain && Url::parse(text).is_ok_and(|url| matches!(url.scheme(), "http" | "https"))
}

pub(super) fn is_a_secret(key: &str) -> bool {
    SECRET_ENDINGS.iter().any(|ending| key.to_ascii_lowercase().ends_with(ending))
}

fn is_known(scheme: &str, key: &str) -> bool {
    LANCES_OWN.contains(&key)
        || match scheme {
            #[cfg(feature = "azure")]
            "az" => key.parse::<object_store::azure::AzureConfigKey>().is_ok(),
            #[cfg(feature = "gcs")]
            "gs" => key.parse::<object_store::gcp::GoogleConfigKey>().is_ok(),
            _ => key.parse::<S3>().is_ok(),
        }
}

/// Lance takes such an option only from the process's variables, so it would sign as someone else than the store says.
fn is_ignored(key: &str) -> bool {
    use S3::*;
    matches!(
        key.parse(),
        Ok(RoleArn
            | RoleSessionName
            | WebIdentityTokenFile
            | StsEndpoint
            | MetadataEndpoint
            | ContainerCredentialsRelativeUri
            | ContainerCredentialsFullUri
            | ContainerAuthorizationTokenFile)
    )
}

fn is_a_name(text: &str) -> bool {
    text.starts_with(|letter: char| !letter.is_ascii_digit())
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

/// What is wrong with an option, worded to follow its name.
fn fault(scheme: &str, key: &str, value: &str, is_a_variable: bool) -> Option<String> {
    let names_a_server = key.contains("endpoint") && !key.contains("use_") || key.ends_with("base_url");
    let is_secret = is_a_secret(key) || value.contains('@');

    Some(match is_a_variable {
        _ if !is_known(scheme, key) => format!("is not one of Lance's storage options for {scheme}://"),
        _ if is_ignored(key) => "has no effect as an option; put it in a profile, and name that".to_owned(),
        true if names_a_server => "says where the tables are, so it cannot come from a variable".to_owned(),
        true if !is_a_name(value) => NEEDS_A_NAME.to_owned(),
        false if names_a_server && !is_endpoint(value) => {
            "must be https://HOST or http://HOST:PORT, with no credentials".to_owned()
        }
        false if is_secret => format!(
            "is a secret, which the catalog must not keep. Put it in a variable, and give `--option-from-env {key}=NAME`, \
             or in a policy file `options_from_env = {{ {key} = \"NAME\" }}`"
        ),
        _ => return None,
    })
}

fn refuse(name: &str, reason: &str) -> Result<Location> {
    Err(Error::BadOption { name: name.to_owned(), reason: reason.to_owned() })
}

fn check_namespace(store: &Store, address: &Address) -> Result<Location> {
    const ITS_OPTIONS: &str = "is not for a namespace, which takes `token` and `header.NAME`, each from a variable";
    let unknown = store.options_from_env.keys().find(|key| header_name(key).is_none());
    if let Some(key) = store.options.keys().next().or(unknown) {
        return refuse(key, ITS_OPTIONS);
    }
    match store.options_from_env.iter().find(|(_, name)| !is_a_name(name)) {
        Some((key, _)) => refuse(key, NEEDS_A_NAME),
        None if store.profile.is_some() => refuse("profile", ITS_OPTIONS),
        None if !address.id.is_empty() => {
            refuse("prefix", "must be the URL of a namespace's server, with no `//` after it")
        }
        None => Ok(address.location()),
    }
}

pub(crate) fn check(store: &Store) -> Result<Location> {
    if let Some(address) = Address::parse(&store.prefix)? {
        return check_namespace(store, &address);
    }
    let Some(prefix) = BucketUri::parse(&store.prefix)?.filter(|prefix| prefix.records.is_none()) else {
        return refuse("prefix", "must be a bucket or a path in one, such as s3://BUCKET; s3:// covers s3+ddb:// too");
    };
    let scheme = prefix.bucket.scheme();
    for (options, are_variables) in [(&store.options, false), (&store.options_from_env, true)] {
        for (key, value) in options {
            if let Some(reason) = fault(scheme, key, value, are_variables) {
                return refuse(key, &reason);
            }
            if are_variables && store.options.contains_key(key) {
                return refuse(key, "is given both as a value and as a variable");
            }
        }
    }
    let has = |wanted| scheme == "s3" && store.options_from_env.keys().any(|key| key.parse().ok() == Some(wanted));
    match [S3::AccessKeyId, S3::SecretAccessKey, S3::Token].map(has) {
        _ if store.profile.is_some() && scheme != "s3" => refuse("profile", "is only for s3://"),
        [false, false, false] => Ok(prefix.location()),
        _ if store.profile.is_some() => refuse("profile", "gives the credentials, so the store cannot have keys too"),
        [true, true, _] => Ok(prefix.location()),
        _ => refuse("access_key_id", "and `secret_access_key` must both come from variables"),
    }
}

/// The options with their variables' values. The error is a sentence.
pub(super) fn resolve(store: &Store, variables: Variables) -> Result<HashMap<String, String>, String> {
    let mut options = HashMap::from_iter(store.options.clone());
    for (key, name) in &store.options_from_env {
        // A CI system gives an empty variable for a secret that it withholds.
        let value = variables(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        // A secret that was given in place of a name almost surely has a small letter.
        let name = if name.contains(char::is_lowercase) { "that it names" } else { name };
        let refuse =
            |state| format!("the store `{}` takes its `{key}` from the variable {name}, which {state}", store.name);
        let value = value.ok_or_else(|| refuse("is not set"))?;
        // The client panics on a header that it cannot send.
        if key.parse::<S3>().is_ok() && value.contains(|letter: char| letter.is_control() || !letter.is_ascii()) {
            return Err(refuse("has a character that cannot be sent"));
        }
        options.insert(key.clone(), value);
    }
    Ok(options)
}
