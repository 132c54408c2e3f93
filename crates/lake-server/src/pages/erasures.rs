//! The erasures tab: the requests, the form that opens one, and each one's receipt.
//!
//! The values to forget travel only in the body of a POST.

use askama::Template;
use axum::extract::{Path, Query};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use lake_catalog::{DatasetId, EnvName, ErasureState, Target};
use lake_retention::{ForgetReport, ForgetRequest, Receipt, format, parse};

use super::confirmation::Confirmation;
use super::form::{Fields, VerifiedForm};
use super::layout::{Layout, PageResult, choice, render};
use super::record_list::{Filters, Place, Queries};
use super::session::Visitor;
use crate::agreement::Step;
use crate::problem::{Problem, Result};
use crate::record_query::given;

const ERASURES_PER_PAGE: usize = 50;
/// How many datasets the question names.
const MAX_LISTED: usize = 50;
const KINDS: &[(&str, &str)] = &[("", "Any"), ("forget", "Forgets"), ("purge", "Purges"), ("policy", "Of a policy")];

#[derive(Template)]
#[template(path = "erasures.html")]
struct List {
    layout: Layout,
    filters: Filters,
    erasures: Vec<Receipt>,
    may_open: bool,
    /// The form that was refused, and why.
    typed: Fields,
    error: Option<String>,
}

impl List {
    async fn of(visitor: &Visitor, place: &Place, queries: Queries) -> Result<Self> {
        let (retention, only, layout) = place.open(visitor, "/erasures").await?;
        let (mut filters, mut erasures) = (Filters::new(queries, KINDS, false), Vec::new());
        if let Some(filter) = filters.checked(visitor, only.as_ref()).await {
            let found = retention
                .erasures(&filters.paged(filter, ERASURES_PER_PAGE), choice("kind", &filters.kind)?, None)
                .await?;
            erasures = filters.cut(found, ERASURES_PER_PAGE, |receipt| receipt.record.id);
        }
        let may_open = visitor.changing(only.as_ref()).is_ok();
        Ok(Self { layout, filters, erasures, may_open, typed: Fields::default(), error: None })
    }

    fn scope(&self) -> String {
        let shown = given(self.filters.dataset()).or(self.layout.environment.as_ref().map(EnvName::as_str));
        self.typed.get("scope").or(shown).unwrap_or_default().to_owned()
    }
}

pub(super) async fn list(visitor: Visitor, place: Option<Path<Place>>, queries: Queries) -> PageResult {
    Ok(render(StatusCode::OK, &List::of(&visitor, &Place::of(place), queries).await?))
}

pub(super) async fn open(place: Option<Path<Place>>, VerifiedForm(visitor, form): VerifiedForm) -> PageResult {
    let place = Place::of(place);
    let (_, only, layout) = place.open(&visitor, "/erasures").await?;
    visitor.changing(only.as_ref())?;
    if form.is_cancelled() {
        let page = List::of(&visitor, &place, (Query::default(), Query::default())).await?;
        return Ok(render(StatusCode::OK, &List { typed: form, ..page }));
    }
    let problem = match forget(&visitor, layout, &form).await {
        Ok(response) => return Ok(response),
        Err(problem) => problem,
    };
    let page = List::of(&visitor, &place, (Query::default(), Query::default())).await?;
    Ok(render(problem.code(), &List { typed: form, error: Some(problem.detail), ..page }))
}

async fn forget(visitor: &Visitor, layout: Layout, form: &Fields) -> Result<Response> {
    let scope: Target = form.text("scope").parse()?;
    if let Some(name) = layout.environment.as_ref().filter(|name| *name != scope.environment()) {
        return Err(Problem::bad_request(format!(
            "the scope must be `{name}`, or `{name}/NAME` for one of its datasets"
        )));
    }
    let values = form.text("values").split(['\n', '\r']).filter_map(given).map(str::to_owned).collect();
    let mut request = ForgetRequest::new(scope, given(form.text("column")), values);
    let within = given(form.text("within")).map(parse::days_or_duration).transpose();
    request.within = within
        .map_err(|rule| Problem::bad_request(format!("the deadline cannot be used: {rule}")))?
        .unwrap_or(request.within);
    request.reference = given(form.text("reference")).map(str::to_owned);
    let link = format!("{}/erasures", layout.base());
    Ok(match visitor.forget(request, &form.agreement()).await? {
        Step::Ask(forecast, answer) => {
            question(Confirmation::new(layout, &link, form, "Forget these rows?"), forecast).ask(answer)
        }
        Step::Done(report) => Redirect::to(&format!("{link}/{}", report.erasure.unwrap_or_default())).into_response(),
    })
}

fn question(mut page: Confirmation, forecast: ForgetReport) -> Confirmation {
    page.lines = vec![format::forget_consequence(&forecast), format::forget_search(&forecast)];
    let notable = forecast.datasets.iter().filter(|one| one.rows_found > 0 || !one.notices.is_empty());
    for one in notable.take(MAX_LISTED) {
        let blockers: String = one.notices.iter().map(|blocker| format!("; blocked: {blocker}")).collect();
        page.points.push(format!("{}: {}{blockers}", one.dataset, format::count(one.rows_found, "row")));
    }
    let lacking: Vec<_> = forecast.datasets_without_column.iter().map(DatasetId::to_string).collect();
    page.points.extend(
        (!lacking.is_empty())
            .then(|| format!("These lack the column, and are not covered: {}", format::list(&lacking))),
    );
    (page.notices, page.returns_to_form) = (forecast.notices, true);
    page
}

#[derive(Template)]
#[template(path = "receipt.html")]
struct ReceiptPage {
    layout: Layout,
    receipt: Receipt,
    may_waive: bool,
}

pub(super) async fn show(visitor: Visitor, Path(place): Path<Place>) -> PageResult {
    let (retention, only, layout) = place.open(&visitor, "/erasures").await?;
    let receipt = retention.erasure(place.id, only.as_ref()).await?;
    let is_blocked = !receipt.to_waive().is_empty();
    Ok(render(
        StatusCode::OK,
        &ReceiptPage { layout, may_waive: is_blocked && visitor.changing(only.as_ref()).is_ok(), receipt },
    ))
}

pub(super) async fn waive(Path(place): Path<Place>, VerifiedForm(visitor, form): VerifiedForm) -> PageResult {
    let (retention, only, layout) = place.open(&visitor, "/erasures").await?;
    let receipt = retention.erasure(place.id, only.as_ref()).await?;
    let record = &receipt.record;
    let retention = visitor.changing(Some(record.scope.parse::<Target>()?.environment()))?;
    let blocked = receipt.to_waive().into_iter();
    let (names, link) =
        (Vec::from_iter(blocked.map(|one| one.dataset.clone())), format!("{}/erasures/{}", layout.base(), record.id));
    let answer = format!("{} {}", names.len(), format::list(&names));
    if !form.agreement().covers(&answer) {
        let mut page =
            Confirmation::new(layout, &link, &form, format!("Give up erasure {} where it is blocked?", record.id));
        page.lines.push(format!("Sweeps stop working on it in {}, so its rows may stay there.", format::list(&names)));
        return Ok(page.ask(answer));
    }
    retention.waive_erasure(&receipt, form.text("reason")).await?;
    Ok(Redirect::to(&link).into_response())
}
