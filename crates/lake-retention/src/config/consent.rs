//! Asks the operator before any edit makes data go sooner, ends erasure or sets a cold tier.
//!
//! Edits do not declare their effect. Each is made in a transaction, the settings before and after are compared, and the
//! transaction is undone if they differ in a way that nobody agreed to.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use lake_catalog::{Change, Dataset, EnvName, Environment, Root, Target, View};
use lake_engine::{Capability, Location, Timestamp, is_in_a_namespace};

use super::cold_tier::CONSEQUENCES;
use super::expiry_terms::ExpiryTerms;
use super::exposure::{Exposed, Loosened};
use super::question::{Answer, Question, hash_of};
use super::settings::{SettingChange, Settings};
use crate::datasets::places::known_places;
use crate::notices::Notice;
use crate::{Error, Result, Retention};

/// A change of settings, which may need a yes. Make it with [`Retention::apply`].
///
/// Only this crate implements it.
pub trait Edit: Sync {
    /// The report of the edit, once it is made.
    type Report: Send;

    /// The environments whose settings it may change.
    fn environments(&self) -> Vec<&EnvName>;

    /// The cold tiers that it sets.
    fn cold_tiers(&self) -> Vec<(&EnvName, &Location)> {
        Vec::new()
    }

    /// The URIs of the shallow clones that the edit registers.
    fn clones(&self) -> Vec<&str> {
        Vec::new()
    }

    /// Makes the edit in a transaction, which may yet be undone.
    fn write(&self, change: &mut Change) -> impl Future<Output = Result<Self::Report>> + Send;
}

/// What the actor has agreed to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Consent {
    /// Nothing.
    None,
    /// That erasure ends, which the actor has asked for in so many words, and nothing else.
    EndOfErasure,
    /// What this question showed, and no more: if its settings, holds or counts have changed, they are asked again.
    To(Box<Question>),
    /// Whatever follows from the edit.
    Anything,
    /// The same as [`Consent::To`] the question that this answers.
    Answered(Answer),
}

/// What a rule of expiry applies to, by its URI.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    Table(String),
    Root(String),
}

fn subject_of(dataset: &Dataset) -> Subject {
    Subject::Table(dataset.registration.uri.clone())
}

/// The environments of an edit, at one moment.
struct State {
    environments: Vec<Environment>,
    datasets: Vec<Dataset>,
    /// Those of every environment.
    roots: Vec<Root>,
}

impl State {
    async fn read(view: &mut View, names: &[&EnvName]) -> Result<Self> {
        let (mut environments, mut datasets) = (view.environments().await?, Vec::new());
        environments.retain(|environment| names.contains(&&environment.name));
        for environment in &environments {
            datasets.extend(view.datasets(Some(&Target::Environment(environment.name.clone()))).await?);
        }
        Ok(Self { environments, datasets, roots: view.roots().await? })
    }

    /// The datasets whose tables `other` does not have.
    fn datasets_beyond(&self, other: &Self) -> Vec<&Dataset> {
        let uris: HashSet<_> = other.datasets.iter().map(|dataset| &dataset.registration.uri).collect();
        self.datasets.iter().filter(|dataset| !uris.contains(&dataset.registration.uri)).collect()
    }

    fn roots_of(&self, environment: &Environment) -> Vec<Root> {
        self.roots.iter().filter(|root| root.environment == environment.name).cloned().collect()
    }

    /// The datasets and the environments whose rows sweeps erase, each with its days.
    fn erased(&self) -> BTreeMap<String, u32> {
        let datasets = self.datasets.iter().map(|one| (one.id.to_string(), &one.policy));
        let all = datasets.chain(self.environments.iter().map(|one| (one.name.to_string(), &one.policy)));
        all.filter_map(|(name, policy)| Some((name, policy.erase_after_days?))).collect()
    }

    fn graces(&self) -> BTreeMap<String, u64> {
        let datasets = self.datasets.iter().map(|one| (one.id.to_string(), one.grace_seconds));
        datasets.chain(self.environments.iter().map(|one| (one.name.to_string(), one.grace_seconds))).collect()
    }

    /// An environment's own settings reach no table unless it follows a directory. Its datasets count by themselves.
    fn reaches_a_table(&self, name: &str) -> bool {
        name.contains('/') || self.roots.iter().any(|root| root.environment.as_str() == name)
    }

    fn needs_row_rules(&self) -> bool {
        let has_own =
            |dataset: &Dataset| dataset.policy.max_bytes.is_some() || dataset.registration.expires_column.is_some();
        self.environments.iter().any(|one| one.policy.max_bytes.is_some()) || self.datasets.iter().any(has_own)
    }

    /// A namespace's readers get credentials for the table's own files alone, and would lose the rows that moved.
    fn refuse_a_tier_for_a_namespace(&self) -> Result<()> {
        for environment in self.environments.iter().filter(|one| one.cold_tier.is_some()) {
            let datasets = self.datasets.iter().filter(|one| *one.id.environment() == environment.name);
            let roots = self.roots_of(environment).into_iter().map(|root| root.uri);
            if let Some(url) =
                roots.chain(datasets.map(|one| one.registration.uri.clone())).find(|uri| is_in_a_namespace(uri))
            {
                let message = format!(
                    "`{}` cannot have both a cold tier and {url}, since the readers of a namespace may not reach the tier. Give the namespace an environment of its own",
                    environment.name
                );
                return Err(lake_catalog::Error::Invalid { message }.into());
            }
        }
        Ok(())
    }

    fn drops_idle_tables(&self) -> bool {
        let policies =
            self.environments.iter().map(|one| &one.policy).chain(self.datasets.iter().map(|one| &one.policy));
        policies.into_iter().any(|policy| policy.drop_when_idle_days.is_some())
    }

    fn terms(&self) -> BTreeMap<Subject, ExpiryTerms> {
        let table = |dataset: &Dataset| Some((subject_of(dataset), ExpiryTerms::of_dataset(dataset)?));
        let root = |root: &Root| {
            let environment = self.environments.iter().find(|one| one.name == root.environment)?;
            Some((Subject::Root(root.uri.clone()), ExpiryTerms::of_root(root, environment)?))
        };
        self.datasets.iter().filter_map(table).chain(self.roots.iter().filter_map(root)).collect()
    }

    fn settings(&self) -> BTreeMap<String, Settings> {
        let of_environment =
            |one: &Environment| (one.name.to_string(), Settings::of_environment(one, &self.roots_of(one)));
        let of_datasets = self.datasets.iter().map(|one| (one.id.to_string(), Settings::of_dataset(one)));
        self.environments.iter().map(of_environment).chain(of_datasets).collect()
    }
}

/// What an edit does to the catalog.
struct Effect {
    before: State,
    after: State,
    /// The terms that make some rows go sooner.
    tightened: BTreeMap<Subject, ExpiryTerms>,
    exposed: Vec<Exposed>,
}

impl Effect {
    fn new_tier(&self) -> Option<&String> {
        let is_new = |now: &&Environment| {
            !self.before.environments.iter().any(|old| old.name == now.name && old.cold_tier == now.cold_tier)
        };
        self.after.environments.iter().filter(is_new).find_map(|environment| environment.cold_tier.as_ref())
    }

    fn erasure_notices(&self) -> Vec<Notice> {
        let [before, after] = [&self.before, &self.after].map(|state| BTreeSet::from_iter(state.erased().into_keys()));
        let [started, ended] = [&after - &before, &before - &after].map(Vec::from_iter);
        Notice::erasure_starts(&started).into_iter().chain(Notice::erasure_ends(&ended)).collect()
    }

    /// Whether the edit needs more than `consent`. This is the only rule, for every command, route and file.
    fn needs_a_yes(&self, consent: &Consent) -> bool {
        let (before, after) = (&self.before, &self.after);
        let (graces, deadlines) = (after.graces(), [before, after].map(State::erased));
        let is_shorter_or_gone =
            |(name, old): (&String, &u64)| after.reaches_a_table(name) && graces.get(name).is_none_or(|new| new < old);
        let changes_erasure = |name: &String| match deadlines.each_ref().map(|days| days.get(name)) {
            [Some(old), Some(new)] if before.reaches_a_table(name) => new < old,
            [_, None] => !matches!(consent, Consent::EndOfErasure),
            _ => true,
        };
        !self.tightened.is_empty()
            || !self.exposed.is_empty()
            || self.new_tier().is_some()
            || before.graces().iter().any(is_shorter_or_gone)
            || deadlines.iter().flat_map(BTreeMap::keys).filter(|name| after.reaches_a_table(name)).any(changes_erasure)
    }

    fn changes(&self) -> Vec<SettingChange> {
        let (before, after, none) = (self.before.settings(), self.after.settings(), Settings::default());
        let changes = |target: &String| {
            before.get(target).unwrap_or(&none).changes_to(after.get(target).unwrap_or(&none), target, true)
        };
        before.keys().chain(after.keys()).collect::<BTreeSet<_>>().into_iter().flat_map(changes).collect()
    }

    /// A hash of all in the catalog that a question about it rests on.
    fn hash(&self) -> u64 {
        let holds = self.after.datasets.iter().filter(|one| one.is_held()).map(|one| (&one.id, &one.holds));
        hash_of((&self.tightened, self.changes(), holds.collect::<Vec<_>>()))
    }
}

impl Retention {
    /// Makes an edit, or fails with [`Error::NeedsConfirmation`] and the rows that it would expire as of `now`.
    pub async fn apply<E: Edit>(&self, edit: &E, consent: &Consent, now: Timestamp) -> Result<E::Report> {
        // The probe may create a directory, so a new tier is tried only once it has been agreed to.
        for (name, tier) in edit.cold_tiers() {
            let current = self.catalog.view().await?.environment(name).await.ok().map(|found| found.cold_tier);
            let is_current = current.iter().flatten().any(|uri| uri == tier.as_str());
            // A tier that was cleared may be this one.
            if is_current || current == Some(None) {
                self.refuse_missing_cold_data(name).await?;
            }
            if !matches!(consent, Consent::None | Consent::EndOfErasure) || is_current {
                self.engine.cold_tiers().ok_or(Capability::ColdTier)?.probe_tier(tier).await?;
            }
        }
        let agreed_to = self.agreed_settings(edit, consent).await?;
        let (change, report, effect) = self.begin(edit, now).await?;
        if matches!(consent, Consent::Anything) || !effect.needs_a_yes(consent) || agreed_to == Some(effect.hash()) {
            change.commit().await?;
            self.bound_confirmations(&effect.before.datasets, &effect.after.datasets, now).await?;
            for uri in edit.clones() {
                self.protect_new_clone(uri).await;
            }
            self.unmark_tables(effect.before.datasets_beyond(&effect.after)).await;
            self.mark_tables(effect.after.datasets_beyond(&effect.before)).await;
            return Ok(report);
        }
        Err(Error::NeedsConfirmation { question: Box::new(self.question(effect, change, now).await?) })
    }

    /// The question about an edit as of `now`, and whether it needs a yes. It changes nothing.
    pub async fn review(&self, edit: &impl Edit, now: Timestamp) -> Result<(Question, bool)> {
        let (change, _, effect) = self.begin(edit, now).await?;
        let needs_a_yes = effect.needs_a_yes(&Consent::None);
        Ok((self.question(effect, change, now).await?, needs_a_yes))
    }

    /// If the tables are still as the consent's question showed them: the hash of the settings that it was about.
    async fn agreed_settings(&self, edit: &impl Edit, consent: &Consent) -> Result<Option<u64>> {
        let answer = match consent {
            Consent::To(question) => question.answer(),
            Consent::Answered(answer) => *answer,
            Consent::None | Consent::EndOfErasure | Consent::Anything => return Ok(None),
        };
        let (question, _) = self.review(edit, answer.asked_at()).await?;
        Ok(answer.covers(&question).then_some(question.settings))
    }

    /// Makes the edit in a transaction that is yet to be committed.
    async fn begin<E: Edit>(&self, edit: &E, now: Timestamp) -> Result<(Change, E::Report, Effect)> {
        let mut change = self.change().await?;
        let (report, effect) = self.effect_of(edit, &mut change, now).await?;
        let Effect { before, after, .. } = &effect;
        let loosened = Loosened::between((&before.datasets, &before.roots), (&after.datasets, &after.roots))
            .with_new_tables(&before.environments, (&after.environments, &after.roots));
        if loosened.is_empty() {
            return Ok((change, report, effect));
        }
        // The catalog is unlocked while the tables are read.
        drop(change);
        let (exposed, mut change) = (self.exposed_by(&loosened, &after.roots, now).await?, self.change().await?);
        let (report, effect) = self.effect_of(edit, &mut change, now).await?;
        for Exposed { impact, .. } in exposed.iter().filter(|exposed| exposed.is_overdue) {
            change.agree_to_rows(&impact.dataset, impact.rows_due).await?;
        }
        for Exposed { impact, .. } in exposed.iter().filter(|exposed| exposed.impact.is_idle) {
            if change.find_dataset(&impact.dataset).await?.is_some() {
                change.agree_to_idleness(&impact.dataset, now).await?;
            }
        }
        Ok((change, report, Effect { exposed, ..effect }))
    }

    async fn effect_of<E: Edit>(&self, edit: &E, change: &mut Change, now: Timestamp) -> Result<(E::Report, Effect)> {
        let names = edit.environments();
        let before = State::read(change, &names).await?;
        let report = edit.write(change).await?;
        let mut after = State::read(change, &names).await?;
        after.refuse_a_tier_for_a_namespace()?;
        let deadlines = |state: &State| HashSet::<_>::from_iter(state.erased().into_values());
        if !deadlines(&after).is_subset(&deadlines(&before)) {
            self.require(Capability::Erasure, &after.datasets).await?;
        }
        if after.needs_row_rules() && !before.needs_row_rules() {
            self.require(Capability::Rules, &after.datasets).await?;
        }
        if after.drops_idle_tables() && !before.drops_idle_tables() {
            self.require(Capability::Lifecycle, &after.datasets).await?;
        }
        let (old, mut tightened) = (before.terms(), after.terms());
        tightened.retain(|subject, terms| !old.get(subject).is_some_and(|old| old.covers(terms)));
        // The rows that a change of rules or a lower cap makes due are agreed to, so they must not trip the brake.
        for dataset in &mut after.datasets {
            let subject = subject_of(dataset);
            let differs =
                |(new, old): (&ExpiryTerms, _)| new.has_other_rules_than(old) || new.has_a_lower_cap_than(old);
            if tightened.get(&subject).zip(old.get(&subject)).is_some_and(differs) {
                change.confirm_due_rows(&Target::Dataset(dataset.id.clone())).await?;
                *dataset = change.dataset(&dataset.id).await?;
            }
            if tightened.contains_key(&subject) && dataset.policy.drop_when_idle_days.is_some() {
                change.agree_to_idleness(&dataset.id, now).await?;
                dataset.sweep_state.idleness_agreed_at = Some(now);
            }
        }
        Ok((report, Effect { before, after, tightened, exposed: Vec::new() }))
    }

    /// Undoes the change, so that the catalog is unlocked while the tables are read.
    async fn question(&self, effect: Effect, mut change: Change, now: Timestamp) -> Result<Question> {
        let known = known_places(&mut change).await?;
        drop(change);
        let Effect { after, tightened, .. } = &effect;
        let mut datasets: Vec<_> =
            after.datasets.iter().filter(|dataset| tightened.contains_key(&subject_of(dataset))).cloned().collect();
        let mut all_tightened = Vec::new();
        for environment in &after.environments {
            let mut roots = after.roots_of(environment);
            roots.retain(|root| tightened.contains_key(&Subject::Root(root.uri.clone())));
            datasets.extend(self.unregistered_expiring(environment, &roots, &after.roots, &known).await);
            all_tightened.extend(roots);
        }
        let mut impacts = self.impacts(&datasets, now).await;
        let counted: HashSet<_> = datasets.iter().map(|dataset| &dataset.id).collect();
        impacts.extend(
            effect.exposed.iter().map(|one| &one.impact).filter(|one| !counted.contains(&one.dataset)).cloned(),
        );
        let mut question = Question::new(impacts, now, effect.hash());
        (question.changes, question.roots, question.notices) =
            (effect.changes(), all_tightened, effect.erasure_notices());
        question.cold_tier = effect.new_tier().cloned();
        question.consequences = question.cold_tier.iter().flat_map(|_| CONSEQUENCES).collect();
        Ok(question)
    }
}
