//! Collects a session's response to one request, up to a size limit.

use cubegate_engine::memory::Reservation;
use cubegate_metastore::JobId;
use serde::Serialize;
use serde_json::{Map, Value};
use tokio_postgres::types::Type;
use utoipa::ToSchema;

use crate::error::{PgError, SqlState};
use crate::protocol::backend::{self, RowDescription};
use crate::protocol::frame::Frame;

const MAX_RESPONSE_BYTES: usize = 64 << 20;

/// What each value, column and message counts besides its text.
const ITEM_OVERHEAD_BYTES: usize = 32;

/// A row by its columns' names.
pub type JsonRow = Map<String, Value>;

#[derive(Default)]
pub struct SessionResponse {
    pub results: Vec<StatementResult>,
    pub notices: Vec<String>,
    /// The first job that the request has left running.
    pub started_job: Option<JobId>,
    current_result: StatementResult,
    byte_size: usize,
}

#[derive(Default, Serialize, ToSchema)]
pub struct StatementResult {
    /// The command tag, such as `SELECT 5`.
    pub command: String,
    columns: Vec<Column>,
    /// Each value is PostgreSQL's own text for it, or null.
    rows: Vec<Vec<Option<String>>>,
    /// How many rows the statement returned. It is more than `rows` holds if `max_rows` cut them short.
    row_count: usize,
}

#[derive(Serialize, ToSchema)]
struct Column {
    name: String,
    /// The name of a built-in type, such as `int8`.
    r#type: Option<String>,
    type_oid: u32,
}

impl SessionResponse {
    /// Reserves room for the reply with one more message, and for as much again as JSON.
    pub fn reserve_memory(&self, additional_bytes: usize, memory: &mut Reservation) -> Result<(), PgError> {
        const HINT: &str = "Ask for fewer rows with LIMIT or max_rows, or use a PostgreSQL client.";
        if self.byte_size + additional_bytes <= MAX_RESPONSE_BYTES {
            return memory.resize(2 * (self.byte_size + additional_bytes)).map_err(|_| {
                PgError::new(SqlState::OUT_OF_MEMORY, "the result does not fit in the gateway's free memory").hint(HINT)
            });
        }
        Err(PgError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "the result is too large for an HTTP response")
            .detail(format!("The limit is {} MiB.", MAX_RESPONSE_BYTES >> 20))
            .hint(HINT))
    }

    pub fn add_message(&mut self, Frame { tag, body }: Frame, max_rows: Option<usize>) {
        let result = &mut self.current_result;
        let item_count = match tag {
            backend::ROW_DESCRIPTION => {
                let fields = RowDescription::read(body).unwrap_or_default().0.0;
                result.columns = fields.iter().map(|field| Column::new(&field.name, field.type_oid)).collect();
                fields.len()
            }
            backend::COPY_OUT => {
                result.columns = vec![Column::new(b"copy", Type::TEXT.oid())];
                1
            }
            backend::DATA_ROW | backend::COPY_DATA => {
                result.row_count += 1;
                if max_rows.is_some_and(|limit| result.row_count > limit) {
                    return;
                }
                let values =
                    if tag == backend::DATA_ROW { backend::parse_data_row(body) } else { Some(vec![Some(body)]) };
                result.rows.push(values.into_iter().flatten().map(|value| value.map(decode_text)).collect());
                result.columns.len()
            }
            backend::COMMAND_COMPLETE => {
                result.command = decode_text(body.strip_suffix(b"\0").unwrap_or(body));
                self.results.push(std::mem::take(result));
                0
            }
            backend::NOTICE => {
                self.notices.push(backend::read_error(body).message);
                0
            }
            _ => return,
        };
        self.byte_size += body.len() + ITEM_OVERHEAD_BYTES * (1 + item_count);
    }

    /// The last statement's rows, with numbers, booleans and JSON as such.
    pub fn into_json_rows(mut self) -> Vec<JsonRow> {
        let StatementResult { columns, rows, .. } = self.results.pop().unwrap_or_default();
        let field = |(column, value): (&Column, _)| (column.name.clone(), column.to_json_value(value));
        rows.into_iter().map(|row| columns.iter().zip(row).map(field).collect()).collect()
    }

    /// The last statement's rows, as text.
    pub fn into_rows(mut self) -> Vec<Vec<Option<String>>> {
        self.results.pop().unwrap_or_default().rows
    }

    /// The rows of a statement that has one column.
    pub fn into_lines(self) -> Vec<String> {
        self.into_rows().into_iter().flatten().flatten().collect()
    }
}

impl Column {
    fn new(name: &[u8], type_oid: u32) -> Column {
        Column {
            name: decode_text(name),
            r#type: Type::from_oid(type_oid).map(|builtin| builtin.name().into()),
            type_oid,
        }
    }

    fn to_json_value(&self, value: Option<String>) -> Value {
        let Some(text) = value else { return Value::Null };
        match self.r#type.as_deref() {
            Some("bool") => Value::Bool(text == "t"),
            Some("int4" | "int8" | "float8" | "json") => text.parse().unwrap_or(Value::Null),
            _ => Value::String(text),
        }
    }
}

fn decode_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}
