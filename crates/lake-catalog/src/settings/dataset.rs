//! Datasets: tables that are registered under a name in an environment.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use utoipa::ToSchema;

use crate::database::row::Columns;
use crate::settings::environment::{grace_seconds, seconds_in};
use crate::settings::rule::filters_in;
use crate::{
    Change, DatasetId, EnvName, Environment, Error, Filters, Hold, OwnPolicy, Policy, Result, Rule, RuleTexts,
    SweepState, Target, Timestamp, View,
};

/// The column that gives a row's age, as the operator named it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TimeColumnSetting {
    /// The column's name.
    pub name: String,
    /// The unit of an epoch column.
    pub unit: Option<String>,
}

/// How a time column appears in JSON.
#[derive(Serialize, ToSchema)]
pub(crate) struct TimeColumnKeys {
    /// The column that gives a row's age. Without one, no row expires.
    time_column: Option<String>,
    /// The unit of an epoch column.
    time_unit: Option<String>,
    /// `written`, if a row's age counts from the commit that last wrote it, in place of a column.
    #[serde(skip_serializing_if = "Option::is_none")]
    age_by: Option<String>,
}

/// How a column of expiry times appears in JSON.
#[derive(Serialize, ToSchema)]
pub(crate) struct ExpiresColumnKeys {
    /// The column that has each row's own expiry.
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_column: Option<String>,
    /// Its unit, if it has epochs.
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_unit: Option<String>,
}

impl TimeColumnSetting {
    /// The name that stands for no column, but for when each row was last written. It is a stored format.
    pub const WRITTEN: &str = "(written)";

    /// Whether rows age by their commits.
    pub fn is_written(&self) -> bool {
        self.name == Self::WRITTEN
    }

    /// A column, and its unit if it is an epoch.
    pub fn new(name: impl Into<String>, unit: Option<String>) -> Self {
        Self { name: name.into(), unit }
    }

    fn expires_keys<S: serde::Serializer>(setting: &Option<Self>, serializer: S) -> Result<S::Ok, S::Error> {
        let (name, unit) = Self::parts(setting.as_ref());
        ExpiresColumnKeys { expires_column: name.map(str::to_owned), expires_unit: unit.map(str::to_owned) }
            .serialize(serializer)
    }

    pub(crate) fn keys<S: serde::Serializer>(setting: &Option<Self>, serializer: S) -> Result<S::Ok, S::Error> {
        let (name, unit) = Self::parts(setting.as_ref().filter(|column| !column.is_written()));
        let age_by = setting.as_ref().filter(|column| column.is_written()).map(|_| "written".to_owned());
        TimeColumnKeys { time_column: name.map(str::to_owned), time_unit: unit.map(str::to_owned), age_by }
            .serialize(serializer)
    }

    pub(crate) fn parts(setting: Option<&Self>) -> (Option<&str>, Option<&str>) {
        (setting.map(|column| column.name.as_str()), setting.and_then(|column| column.unit.as_deref()))
    }
}

/// What is registered under a dataset's name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Registration {
    /// The table's location, in its engine's canonical form.
    pub uri: String,
    /// The column that gives a row's age. Without one, no row expires.
    #[serde(flatten, serialize_with = "TimeColumnSetting::keys")]
    #[schema(value_type = TimeColumnKeys)]
    pub time_column: Option<TimeColumnSetting>,
    /// The column that has each row's own expiry, which outranks the cold days and the rules.
    #[serde(flatten, serialize_with = "TimeColumnSetting::expires_keys")]
    #[schema(value_type = ExpiresColumnKeys)]
    pub expires_column: Option<TimeColumnSetting>,
    /// Its own grace period, in place of its environment's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_grace_seconds: Option<u64>,
    /// Whether sweeps add new rows to the indices.
    pub refresh_indices: bool,
    /// Why a discovered table did not get the time column of its followed directory.
    pub flag: Option<String>,
    /// The dataset of which a discovered table seems to be a copy. Nothing is deleted from it until its time column is
    /// set or cleared.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copy_of: Option<String>,
    /// The options that are passed to the table's engine, by name.
    pub engine_options: BTreeMap<String, String>,
}

impl Registration {
    /// A registration with no time column: sweeps maintain the table, but no row expires.
    pub fn new(uri: impl Into<String>) -> Self {
        Self {
            uri: uri.into(),
            time_column: None,
            expires_column: None,
            own_grace_seconds: None,
            refresh_indices: true,
            flag: None,
            copy_of: None,
            engine_options: BTreeMap::new(),
        }
    }

    /// Whether any of its rows can come due.
    pub fn expires_rows(&self) -> bool {
        self.time_column.is_some() || self.expires_column.is_some()
    }

    /// Gives it its own grace period, rounded up to whole seconds, or with `None` its environment's.
    pub fn set_grace(&mut self, grace: Option<Duration>) {
        self.own_grace_seconds = grace.map(|grace| seconds_in(grace).cast_unsigned());
    }
}

/// A registered table, with every setting that a sweep of it needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Dataset {
    /// `ENV/NAME`.
    #[serde(rename = "dataset")]
    pub id: DatasetId,
    /// The table and its own settings.
    #[serde(flatten)]
    pub registration: Registration,
    /// The policy in effect.
    #[serde(flatten)]
    pub policy: Policy,
    /// Its own grace period, or else its environment's.
    pub grace_seconds: u64,
    /// Its environment's cold tier. Without one, nothing moves.
    pub cold_tier: Option<String>,
    /// When a sweep last finished with it.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_swept_at: Option<Timestamp>,
    /// Why that sweep failed on the dataset, if it did.
    pub last_error: Option<String>,
    /// The whole holds on its environment and on the dataset itself. While there is any, nothing is deleted.
    pub holds: Vec<Hold>,
    /// Its environment's rules and holds with a filter.
    #[serde(skip)]
    pub inherited_filters: Arc<Filters>,
    /// Its own.
    #[serde(skip)]
    pub own_filters: Arc<Filters>,
    /// The columns of its filters that the table is known to have had. It must keep those.
    #[serde(skip)]
    pub seen_columns: BTreeSet<String>,
    /// The id that its table had when lake last looked. It has none until then, or if its engine has no ids.
    #[serde(skip)]
    pub table_id: Option<String>,
    /// Whether it is to get the expires column of its followed directory, once its table has that.
    #[serde(skip)]
    pub may_gain_expires_column: bool,
    /// What earlier sweeps recorded for the brake and for erasure.
    #[serde(skip)]
    pub sweep_state: SweepState,
}

impl Dataset {
    /// The dataset as it would be if it were registered in `environment` now.
    pub fn unregistered(id: DatasetId, registration: Registration, environment: &Environment) -> Self {
        let (policy, grace_seconds) =
            (environment.policy.clone(), registration.own_grace_seconds.unwrap_or(environment.grace_seconds));
        Self {
            id,
            registration,
            policy,
            grace_seconds,
            cold_tier: environment.cold_tier.clone(),
            last_swept_at: None,
            last_error: None,
            holds: environment.hold.iter().cloned().collect(),
            inherited_filters: environment.filters.clone(),
            own_filters: Arc::default(),
            seen_columns: BTreeSet::new(),
            table_id: None,
            may_gain_expires_column: false,
            sweep_state: SweepState::default(),
        }
    }

    /// An [unregistered](Self::unregistered) dataset, with the override and the rules that a policy file gives it.
    #[must_use]
    pub fn with_own(self, policy: OwnPolicy, rules: &RuleTexts) -> Self {
        let own_filters = Arc::new(Filters::of_rules(Rule::of_file(&Target::Dataset(self.id.clone()), rules)));
        Self { policy: self.policy.overridden(&self.id, policy), own_filters, ..self }
    }

    /// Whether any of its rows can come due, by their times or because its table is idle.
    pub fn can_lose_rows(&self) -> bool {
        self.registration.expires_rows() || self.policy.drop_when_idle_days.is_some()
    }

    /// The rules that may apply to it: its environment's, and then its own.
    pub fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.inherited_filters.rules.iter().chain(&self.own_filters.rules)
    }

    /// The holds with a filter that may apply to it, in the same order.
    pub fn filtered_holds(&self) -> impl Iterator<Item = &Hold> {
        self.inherited_filters.holds.iter().chain(&self.own_filters.holds)
    }

    /// Whether the catalog has a whole hold on the dataset or on its environment. The table may also have a hold of its own.
    pub fn is_held(&self) -> bool {
        !self.holds.is_empty()
    }

    /// Whether the two datasets are equal apart from what sweeps have recorded.
    pub fn has_the_settings_of(&self, other: &Self) -> bool {
        let (last_swept_at, last_error, sweep_state) =
            (other.last_swept_at, other.last_error.clone(), other.sweep_state);
        let (seen_columns, table_id) = (other.seen_columns.clone(), other.table_id.clone());
        Self { last_swept_at, last_error, sweep_state, seen_columns, table_id, ..self.clone() } == *other
    }
}

/// Selects what [`dataset`] reads, then any further columns, from `datasets d` and its `sweep_states l`.
macro_rules! select_datasets {
    ($columns:literal, $rest:literal) => {
        concat!(
            "SELECT ",
            $crate::settings::policy::environment_policy!(),
            ", d.*, e.grace_seconds, e.cold_tier, e.hold AS inherited_hold, e.filters_hash AS inherited_filters,
                    l.swept_at, l.last_error, l.braked, l.unerased_since, l.seen_at, l.seen_gap,
                    l.seen_cutoff, l.seen_rows, l.watched_serial, l.watched_at, l.purge_continues_until,
                    l.unconfirmed_time_forms, l.agreed_rows,
             l.idleness_agreed_at, l.is_being_removed,
                    (SELECT COUNT(*) FROM erasure_datasets x WHERE x.uri = d.uri AND is_active = 1) AS active_erasures,
                    (SELECT COUNT(*) FROM erasure_datasets x WHERE x.uri = d.uri AND is_active = 1 AND step = 'scrub')
                        AS awaits_scrub,
                    (SELECT COUNT(*) FROM erasure_datasets x WHERE x.uri = d.uri AND is_active = 1 AND step = 'clean_up')
                        AS awaits_cleanup ",
            $columns,
            " FROM datasets d
              JOIN environments e ON e.name = d.environment
              JOIN sweep_states l ON l.environment = d.environment AND l.name = d.name
              LEFT JOIN environment_policies p ON p.environment = d.environment ",
            $rest
        )
    };
}
pub(crate) use select_datasets;

pub(crate) async fn datasets_in(connection: &mut AnyConnection, rows: &[AnyRow]) -> Result<Vec<Dataset>> {
    let mut datasets = Vec::with_capacity(rows.len());
    for row in rows {
        datasets.push(dataset(connection, row).await?);
    }
    Ok(datasets)
}

async fn dataset(connection: &mut AnyConnection, row: &AnyRow) -> Result<Dataset> {
    let (id, own_grace_seconds, unit) =
        (row.dataset_id()?, row.size("own_grace_seconds")?, row.try_get("expires_unit")?);
    let expires_column: Option<String> = row.try_get("expires_column")?;
    Ok(Dataset {
        registration: Registration {
            uri: row.try_get("uri")?,
            time_column: row.time_column()?,
            expires_column: expires_column.map(|name| TimeColumnSetting { name, unit }),
            own_grace_seconds,
            refresh_indices: row.flag("refresh_indices")?,
            flag: row.try_get("flag")?,
            copy_of: row.try_get("copy_of")?,
            engine_options: row.json("engine_options")?,
        },
        policy: Policy::of_dataset(&id, row)?,
        grace_seconds: own_grace_seconds.unwrap_or(grace_seconds(row)?),
        cold_tier: row.try_get("cold_tier")?,
        last_swept_at: row.time("swept_at")?,
        last_error: row.try_get("last_error")?,
        holds: Hold::in_row(row, "inherited_hold")?.into_iter().chain(Hold::in_row(row, "hold")?).collect(),
        inherited_filters: filters_in(connection, row, "inherited_filters", &id.environment).await?,
        own_filters: filters_in(connection, row, "filters_hash", &id).await?,
        seen_columns: row.json("seen_columns")?,
        table_id: row.try_get("table_id")?,
        may_gain_expires_column: row.flag("may_gain_expires_column")?,
        sweep_state: SweepState::in_row(row)?,
        id,
    })
}

impl View {
    /// The datasets within `scope`, or all, in order of name. A scope that does not exist is an error.
    pub async fn datasets(&mut self, scope: Option<&Target>) -> Result<Vec<Dataset>> {
        match scope {
            Some(Target::Dataset(id)) => return Ok(vec![self.dataset(id).await?]),
            Some(Target::Environment(name)) => drop(self.environment(name).await?),
            None => {}
        }
        let sql = select_datasets!("", "WHERE $1 IS NULL OR d.environment = $1");
        let environment = scope.map(|scope| scope.environment().as_str());
        let rows = sqlx::query(sql).bind(environment).fetch_all(self.connection()).await?;
        let mut datasets = datasets_in(self.connection(), &rows).await?;
        // PostgreSQL's order would depend on the server's locale.
        datasets.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(datasets)
    }

    /// At most `limit` datasets of an environment whose names come after `after`, in the database's order of names.
    pub async fn datasets_after(
        &mut self,
        environment: &EnvName,
        after: &str,
        only_failing: bool,
        limit: u32,
    ) -> Result<Vec<Dataset>> {
        self.environment(environment).await?;
        let query = sqlx::query(select_datasets!(
            "",
            "WHERE d.environment = $1 AND d.name > $2 AND ($3 = 0 OR l.last_error IS NOT NULL)
             ORDER BY d.name LIMIT $4"
        ));
        let query = query.bind(environment.as_str()).bind(after).bind(i64::from(only_failing)).bind(i64::from(limit));
        let rows = query.fetch_all(self.connection()).await?;
        datasets_in(self.connection(), &rows).await
    }

    /// One dataset.
    pub async fn dataset(&mut self, id: &DatasetId) -> Result<Dataset> {
        if let Some(dataset) = self.find_dataset(id).await? {
            return Ok(dataset);
        }
        self.environment(&id.environment).await?;
        Err(Error::UnknownDataset { id: id.clone() })
    }

    /// The dataset of this name, if there is one.
    pub async fn find_dataset(&mut self, id: &DatasetId) -> Result<Option<Dataset>> {
        let query = sqlx::query(select_datasets!("", "WHERE d.environment = $1 AND d.name = $2"));
        let row = query.bind(id.environment.as_str()).bind(id.name()).fetch_optional(self.connection()).await?;
        Ok(datasets_in(self.connection(), row.as_slice()).await?.pop())
    }

    /// The dataset that the table at `uri` is registered as, if any.
    pub async fn dataset_at(&mut self, uri: &str) -> Result<Option<Dataset>> {
        let row =
            sqlx::query(select_datasets!("", "WHERE d.uri = $1")).bind(uri).fetch_optional(self.connection()).await?;
        Ok(datasets_in(self.connection(), row.as_slice()).await?.pop())
    }

    /// The engine's cache for the dataset, as the last sweep stored it.
    pub async fn cache(&mut self, id: &DatasetId) -> Result<Option<Vec<u8>>> {
        let query = sqlx::query_scalar("SELECT content FROM caches WHERE environment = $1 AND name = $2");
        Ok(query.bind(id.environment.as_str()).bind(id.name()).fetch_optional(self.connection()).await?)
    }
}

impl Change {
    /// Registers a table, or updates its registration. Returns whether that changed anything.
    ///
    /// Until a dataset is unregistered, its name cannot refer to another table, and its table cannot get another name.
    pub async fn register(&mut self, id: &DatasetId, registration: &Registration) -> Result<bool> {
        self.environment(&id.environment).await?;
        let uri = registration.uri.as_str();
        if let Some(other) = self.dataset_at(uri).await?.filter(|other| other.id != *id) {
            return Err(Error::Taken { message: format!("{uri} is already registered as `{}`", other.id) });
        }
        let before = self.find_dataset(id).await?.map(|dataset| dataset.registration);
        if let Some(other) = before.as_ref().filter(|before| before.uri != uri) {
            return Err(Error::Taken { message: format!("`{id}` is already registered for {}", other.uri) });
        }

        let (time_column, time_unit) = TimeColumnSetting::parts(registration.time_column.as_ref());
        let (expires_column, expires_unit) = TimeColumnSetting::parts(registration.expires_column.as_ref());
        sqlx::query(
            "INSERT INTO datasets (environment, name, uri, time_column, time_unit, refresh_indices, flag, engine_options,
                                   copy_of, expires_column, expires_unit, own_grace_seconds)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)
             ON CONFLICT (environment, name)
             DO UPDATE SET time_column = $4, time_unit = $5, refresh_indices = $6, flag = $7, engine_options = $8,
                           copy_of = $9, expires_column = $10, expires_unit = $11, own_grace_seconds = $12",
        )
        .bind(id.environment.as_str())
        .bind(id.name())
        .bind(uri)
        .bind(time_column)
        .bind(time_unit)
        .bind(i64::from(registration.refresh_indices))
        .bind(registration.flag.as_deref())
        .bind(serde_json::json!(registration.engine_options).to_string())
        .bind(registration.copy_of.as_deref())
        .bind(expires_column)
        .bind(expires_unit)
        .bind(registration.own_grace_seconds.map(u64::cast_signed))
        .execute(self.connection())
        .await?;
        for sql in [
            "INSERT INTO leases (environment, name) VALUES ($1, $2) ON CONFLICT DO NOTHING",
            "INSERT INTO sweep_states (environment, name) VALUES ($1, $2) ON CONFLICT DO NOTHING",
        ] {
            sqlx::query(sql).bind(id.environment.as_str()).bind(id.name()).execute(self.connection()).await?;
        }
        if before.as_ref().is_some_and(|before| before.time_column != registration.time_column) {
            self.confirm_time_forms(id).await?;
        }
        self.stop_ignoring(uri).await?;
        let has_other_times = |before: &Registration| {
            before.time_column != registration.time_column || before.expires_column != registration.expires_column
        };
        if before.as_ref().is_some_and(has_other_times) {
            self.confirm_due_rows(&Target::Dataset(id.clone())).await?;
            let forget = sqlx::query("DELETE FROM measures WHERE environment = $1 AND name = $2");
            forget.bind(id.environment.as_str()).bind(id.name()).execute(self.connection()).await?;
        }
        if before.is_none() {
            let dataset = self.dataset(id).await?;
            self.join_open_forgets(&dataset, None).await?;
        }
        self.stale_totals.insert(id.environment.clone());
        let action = if before.is_some() { "dataset.updated" } else { "dataset.registered" };
        self.audit(action, &Target::Dataset(id.clone()), before, registration).await
    }

    /// Sets [`Dataset::may_gain_expires_column`].
    pub async fn await_expires_column(&mut self, id: &DatasetId, awaits: bool) -> Result<()> {
        let query =
            sqlx::query("UPDATE datasets SET may_gain_expires_column = $3 WHERE environment = $1 AND name = $2");
        query.bind(id.environment.as_str()).bind(id.name()).bind(i64::from(awaits)).execute(self.connection()).await?;
        Ok(())
    }

    /// Gives a dataset the expires column that it [may gain](Dataset::may_gain_expires_column). The brake stays as it is.
    pub async fn take_up_expires_column(&mut self, id: &DatasetId, column: &TimeColumnSetting) -> Result<()> {
        let before = self.dataset(id).await?.registration;
        let query = sqlx::query(
            "UPDATE datasets SET expires_column = $3, expires_unit = $4, may_gain_expires_column = 0
             WHERE environment = $1 AND name = $2 AND may_gain_expires_column = 1 AND expires_column IS NULL",
        );
        let query = query.bind(id.environment.as_str()).bind(id.name()).bind(&column.name).bind(column.unit.as_deref());
        query.execute(self.connection()).await?;
        let after = self.dataset(id).await?.registration;
        self.audit("dataset.updated", &Target::Dataset(id.clone()), before, after).await.map(drop)
    }

    /// Unregisters a dataset. Its table stays [known](View::known_uris), so only an operator can register it again.
    pub async fn unregister(&mut self, id: &DatasetId) -> Result<Dataset> {
        let before = self.dataset(id).await?;
        if let Some(hold) = before.holds.last().or(before.filtered_holds().last()) {
            return Err(Error::Held { scope: hold.scope.clone() });
        }
        let query =
            sqlx::query("UPDATE table_ids SET environment = NULL, name = NULL WHERE environment = $1 AND name = $2");
        query.bind(id.environment.as_str()).bind(id.name()).execute(self.connection()).await?;
        self.ignore(&before.registration.uri, before.table_id.as_deref()).await?;
        self.remove_dataset(&before, "dataset.unregistered").await?;
        Ok(before)
    }

    pub(super) async fn remove_dataset(&mut self, dataset: &Dataset, action: &str) -> Result<()> {
        let (target, uri) = (Target::Dataset(dataset.id.clone()), dataset.registration.uri.as_str());
        self.store_filters(&target, &Filters::default()).await?;
        sqlx::query("DELETE FROM datasets WHERE uri = $1").bind(uri).execute(self.connection()).await?;
        self.stale_totals.insert(dataset.id.environment.clone());
        self.suspend_erasures(uri).await?;
        self.audit(action, &target, dataset, ()).await.map(drop)
    }
}
