//! Decodes the column types that several of the catalog's tables use.

use serde::de::DeserializeOwned;
use sqlx::Row;
use sqlx::any::AnyRow;

use crate::{DatasetId, EnvName, Error, Result, TimeColumnSetting, Timestamp};

pub(crate) trait Columns {
    fn count(&self, column: &str) -> Result<u64>;
    fn flag(&self, column: &str) -> Result<bool>;
    fn time(&self, column: &str) -> Result<Option<Timestamp>>;
    fn size(&self, column: &str) -> Result<Option<u64>>;
    fn days(&self, column: &str) -> Result<Option<u32>>;
    fn json<T: DeserializeOwned>(&self, column: &str) -> Result<T>;
    fn optional_json<T: DeserializeOwned>(&self, column: &str) -> Result<Option<T>>;
    fn dataset_id(&self) -> Result<DatasetId>;
    fn time_column(&self) -> Result<Option<TimeColumnSetting>>;
}

impl Columns for AnyRow {
    fn count(&self, column: &str) -> Result<u64> {
        Ok(self.try_get::<i64, _>(column)?.cast_unsigned())
    }

    fn flag(&self, column: &str) -> Result<bool> {
        Ok(self.count(column)? != 0)
    }

    fn time(&self, column: &str) -> Result<Option<Timestamp>> {
        Ok(self.try_get::<Option<i64>, _>(column)?.and_then(Timestamp::from_timestamp_micros))
    }

    fn size(&self, column: &str) -> Result<Option<u64>> {
        Ok(self.try_get::<Option<i64>, _>(column)?.map(i64::cast_unsigned))
    }

    fn days(&self, column: &str) -> Result<Option<u32>> {
        Ok(self.try_get::<Option<i64>, _>(column)?.and_then(|days| days.try_into().ok()))
    }

    fn json<T: DeserializeOwned>(&self, column: &str) -> Result<T> {
        serde_json::from_str(&self.try_get::<String, _>(column)?)
            .map_err(|error| Error::Storage { source: error.into() })
    }

    fn dataset_id(&self) -> Result<DatasetId> {
        Ok(DatasetId { environment: EnvName(self.try_get("environment")?), name: self.try_get("name")? })
    }

    fn optional_json<T: DeserializeOwned>(&self, column: &str) -> Result<Option<T>> {
        self.try_get::<Option<String>, _>(column)?.map(|_| self.json(column)).transpose()
    }

    fn time_column(&self) -> Result<Option<TimeColumnSetting>> {
        let unit = self.try_get("time_unit")?;
        Ok(self.try_get::<Option<String>, _>("time_column")?.map(|name| TimeColumnSetting { name, unit }))
    }
}
