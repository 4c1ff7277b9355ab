//! Fact rows from a detail index.

use super::table::ResultTable;
use crate::miss::Miss;
use crate::value::Value;

/// The warehouse streams a larger result better than we can hold it, and can stop early under a LIMIT.
pub const MAX_DETAIL_ROWS: usize = 50_000;
pub const TOO_MANY_DETAIL_ROWS: Miss = Miss::Declined("it reads too many single rows for a detail index");

/// Each group as many times as its column `count` says.
pub fn expand_groups(mut table: ResultTable, count_column: usize) -> Result<ResultTable, Miss> {
    // A group may show either of two equal values, and a row only its own.
    if let Some(dimension) = table.columns.iter().find_map(|column| column.variant_dimension.clone()) {
        return Err(Miss::Variants(dimension));
    }
    let repeat_count = |row| {
        if let Value::Int(repeat_count) = table.columns[count_column].value(row) { *repeat_count as usize } else { 0 }
    };
    table.row_indexes = table
        .row_indexes
        .iter()
        .flat_map(|&row| std::iter::repeat_n(row, repeat_count(row)))
        .take(MAX_DETAIL_ROWS + 1)
        .collect();
    if table.row_indexes.len() > MAX_DETAIL_ROWS { Err(TOO_MANY_DETAIL_ROWS) } else { Ok(table) }
}
