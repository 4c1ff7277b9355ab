//! The endpoint that runs arbitrary SQL.

use std::time::Instant;

use axum::Json;
use axum::http::StatusCode;
use cubegate_engine::lexer;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::input::{Body, Constant};
use super::{ApiRouter, JsonResult};
use crate::http::connection::ApiConnection;
use crate::http::reply::{SessionResponse, StatementResult};
use crate::protocol::statement;

pub fn routes() -> ApiRouter {
    ApiRouter::new().routes(routes!(run_query))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct QueryRequest {
    /// One statement, or without parameters several. The session ends with the request.
    sql: String,
    /// The values of `$1`, `$2` and so on.
    #[serde(default)]
    parameters: Vec<Option<Constant>>,
    /// Return only so many rows of each statement. The statement still runs to its end.
    max_rows: Option<usize>,
    /// Also run `EXPLAIN CUBE` on the last statement, if that is a query.
    #[serde(default)]
    explain: bool,
}

#[derive(Serialize, ToSchema)]
struct QueryReply {
    /// One for each statement.
    results: Vec<StatementResult>,
    notices: Vec<String>,
    /// How long the statements took, without the login.
    milliseconds: f64,
    /// The lines of `EXPLAIN CUBE`.
    explanation: Option<Vec<String>>,
}

/// Run SQL
#[utoipa::path(post, path = "/query", tag = "query", request_body = QueryRequest,
    responses((status = OK, description = "Every statement succeeded", body = QueryReply)))]
async fn run_query(mut connection: ApiConnection, Body(request): Body<QueryRequest>) -> JsonResult<QueryReply> {
    let parameters: Vec<_> = request.parameters.into_iter().map(|value| Some(value?.0)).collect();
    let start = Instant::now();
    let result = connection.run_with_parameters(&request.sql, &parameters, request.max_rows).await;
    let milliseconds = start.elapsed().as_secs_f64() * 1000.0;
    let SessionResponse { results, notices, .. } = result.map_err(|mut error| {
        // What is missing is something that the statement names, and not this path.
        if error.status == StatusCode::NOT_FOUND {
            error.status = StatusCode::BAD_REQUEST;
        }
        error
    })?;
    let explanation = match request.explain.then(|| format_explain_last(&request.sql)).flatten() {
        // The statements have taken effect, so a failure to explain one must not pass for theirs.
        Some(explain) => {
            connection.run_with_parameters(&explain, &parameters, None).await.ok().map(SessionResponse::into_lines)
        }
        None => None,
    };
    Ok(Json(QueryReply { results, notices, milliseconds, explanation }))
}

fn format_explain_last(sql: &str) -> Option<String> {
    let tokens: Vec<_> = lexer::tokenize(sql).collect();
    let query = statement::split_statements(sql, &tokens).last().filter(|last| last.is_query())?;
    Some(format!("EXPLAIN CUBE {}", query.sql()))
}
