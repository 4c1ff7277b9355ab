//! Assigns a stable ID to each value of a distinct count, so that ID sets from different builds can be merged.
//!
//! Equal values share an ID regardless of their representation. An integer in `0..IDENTITY_ID_LIMIT` maps directly to
//! its ID and needs no dictionary.
//!
//! When only PostgreSQL can decide equality, as for `jsonb` or a nondeterministic collation, it sends each value as its
//! hash, a space and its text. Equal values have equal hashes, so PostgreSQL is queried only about representations
//! whose hashes collide.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::{BuildError, Collator};
use crate::column::KeySet;
use crate::model::Measure;
use crate::model::manifest::Field;
use crate::value::{Type, Value};

/// Integers from zero up to this are their own ids, plus one. Id zero is NULL.
const IDENTITY_ID_LIMIT: u32 = 1 << 31;
const MAX_KEYS: usize = 1 << 28;
/// What a key takes besides its bytes: here, and in the list that is stored.
const KEY_OVERHEAD: usize = 48;

pub struct DistinctInterner {
    field: Field,
    name: String,
    input_format: InputFormat,
    /// Values in a form that is the same for equal ones, or else their spellings, in the order of their ids.
    stored_keys: Arc<KeySet>,
    added_keys: KeySet,
    classes: EquivalenceClasses,
}

/// How values arrive.
enum InputFormat {
    Binary(Type),
    /// A record in binary form, with fields of these types.
    Row(Vec<Type>),
    HashedText,
}

/// Which spellings are of equal values.
#[derive(Default)]
struct EquivalenceClasses {
    /// For each id so far, the least id of an equal value.
    representatives: Vec<u32>,
    /// By hash, its first id, and all of its ids if it has several.
    first_id_by_hash: HashMap<i64, u32>,
    colliding_ids: HashMap<i64, Vec<u32>>,
}

impl DistinctInterner {
    pub fn new(field: Field, measure: &Measure, stored: Arc<KeySet>) -> DistinctInterner {
        let input_format = match measure.comparable_types() {
            Some(types) if measure.fields.is_empty() => InputFormat::Binary(types[0]),
            Some(types) => InputFormat::Row(types),
            None => InputFormat::HashedText,
        };
        DistinctInterner {
            field,
            name: measure.to_string(),
            input_format,
            stored_keys: stored,
            added_keys: KeySet::default(),
            classes: EquivalenceClasses::default(),
        }
    }

    /// The most that the added keys will take during the build.
    pub fn estimate_bytes(&self) -> usize {
        KEY_OVERHEAD * self.added_keys.len() + 3 * self.added_keys.total_bytes()
    }

    /// Hashed texts count as new, because resolving their classes visits every stored key.
    pub fn has_new_keys(&self) -> bool {
        self.added_keys.len() > 0 || matches!(self.input_format, InputFormat::HashedText)
    }

    pub fn intern(&mut self, bytes: &[u8]) -> Result<u32, BuildError> {
        let (first_id, key) = match &self.input_format {
            InputFormat::Binary(ty) if ty.is_integer() => match Value::from_binary(*ty, bytes) {
                Some(Value::Int(integer)) if (0..IDENTITY_ID_LIMIT.into()).contains(&integer) => {
                    return Ok(integer as u32 + 1);
                }
                _ => (1 + IDENTITY_ID_LIMIT, Some(bytes.into())),
            },
            InputFormat::Binary(ty) => (1, normalize_key(*ty, bytes)),
            InputFormat::Row(types) => (1, normalize_row_key(types, bytes).map(Cow::Owned)),
            InputFormat::HashedText => (1, Some(bytes.into())),
        };
        let key = key.ok_or_else(|| self.decode_error())?;
        let position = self.stored_keys.position(&key).unwrap_or_else(|| {
            self.stored_keys.len() + self.added_keys.position(&key).unwrap_or_else(|| self.added_keys.push(&key))
        });
        if position >= MAX_KEYS {
            return Err(BuildError::TooManyValues { name: self.name.clone(), limit: MAX_KEYS });
        }
        Ok(first_id + position as u32)
    }

    /// For each id so far, the id that sets hold in its place. `None` when every id stands for itself.
    pub fn resolve_classes(&mut self, collator: &dyn Collator) -> Result<Option<&[u32]>, BuildError> {
        if !matches!(self.input_format, InputFormat::HashedText) {
            return Ok(None);
        }
        let mut colliding_hashes = BTreeSet::new();
        self.classes.representatives.resize(self.classes.representatives.len().max(1), 0);
        for id in self.classes.representatives.len() as u32..=(self.stored_keys.len() + self.added_keys.len()) as u32 {
            let (hash, _) = self.parse_hashed_text(id)?;
            colliding_hashes.extend(self.classes.add(id, hash).then_some(hash));
        }
        let ids: Vec<u32> =
            colliding_hashes.iter().flat_map(|hash| &self.classes.colliding_ids[hash]).copied().collect();
        if !ids.is_empty() {
            let texts =
                ids.iter().map(|&id| Ok(self.parse_hashed_text(id)?.1)).collect::<Result<Vec<_>, BuildError>>()?;
            let mut representatives = HashMap::default();
            for (rank, id) in collator.rank_texts(self.field, &texts)?.into_iter().zip(ids) {
                self.classes.representatives[id as usize] = *representatives.entry(rank).or_insert(id);
            }
        }
        Ok(Some(&self.classes.representatives))
    }

    /// The hash and the text.
    fn parse_hashed_text(&self, id: u32) -> Result<(i64, &str), BuildError> {
        let position = id as usize - 1;
        let key = position
            .checked_sub(self.stored_keys.len())
            .map_or_else(|| self.stored_keys.get(position), |added_index| self.added_keys.get(added_index));
        let parts = str::from_utf8(key).ok().and_then(|key| key.split_once(' '));
        parts.and_then(|(hash, text)| Some((hash.parse().ok()?, text))).ok_or_else(|| self.decode_error())
    }

    fn decode_error(&self) -> BuildError {
        BuildError::InvalidValue { name: self.name.clone() }
    }

    /// The stored keys and the added ones, if there are any of those.
    pub fn into_extended_keys(self) -> Option<KeySet> {
        match (self.stored_keys.len(), self.added_keys.len()) {
            (_, 0) => None,
            (0, _) => Some(self.added_keys),
            _ => Some(KeySet::clone(&self.stored_keys).with_keys(self.added_keys.iter())),
        }
    }
}

impl EquivalenceClasses {
    /// Takes the next id. Returns whether an earlier one has its hash.
    fn add(&mut self, id: u32, hash: i64) -> bool {
        self.representatives.push(id);
        let first = *self.first_id_by_hash.entry(hash).or_insert(id);
        if first != id {
            self.colliding_ids.entry(hash).or_insert_with(|| vec![first]).push(id);
        }
        first != id
    }
}

fn normalize_key(ty: Type, bytes: &[u8]) -> Option<Cow<'_, [u8]>> {
    Some(match ty {
        Type::Bpchar => bytes[..bytes.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)].into(),
        // The fourth of a numeric's 16-bit words is its display scale. The digits never end in a zero word.
        Type::Numeric => [bytes.get(..6)?, bytes.get(8..)?].concat().into(),
        Type::Float4 | Type::Float8 | Type::Interval => match Value::from_binary(ty, bytes)? {
            Value::Float(number) if number.is_nan() => Vec::new().into(),
            Value::Float(number) => (number + 0.0).to_be_bytes().to_vec().into(),
            Value::Interval(interval) => interval.total_micros().to_be_bytes().to_vec().into(),
            _ => return None,
        },
        _ => bytes.into(),
    })
}

/// A record is its number of fields, then each field's type, length and value. A NULL field has a negative length, and
/// equals another NULL.
fn normalize_row_key(types: &[Type], record: &[u8]) -> Option<Vec<u8>> {
    let (mut rest, mut row) = (record.get(4..)?, Vec::with_capacity(record.len()));
    for &ty in types {
        let len = i32::from_be_bytes(rest.split_off(..8)?[4..].try_into().ok()?);
        let field = if len < 0 { None } else { Some(normalize_key(ty, rest.split_off(..len as usize)?)?) };
        row.extend(field.as_ref().map_or(u32::MAX, |field| field.len() as u32).to_le_bytes());
        row.extend_from_slice(&field.unwrap_or_default());
    }
    Some(row)
}
