//! Builds a broken index again, with as much of its settings as the manifest and the remaining files tell.

use std::sync::Arc;

use lance::Dataset;
use lance::index::{DatasetIndexExt, DatasetIndexInternalExt};
use lance_core::cache::LanceCache;
use lance_file::reader::FileReader;
use lance_index::metrics::NoOpMetricsCollector;
use lance_index::pbold::{InvertedIndexDetails, ZoneMapIndexDetails};
use lance_index::registry::plugin_name_from_details_url;
use lance_index::scalar::{InvertedIndexParams, ScalarIndexParams};
use lance_index::vector::ivf::storage::IVF_METADATA_KEY;
use lance_index::{IndexParams, IndexType, pb};
use lance_io::scheduler::{ScanScheduler, SchedulerConfig};
use lance_io::utils::CachedFileSize;
use lance_table::format::IndexMetadata;
use prost::Message;
use serde_json::json;
use uuid::Uuid;

use crate::failure::AttemptResult;
use crate::operations::indices::vector_training::Training;
use crate::operations::survey::Survey;
use crate::releases::{Clients, IndexChange, LanceRelease};
use crate::versions::index_coverage::column_of;
use crate::versions::loaded::dataset_builder;
use crate::versions::manifest_file::unknown_detail;
use crate::versions::state::{State, try_reading, view};

pub(super) enum Settings {
    /// With its number of partitions, and whether that is a guess.
    Vector(usize, bool),
    Scalar(IndexType, Arc<dyn IndexParams>),
}

/// An index to build again, or why it is dropped instead.
pub(super) struct BrokenIndex {
    pub(super) model: IndexMetadata,
    pub(super) settings: Result<Settings, String>,
}

/// Both files of a vector index list its partitions.
async fn partitions_in(dataset: &Dataset, segment: Uuid, name: &str) -> lance::Result<usize> {
    let store = dataset.object_store(None).await?;
    let scheduler = ScanScheduler::new(store.clone(), SchedulerConfig::max_bandwidth(&store));
    let path = dataset.indices_dir().join(segment.to_string()).join(name);
    let file = scheduler.open_file(&path, &CachedFileSize::unknown()).await?;
    let reader = FileReader::try_open(file, None, Arc::default(), &LanceCache::no_cache(), Default::default()).await?;
    let buffer = reader.schema().metadata.get(IVF_METADATA_KEY).and_then(|number| number.parse().ok());
    let buffer = buffer.ok_or_else(|| lance::Error::invalid_input("it lists no partitions"))?;
    Ok(pb::Ivf::decode(reader.read_global_buffer(buffer).await?)?.lengths.len())
}

/// The settings that a scalar index's details have. Those that only its files had take their defaults.
fn recorded(type_url: &str, bytes: &[u8]) -> Option<Settings> {
    let name = type_url.rsplit('.').next()?;
    let params = ScalarIndexParams::new(plugin_name_from_details_url(name));
    let params = match name {
        "InvertedIndexDetails" => {
            let params = InvertedIndexParams::try_from(&InvertedIndexDetails::decode(bytes).ok()?).ok()?;
            return Some(Settings::Scalar(IndexType::Inverted, Arc::new(params)));
        }
        "JsonIndexDetails" => {
            let details = pb::JsonIndexDetails::decode(bytes).ok()?;
            let target = plugin_name_from_details_url(details.target_details?.type_url.rsplit('.').next()?);
            params.with_params(&json!({ "path": details.path, "target_index_type": target }))
        }
        "ZoneMapIndexDetails" => match ZoneMapIndexDetails::decode(bytes).ok()?.rows_per_zone {
            Some(rows) => params.with_params(&json!({ "rows_per_zone": rows })),
            None => params,
        },
        _ if bytes.is_empty() => params,
        _ => return None,
    };
    Some(Settings::Scalar(IndexType::Scalar, Arc::new(params)))
}

async fn derived(survey: &Survey, segment: &IndexMetadata, version: u64) -> lance::Result<Settings> {
    let dataset = dataset_builder(&survey.store).with_version(version).load().await?;
    let index = dataset.open_scalar_index(&column_of(&dataset, segment)?, &segment.uuid, &NoOpMetricsCollector).await?;
    let params = index.derive_index_params()?;
    Ok(match index.index_type() {
        IndexType::Inverted => {
            let params: InvertedIndexParams = serde_json::from_str(params.params.as_deref().unwrap_or_default())?;
            Settings::Scalar(IndexType::Inverted, Arc::new(params))
        }
        kind => Settings::Scalar(kind, Arc::new(params)),
    })
}

impl BrokenIndex {
    pub(super) async fn plan(
        survey: &Survey,
        head: &State,
        model: &IndexMetadata,
        clients: &Clients,
    ) -> AttemptResult<Self> {
        let give_up = |why: String| Ok(Self { model: model.clone(), settings: Err(why) });
        if let Some(client) = clients.harmed_by(IndexChange::Rebuild, model, head.manifest.uses_stable_row_ids()) {
            return give_up(format!("Lance {client} has written to the table and could not read one that lake builds"));
        }
        let is_known = unknown_detail(model).is_none() && model.covering_fields.is_empty();
        let Some(details) = model.index_details.as_ref().filter(|_| is_known) else {
            return give_up("lake does not know its settings".to_owned());
        };
        // Its own files come first, and then those of its other and earlier segments.
        let is_alike = |other: &IndexMetadata| {
            other.name == model.name && other.fields == model.fields && other.index_details == model.index_details
        };
        let mut alike: Vec<_> = survey.inventory.segments.values().filter(|(other, _)| is_alike(other)).collect();
        alike.sort_by_key(|(other, versions)| (other.uuid != model.uuid, std::cmp::Reverse(versions.first())));
        let (is_vector, dataset) =
            (details.type_url.ends_with("VectorIndexDetails"), view(&survey.store, &head.manifest, &[]).await?);
        for (segment, versions) in alike {
            for name in ["index.idx", "auxiliary.idx"].into_iter().filter(|_| is_vector) {
                if let Ok(count @ 1..) = try_reading(partitions_in(&dataset, segment.uuid, name)).await? {
                    return Ok(Self { model: model.clone(), settings: Ok(Settings::Vector(count, false)) });
                }
            }
            let is_stored =
                |number: &u64| survey.history.find(*number).is_some() && !survey.rebuilt.contains_key(number);
            if let Some(version) = versions.runs().flatten().find(is_stored).filter(|_| !is_vector)
                && let Ok(settings) = try_reading(derived(survey, segment, version)).await?
            {
                return Ok(Self { model: model.clone(), settings: Ok(settings) });
            }
        }
        let settings = match is_vector {
            true if details.value.is_empty() => None,
            true => Some(Settings::Vector((head.rows() as usize).isqrt().clamp(1, 4096), true)),
            false => recorded(&details.type_url, &details.value),
        };
        Ok(Self {
            model: model.clone(),
            settings: settings.ok_or_else(|| "its settings were lost with its files".to_owned()),
        })
    }

    /// Builds it on `dataset`, and commits nothing. The inner error says why it cannot be built.
    pub(super) async fn build(
        &self,
        dataset: &Dataset,
        clients: &Clients,
        written: &mut Vec<Uuid>,
    ) -> AttemptResult<Result<IndexMetadata, String>> {
        let settings = match &self.settings {
            Ok(settings) => settings,
            Err(why) => return Ok(Err(why.clone())),
        };
        let build = async {
            match settings {
                Settings::Vector(partitions, _) => {
                    Training::by_its_record(dataset, &self.model, *partitions).await?.run(written).await
                }
                Settings::Scalar(kind, params) => {
                    let (mut dataset, column, id) = (dataset.clone(), column_of(dataset, &self.model)?, Uuid::new_v4());
                    written.push(id);
                    let columns = [column.as_str()];
                    let builder = dataset.create_index_builder(&columns, *kind, params.as_ref());
                    builder.name(self.model.name.clone()).index_uuid(id).execute_uncommitted().await
                }
            }
        };
        Ok(try_reading(build).await?.and_then(|built| {
            match built.index_version > self.model.index_version && clients.oldest < LanceRelease::own() {
                true => Err(format!("Lance {} may be unable to read the format that lake builds", clients.oldest)),
                false => Ok(built),
            }
        }))
    }
}
