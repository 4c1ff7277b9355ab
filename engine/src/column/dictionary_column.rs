//! A column of dictionary codes.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::PackedInts;
use super::dictionary::{Code, Dictionary};

/// The rows in one zone of a zone map, which is also as many as a scan handles at a time.
pub const BLOCK_ROWS: usize = 2048;

#[derive(Debug)]
pub struct DictionaryColumn {
    pub codes: PackedInts,
    pub dictionary: Arc<Dictionary>,
    zone_map: OnceLock<Box<[Range<u32>]>>,
}

impl DictionaryColumn {
    pub fn new(codes: &[u32], dictionary: Arc<Dictionary>) -> DictionaryColumn {
        DictionaryColumn { codes: PackedInts::new(codes), dictionary, zone_map: OnceLock::new() }
    }

    pub fn constant(code: u32, rows: usize, dictionary: Arc<Dictionary>) -> DictionaryColumn {
        DictionaryColumn { codes: PackedInts::constant(code.into(), rows), dictionary, zone_map: OnceLock::new() }
    }

    /// The code of each of `numbers`.
    pub fn from_ids(
        numbers: &PackedInts,
        code_of: impl Fn(i64) -> u32,
        dictionary: Arc<Dictionary>,
    ) -> DictionaryColumn {
        match numbers.as_constant() {
            Some(number) => DictionaryColumn::constant(code_of(number), numbers.len(), dictionary),
            None => DictionaryColumn::new(&numbers.map(&numbers.all_rows(), code_of), dictionary),
        }
    }

    /// The narrowest range that holds every code.
    pub fn bounds(&self) -> Range<u32> {
        self.codes.min() as u32..self.codes.max() as u32 + 1
    }

    /// The narrowest range that holds the codes of a span that is not empty.
    pub fn compute_span_bounds(&self, span: Range<usize>) -> Range<u32> {
        let (min, max) = self.codes.compute_min_max(span);
        min as u32..max as u32 + 1
    }

    /// The bounds of the block that holds `row`.
    pub fn get_block_bounds(&self, row: usize) -> Range<u32> {
        let rows = self.codes.len();
        let zone_from = |start: usize| self.compute_span_bounds(start..rows.min(start + BLOCK_ROWS));
        self.zone_map.get_or_init(|| (0..rows).step_by(BLOCK_ROWS).map(zone_from).collect())[row / BLOCK_ROWS].clone()
    }

    pub fn uses_dictionary(&self, dictionary: &Arc<Dictionary>) -> bool {
        Arc::ptr_eq(&self.dictionary, dictionary) || self.dictionary.id() == dictionary.id()
    }

    /// The same values in another dictionary's codes. `None` if it lacks one of them.
    pub fn recode(&self, dictionary: &Arc<Dictionary>) -> Option<DictionaryColumn> {
        let translation = dictionary.translate_codes(&self.dictionary);
        let absent = Code(u32::MAX);
        let code_of = |code: i64| translation[code as usize].unwrap_or(absent).0;
        Some(DictionaryColumn::from_ids(&self.codes, code_of, dictionary.clone()))
            .filter(|coded| coded.codes.max() != i64::from(absent.0))
    }
}
