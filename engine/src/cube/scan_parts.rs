//! The parts that a scan of one cuboid reads, with their zone maps in the version's dictionary codes.

use std::ops::Range;
use std::sync::Arc;

use super::CubeVersion;
use crate::model::DimensionId;
use crate::model::manifest::CuboidId;
use crate::storage::Part;

/// Together they count each fact row of the version once.
pub struct ScanPartList {
    /// Of the cuboid's rollups, when these were chosen.
    generation: u64,
    pub parts: Vec<ScanPart>,
    /// How many of them are stored or rolled up, as opposed to an overlay or a delta.
    pub stored_count: usize,
}

#[derive(Clone)]
pub struct ScanPart {
    pub part: Arc<Part>,
    /// For each dimension in the part's order, a range that holds its codes.
    pub zone_map: Arc<[Range<u32>]>,
    /// It holds removed rows.
    pub is_removal: bool,
}

impl ScanPart {
    pub fn new(version: &CubeVersion, part: Arc<Part>) -> ScanPart {
        let zone = |(&dimension, [least, greatest]): (&DimensionId, &[_; 2])| {
            let dictionary = version.dictionary(dimension);
            match (dictionary.find_code(least), dictionary.find_code(greatest)) {
                (Some(least), Some(greatest)) if least <= greatest => least.0..greatest.0 + 1,
                // The part cannot be pruned, and loading it reports the damage.
                _ => 0..dictionary.len() as u32,
            }
        };
        ScanPart { zone_map: part.order.iter().zip(&part.zone_map).map(zone).collect(), part, is_removal: false }
    }

    /// A dimension's place in the sort order.
    #[inline]
    pub fn find_sort_index(&self, dimension: DimensionId) -> Option<usize> {
        self.part.order.iter().position(|&own| own == dimension)
    }
}

impl CubeVersion {
    pub(crate) fn get_scan_parts(&self, cuboid: CuboidId) -> Arc<ScanPartList> {
        let rollups = &self.contents.cuboids[cuboid.index()].rollups;
        let generation = rollups.generation();
        let slot = &self.scan_parts[cuboid.index()];
        if let Some(scan_parts) = slot.read().as_ref().filter(|scan_parts| scan_parts.generation == generation) {
            return scan_parts.clone();
        }
        let (list, stored_count) = if let Some(delta) = &self.delta {
            let stored = delta.stored_version.get_scan_parts(cuboid);
            let added = delta.added.list_parts(cuboid).map(|part| ScanPart::new(self, part.clone()));
            let removed = delta
                .removed
                .list_parts(cuboid)
                .map(|part| ScanPart { is_removal: true, ..ScanPart::new(self, part.clone()) });
            (stored.parts.iter().cloned().chain(added).chain(removed).collect(), stored.stored_count)
        } else {
            let parts = rollups.substitute_rollup(self.contents.parts(cuboid).cloned().collect());
            let stored_count = parts.len();
            (
                parts.into_iter().chain(self.contents.overlay.clone()).map(|part| ScanPart::new(self, part)).collect(),
                stored_count,
            )
        };
        slot.write().insert(Arc::new(ScanPartList { generation, parts: list, stored_count })).clone()
    }
}
