//! Converts Spark's Parquet output to rows in the binary COPY format.

use std::fs::{self, File};
use std::path::Path;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int32Type, Int64Type};
use arrow_array::{Array, RecordBatch};
use arrow_schema::DataType;
use cubegate_engine::value::{Interval, Numeric, Type, Value};
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

use super::launch::SparkApplication;
use crate::error::{PgError, SqlState};
use crate::postgres::extract::copy::{self, CopyBlock, CopySender};
use crate::util::task;

const BLOCK_ROWS: usize = 16_384;

/// A column that is still to be multiplied by another, its unit.
#[derive(Clone, Copy)]
pub struct ScaledColumn {
    pub column: usize,
    pub unit_column: usize,
    /// Of the unit and of the result.
    pub ty: Type,
}

pub struct SparkOutput {
    /// The files last as long as it does.
    pub application: SparkApplication,
    /// As Spark counted them.
    pub row_count: u64,
    pub scaled_columns: Vec<ScaledColumn>,
}

impl SparkOutput {
    /// It stops early if the decoder has failed.
    pub async fn send_blocks(self, copy_sender: &CopySender, progress: impl Fn()) -> Result<(), PgError> {
        let (directory, scaled_columns) = (self.application.output_directory(), self.scaled_columns);
        let (sender, mut blocks) = tokio::sync::mpsc::channel(1);
        let reader = task::spawn_blocking(move || {
            read_parquet_files(&directory, &scaled_columns, |block| sender.blocking_send(block).is_ok())
        });
        while let Some(block) = blocks.recv().await {
            if !copy_sender.send(Some(block)).await {
                return Ok(());
            }
            progress();
        }
        let rows = reader.await.map_err(anyhow::Error::from).flatten().map_err(unreadable_output_error)?;
        // A worker that has a directory of its own under the same path writes there without complaint.
        if rows != self.row_count {
            return Err(unreadable_output_error(anyhow::anyhow!("{rows} of its {} rows are there", self.row_count)));
        }
        copy_sender.send(None).await;
        Ok(())
    }
}

fn unreadable_output_error(cause: anyhow::Error) -> PgError {
    PgError::new(SqlState::IO_ERROR, format!("could not read what Spark wrote: {cause:#}"))
        .hint("The gateway and every worker must share --spark-work-dir.")
}

/// Gives blocks to `take` while it returns true, and counts their rows.
fn read_parquet_files(
    directory: &Path,
    scaled_columns: &[ScaledColumn],
    consume_block: impl Fn(CopyBlock) -> bool,
) -> anyhow::Result<u64> {
    let mut rows = 0;
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        if path.extension().is_none_or(|extension| extension != "parquet") {
            continue;
        }
        for batch in ParquetRecordBatchReader::try_new(File::open(path)?, BLOCK_ROWS)? {
            let batch = batch?;
            rows += batch.num_rows() as u64;
            let block = encode_block(&batch, scaled_columns)
                .ok_or_else(|| anyhow::anyhow!("a column is not of the planned type"))?;
            anyhow::ensure!(consume_block(block), "the build has ended");
        }
    }
    Ok(rows)
}

fn encode_block(batch: &RecordBatch, scaled_columns: &[ScaledColumn]) -> Option<CopyBlock> {
    let product = |column| scaled_columns.iter().find(|product| product.column == column);
    let columns: Vec<_> = batch.columns().iter().enumerate().map(|(index, array)| (array, product(index))).collect();
    let (mut rows, mut cell) = (Vec::new(), Vec::new());
    for row in 0..batch.num_rows() {
        rows.extend((columns.len() as u16).to_be_bytes());
        for &(array, product) in &columns {
            if array.is_null(row) {
                rows.extend((-1i32).to_be_bytes());
                continue;
            }
            cell.clear();
            write_cell(array, row, &mut cell)?;
            if let Some(&ScaledColumn { unit_column: unit, ty, .. }) =
                product.filter(|product| batch.column(product.unit_column).is_valid(row))
            {
                let unit = Value::from_binary(ty, batch.column(unit).as_binary_opt::<i32>()?.value(row))?;
                let product = multiply_by_factor(unit, &cell)?;
                cell.clear();
                product.write_binary(ty, &mut cell);
            }
            rows.extend((cell.len() as i32).to_be_bytes());
            rows.extend_from_slice(&cell);
        }
    }
    Some(rows.into())
}

fn write_cell(array: &dyn Array, row: usize, cell: &mut Vec<u8>) -> Option<()> {
    match array.data_type() {
        DataType::Binary => cell.extend_from_slice(array.as_binary::<i32>().value(row)),
        DataType::Int32 => cell.extend(array.as_primitive::<Int32Type>().value(row).to_be_bytes()),
        DataType::Int64 => cell.extend(array.as_primitive::<Int64Type>().value(row).to_be_bytes()),
        DataType::Float64 => cell.extend(array.as_primitive::<Float64Type>().value(row).to_be_bytes()),
        DataType::Decimal128(_, 0) => {
            let number = Numeric::from_scaled(array.as_primitive::<Decimal128Type>().value(row), 0);
            Value::Numeric(number).write_binary(Type::Numeric, cell);
        }
        _ => return None,
    }
    Some(())
}

/// What overflows sticks at its limit, where a sum's state knows it for an overflow.
fn multiply_by_factor(unit: Value, factor: &[u8]) -> Option<Value> {
    Some(match unit {
        Value::Numeric(unit) if let Value::Numeric(factor) = Value::from_binary(Type::Numeric, factor)? => {
            Value::Numeric(unit.mul(&factor))
        }
        Value::Float(unit) if unit.is_finite() => {
            Value::Float((unit * f64::from_be_bytes(factor.try_into().ok()?)).clamp(f64::MIN, f64::MAX))
        }
        Value::Float(_) => unit,
        Value::Interval(Interval { months, days, micros }) => {
            let times = copy::decode_integer(factor)?;
            let narrow = |part: i32| times.saturating_mul(part.into()).clamp(i32::MIN.into(), i32::MAX.into()) as i32;
            Value::Interval(Interval {
                months: narrow(months),
                days: narrow(days),
                micros: micros.saturating_mul(times),
            })
        }
        _ => return None,
    })
}
