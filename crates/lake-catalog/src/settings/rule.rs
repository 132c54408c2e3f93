//! Rules, and the holds that have a filter. The catalog stores a filter as the text that was given, and never reads it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use serde::{Deserialize, Serialize};
use serde_json::json;
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Row};
use utoipa::ToSchema;

use crate::{Change, DatasetId, Error, Hold, Result, RetentionWindow, RuleTexts, Target, View};

const MAX_NAME_CHARS: usize = 100;

/// A named filter with a lifetime of its own. Its JSON is also how it is stored.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Rule {
    /// No other rule of its scope has this name.
    pub name: String,
    /// What it is on: `ENV` or `ENV/NAME`.
    pub scope: String,
    /// The filter that chooses its rows.
    #[serde(rename = "where")]
    pub filter: String,
    /// How long those rows live, unless they also match a longer rule.
    pub keep_days: u32,
    /// Whether it leaves out a table that has never had one of its columns, as each rule of an environment does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub is_optional: bool,
}

impl Rule {
    /// A rule, if its name and its days are within bounds.
    pub fn new(scope: &Target, name: &str, filter: impl Into<String>, keep_days: i64) -> Result<Self> {
        if name.is_empty()
            || name.chars().count() > MAX_NAME_CHARS
            || name.trim() != name
            || name.contains(char::is_control)
        {
            let message = format!(
                "a rule's name must have from 1 to {MAX_NAME_CHARS} characters, with no control character and no space at \
                 either end"
            );
            return Err(Error::Invalid { message });
        }
        let keep_days = RetentionWindow::bounded("keep_days", keep_days)?;
        Ok(Self {
            name: name.to_owned(),
            scope: scope.to_string(),
            filter: filter.into(),
            keep_days,
            is_optional: false,
        })
    }

    /// The rules of a policy file, which are for whatever tables have their columns.
    pub(crate) fn of_file(scope: &Target, texts: &RuleTexts) -> Vec<Self> {
        let rule = |(name, (filter, keep_days)): (&String, &(String, u32))| Self {
            name: name.clone(),
            scope: scope.to_string(),
            filter: filter.clone(),
            keep_days: *keep_days,
            is_optional: scope.name().is_some(),
        };
        texts.iter().map(rule).collect()
    }
}

/// The rules of one environment or dataset, and its holds that have a filter. `Debug` shows only their hash.
#[derive(Clone, Default, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Filters {
    /// In order of name.
    pub rules: Vec<Rule>,
    /// In order of id.
    pub holds: Vec<Hold>,
    #[serde(skip)]
    hash: Option<String>,
}

impl Filters {
    /// The most rules, and the most holds, that one environment or dataset may have.
    pub const MAX_COUNT: usize = 2000;
    /// The most text that all its filters may have together.
    pub const MAX_BYTES: usize = 16 << 20;

    pub(crate) fn of_rules(rules: Vec<Rule>) -> Self {
        let filters = Self { rules, ..Self::default() };
        Self { hash: (!filters.is_empty()).then(|| hash_of(&json!(filters).to_string())), ..filters }
    }

    /// The rules, as a policy file states them.
    pub fn rule_texts(&self) -> RuleTexts {
        self.rules.iter().map(|rule| (rule.name.clone(), (rule.filter.clone(), rule.keep_days))).collect()
    }

    /// Whether there is no rule and no hold.
    pub fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.holds.is_empty()
    }
}

impl PartialEq for Filters {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash
    }
}

impl Eq for Filters {}

impl fmt::Debug for Filters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Filters").field(&self.hash).finish()
    }
}

fn hash_of(content: &str) -> String {
    blake3::hash(content.as_bytes()).to_string()
}

/// The filters of `scope`, whose hash is in this column of `row`.
///
/// Outside a transaction they may be newer than the row. They then differ from those of any dataset that was read earlier.
pub(crate) async fn filters_in(
    connection: &mut AnyConnection,
    row: &AnyRow,
    column: &str,
    scope: &impl ToString,
) -> Result<Arc<Filters>> {
    /// The last that were read of each scope. The hash tells whether they are those of this catalog, and of now.
    static READ: LazyLock<Mutex<HashMap<String, Arc<Filters>>>> = LazyLock::new(Mutex::default);
    let last_read = || READ.lock().unwrap_or_else(PoisonError::into_inner);

    let Some(hash) = row.try_get::<Option<String>, _>(column)? else { return Ok(Arc::default()) };
    let scope = scope.to_string();
    if let Some(known) = last_read().get(&scope).filter(|known| known.hash.as_ref() == Some(&hash)) {
        return Ok(known.clone());
    }
    let query = sqlx::query_scalar("SELECT content FROM filters WHERE scope = $1").bind(&scope);
    let content: String = query.fetch_one(connection).await?;
    let filters = serde_json::from_str(&content).map_err(|error| Error::Storage { source: error.into() })?;
    let filters = Arc::new(Filters { hash: Some(hash_of(&content)), ..filters });
    last_read().insert(scope, filters.clone());
    Ok(filters)
}

impl View {
    /// The target's own rules and holds with a filter. A target that does not exist is an error.
    pub async fn filters(&mut self, target: &Target) -> Result<Arc<Filters>> {
        Ok(match target {
            Target::Environment(name) => self.environment(name).await?.filters,
            Target::Dataset(id) => self.dataset(id).await?.own_filters,
        })
    }
}

impl Change {
    /// Adds a rule to its scope, in place of any that has its name. Returns whether that changed anything.
    ///
    /// The caller must have checked the filter.
    pub async fn add_rule(&mut self, rule: &Rule) -> Result<bool> {
        self.replace_rule(&rule.scope.parse()?, &rule.name, Some(rule))
            .await
            .map(|before| before.as_ref() != Some(rule))
    }

    /// Removes a rule, and returns it.
    pub async fn remove_rule(&mut self, target: &Target, name: &str) -> Result<Rule> {
        let unknown = || Error::UnknownRule { scope: target.to_string(), name: name.to_owned() };
        self.replace_rule(target, name, None).await?.ok_or_else(unknown)
    }

    /// Makes these all of the target's own rules. The caller must have checked them.
    pub async fn replace_rules(&mut self, target: &Target, texts: &RuleTexts) -> Result<()> {
        let before = self.filters(target).await?.rule_texts();
        let removed = before.keys().filter(|name| !texts.contains_key(*name)).map(|name| (name.clone(), None));
        let differs = |rule: &Rule| before.get(&rule.name) != texts.get(&rule.name);
        let added =
            Rule::of_file(target, texts).into_iter().filter(differs).map(|rule| (rule.name.clone(), Some(rule)));
        let edits: Vec<_> = removed.chain(added).collect();
        if !edits.is_empty() {
            self.edit_rules(target, edits).await?;
        }
        Ok(())
    }

    async fn replace_rule(&mut self, target: &Target, name: &str, rule: Option<&Rule>) -> Result<Option<Rule>> {
        Ok(self.edit_rules(target, vec![(name.to_owned(), rule.cloned())]).await?.pop())
    }

    /// Sets or removes the rule of each name, with one write of the filters. Returns the rules that had those names.
    async fn edit_rules(&mut self, target: &Target, edits: Vec<(String, Option<Rule>)>) -> Result<Vec<Rule>> {
        self.environment(target.environment()).await?.ensure_changeable()?;
        let (mut filters, mut replaced) = (Filters::clone(&*self.filters(target).await?), Vec::new());
        let mut rules: BTreeMap<_, _> = filters.rules.drain(..).map(|rule| (rule.name.clone(), rule)).collect();
        for (name, rule) in edits {
            let (before, verb) = (rules.remove(&name), if rule.is_some() { "added" } else { "removed" });
            self.audit(&format!("{}.rule_{verb}", target.kind()), target, &before, &rule).await?;
            rules.extend(rule.map(|rule| (name, rule)));
            replaced.extend(before);
        }
        filters.rules = rules.into_values().collect();
        self.store_filters(target, &filters).await.map(|()| replaced)
    }

    pub(crate) async fn store_filters(&mut self, target: &Target, filters: &Filters) -> Result<()> {
        let (max_count, max_mebibytes) = (Filters::MAX_COUNT, Filters::MAX_BYTES >> 20);
        let texts =
            filters.rules.iter().map(|rule| &rule.filter).chain(filters.holds.iter().flat_map(|hold| &hold.filter));
        if filters.rules.len().max(filters.holds.len()) > max_count {
            let message = format!("`{target}` can have at most {max_count} rules, and as many holds");
            return Err(Error::Invalid { message });
        }
        if texts.map(String::len).sum::<usize>() > Filters::MAX_BYTES {
            let message = format!("the filters of `{target}` can have at most {max_mebibytes} MiB of text in all");
            return Err(Error::Invalid { message });
        }

        let (scope, environment) = (target.to_string(), target.environment().as_str());
        let content = (!filters.is_empty()).then(|| json!(filters).to_string());
        sqlx::query("DELETE FROM filters WHERE scope = $1").bind(&scope).execute(self.connection()).await?;
        if let Some(content) = &content {
            let insert = sqlx::query("INSERT INTO filters (scope, environment, content) VALUES ($1, $2, $3)");
            insert.bind(&scope).bind(environment).bind(content).execute(self.connection()).await?;
        }
        let hash = content.as_deref().map(hash_of);
        let update = match target {
            Target::Environment(_) => {
                sqlx::query("UPDATE environments SET filters_hash = $1 WHERE name = $2").bind(hash)
            }
            Target::Dataset(id) => {
                sqlx::query("UPDATE datasets SET filters_hash = $1 WHERE name = $2 AND environment = $3")
                    .bind(hash)
                    .bind(id.name())
            }
        };
        update.bind(environment).execute(self.connection()).await?;
        Ok(())
    }

    /// Replaces [`Dataset::seen_columns`](crate::Dataset::seen_columns).
    pub async fn set_seen_columns(&mut self, id: &DatasetId, columns: &BTreeSet<String>) -> Result<()> {
        let update = sqlx::query("UPDATE datasets SET seen_columns = $3 WHERE environment = $1 AND name = $2");
        update
            .bind(id.environment.as_str())
            .bind(id.name())
            .bind(json!(columns).to_string())
            .execute(self.connection())
            .await?;
        Ok(())
    }
}
