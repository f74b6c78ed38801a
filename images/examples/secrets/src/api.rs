//! The JSON API. An ID travels in a body, so that it appears in no log and no link preview uses it up.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{State, rejection::JsonRejection},
    http::{HeaderMap, StatusCode, header::AUTHORIZATION},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::store::Store;

const DEFAULT_SECONDS: u64 = 24 * 3600;
const MAX_SECONDS: u64 = 7 * 24 * 3600;

#[derive(Clone)]
struct App {
    store: Arc<Store>,
    /// The hash of the expected `Authorization` header. Comparing hashes tells nothing by its timing.
    authorization: [u8; 32],
}

pub fn router(store: Arc<Store>, token: &str) -> Router {
    let authorization = Sha256::digest(format!("Bearer {token}")).into();
    Router::new()
        .route("/api/secrets", post(create))
        .route("/api/reveal", post(reveal))
        .route("/api/status", get(status))
        .with_state(App { store, authorization })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewSecret {
    text: String,
    seconds: Option<u64>,
}

async fn create(
    State(app): State<App>,
    headers: HeaderMap,
    secret: Result<Json<NewSecret>, JsonRejection>,
) -> Result<(StatusCode, Json<Value>), Failure> {
    if headers.get(AUTHORIZATION).map(|it| Sha256::digest(it).into()) != Some(app.authorization) {
        return Err(Failure(
            StatusCode::UNAUTHORIZED,
            "send the API token as a bearer token".into(),
        ));
    }
    let Json(NewSecret { text, seconds }) = secret?;
    let seconds @ 1..=MAX_SECONDS = seconds.unwrap_or(DEFAULT_SECONDS) else {
        let why = format!("seconds must be from 1 to {MAX_SECONDS}");
        return Err(Failure(StatusCode::UNPROCESSABLE_ENTITY, why));
    };
    let mut random = [0; 16];
    getrandom::fill(&mut random)
        .map_err(|error| Failure(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    let id = u128::from_le_bytes(random);
    if !app.store.insert(id, text, Duration::from_secs(seconds)) {
        return Err(Failure(
            StatusCode::INSUFFICIENT_STORAGE,
            "too many secrets are waiting".into(),
        ));
    }
    Ok((StatusCode::CREATED, Json(json!({ "id": format!("{id:032x}"), "seconds": seconds }))))
}

#[derive(Deserialize)]
struct Reveal {
    id: String,
}

async fn reveal(
    State(app): State<App>,
    request: Result<Json<Reveal>, JsonRejection>,
) -> Result<Json<Value>, Failure> {
    let text = u128::from_str_radix(&request?.id, 16).ok().and_then(|id| app.store.take(id));
    let gone =
        || Failure(StatusCode::NOT_FOUND, "that secret has been read, or has expired".into());
    Ok(Json(json!({ "text": text.ok_or_else(gone)? })))
}

async fn status(State(app): State<App>) -> Json<Value> {
    Json(json!({ "secrets": app.store.count(), "capacity": app.store.capacity }))
}

/// An error, which the client gets as JSON too.
struct Failure(StatusCode, String);

impl From<JsonRejection> for Failure {
    fn from(rejection: JsonRejection) -> Self {
        Self(rejection.status(), rejection.body_text())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": self.1 }))).into_response()
    }
}
