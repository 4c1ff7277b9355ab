//! The cuboids that a cube's definition declares.

use indexmap::IndexSet;
use num_bigint::BigUint;

use super::{AggregationGroup, DimensionId};

/// Up to this many, the cuboids of overlapping groups are listed to count each once.
const MAX_ENUMERATED_CUBOIDS: u32 = 100_000;

/// What a definition says about cuboids. `D` is how it refers to a dimension.
#[derive(Clone, Debug, PartialEq)]
pub struct CuboidDesign<D = DimensionId> {
    /// Each in its sort order.
    pub cuboids: Vec<Vec<D>>,
    pub groups: Vec<AggregationGroup<D>>,
    /// Cuboids that also answer queries for single rows.
    pub detail_indexes: Vec<Vec<D>>,
    /// What the base cuboid and those of the groups are sorted by first.
    pub shard: Vec<D>,
}

impl<D> Default for CuboidDesign<D> {
    fn default() -> Self {
        CuboidDesign { cuboids: Vec::new(), groups: Vec::new(), detail_indexes: Vec::new(), shard: Vec::new() }
    }
}

impl<D> CuboidDesign<D> {
    /// The same design with each list of dimensions converted.
    pub fn try_map<T, E>(&self, mut convert: impl FnMut(&[D]) -> Result<Vec<T>, E>) -> Result<CuboidDesign<T>, E> {
        Ok(CuboidDesign {
            cuboids: convert_lists(&self.cuboids, &mut convert)?,
            groups: self.groups.iter().map(|group| group.try_map(&mut convert)).collect::<Result<_, _>>()?,
            detail_indexes: convert_lists(&self.detail_indexes, &mut convert)?,
            shard: convert(&self.shard)?,
        })
    }

    pub fn needs_default_cuboids(&self) -> bool {
        self.cuboids.is_empty() && self.groups.is_empty()
    }
}

pub(super) fn convert_lists<D, T, E>(
    lists: &[Vec<D>],
    convert: &mut impl FnMut(&[D]) -> Result<Vec<T>, E>,
) -> Result<Vec<Vec<T>>, E> {
    lists.iter().map(|list| convert(list)).collect()
}

impl CuboidDesign {
    /// How many cuboids it asks for. Past what can be listed, one that two groups share counts twice.
    pub fn count_cuboids(&self) -> BigUint {
        let named = BigUint::from(self.cuboids.len() + self.detail_indexes.len());
        let bound = self.groups.iter().map(AggregationGroup::count_cuboids).sum::<BigUint>() + named;
        if bound <= MAX_ENUMERATED_CUBOIDS.into() { self.list_sort_orders(usize::MAX).len().into() } else { bound }
    }

    /// The sort order of each cuboid that it asks for. The caller has checked their [count](Self::count_cuboids).
    ///
    /// A group's cuboid with as many dimensions as the cube is the base cuboid, and is left out.
    pub fn list_sort_orders(&self, dimensions: usize) -> IndexSet<Vec<DimensionId>> {
        let as_set = |order: &Vec<DimensionId>| order.iter().copied().collect::<std::collections::BTreeSet<_>>();
        let mut orders: IndexSet<_> = self.cuboids.iter().chain(&self.detail_indexes).cloned().collect();
        let mut sets: foldhash::HashSet<_> = orders.iter().map(as_set).collect();
        let grouped = self
            .groups
            .iter()
            .flat_map(AggregationGroup::enumerate_cuboids)
            .filter(|order| order.len() < dimensions && sets.insert(as_set(order)));
        orders.extend(grouped.map(|order| self.apply_shard_order(order)));
        orders
    }

    pub(crate) fn apply_shard_order(&self, mut order: Vec<DimensionId>) -> Vec<DimensionId> {
        order.sort_by_key(|id| self.shard.iter().position(|shard| shard == id).unwrap_or(usize::MAX));
        order
    }
}
