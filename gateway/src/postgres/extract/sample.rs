//! Samples fact rows to estimate a cube's size before it is built.

use cubegate_engine::advisor::{CubeEstimate, SAMPLE_ROWS};
use cubegate_engine::model::{Model, TableId};
use foldhash::HashMap;
use tokio_postgres::Client;

use super::ranges::INITIAL_SEGMENT_COUNT;
use super::select;
use crate::error::PgError;

/// Rows are drawn singly, because neighbours in a page are alike. Of a larger table only so many rows' pages are read.
const MAX_ROWS_READ: f64 = 10e6;
/// The planner's guess at the rows can be far too low.
const MAX_SAMPLE_ROWS: usize = 20 * SAMPLE_ROWS as usize;

/// With the number of fact rows. `has_pages` is false for a view or a foreign table.
pub async fn estimate_cube(client: &Client, model: &Model, has_pages: bool) -> Result<(CubeEstimate, f64), PgError> {
    let fact = select::format_table(model.table(TableId::FACT));
    let estimated_row_count = select::estimate_row_count(client, &fact).await?.max(1) as f64;
    let page_fraction = if has_pages { (MAX_ROWS_READ / estimated_row_count).min(1.0) } else { 1.0 };
    let sample_fraction = (SAMPLE_ROWS / estimated_row_count).min(page_fraction);
    let sampling =
        if page_fraction < 1.0 { format!(" TABLESAMPLE SYSTEM ({})", 100.0 * page_fraction) } else { String::new() };
    let segment = model.partition.as_ref().map_or("1".to_owned(), |partition| {
        let column = select::format_column(model.table(TableId::FACT), &partition.column);
        format!("1 + floor(percent_rank() OVER (ORDER BY {column}) * {})::int4", INITIAL_SEGMENT_COUNT - 1)
    });
    let values = model.declared_ids().map(|id| format!(", {}::text", select::format_dimension(model, id)));
    let sql = format!(
        "SELECT {segment}{} FROM (SELECT * FROM {fact}{sampling} WHERE random() < {} LIMIT {MAX_SAMPLE_ROWS}) AS {}{} WHERE {}",
        values.collect::<String>(),
        sample_fraction / page_fraction,
        cubegate_engine::lexer::quote::identifier(&model.table(TableId::FACT).alias),
        select::format_left_joins(model, model.table_ids()),
        select::format_filter(model),
    );
    let rows = client.query_typed(&sql, &[]).await?;
    let codes = |column: usize| {
        let mut numbers = HashMap::default();
        let number = |text: Option<&str>| {
            let next = numbers.len() as u32 + 1;
            *numbers.entry(text.map(str::to_owned)).or_insert(next)
        };
        rows.iter().map(|row| row.get(column)).map(number).collect()
    };
    let segments: Vec<u32> = rows.iter().map(|row| row.get::<_, i32>(0) as u32).collect();
    let fact_rows = rows.len() as f64 / sample_fraction;
    Ok((
        CubeEstimate::new(model, &segments, (1..=model.declared_ids().count()).map(codes).collect(), fact_rows),
        fact_rows,
    ))
}
