//! The URL of a namespace or of one of its tables: the server's, then `//` and the levels of the id. It is a stored format.

use lake_engine::{Error, Location, Result, is_in_a_namespace};
use lance_namespace::apis::urlencode;
use url::{Url, form_urlencoded};

/// The most levels that an id may have.
pub(super) const MAX_LEVELS: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    /// With no `/` at its end.
    pub(crate) server: String,
    /// Empty for the root.
    pub(crate) id: Vec<String>,
}

fn decoded(level: &str) -> String {
    let pair = format!("={}", level.replace('+', "%2B").replace('&', "%26"));
    form_urlencoded::parse(pair.as_bytes()).map(|(_, text)| text).collect()
}

impl Address {
    /// Returns `None` for a path, and for a URI in a bucket.
    pub(crate) fn parse(uri: &str) -> Result<Option<Self>> {
        let Some((scheme, rest)) = uri.split_once("://").filter(|_| is_in_a_namespace(uri)) else { return Ok(None) };
        // The error shows only the scheme, because the rest may hold credentials.
        let refuse = |reason: &str| Error::BadUri { uri: format!("{scheme}://…"), reason: reason.to_owned() };
        let (server, id) = rest.split_once("//").unwrap_or((rest, ""));
        let url = Url::parse(&format!("{scheme}://{server}"))
            .map_err(|error| refuse(&format!("it is not a valid URL ({error})")))?;
        if server.contains('@') || rest.contains(['?', '#']) {
            return Err(refuse("a namespace's URL has no `@`, `?` or `#`; its token goes in LAKE_NAMESPACE_TOKEN"));
        }
        let id: Vec<_> = id.split('/').filter(|level| !level.is_empty()).map(decoded).collect();
        if id.len() > MAX_LEVELS {
            return Err(refuse(&format!("a name in a namespace has at most {MAX_LEVELS} levels")));
        }
        Ok(Some(Self { server: url.as_str().trim_end_matches('/').to_owned(), id }))
    }

    pub(crate) fn child(&self, name: &str) -> Self {
        Self {
            server: self.server.clone(),
            id: self.id.iter().map(String::as_str).chain([name]).map(Into::into).collect(),
        }
    }

    pub(crate) fn location(&self) -> Location {
        let levels: Vec<_> = self.id.iter().map(|level| urlencode(level).replace('+', "%20")).collect();
        Location::new(if levels.is_empty() {
            self.server.clone()
        } else {
            format!("{}//{}", self.server, levels.join("/"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_comes_back_from_its_url() {
        let root = Address::parse("HTTPS://Catalog.Example.com:443/api/").unwrap().unwrap();
        assert_eq!(root.location().as_str(), "https://catalog.example.com/api");
        for name in ["events", "a b", "a+b", "a/b", "100%", "%2F", "..", "a&b=c", "a?b#c", "a@b", "données"] {
            let table = root.child("sales").child(name);
            assert_eq!(Address::parse(table.location().as_str()).unwrap(), Some(table));
        }
    }

    #[test]
    fn a_url_with_a_secret_is_refused_without_it() {
        for url in ["https://me:hunter2@host", "https://host?token=hunter2", "https://host//t#hunter2"] {
            assert!(!Address::parse(url).unwrap_err().to_string().contains("hunter2"));
        }
    }
}
