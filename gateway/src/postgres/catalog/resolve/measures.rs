//! Checks that each measure can be computed for the types of its expressions.

use std::collections::HashSet;

use cubegate_engine::model::{Expression, Function, Measure};
use cubegate_engine::value::Type;
use tokio_postgres::Client;

use super::unsupported_type_error;
use crate::ddl::definition::MeasureText;
use crate::ddl::names;
use crate::error::{PgError, SqlState};

/// Each measure once. `intersect_count` serves as the distinct count of its id.
pub fn dedup_measures(measures: &[MeasureText]) -> Vec<&MeasureText> {
    let identity = |measure: &'_ MeasureText, function| {
        let key = measure.key.as_deref().filter(|_| function != Function::Intersect);
        (function, [&measure.argument, key.unwrap_or_default()].map(|sql| names::normalize_tokens(sql).join("\0")))
    };
    let all: HashSet<_> = measures.iter().map(|measure| identity(measure, measure.function)).collect();
    let mut seen = HashSet::new();
    let is_needed = |measure: &&MeasureText| {
        let is_redundant =
            measure.function == Function::CountDistinct && all.contains(&identity(measure, Function::Intersect));
        !is_redundant && seen.insert(identity(measure, measure.function))
    };
    measures.iter().filter(is_needed).collect()
}

/// `count(*)`, then the measures of `texts`, whose expressions are in `resolved` in their order.
pub async fn resolve_measures(
    client: &Client,
    texts: &[&MeasureText],
    resolved: &[Expression],
    dimensions: &[Expression],
) -> Result<Vec<Measure>, PgError> {
    let (mut resolved, mut measures) = (resolved.iter().cloned(), vec![Measure::ROWS]);
    for text in texts {
        let measure = Measure {
            function: text.function,
            argument: resolved.next(),
            key: text.key.as_ref().and_then(|_| resolved.next()),
            fields: resolved.by_ref().take(text.fields.len()).collect(),
        };
        check_argument(&measure)?;
        check_key(&measure, dimensions)?;
        if measure.function.state_function() == Function::CountDistinct {
            check_comparable(client, &measure).await?;
        }
        measures.push(measure);
    }
    Ok(measures)
}

fn unsupported_measure_error(measure: &Measure, expression: &Expression, hint: &str) -> PgError {
    unsupported_type_error(&format!("measure {measure}"), expression).hint(hint)
}

fn check_argument(measure: &Measure) -> Result<(), PgError> {
    let Some(argument) = &measure.argument else { return Ok(()) };
    let is = |test: fn(Type) -> bool| argument.ty.is_some_and(test);
    let (is_supported, hint) = match measure.function {
        Function::Count | Function::CountDistinct | Function::Intersect => return Ok(()),
        Function::Sum => (is(|ty| ty.is_number() || ty == Type::Interval), "sum and avg take numbers and intervals."),
        Function::Min | Function::Max => (
            is(|ty| !matches!(ty, Type::Bool | Type::Uuid)),
            "min and max take numbers, strings, enums, dates, times and intervals.",
        ),
        Function::ApproxDistinct => (argument.is_hashable, "PostgreSQL cannot hash this type. Cast it to text."),
        Function::Variance | Function::Percentile | Function::SumLast | Function::TopN { .. } => {
            (is(Type::is_number), "This aggregate takes numbers.")
        }
    };
    if is_supported { Ok(()) } else { Err(unsupported_measure_error(measure, argument, hint)) }
}

fn check_key(measure: &Measure, dimensions: &[Expression]) -> Result<(), PgError> {
    let Some(key) = &measure.key else { return Ok(()) };
    let is_time =
        |ty: Type| ty.is_integer() || matches!(ty, Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz);
    let has_unique_representation = |ty| match ty {
        Type::Float4 | Type::Float8 | Type::Interval => false,
        Type::Numeric | Type::Bpchar => key.type_sql.ends_with(')'),
        _ => true,
    };
    let is_in_dimension = |column| dimensions.iter().any(|dimension| dimension.columns.contains(column));
    match measure.function {
        Function::SumLast if !key.ty.is_some_and(is_time) => {
            Err(unsupported_measure_error(measure, key, "The time of sum_last is a date, time, timestamp or integer."))
        }
        Function::TopN { .. } if !key.ty.is_some_and(has_unique_representation) || key.is_nondeterministic() => {
            Err(unsupported_measure_error(
                measure,
                key,
                "Equal keys of top_n must print alike, as those of integers, uuids, dates and ordinary text do.",
            ))
        }
        Function::Intersect if !key.columns.iter().all(is_in_dimension) => {
            Err(PgError::new(SqlState::INVALID_OBJECT_DEFINITION, format!("the key of {measure} is not a dimension"))
                .hint(format!("Add {} to the DIMENSIONS.", key.sql)))
        }
        _ => Ok(()),
    }
}

/// The warehouse must be able to read each value back from its text, and to sort it.
async fn check_comparable(client: &Client, measure: &Measure) -> Result<(), PgError> {
    for part in measure.compared_expressions().iter().filter(|part| part.ty.is_none()) {
        if ["pg_catalog.record", "pg_catalog._record"].contains(&part.type_sql.as_str()) {
            return Err(unsupported_measure_error(
                measure,
                part,
                "Only count(DISTINCT (a, b)) takes a row, and not one within another.",
            ));
        }
        match client.batch_execute(&format!("SELECT NULL::{} ORDER BY 1", part.type_sql)).await {
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_FUNCTION) => {
                return Err(unsupported_measure_error(
                    measure,
                    part,
                    "PostgreSQL cannot sort this type. Cast it to jsonb or text.",
                ));
            }
            outcome => outcome?,
        }
    }
    Ok(())
}
