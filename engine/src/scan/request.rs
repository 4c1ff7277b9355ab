//! The request and result types of a scan. Filters and keys are expressed in dictionary codes.

use std::sync::Arc;

use crate::aggregate::CuboidColumn;
use crate::column::dictionary::{Code, CodeSet, Dictionary};
use crate::cube::CubeVersion;
use crate::cuboid::CuboidTable;
use crate::memory::Reservation;
use crate::model::{DimensionId, Function, MeasureId};
use crate::storage::StorageError;
use crate::value::Value;

/// A [`CodeMapping`] with more combinations holds only those that have a value.
const MAX_DENSE_COMBINATIONS: usize = 1 << 23;

#[derive(Clone, Debug)]
pub struct ScanRequest {
    pub filter: ScanFilter,
    pub keys: Vec<CodeSource>,
    pub aggregates: Vec<ScanAggregate>,
}

/// Rows in a version's dictionary codes that a scan reads besides the version's own.
#[derive(Clone)]
pub struct ExtraRows(pub(crate) Arc<CuboidTable>);

/// [`ExtraRows`], with the filters that apply to them in place of the scan's.
pub struct ExtraScan {
    pub rows: ExtraRows,
    pub filter: ScanFilter,
    /// By aggregate.
    pub aggregate_filters: Vec<Option<ScanFilter>>,
}

/// Something that gives each row a code.
#[derive(Clone, Debug)]
pub enum CodeSource {
    Dimension(DimensionId),
    Mapped(Arc<CodeMapping>),
}

/// An expression over any number of dimensions, as a table from their codes to the code of its value.
#[derive(Debug)]
pub struct CodeMapping {
    pub dimensions: Vec<DimensionId>,
    /// By combination. The combinations of the dimensions' codes are numbered with the first dimension varying slowest.
    pub codes: Vec<Code>,
    /// The combinations that `codes` has, in ascending order, if not all. Never set for one dimension.
    pub sparse_combinations: Option<Vec<usize>>,
    pub dictionary: Arc<Dictionary>,
}

impl CodeMapping {
    pub fn create_dense(dimensions: Vec<DimensionId>, codes: Vec<Code>, dictionary: Arc<Dictionary>) -> Self {
        CodeMapping { dimensions, codes, sparse_combinations: None, dictionary }
    }

    /// `entries` has combinations below `combination_count`, with their codes. The other combinations map to NULL.
    pub fn from_entries(
        dimensions: Vec<DimensionId>,
        combination_count: usize,
        mut entries: Vec<(usize, Code)>,
        dictionary: Arc<Dictionary>,
    ) -> Self {
        if combination_count <= MAX_DENSE_COMBINATIONS || dimensions.len() == 1 {
            let mut codes = vec![Code::NULL; combination_count];
            entries.into_iter().for_each(|(combination, code)| codes[combination] = code);
            return CodeMapping::create_dense(dimensions, codes, dictionary);
        }
        entries.sort_unstable_by_key(|&(combination, _)| combination);
        let (combinations, codes) = entries.into_iter().unzip();
        CodeMapping { dimensions, codes, sparse_combinations: Some(combinations), dictionary }
    }

    #[inline]
    pub fn get_code(&self, combination: usize) -> Code {
        match &self.sparse_combinations {
            None => self.codes[combination],
            Some(combinations) => {
                combinations.binary_search(&combination).map_or(Code::NULL, |index| self.codes[index])
            }
        }
    }
}

/// A two-valued test of a row: NULL is a code like any other.
#[derive(Clone, Debug)]
pub enum ScanFilter {
    In(CodeSource, CodeSet),
    /// True when empty.
    All(Vec<ScanFilter>),
    /// False when empty.
    Any(Vec<ScanFilter>),
}

#[derive(Clone, Debug)]
pub struct ScanAggregate {
    pub input: AggregateInput,
    pub filter: Option<ScanFilter>,
}

#[derive(Clone, Debug)]
pub enum AggregateInput {
    Measure(MeasureId),
    /// A measure whose merged states are wanted instead of values.
    States(MeasureId),
    /// An aggregate of a source's values, each counting once per fact row.
    Codes(Function, CodeSource),
}

/// A scan's result, by column. Without keys there is exactly one group, even over no rows.
#[derive(Debug)]
pub struct ScanResult {
    pub group_count: usize,
    pub keys: Vec<Vec<Code>>,
    /// Over nothing a count is 0 and any other aggregate NULL. A sum of integers is `Int`, or `Numeric` past `i64`.
    pub values: Vec<Vec<Value>>,
    /// Of the aggregates that are [`AggregateInput::States`], which have no place among the values.
    pub states: Vec<CuboidColumn>,
    /// Each group's row in those columns.
    pub state_rows: Vec<u32>,
    pub rows_read: u64,
    /// Enough for the groups, and for sorting them.
    pub reservation: Reservation,
}

#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error("the scan was cancelled")]
    Cancelled,
    #[error("the result is too large to hold in memory")]
    TooLarge,
    /// Whether PostgreSQL raises an error depends on the order in which it adds the rows.
    #[error("a sum may be out of range")]
    Overflow,
    /// The dictionary keeps one spelling of each text, and the rows of a group may all have another.
    #[error("a minimum or maximum is of text that has several spellings")]
    Variants,
    #[error("a measure cannot be derived for a group that has lost rows")]
    Inexact,
    #[error(transparent)]
    Storage(#[from] StorageError),
}

impl AggregateInput {
    pub fn measure(&self) -> Option<MeasureId> {
        match *self {
            AggregateInput::Measure(measure) | AggregateInput::States(measure) => Some(measure),
            AggregateInput::Codes(..) => None,
        }
    }
}

impl CodeSource {
    /// The dictionary that its codes belong to.
    pub fn dictionary<'a>(&'a self, version: &'a CubeVersion) -> &'a Arc<Dictionary> {
        match self {
            CodeSource::Dimension(dimension) => version.dictionary(*dimension),
            CodeSource::Mapped(mapping) => &mapping.dictionary,
        }
    }

    pub fn dimensions(&self) -> &[DimensionId] {
        match self {
            CodeSource::Dimension(dimension) => std::slice::from_ref(dimension),
            CodeSource::Mapped(mapping) => &mapping.dimensions,
        }
    }
}

impl ScanFilter {
    pub fn for_each_source(&self, visit: &mut impl FnMut(&CodeSource)) {
        match self {
            ScanFilter::In(source, _) => visit(source),
            ScanFilter::All(terms) | ScanFilter::Any(terms) => {
                terms.iter().for_each(|term| term.for_each_source(visit))
            }
        }
    }
}
