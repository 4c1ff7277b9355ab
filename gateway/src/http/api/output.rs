//! The two response types: the rows that a statement lists, and the confirmation that a command has run.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::LOCATION;
use axum::response::{IntoResponse, Response};
use cubegate_engine::value::Type;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa::openapi::schema::{self, ObjectBuilder, SchemaType};
use utoipa::openapi::{RefOr, Schema};

use super::{API_ROOT, JsonResult};
use crate::ddl;
use crate::http::connection::ApiConnection;
use crate::http::error::ApiError;
use crate::http::reply::{JsonRow, SessionResponse};

/// Declares the row of a listing. Its schema is read off the statement, so the document follows the columns.
macro_rules! listed {
    ($name:ident, $statement:literal) => {
        #[derive(serde::Serialize)]
        struct $name($crate::http::reply::JsonRow);

        impl From<$crate::http::reply::JsonRow> for $name {
            fn from(record: $crate::http::reply::JsonRow) -> Self {
                $name(record)
            }
        }

        impl utoipa::ToSchema for $name {}

        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                $crate::http::api::output::build_row_schema($statement)
            }
        }
    };
}
pub(super) use listed;

pub fn build_row_schema(statement: &str) -> RefOr<Schema> {
    let columns = ddl::parse_statement(statement).and_then(|parsed| parsed.ok()?.result_columns()).unwrap_or_default();
    let row = ObjectBuilder::new().description(Some(format!("A row of `{statement}`.")));
    let with_column = |row: ObjectBuilder, &(name, ty): &(&str, Type)| {
        let kind = match ty {
            Type::Bool => schema::Type::Boolean,
            Type::Int4 | Type::Int8 => schema::Type::Integer,
            Type::Float8 => schema::Type::Number,
            _ => schema::Type::String,
        };
        let nullable = SchemaType::from_iter([kind, schema::Type::Null]);
        row.property(name, ObjectBuilder::new().schema_type(nullable)).required(name)
    };
    columns.iter().fold(row, with_column).into()
}

impl ApiConnection {
    pub(super) async fn query_rows<T: From<JsonRow>>(&mut self, statement: &str) -> JsonResult<Vec<T>> {
        Ok(Json(self.run_sql(statement).await?.into_json_rows().into_iter().map(T::from).collect()))
    }

    pub(super) async fn run_command(&mut self, statement: &str) -> Result<Done, ApiError> {
        self.run_sql(statement).await.map(Done::from)
    }
}

/// The statement has run. If it left a job running, the status is 202 and `Location` is the job's.
#[derive(Serialize, ToSchema)]
pub struct Done {
    /// The command tag, such as `CREATE CUBE`.
    command: String,
    notices: Vec<String>,
    job: Option<i64>,
    /// What the statement returned, if anything.
    #[schema(value_type = Vec<Object>)]
    rows: Vec<JsonRow>,
}

impl From<SessionResponse> for Done {
    fn from(mut reply: SessionResponse) -> Done {
        let notices = std::mem::take(&mut reply.notices);
        let command = reply.results.last().map(|result| result.command.clone()).unwrap_or_default();
        Done { command, job: reply.started_job.map(|job| job.0), notices, rows: reply.into_json_rows() }
    }
}

impl Done {
    /// Something new exists, unless a job is still making it.
    pub fn into_created_response(self) -> Response {
        if self.job.is_some() { self.into_response() } else { (StatusCode::CREATED, self).into_response() }
    }
}

impl IntoResponse for Done {
    fn into_response(self) -> Response {
        match self.job {
            Some(job) => {
                (StatusCode::ACCEPTED, [(LOCATION, format!("{API_ROOT}/jobs/{job}"))], Json(self)).into_response()
            }
            None => Json(self).into_response(),
        }
    }
}
