//! The distinct values of a column, with codes assigned in PostgreSQL's sort order.
//!
//! Code order is value order and equal values share one code, so sorting, grouping and range tests need only codes. One
//! code per byte string would be incorrect: `1.0` and `1.00`, or `abc` and `ABC` under a case-insensitive collation,
//! would form two groups where PostgreSQL forms one.

mod code_set;

use std::cmp::Ordering;
use std::hash::{BuildHasher, RandomState};
use std::mem::discriminant;
use std::sync::{Arc, LazyLock, OnceLock};

use foldhash::{HashMap, HashMapExt};
use parking_lot::Mutex;

pub use self::code_set::{CodeSet, compute_hull};

use crate::value::{Type, Value, encode_i64};

/// Up to this many values are found by a binary search.
const MAX_BINARY_SEARCH_VALUES: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Code(pub u32);

impl Code {
    pub const NULL: Code = Code(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// For each code of one dictionary, the code of the same value in another, if it has that value.
pub type CodeTranslation = Arc<[Option<Code>]>;

#[derive(Debug)]
pub struct Dictionary {
    ty: Type,
    /// By code.
    values: Vec<Value>,
    /// Other spellings of the values.
    variants: Vec<(Value, Code)>,
    id: OnceLock<u64>,
    /// Text sorts by rules that only the warehouse knows, so it is found by hashing.
    text_index: OnceLock<HashMap<Arc<str>, Code>>,
    /// A search through many values would miss the processor's cache at every step.
    i64_index: OnceLock<HashMap<i64, Code>>,
    /// The last translation into this dictionary, with the id of its source.
    last_translation: Mutex<Option<(u64, CodeTranslation)>>,
}

impl Dictionary {
    /// `sorted` holds neither NULL nor two equal values.
    pub fn new(ty: Type, sorted: impl IntoIterator<Item = Value>) -> Dictionary {
        Dictionary::from_ranked(ty, sorted.into_iter().zip(0..))
    }

    /// From values in ascending order, each with a rank that only equal values share.
    pub fn from_ranked(ty: Type, ranked: impl IntoIterator<Item = (Value, u32)>) -> Dictionary {
        let (mut values, mut variants, mut last_rank) = (vec![Value::Null], Vec::new(), None);
        for (value, rank) in ranked {
            if last_rank.replace(rank) == Some(rank) {
                variants.push((value, Code(values.len() as u32 - 1)));
            } else {
                values.push(value);
            }
        }
        Dictionary {
            ty,
            values,
            variants,
            id: OnceLock::new(),
            text_index: OnceLock::new(),
            i64_index: OnceLock::new(),
            last_translation: Mutex::default(),
        }
    }

    pub fn ty(&self) -> Type {
        self.ty
    }

    /// The number of codes, NULL included.
    #[expect(clippy::len_without_is_empty, reason = "every dictionary has NULL")]
    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn value(&self, code: Code) -> &Value {
        &self.values[code.index()]
    }

    /// The values without NULL: the one at position `i` has code `i + 1`.
    pub fn values(&self) -> &[Value] {
        &self.values[1..]
    }

    /// Every spelling of every value but NULL.
    pub fn iter_representations(&self) -> impl Iterator<Item = (&Value, Code)> {
        self.values().iter().zip((1..).map(Code)).chain(self.variants.iter().map(|(value, code)| (value, *code)))
    }

    /// Whether some value was seen in two spellings, of which [`Dictionary::value`] gives only one.
    pub fn has_variants(&self) -> bool {
        !self.variants.is_empty()
    }

    /// The same for two dictionaries of this process exactly when their contents are.
    pub fn id(&self) -> u64 {
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        *self.id.get_or_init(|| KEY.hash_one((self.ty, &self.values, &self.variants)))
    }

    /// The code of the value that equals `value`. Under a nondeterministic collation only known spellings are found.
    pub fn find_code(&self, value: &Value) -> Option<Code> {
        match value {
            Value::Null => Some(Code::NULL),
            Value::Text(text) => self.text_index().get(trim_padding(self.ty, text)).copied(),
            _ if let Some(word) = self.to_hash_key(value) => self.i64_index().get(&word).copied(),
            _ => {
                let found = self.values().binary_search_by(|own| own.compare(value).unwrap_or(Ordering::Less));
                found.ok().map(|position| Code(position as u32 + 1))
            }
        }
    }

    /// This dictionary's codes for the values of `source`.
    pub fn translate_codes(&self, source: &Dictionary) -> CodeTranslation {
        let mut last = self.last_translation.lock();
        match &*last {
            Some((id, codes)) if *id == source.id() => codes.clone(),
            _ => {
                last.insert((source.id(), source.values.iter().map(|value| self.find_code(value)).collect())).1.clone()
            }
        }
    }

    /// Whether [`Dictionary::find_code`] takes one step for this value, however many others there are.
    pub fn has_hash_lookup(&self, value: &Value) -> bool {
        matches!(value, Value::Text(_)) || self.to_hash_key(value).is_some()
    }

    /// For a value of a large dictionary's own kind that has one spelling.
    fn to_hash_key(&self, value: &Value) -> Option<i64> {
        let is_own_kind = discriminant(value) == discriminant(self.values.get(MAX_BINARY_SEARCH_VALUES)?);
        encode_i64(value).filter(|_| is_own_kind && !matches!(value, Value::Float(_)))
    }

    fn i64_index(&self) -> &HashMap<i64, Code> {
        let entries =
            self.values().iter().zip(1..).map(|(value, code)| (encode_i64(value).unwrap_or_default(), Code(code)));
        self.i64_index.get_or_init(|| entries.collect())
    }

    fn text_index(&self) -> &HashMap<Arc<str>, Code> {
        let entry = |(value, code): (&Value, Code)| match value {
            Value::Text(text) if self.ty == Type::Bpchar => Some((trim_padding(self.ty, text).into(), code)),
            Value::Text(text) => Some((text.clone(), code)),
            _ => None,
        };
        self.text_index.get_or_init(|| {
            let mut by_text = HashMap::with_capacity(self.len());
            by_text.extend(self.iter_representations().filter_map(entry));
            by_text
        })
    }
}

/// The part of a string that comparisons look at: a `char(n)` without its padding.
pub fn trim_padding(ty: Type, text: &str) -> &str {
    if ty == Type::Bpchar { text.trim_end_matches(' ') } else { text }
}

/// [`Value::compare_values`] for values of a column of type `ty`, which also ignores the padding of a `char(n)`.
pub fn compare_values(ty: Type, left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::Text(left), Value::Text(right)) => Some(trim_padding(ty, left).cmp(trim_padding(ty, right))),
        _ => left.compare(right),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text_value(text: &str) -> Value {
        Value::Text(text.into())
    }

    #[test]
    fn equal_representations_share_a_code() {
        let dictionary =
            Dictionary::from_ranked(Type::Text, [(text_value("b"), 4), (text_value("B"), 4), (text_value("a"), 7)]);
        assert_eq!(
            ["b", "B", "a", "c"].map(|t| dictionary.find_code(&text_value(t)).map(Code::index)),
            [1, 1, 2, 0].map(nonzero)
        );
        assert!(dictionary.has_variants());
        assert_ne!(dictionary.id(), Dictionary::new(Type::Text, [text_value("b"), text_value("a")]).id());
    }

    #[test]
    fn a_large_dictionary_finds_values_of_its_own_kind_and_of_others() {
        let dictionary = Dictionary::new(Type::Int8, (0..5000).map(|n| Value::Int(2 * n)));
        for value in [Value::Int(4000), Value::Float(4000.0), Value::Numeric(4000.into())] {
            assert_eq!(dictionary.find_code(&value), Some(Code(2001)));
        }
        assert_eq!(dictionary.find_code(&Value::Int(4001)), None);
    }

    fn nonzero(index: usize) -> Option<usize> {
        (index > 0).then_some(index)
    }

    #[test]
    fn padding_counts_only_outside_char_columns() {
        assert_eq!(Dictionary::new(Type::Bpchar, [text_value("a  ")]).find_code(&text_value("a ")), Some(Code(1)));
        assert_eq!(Dictionary::new(Type::Text, [text_value("a  ")]).find_code(&text_value("a ")), None);
    }
}
