//! What the lists of runs, erasures and audit records share: their scope, their filters and their pages.

use askama::Template;
use axum::extract::{Path, Query};
use lake_catalog::{EnvName, Filter};
use lake_retention::Retention;
use serde::Deserialize;

use super::layout::{Layout, query};
use super::session::Visitor;
use crate::problem::Result;
use crate::record_query::RecordQuery;

/// The path of a page that exists for one environment, and for all that the visitor may see.
#[derive(Deserialize)]
pub(super) struct Place {
    env: Option<String>,
    /// A run's or an erasure's.
    #[serde(default)]
    pub(super) id: u64,
}

impl Place {
    /// Checks that the visitor may see it. It returns the environment that its records must be limited to.
    pub(super) async fn open(
        &self,
        visitor: &Visitor,
        tab: &'static str,
    ) -> Result<(Retention, Option<EnvName>, Layout)> {
        let (retention, only) = visitor.listing_existing(self.env.as_deref()).await?;
        let layout = visitor.layout(only.as_ref().filter(|_| self.env.is_some()), tab);
        Ok((retention, only, layout))
    }

    pub(super) fn of(path: Option<Path<Self>>) -> Self {
        path.map_or(Self { env: None, id: 0 }, |path| path.0)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ListQuery {
    kind: String,
    before: Option<u64>,
}

pub(super) type Queries = (Query<RecordQuery>, Query<ListQuery>);

/// A list's form of filters.
#[derive(Template)]
#[template(path = "filters.html")]
pub(super) struct Filters {
    asked: RecordQuery,
    pub(super) kind: String,
    before: Option<u64>,
    /// The values and the labels of `kind`.
    kinds: &'static [(&'static str, &'static str)],
    has_csv: bool,
    /// Why the filters cannot be used.
    error: Option<String>,
    /// The `before` of the next page.
    older: Option<u64>,
}

impl Filters {
    pub(super) fn new(
        (Query(asked), Query(list)): Queries,
        kinds: &'static [(&'static str, &'static str)],
        has_csv: bool,
    ) -> Self {
        Self { asked, kind: list.kind, before: list.before, kinds, has_csv, error: None, older: None }
    }

    /// The filter of all pages. If it cannot be used, the form says why.
    pub(super) async fn checked(&mut self, visitor: &Visitor, only: Option<&EnvName>) -> Option<Filter> {
        let name = self.asked.dataset.trim();
        if let Some(only) =
            only.filter(|only| !name.is_empty() && !name.to_lowercase().starts_with(&format!("{only}/").to_lowercase()))
        {
            self.asked.dataset = format!("{only}/{name}");
        }
        self.asked.checked(visitor, only).await.map_err(|problem| self.error = Some(problem.detail)).ok()
    }

    /// It asks for one record more than a page, which shows [`Filters::cut`] whether more follow.
    pub(super) fn paged(&self, mut filter: Filter, size: usize) -> Filter {
        (filter.before, filter.limit) = (self.before, Some(size as u32 + 1));
        filter
    }

    pub(super) fn cut<T>(&mut self, mut records: Vec<T>, size: usize, id: impl Fn(&T) -> u64) -> Vec<T> {
        let has_more = !records.split_off(records.len().min(size)).is_empty();
        self.older = records.last().filter(|_| has_more).map(id);
        records
    }

    fn link(&self, name: &str, value: &str) -> String {
        let RecordQuery { dataset, actor, since, until } = &self.asked;
        query(&[
            ("kind", &self.kind),
            ("dataset", dataset),
            ("actor", actor),
            ("since", since),
            ("until", until),
            (name, value),
        ])
    }

    pub(super) fn older_link(&self) -> Option<String> {
        self.older.map(|id| self.link("before", &id.to_string()))
    }

    pub(super) fn is_narrowed(&self) -> bool {
        self.link("", "") != "?" || self.before.is_some()
    }

    pub(super) fn dataset(&self) -> &str {
        &self.asked.dataset
    }
}
