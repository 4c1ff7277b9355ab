//! Measures as mergeable aggregate states, with one implementation for builds, merges and queries.
//!
//! A [`CuboidColumn`] holds one state per row, and a fact row is the state of a single value. An [`Accumulator`] merges
//! states into groups, and then produces either a new column or SQL values. Merging must be associative and
//! commutative, because rows reach a group through any number of cuboids and segments. A distinct count therefore
//! stores its set: two segments with one customer each may have one or two customers in total.

mod exact;
mod histogram;
mod hyperloglog;
mod moments;
mod packed;
mod removal;
mod scalar_sum;
mod sets;
mod sum_last;
mod sums;
#[cfg(test)]
mod tests;
mod top_n;

use std::sync::Arc;

pub use self::exact::FixedWidthColumn;
pub use self::histogram::Histogram;
pub use self::moments::{MIN_RELATIVE_VARIANCE, Moments};
pub use self::packed::PackedStates;
pub(crate) use self::removal::RemovalTracker;
pub use self::removal::{InexactError, RemovalEffect};
pub use self::sets::{IdSetColumn, IdSetColumnBuilder, IdSetRef};
pub use self::sum_last::SumLastState;
pub use self::sums::{FloatSum, IntervalSum};
pub use self::top_n::TopNState;
pub(crate) use self::top_n::compare_sums;

use self::exact::ExactAccumulator;
use self::hyperloglog::HyperLogLog;
use self::packed::{DynAccumulator, create_accumulator};
use self::sets::IdSetAccumulator;
use self::sums::FLOAT8_LIMIT;
use crate::column::dictionary::{Code, Dictionary};
use crate::column::{DictionaryColumn, PackedInts, RowSelection};
use crate::model::{Function, Measure};
use crate::value::{Numeric, Type, Value};

/// An aggregate function with the type of its argument, which together decide the form of the state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AggregateSignature {
    pub function: Function,
    pub ty: Type,
}

/// PostgreSQL might raise an error while adding up these values.
#[derive(Debug)]
pub struct OverflowError;

impl AggregateSignature {
    pub fn from_measure(measure: &Measure) -> AggregateSignature {
        let ty = measure.argument.as_ref().and_then(|argument| argument.ty);
        AggregateSignature::new(measure.function, ty.unwrap_or(Type::Int8))
    }

    /// A variance of integers or numerics is kept as a sum, whose terms are each value's [`square`].
    pub fn new(function: Function, ty: Type) -> AggregateSignature {
        match function {
            Function::Variance if ty.is_integer() => AggregateSignature { function: Function::Sum, ty: Type::Int8 },
            Function::Variance if !ty.is_float() => AggregateSignature { function: Function::Sum, ty },
            _ => AggregateSignature { function: function.state_function(), ty },
        }
    }

    /// Whether its states are [`PackedStates`].
    pub fn is_packed(self) -> bool {
        use Function::*;
        matches!(self.function, Variance | ApproxDistinct | Percentile | SumLast | TopN { .. })
    }

    pub fn is_distinct(self) -> bool {
        self.function == Function::CountDistinct
    }

    /// Whether the state is a dictionary code: only the warehouse knows the order of text and of enum labels.
    pub fn is_dictionary_encoded(self) -> bool {
        matches!(self.function, Function::Min | Function::Max)
            && (self.ty.is_string() || matches!(self.ty, Type::Enum(_)))
    }
}

/// Of an integer or numeric.
pub fn square(value: &Value) -> Value {
    match value {
        Value::Int(integer) if let Some(square) = integer.checked_pow(2) => Value::Int(square),
        Value::Int(integer) => Value::Numeric(Numeric::from_scaled(i128::from(*integer).pow(2), 0)),
        Value::Numeric(number) => Value::Numeric(number.mul(number)),
        _ => Value::Null,
    }
}

#[derive(Debug)]
pub enum CuboidColumn {
    /// A dimension, or a minimum or maximum in a dictionary's order.
    Dictionary(DictionaryColumn),
    Counts(PackedInts),
    /// Sums, minima or maxima that all fit a machine word.
    FixedWidth(FixedWidthColumn),
    /// Sums, minima or maxima of which some do not.
    Values(Vec<Value>),
    FloatSums(Vec<FloatSum>),
    IntervalSums(Vec<IntervalSum>),
    Sets(IdSetColumn),
    Packed(PackedStates),
}

impl CuboidColumn {
    /// The states of a sum, minimum or maximum that have each seen one of `values`, or of a sketch that has seen a hash.
    pub fn from_values(signature: AggregateSignature, values: Vec<Value>) -> CuboidColumn {
        match (signature.function, signature.ty) {
            (Function::Sum, Type::Float4 | Type::Float8) => {
                CuboidColumn::FloatSums(values.iter().map(FloatSum::from_value).collect())
            }
            (Function::Sum, Type::Interval) => {
                CuboidColumn::IntervalSums(values.iter().map(IntervalSum::from_value).collect())
            }
            (Function::ApproxDistinct, _) => CuboidColumn::Packed(HyperLogLog::pack_hashes(&values)),
            _ => FixedWidthColumn::from_values(signature.ty, &values)
                .map_or(CuboidColumn::Values(values), CuboidColumn::FixedWidth),
        }
    }

    /// `row_counts` itself if this column counts the same, as a count does whose argument is never NULL.
    pub fn deduplicate_counts(self, row_counts: Option<&Arc<CuboidColumn>>) -> Arc<CuboidColumn> {
        let duplicate = row_counts.filter(|rows| self.as_counts().is_some() && rows.as_counts() == self.as_counts());
        duplicate.cloned().unwrap_or_else(|| Arc::new(self))
    }

    #[inline]
    pub fn as_dictionary(&self) -> Option<&DictionaryColumn> {
        if let CuboidColumn::Dictionary(coded) = self { Some(coded) } else { None }
    }

    pub fn as_counts(&self) -> Option<&PackedInts> {
        if let CuboidColumn::Counts(counts) = self { Some(counts) } else { None }
    }

    pub fn as_sets(&self) -> Option<&IdSetColumn> {
        if let CuboidColumn::Sets(sets) = self { Some(sets) } else { None }
    }

    pub fn size_bytes(&self) -> usize {
        match self {
            CuboidColumn::Dictionary(coded) => coded.codes.size_bytes(),
            CuboidColumn::Counts(counts) => counts.size_bytes(),
            CuboidColumn::FixedWidth(fixed) => fixed.values.size_bytes() + fixed.scale_tags.size_bytes(),
            CuboidColumn::Values(values) => size_of_val(values.as_slice()),
            CuboidColumn::FloatSums(sums) => size_of_val(sums.as_slice()),
            CuboidColumn::IntervalSums(sums) => size_of_val(sums.as_slice()),
            CuboidColumn::Sets(sets) => sets.size_bytes(),
            CuboidColumn::Packed(packed) => packed.size_bytes(),
        }
    }
}

/// One state per group.
pub struct Accumulator {
    signature: AggregateSignature,
    states: AccumulatorStates,
}

enum AccumulatorStates {
    Codes(Vec<u32>, Arc<Dictionary>),
    Counts(Vec<i64>),
    Exact(ExactAccumulator),
    FloatSums(Vec<FloatSum>),
    IntervalSums(Vec<IntervalSum>),
    Sets(IdSetAccumulator),
    Unpacked(Box<dyn DynAccumulator>),
}

impl Accumulator {
    /// With a dictionary, a minimum or maximum is taken of its codes.
    pub fn new(signature: AggregateSignature, dictionary: Option<&Arc<Dictionary>>) -> Accumulator {
        let states = match (signature.function, signature.ty, dictionary) {
            (Function::Count, ..) => AccumulatorStates::Counts(Vec::new()),
            (Function::CountDistinct, ..) => AccumulatorStates::Sets(IdSetAccumulator::default()),
            (Function::Variance, ..) => AccumulatorStates::Unpacked(create_accumulator::<Moments>()),
            (Function::ApproxDistinct, ..) => AccumulatorStates::Unpacked(create_accumulator::<HyperLogLog>()),
            (Function::Percentile, ..) => AccumulatorStates::Unpacked(create_accumulator::<Histogram>()),
            (Function::SumLast, ..) => AccumulatorStates::Unpacked(create_accumulator::<SumLastState>()),
            (Function::TopN { .. }, ..) => AccumulatorStates::Unpacked(create_accumulator::<TopNState>()),
            (Function::Sum, Type::Float4 | Type::Float8, _) => AccumulatorStates::FloatSums(Vec::new()),
            (Function::Sum, Type::Interval, _) => AccumulatorStates::IntervalSums(Vec::new()),
            (Function::Min | Function::Max, _, Some(dictionary)) => {
                AccumulatorStates::Codes(Vec::new(), dictionary.clone())
            }
            _ => AccumulatorStates::Exact(ExactAccumulator::new(signature)),
        };
        Accumulator { signature, states }
    }

    /// Adds groups that have seen nothing, until there are `groups` of them.
    pub fn grow(&mut self, groups: usize) {
        match &mut self.states {
            AccumulatorStates::Codes(codes, _) => codes.resize(groups, Code::NULL.0),
            AccumulatorStates::Counts(counts) => counts.resize(groups, 0),
            AccumulatorStates::Exact(exact) => exact.grow(groups),
            AccumulatorStates::FloatSums(sums) => sums.resize(groups, FloatSum::NULL),
            AccumulatorStates::IntervalSums(sums) => sums.resize(groups, IntervalSum::default()),
            AccumulatorStates::Sets(unions) => unions.grow(groups),
            AccumulatorStates::Unpacked(states) => states.grow(groups),
        }
    }

    /// Merges the state in each of `rows` into the group with the corresponding one of `numbers`.
    pub fn merge_rows(&mut self, column: &CuboidColumn, rows: &RowSelection, group_ids: &[u32]) {
        let groups = group_ids.iter().map(|&group| group as usize);
        match (&mut self.states, column) {
            (AccumulatorStates::Codes(best, _), CuboidColumn::Dictionary(coded))
                if self.signature.function == Function::Max =>
            {
                coded.codes.for_each_zipped(rows, groups, |group, code| best[group] = best[group].max(code as u32));
            }
            (AccumulatorStates::Codes(best, _), CuboidColumn::Dictionary(coded)) => {
                coded.codes.for_each_zipped(rows, groups, |group, code| {
                    // Counting from one below makes NULL the greatest code, so that it never wins.
                    best[group] = best[group].wrapping_sub(1).min((code as u32).wrapping_sub(1)).wrapping_add(1);
                })
            }
            (AccumulatorStates::Counts(totals), CuboidColumn::Counts(counts)) => match totals.as_mut_slice() {
                [only] => *only += counts.sum(rows) as i64,
                totals => counts.for_each_zipped(rows, groups, |group, count| totals[group] += count),
            },
            (AccumulatorStates::Exact(exact), CuboidColumn::FixedWidth(fixed)) => {
                exact.add_fixed_width(fixed, rows, groups)
            }
            (AccumulatorStates::Exact(exact), CuboidColumn::Values(values)) => exact.add_values(values, rows, groups),
            (AccumulatorStates::FloatSums(totals), CuboidColumn::FloatSums(sums)) => {
                rows.for_each_zipped(sums, groups, |group, sum| totals[group].add(sum));
            }
            (AccumulatorStates::IntervalSums(totals), CuboidColumn::IntervalSums(sums)) => {
                rows.for_each_zipped(sums, groups, |group, sum| totals[group].add(sum));
            }
            (AccumulatorStates::Sets(unions), CuboidColumn::Sets(sets)) => unions.merge_rows(sets, rows, groups),
            (AccumulatorStates::Unpacked(states), CuboidColumn::Packed(packed)) => {
                states.merge_rows(packed, rows, group_ids)
            }
            _ => unreachable!("a rule gives its columns and its accumulators the same form"),
        }
    }

    /// The memory that is held beyond a fixed amount per group.
    pub fn extra_bytes(&self) -> usize {
        match &self.states {
            AccumulatorStates::Sets(unions) => unions.size_bytes(),
            AccumulatorStates::Unpacked(states) => states.size_bytes(),
            _ => 0,
        }
    }

    /// The column of a cuboid with `groups` rows, from columns that each come with the group of every row. No group is
    /// without a row. Only here is `top_n` cut to its capacity.
    pub fn roll_up<'a>(
        mut self,
        inputs: impl Iterator<Item = (&'a CuboidColumn, &'a [u32])>,
        groups: usize,
    ) -> CuboidColumn {
        let AccumulatorStates::Unpacked(kind) = &self.states else {
            self.grow(groups);
            inputs.for_each(|(column, group_ids)| {
                self.merge_rows(column, &RowSelection::Span(0..group_ids.len()), group_ids)
            });
            return self.into_column();
        };
        let mut cells = Vec::new();
        for (column, group_ids) in inputs {
            let CuboidColumn::Packed(packed) = column else { unreachable!("a rule gives all its columns one form") };
            cells.extend(group_ids.iter().copied().zip(packed.0.iter().flatten()));
        }
        cells.sort_unstable_by_key(|&(group, _)| group);
        let capacity =
            if let Function::TopN { capacity } = self.signature.function { capacity as usize } else { usize::MAX };
        CuboidColumn::Packed(kind.roll_up(&cells, capacity))
    }

    pub fn into_column(self) -> CuboidColumn {
        match self.states {
            AccumulatorStates::Codes(codes, dictionary) => {
                CuboidColumn::Dictionary(DictionaryColumn::new(&codes, dictionary))
            }
            AccumulatorStates::Counts(counts) => CuboidColumn::Counts(PackedInts::new(&counts)),
            AccumulatorStates::Exact(exact) => exact.into_column(),
            AccumulatorStates::FloatSums(sums) => CuboidColumn::FloatSums(sums),
            AccumulatorStates::IntervalSums(sums) => CuboidColumn::IntervalSums(sums),
            AccumulatorStates::Sets(unions) => CuboidColumn::Sets(unions.into_sets()),
            AccumulatorStates::Unpacked(states) => CuboidColumn::Packed(states.into_packed()),
        }
    }

    /// The SQL value of each of these groups, none of which is listed twice.
    pub fn finish(self, group_ids: &[u32]) -> Result<Vec<Value>, OverflowError> {
        let groups = group_ids.iter().map(|&group| group as usize);
        match self.states {
            AccumulatorStates::Codes(codes, dictionary) => {
                Ok(groups.map(|group| dictionary.value(Code(codes[group])).clone()).collect())
            }
            AccumulatorStates::Counts(counts) => Ok(groups.map(|group| Value::Int(counts[group])).collect()),
            AccumulatorStates::Exact(exact) => exact.finish(groups),
            AccumulatorStates::FloatSums(sums) => groups.map(|group| sums[group].finish(self.signature.ty)).collect(),
            AccumulatorStates::IntervalSums(sums) => groups.map(|group| sums[group].finish()).collect(),
            AccumulatorStates::Sets(mut unions) => {
                Ok(groups.map(|group| Value::Int(unions.take_len(group) as i64)).collect())
            }
            AccumulatorStates::Unpacked(states) => states.finish(group_ids),
        }
    }
}
