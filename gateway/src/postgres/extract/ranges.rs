//! Chooses the ranges of a new cube's segments, and assigns each fact row to its segment.

use cubegate_engine::lexer::quote;
use cubegate_engine::model::partition::{PartitionRange, position_to_value};
use cubegate_engine::model::{Model, TableId};
use tokio_postgres::Client;
use tokio_postgres::types::{FromSql, Type as WireType};

use super::copy::{self, CopyRows};
use super::select;
use crate::error::PgError;

pub const INITIAL_SEGMENT_COUNT: u32 = 32;
/// The boundaries come from about this many rows.
const SAMPLE_ROWS: f64 = 200_000.0;

#[derive(Clone)]
pub struct SegmentPartitioner {
    ranges: Vec<PartitionRange>,
    /// Whether the ranges are a new cube's, of which the last is open above.
    is_new: bool,
    max_position: Option<i64>,
}

impl SegmentPartitioner {
    pub fn from_ranges(ranges: &[PartitionRange]) -> SegmentPartitioner {
        SegmentPartitioner { ranges: ranges.to_vec(), is_new: false, max_position: None }
    }

    /// Ranges of about equal rows that hold every value, after one for NULL.
    pub async fn for_table(client: &Client, model: &Model) -> Result<SegmentPartitioner, PgError> {
        let Some(partition) = &model.partition else {
            return Ok(SegmentPartitioner::from_ranges(&[PartitionRange::ALL]));
        };
        let mut starts = read_quantiles(client, model, &partition.column).await?;
        starts.dedup();
        // The first range begins at the least value that the sample saw, so it may as well be open below.
        let starts: Vec<i64> = [i64::MIN].into_iter().chain(starts.into_iter().skip(1)).collect();
        let ends = starts.iter().skip(1).map(|next| next - 1).chain([i64::MAX]);
        let ranges = starts.iter().zip(ends).map(|(&low, high)| PartitionRange::between(low, high));
        Ok(SegmentPartitioner {
            ranges: [PartitionRange::NULLS].into_iter().chain(ranges).collect(),
            is_new: true,
            max_position: None,
        })
    }

    pub fn ranges(&self) -> &[PartitionRange] {
        &self.ranges
    }

    /// SQL for a number that differs between the fact rows of different ranges.
    pub fn format_segment_key(&self, model: &Model) -> Option<String> {
        let partition = model.partition.as_ref()?;
        let (column, ty) = (select::format_column(model.table(TableId::FACT), &partition.column), partition.ty);
        let mut starts: Vec<_> =
            self.ranges.iter().filter_map(|range| Some(*range.clamp_to_type(ty)?.start())).collect();
        starts.sort_unstable();
        let starts: Vec<_> =
            starts.iter().map(|&start| quote::literal(&position_to_value(start, ty).to_portable_text(ty))).collect();
        Some(format!("pg_catalog.width_bucket({column}::{0}, ARRAY[{1}]::{0}[])", ty.sql_name(), starts.join(", ")))
    }

    /// Divides rows by the value in their `partition` column. Each list comes with the position of its range.
    pub fn partition_rows<'a>(
        &mut self,
        rows: CopyRows<'a>,
        partition: Option<usize>,
    ) -> Result<Vec<(usize, CopyRows<'a>)>, PgError> {
        let Some(column) = partition else { return Ok(vec![(0, rows)]) };
        let (mut segments, mut segment) = (Vec::with_capacity(rows.len()), 0);
        for position in rows.column(column).map(|cell| cell.and_then(copy::decode_integer)) {
            self.max_position = self.max_position.max(position);
            if !self.ranges.get(segment).is_some_and(|range| range.contains(position)) {
                segment = self
                    .ranges
                    .iter()
                    .position(|range| range.contains(position))
                    .ok_or_else(copy::malformed_rows_error)?;
            }
            segments.push(segment);
        }
        if segments.iter().all(|&own| own == segment) {
            return Ok(vec![(segment, rows)]);
        }
        let mut lists: Vec<CopyRows> = self.ranges.iter().map(|_| CopyRows::default()).collect();
        rows.iter().zip(segments).for_each(|(row, segment)| lists[segment].push(row));
        Ok(lists.into_iter().enumerate().filter(|(_, rows)| rows.len() > 0).collect())
    }

    /// A new cube's last range is cut after its greatest value, so that later values touch only an empty segment.
    pub fn into_ranges(mut self) -> Vec<PartitionRange> {
        if let (true, Some(greatest), Some(last)) = (self.is_new, self.max_position, self.ranges.last_mut())
            && (last.low..i64::MAX).contains(&greatest)
        {
            last.high = greatest;
            self.ranges.push(PartitionRange::between(greatest + 1, i64::MAX));
        }
        self.ranges
    }
}

/// The least value of the column, and the values that cut it into equal parts, in a sample where the table allows one.
async fn read_quantiles(client: &Client, model: &Model, column: &str) -> Result<Vec<i64>, PgError> {
    let fact = model.table(TableId::FACT);
    let percent = 100.0 * SAMPLE_ROWS / select::estimate_row_count(client, &select::format_table(fact)).await? as f64;
    let can_sample = percent < 100.0 && select::has_pages(client, fact).await?;
    let sample =
        if can_sample { format!("TABLESAMPLE pg_catalog.system ({percent}) REPEATABLE (0)") } else { String::new() };
    let fractions: Vec<f64> =
        (0..INITIAL_SEGMENT_COUNT).map(|cut| f64::from(cut) / f64::from(INITIAL_SEGMENT_COUNT)).collect();
    let sql = format!(
        "SELECT pg_catalog.unnest(pg_catalog.percentile_disc($1) WITHIN GROUP (ORDER BY {})) FROM {} {sample}",
        select::format_column(fact, column),
        select::format_table(fact),
    );
    let rows = client.query_typed(&sql, &[(&fractions, WireType::FLOAT8_ARRAY)]).await?;
    Ok(rows.iter().filter_map(|row| copy::decode_integer(row.get::<_, Option<BinaryValue>>(0)?.0)).collect())
}

/// A value of any type, as the warehouse sent it.
pub struct BinaryValue<'a>(pub &'a [u8]);

impl<'a> FromSql<'a> for BinaryValue<'a> {
    fn from_sql(_: &WireType, bytes: &'a [u8]) -> Result<Self, Box<dyn std::error::Error + Sync + Send>> {
        Ok(BinaryValue(bytes))
    }

    fn accepts(_: &WireType) -> bool {
        true
    }
}
