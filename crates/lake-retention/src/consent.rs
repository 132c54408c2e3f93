//! No edit starts or shortens expiry unasked.
//!
//! Edits do not declare their effect. Each is made in a transaction, the rules of expiry before and after are
//! compared, and the transaction is undone if they tightened in a way that nobody agreed to.

use std::collections::{BTreeMap, HashSet};

use futures::{StreamExt, stream};
use lake_catalog::{Change, Dataset, DatasetId, EnvName, Environment, Root, Target, TimeColumnSetting, View};
use lake_engine::{Cache, FactsOptions, Location, Timestamp};
use serde::Serialize;

use crate::place::known_places;
use crate::service::READS_AT_ONCE;
use crate::{Error, Result, Retention, Rules};

/// A change to one environment that may start or shorten expiry. Make it with [`Retention::apply`].
pub trait Edit: Sync {
    /// What it says when it is done.
    type Report: Send;

    #[doc(hidden)]
    fn environment(&self) -> &EnvName;

    #[doc(hidden)]
    fn write(&self, change: &mut Change) -> impl Future<Output = Result<Self::Report>> + Send;
}

/// What the actor has agreed to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Consent {
    /// Nothing.
    None,
    /// What this question showed, and no more: if the catalog has changed since, they are asked again.
    To(Box<Question>),
    /// Whatever follows from the edit.
    Anything,
}

/// What an edit would have sweeps delete.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Question {
    /// The tables whose rows would start to expire, or expire sooner.
    pub datasets: Vec<Impact>,
    /// The directories in which the same goes for tables yet to come.
    pub roots: Vec<Root>,
    #[serde(skip)]
    rules: BTreeMap<Subject, Rule>,
}

/// What an edit means for one table.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Impact {
    /// The dataset.
    pub dataset: DatasetId,
    /// How long its rows would live.
    pub cold_days: u32,
    /// Its rows.
    pub rows: u64,
    /// Those that the next sweep would delete.
    pub rows_due: u64,
    /// When its oldest row comes due, or did.
    pub first_due_at: Option<Timestamp>,
    /// Why the rows could not be counted.
    pub error: Option<String>,
}

/// By URI.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Table(String),
    Root(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Rule {
    column: TimeColumnSetting,
    cold_days: u32,
}

/// One environment at one moment.
struct State {
    environment: Environment,
    datasets: Vec<Dataset>,
    roots: Vec<Root>,
}

impl State {
    async fn read(view: &mut View, name: &EnvName) -> Result<Self> {
        Ok(Self {
            environment: view.environment(name).await?,
            datasets: view.datasets(Some(&Target::Environment(name.clone()))).await?,
            roots: view.roots().await?,
        })
    }

    fn rules(&self) -> BTreeMap<Subject, Rule> {
        let tables = self.datasets.iter().map(|dataset| {
            let registration = &dataset.registration;
            (Subject::Table(registration.uri.clone()), &registration.time_column, dataset.policy.window)
        });
        let roots = (self.roots.iter().filter(|root| root.environment == self.environment.name))
            .map(|root| (Subject::Root(root.uri.clone()), &root.time_column, self.environment.policy.window));
        (tables.chain(roots))
            .filter_map(|(subject, column, window)| {
                Some((subject, Rule { column: column.clone()?, cold_days: window.cold_days() }))
            })
            .collect()
    }
}

/// Whether `known` already deletes every row that `rule` would.
fn covers(known: &BTreeMap<Subject, Rule>, subject: &Subject, rule: &Rule) -> bool {
    known.get(subject).is_some_and(|known| known.column == rule.column && known.cold_days <= rule.cold_days)
}

impl Retention {
    /// Makes an edit, or fails with [`Error::NeedsConfirmation`] and the rows that it would expire as of `now`.
    pub async fn apply<E: Edit>(&self, edit: &E, consent: &Consent, now: Timestamp) -> Result<E::Report> {
        let mut change = self.change().await?;
        let before = State::read(&mut change, edit.environment()).await?.rules();
        let report = edit.write(&mut change).await?;
        let after = State::read(&mut change, edit.environment()).await?;
        let mut rules = after.rules();
        rules.retain(|subject, rule| !covers(&before, subject, rule));

        let agreed = rules.iter().all(|(subject, rule)| match consent {
            Consent::None => false,
            Consent::To(question) => covers(&question.rules, subject, rule),
            Consent::Anything => true,
        });
        if agreed {
            change.commit().await?;
            return Ok(report);
        }
        let known = known_places(&mut change).await?;
        // Tables are read only once the catalog is unlocked.
        drop(change);
        Err(Error::NeedsConfirmation { question: Box::new(self.question(after, rules, &known, now).await) })
    }

    async fn question(
        &self,
        state: State,
        rules: BTreeMap<Subject, Rule>,
        known: &HashSet<String>,
        now: Timestamp,
    ) -> Question {
        let State { environment, mut datasets, roots: all_roots } = state;
        datasets.retain(|dataset| rules.contains_key(&Subject::Table(dataset.registration.uri.clone())));
        let mut roots = all_roots.clone();
        roots.retain(|root| rules.contains_key(&Subject::Root(root.uri.clone())));
        for root in &roots {
            // The next sweep will register these, and expire their rows, without asking again.
            let newcomers = self.newcomers(root, &all_roots, known).await.into_iter().flatten().flatten();
            let expiring = newcomers.filter(|found| found.registration.time_column.is_some());
            datasets.extend(expiring.map(|found| Dataset::unregistered(found.id, found.registration, &environment)));
        }
        let impacts: Vec<_> = datasets.iter().map(|dataset| self.impact(dataset, now)).collect();
        Question { datasets: stream::iter(impacts).buffered(READS_AT_ONCE).collect().await, roots, rules }
    }

    async fn impact(&self, dataset: &Dataset, now: Timestamp) -> Impact {
        let cold_days = dataset.policy.window.cold_days();
        let mut impact =
            Impact { dataset: dataset.id.clone(), cold_days, rows: 0, rows_due: 0, first_due_at: None, error: None };
        let counted = async {
            let rules = Rules::for_dataset(dataset, now, None)?;
            let cache = self.catalog.view().await?.cache(&dataset.id).await?.map(Cache::new);
            let mut options = FactsOptions::default();
            options.expiry = rules.expiry();
            let facts =
                self.engine.open(&Location::new(&dataset.registration.uri), cache).await?.facts(&options).await?;
            impact.rows = facts.total(|part| part.rows);
            impact.rows_due = facts.total(|part| part.due_rows);
            impact.first_due_at = facts.oldest().map(|oldest| oldest + rules.lifetime);
            Ok::<_, Error>(())
        };
        impact.error = counted.await.err().map(|error| error.to_string());
        impact
    }
}
