//! The JSON API. Its routes and its OpenAPI document are made from the same declarations.

mod audit;
mod cold_tier;
mod datasets;
mod environments;
mod erasures;
mod etag;
mod holds;
mod input;
mod retention;
mod rules;
mod runs;

use axum::Json;
use axum::routing::get;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Ref, ResponseBuilder};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(crate) use self::input::absolute;
use crate::app::Routes;
use crate::problem::{MEDIA_TYPE, Problem};

#[derive(OpenApi)]
#[openapi(
    info(title = "lake", description = "Retention for Lance tables. Later releases may add routes and keys."),
    security(("token" = [])),
    components(schemas(Problem))
)]
struct Document;

const PROBLEMS: &str = "400 a bad value; 401 no valid token; 403 the wrong role or environment, a system environment \
                        or a demo; 404 not found; 409 needs confirmation, or is in use; 412 If-Match names other settings; \
                        413 a body over 16 KiB, or 2 MB with a filter or values; \
                        502 a table or a tier failed; 503 the catalog failed";

pub(crate) fn routes() -> Routes {
    let version_1 = OpenApiRouter::new()
        .routes(routes!(environments::list_environments, environments::create_environment))
        .routes(routes!(environments::get_environment))
        .routes(routes!(environments::get_ages))
        .routes(routes!(retention::get_retention, retention::set_retention, retention::clear_retention))
        .routes(routes!(retention::preview_retention))
        .routes(routes!(cold_tier::get_cold_tier, cold_tier::set_cold_tier, cold_tier::clear_cold_tier))
        .routes(routes!(datasets::list_datasets))
        .routes(routes!(datasets::get_dataset))
        .routes(routes!(datasets::explain_dataset))
        .routes(routes!(datasets::get_override, datasets::set_override, datasets::clear_override))
        .routes(routes!(rules::list_rules))
        .routes(routes!(rules::set_rule, rules::remove_rule))
        .routes(routes!(rules::list_dataset_rules))
        .routes(routes!(rules::set_dataset_rule, rules::remove_dataset_rule))
        .routes(routes!(runs::list_runs, runs::start_run))
        .routes(routes!(runs::get_run))
        .routes(routes!(runs::undo_run))
        .routes(routes!(runs::release_brake))
        .routes(routes!(datasets::get_sizes))
        .routes(routes!(holds::list_holds, holds::add_hold, holds::release_hold))
        .routes(routes!(erasures::list_erasures, erasures::open_erasure))
        .routes(routes!(erasures::get_erasure))
        .routes(routes!(audit::list_audit));
    let (routes, mut document) =
        OpenApiRouter::with_openapi(Document::openapi()).nest("/api/v1", version_1).split_for_parts();

    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    let content = Content::new(Some(Ref::from_schema_name("Problem")));
    let problem = ResponseBuilder::new().description(PROBLEMS).content(MEDIA_TYPE, content).build();
    let paths = document.paths.paths.values_mut();
    for operation in paths.flat_map(|path| [&mut path.get, &mut path.put, &mut path.post, &mut path.delete]).flatten() {
        operation.responses.responses.insert("default".to_owned(), problem.clone().into());
    }
    routes.route("/api/v1/openapi.json", get(async || Json(document)))
}
