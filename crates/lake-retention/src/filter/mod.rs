//! Reads the filters of rules and holds: the part of SQL that LanceDB's users write in `where`.

mod lists;
mod parse;
mod tokens;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use chrono::TimeDelta;
use lake_catalog::{Filters, Hold, Rule};
use lake_engine::{ColumnPath, RowFilter, RowRule};

pub(crate) use self::lists::list_changes;
pub(crate) use self::parse::parse;
use crate::Result;

/// The most bytes that one filter may have.
pub const MAX_FILTER_BYTES: usize = 1 << 20;

pub(crate) fn rule_label(rule: &Rule) -> String {
    format!("the rule `{}` of {}", rule.name, rule.scope)
}

pub(crate) fn hold_label(hold: &Hold) -> String {
    format!("hold {} on {}", hold.id.unwrap_or_default(), hold.scope)
}

/// The filters of one environment or dataset, in the order in which the catalog has them.
#[derive(Default)]
pub(crate) struct Parsed {
    pub(crate) rules: Vec<RowRule>,
    pub(crate) holds: Vec<RowFilter>,
    /// The key of each column that any of them names.
    pub(crate) columns: BTreeSet<String>,
    /// Those that a hold names, or a rule that is not [optional](Rule::is_optional).
    pub(crate) required: BTreeSet<String>,
}

/// Each filter is parsed once in a process, however many datasets inherit it.
pub(crate) fn parsed(filters: &Arc<Filters>) -> Result<Arc<Parsed>> {
    type ByScope = HashMap<String, (Arc<Filters>, Arc<Parsed>)>;
    static PARSED: LazyLock<Mutex<ByScope>> = LazyLock::new(Mutex::default);

    let scopes = filters.rules.iter().map(|rule| &rule.scope).chain(filters.holds.iter().map(|hold| &hold.scope));
    let Some(scope) = scopes.into_iter().next() else { return Ok(Arc::default()) };
    let mut known = PARSED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, parsed)) = known.get(scope).filter(|(of, _)| of == filters) {
        return Ok(parsed.clone());
    }
    let mut parsed = Parsed::default();
    for rule in &filters.rules {
        parsed.rules.push(RowRule::new(parse(rule_label(rule), &rule.filter)?, TimeDelta::days(rule.keep_days.into())));
    }
    for hold in &filters.holds {
        parsed.holds.push(parse(hold_label(hold), hold.filter.as_deref().unwrap_or_default())?);
    }
    let all = parsed.rules.iter().map(|rule| &rule.filter).chain(&parsed.holds);
    parsed.columns = all.flat_map(RowFilter::columns).map(ColumnPath::key).collect();
    let required = filters.rules.iter().zip(&parsed.rules).filter(|(rule, _)| !rule.is_optional);
    let required = required.map(|(_, rule)| &rule.filter).chain(&parsed.holds);
    parsed.required = required.flat_map(RowFilter::columns).map(ColumnPath::key).collect();
    let parsed = Arc::new(parsed);
    known.insert(scope.clone(), (filters.clone(), parsed.clone()));
    Ok(parsed)
}
