//! The Spark SQL statement, and the columns that PostgreSQL selects from the fact rows as its input.
//!
//! A number is passed to Spark as a *unit*, which is part of the group key, times a *factor*, which Spark represents
//! exactly. `12.50` is 1250 units of `0.01`, so a sum keeps its scale. A value that fits no factor, such as `NaN`,
//! `1e300` or an interval, is its own unit with a factor of 1. The gateway multiplies unit and factor when it reads the
//! output.

use cubegate_engine::model::{Expression, Function, Measure};
use cubegate_engine::value::Type;

use super::output::ScaledColumn;
use crate::postgres::extract::field_decoder::{self, FieldDecoder};
use crate::postgres::extract::groups::format_bucket;
use crate::postgres::extract::select::{self, SelectColumns};

pub const FACT_TABLE_ALIAS: &str = "facts";
/// Spark's sums have 38 digits, which leaves room for a million million terms.
const FACTOR_DIGITS: u32 = 26;

#[derive(Default)]
pub struct SparkStatement {
    /// In the warehouse's SQL. The rest is in Spark's.
    pub fact_columns: SelectColumns,
    pub scaled_columns: Vec<ScaledColumn>,
    output: SelectColumns,
    keys: SelectColumns,
    joins: String,
    hints: String,
}

/// A number as Spark has it.
struct FactoredNumber {
    /// In Spark's SQL.
    factor: String,
    /// A column of the output. Where it is NULL, the unit is one.
    unit: Option<usize>,
    /// Of the product.
    ty: Type,
}

impl SparkStatement {
    pub fn to_sql(&self) -> String {
        let SparkStatement { output, keys, joins, hints, .. } = self;
        format!(
            "SELECT {hints}{} FROM {FACT_TABLE_ALIAS}{joins} GROUP BY {}",
            format_numbered_list(output),
            keys.to_sql()
        )
    }

    pub fn add_join(&mut self, table: &str, equalities: &[String], is_small: bool) {
        self.joins += &format!(" LEFT JOIN {table} ON {}", equalities.join(" AND "));
        if is_small {
            self.hints += &format!("/*+ BROADCAST({table}) */ ");
        }
    }

    /// Spark's name for something that the warehouse computes of each fact row.
    pub fn add_fact_column(&mut self, sql: String) -> String {
        format!("{FACT_TABLE_ALIAS}.c{}", self.fact_columns.add(sql))
    }

    /// Groups by an expression of Spark's, and gives its column in the output.
    pub fn add_group_key(&mut self, key: String) -> usize {
        self.keys.add(key.clone());
        self.output.add(key)
    }

    /// The same for an expression of the warehouse's.
    pub fn add_fact_key(&mut self, sql: String) -> usize {
        let column = self.add_fact_column(format_as_bytes(&sql));
        self.add_group_key(column)
    }

    pub fn add_aggregate(&mut self, function: &str, sql: String) -> usize {
        let column = self.add_fact_column(sql);
        self.output.add(format!("{function}({column})"))
    }

    pub fn add_measure(&mut self, measure: &Measure) -> FieldDecoder {
        let rows = self.output.add("count(*)".to_owned());
        let Some(argument) = &measure.argument else { return FieldDecoder::Count(rows) };
        let sql = select::format_expression(argument);
        let (column, ty) = match (measure.function.state_function(), argument.ty) {
            (Function::CountDistinct, _) => {
                return FieldDecoder::DistinctValue(self.add_fact_key(field_decoder::format_distinct_value(measure)));
            }
            (Function::ApproxDistinct, _) => (self.add_fact_key(field_decoder::format_hash(argument)), Type::Int8),
            (Function::Count, _) | (_, None) => {
                return FieldDecoder::Count(self.add_aggregate("sum", format!("pg_catalog.num_nonnulls({sql})")));
            }
            (Function::Percentile, _) => {
                return FieldDecoder::HistogramBucket(self.add_fact_key(format_bucket(&sql)), Some(rows));
            }
            (Function::Variance, Some(ty)) if ty.is_float() => return self.add_moments(&sql),
            (Function::Variance, _) => {
                self.add_numeric_aggregate("sum", &format!("pg_catalog.numeric_mul({sql}, {sql})"), Type::Numeric)
            }
            (function @ (Function::Min | Function::Max), Some(ty)) => self.add_min_max(function.name(), argument, ty),
            (_, Some(ty)) => self.add_numeric_aggregate("sum", &sql, ty),
        };
        FieldDecoder::for_value_column(measure, column, ty, |key| self.add_fact_key(key))
    }

    fn add_min_max(&mut self, function: &str, argument: &Expression, ty: Type) -> (usize, Type) {
        let sql = select::format_expression(argument);
        let is_bytewise = argument.collation.as_ref().is_some_and(|collation| collation.is_bytewise);
        match ty {
            _ if ty.is_integer() => (self.add_aggregate(function, format_as_integer(&sql, ty)), Type::Int8),
            _ if ty.is_number() => self.add_numeric_aggregate(function, &sql, ty),
            Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz => {
                (self.add_aggregate(function, format_as_integer(&sql, ty)), ty)
            }
            Type::Text | Type::Varchar if is_bytewise => (self.add_aggregate(function, format_as_bytes(&sql)), ty),
            _ => (self.add_fact_key(sql), ty),
        }
    }

    fn add_numeric_aggregate(&mut self, function: &str, sql: &str, ty: Type) -> (usize, Type) {
        let term = self.factor_number(sql, ty);
        (self.add_scaled_column(format!("{function}({})", term.factor), &term), term.ty)
    }

    fn add_moments(&mut self, sql: &str) -> FieldDecoder {
        let term = self.factor_number(sql, Type::Float8);
        let x = &term.factor;
        // The mean of equal values must be that value to the last bit, which `avg` does not promise.
        let mean = self.add_scaled_column(format!("IF(min({x}) = max({x}), min({x}), avg({x}))"), &term);
        FieldDecoder::Moments([
            self.output.add(format!("count({x})")),
            mean,
            self.output.add(format!("regr_sxx({x}, {x})")),
        ])
    }

    fn add_scaled_column(&mut self, factor: String, term: &FactoredNumber) -> usize {
        let column = self.output.add(factor);
        self.scaled_columns.extend(term.unit.map(|unit| ScaledColumn { column, unit_column: unit, ty: term.ty }));
        column
    }

    fn factor_number(&mut self, sql: &str, ty: Type) -> FactoredNumber {
        let one = format!("CASE WHEN {sql} IS NOT NULL THEN 1 END");
        let decimal = |factor: &str| format!("{factor}::pg_catalog.numeric({FACTOR_DIGITS}, 0)");
        let (unit, factor, ty) = match ty {
            Type::Int2 | Type::Int4 => (None, format_as_integer(sql, ty), Type::Int8),
            Type::Int8 => (None, decimal(sql), Type::Numeric),
            Type::Numeric => {
                let (scale, text) = (format!("pg_catalog.scale({sql})"), format!("{sql}::pg_catalog.text"));
                let fits =
                    format!("{scale} IS NOT NULL AND pg_catalog.int4le(pg_catalog.length({text}), {FACTOR_DIGITS})");
                let unit = format!("pg_catalog.concat('1e-', {scale})::pg_catalog.numeric");
                let digits = format!("pg_catalog.replace({text}, '.', '')::pg_catalog.numeric");
                (Some(format_case(&fits, &unit, sql)), decimal(&format_case(&fits, &digits, &one)), ty)
            }
            Type::Float4 | Type::Float8 => {
                // Large terms of opposite signs must not cancel out unseen, and Spark drops the sign of a zero.
                let float = format!("{sql}::pg_catalog.float8");
                let fits = format!(
                    "pg_catalog.float8lt(pg_catalog.float8abs({float}), 1e15) \
                     AND pg_catalog.byteane(pg_catalog.float8send({float}), pg_catalog.float8send('-0'))"
                );
                (Some(format_case(&fits, "NULL", &float)), format_case(&fits, &float, &one), Type::Float8)
            }
            _ => (Some(sql.to_owned()), one, ty),
        };
        FactoredNumber { factor: self.add_fact_column(factor), unit: unit.map(|unit| self.add_fact_key(unit)), ty }
    }
}

fn format_case(condition: &str, then: &str, otherwise: &str) -> String {
    format!("CASE WHEN {condition} THEN {then} ELSE {otherwise} END")
}

/// A select list whose columns are named `c0`, `c1` and so on.
pub fn format_numbered_list(columns: &SelectColumns) -> String {
    let items: Vec<_> = columns.iter().enumerate().map(|(index, sql)| format!("{sql} AS c{index}")).collect();
    if items.is_empty() { columns.to_sql() } else { items.join(", ") }
}

/// A value of any type as the bytes that a binary COPY would send. They are cut from those of a row of one field, which
/// has twelve before them that end in their length, or in -1 for NULL.
pub fn format_as_bytes(sql: &str) -> String {
    let field = format!("pg_catalog.substr(pg_catalog.record_send(ROW({sql})), 9)");
    format!("pg_catalog.substr(NULLIF({field}, pg_catalog.int4send(-1)), 5)")
}

/// An integer, a date or a time as the integer that it is stored as.
pub fn format_as_integer(sql: &str, ty: Type) -> String {
    if ty.is_integer() {
        return format!("{sql}::pg_catalog.int8");
    }
    let digits = format!("pg_catalog.textcat('x', pg_catalog.encode({}, 'hex'))", format_as_bytes(sql));
    format!("{digits}::pg_catalog.bit({})::pg_catalog.int{}", 8 * ty.size(), ty.size())
}
