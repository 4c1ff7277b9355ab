//! The scan's inner loop: tests rows, groups them and merges their states, a block at a time.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use smallvec::SmallVec;

use super::group::{Grouper, KeyBounds};
use super::predicate::{RowTest, compact_rows};
use super::removal::ScanRemovals;
use super::{AggregateInput, CodeSource, PreparedScan, ScanError, ScanResult};
use crate::aggregate::{Accumulator, AggregateSignature, CuboidColumn, IdSetColumn, Moments, square};
use crate::column::dictionary::{Code, Dictionary};
use crate::column::{BLOCK_ROWS, DictionaryColumn, PackedInts, RowSelection};
use crate::cube::CubeVersion;
use crate::cuboid::CuboidTable;
use crate::memory::{MemoryPoolKind, Reservation};
use crate::model::manifest::Field;
use crate::model::{Function, MeasureId};
use crate::value::{Interval, Numeric, Value};

/// A span shorter than this is gathered with others, because starting on a block has a cost of its own.
const MIN_SPAN_ROWS: usize = 128;
/// What a group takes in a hash table and in being sorted and, per aggregate, in a state and a result.
const GROUP_BYTES: usize = 64;
const AGGREGATE_BYTES: usize = 64;

/// A table, and the tests that its seek has not already decided.
pub struct ScanTarget<'a> {
    pub table: Arc<CuboidTable>,
    pub tests: SmallVec<&'a RowTest, 4>,
    /// By aggregate, if they are not those of the task.
    pub aggregate_tests: Option<&'a [Option<RowTest>]>,
    pub is_removal: bool,
}

/// What the workers of one scan share.
pub struct ScanTask<'a> {
    pub scan: &'a PreparedScan,
    /// By aggregate.
    pub aggregate_tests: SmallVec<Option<RowTest>, 4>,
    pub cancelled: &'a AtomicBool,
}

impl ScanTask<'_> {
    pub fn check_cancelled(&self) -> Result<(), ScanError> {
        if self.cancelled.load(Ordering::Relaxed) { Err(ScanError::Cancelled) } else { Ok(()) }
    }

    fn group_bytes(&self) -> usize {
        GROUP_BYTES + size_of::<Code>() * self.scan.keys.len() + AGGREGATE_BYTES * self.scan.aggregates.len()
    }
}

pub struct ScanWorker<'a> {
    task: &'a ScanTask<'a>,
    grouper: Grouper,
    accumulators: SmallVec<Accumulator, 2>,
    removals: Option<ScanRemovals>,
    rows_read: u64,
    reservation: Reservation,
    mask: Vec<bool>,
    selections: [Vec<u32>; 2],
    codes: Vec<Code>,
    group_ids: Vec<u32>,
}

impl<'a> ScanWorker<'a> {
    pub fn new(task: &'a ScanTask<'a>, bounds: KeyBounds, rows: usize) -> ScanWorker<'a> {
        let version = &task.scan.version;
        let mut memory = version.memory().reserve(MemoryPoolKind::Query);
        let matches = rows.min(task.scan.access_path.estimated_rows as usize);
        let direct = Grouper::try_new_direct(&bounds, |slots| {
            slots <= matches && memory.resize(slots * task.group_bytes()).is_ok()
        });
        let grouper = direct.unwrap_or_else(|| Grouper::new(bounds, rows));
        let accumulator = |input: &AggregateInput| match input {
            AggregateInput::Measure(id) | AggregateInput::States(id) => {
                let dictionary = version.contents.dictionaries.get(Field::Measure(*id));
                Accumulator::new(AggregateSignature::from_measure(version.model().measure(*id)), dictionary)
            }
            AggregateInput::Codes(function, source) => {
                let dictionary = source.dictionary(version);
                Accumulator::new(AggregateSignature::new(*function, dictionary.ty()), Some(dictionary))
            }
        };
        let accumulators = task.scan.aggregates.iter().map(|aggregate| accumulator(&aggregate.input)).collect();
        let (mask, selected, codes, groups) = Default::default();
        ScanWorker {
            task,
            grouper,
            accumulators,
            removals: ScanRemovals::new(task.scan),
            rows_read: 0,
            reservation: memory,
            mask,
            selections: selected,
            codes,
            group_ids: groups,
        }
    }

    pub fn scan_spans(&mut self, target: &ScanTarget, spans: &[Range<u32>]) -> Result<(), ScanError> {
        let mut gathered = Vec::new();
        for span in spans {
            if span.len() < MIN_SPAN_ROWS && spans.len() > 1 {
                if gathered.is_empty() {
                    gathered.reserve((spans.len() * MIN_SPAN_ROWS).min(BLOCK_ROWS));
                }
                gathered.extend(span.clone());
                if gathered.len() + MIN_SPAN_ROWS > BLOCK_ROWS {
                    self.scan_block(target, RowSelection::Indexes(&gathered))?;
                    gathered.clear();
                }
                continue;
            }
            let (mut start, end) = (span.start as usize, span.end as usize);
            while start < end {
                let block = start..end.min((start + 1).next_multiple_of(BLOCK_ROWS));
                start = block.end;
                if block.len() < BLOCK_ROWS
                    || !target.tests.iter().any(|test| test.can_skip_block(&target.table, block.start))
                {
                    self.scan_block(target, RowSelection::Span(block))?;
                }
            }
        }
        if gathered.is_empty() { Ok(()) } else { self.scan_block(target, RowSelection::Indexes(&gathered)) }
    }

    fn scan_block(&mut self, target: &ScanTarget, rows: RowSelection) -> Result<(), ScanError> {
        self.rows_read += rows.len() as u64;
        let (version, table) = (&self.task.scan.version, &*target.table);
        let [mut first, mut second] = std::mem::take(&mut self.selections);
        // Comparisons are vectorised, so they see every row. The other tests see only the rows that are left.
        let (vectorised_tests, scalar_tests) =
            target.tests.split_at(target.tests.partition_point(|test| test.is_vectorised()));
        let rows = select_rows(version, table, vectorised_tests, rows, &mut self.mask, &mut first);
        let rows = select_rows(version, table, scalar_tests, rows, &mut self.mask, &mut second);
        if rows.len() > 0 {
            self.aggregate_rows(target, &rows)?;
        }
        self.selections = [first, second];
        self.check_limits()
    }

    fn aggregate_rows(&mut self, target: &ScanTarget, rows: &RowSelection) -> Result<(), ScanError> {
        let (scan, table) = (self.task.scan, &*target.table);
        self.codes.resize(scan.keys.len() * rows.len(), Code::NULL);
        for (key, codes) in scan.keys.iter().zip(self.codes.chunks_mut(rows.len())) {
            key.for_each_code(&scan.version, table, rows, codes, |slot, code| *slot = Code(code));
        }
        self.grouper.assign_groups(&self.codes, rows.len(), &mut self.group_ids);
        if let Some(removals) = &mut self.removals {
            removals.grow(self.grouper.len());
            removals.count_rows(table, rows, &self.group_ids);
        }
        let aggregate_tests = target.aggregate_tests.unwrap_or(&self.task.aggregate_tests);
        for (index, (test, accumulator)) in aggregate_tests.iter().zip(&mut self.accumulators).enumerate() {
            accumulator.grow(self.grouper.len());
            let (mut selected, mut selected_groups) = (Vec::new(), Vec::new());
            let (rows, groups) = match test {
                Some(test) => {
                    let passing =
                        select_rows(&scan.version, table, &[test], rows.clone(), &mut self.mask, &mut selected);
                    compact_rows(&RowSelection::Indexes(&self.group_ids), &self.mask, &mut selected_groups);
                    (passing, &selected_groups)
                }
                None => (rows.clone(), &self.group_ids),
            };
            if !groups.is_empty()
                && self.removals.as_mut().is_none_or(|it| it.track_rows(scan, index, target, &rows, groups))
            {
                accumulate_input(&scan.version, &scan.aggregates[index].input, table, &rows, groups, accumulator)?;
            }
        }
        Ok(())
    }

    fn check_limits(&mut self) -> Result<(), ScanError> {
        let extra_bytes: usize = self
            .accumulators
            .iter()
            .map(Accumulator::extra_bytes)
            .chain(self.removals.iter().map(|it| it.estimate_bytes(self.grouper.len(), AGGREGATE_BYTES)))
            .sum();
        self.task.check_cancelled()?;
        self.reservation
            .resize(self.grouper.len() * self.task.group_bytes() + extra_bytes)
            .map_err(|_| ScanError::TooLarge)
    }

    /// Takes over another worker's groups, as if they were the rows of a cuboid.
    pub fn merge_worker(&mut self, other: ScanWorker) -> Result<(), ScanError> {
        let other_groups = other.grouper.list_groups();
        self.rows_read += other.rows_read;
        self.grouper.assign_groups(
            &other.grouper.decode_keys(&other_groups).concat(),
            other_groups.len(),
            &mut self.group_ids,
        );
        for (accumulator, other_accumulator) in self.accumulators.iter_mut().zip(other.accumulators) {
            accumulator.grow(self.grouper.len());
            accumulator.merge_accumulator(other_accumulator, other.grouper.len(), &other_groups, &self.group_ids);
        }
        if let Some((removals, other_removals)) = self.removals.as_mut().zip(other.removals) {
            removals.grow(self.grouper.len());
            removals.merge(other_removals, other.grouper.len(), &other_groups, &self.group_ids);
        }
        self.check_limits()
    }

    pub fn finish(mut self) -> Result<ScanResult, ScanError> {
        let mut order = self.grouper.list_groups();
        self.accumulators.iter_mut().for_each(|accumulator| accumulator.grow(self.grouper.len()));
        if let Some(mut removals) = self.removals {
            removals.grow(self.grouper.len());
            removals.finish(self.task.scan, &mut order, &mut self.accumulators)?;
        }
        let (mut values, mut states) = (Vec::with_capacity(self.accumulators.len()), Vec::new());
        for (accumulator, aggregate) in self.accumulators.into_iter().zip(&self.task.scan.aggregates) {
            match aggregate.input {
                AggregateInput::States(_) => states.push(accumulator.into_column()),
                _ => values.push(accumulator.finish(&order).map_err(|_| ScanError::Overflow)?),
            }
        }
        let keys = self.grouper.decode_keys(&order);
        Ok(ScanResult {
            group_count: order.len(),
            keys,
            values,
            states,
            state_rows: order,
            rows_read: self.rows_read,
            reservation: self.reservation,
        })
    }
}

/// Those of `rows` that pass every test. If there is a test, `mask` tells which they were.
fn select_rows<'a>(
    version: &CubeVersion,
    table: &CuboidTable,
    tests: &[&RowTest],
    rows: RowSelection<'a>,
    mask: &mut Vec<bool>,
    selected: &'a mut Vec<u32>,
) -> RowSelection<'a> {
    if tests.is_empty() {
        return rows;
    }
    mask.clear();
    mask.resize(rows.len(), true);
    tests.iter().for_each(|test| test.apply(version, table, &rows, mask));
    // Most blocks that have a failing row have one near their start.
    if mask.chunks(64).all(|chunk| chunk.iter().fold(true, |all, &mask| all & mask)) {
        return rows;
    }
    compact_rows(&rows, mask, selected);
    RowSelection::Indexes(selected)
}

fn accumulate_input(
    version: &CubeVersion,
    input: &AggregateInput,
    table: &CuboidTable,
    rows: &RowSelection,
    groups: &[u32],
    accumulator: &mut Accumulator,
) -> Result<(), ScanError> {
    match input {
        AggregateInput::Measure(measure) | AggregateInput::States(measure) => {
            accumulator.merge_rows(table.column(Field::Measure(*measure)), rows, groups)
        }
        AggregateInput::Codes(function, source) => {
            let states = build_code_states(
                *function,
                source.dictionary(version),
                &read_codes(version, source, table, rows),
                || read_weights(table, rows),
            )?;
            accumulator.merge_rows(&states, &RowSelection::Span(0..rows.len()), groups);
        }
    }
    Ok(())
}

pub(super) fn read_codes(
    version: &CubeVersion,
    source: &CodeSource,
    table: &CuboidTable,
    rows: &RowSelection,
) -> Vec<u32> {
    let mut codes = vec![0; rows.len()];
    source.for_each_code(version, table, rows, &mut codes, |slot, code| *slot = code);
    codes
}

/// How many fact rows each of `rows` stands for.
pub(super) fn read_weights(table: &CuboidTable, rows: &RowSelection) -> Vec<i64> {
    table.column(Field::Measure(MeasureId::ROWS)).as_counts().expect("count(*) is a count").map(rows, |count| count)
}

/// The states that rows with these `codes` would have if `function` of their values were a measure.
///
/// A cuboid row stands for many fact rows, so a count or sum takes its value that many times.
pub(super) fn build_code_states(
    function: Function,
    dictionary: &Arc<Dictionary>,
    codes: &[u32],
    get_weights: impl FnOnce() -> Vec<i64>,
) -> Result<CuboidColumn, ScanError> {
    let values = codes.iter().map(|&code| dictionary.value(Code(code)));
    let sums = |terms: Option<Vec<Value>>| {
        Ok(CuboidColumn::from_values(
            AggregateSignature::new(function, dictionary.ty()),
            terms.ok_or(ScanError::Overflow)?,
        ))
    };
    match function {
        Function::Min | Function::Max => Ok(CuboidColumn::Dictionary(DictionaryColumn::new(codes, dictionary.clone()))),
        Function::CountDistinct => {
            Ok(CuboidColumn::Sets(IdSetColumn::from_ids(codes.iter().map(|&code| (code != 0).then_some(code)))))
        }
        Function::Count => {
            let counts = codes.iter().zip(get_weights()).map(|(&code, weight)| if code == 0 { 0 } else { weight });
            Ok(CuboidColumn::Counts(PackedInts::new(&counts.collect::<Vec<_>>())))
        }
        Function::Sum => {
            sums(values.zip(get_weights()).map(|(value, weight)| multiply_by_count(value, weight)).collect())
        }
        Function::Variance if dictionary.ty().is_float() => Ok(Moments::build_column(
            values.zip(get_weights()).map(|(value, weight)| Moments::from_value(value, weight)),
        )),
        Function::Variance => {
            sums(values.zip(get_weights()).map(|(value, weight)| multiply_by_count(&square(value), weight)).collect())
        }
        _ => unreachable!("the other functions are only ever stored"),
    }
}

/// The sum of `count` copies of a value. `None` on overflow.
fn multiply_by_count(value: &Value, count: i64) -> Option<Value> {
    Some(match value {
        Value::Int(integer) => match integer.checked_mul(count) {
            Some(product) => Value::Int(product),
            None => Value::Numeric(Numeric::from_scaled(i128::from(*integer) * i128::from(count), 0)),
        },
        Value::Numeric(number) => Value::Numeric(number.mul(&count.into())),
        Value::Float(number) => {
            Value::Float(Some(number * count as f64).filter(|product| product.is_finite() == number.is_finite())?)
        }
        Value::Interval(interval) => {
            let part = |part: i32| i64::from(part).checked_mul(count)?.try_into().ok();
            let micros = interval.micros.checked_mul(count)?;
            Value::Interval(Interval { months: part(interval.months)?, days: part(interval.days)?, micros })
        }
        _ => Value::Null,
    })
}
