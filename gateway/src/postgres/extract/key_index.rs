//! [`KeyIndex`]: finds the fact rows of a join key where the warehouse has no index for that.
//!
//! It is an append-only scratch file with the tuple ID of each row version and a 16-bit hash of each foreign key. A search
//! returns a superset of the rows, which the warehouse then filters. So neither a hash collision nor a deleted row needs
//! handling, but every row version must have been added.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::hash::BuildHasher;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use cubegate_engine::model::{Model, TableId};
use cubegate_engine::storage::Storage;
use foldhash::quality::FixedState;
use parking_lot::Mutex;
use tokio_postgres::Client;
use tokio_postgres::types::Type as WireType;

use super::copy::{self, CopyRow, CopyRows, CopySender};
use super::keys::{KeyColumnPair, KeyColumns, KeyEncoding};
use super::pipeline;
use super::select::{self, SelectColumns};
use crate::error::PgError;
use crate::util::task;

const TUPLE_ID_BYTES: usize = 6;
const HASH_BYTES: usize = 2;
/// A search takes one read for each chunk. An index with more is disabled.
const MAX_CHUNKS: usize = 50_000;

/// A block number and an offset, as `tidsend` gives them.
pub type TupleId = [u8; TUPLE_ID_BYTES];
/// By the OID of a relation.
pub type TupleIds = BTreeMap<u32, BTreeSet<TupleId>>;

pub struct KeyIndex {
    /// The lookups that are joined to the fact table alone, with the encodings of the lookup's and the fact table's key.
    keys: Vec<(TableId, Vec<(KeyEncoding, KeyEncoding)>)>,
    file: File,
    /// `None` once a write has failed.
    chunks: Mutex<Option<Vec<Chunk>>>,
}

/// Rows of one relation. The file has their tuple IDs, then their hashes for each key in turn.
#[derive(Clone, Copy)]
struct Chunk {
    relation: u32,
    offset: u64,
    row_count: usize,
}

/// Adds the rows of one query to an index.
pub struct KeyIndexWriter {
    index: Arc<KeyIndex>,
    relation_column: usize,
    tuple_id_column: usize,
    key_columns: Vec<KeyColumns>,
}

impl KeyIndex {
    /// An empty index. `None` if the warehouse has one for each key, or no key can be compared here, or the disk is unusable.
    pub async fn create(client: &Client, model: &Model, storage: &Storage) -> Result<Option<Arc<KeyIndex>>, PgError> {
        let (mut keys, mut is_needed) = (Vec::new(), false);
        for id in model.table_ids().skip(1) {
            let lookup = model.table(id);
            if lookup.keys.iter().all(|key| key.parent == TableId::FACT)
                && let Some(encodings) = KeyColumnPair::read_all(client, model, lookup)
                    .await?
                    .iter()
                    .map(KeyColumnPair::choose_encodings)
                    .collect()
            {
                keys.push((id, encodings));
                is_needed |= !has_upstream_index(client, model, id).await?;
            }
        }
        let file = is_needed.then(|| storage.create_scratch_file().ok()).flatten();
        Ok(file.map(|file| Arc::new(KeyIndex { keys, file, chunks: Mutex::new(Some(Vec::new())) })))
    }

    /// `None` once a write has failed.
    pub fn count_rows(&self) -> Option<u64> {
        Some(self.chunks.lock().as_ref()?.iter().map(|chunk| chunk.row_count as u64).sum())
    }

    /// Adds to `columns` what the writer reads: `tableoid`, `ctid` and the foreign keys of the fact table's alias.
    pub fn create_writer(self: &Arc<Self>, model: &Model, columns: &mut SelectColumns) -> KeyIndexWriter {
        let mut add_column = |name: &str| columns.add(select::format_column(model.table(TableId::FACT), name));
        let (relation_column, tuple_id_column) = (add_column("tableoid"), add_column("ctid"));
        let key_columns = self.keys.iter().map(|(lookup, encodings)| {
            let parts = model.table(*lookup).keys.iter().zip(encodings);
            KeyColumns(parts.map(|(key, &(_, encoding))| (add_column(&key.parent_column), encoding)).collect())
        });
        KeyIndexWriter { index: Arc::clone(self), relation_column, tuple_id_column, key_columns: key_columns.collect() }
    }

    /// Adds the rows of `source_sql`, a FROM item with the fact table's alias.
    pub async fn add_source(
        self: &Arc<Self>,
        client: &Client,
        model: &Model,
        source_sql: &str,
    ) -> Result<u64, PgError> {
        let mut columns = SelectColumns::default();
        let writer = self.create_writer(model, &mut columns);
        let sql = format!("SELECT {} FROM {source_sql}", columns.to_sql());
        let read = async |sender: CopySender| sender.copy_query(client, &sql, |_| {}).await.map(drop);
        pipeline::run_pipeline(client, model, read, move |mut receiver, _| {
            let mut row_count = 0;
            while let Some(block) = receiver.receive_block()? {
                let rows = block.parse_rows()?;
                writer.add_rows(&rows);
                row_count += rows.len() as u64;
            }
            Ok(row_count)
        })
        .await
    }

    /// A superset of the fact rows that reach a key of `lookup` which `keys_sql` selects. `None` if the index lacks that
    /// lookup, or if there are more than `max_row_count`.
    pub async fn find_rows(
        self: &Arc<Self>,
        client: &Client,
        model: &Model,
        (lookup, keys_sql): (TableId, &str),
        max_row_count: usize,
    ) -> Result<Option<TupleIds>, PgError> {
        let Some(key_index) = self.keys.iter().position(|(own, _)| *own == lookup) else { return Ok(None) };
        let columns = KeyColumns(self.keys[key_index].1.iter().map(|&(encoding, _)| encoding).enumerate().collect());
        let read = async |sender: CopySender| sender.copy_query(client, keys_sql, |_| {}).await.map(drop);
        let is_sought = pipeline::run_pipeline(client, model, read, move |mut receiver, _| {
            let (mut is_sought, mut buffer) = (Box::new([false; 1 << 16]), Vec::new());
            while let Some(block) = receiver.receive_block()? {
                for hash in block.parse_rows()?.iter().filter_map(|row| hash_key(&columns, row, &mut buffer)) {
                    is_sought[usize::from(hash)] = true;
                }
            }
            Ok(is_sought)
        })
        .await?;
        let index = Arc::clone(self);
        task::run_blocking(move |_| index.search(key_index, &is_sought, max_row_count)).await
    }

    fn search(&self, key_index: usize, is_sought: &[bool; 1 << 16], max_row_count: usize) -> Option<TupleIds> {
        let (chunks, mut hashes) = (self.chunks.lock().clone()?, Vec::new());
        let (mut found, mut remaining_count) = (TupleIds::new(), max_row_count);
        for Chunk { relation, offset, row_count } in chunks {
            hashes.resize(row_count * HASH_BYTES, 0);
            self.file
                .read_exact_at(&mut hashes, offset + (row_count * (TUPLE_ID_BYTES + key_index * HASH_BYTES)) as u64)
                .ok()?;
            let rows = hashes.as_chunks().0.iter().enumerate();
            for (row, _) in rows.filter(|(_, hash)| is_sought[usize::from(u16::from_le_bytes(**hash))]) {
                let mut tuple_id = TupleId::default();
                self.file.read_exact_at(&mut tuple_id, offset + (row * TUPLE_ID_BYTES) as u64).ok()?;
                remaining_count = remaining_count.checked_sub(1)?;
                found.entry(relation).or_default().insert(tuple_id);
            }
        }
        Some(found)
    }

    fn append_chunk(&self, relation: u32, row_count: usize, bytes: &[u8]) -> io::Result<()> {
        let row_bytes = TUPLE_ID_BYTES + self.keys.len() * HASH_BYTES;
        let mut chunks = self.chunks.lock();
        let mut list = chunks.take().filter(|list| list.len() < MAX_CHUNKS).ok_or(io::ErrorKind::Other)?;
        let offset = list.last().map_or(0, |last| last.offset + (last.row_count * row_bytes) as u64);
        if bytes.len() != row_count * row_bytes {
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.file.write_all_at(bytes, offset)?;
        list.push(Chunk { relation, offset, row_count });
        *chunks = Some(list);
        Ok(())
    }
}

impl KeyIndexWriter {
    /// A failure disables the index, and nothing else.
    pub fn add_rows(&self, rows: &CopyRows) {
        let (rows, mut buffer) = (rows.iter().collect::<Vec<_>>(), Vec::new());
        let mut by_relation = BTreeMap::<_, Vec<CopyRow>>::new();
        for run in rows.chunk_by(|a, b| a[self.relation_column] == b[self.relation_column]) {
            by_relation.entry(run[0][self.relation_column].and_then(copy::decode_integer)).or_default().extend(run);
        }
        for (relation, rows) in by_relation {
            let mut bytes = Vec::with_capacity(rows.len() * (TUPLE_ID_BYTES + self.key_columns.len() * HASH_BYTES));
            rows.iter().for_each(|row| bytes.extend_from_slice(row[self.tuple_id_column].unwrap_or_default()));
            for columns in &self.key_columns {
                bytes
                    .extend(rows.iter().flat_map(|row| hash_key(columns, row, &mut buffer).unwrap_or(0).to_le_bytes()));
            }
            if let Err(error) = self.index.append_chunk(relation.unwrap_or(0) as u32, rows.len(), &bytes) {
                tracing::debug!(%error, "could not write to a key index");
            }
        }
    }
}

/// `None` if a part of the key is NULL.
#[inline]
fn hash_key(columns: &KeyColumns, row: CopyRow, buffer: &mut Vec<u8>) -> Option<u16> {
    Some(match columns.decode_integer(row) {
        Some(key) => FixedState::default().hash_one(key),
        None => FixedState::default().hash_one(columns.encode_bytes(row, buffer)?),
    } as u16)
}

/// Whether an index of the fact table starts with a column of the foreign key to `lookup`.
async fn has_upstream_index(client: &Client, model: &Model, lookup: TableId) -> Result<bool, PgError> {
    let sql = "SELECT FROM pg_catalog.pg_index i JOIN pg_catalog.pg_attribute a
                   ON a.attrelid OPERATOR(pg_catalog.=) i.indrelid AND a.attnum OPERATOR(pg_catalog.=) i.indkey[0]
               WHERE i.indrelid OPERATOR(pg_catalog.=) $1 AND i.indisvalid AND i.indpred IS NULL
                 AND a.attname OPERATOR(pg_catalog.=) ANY ($2)";
    let (oid, keys) = (model.table(TableId::FACT).oid, &model.table(lookup).keys);
    let columns: Vec<_> = keys.iter().map(|key| key.parent_column.as_str()).collect();
    Ok(!client.query_typed(sql, &[(&oid, WireType::OID), (&columns, WireType::NAME_ARRAY)]).await?.is_empty())
}

/// An SQL constant of type `tid[]`.
pub fn format_tuple_ids(tuple_ids: &BTreeSet<TupleId>) -> String {
    let format_element = |&[a, b, c, d, e, f]: &TupleId| {
        format!("\"({},{})\"", u32::from_be_bytes([a, b, c, d]), u16::from_be_bytes([e, f]))
    };
    format!("'{{{}}}'::pg_catalog.tid[]", tuple_ids.iter().map(format_element).collect::<Vec<_>>().join(","))
}
