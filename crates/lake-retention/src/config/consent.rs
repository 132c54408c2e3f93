//! Asks the operator before any edit starts or shortens expiry, or sets a cold tier.
//!
//! Edits do not declare their effect. Each is made in a transaction, the rules of expiry before and after are
//! compared, and the transaction is undone if they tightened in a way that nobody agreed to.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use lake_catalog::{Change, Dataset, EnvName, Environment, Root, Target, View};
use lake_engine::{Capability, Location, Timestamp};
use serde::Serialize;

use super::cold_tier::CONSEQUENCES;
use super::expiry_terms::ExpiryTerms;
use super::impact::Impact;
use crate::datasets::table_identity::known_places;
use crate::{Error, Result, Retention};

/// A change to one environment that may start or shorten expiry, or set a cold tier. Make it with [`Retention::apply`].
///
/// Only this crate implements it.
pub trait Edit: Sync {
    /// The report of the edit, once it is made.
    type Report: Send;

    #[doc(hidden)]
    fn environment(&self) -> &EnvName;

    #[doc(hidden)]
    fn cold_tier(&self) -> Option<&Location> {
        None
    }

    /// The URIs of the shallow clones that the edit registers.
    #[doc(hidden)]
    fn clones(&self) -> Vec<&str> {
        Vec::new()
    }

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
    /// The question with this [fingerprint](Question::fingerprint), and no other.
    Seen(u64),
    /// Whatever follows from the edit.
    Anything,
}

/// What an edit would have sweeps delete or move.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Question {
    /// The tables whose rows would start to expire, or expire sooner.
    pub datasets: Vec<Impact>,
    /// The followed directories in which the rows of future tables would do the same.
    pub roots: Vec<Root>,
    /// The cold tier that data would start to move to.
    pub cold_tier: Option<String>,
    /// What setting that tier would mean, each a sentence.
    pub consequences: Vec<&'static str>,
    #[serde(skip)]
    rules: BTreeMap<Subject, ExpiryTerms>,
}

impl Question {
    /// A hash of what was asked, for an answer that comes in another request. See [`Consent::Seen`].
    pub fn fingerprint(&self) -> u64 {
        fingerprint(&self.rules, self.cold_tier.as_ref())
    }
}

fn fingerprint(rules: &BTreeMap<Subject, ExpiryTerms>, cold_tier: Option<&String>) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(format!("{rules:?} {cold_tier:?}"))
}

/// What a rule of expiry applies to, by its URI.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Table(String),
    Root(String),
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

    /// The days of each policy that erases, with the policy's name.
    fn erasure_deadlines(&self) -> HashSet<(Option<String>, u32)> {
        let policies = self.datasets.iter().map(|dataset| &dataset.policy).chain([&self.environment.policy]);
        policies.filter_map(|policy| Some((policy.name.clone(), policy.erase_after_days?))).collect()
    }

    fn needs_row_rules(&self) -> bool {
        let has_own =
            |dataset: &Dataset| dataset.policy.max_bytes.is_some() || dataset.registration.expires_column.is_some();
        self.environment.policy.max_bytes.is_some() || self.datasets.iter().any(has_own)
    }

    fn rules(&self) -> BTreeMap<Subject, ExpiryTerms> {
        let table = |dataset: &Dataset| {
            Some((Subject::Table(dataset.registration.uri.clone()), ExpiryTerms::of_dataset(dataset)?))
        };
        let root =
            |root: &Root| Some((Subject::Root(root.uri.clone()), ExpiryTerms::of_root(root, &self.environment)?));
        let roots = self.roots.iter().filter(|root| root.environment == self.environment.name);
        self.datasets.iter().filter_map(table).chain(roots.filter_map(root)).collect()
    }
}

/// Whether `known` already deletes every row that `rule` would.
fn covers(known: &BTreeMap<Subject, ExpiryTerms>, subject: &Subject, rule: &ExpiryTerms) -> bool {
    known.get(subject).is_some_and(|known| known.covers(rule))
}

impl Retention {
    /// Makes an edit, or fails with [`Error::NeedsConfirmation`] and the rows that it would expire as of `now`.
    pub async fn apply<E: Edit>(&self, edit: &E, consent: &Consent, now: Timestamp) -> Result<E::Report> {
        // The probe may create a directory, so a new tier is tried only once it has been agreed to.
        if let Some(tier) = edit.cold_tier() {
            let current = self.catalog.view().await?.environment(edit.environment()).await?.cold_tier;
            if current.as_deref() == Some(tier.as_str()) {
                self.refuse_missing_cold_data(edit.environment()).await?;
            }
            if !matches!(consent, Consent::None) || current.as_deref() == Some(tier.as_str()) {
                self.engine.probe_tier(tier).await?;
            }
        }
        let mut change = self.change().await?;
        let before = State::read(&mut change, edit.environment()).await?;
        let (old_deadlines, needed_row_rules) = (before.erasure_deadlines(), before.needs_row_rules());
        let (old_tier, before) = (before.environment.cold_tier.clone(), before.rules());
        let report = edit.write(&mut change).await?;
        let after = State::read(&mut change, edit.environment()).await?;
        if !after.erasure_deadlines().is_subset(&old_deadlines) {
            self.require(Capability::Erasure)?;
        }
        if after.needs_row_rules() && !needed_row_rules {
            self.require(Capability::Rules)?;
        }
        let mut rules = after.rules();
        rules.retain(|subject, rule| !covers(&before, subject, rule));

        let new_tier = after.environment.cold_tier.clone().filter(|tier| Some(tier) != old_tier.as_ref());
        let agreed = match consent {
            Consent::None => false,
            Consent::To(question) => {
                rules.iter().all(|(subject, rule)| covers(&question.rules, subject, rule))
                    && (new_tier.is_none() || new_tier == question.cold_tier)
            }
            Consent::Seen(seen) => *seen == fingerprint(&rules, new_tier.as_ref()),
            Consent::Anything => true,
        };
        if agreed || rules.is_empty() && new_tier.is_none() {
            // The rows that a change of rules makes due have been agreed to, so they must not trip the brake.
            for dataset in &after.datasets {
                let subject = Subject::Table(dataset.registration.uri.clone());
                if rules.get(&subject).zip(before.get(&subject)).is_some_and(|(new, old)| new.has_other_rules_than(old))
                {
                    change.confirm_due_rows(&Target::Dataset(dataset.id.clone()), true).await?;
                }
            }
            change.commit().await?;
            for uri in edit.clones() {
                self.protect_new_clone(uri).await;
            }
            return Ok(report);
        }
        let known = known_places(&mut change).await?;
        // Tables are read only once the catalog is unlocked.
        drop(change);
        let mut question = self.question(after, rules, &known, now).await;
        question.consequences = new_tier.iter().flat_map(|_| CONSEQUENCES).collect();
        question.cold_tier = new_tier;
        Err(Error::NeedsConfirmation { question: Box::new(question) })
    }

    /// The report that an edit would give. It changes nothing.
    pub async fn rehearse<E: Edit>(&self, edit: &E) -> Result<E::Report> {
        edit.write(&mut self.change().await?).await
    }

    async fn question(
        &self,
        state: State,
        rules: BTreeMap<Subject, ExpiryTerms>,
        known: &HashSet<String>,
        now: Timestamp,
    ) -> Question {
        let State { environment, mut datasets, roots: all_roots } = state;
        datasets.retain(|dataset| rules.contains_key(&Subject::Table(dataset.registration.uri.clone())));
        let mut roots = all_roots.clone();
        roots.retain(|root| rules.contains_key(&Subject::Root(root.uri.clone())));
        datasets.extend(self.unregistered_expiring(&environment, &roots, &all_roots, known).await);
        Question {
            datasets: self.impacts(&datasets, now).await,
            roots,
            cold_tier: None,
            consequences: Vec::new(),
            rules,
        }
    }
}
