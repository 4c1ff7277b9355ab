//! Aggregate states serialized as one byte string per row, both in memory and in files.
//!
//! Most rows of a fine-grained cuboid aggregate a single value, and a separate data structure per row would use many
//! times that value's size. States are therefore deserialized only during a merge. The empty string is the initial
//! state.

use arrow_array::builder::LargeBinaryBuilder;
use arrow_array::{Array, LargeBinaryArray};

use super::OverflowError;
use crate::column::RowSelection;
use crate::value::Value;

/// One state per row.
#[derive(Debug)]
pub struct PackedStates(pub LargeBinaryArray);

impl PackedStates {
    /// A row for each of `items`, which `write` appends to an empty cell.
    pub(super) fn from_items<T>(
        items: impl IntoIterator<Item = T>,
        mut write: impl FnMut(T, &mut Vec<u8>),
    ) -> PackedStates {
        let (mut builder, mut cell) = (LargeBinaryBuilder::new(), Vec::new());
        for item in items {
            cell.clear();
            write(item, &mut cell);
            builder.append_value(&cell);
        }
        let mut cells = builder.finish();
        cells.shrink_to_fit();
        PackedStates(cells)
    }

    pub fn size_bytes(&self) -> usize {
        self.0.get_buffer_memory_size()
    }

    pub(crate) fn unpack_state<S: AggregateState>(&self, row: usize) -> S {
        let mut state = S::default();
        state.merge_packed(StateReader(self.0.value(row)));
        state
    }
}

/// What is left of a cell.
pub(crate) struct StateReader<'a>(pub &'a [u8]);

impl<'a> StateReader<'a> {
    pub fn read_array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.read_slice(N)?.try_into().ok()
    }

    pub fn read_i64(&mut self) -> Option<i64> {
        self.read_array().map(i64::from_le_bytes)
    }

    pub fn read_f64(&mut self) -> Option<f64> {
        self.read_array().map(f64::from_le_bytes)
    }

    /// The inverse of [`write_bytes`].
    pub fn read_bytes(&mut self) -> Option<&'a [u8]> {
        let len = self.read_array().map(u32::from_le_bytes)?;
        self.read_slice(len as usize)
    }

    fn read_slice(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }
}

pub(super) fn write_bytes(bytes: &[u8], cell: &mut Vec<u8>) {
    cell.extend((bytes.len() as u32).to_le_bytes());
    cell.extend(bytes);
}

pub(crate) trait AggregateState: Default + Send + 'static {
    /// Merges in a packed state. `None` when the cell held none.
    fn merge_packed(&mut self, cell: StateReader) -> Option<()>;

    fn pack(self, cell: &mut Vec<u8>);

    fn finish(self) -> Result<Value, OverflowError>;

    fn heap_bytes(&self) -> usize {
        0
    }

    /// Forgets all but `capacity` entries, if it is a kind of state that may.
    fn truncate(&mut self, _capacity: usize) {}
}

/// One unpacked state per group, of whichever kind.
pub(super) trait DynAccumulator: Send {
    fn grow(&mut self, groups: usize);
    fn merge_rows(&mut self, column: &PackedStates, rows: &RowSelection, groups: &[u32]);
    fn size_bytes(&self) -> usize;
    /// A stored state for each run of cells with one group, unpacked one at a time.
    fn roll_up(&self, cells: &[(u32, &[u8])], capacity: usize) -> PackedStates;
    fn into_packed(self: Box<Self>) -> PackedStates;
    fn finish(self: Box<Self>, groups: &[u32]) -> Result<Vec<Value>, OverflowError>;
}

#[derive(Default)]
struct GroupStates<S> {
    states: Vec<S>,
    heap_bytes: usize,
}

pub(super) fn create_accumulator<S: AggregateState>() -> Box<dyn DynAccumulator> {
    Box::new(GroupStates::<S>::default())
}

impl<S: AggregateState> DynAccumulator for GroupStates<S> {
    fn grow(&mut self, groups: usize) {
        self.states.resize_with(groups, S::default);
    }

    fn merge_rows(&mut self, column: &PackedStates, rows: &RowSelection, groups: &[u32]) {
        for (position, &group) in groups.iter().enumerate() {
            let state = &mut self.states[group as usize];
            self.heap_bytes -= state.heap_bytes();
            state.merge_packed(StateReader(column.0.value(rows.get(position))));
            self.heap_bytes += state.heap_bytes();
        }
    }

    fn size_bytes(&self) -> usize {
        size_of_val(self.states.as_slice()) + self.heap_bytes
    }

    fn roll_up(&self, cells: &[(u32, &[u8])], capacity: usize) -> PackedStates {
        PackedStates::from_items(cells.chunk_by(|left, right| left.0 == right.0), |run, merged| {
            if let [(_, only)] = run {
                return merged.extend_from_slice(only);
            }
            let mut state = S::default();
            run.iter().for_each(|(_, cell)| _ = state.merge_packed(StateReader(cell)));
            state.truncate(capacity);
            state.pack(merged);
        })
    }

    fn into_packed(self: Box<Self>) -> PackedStates {
        PackedStates::from_items(self.states, S::pack)
    }

    fn finish(mut self: Box<Self>, groups: &[u32]) -> Result<Vec<Value>, OverflowError> {
        groups.iter().map(|&group| std::mem::take(&mut self.states[group as usize]).finish()).collect()
    }
}
