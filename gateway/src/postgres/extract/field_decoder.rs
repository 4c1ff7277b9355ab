//! The columns that a build selects for each measure, and their decoding into aggregate states.

use cubegate_engine::build::{ChunkEncoder, FieldData, Histogram, Moments, SumLastState, TopNState, square};
use cubegate_engine::model::manifest::Field;
use cubegate_engine::model::{Expression, Function, Measure};
use cubegate_engine::value::{Type, Value};

use super::copy::{self, CopyRows};
use super::select::{self, SelectColumns};
use crate::error::PgError;
use crate::postgres::functions;

/// Where a field's cells come from. The numbers are positions in a select list.
#[derive(Clone, Copy)]
pub enum FieldDecoder {
    /// Each row counts once.
    RowCount,
    /// A row counts if the column is not NULL.
    NonNullCount(usize),
    Count(usize),
    Value(usize, Type),
    /// A value of a distinct count, in the form that its interner takes.
    DistinctValue(usize),
    Square(usize, Type),
    /// One float of a variance.
    VarianceSample(usize, Type),
    /// The count, mean and squared deviations of some floats.
    Moments([usize; 3]),
    /// A `float8`, and how often it occurs if that is not once.
    HistogramBucket(usize, Option<usize>),
    /// A value and its time.
    SumLast(usize, Type, usize),
    /// A value and its key.
    TopN(usize, Type, usize),
}

impl FieldDecoder {
    /// For single fact rows. A count uses a column that is selected already, if there is one.
    pub fn for_fact_rows(measure: &Measure, columns: &mut SelectColumns) -> FieldDecoder {
        let Some(argument) = &measure.argument else { return FieldDecoder::RowCount };
        let sql = select::format_expression(argument);
        match (measure.function.state_function(), argument.ty) {
            (Function::CountDistinct, _) => FieldDecoder::DistinctValue(columns.add(format_distinct_value(measure))),
            (Function::ApproxDistinct, _) => FieldDecoder::Value(columns.add(format_hash(argument)), Type::Int8),
            (Function::Count, _) | (_, None) => match columns.position(&sql) {
                Some(column) => FieldDecoder::NonNullCount(column),
                None => FieldDecoder::Count(columns.add(format!("pg_catalog.num_nonnulls({sql})"))),
            },
            (Function::Percentile, _) => {
                FieldDecoder::HistogramBucket(columns.add(format!("{sql}::pg_catalog.float8")), None)
            }
            (Function::Variance, Some(ty)) if ty.is_float() => FieldDecoder::VarianceSample(columns.add(sql), ty),
            (Function::Variance, Some(ty)) => FieldDecoder::Square(columns.add(sql), ty),
            (_, Some(ty)) => FieldDecoder::for_value_column(measure, columns.add(sql), ty, |key| columns.add(key)),
        }
    }

    /// A column of values, with the measure's key beside it if it has one. `add` selects that.
    pub fn for_value_column(
        measure: &Measure,
        column: usize,
        ty: Type,
        add: impl FnOnce(String) -> usize,
    ) -> FieldDecoder {
        match (measure.function, measure.key.as_ref().map(select::format_expression).map(add)) {
            (Function::SumLast, Some(time)) => FieldDecoder::SumLast(column, ty, time),
            (_, Some(key)) => FieldDecoder::TopN(column, ty, key),
            (_, None) => FieldDecoder::Value(column, ty),
        }
    }

    pub fn decode_cells(self, field: Field, rows: &CopyRows, encoder: &mut ChunkEncoder) -> Result<FieldData, PgError> {
        let values = |column, ty| try_map(rows.column(column), |cell| copy::decode_value(ty, cell));
        let counts = |column| {
            try_map(rows.column(column), |cell| {
                cell.and_then(copy::decode_integer).ok_or_else(copy::malformed_rows_error)
            })
        };
        Ok(match self {
            FieldDecoder::RowCount => FieldData::Counts(vec![1; rows.len()]),
            FieldDecoder::NonNullCount(column) => {
                FieldData::Counts(rows.column(column).map(|cell| cell.is_some().into()).collect())
            }
            FieldDecoder::Count(column) => FieldData::Counts(counts(column)?),
            FieldDecoder::Value(column, _) | FieldDecoder::DistinctValue(column)
                if let Some(interner) = encoder.get_or_create_interner(field)? =>
            {
                FieldData::Ids(try_map(rows.column(column), |cell| interner.intern(cell))?)
            }
            FieldDecoder::DistinctValue(_) => unreachable!("every distinct count has an interner"),
            FieldDecoder::Value(column, ty) if ty.is_integer() => {
                FieldData::Integers(try_map(rows.column(column), |cell| {
                    cell.map(|bytes| copy::decode_integer(bytes).ok_or_else(copy::malformed_rows_error)).transpose()
                })?)
            }
            FieldDecoder::Value(column, ty) => FieldData::Values(values(column, ty)?),
            FieldDecoder::Square(column, ty) => FieldData::Values(values(column, ty)?.iter().map(square).collect()),
            FieldDecoder::VarianceSample(column, ty) => FieldData::States(Moments::build_column(
                values(column, ty)?.iter().map(|value| Moments::from_value(value, 1)),
            )),
            FieldDecoder::Moments([count, mean, deviations]) => {
                let floats = values(mean, Type::Float8)?.into_iter().zip(values(deviations, Type::Float8)?);
                FieldData::States(Moments::build_column(counts(count)?.into_iter().zip(floats).map(to_moments)))
            }
            FieldDecoder::HistogramBucket(column, count) => {
                let counts = count.map_or_else(|| Ok(vec![1; rows.len()]), counts)?;
                FieldData::States(Histogram::build_column(values(column, Type::Float8)?.into_iter().zip(counts)))
            }
            FieldDecoder::SumLast(column, ty, time) => {
                let times = rows.column(time).map(|cell| cell.and_then(copy::decode_integer));
                FieldData::States(SumLastState::build_column(times.zip(values(column, ty)?)))
            }
            FieldDecoder::TopN(column, ty, key) => {
                FieldData::States(TopNState::build_column(rows.column(key).zip(values(column, ty)?)))
            }
        })
    }
}

fn to_moments((count, floats): (i64, (Value, Value))) -> Moments {
    match floats {
        (Value::Float(mean), Value::Float(deviations)) => {
            Moments { count: count as f64, mean, squared_deviations: deviations }
        }
        _ => Moments::default(),
    }
}

/// What a distinct count reads of a row: the value itself, or else its hash, a space, and an array of its parts' texts.
pub fn format_distinct_value(measure: &Measure) -> String {
    let argument = measure.argument.as_ref().map(select::format_expression).unwrap_or_default();
    if measure.comparable_types().is_some() {
        return argument;
    }
    let parts = || measure.compared_expressions().iter();
    let hashed: Vec<_> = parts().filter(|part| part.is_hashable).map(select::format_expression).collect();
    // Unlike a cast, which someone may have defined, `format` uses the type's own output function.
    let text = |part: String| format_unless_null(&part, &format!("pg_catalog.format('%s', {part})"));
    let texts: Vec<_> = parts().map(select::format_expression).map(text).collect();
    let text_form = format!(
        "pg_catalog.concat(pg_catalog.hash_record_extended(ROW({}), 0), ' ', ARRAY[{}]) COLLATE pg_catalog.\"C\"",
        hashed.join(", "),
        texts.join(", ")
    );
    format_unless_null(&argument, &text_form)
}

/// What sorts the array of texts `spelling`, which [`format_distinct_value`] gave, as the values that it was made from.
pub fn format_distinct_order(measure: &Measure, text_form: &str) -> String {
    let key = |(part, position): (&Expression, usize)| {
        let collation = part.collation.as_ref().map(|collation| format!(" COLLATE {}", collation.sql));
        format!("({text_form}::pg_catalog.text[])[{position}]::{}{}", part.type_sql, collation.unwrap_or_default())
    };
    measure.compared_expressions().iter().zip(1..).map(key).collect::<Vec<_>>().join(", ")
}

/// What `approx_count_distinct` reads of a row.
pub fn format_hash(argument: &Expression) -> String {
    let value = select::format_expression(argument);
    format_unless_null(&value, &functions::format_hash(&value))
}

/// `IS NULL` would look into a row value, which aggregates do not.
fn format_unless_null(value: &str, result: &str) -> String {
    format!("CASE WHEN pg_catalog.num_nonnulls({value}) OPERATOR(pg_catalog.=) 1 THEN {result} END")
}

/// Collects into a vector that is allocated once.
fn try_map<T, U, E>(
    items: impl ExactSizeIterator<Item = T>,
    mut convert: impl FnMut(T) -> Result<U, E>,
) -> Result<Vec<U>, E> {
    let mut converted = Vec::with_capacity(items.len());
    for item in items {
        converted.push(convert(item)?);
    }
    Ok(converted)
}
