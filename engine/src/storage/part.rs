//! One sorted run of a cuboid's rows: a file, or an in-memory table.
//!
//! A part is independent of any dictionary. It returns its columns in the codes of the dictionaries that the caller
//! passes, so cube versions share the parts of their common segments.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::parquet_file::{self, ParquetReader, join_tokens};
use super::{FetchTimeout, FileHandle, Storage, StorageError, arrays, columns};
use crate::aggregate::{AggregateSignature, CuboidColumn};
use crate::column::dictionary::{Code, Dictionary};
use crate::cuboid::{CuboidTable, FieldMap};
use crate::memory::CacheSlot;
use crate::model::manifest::{Field, StoredFile};
use crate::model::{DimensionId, DimensionOrigin, MeasureId, Model, TableId};
use crate::value::{Type, Value};

const PREFIXES_KEY: &str = "cubegate.prefixes";
const ZONES_KEY: &str = "cubegate.zones";

pub struct Part {
    pub row_count: usize,
    /// The dimensions, in the order that the rows are sorted by.
    pub order: Vec<DimensionId>,
    /// For each prefix of `order`, how many distinct keys it has.
    pub prefix_counts: Vec<u32>,
    /// For each of `order`, the values with the least and the greatest code.
    pub zone_map: Vec<[Value; 2]>,
    pub file: Option<Arc<FileHandle>>,
    slot: Arc<CacheSlot>,
    /// Held while loading, so that concurrent scans decode a column once.
    load_lock: Mutex<()>,
}

impl Part {
    /// Keeps in memory a table that has rows and is sorted by `order`.
    pub fn new_pinned(storage: &Storage, table: Arc<CuboidTable>, order: &[DimensionId]) -> Part {
        Part::from_slot(storage.memory.create_pinned_slot(), table, order)
    }

    /// Writes a table that has rows and is sorted by `order` to a new file.
    pub fn write(
        storage: &Storage,
        model: &Model,
        table: Arc<CuboidTable>,
        order: &[DimensionId],
    ) -> Result<Part, StorageError> {
        let part = Part::from_slot(storage.memory.create_slot(), table.clone(), order);
        let arrays = part.fields(model).flat_map(|field| {
            let (ty, names) = describe_field(model, field);
            names.into_iter().zip(columns::encode(table.column(field), ty))
        });
        let zone_map = order.iter().zip(&part.zone_map);
        let zone_map = zone_map
            .flat_map(|(&id, zone)| zone.iter().map(move |end| format_zone_value(end, model.dimension(id).ty())));
        let key_values =
            vec![(PREFIXES_KEY, join_tokens(part.prefix_counts.iter())), (ZONES_KEY, join_tokens(zone_map))];
        let file = parquet_file::write(storage, arrays, key_values)?;
        Ok(Part { file: Some(file), ..part })
    }

    /// Reads only the file's footer.
    pub fn open(
        storage: &Storage,
        model: &Model,
        file: StoredFile,
        order: &[DimensionId],
    ) -> Result<Part, StorageError> {
        let file = storage.get_handle(file);
        let footer = file.read_footer()?;
        let prefix_counts = footer.parse_metadata(PREFIXES_KEY, |token| token.parse().ok())?;
        let mut types = order.iter().flat_map(|&dimension| [model.dimension(dimension).ty(); 2]);
        let zone_map =
            footer.parse_metadata(ZONES_KEY, |token| parse_zone_value(token, types.next()?))?.as_chunks().0.to_vec();
        if zone_map.len() != order.len() || prefix_counts.len() != order.len() {
            return Err(file.corruption_error("it belongs to another cuboid"));
        }
        let (rows, slot) = (footer.row_count(), storage.memory.create_slot());
        Ok(Part {
            row_count: rows,
            order: order.to_vec(),
            prefix_counts,
            zone_map,
            file: Some(file),
            slot,
            load_lock: Mutex::default(),
        })
    }

    fn from_slot(slot: Arc<CacheSlot>, table: Arc<CuboidTable>, order: &[DimensionId]) -> Part {
        let zone = |&dimension: &DimensionId| {
            let coded = table.dimension(dimension);
            [coded.bounds().start, coded.bounds().end - 1].map(|code| coded.dictionary.value(Code(code)).clone())
        };
        let (rows, prefix_counts, zone_map) =
            (table.row_count, table.count_prefix_keys(order), order.iter().map(zone).collect());
        slot.set(table);
        Part {
            row_count: rows,
            order: order.to_vec(),
            prefix_counts,
            zone_map,
            file: None,
            slot,
            load_lock: Mutex::default(),
        }
    }

    /// The lookups in which some row of this part has no match.
    pub fn list_unmatched_lookups(&self, model: &Model) -> impl Iterator<Item = TableId> {
        self.order.iter().zip(&self.zone_map).filter_map(|(&dimension, [least, _])| {
            match model.dimension(dimension).origin {
                DimensionOrigin::Matched(lookup) if *least == Value::Bool(false) => Some(lookup),
                _ => None,
            }
        })
    }

    /// Every field that a file of this part holds.
    pub fn fields(&self, model: &Model) -> impl Iterator<Item = Field> + Clone {
        let measures = (0..model.measures.len() as u16).map(|index| Field::Measure(MeasureId(index)));
        self.order.iter().copied().map(Field::Dimension).chain(measures)
    }

    /// The table, if it has `wanted` in memory and in the codes of `dictionaries`.
    pub fn get_resident_table(
        &self,
        mut requested: impl Iterator<Item = Field>,
        dictionaries: &FieldMap<Arc<Dictionary>>,
    ) -> Option<Arc<CuboidTable>> {
        let table = self.slot.get();
        let is_ready = |field: Field| {
            table.columns.get(field).is_some_and(|column| get_recode_target(column, dictionaries.get(field)).is_none())
        };
        requested.all(is_ready).then_some(table)
    }

    /// The file, unless `wanted` is in memory.
    pub fn get_required_file(&self, mut requested: impl Iterator<Item = Field>) -> Option<&Arc<FileHandle>> {
        let table = self.slot.get();
        self.file.as_ref().filter(|_| requested.any(|field| table.columns.get(field).is_none()))
    }

    /// A table that has `wanted` in the codes of `dictionaries`.
    pub fn load(
        &self,
        model: &Model,
        requested: impl Iterator<Item = Field> + Clone,
        dictionaries: &FieldMap<Arc<Dictionary>>,
    ) -> Result<Arc<CuboidTable>, StorageError> {
        self.load_with_timeout(FetchTimeout::Unlimited, model, requested, dictionaries)
    }

    pub fn load_with_timeout(
        &self,
        timeout: FetchTimeout,
        model: &Model,
        requested: impl Iterator<Item = Field> + Clone,
        dictionaries: &FieldMap<Arc<Dictionary>>,
    ) -> Result<Arc<CuboidTable>, StorageError> {
        if let Some(table) = self.get_resident_table(requested.clone(), dictionaries) {
            return Ok(table);
        }
        // This fails if the columns are evicted meanwhile.
        if self.get_required_file(requested.clone()).is_none()
            && let Ok(table) = self.load_missing_columns(model, requested.clone(), dictionaries, None)
        {
            return Ok(table);
        }
        let file = self.file.as_ref().ok_or(StorageError::Incomplete)?;
        file.read(timeout, |reader| self.load_missing_columns(model, requested.clone(), dictionaries, Some(reader)))
    }

    /// The file is opened before the lock is taken, so that nobody waits for another's download.
    fn load_missing_columns(
        &self,
        model: &Model,
        requested: impl Iterator<Item = Field>,
        dictionaries: &FieldMap<Arc<Dictionary>>,
        reader: Option<&ParquetReader>,
    ) -> Result<Arc<CuboidTable>, StorageError> {
        let _loading = self.load_lock.lock();
        let mut table = CuboidTable { row_count: self.row_count, columns: self.slot.get().columns.clone() };
        for field in requested {
            let dictionary = dictionaries.get(field);
            let column = match (table.columns.get(field), reader) {
                (Some(column), _) => match column.as_dictionary().zip(get_recode_target(column, dictionary)) {
                    Some((coded, dictionary)) => {
                        CuboidColumn::Dictionary(coded.recode(dictionary).ok_or(StorageError::Incomplete)?)
                    }
                    None => continue,
                },
                (None, Some(reader)) => {
                    let stored =
                        reader.read_columns(self.find_column_range(model, field).ok_or(StorageError::Incomplete)?)?;
                    decode_field(model, field, dictionary, &stored)
                        .ok_or_else(|| reader.corruption_error("a column does not fit the cube"))?
                }
                (None, None) => return Err(StorageError::Incomplete),
            };
            let column = column.deduplicate_counts(table.columns.get(Field::Measure(MeasureId::ROWS)));
            table.columns.insert(field, column);
        }
        let table = Arc::new(table);
        self.slot.set(table.clone());
        Ok(table)
    }

    /// Where a field's arrays are among the file's columns.
    fn find_column_range(&self, model: &Model, requested: Field) -> Option<Range<usize>> {
        let mut end = 0;
        self.fields(model).find_map(|field| {
            let start = end;
            end += match field {
                Field::Measure(measure)
                    if columns::get_auxiliary_suffix(AggregateSignature::from_measure(model.measure(measure)))
                        .is_some() =>
                {
                    2
                }
                _ => 1,
            };
            (field == requested).then_some(start..end)
        })
    }
}

/// The type of a field's values, and the names of its arrays.
fn describe_field(model: &Model, field: Field) -> (Type, Vec<String>) {
    match field {
        Field::Dimension(dimension) => (model.dimension(dimension).ty(), vec![model.dimension(dimension).name.clone()]),
        Field::Measure(measure) => {
            let (name, signature) =
                (model.measure(measure).to_string(), AggregateSignature::from_measure(model.measure(measure)));
            let auxiliary = columns::get_auxiliary_suffix(signature).map(|auxiliary| format!("{name} {auxiliary}"));
            (signature.ty, [name].into_iter().chain(auxiliary).collect())
        }
    }
}

fn decode_field(
    model: &Model,
    field: Field,
    dictionary: Option<&Arc<Dictionary>>,
    stored: &[arrow_array::ArrayRef],
) -> Option<CuboidColumn> {
    match (dictionary, field) {
        (Some(dictionary), _) => {
            columns::decode_dictionary_column(stored.first()?, dictionary).map(CuboidColumn::Dictionary)
        }
        (None, Field::Measure(measure)) => {
            columns::decode(AggregateSignature::from_measure(model.measure(measure)), stored)
        }
        (None, Field::Dimension(_)) => None,
    }
}

/// `dictionary`, if the column is in the codes of another.
fn get_recode_target<'a>(
    column: &CuboidColumn,
    dictionary: Option<&'a Arc<Dictionary>>,
) -> Option<&'a Arc<Dictionary>> {
    dictionary.filter(|dictionary| column.as_dictionary().is_some_and(|coded| !coded.uses_dictionary(dictionary)))
}

/// A value as a word of a note: `null`, or `x` and its binary form in hexadecimal.
fn format_zone_value(value: &Value, ty: Type) -> String {
    match value {
        Value::Null => "null".to_owned(),
        _ => arrays::encode_binary(value, ty).iter().fold("x".to_owned(), |token, byte| token + &format!("{byte:02x}")),
    }
}

fn parse_zone_value(token: &str, ty: Type) -> Option<Value> {
    let Some(digits) = token.strip_prefix('x') else { return Some(Value::Null) };
    let byte = |start: usize| u8::from_str_radix(digits.get(start..start + 2)?, 16).ok();
    Value::from_binary(ty, &(0..digits.len()).step_by(2).map(byte).collect::<Option<Vec<u8>>>()?)
}
