//! Cuboids in memory: columns of codes and of measure states.

mod field_map;
mod roll_up;
mod subtract;

use std::sync::Arc;

pub use self::field_map::FieldMap;
pub use self::roll_up::{count_group_sizes, estimate_sort_bytes, roll_up};
pub use self::subtract::{negate_table, split_by_keys, subtract_rows};
use crate::column::DictionaryColumn;

use crate::aggregate::CuboidColumn;
use crate::model::DimensionId;
use crate::model::manifest::Field;

/// Some columns of some rows. Whoever asks for a column has made sure that the table has it.
#[derive(Clone, Debug, Default)]
pub struct CuboidTable {
    pub row_count: usize,
    pub columns: FieldMap<Arc<CuboidColumn>>,
}

impl CuboidTable {
    #[inline]
    pub fn column(&self, field: Field) -> &Arc<CuboidColumn> {
        self.columns.get(field).expect("the column was loaded")
    }

    #[inline]
    pub fn dimension(&self, dimension: DimensionId) -> &DictionaryColumn {
        self.column(Field::Dimension(dimension)).as_dictionary().expect("dimensions are coded")
    }

    pub fn size_bytes(&self) -> usize {
        self.columns.iter().map(|(_, column)| column.size_bytes()).sum()
    }

    /// For each prefix of `order`, by which the table is sorted, how many distinct keys it has.
    pub fn count_prefix_keys(&self, order: &[DimensionId]) -> Vec<u32> {
        let mut starts_key = vec![false; self.row_count.saturating_sub(1)];
        let mut count = 1;
        let count_through = |&dimension: &DimensionId| {
            let codes = &self.dimension(dimension).codes;
            if count < self.row_count && codes.min() < codes.max() {
                let codes = codes.map(&codes.all_rows(), |code| code as u32);
                let neighbours = codes.iter().zip(&codes[1..]);
                starts_key.iter_mut().zip(neighbours).for_each(|(starts, (code, next))| *starts |= code != next);
                count = 1 + starts_key.iter().map(|&starts| u32::from(starts)).sum::<u32>() as usize;
            }
            count as u32
        };
        order.iter().map(count_through).collect()
    }
}
