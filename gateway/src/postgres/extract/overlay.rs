//! Aggregates a cube's stale or expired ranges upstream, so that a query can merge them with the stored segments.

use std::ops::Bound;
use std::sync::Arc;

use cubegate_engine::build::{self, ChunkEncoder, Collator};
use cubegate_engine::cube::CubeVersion;
use cubegate_engine::lexer::quote;
use cubegate_engine::memory::MemoryPoolKind;
use cubegate_engine::model::condition::{Condition, ScanRequirements, ValueTest};
use cubegate_engine::model::manifest::{Field, SegmentId};
use cubegate_engine::model::partition::PartitionRange;
use cubegate_engine::model::{DimensionId, MeasureId, Model};
use cubegate_engine::storage::FetchTimeout;
use cubegate_engine::value::{Type, Value};
use tokio_postgres::Client;

use super::copy::{CopyReceiver, CopySender};
use super::groups::GroupingQuery;
use super::{facts, pipeline, select};
use crate::error::{PgError, SqlState};

/// With more groups than this, the warehouse may as well answer the query.
pub(super) const MAX_GROUPS: u64 = 2_000_000;

/// `version` without `replaced` and with the rows of `ranges`, which one statement reads. It answers only `needs`.
pub async fn build_overlay(
    client: &Client,
    version: &Arc<CubeVersion>,
    replaced: &[SegmentId],
    ranges: &[PartitionRange],
    requirements: &ScanRequirements,
) -> Result<Arc<CubeVersion>, PgError> {
    let model = version.model();
    let dimensions = sort_and_dedup(requirements.dimensions.iter().copied());
    let measures = sort_and_dedup([MeasureId::ROWS].into_iter().chain(requirements.measures.iter().copied()));
    let grouping = GroupingQuery::new(model, dimensions.iter().copied(), &measures, None);
    let (range_filter, facts) = (select::format_range_filter(model, ranges), select::format_from(model, []));
    let check = select::format_single_match_check(
        model,
        &facts,
        &select::format_left_joins(model, model.table_ids()),
        &range_filter,
    );
    let sql = format_statement(model, &grouping, format!("{range_filter} AND {check}"), &requirements.condition);
    let decoders = grouping.decoders;
    let read = async |sender: CopySender| match sender.copy_query(client, &sql, |_| {}).await? {
        MAX_GROUPS => Err(too_many_groups_error()),
        _ => Ok(()),
    };
    let kept = version.without_segments(replaced);
    let work = move |mut receiver: CopyReceiver, collator: &dyn Collator| {
        kept.preload_keys(&measures, FetchTimeout::for_query()).map_err(build::BuildError::from)?;
        let mut encoder = ChunkEncoder::from_version(&kept);
        let (mut chunks, mut memory) = (Vec::new(), encoder.memory().reserve(MemoryPoolKind::Query));
        while let Some(block) = receiver.receive_block()? {
            let chunk = facts::read_chunk(&decoders, &block.parse_rows()?, &mut encoder)?;
            memory.grow(chunk.estimate_sort_bytes()).map_err(|_| too_many_groups_error())?;
            encoder.reserve_value_memory()?;
            chunks.push(chunk);
        }
        Ok(build::build_overlay(encoder, chunks, &dimensions, collator)?)
    };
    pipeline::run_pipeline(client, model, read, work).await
}

pub(super) fn too_many_groups_error() -> PgError {
    PgError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "the changed rows form too many groups")
}

fn sort_and_dedup<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}

/// The groups of the fact rows that pass `range_filter` and `condition`, with only the joins that they need.
pub(super) fn format_statement(
    model: &Model,
    grouping: &GroupingQuery,
    range_filter: String,
    condition: &Condition,
) -> String {
    let mut filtered_dimensions = Vec::new();
    let filter =
        [range_filter, select::format_filter(model), format_predicate(model, condition, &mut filtered_dimensions)]
            .join(" AND ");
    let fields =
        grouping.decoders.iter().map(|&(field, _)| field).chain(filtered_dimensions.into_iter().map(Field::Dimension));
    let filtered = model.table_ids().filter(|&id| model.filter_depends_on(id));
    let tables =
        model.with_parents(fields.flat_map(|field| select::list_field_tables(model, field)).chain(filtered).collect());
    let sql = grouping.format_query(&format!("{} WHERE {filter}", select::format_from(model, tables)));
    format!("{sql} LIMIT {MAX_GROUPS}")
}

/// SQL for a condition. Adds the dimensions that it reads to `tested`.
fn format_predicate(model: &Model, condition: &Condition, filtered_dimensions: &mut Vec<DimensionId>) -> String {
    match condition {
        Condition::All(terms) => {
            format_conjunction(terms.iter().map(|term| format_predicate(model, term, filtered_dimensions)))
        }
        Condition::Any(terms) => {
            select::format_disjunction(terms.iter().map(|term| format_predicate(model, term, filtered_dimensions)))
        }
        Condition::Bucket(grain, test) => {
            format_predicate(model, &Condition::Test(grain.dimension, test.clone()), filtered_dimensions)
        }
        Condition::Test(dimension, test) => {
            filtered_dimensions.push(*dimension);
            format_test(&select::format_dimension(model, *dimension), model.dimension(*dimension).ty(), test)
        }
    }
}

fn format_conjunction(terms: impl Iterator<Item = String>) -> String {
    terms.reduce(|sql, term| sql + " AND " + &term).map_or("true".to_owned(), |sql| format!("({sql})"))
}

fn format_test(subject: &str, ty: Type, test: &ValueTest) -> String {
    let compare =
        |operator: &str, value| format!("{subject} OPERATOR(pg_catalog.{operator}) {}", format_constant(value, ty));
    let bound = |bound, operator: &str| match bound {
        Bound::Included(value) => Some(compare(&format!("{operator}="), value)),
        Bound::Excluded(value) => Some(compare(operator, value)),
        Bound::Unbounded => None,
    };
    match test {
        ValueTest::IsNull => format!("{subject} IS NULL"),
        ValueTest::Range(low, high) => {
            format_conjunction(bound(low.as_ref(), ">").into_iter().chain(bound(high.as_ref(), "<")))
        }
        ValueTest::OneOf(values) | ValueTest::NoneOf(values) if values.len() > MAX_LISTED_VALUES => "true".to_owned(),
        ValueTest::OneOf(values) => select::format_disjunction(values.iter().map(|value| compare("=", value))),
        ValueTest::NoneOf(values) => format_conjunction(values.iter().map(|value| compare("<>", value))),
    }
}

/// A longer list is left to the scan, which applies the whole filter anyway.
pub const MAX_LISTED_VALUES: usize = 64;

/// An operand, in a type that compares with a column of type `ty` as [`Value::compare`] does.
fn format_constant(value: &Value, ty: Type) -> String {
    let own = match value {
        Value::Text(text) if matches!(ty, Type::Enum(_)) => return quote::literal(text),
        Value::Int(_) => Type::Int8,
        Value::Numeric(_) => Type::Numeric,
        Value::Float(_) => Type::Float8,
        Value::Date(_) => Type::Date,
        Value::Timestamp(_) if ty != Type::Timestamptz => Type::Timestamp,
        _ => ty,
    };
    format!("{}::{}", quote::literal(&value.to_portable_text(own)), own.sql_name())
}
