//! Binary COPY, from the connection that reads it to the thread that decodes it.

use std::pin::pin;

use cubegate_engine::value::{Type, Value};
use futures_util::TryStreamExt;
use tokio::sync::mpsc;
use tokio_postgres::Client;

use crate::error::{PgError, SqlState};

const BLOCK_BYTES: usize = 2 << 20;
/// Enough to keep the warehouse busy while the decoder waits for a writer.
const BLOCKS_IN_FLIGHT: usize = 16;
/// The signature, the flags and the length of an empty extension.
const HEADER_BYTES: usize = 19;
const TRAILER: [u8; 2] = [0xff; 2];

/// Whole rows.
pub struct CopyBlock(Vec<u8>);

/// `None` ends one statement's rows.
pub struct CopySender(mpsc::Sender<Option<CopyBlock>>);

pub struct CopyReceiver(mpsc::Receiver<Option<CopyBlock>>);

pub fn create_channel() -> (CopySender, CopyReceiver) {
    let (sender, receiver) = mpsc::channel(BLOCKS_IN_FLIGHT);
    (CopySender(sender), CopyReceiver(receiver))
}

impl CopySender {
    /// Sends the rows of `query` and returns how many there were. It stops early if the decoder has failed.
    pub async fn copy_query(&self, client: &Client, query: &str, progress: impl Fn(u64)) -> Result<u64, PgError> {
        let mut messages = pin!(client.copy_out(&format!("COPY ({query}\n) TO STDOUT (FORMAT binary)")).await?);
        let (mut block, mut rows, mut header) = (Vec::new(), 0, HEADER_BYTES);
        // PostgreSQL sends one row in each message.
        while let Some(message) = messages.try_next().await? {
            let row = message.get(std::mem::take(&mut header)..).ok_or_else(malformed_rows_error)?;
            if row != TRAILER {
                block.extend_from_slice(row);
                rows += 1;
            }
            if block.len() >= BLOCK_BYTES {
                let full = std::mem::replace(&mut block, Vec::with_capacity(BLOCK_BYTES + 2 * row.len()));
                if self.0.send(Some(CopyBlock(full))).await.is_err() {
                    return Ok(rows);
                }
                progress(rows);
            }
        }
        for last in (!block.is_empty()).then_some(Some(CopyBlock(block))).into_iter().chain([None]) {
            let _ = self.0.send(last).await;
        }
        Ok(rows)
    }

    /// Sends rows that come from elsewhere, or with `None` their end. False if the decoder has failed.
    pub(super) async fn send(&self, block: Option<CopyBlock>) -> bool {
        self.0.send(block).await.is_ok()
    }

    /// Waits until the decoder wants no more rows.
    pub(super) async fn closed(&self) {
        self.0.closed().await;
    }
}

impl CopyReceiver {
    /// The next block of the current statement. It is an error if the reader gave up before the statement's end.
    pub(super) fn receive_block(&mut self) -> Result<Option<CopyBlock>, PgError> {
        self.0.blocking_recv().ok_or_else(PgError::canceled)
    }
}

/// Rows of cells, each of which is NULL or a value in binary form.
#[derive(Default)]
pub struct CopyRows<'a> {
    width: usize,
    len: usize,
    cells: Vec<Option<&'a [u8]>>,
}

pub type CopyRow<'r, 'a> = &'r [Option<&'a [u8]>];

impl From<Vec<u8>> for CopyBlock {
    fn from(rows: Vec<u8>) -> CopyBlock {
        CopyBlock(rows)
    }
}

impl CopyBlock {
    pub fn parse_rows(&self) -> Result<CopyRows<'_>, PgError> {
        self.try_parse_rows().ok_or_else(malformed_rows_error)
    }

    fn try_parse_rows(&self) -> Option<CopyRows<'_>> {
        let mut rows = CopyRows { cells: Vec::with_capacity(self.0.len() / 8), ..CopyRows::default() };
        let (mut rest, width) = (self.0.as_slice(), self.0.first_chunk()?);
        rows.width = u16::from_be_bytes(*width).into();
        while let Some((_, cells)) = rest.split_first_chunk().filter(|(own, _)| *own == width) {
            (rows.len, rest) = (rows.len + 1, cells);
            for _ in 0..rows.width {
                let (len, tail) = rest.split_first_chunk()?;
                let len = usize::try_from(i32::from_be_bytes(*len)).ok();
                let (cell, tail) = tail.split_at_checked(len.unwrap_or(0))?;
                rows.cells.push(len.map(|_| cell));
                rest = tail;
            }
        }
        (rows.width > 0 && rest.is_empty()).then_some(rows)
    }
}

impl<'a> CopyRows<'a> {
    #[expect(clippy::len_without_is_empty, reason = "nothing asks")]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = CopyRow<'_, 'a>> {
        self.cells.chunks_exact(self.width)
    }

    pub fn column(&self, column: usize) -> impl ExactSizeIterator<Item = Option<&'a [u8]>> {
        self.iter().map(move |row| row[column])
    }

    pub fn push(&mut self, row: CopyRow<'_, 'a>) {
        (self.width, self.len) = (row.len(), self.len + 1);
        self.cells.extend_from_slice(row);
    }
}

pub fn decode_value(ty: Type, cell: Option<&[u8]>) -> Result<Value, PgError> {
    cell.map_or(Ok(Value::Null), |bytes| Value::from_binary(ty, bytes).ok_or_else(malformed_rows_error))
}

/// An integer of any width, a date or a timestamp.
#[inline]
pub fn decode_integer(bytes: &[u8]) -> Option<i64> {
    match bytes.len() {
        2 => bytes.try_into().ok().map(|bytes| i16::from_be_bytes(bytes).into()),
        4 => bytes.try_into().ok().map(|bytes| i32::from_be_bytes(bytes).into()),
        _ => bytes.try_into().ok().map(i64::from_be_bytes),
    }
}

#[cold]
pub fn malformed_rows_error() -> PgError {
    PgError::new(SqlState::BAD_COPY_FILE_FORMAT, "the warehouse sent rows that do not fit the cube")
        .hint("A column's type may have changed. Run REFRESH CUBE.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_holds_whole_rows_of_one_width_and_nothing_else() {
        let row = |width: u8| [vec![0, width], vec![0; 4 * usize::from(width)]].concat();
        let count = |parts: &[Vec<u8>]| CopyBlock(parts.concat()).parse_rows().ok().map(|rows| rows.len());
        assert_eq!(count(&[row(2), row(2)]), Some(2));
        assert_eq!(count(&[row(1), vec![b'#']]), None);
        assert_eq!(count(&[row(3), row(1), row(2)]), None);
    }
}
