//! `SHOW QUERIES`, `SHOW QUERY SHAPES` and `SHOW QUERY STATISTICS`, which read the query log.

use cubegate_engine::value::Type::{self, Float8, Int8, Text};
use cubegate_engine::value::Value;
use cubegate_metastore::{LoggedQuery, MinuteStatistics, QueryAndScans};

use super::show::{Row, to_optional_text, to_text_value, to_timestamp_value};
use crate::ddl::QueryLogTarget;
use crate::error::PgError;
use crate::query_log::QueryLog;

impl QueryLogTarget {
    #[rustfmt::skip]
    pub(super) fn result_columns(&self) -> &'static [(&'static str, Type)] {
        match self {
            QueryLogTarget::Queries { .. } => &[
                ("at", Text), ("role", Text), ("route", Text), ("cube", Text), ("cuboid", Text), ("miss", Text),
                ("reason", Text), ("hint", Text), ("queries", Int8), ("milliseconds", Float8), ("rows_read", Int8),
                ("statement", Text),
            ],
            QueryLogTarget::Shapes { .. } => &[
                ("statement", Text), ("route", Text), ("cube", Text), ("miss", Text), ("reason", Text), ("hint", Text),
                ("fix", Text), ("queries", Int8), ("total_ms", Float8), ("mean_ms", Float8), ("last_at", Text),
            ],
            QueryLogTarget::Statistics => &[
                ("minute", Text), ("hits", Int8), ("misses", Int8), ("hit_rate", Float8), ("hit_ms", Float8),
                ("miss_ms", Float8), ("saved_ms", Float8),
            ],
        }
    }

    pub(super) async fn read_rows(&self, query_log: &QueryLog) -> Result<Vec<Row>, PgError> {
        let (log, key) = (query_log.flush().await?, query_log.get_key()?);
        Ok(match *self {
            QueryLogTarget::Queries { ref cube, limit } => {
                log.list_queries(key, cube.as_deref(), limit.into()).await?.into_iter().map(build_query_row).collect()
            }
            QueryLogTarget::Shapes { limit } => {
                log.list_query_shapes(key, false, limit.into()).await?.into_iter().map(build_shape_row).collect()
            }
            QueryLogTarget::Statistics => {
                log.list_minute_statistics().await?.into_iter().map(build_minute_row).collect()
            }
        })
    }
}

fn to_route_value(query: &LoggedQuery) -> Value {
    to_text_value(if query.miss.is_none() { "cube" } else { "upstream" })
}

/// To three decimal places.
pub(super) fn to_rounded_value(number: f64) -> Value {
    Value::Float((number * 1e3).round() / 1e3)
}

pub(super) fn compute_hit_rate(hits: i64, misses: i64) -> Value {
    if hits + misses == 0 { Value::Null } else { to_rounded_value(hits as f64 / (hits + misses) as f64) }
}

fn build_query_row(QueryAndScans { query, cuboids, rows_read }: QueryAndScans) -> Row {
    vec![
        to_timestamp_value(query.seconds),
        to_text_value(&query.role_name),
        to_route_value(&query),
        to_optional_text(query.cube_name),
        to_optional_text(cuboids),
        to_optional_text(query.miss),
        to_optional_text(query.reason),
        to_optional_text(query.hint),
        Value::Int(query.queries),
        to_rounded_value(query.milliseconds),
        rows_read.map_or(Value::Null, Value::Int),
        to_text_value(query.statement),
    ]
}

fn build_shape_row(shape: LoggedQuery) -> Row {
    vec![
        to_text_value(&shape.statement),
        to_route_value(&shape),
        to_optional_text(shape.cube_name),
        to_optional_text(shape.miss),
        to_optional_text(shape.reason),
        to_optional_text(shape.hint),
        to_optional_text(shape.fix),
        Value::Int(shape.queries),
        to_rounded_value(shape.milliseconds),
        to_rounded_value(shape.milliseconds / shape.queries as f64),
        to_timestamp_value(shape.seconds),
    ]
}

fn build_minute_row(MinuteStatistics { seconds, hits, misses, hit_ms, miss_ms, saved_ms }: MinuteStatistics) -> Row {
    let [hit_ms, miss_ms] = [hit_ms, miss_ms].map(|mean| mean.map_or(Value::Null, to_rounded_value));
    vec![
        to_timestamp_value(seconds),
        Value::Int(hits),
        Value::Int(misses),
        compute_hit_rate(hits, misses),
        hit_ms,
        miss_ms,
        to_rounded_value(saved_ms),
    ]
}
