//! The select list with which PostgreSQL aggregates fact rows into the states of measures.
//!
//! Each result row is the state of one group. Whatever PostgreSQL cannot return as a state becomes part of the group
//! key instead: the argument of a distinct count or a sketch, a measure's own key, the representation of a value that
//! has several, and the signs that determine whether a sum could overflow.

use cubegate_engine::model::manifest::Field;
use cubegate_engine::model::{DimensionId, Expression, Function, Measure, MeasureId, Model};
use cubegate_engine::sql::types::resolve_sum_type;
use cubegate_engine::value::Type;

use super::field_decoder::{self, FieldDecoder};
use super::select::{self, SelectColumns};
use crate::postgres::functions;

pub struct GroupingQuery {
    /// The keys come first.
    pub columns: SelectColumns,
    pub decoders: Vec<(Field, FieldDecoder)>,
    key_count: usize,
}

impl GroupingQuery {
    /// Also by `extra_keys`, which no field reads.
    pub fn new(
        model: &Model,
        dimensions: impl IntoIterator<Item = DimensionId>,
        measures: &[MeasureId],
        extra_keys: impl IntoIterator<Item = String>,
    ) -> GroupingQuery {
        let (mut columns, mut decoders) = (SelectColumns::default(), Vec::new());
        for id in dimensions {
            let column = columns.add(select::format_dimension(model, id));
            decoders.push((Field::Dimension(id), FieldDecoder::Value(column, model.dimension(id).ty())));
            model.dimension(id).expression().and_then(format_representation_key).map(|key| columns.add(key));
        }
        measures
            .iter()
            .flat_map(|&id| list_group_keys(model.measure(id)))
            .chain(extra_keys)
            .for_each(|key| _ = columns.add(key));
        let keys = columns.len();
        decoders.extend(
            measures.iter().map(|&id| (Field::Measure(id), add_state_columns(model.measure(id), &mut columns))),
        );
        GroupingQuery { columns, decoders, key_count: keys }
    }

    /// The groups of the rows of `source`, which follows `FROM`.
    pub fn format_query(&self, source: &str) -> String {
        self.format_select(&self.columns.to_sql(), source)
    }

    /// Only how many rows each group has, as `size`.
    pub fn format_sizes_query(&self, source: &str) -> String {
        let list = self.columns.iter().take(self.key_count).chain(["pg_catalog.count(*) AS \"cubegate size\""]);
        let groups = self.format_select(&list.collect::<Vec<_>>().join(", "), source);
        format!("SELECT \"cubegate size\" AS size FROM ({groups}) AS groups")
    }

    fn format_select(&self, list: &str, source: &str) -> String {
        let keys: Vec<_> = (1..=self.key_count).map(|position| position.to_string()).collect();
        let keys =
            if keys.is_empty() { "() HAVING pg_catalog.count(*) OPERATOR(pg_catalog.>) 0" } else { &keys.join(", ") };
        format!("SELECT {list} FROM {source} GROUP BY {keys}")
    }
}

/// A key that keeps equal values apart when they are spelled differently, for the types where they can be.
fn format_representation_key(expression: &Expression) -> Option<String> {
    let send = match expression.ty? {
        Type::Numeric => "numeric_send",
        Type::Float4 | Type::Float8 => "float8send",
        Type::Interval => "interval_send",
        Type::Bpchar => "bpcharsend",
        _ if expression.collation.as_ref().is_some_and(|collation| !collation.is_deterministic) => "textsend",
        _ => return None,
    };
    Some(format!("pg_catalog.{send}({})", select::format_expression(expression)))
}

fn list_group_keys(measure: &Measure) -> Vec<String> {
    let Some(argument) = &measure.argument else { return Vec::new() };
    let sql = select::format_expression(argument);
    let is_negative = |part: String| format!("({part}) OPERATOR(pg_catalog.<) '0'");
    let own = measure.key.iter().map(select::format_expression);
    match (measure.function.state_function(), argument.ty) {
        (Function::CountDistinct, _) => vec![field_decoder::format_distinct_value(measure)],
        (Function::ApproxDistinct, _) => vec![field_decoder::format_hash(argument)],
        (Function::Percentile, _) => vec![format_bucket(&sql)],
        // Large terms of opposite signs must not cancel out unseen.
        (Function::Sum | Function::SumLast | Function::TopN { .. }, Some(Type::Float4 | Type::Float8)) => {
            own.chain([format!("{sql} OPERATOR(pg_catalog.<) '-1e15'")]).collect()
        }
        (Function::Sum, Some(Type::Interval)) => vec![
            is_negative(format!("pg_catalog.date_trunc('month', {sql})")),
            is_negative(format!("pg_catalog.date_part('day', {sql})")),
            is_negative(format!("{sql} OPERATOR(pg_catalog.-) pg_catalog.date_trunc('day', {sql})")),
        ],
        _ => own.collect(),
    }
}

pub fn format_bucket(value: &str) -> String {
    functions::format_rounding(&format!("{value}::pg_catalog.float8"))
}

fn add_state_columns(measure: &Measure, columns: &mut SelectColumns) -> FieldDecoder {
    let sql = measure.argument.as_ref().map_or("*".to_owned(), select::format_expression);
    let ty = measure.argument.as_ref().and_then(|argument| argument.ty);
    let count = |columns: &mut SelectColumns, sql: &str| columns.add(format!("pg_catalog.count({sql})"));
    let (state, ty) = match (measure.function.state_function(), ty) {
        (Function::CountDistinct | Function::ApproxDistinct, _) => {
            return FieldDecoder::for_fact_rows(measure, columns);
        }
        (Function::Count, _) | (_, None) => return FieldDecoder::Count(count(columns, &sql)),
        (Function::Percentile, _) => {
            return FieldDecoder::HistogramBucket(columns.add(format_bucket(&sql)), Some(count(columns, "*")));
        }
        (Function::Variance, Some(Type::Float4 | Type::Float8)) => {
            let moments = [format!("count({sql})"), format!("avg({sql})"), format!("regr_sxx({sql}, {sql})")];
            return FieldDecoder::Moments(moments.map(|call| columns.add(format!("pg_catalog.{call}"))));
        }
        (Function::Variance, _) => (format!("pg_catalog.sum(pg_catalog.numeric_mul({sql}, {sql}))"), Type::Numeric),
        (Function::Min, Some(Type::Bool)) => (format!("pg_catalog.bool_and({sql})"), Type::Bool),
        (Function::Max, Some(Type::Bool)) => (format!("pg_catalog.bool_or({sql})"), Type::Bool),
        (function @ (Function::Min | Function::Max), Some(ty)) => {
            (format!("pg_catalog.{}", function.format_call(&sql)), ty)
        }
        (_, Some(Type::Float4)) => (format!("pg_catalog.sum({sql}::pg_catalog.float8)"), Type::Float8),
        (_, Some(ty)) => (format!("pg_catalog.sum({sql})"), resolve_sum_type(ty).unwrap_or(ty)),
    };
    FieldDecoder::for_value_column(measure, columns.add(state), ty, |key| columns.add(key))
}
