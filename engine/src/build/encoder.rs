//! Encodes values in PostgreSQL's binary format into tables of dictionary codes.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::distinct_interner::DistinctInterner;
use super::ordered_interner::OrderedInterner;
use super::{BuildError, Collator};
use crate::aggregate::{AggregateSignature, CuboidColumn, FixedWidthColumn, IdSetColumn};
use crate::column::{DictionaryColumn, PackedInts};
use crate::cube::{CubeVersion, VersionContents};
use crate::cuboid::{CuboidTable, FieldMap, estimate_sort_bytes};
use crate::memory::{MemoryManager, MemoryPoolKind, Reservation};
use crate::model::manifest::Field;
use crate::model::{Function, MeasureId, Model};
use crate::storage::{FetchTimeout, Storage};
use crate::value::Value;

/// One field of some rows.
pub enum FieldData {
    /// From the field's [`Interner`], for the fields that have one.
    Ids(Vec<u32>),
    Counts(Vec<i64>),
    /// Terms of a sum, or candidates for a minimum or maximum.
    Values(Vec<Value>),
    /// The same, where they are integers.
    Integers(Vec<Option<i64>>),
    States(CuboidColumn),
}

/// Some rows, kept narrow while they wait to be sorted.
pub struct RowChunk {
    pub(super) row_count: usize,
    pub(super) ids: FieldMap<PackedInts>,
    columns: FieldMap<Arc<CuboidColumn>>,
}

impl RowChunk {
    /// Of at least one row. `count(*)` must come before the other counts.
    pub fn new(rows: usize) -> RowChunk {
        RowChunk { row_count: rows, ids: FieldMap::default(), columns: FieldMap::default() }
    }

    pub fn set_field(&mut self, model: &Model, field: Field, data: FieldData) {
        let column = match (data, field) {
            (FieldData::Ids(ids), _) => return self.ids.insert(field, PackedInts::new(&ids)),
            (FieldData::Counts(counts), _) => CuboidColumn::Counts(PackedInts::new(&counts)),
            (FieldData::States(states), _) => states,
            (FieldData::Values(values), Field::Measure(id)) => {
                CuboidColumn::from_values(AggregateSignature::from_measure(model.measure(id)), values)
            }
            (FieldData::Integers(integers), Field::Measure(id)) => {
                match AggregateSignature::from_measure(model.measure(id)) {
                    AggregateSignature { function: Function::Sum | Function::Min | Function::Max, ty, .. }
                        if ty.is_integer() =>
                    {
                        CuboidColumn::FixedWidth(FixedWidthColumn::from_integers(&integers))
                    }
                    rule => CuboidColumn::from_values(
                        rule,
                        integers.iter().map(|it| it.map_or(Value::Null, Value::Int)).collect(),
                    ),
                }
            }
            (FieldData::Values(_) | FieldData::Integers(_), Field::Dimension(_)) => {
                unreachable!("every dimension has an interner")
            }
        };
        let column = column.deduplicate_counts(self.columns.get(Field::Measure(MeasureId::ROWS)));
        self.columns.insert(field, column);
    }

    /// The most that these rows will take on their way into a table.
    pub fn estimate_sort_bytes(&self) -> usize {
        self.size_bytes() + estimate_sort_bytes(self.row_count, self.size_bytes())
    }

    /// How many fact rows these rows stand for.
    pub(super) fn count_fact_rows(&self) -> u64 {
        let Some(CuboidColumn::Counts(counts)) = self.columns.get(Field::Measure(MeasureId::ROWS)).map(Arc::as_ref)
        else {
            unreachable!("every chunk has count(*)")
        };
        counts.sum(&counts.all_rows()) as u64
    }

    pub(super) fn size_bytes(&self) -> usize {
        let ids: usize = self.ids.iter().map(|(_, ids)| ids.size_bytes()).sum();
        ids + self.columns.iter().map(|(_, column)| column.size_bytes()).sum::<usize>()
    }
}

/// Numbers the values of one field.
pub struct Interner(InternerKind);

enum InternerKind {
    Ordered(Box<OrderedInterner>),
    Distinct(Box<DistinctInterner>),
}

impl Interner {
    /// The id of a value in PostgreSQL's binary form. NULL is zero.
    #[inline]
    pub fn intern(&mut self, bytes: Option<&[u8]>) -> Result<u32, BuildError> {
        match (&mut self.0, bytes) {
            (_, None) => Ok(0),
            (InternerKind::Ordered(ordered), Some(bytes)) => ordered.intern(bytes),
            (InternerKind::Distinct(distinct), Some(bytes)) => distinct.intern(bytes),
        }
    }

    fn estimate_bytes(&self) -> usize {
        match &self.0 {
            InternerKind::Ordered(ordered) => ordered.estimated_bytes,
            InternerKind::Distinct(distinct) => distinct.estimate_bytes(),
        }
    }
}

/// The interners of a build, and the version that it adds to.
pub struct ChunkEncoder {
    pub(super) contents: VersionContents,
    interners: BTreeMap<Field, Interner>,
    /// For the values that the interners have met.
    value_reservation: Reservation,
}

impl ChunkEncoder {
    /// For a build from nothing.
    pub fn new(storage: &Arc<Storage>, model: &Arc<Model>) -> ChunkEncoder {
        ChunkEncoder::from_contents(VersionContents::empty(storage, model.clone()))
    }

    /// For rows that will join the segments of `version`.
    pub fn from_version(version: &CubeVersion) -> ChunkEncoder {
        ChunkEncoder::from_contents(version.contents.clone())
    }

    fn from_contents(contents: VersionContents) -> ChunkEncoder {
        ChunkEncoder {
            value_reservation: contents.storage.memory.reserve(MemoryPoolKind::Dictionary),
            contents,
            interners: BTreeMap::new(),
        }
    }

    pub fn memory(&self) -> &Arc<MemoryManager> {
        &self.contents.storage.memory
    }

    /// Reserves memory for the values met so far, and for the dictionaries that will be made of them.
    pub fn reserve_value_memory(&mut self) -> Result<(), BuildError> {
        let sizes = || self.interners.iter().map(|(&field, interner)| (interner.estimate_bytes(), field));
        self.value_reservation.resize(sizes().map(|(bytes, _)| bytes).sum()).map_err(|_| BuildError::OutOfMemory {
            name: sizes().max().map(|(_, field)| field.name(&self.contents.model)).unwrap_or_default(),
        })
    }

    /// Whether the version lacks a value that has been interned. Extending a dictionary takes time in proportion to
    /// its size.
    pub fn has_new_values(&self) -> bool {
        self.interners.values().any(|interner| match &interner.0 {
            InternerKind::Ordered(ordered) => ordered.has_new_values(),
            InternerKind::Distinct(distinct) => distinct.has_new_keys(),
        })
    }

    pub fn model(&self) -> &Arc<Model> {
        &self.contents.model
    }

    /// Dimensions have one, and so do distinct counts and the minima and maxima of text. It may read a file.
    pub fn get_or_create_interner(&mut self, field: Field) -> Result<Option<&mut Interner>, BuildError> {
        if !self.interners.contains_key(&field)
            && let Some(interner_kind) = self.create_interner(field)?
        {
            self.interners.insert(field, Interner(interner_kind));
        }
        Ok(self.interners.get_mut(&field))
    }

    fn create_interner(&self, field: Field) -> Result<Option<InternerKind>, BuildError> {
        let contents = &self.contents;
        let (name, expression) = (field.name(&contents.model), field.expression(&contents.model));
        let collation = expression.and_then(|expression| expression.collation.as_ref());
        if let Some(stored) = contents.dictionaries.get(field) {
            return Ok(Some(InternerKind::Ordered(Box::new(OrderedInterner::new(
                field,
                name,
                collation,
                stored.clone(),
            )))));
        }
        let Field::Measure(measure) = field else { return Ok(None) };
        let Some(stored) = contents.load_keys(measure, FetchTimeout::Unlimited)? else { return Ok(None) };
        Ok(Some(InternerKind::Distinct(Box::new(DistinctInterner::new(
            field,
            contents.model.measure(measure),
            stored,
        )))))
    }

    /// The chunks as tables that share dictionaries. Those need not be the dictionaries of the finished version.
    pub(super) fn encode_chunks(
        &mut self,
        chunks: Vec<RowChunk>,
        collator: &dyn Collator,
    ) -> Result<Vec<CuboidTable>, BuildError> {
        let (mut tables, ids): (Vec<_>, Vec<_>) = chunks
            .into_iter()
            .map(|chunk| (CuboidTable { row_count: chunk.row_count, columns: chunk.columns }, chunk.ids))
            .unzip();
        for (&field, interner) in &mut self.interners {
            let ids: Vec<&PackedInts> = ids.iter().filter_map(|ids| ids.get(field)).collect();
            let columns: Vec<CuboidColumn> = match &mut interner.0 {
                InternerKind::Ordered(ordered) => {
                    let (dictionary, codes) = ordered.encode_ids(&ids, collator)?;
                    let coded = |ids: &&PackedInts| {
                        DictionaryColumn::from_ids(ids, |id| codes[id as usize], dictionary.clone())
                    };
                    ids.iter().map(coded).map(CuboidColumn::Dictionary).collect()
                }
                InternerKind::Distinct(distinct) => {
                    let classes = distinct.resolve_classes(collator)?;
                    let member = |id: i64| (id != 0).then(|| classes.map_or(id as u32, |classes| classes[id as usize]));
                    ids.iter()
                        .map(|ids| CuboidColumn::Sets(IdSetColumn::from_ids(ids.map(&ids.all_rows(), member))))
                        .collect()
                }
            };
            tables.iter_mut().zip(columns).for_each(|(table, column)| table.columns.insert(field, Arc::new(column)));
        }
        Ok(tables)
    }

    /// For a version that nothing is added to later, which has no use for the keys behind its IDs.
    pub(super) fn discard_distinct_keys(&mut self) {
        self.interners.retain(|_, interner| matches!(interner.0, InternerKind::Ordered(_)));
    }

    /// The version's contents, with dictionaries that have every value encoded. `store` writes those that have grown.
    pub(super) fn finish(self, collator: &dyn Collator, store: bool) -> Result<VersionContents, BuildError> {
        let mut contents = self.contents;
        for (field, interner) in self.interners {
            match interner.0 {
                InternerKind::Ordered(ordered) => {
                    let Some(dictionary) = ordered.extend_dictionary(collator)? else { continue };
                    if store {
                        contents.files.insert(field, contents.storage.write_dictionary(&dictionary)?);
                    }
                    contents.dictionaries.insert(field, dictionary);
                }
                InternerKind::Distinct(distinct) => {
                    let Some(keys) = distinct.into_extended_keys() else { continue };
                    if store {
                        contents.files.insert(field, contents.storage.write_keys(keys.iter())?);
                    }
                    contents.keys.insert(field, Arc::new(OnceLock::from(Arc::new(keys))));
                }
            }
        }
        Ok(contents)
    }
}
