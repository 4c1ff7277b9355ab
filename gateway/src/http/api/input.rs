//! Request extractors, and the formatting of their values as SQL. Malformed input is rejected with an [`ApiError`].

use std::fmt;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{self, FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use cubegate_engine::lexer::{self, TokenKind, quote};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::http::HttpState;
use crate::http::error::ApiError;

/// A JSON body, whatever its stated type. No body is the same as `{}`.
pub struct Body<T>(pub T);

pub struct Path<T>(pub T);

pub struct Query<T>(pub T);

/// The exact name of a cube, a role or a rule.
#[derive(Deserialize, ToSchema)]
pub struct Name(pub String);

/// A value as text. Anything but a string counts as it is written, so a number keeps every digit.
#[derive(Deserialize, ToSchema)]
#[serde(try_from = "Box<RawValue>")]
#[schema(value_type = Value)]
pub struct Constant(pub String);

/// SQL that goes between parentheses, and cannot leave them.
#[derive(Deserialize, ToSchema)]
#[serde(try_from = "String")]
pub struct Fragment(String);

/// Whether to answer when the work is done, as is the default, or as soon as its job has started.
#[derive(Clone, Copy, Deserialize, ToSchema)]
pub struct Wait(pub bool);

pub fn bad_request(message: impl Into<String>) -> ApiError {
    ApiError::malformed(StatusCode::BAD_REQUEST, message)
}

/// A keyword and its argument, or nothing.
pub fn format_clause(keyword: &str, argument: Option<impl fmt::Display>) -> String {
    argument.map(|argument| format!(" {keyword} {argument}")).unwrap_or_default()
}

impl<T: DeserializeOwned> FromRequest<Arc<HttpState>> for Body<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &Arc<HttpState>) -> Result<Self, ApiError> {
        let bytes =
            tokio::time::timeout(state.gateway.admission.settings().login_timeout, Bytes::from_request(request, state))
                .await
                .map_err(|_| {
                    ApiError::malformed(StatusCode::REQUEST_TIMEOUT, "the request's body did not arrive in time")
                })?
                .map_err(|rejection| ApiError::malformed(rejection.status(), rejection.body_text()))?;
        let json = if bytes.trim_ascii().is_empty() { b"{}" } else { &*bytes };
        axum::Json::from_bytes(json).map(|axum::Json(body)| Body(body)).map_err(|error| bad_request(error.body_text()))
    }
}

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Path(path.0)).map_err(|error| bad_request(error.body_text()))
    }
}

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        extract::Query::try_from_uri(&parts.uri)
            .map(|query| Query(query.0))
            .map_err(|error| bad_request(error.body_text()))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&quote::identifier(&self.0))
    }
}

impl TryFrom<Box<RawValue>> for Constant {
    type Error = serde_json::Error;

    fn try_from(json: Box<RawValue>) -> Result<Self, Self::Error> {
        let json = json.get();
        if json.starts_with('"') { serde_json::from_str(json).map(Constant) } else { Ok(Constant(json.into())) }
    }
}

impl fmt::Display for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&quote::literal(&self.0))
    }
}

impl TryFrom<String> for Fragment {
    type Error = &'static str;

    fn try_from(sql: String) -> Result<Self, Self::Error> {
        let depth = lexer::tokenize(&sql).try_fold(0_usize, |depth, token| match token.text {
            "(" => Some(depth + 1),
            ")" => depth.checked_sub(1),
            _ => (token.text != ";" && token.kind != TokenKind::Other).then_some(depth),
        });
        let message = "SQL here must close its own parentheses, quotes and comments, and hold no semicolon";
        if depth == Some(0) { Ok(Fragment(sql)) } else { Err(message) }
    }
}

/// The line end closes a `--` comment.
impl fmt::Display for Fragment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.0)
    }
}

impl Default for Wait {
    fn default() -> Self {
        Wait(true)
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.0 { "" } else { " NOWAIT" })
    }
}
