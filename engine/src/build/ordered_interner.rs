//! Assigns IDs to a column's values in arrival order, and builds sorted dictionaries from them.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::sync::Arc;

use super::{BuildError, Collator};
use crate::column::dictionary::{self, Code, Dictionary};
use crate::column::{ByteMap, PackedInts};
use crate::model::Collation;
use crate::model::manifest::Field;
use crate::value::{Type, Value};

const MAX_VALUES: usize = 1 << 24;
/// What a value takes besides its bytes: here, in the lists that sort it, and in a dictionary.
const VALUE_OVERHEAD: usize = 200;

pub struct OrderedInterner {
    field: Field,
    name: String,
    /// Whether [`dictionary::compare_values`] orders values as the warehouse does.
    is_locally_ordered: bool,
    ids: ByteMap,
    /// By id, from NULL at zero.
    values: Vec<Value>,
    /// By id. A lookup may hold values that no fact row has.
    used: Vec<bool>,
    /// That of the segments which the build keeps.
    stored_dictionary: Arc<Dictionary>,
    /// The last one made. The next run of rows often has the same values.
    recent_dictionary: Arc<Dictionary>,
    /// The most that the values met so far will take during the build.
    pub estimated_bytes: usize,
}

impl OrderedInterner {
    pub fn new(field: Field, name: String, collation: Option<&Collation>, stored: Arc<Dictionary>) -> OrderedInterner {
        let is_locally_ordered = match stored.ty() {
            Type::Enum(_) => false,
            ty => {
                !ty.is_string()
                    || collation.is_some_and(|collation| collation.is_bytewise && collation.is_deterministic)
            }
        };
        let (values, used, recent) = (vec![Value::Null], Vec::new(), stored.clone());
        OrderedInterner {
            field,
            name,
            is_locally_ordered,
            ids: ByteMap::default(),
            values,
            used,
            stored_dictionary: stored,
            recent_dictionary: recent,
            estimated_bytes: 0,
        }
    }

    #[inline]
    pub fn intern(&mut self, bytes: &[u8]) -> Result<u32, BuildError> {
        self.ids.get(bytes).map_or_else(|| self.insert_value(bytes), Ok)
    }

    #[cold]
    fn insert_value(&mut self, bytes: &[u8]) -> Result<u32, BuildError> {
        if self.values.len() > MAX_VALUES {
            return Err(BuildError::TooManyValues { name: self.name.clone(), limit: MAX_VALUES });
        }
        let value = Value::from_binary(self.stored_dictionary.ty(), bytes);
        self.values.push(value.ok_or_else(|| BuildError::InvalidValue { name: self.name.clone() })?);
        let id = self.values.len() as u32 - 1;
        self.ids.insert(bytes, id);
        self.estimated_bytes += VALUE_OVERHEAD + 4 * bytes.len();
        Ok(id)
    }

    pub fn has_new_values(&self) -> bool {
        let dictionary = &self.stored_dictionary;
        self.values.iter().any(|value| dictionary.find_code(value).is_none_or(|code| dictionary.value(code) != value))
    }

    /// A dictionary that has the values of `columns` of ids, and each such id's code in it.
    pub fn encode_ids(
        &mut self,
        columns: &[&PackedInts],
        collator: &dyn Collator,
    ) -> Result<(Arc<Dictionary>, Vec<u32>), BuildError> {
        let mut present = vec![false; self.values.len()];
        for ids in columns {
            ids.for_each_zipped(&ids.all_rows(), 0..ids.len(), |_, id| present[id as usize] = true);
        }
        let present: Vec<usize> = (1..present.len()).filter(|&id| present[id]).collect();
        self.used.resize(self.values.len(), false);
        present.iter().for_each(|&id| self.used[id] = true);
        if present.iter().any(|&id| self.recent_dictionary.find_code(&self.values[id]).is_none()) {
            self.recent_dictionary =
                self.build_dictionary(present.iter().map(|&id| self.values[id].clone()).collect(), collator)?;
        }
        let mut codes = vec![Code::NULL.0; self.values.len()];
        present
            .iter()
            .for_each(|&id| codes[id] = self.recent_dictionary.find_code(&self.values[id]).unwrap_or_default().0);
        Ok((self.recent_dictionary.clone(), codes))
    }

    /// The dictionary of the stored values and of all that were encoded, if some of those are new.
    pub fn extend_dictionary(&self, collator: &dyn Collator) -> Result<Option<Arc<Dictionary>>, BuildError> {
        let variants: HashSet<&Value> = self
            .stored_dictionary
            .iter_representations()
            .skip(self.stored_dictionary.len() - 1)
            .map(|(value, _)| value)
            .collect();
        let is_stored = |value: &Value| {
            self.stored_dictionary
                .find_code(value)
                .is_some_and(|code| self.stored_dictionary.value(code) == value || variants.contains(value))
        };
        let used = self.values.iter().zip(&self.used).filter(|(_, used)| **used).map(|(value, _)| value);
        let added: Vec<_> = used.filter(|value| !is_stored(value)).collect();
        if added.is_empty() {
            return Ok(None);
        }
        let extended = self.build_dictionary(
            self.stored_dictionary.iter_representations().map(|(value, _)| value).chain(added).cloned().collect(),
            collator,
        )?;
        // Stored segments are sorted by the old codes, and stay sorted only if those keep their relative order.
        if !extended.translate_codes(&self.stored_dictionary).is_sorted_by(|a, b| a < b) {
            return Err(BuildError::OrderChanged { name: self.name.clone() });
        }
        Ok(Some(extended))
    }

    fn build_dictionary(&self, mut values: Vec<Value>, collator: &dyn Collator) -> Result<Arc<Dictionary>, BuildError> {
        let ty = self.stored_dictionary.ty();
        let ranked = if self.is_locally_ordered {
            let compare = |a: &Value, b: &Value| dictionary::compare_values(ty, a, b).unwrap_or(Ordering::Equal);
            values.sort_by(compare);
            let equals = values.chunk_by(|a, b| compare(a, b).is_eq()).zip(0..);
            equals.flat_map(|(equals, rank)| equals.iter().map(move |value| (value.clone(), rank))).collect()
        } else {
            let texts: Vec<_> =
                values.iter().map(|value| if let Value::Text(text) = value { &**text } else { "" }).collect();
            let ranks = collator.rank_texts(self.field, &texts)?;
            let mut ranked: Vec<_> = values.into_iter().zip(ranks).collect();
            ranked.sort_by_key(|&(_, rank)| rank);
            ranked
        };
        Ok(Arc::new(Dictionary::from_ranked(ty, ranked)))
    }
}
