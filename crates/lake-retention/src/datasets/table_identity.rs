//! A table is registered once, however it is reached. The catalog compares URIs; these compare places.

use std::collections::{HashMap, HashSet};

use lake_catalog::{Dataset, View};
use lake_engine::Location;

use crate::Result;

pub(crate) fn place_of(uri: &str) -> String {
    Location::new(uri).place()
}

/// The places of the tables that no sweep may register.
pub(crate) async fn known_places(view: &mut View) -> Result<HashSet<String>> {
    Ok(view.known_uris().await?.iter().map(|uri| place_of(uri)).collect())
}

pub(crate) async fn datasets_by_place(view: &mut View) -> Result<HashMap<String, Dataset>> {
    Ok(view.datasets(None).await?.into_iter().map(|dataset| (place_of(&dataset.registration.uri), dataset)).collect())
}
