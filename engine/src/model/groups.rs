//! Aggregation groups: the combinations of a list of dimensions, pruned by rules.
//!
//! A group is a product of independent choices. An unconstrained dimension is included or excluded, a joint is included
//! or excluded as a unit, and a hierarchy contributes one of its prefixes. The cuboids can therefore be counted without
//! enumerating them: a group of forty unconstrained dimensions is rejected immediately.

use num_bigint::BigUint;

use super::DimensionId;
use super::design::convert_lists;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AggregationGroup<D = DimensionId> {
    /// In sort order. Those that only a rule names come after them.
    pub dimensions: Vec<D>,
    /// In every cuboid, and sorted by first.
    pub mandatory: Vec<D>,
    /// Each from its coarsest level to its finest.
    pub hierarchies: Vec<Vec<D>>,
    pub joints: Vec<Vec<D>>,
    /// A hierarchy or a joint counts as one, and a mandatory dimension as none.
    pub max_dimensions: Option<u16>,
}

impl<D> Default for AggregationGroup<D> {
    fn default() -> Self {
        let (dimensions, mandatory, hierarchies, joints) = Default::default();
        AggregationGroup { dimensions, mandatory, hierarchies, joints, max_dimensions: None }
    }
}

impl<D> AggregationGroup<D> {
    pub fn try_map<T, E>(&self, convert: &mut impl FnMut(&[D]) -> Result<Vec<T>, E>) -> Result<AggregationGroup<T>, E> {
        Ok(AggregationGroup {
            dimensions: convert(&self.dimensions)?,
            mandatory: convert(&self.mandatory)?,
            hierarchies: convert_lists(&self.hierarchies, convert)?,
            joints: convert_lists(&self.joints, convert)?,
            max_dimensions: self.max_dimensions,
        })
    }

    /// The dimensions that its rules name. None may come twice.
    pub fn constrained_dimensions(&self) -> impl Iterator<Item = &D> {
        self.mandatory.iter().chain(self.hierarchies.iter().chain(&self.joints).flatten())
    }
}

impl AggregationGroup {
    /// For each choice, the ways in which it can add dimensions to a cuboid.
    fn list_choices(&self) -> Vec<Vec<&[DimensionId]>> {
        let free =
            self.dimensions.iter().filter(|id| self.constrained_dimensions().all(|constrained| constrained != *id));
        let wholes = free.map(std::slice::from_ref).chain(self.joints.iter().map(Vec::as_slice));
        let prefixes = self.hierarchies.iter().map(|levels| (1..=levels.len()).map(|end| &levels[..end]).collect());
        wholes.filter(|whole| !whole.is_empty()).map(|whole| vec![whole]).chain(prefixes).collect()
    }

    fn clamp_choice_count(&self, choices: usize) -> usize {
        self.max_dimensions.map_or(choices, |limit| choices.min(limit.into()))
    }

    pub(super) fn count_cuboids(&self) -> BigUint {
        let choices = self.list_choices();
        // By how many choices add something.
        let mut counts = vec![BigUint::ZERO; self.clamp_choice_count(choices.len()) + 1];
        counts[0] = 1u8.into();
        for alternatives in &choices {
            for taken in (1..counts.len()).rev() {
                let more = &counts[taken - 1] * alternatives.len();
                counts[taken] += more;
            }
        }
        counts.into_iter().skip(usize::from(self.mandatory.is_empty())).sum()
    }

    pub(super) fn enumerate_cuboids(&self) -> impl Iterator<Item = Vec<DimensionId>> {
        let choices = self.list_choices();
        let (mut cuboids, limit) = (vec![(0, self.mandatory.clone())], self.clamp_choice_count(choices.len()));
        for alternatives in choices {
            let open = cuboids.iter().filter(|(taken, _)| *taken < limit);
            let wider = open.flat_map(|(taken, own)| {
                alternatives.iter().map(move |alternative| (taken + 1, [own, *alternative].concat()))
            });
            cuboids.extend(wider.collect::<Vec<_>>());
        }
        cuboids.into_iter().filter(|(_, cuboid)| !cuboid.is_empty()).map(|(_, mut cuboid)| {
            let sort_index = |id: &DimensionId| self.dimensions.iter().position(|own| own == id).unwrap_or(usize::MAX);
            cuboid[self.mandatory.len()..].sort_by_key(sort_index);
            cuboid
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The rules as a test of one combination.
    fn is_combination_allowed(group: &AggregationGroup, has: impl Fn(&DimensionId) -> bool + Copy) -> bool {
        let is_prefix = |levels: &Vec<_>| levels.windows(2).all(|pair| has(&pair[0]) || !has(&pair[1]));
        let free = group
            .dimensions
            .iter()
            .filter(|id| has(id) && group.constrained_dimensions().all(|constrained| constrained != *id))
            .count();
        let units = group.hierarchies.iter().chain(&group.joints).filter(|unit| unit.iter().any(has)).count();
        group.mandatory.iter().all(has)
            && group.hierarchies.iter().all(is_prefix)
            && group.joints.iter().all(|joint| joint.iter().all(has) || !joint.iter().any(has))
            && group.max_dimensions.is_none_or(|limit| free + units <= limit.into())
    }

    #[test]
    fn the_cuboids_and_their_count_are_the_combinations_that_the_rules_allow() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let dimensions: Vec<_> = (0..random.u16(1..10)).map(DimensionId).collect();
            let (mut rest, max_dimensions) = (dimensions.clone(), random.bool().then(|| random.u16(0..4)));
            random.shuffle(&mut rest);
            let mut take = || rest.split_off(rest.len().saturating_sub(random.usize(0..4)));
            let (mandatory, hierarchies, joints) = (take(), vec![take(), take()], vec![take()]);
            let group = AggregationGroup { dimensions, mandatory, hierarchies, joints, max_dimensions };
            let masks = 1..1u32 << group.dimensions.len();
            let expected: Vec<_> =
                masks.filter(|mask| is_combination_allowed(&group, |id| mask >> id.0 & 1 == 1)).collect();
            let mut listed: Vec<u32> =
                group.enumerate_cuboids().map(|cuboid| cuboid.iter().map(|id| 1 << id.0).sum()).collect();
            listed.sort_unstable();
            assert_eq!((group.count_cuboids(), listed), (expected.len().into(), expected), "{group:?}");
        }
    }
}
