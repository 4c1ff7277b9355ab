//! `expression GRAIN 'width'`, which is short for a dimension that calls `date_bin`.

use cubegate_engine::lexer::MAX_NAME_BYTES;
use cubegate_engine::model::grain::{GrainSeconds, SECONDS_PER_DAY};

use super::definition::DimensionText;
use super::names::{is_same_expression, normalize_tokens};
use crate::error::{PgError, SqlState};

/// The expression of a grain of `subject_sql`. `width_text` is as the user wrote it.
pub fn format_grain_sql(subject_sql: &str, width_text: &str) -> Result<String, PgError> {
    let width = GrainSeconds::parse(width_text).filter(|width| SECONDS_PER_DAY % width.0 == 0).ok_or_else(|| {
        PgError::new(SqlState::INVALID_PARAMETER_VALUE, format!("grain \"{width_text}\" does not divide a day"))
            .hint("Use whole seconds, minutes or hours, such as '15 min' or '1 hour', or '1 day'. A grain serves all coarser units.")
    })?;
    Ok(width.format_call(subject_sql))
}

/// The name of a grain without `AS`: that of its column, and with `has_suffix` also its width.
pub fn format_grain_name(sql: &str, has_suffix: bool) -> Option<String> {
    let (subject_sql, width) = GrainSeconds::parse_call(sql)?;
    let name = match &normalize_tokens(subject_sql)[..] {
        [column] => column.to_string(),
        [_, dot, column] if dot == "." => column.to_string(),
        _ => subject_sql.to_owned(),
    };
    let suffix = if has_suffix { format!(" {width}").replace(' ', "_") } else { String::new() };
    Some(format!("{}{suffix}", &name[..name.floor_char_boundary(MAX_NAME_BYTES - suffix.len())]))
}

/// Adds a grain of a day for each finer grain from `first_new_index` on whose subject has none, so that cuboids
/// can be made of it.
pub fn add_day_grains(dimensions: &mut Vec<DimensionText>, first_new_index: usize) {
    for index in first_new_index..dimensions.len() {
        let Some((subject_sql, _)) = GrainSeconds::parse_call(&dimensions[index].sql) else { continue };
        let sql = GrainSeconds(SECONDS_PER_DAY).format_call(subject_sql);
        let name = format_grain_name(&sql, true);
        if !dimensions.iter().any(|own| is_same_expression(&own.sql, &sql) || own.name == name) {
            dimensions.push(DimensionText { sql, name });
        }
    }
}
