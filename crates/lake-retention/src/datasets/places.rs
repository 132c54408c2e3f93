//! A table is registered once, even if several URIs reach it. The catalog compares URIs, and these functions compare
//! [places](Location::place).

use std::collections::{HashMap, HashSet};

use lake_catalog::{Dataset, View};
use lake_engine::{Location, is_in_a_namespace};

use crate::Result;

const SEPARATORS: [char; 2] = ['/', std::path::MAIN_SEPARATOR];

pub(crate) fn place_of(uri: &str) -> String {
    Location::new(uri).place()
}

/// The path from one place to another that is at or under it.
pub(crate) fn path_from<'a>(outer: &str, inner: &'a str) -> Option<&'a str> {
    let rest = inner.strip_prefix(outer.trim_end_matches(SEPARATORS))?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix("//").or(rest.strip_prefix(SEPARATORS)) }
}

/// The place that `path` leads to from another. Within a namespace's URL, `//` starts the name.
pub(crate) fn below(outer: &str, path: &str) -> String {
    let is_a_server = is_in_a_namespace(outer) && outer.matches("//").count() == 1;
    format!("{}{}{path}", outer.trim_end_matches('/'), if is_a_server { "//" } else { "/" })
}

/// The place itself and each that it is under, the innermost first.
pub(crate) fn enclosing(place: &str) -> impl Iterator<Item = &str> {
    // A disk's root is spelled with its separator.
    let above = place.rmatch_indices(SEPARATORS).flat_map(|(end, _)| [&place[..=end], &place[..end]]);
    std::iter::once(place).chain(above)
}

pub(crate) fn parent_of(place: &str) -> &str {
    place.rsplit_once(SEPARATORS).map_or("", |(parent, _)| parent)
}

/// The places of the tables that are registered or were unregistered. No sweep may register them again.
pub(crate) async fn known_places(view: &mut View) -> Result<HashSet<String>> {
    Ok(view.known_uris().await?.iter().map(|uri| place_of(uri)).collect())
}

pub(crate) async fn datasets_by_place(view: &mut View) -> Result<HashMap<String, Dataset>> {
    Ok(view.datasets(None).await?.into_iter().map(|dataset| (place_of(&dataset.registration.uri), dataset)).collect())
}
