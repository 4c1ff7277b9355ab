//! An in-memory lookup branch, which is joined to fact rows as they arrive.

use cubegate_engine::build::{ChunkEncoder, FieldData, RowChunk};
use cubegate_engine::column::ByteMap;
use cubegate_engine::model::manifest::Field;
use cubegate_engine::model::{DimensionId, Model, TableId};

use super::copy::{CopyReceiver, CopyRows};
use super::joins::LookupBranch;
use super::keys::{self, KeyColumns};
use super::select::{self, SelectColumns};
use crate::error::PgError;

pub struct LookupPlan {
    pub sql: String,
    root: TableId,
    /// In this lookup's rows, whose first column tells a real row from the one that orphans get.
    key: KeyColumns,
    /// In the fact rows.
    foreign_key: KeyColumns,
    pub dimensions: Vec<(DimensionId, usize)>,
}

/// The rows of a [`LookupPlan`].
pub struct LoadedLookup {
    index: LookupIndex,
    unmatched_row: u32,
    /// Row by row, the index in `values` of each dimension's value.
    value_indexes: Vec<u32>,
    /// By dimension, its distinct values in binary form, from NULL at zero.
    values: Vec<Vec<Option<Box<[u8]>>>>,
}

/// Joins a lookup to the rows of one encoder.
pub struct LookupJoiner<'a> {
    plan: &'a LookupPlan,
    lookup: &'a LoadedLookup,
    /// The encoder's id of each of the lookup's values, or zero until a fact row has it.
    ids: Vec<Vec<u32>>,
}

/// From a key to its row.
enum LookupIndex {
    Hashed(Box<ByteMap>),
    /// By the distance of an integer key from `least`. Gaps hold the row that orphans get.
    Dense {
        least: i64,
        rows: Vec<u32>,
    },
}

/// Integer keys go into an array if it has at most this many slots per key.
const SLOTS_PER_KEY: u64 = 32;

impl LookupPlan {
    /// Adds the branch's foreign key to `fact_columns`.
    pub fn new(model: &Model, branch: &LookupBranch, fact_columns: &mut SelectColumns) -> LookupPlan {
        let (fact, root) = (model.table(TableId::FACT), model.table(branch.root));
        let mut columns = SelectColumns::default();
        columns.add(select::FOUND_COLUMN.to_owned());
        let sides = root.keys.iter().zip(&branch.key_encodings).map(|(key, &(encoding, fact_encoding))| {
            let own = columns.add(select::format_column(root, &key.column));
            ((own, encoding), (fact_columns.add(select::format_column(fact, &key.parent_column)), fact_encoding))
        });
        let (key, foreign_key) = sides.unzip();
        let dimensions =
            branch.list_dimensions(model).map(|id| (id, columns.add(select::format_dimension(model, id)))).collect();
        let from = select::format_lookup_from(model, branch.root, branch.tables.iter().copied().skip(1));
        let sql = format!("SELECT {} FROM {from}", columns.to_sql());
        LookupPlan { sql, root: branch.root, key: KeyColumns(key), foreign_key: KeyColumns(foreign_key), dimensions }
    }

    pub fn read(&self, receiver: &mut CopyReceiver, model: &Model) -> Result<LoadedLookup, PgError> {
        let (mut by_key, mut integers, mut unmatched_row, mut ids) = (ByteMap::default(), Vec::new(), 0, Vec::new());
        let (width, mut buffer) = (self.dimensions.len(), Vec::new());
        let (mut known_values, mut values) =
            ((0..width).map(|_| ByteMap::default()).collect::<Vec<_>>(), vec![vec![None]; width]);
        while let Some(block) = receiver.receive_block()? {
            let (rows, start) = (block.parse_rows()?, ids.len());
            for (row, number) in rows.iter().zip((start / width) as u32..) {
                if row[0] == Some(&[0]) {
                    unmatched_row = number;
                } else if self
                    .key
                    .encode_bytes(row, &mut buffer)
                    .is_some_and(|key| by_key.insert(key, number).is_some())
                {
                    let lookup = model.table(self.root);
                    return Err(keys::not_unique_error(lookup, "Two rows have keys that the join finds equal."));
                }
                integers.extend(self.key.decode_integer(row).map(|key| (key, number)));
            }
            for row in rows.iter() {
                for ((&(_, column), known), values) in self.dimensions.iter().zip(&mut known_values).zip(&mut values) {
                    ids.push(row[column].map_or(0, |bytes| {
                        known.get(bytes).unwrap_or_else(|| {
                            known.insert(bytes, values.len() as u32);
                            values.push(Some(bytes.into()));
                            values.len() as u32 - 1
                        })
                    }));
                }
            }
        }
        let rows = LookupIndex::try_new_dense(&integers, unmatched_row)
            .unwrap_or_else(|| LookupIndex::Hashed(Box::new(by_key)));
        Ok(LoadedLookup { index: rows, unmatched_row, value_indexes: ids, values })
    }

    pub fn create_joiner<'a>(&'a self, lookup: &'a LoadedLookup) -> LookupJoiner<'a> {
        LookupJoiner { plan: self, lookup, ids: lookup.values.iter().map(|values| vec![0; values.len()]).collect() }
    }
}

impl LookupIndex {
    fn try_new_dense(keys: &[(i64, u32)], unmatched_row: u32) -> Option<LookupIndex> {
        let (least, greatest) = (keys.iter().min()?.0, keys.iter().max()?.0);
        let width = Some(greatest.abs_diff(least)).filter(|&width| width < SLOTS_PER_KEY * keys.len() as u64)?;
        let mut rows = vec![unmatched_row; width as usize + 1];
        keys.iter().for_each(|&(key, row)| rows[key.abs_diff(least) as usize] = row);
        Some(LookupIndex::Dense { least, rows })
    }
}

impl LookupJoiner<'_> {
    /// Gives `chunk` this lookup's dimensions for the fact `rows`.
    pub fn join(&mut self, encoder: &mut ChunkEncoder, rows: &CopyRows, chunk: &mut RowChunk) -> Result<(), PgError> {
        let (lookup, key, width, mut buffer) =
            (self.lookup, &self.plan.foreign_key, self.plan.dimensions.len(), Vec::new());
        let find = |row| match &lookup.index {
            LookupIndex::Hashed(by_key) => by_key.get(key.encode_bytes(row, &mut buffer)?),
            LookupIndex::Dense { least, rows } => {
                rows.get(key.decode_integer(row)?.checked_sub(*least)? as usize).copied()
            }
        };
        let starts: Vec<_> =
            rows.iter().map(find).map(|row| row.unwrap_or(lookup.unmatched_row) as usize * width).collect();
        for (slot, &(dimension, _)) in self.plan.dimensions.iter().enumerate() {
            let (field, known_ids) = (Field::Dimension(dimension), &mut self.ids[slot]);
            let interner = encoder.get_or_create_interner(field)?.expect("every dimension has an interner");
            let mut ids: Vec<_> = starts.iter().map(|start| lookup.value_indexes[start + slot]).collect();
            for id in &mut ids {
                let index = *id as usize;
                if known_ids[index] == 0 {
                    known_ids[index] = interner.intern(lookup.values[slot][index].as_deref())?;
                }
                *id = known_ids[index];
            }
            chunk.set_field(encoder.model(), field, FieldData::Ids(ids));
        }
        Ok(())
    }
}
