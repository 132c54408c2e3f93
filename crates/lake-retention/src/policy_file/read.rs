//! Turns the text of a policy file into a [`PolicyFile`]. It reads neither the catalog nor any table.

use std::collections::HashMap;
use std::path::Path;

use lake_catalog::{
    DatasetId, EnvName, Filters, Limit, OwnPolicy, PolicyFileMark, RetentionWindow, Rule, RuleTexts, TableEntry,
    TableSettings, Target,
};
use lake_engine::TimeUnit;
use sha2::{Digest, Sha256};
use toml::de::DeTable;

use super::fields::{Fields, Lines, Mistake, Result};
use super::{EntrySpec, EnvironmentSpec, PolicyFile, stores};
use crate::datasets::entries::pattern;
use crate::{Error, filter, parse};

const SHARED_KEYS: [&str; 7] = ["keep", "hot", "grace", "erase_within", "max_bytes", "drop_when_idle", "rules"];
const ENVIRONMENT_KEYS: [&str; 4] = ["cold_tier", "system", "subject_columns", "tables"];
const ENTRY_KEYS: [&str; 14] = [
    "path",
    "namespace",
    "match",
    "exclude",
    "name",
    "separate",
    "ignore",
    "time_column",
    "time_unit",
    "age_by",
    "expires_column",
    "expires_unit",
    "refresh_indices",
    "options",
];
const RULE_KEYS: [&str; 4] = ["name", "where", "where_from", "keep"];

/// For a key that is a flag's name, or that is right elsewhere in the file.
fn hint(key: &str) -> Option<&'static str> {
    match key {
        "cold_days" | "cold" | "keep_days" | "retention" | "ttl" => Some("did you mean `keep`?"),
        "erase_after_days" | "erase_after" => Some("did you mean `erase_within`?"),
        "filter" => Some("did you mean `where`?"),
        "glob" => Some("did you mean `match`?"),
        "uri" => Some("did you mean `path`?"),
        "hold" | "holds" => Some("a hold stays out of the file; add it with `lake hold add`"),
        "where" | "where_from" => Some("it belongs under a header such as [[env.prod.rules]]"),
        _ if ENTRY_KEYS.contains(&key) => Some("it belongs right under a header such as [[env.prod.tables]]"),
        _ if ENVIRONMENT_KEYS.contains(&key) || SHARED_KEYS.contains(&key) => {
            Some("it belongs right under a header such as [env.prod]")
        }
        _ => None,
    }
}

fn days(text: &str) -> std::result::Result<u32, String> {
    RetentionWindow::bounded("the days", parse::days(text)?).map_err(|error| error.to_string())
}

/// `off` and `false` turn a limit off.
fn limit<T>(
    text: &str,
    parse: impl Fn(&str) -> std::result::Result<T, String>,
) -> std::result::Result<Limit<T>, String> {
    (!["off", "false"].contains(&text)).then(|| parse(text)).transpose().map(Limit::of)
}

fn policy(fields: &Fields<'_>) -> Result<OwnPolicy> {
    let deadline = |text: &str| if parse::days(text)? == 0 { Ok(0) } else { days(text) };
    let cap = |text: &str| {
        let bytes = Some(parse::cap(text)?).filter(|bytes| (1..=i64::MAX.cast_unsigned()).contains(bytes));
        bytes.ok_or_else(|| "a cap must be at least 1 byte and under 9 EB, or \"off\"".to_owned())
    };
    let own = OwnPolicy {
        hot_days: fields.value("hot", days)?,
        cold_days: fields.value("keep", days)?,
        erase_after_days: fields.value("erase_within", |text| limit(text, deadline))?,
        max_bytes: fields.value("max_bytes", |text| limit(text, cap))?,
        idle_days: fields.value("drop_when_idle", |text| limit(text, days))?,
    };
    match own.hot_days.zip(own.cold_days) {
        Some((hot, keep)) if hot > keep => {
            Err(fields.mistake("hot", format!("{hot} days are more than the {keep} of `keep`")))
        }
        _ => Ok(own),
    }
}

fn time_columns(fields: &Fields<'_>) -> Result<Option<Vec<String>>> {
    match (fields.texts("time_column")?, fields.value("age_by", parse::age_by)?) {
        (Some(_), Some(_)) => Err(fields.mistake("age_by", "give either this or `time_column`")),
        (names, written) => Ok(names.or(written.map(|column| vec![column.name]))),
    }
}

/// Reads the text of a file that a policy file names. An error names the file and the cause.
pub type ReadText<'a> = &'a dyn Fn(&Path) -> std::result::Result<String, String>;

struct Reader<'a> {
    /// What relative paths start from.
    directory: &'a Path,
    read_text: ReadText<'a>,
    filter_lines: HashMap<String, usize>,
}

impl Reader<'_> {
    fn location(&self, fields: &Fields<'_>, key: &str) -> Result<Option<String>> {
        let Some(text) = fields.text(key)? else { return Ok(None) };
        if text.starts_with("~/") || text.starts_with('$') {
            return Err(
                fields.mistake(key, "`~` and variables are not expanded; give a full path, or one from this file")
            );
        }
        Ok(Some(if text.contains("://") { text } else { self.directory.join(text).display().to_string() }))
    }

    /// A rule's filter, and the key that gives it.
    fn filter_of(&self, rule: &Fields<'_>) -> Result<(&'static str, String)> {
        let (key, text) = match (rule.text("where")?, rule.text("where_from")?) {
            (Some(_), Some(_)) => return Err(rule.mistake("where_from", "give either this or `where`")),
            (None, Some(path)) => {
                let text =
                    (self.read_text)(&self.directory.join(path)).map_err(|cause| rule.mistake("where_from", cause))?;
                ("where_from", text.trim().to_owned())
            }
            (text, None) => ("where", rule.required("where", "a rule", text)?),
        };
        Ok((key, text.replace("\r\n", "\n")))
    }

    fn rules(&mut self, fields: &Fields<'_>, environment: &EnvName) -> Result<RuleTexts> {
        let mut rules = RuleTexts::new();
        for rule in fields.tables("rules")? {
            let rule = rule.only(&RULE_KEYS, "a rule", hint)?;
            let name = rule.required("name", "a rule", rule.text("name")?)?;
            let (key, text) = self.filter_of(&rule)?;
            let keep = rule.required("keep", "a rule", rule.value("keep", days)?)?;
            let scope = Target::Environment(environment.clone());
            Rule::new(&scope, &name, "", keep.into()).map_err(|error| rule.mistake("name", error))?;
            filter::parse("the filter".to_owned(), &text).map_err(|error| rule.mistake(key, error))?;
            self.filter_lines.entry(text.clone()).or_insert(rule.line_of(key));
            if rules.insert(name.clone(), (text, keep)).is_some() {
                return Err(rule.mistake("name", format!("an earlier rule is also called `{name}`")));
            }
            if rules.len() > Filters::MAX_COUNT {
                return Err(Mistake(rule.line, format!("there can be at most {} rules", Filters::MAX_COUNT)));
            }
        }
        Ok(rules)
    }

    fn shared_settings(&mut self, fields: &Fields<'_>, environment: &EnvName) -> Result<TableSettings> {
        let seconds = |text: &str| {
            let seconds = parse::days_or_duration(text)?.as_nanos().div_ceil(1_000_000_000);
            Ok::<_, String>(i64::try_from(seconds).unwrap_or(i64::MAX).cast_unsigned())
        };
        Ok(TableSettings {
            policy: policy(fields)?,
            grace_seconds: fields.value("grace", seconds)?,
            rules: self.rules(fields, environment)?,
            ..TableSettings::default()
        })
    }

    fn entry(&mut self, fields: Fields<'_>, environment: &EnvName) -> Result<EntrySpec> {
        const WHAT: &str = "an entry of `tables`";
        let fields = fields.only(&[&ENTRY_KEYS[..], &SHARED_KEYS].concat(), WHAT, hint)?;
        let unit = |key| fields.value(key, |text| text.parse::<TimeUnit>().map(|unit| unit.to_string()));
        let mut settings = TableSettings {
            time_columns: time_columns(&fields)?,
            time_unit: unit("time_unit")?,
            expires_columns: fields.texts("expires_column")?,
            expires_unit: unit("expires_unit")?,
            refresh_indices: fields.flag("refresh_indices")?,
            ignore: fields.flag("ignore")?,
            ..self.shared_settings(&fields, environment)?
        };
        if let Some(options) = fields.table("options")? {
            for key in options.keys() {
                settings.options.extend(options.text(key)?.map(|value| (key.to_owned(), value)));
            }
        }
        let exclude = fields.texts("exclude")?.unwrap_or_default();
        exclude
            .iter()
            .try_for_each(|glob| pattern(glob).map(drop))
            .map_err(|error| fields.mistake("exclude", error))?;
        let entry = TableEntry {
            within: String::new(),
            glob: fields.value("match", |glob| pattern(glob).map(|_| glob.to_owned()))?,
            name: fields.value("name", |name| DatasetId::new(environment.clone(), name).map(|_| name.to_owned()))?,
            separate: fields.flag("separate")?.unwrap_or_default(),
            settings,
        };
        let path = match (self.location(&fields, "path")?, fields.value("namespace", parse::namespace)?) {
            (Some(_), Some(_)) => return Err(fields.mistake("namespace", "give either this or `path`")),
            (path, namespace) => fields.required("path", WHAT, path.or(namespace))?,
        };
        Ok(EntrySpec { line: fields.line, path, exclude, entry })
    }

    fn environment(&mut self, name: &str, fields: Fields<'_>) -> Result<EnvironmentSpec> {
        let fields = fields.only(&[&SHARED_KEYS[..], &ENVIRONMENT_KEYS].concat(), "an environment", hint)?;
        let name: EnvName =
            name.parse().map_err(|error: lake_catalog::Error| Mistake(fields.line, error.to_string()))?;
        let (settings, default_days) = (self.shared_settings(&fields, &name)?, RetentionWindow::default().cold_days());
        if settings.policy.cold_days.is_none() && settings.policy.hot_days > Some(default_days) {
            return Err(
                fields.mistake("hot", format!("it is more than the {default_days} days that `keep` is by default"))
            );
        }
        Ok(EnvironmentSpec {
            line: fields.line,
            system: fields.flag("system")?.unwrap_or_default(),
            subject_columns: fields.texts("subject_columns")?.unwrap_or_default(),
            cold_tier: self.location(&fields, "cold_tier")?.map(|uri| (uri, fields.line_of("cold_tier"))),
            entries: fields
                .tables("tables")?
                .into_iter()
                .map(|entry| self.entry(entry, &name))
                .collect::<Result<_>>()?,
            settings,
            name,
        })
    }

    fn environments(&mut self, top: &Fields<'_>) -> Result<Vec<EnvironmentSpec>> {
        let Some(all) = top.table("env")? else { return Ok(Vec::new()) };
        let mut environments = Vec::new();
        for name in all.keys() {
            if let Some(advice) = hint(name).filter(|_| all.table(name).is_err()) {
                return Err(all.mistake(name, advice));
            }
            environments.extend(all.table(name)?.map(|fields| self.environment(name, fields)).transpose()?);
        }
        Ok(environments)
    }
}

/// It does not quote the line, which may hold a secret.
fn syntax_mistake(error: &toml::de::Error, text: &str, lines: &Lines) -> Mistake {
    let number = lines.at(error.span().map_or(0, |span| span.start));
    let line = text.lines().nth(number - 1).unwrap_or_default();
    let value = line.split_once('=').map(|(_, value)| value.trim());
    let advice = if line.contains(['“', '”', '‘', '’']) {
        "; replace the curly quotes with straight ones"
    } else if line.contains(|letter: char| letter.is_whitespace() && !letter.is_ascii()) {
        "; the line has an unusual space, such as a no-break space"
    } else if line.contains('\\') {
        "; text with a backslash goes between single quotes"
    } else if value.is_some_and(|value| !value.contains(['"', '\''])) {
        "; text goes between quotes, as in keep = \"30d\""
    } else {
        ""
    };
    Mistake(number, format!("this is not TOML: {}{advice}", error.message().trim().replace('\n', "; ")))
}

impl PolicyFile {
    /// `text` is what the file's `bytes` say, and `label` is what errors call it. Relative paths start from `directory`.
    pub fn read(
        label: &str,
        directory: &Path,
        bytes: &[u8],
        text: &str,
        read_text: ReadText<'_>,
    ) -> crate::Result<Self> {
        let mut reader = Reader { directory, read_text, filter_lines: HashMap::new() };
        let refuse = |Mistake(line, reason)| Error::BadFile { file: label.to_owned(), line, reason };
        let lines = Lines::of(text);
        let document = DeTable::parse(text).map_err(|error| refuse(syntax_mistake(&error, text, &lines)))?;
        let top = Fields::new(document.get_ref(), &lines, 1)
            .only(&["env", "stores"], "the top of the file", hint)
            .map_err(refuse)?;
        let (stores, environments) = (stores::read(&top).map_err(refuse)?, reader.environments(&top).map_err(refuse)?);
        let name = Path::new(label).file_name().map_or(label.into(), |name| name.to_string_lossy());
        let mark = PolicyFileMark::new(name, format!("{:x}", Sha256::digest(bytes)));
        Ok(Self { label: label.to_owned(), mark, stores, environments, filter_lines: reader.filter_lines })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::{ENTRY_KEYS, ENVIRONMENT_KEYS, RULE_KEYS, SHARED_KEYS};

    #[test]
    fn the_schema_for_editors_has_exactly_the_keys_that_are_read() {
        let schema: serde_json::Value = include_str!("../../../../docs/lake.schema.json").parse().unwrap();
        for (name, keys) in [
            ("environment", [&SHARED_KEYS[..], &ENVIRONMENT_KEYS].concat()),
            ("entry", [&SHARED_KEYS[..], &ENTRY_KEYS].concat()),
            ("rule", RULE_KEYS.to_vec()),
            ("store", super::stores::STORE_KEYS.to_vec()),
        ] {
            let described = schema["definitions"][name]["properties"].as_object().unwrap().keys().map(String::as_str);
            assert_eq!(BTreeSet::from_iter(described), BTreeSet::from_iter(keys), "{name}");
        }
    }
}
