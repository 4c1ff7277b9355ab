//! Encodes a query result in the [`ResultFormat`] that the session requested.
//!
//! The gateway formats values only under settings for which its text output is known to match PostgreSQL's. Otherwise
//! the upstream formats them.

use std::sync::Arc;

use cubegate_engine::cube::CubeVersion;
use cubegate_engine::executor::{
    ExecutionContext, ExecutionResult, QueryExecution, ResultColumn, ResultTable, UpstreamQuery,
};
use cubegate_engine::lexer::quote;
use cubegate_engine::memory::{MemoryPoolKind, Reservation};
use cubegate_engine::miss::Miss;
use cubegate_engine::plan::Plan;
use cubegate_engine::value::{Type, Value};

use super::bind_check::{BindCheck, SessionSettings};
use super::error::DATA_EXCEPTION_CLASS;
use super::execution_context::{GatewayExecutionContext, STATEMENT_MEMORY_FACTOR};
use super::request::{NOT_UTF8, RESULT_TOO_LARGE, RouteRequest};
use super::{QueryResponse, ResultFormat, ResultPayload, RouteDecision, RouteError};
use crate::error::{PgError, SqlState};
use crate::protocol::backend::{self, FieldDescription, RowDescription};
use crate::protocol::frontend::FormatCodes;
use crate::proxy::connection::{DisconnectReason, ProxyConnection};
use crate::proxy::internal_query::{InternalQuery, InternalQueryError, QueryResult};

/// The last line of defence: whatever the plan, the columns must be what PostgreSQL says they are.
const RESULT_TYPE_MISMATCH: Miss = Miss::Declined("its result's types are not those that the cube gives");

pub async fn build_payload(
    execution: &mut QueryExecution<'_, GatewayExecutionContext<'_>>,
    versions: &[Arc<CubeVersion>],
) -> Result<ResultPayload, RouteError> {
    let finish = execution.execute(versions).await?;
    let context = &mut execution.context;
    let (description, settings) = (&context.bind_check.description, &context.bind_check.settings);
    context.trace.finished_upstream = matches!(finish, ExecutionResult::Upstream { .. });
    let result_format = if context.request.is_explain {
        &ResultFormat::Rows(FormatCodes::default())
    } else {
        &context.request.result_format
    };
    match (finish, result_format) {
        (ExecutionResult::Rows(table), _)
            if !has_types(description, table.columns.iter().map(|column| column.ty().oid())) =>
        {
            Err(RESULT_TYPE_MISMATCH.into())
        }
        (ExecutionResult::Rows(table), ResultFormat::SubstituteSql) => Ok(build_substitute_sql(&table, context)?),
        (ExecutionResult::Rows(table), ResultFormat::Rows(formats)) => {
            let mut memory = context.router.registry.memory.reserve(MemoryPoolKind::Query);
            match GatewayExecutionContext::run_blocking(table.row_indexes.len(), || {
                encode_data_rows(&table, formats, settings, &mut memory)
            }) {
                _ if context.cancel_signal.is_set() => Err(RouteError::Cancelled),
                Ok(frames) => Ok(ResultPayload::from_reserved_rows(frames, table.row_indexes.len(), memory)),
                Err(EncodeError::TooLarge) => Err(RESULT_TOO_LARGE.into()),
                Err(EncodeError::NeedsUpstream) => {
                    let sql = format_rows_select(&table, (0..).map(|n| format!("c{n}")), context)?;
                    Box::pin(fetch_upstream_rows(context, &sql, false, formats.clone())).await
                }
            }
        }
        (ExecutionResult::Upstream { sql, reads_tables }, ResultFormat::Rows(formats)) => {
            Box::pin(fetch_upstream_rows(context, &sql, reads_tables, formats.clone())).await
        }
        (ExecutionResult::Upstream { sql, reads_tables }, ResultFormat::SubstituteSql) => {
            let result = Box::pin(finish_upstream(context, &sql, reads_tables, FormatCodes::binary())).await?;
            let table = context
                .decode_result(&result)?
                .decode_table(versions)
                .ok_or(Miss::Declined("a cursor cannot be given values of its result's types"))?;
            Ok(build_substitute_sql(&table, context)?)
        }
    }
}

fn has_types(description: &RowDescription, oids: impl Iterator<Item = u32>) -> bool {
    !description.0.is_empty() && description.0.iter().map(|field| field.type_oid).eq(oids)
}

async fn finish_upstream(
    context: &mut GatewayExecutionContext<'_>,
    sql: &str,
    reads_tables: bool,
    formats: FormatCodes,
) -> Result<QueryResult, RouteError> {
    let result = context.run_query(UpstreamQuery { sql, is_policy: false, reads_tables }, formats).await?.map_err(
        |query_error| match query_error {
            InternalQueryError::RolledBack(error)
                if error.code.code().starts_with(DATA_EXCEPTION_CLASS) && !context.request.is_explain =>
            {
                RouteError::DataError(error)
            }
            query_error => query_error.into(),
        },
    )?;
    let oids = result.description.0.iter().map(|field| field.type_oid);
    if has_types(&context.bind_check.description, oids) { Ok(result) } else { Err(RESULT_TYPE_MISMATCH.into()) }
}

async fn fetch_upstream_rows(
    context: &mut GatewayExecutionContext<'_>,
    sql: &str,
    reads_tables: bool,
    formats: FormatCodes,
) -> Result<ResultPayload, RouteError> {
    let result = finish_upstream(context, sql, reads_tables, formats).await?;
    let mut memory = context.router.registry.memory.reserve(MemoryPoolKind::Query);
    memory.force_resize(result.rows.len());
    Ok(ResultPayload::from_reserved_rows(result.rows, result.row_count, memory))
}

/// A SELECT of the table's rows.
fn format_rows_select(
    table: &ResultTable,
    names: impl Iterator<Item = String>,
    context: &mut GatewayExecutionContext,
) -> Result<String, Miss> {
    GatewayExecutionContext::run_blocking(table.row_indexes.len(), || {
        context.memory.grow(STATEMENT_MEMORY_FACTOR * table.estimate_text_bytes()).map_err(|_| RESULT_TOO_LARGE)?;
        Ok(table.to_sql(names))
    })
}

fn build_substitute_sql(table: &ResultTable, context: &mut GatewayExecutionContext) -> Result<ResultPayload, Miss> {
    let (description, is_utf8) = (&context.bind_check.description, context.bind_check.settings.is_utf8);
    let names = description
        .0
        .iter()
        .map(|field| str::from_utf8(&field.name).ok().filter(|name| is_utf8 || name.is_ascii()).map(quote::identifier));
    let names = names.collect::<Option<Vec<_>>>().ok_or(NOT_UTF8)?;
    Ok(ResultPayload::SubstituteSql(format_rows_select(table, names.into_iter(), context)?.into()))
}

/// PostgreSQL evaluates a cursor's query under the settings at its first fetch. Where those can matter, the cursor gets
/// the answer's rows if they are still the same, and otherwise runs the original query.
pub fn add_settings_guard(
    response: QueryResponse,
    request: &RouteRequest,
    plan: &Plan,
    bind_check: &BindCheck,
) -> QueryResponse {
    let follows_settings = plan.depends_on_settings || bind_check.parameter_types.contains(&Type::Timestamptz.oid());
    let (ResultPayload::SubstituteSql(rows), true) = (&response.payload, follows_settings) else { return response };
    let (condition, original) = (bind_check.settings.format_settings_condition(), request.query.sql());
    let sql = format!(
        "SELECT * FROM ({rows}) s WHERE {condition} UNION ALL SELECT * FROM ({original}) s WHERE NOT ({condition})"
    );
    QueryResponse {
        payload: ResultPayload::SubstituteSql(sql.into()),
        parameter_types: bind_check.parameter_types.clone(),
        ..response
    }
}

enum EncodeError {
    /// Only the upstream knows how some value is to be sent.
    NeedsUpstream,
    TooLarge,
}

/// DataRow frames, for which `memory` grows.
fn encode_data_rows(
    table: &ResultTable,
    formats: &FormatCodes,
    settings: &SessionSettings,
    memory: &mut Reservation,
) -> Result<Vec<u8>, EncodeError> {
    let columns: Vec<_> = table
        .columns
        .iter()
        .enumerate()
        .map(|(index, column)| (column, column.ty(), formats.is_binary(index)))
        .collect();
    let mut out = Vec::with_capacity(table.row_indexes.len() * (8 + 20 * columns.len()));
    // Both kinds of length are filled in once what they measure has been written.
    let write_length = |out: &mut Vec<u8>, offset: usize, from: usize| {
        let length = u32::try_from(out.len() - from).map_err(|_| EncodeError::TooLarge)?;
        out[offset..offset + 4].copy_from_slice(&length.to_be_bytes());
        Ok(())
    };
    let [high, low] = (columns.len() as u16).to_be_bytes();
    for &row in &table.row_indexes {
        let frame = out.len() + 1;
        out.extend_from_slice(&[backend::DATA_ROW, 0, 0, 0, 0, high, low]);
        for &(column, ty, binary) in &columns {
            let (value, field) = (column.value(row), out.len());
            out.extend_from_slice(&(-1i32).to_be_bytes());
            match value {
                Value::Null => continue,
                Value::Text(text) if !settings.is_utf8 && !text.is_ascii() => return Err(EncodeError::NeedsUpstream),
                _ if binary => value.write_binary(ty, &mut out),
                _ => settings.format.write_text(value, ty, &mut out).ok_or(EncodeError::NeedsUpstream)?,
            }
            write_length(&mut out, field, field + 4)?;
        }
        write_length(&mut out, frame, frame)?;
        // A vector that grows is there twice for a moment.
        memory.resize(2 * out.len()).map_err(|_| EncodeError::TooLarge)?;
    }
    memory.force_resize(out.len());
    Ok(out)
}

/// A statement with these columns and no rows.
pub fn format_empty_select(columns: &[(&str, Type)]) -> String {
    let items: Vec<_> =
        columns.iter().map(|(name, ty)| format!("NULL::{} AS {}", ty.sql_name(), quote::identifier(name))).collect();
    format!("SELECT {} LIMIT 0", items.join(", "))
}

/// The rows of one of cubegate's own statements. The upstream prints them, under the session's settings.
pub async fn build_admin_response(
    connection: &mut ProxyConnection,
    columns: &[(&str, Type)],
    values: Vec<Vec<Value>>,
    result_format: &ResultFormat,
) -> Result<RouteDecision, DisconnectReason> {
    let column = |(index, &(_, ty)): (usize, &(&str, Type))| {
        ResultColumn::new(ty, values.iter().map(|row| row[index].clone()).collect())
    };
    let table = ResultTable::new(columns.iter().enumerate().map(column).collect(), values.len());
    let field = |&(name, ty): &(&str, Type)| FieldDescription {
        name: name.into(),
        table_oid: 0,
        column_number: 0,
        type_oid: ty.oid(),
        type_size: ty.size(),
        type_modifier: -1,
    };
    let description = Arc::new(RowDescription(columns.iter().map(field).collect()));
    let sql = table.to_sql(columns.iter().map(|(name, _)| quote::identifier(name)));
    let payload = match result_format {
        ResultFormat::SubstituteSql => ResultPayload::SubstituteSql(sql.into()),
        ResultFormat::Rows(formats) if !formats.is_valid_for(columns.len()) => {
            let error =
                PgError::new(SqlState::PROTOCOL_VIOLATION, "bind message has the wrong number of result formats");
            return Ok(RouteDecision::Error(error.hint("Describe the statement to learn its columns.")));
        }
        ResultFormat::Rows(formats) => {
            match connection
                .run_internal_queries(
                    &[],
                    &[InternalQuery { result_formats: Some(formats.clone()), ..InternalQuery::from_sql(&sql) }],
                )
                .await
            {
                Ok(mut results) => {
                    let QueryResult { rows, row_count: count, .. } = results.pop().unwrap_or_default();
                    ResultPayload::Rows { frames: rows.freeze(), count }
                }
                Err(InternalQueryError::RolledBack(error)) => return Ok(RouteDecision::Error(error)),
                Err(InternalQueryError::SentToClient) => return Ok(RouteDecision::ErrorSent),
                Err(InternalQueryError::Disconnected(reason)) => return Err(reason),
            }
        }
    };
    Ok(RouteDecision::Respond(QueryResponse::new(description, payload)))
}
