//! The live page, and the figures and files that it reads.

mod notes;

use axum::{
    Json, Router,
    extract::{Path, State},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    middleware::map_response,
    response::{Html, IntoResponse, Response},
    routing::get,
};
use cil_eval::{Sight, channel_names};
use cil_proto::{snapshots::Parcel, wire::Standing};
pub use notes::Notes;
use serde_json::{Value, json};
use tonic::Code;

use crate::{dispatch::Roster, snapshots::Shelf};

const POLICY: &str = "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'";

#[derive(Clone)]
struct Run {
    roster: Roster,
    shelf: Shelf,
    notes: Notes,
}

type Answer<T> = Result<T, (StatusCode, String)>;

pub fn routes(roster: &Roster, shelf: &Shelf, notes: &Notes) -> Router {
    let asset = |kind, text: &'static str| get(([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(Html(include_str!("index.html"))))
        .route("/page.css", asset("text/css", include_str!("page.css")))
        .route("/page.js", asset("text/javascript; charset=utf-8", include_str!("page.js")))
        .route("/chart.js", asset("text/javascript; charset=utf-8", include_str!("chart.js")))
        .route("/page.json", get(figures))
        .route("/view.png", get(view))
        .route("/status", get(async |State(run): State<Run>| standing(&run).await.map(Json)))
        .route("/snapshots", get(async |State(run): State<Run>| Json(run.shelf.listing())))
        .route("/snapshots/{version}", get(snapshot))
        .layer(map_response(restrict))
        .with_state(Run { roster: roster.clone(), shelf: shelf.clone(), notes: notes.clone() })
}

async fn restrict(mut response: Response) -> Response {
    let rules = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(HeaderMap::from_iter(rules.map(|(name, rule)| (name, HeaderValue::from_static(rule)))));
    response
}

async fn standing(run: &Run) -> Answer<Standing> {
    run.roster.standing().await.ok_or((StatusCode::SERVICE_UNAVAILABLE, "the run has stopped\n".into()))
}

async fn figures(State(run): State<Run>) -> Answer<Json<Value>> {
    let config = run.shelf.latest().config;
    Ok(Json(json!({
        "name": run.notes.name(),
        "status": standing(&run).await?,
        "curve": run.notes.curve(),
        "listing": run.shelf.listing(),
        "channels": channel_names(&config),
    })))
}

/// A recent frame above each channel's features under the live weights.
async fn view(State(run): State<Run>) -> Answer<Response> {
    let Some(observation) = run.notes.observation() else { return Ok(StatusCode::NO_CONTENT.into_response()) };
    let drawn = tokio::task::spawn_blocking(move || Sight::of(&run.shelf.latest(), &observation)?[0].strip().to_png());
    let png = drawn.await.map_err(anyhow::Error::from).flatten();
    let png = png.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")))?;
    Ok(([(header::CONTENT_TYPE, "image/png")], png).into_response())
}

async fn snapshot(State(run): State<Run>, Path(version): Path<String>) -> Answer<Response> {
    let version = version.parse().map_err(|why| (StatusCode::BAD_REQUEST, format!("{why}\n")))?;
    let Parcel { label, file } = run.shelf.parcel(version).await.map_err(|status| {
        let code =
            if status.code() == Code::NotFound { StatusCode::NOT_FOUND } else { StatusCode::INTERNAL_SERVER_ERROR };
        (code, format!("{}\n", status.message()))
    })?;
    let headers = [
        ("content-disposition", format!("attachment; filename=\"step-{}.safetensors\"", label.version)),
        ("x-snapshot-version", label.version.to_string()),
        ("x-checksum-sha256", label.sha256),
    ];
    Ok((headers, file).into_response())
}
