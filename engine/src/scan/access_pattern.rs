//! [`AccessPattern`]: the dimensions that a scan reads and filters, without its constants. Cuboids are selected from a
//! log of these patterns.

use std::sync::Arc;

use smallvec::SmallVec;

use super::PreparedScan;
use crate::model::DimensionId;
use crate::model::manifest::Field;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AccessPattern {
    /// The dimensions that it could seek on.
    pub restrictions: SmallVec<DimensionRestriction, 6>,
    /// Every dimension that it reads.
    pub dimensions: SmallVec<DimensionId, 12>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DimensionRestriction {
    pub dimension: DimensionId,
    /// How many of the dimension's values pass, and how many runs of neighbours they form.
    pub value_count: u32,
    pub range_count: u32,
}

impl PreparedScan {
    pub fn to_access_pattern(&self) -> AccessPattern {
        let restrictions = self.filter.code_sets.iter().map(|(dimension, set)| DimensionRestriction {
            dimension: *dimension,
            value_count: set.ranges().iter().map(|range| range.end - range.start).sum(),
            range_count: set.ranges().len() as u32,
        });
        let dimension = |field: &Field| if let Field::Dimension(id) = field { Some(*id) } else { None };
        AccessPattern {
            restrictions: restrictions.collect(),
            dimensions: self.fields.iter().filter_map(dimension).collect(),
        }
    }

    /// About how many rows of the cuboid pass the filter.
    pub fn estimated_rows(&self) -> usize {
        self.access_path.estimated_rows as usize
    }

    /// The sort order of the cuboid that it reads.
    pub fn cuboid_order(&self) -> &Arc<[DimensionId]> {
        &self.version.contents.cuboids[self.cuboid.index()].order
    }
}
