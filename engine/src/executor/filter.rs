//! Converts the predicates of a [`CubeScanNode`] to value tests, and value tests to filters on dictionary codes.

use std::cmp::Ordering;
use std::ops::Bound;
use std::sync::Arc;

use super::buckets::{BoundaryTest, UNALIGNED_RANGE};
use super::{ExecutionContext, QueryExecution};
use crate::column::dictionary::{self, CodeSet, Dictionary};
use crate::cube::CubeVersion;
use crate::miss::Miss;
use crate::model::condition::{Condition, ValueTest};
use crate::model::{Dimension, DimensionId};
use crate::plan::{CubeScanNode, LocalTest, LocalTestKind, Predicate, PredicateLeaf, is_operand, reads_bucket};
use crate::scan::{CodeSource, ScanFilter};
use crate::sql::tree::{Expr, Op};
use crate::value::{Type, Value};

/// A leaf whose operands have been read.
#[derive(Clone)]
pub enum ResolvedLeaf {
    Constant(bool),
    Exact(DimensionId, ValueTest),
    Boundary(BoundaryTest),
    /// The upstream must evaluate it for each value. Every row that passes also passes the test, if there is one.
    Upstream(Option<(DimensionId, ValueTest)>),
}

/// The filter of each leaf of a block.
pub struct LeafFilters(Vec<ScanFilter>);

impl<U: ExecutionContext + Send> QueryExecution<'_, U> {
    pub(super) async fn resolve_leaves(&mut self, index: usize, reads_scan_nodes: bool) -> Result<(), U::Error> {
        let scan_node = &self.plan.scan_nodes[index];
        for (position, leaf) in
            scan_node.leaves.iter().enumerate().filter(|(_, leaf)| leaf.reads_scan_nodes == reads_scan_nodes)
        {
            let resolved = match &leaf.local_test {
                Some(local) => match (
                    self.resolve_leaf(leaf, local, scan_node.model.dimension(local.dimension)).await?,
                    &local.grain,
                ) {
                    (resolved, None) => resolved,
                    (ResolvedLeaf::Exact(_, test), Some(grain)) => {
                        BoundaryTest::resolve_leaf(grain, &test).ok_or(UNALIGNED_RANGE)?
                    }
                    _ => {
                        return Err(Miss::Declined(
                            "a grain's column is compared with a time that is ambiguous or of another type",
                        )
                        .into());
                    }
                },
                None if leaf.expr.as_node().collect_dimensions().is_empty() => {
                    let truth =
                        Box::pin(self.evaluate_operands(leaf.expr.clone().cast(Type::Bool).as_node(), leaf.is_policy))
                            .await?;
                    ResolvedLeaf::Constant(truth.values == [Value::Bool(leaf.expected)])
                }
                None => ResolvedLeaf::Upstream(None),
            };
            let is_ignored = leaf.is_optional && matches!(resolved, ResolvedLeaf::Upstream(_));
            self.resolved_leaves[index][position] =
                Some(if is_ignored { ResolvedLeaf::Constant(true) } else { resolved });
        }
        Ok(())
    }

    pub(super) async fn build_leaf_filters(
        &mut self,
        index: usize,
        version: &Arc<CubeVersion>,
    ) -> Result<LeafFilters, U::Error> {
        let scan_node = &self.plan.scan_nodes[index];
        let mut filters = Vec::with_capacity(scan_node.leaves.len());
        for (position, leaf) in scan_node.leaves.iter().enumerate() {
            filters.push(match self.build_local_filter(index, position, version)? {
                Some(filter) => filter,
                None if let Some(filter) = Box::pin(self.compare_bucket_expression(index, leaf, version)).await? => {
                    filter
                }
                None => {
                    let truth = self.resolve_source(index, &leaf.expr, version, None).await?;
                    let code = truth.source.dictionary(version).find_code(&Value::Bool(leaf.expected));
                    build_source_filter(truth.source, CodeSet::from_codes(code))
                }
            });
        }
        Ok(LeafFilters(filters))
    }

    /// The filter of a `leaf` that compares an expression of a grain with a value, such as `ts::date >= current_date - 7`.
    /// Only the value then has to be evaluated for each query.
    async fn compare_bucket_expression(
        &mut self,
        index: usize,
        leaf: &PredicateLeaf,
        version: &Arc<CubeVersion>,
    ) -> Result<Option<ScanFilter>, U::Error> {
        let Expr::Apply(Op::Compare(comparison), sides) = &leaf.expr else { return Ok(None) };
        let ([id], true) =
            (&leaf.expr.as_node().collect_dimensions()[..], reads_bucket(sides[0].as_node()) && is_operand(&sides[1]))
        else {
            return Ok(None);
        };
        let (source, dimension) =
            (self.resolve_source(index, &sides[0], version, None).await?, version.model().dimension(*id));
        let (ty, kind) = (source.declared_type.ty, LocalTestKind::Compare(*comparison, sides[1].clone()));
        if !matches!(ty, Type::Date | Type::Timestamp | Type::Timestamptz) {
            return Ok(None);
        }
        let ResolvedLeaf::Exact(_, test) =
            self.resolve_leaf(leaf, &LocalTest { dimension: *id, ty, kind, grain: None }, dimension).await?
        else {
            return Ok(None);
        };
        let codes = find_matching_codes(&test, dimension, source.source.dictionary(version), false);
        Ok(codes.map(|codes| build_source_filter(source.source, codes)))
    }

    /// The rows that the role may see, or `None` for all. With `includes_query_filter`, also only those that pass the
    /// conditions that need no evaluation, or that have been `evaluated`.
    pub(super) fn build_visibility_filter(
        &self,
        index: usize,
        version: &CubeVersion,
        includes_query_filter: bool,
        evaluated: Option<&LeafFilters>,
    ) -> Result<Option<ScanFilter>, Miss> {
        let scan_node = &self.plan.scan_nodes[index];
        let filters = (0..scan_node.leaves.len()).map(|leaf| match &self.resolved_leaves[index][leaf] {
            _ if !scan_node.leaves[leaf].is_policy && !includes_query_filter => Ok([None, None]),
            // A split bucket has rows on both sides.
            Some(ResolvedLeaf::Boundary(test)) => Ok([true, false].map(|it| Some(test.build_filter(version, it)))),
            _ if let Some(evaluated) = evaluated => Ok([Some(evaluated.0[leaf].clone()), None]),
            _ => self.build_local_filter(index, leaf, version).map(|filter| [filter, None]),
        });
        let filters = filters.collect::<Result<Vec<_>, _>>()?;
        let get_filter = |leaf: usize, complement: bool| {
            filters[leaf][usize::from(complement)].as_ref().or(filters[leaf][0].as_ref())
        };
        let predicates = [Some(&scan_node.policy), includes_query_filter.then_some(&scan_node.filter)];
        let filter = flatten_conjunction(
            predicates
                .into_iter()
                .flatten()
                .map(|predicate| combine_leaf_filters(predicate, &get_filter, false, version)),
        );
        Ok(Some(filter).filter(|filter| !matches!(filter, ScanFilter::All(terms) if terms.is_empty())))
    }

    fn build_local_filter(
        &self,
        index: usize,
        position: usize,
        version: &CubeVersion,
    ) -> Result<Option<ScanFilter>, Miss> {
        let (scan_node, leaf) = (&self.plan.scan_nodes[index], &self.plan.scan_nodes[index].leaves[position]);
        let filter = match &self.resolved_leaves[index][position] {
            Some(ResolvedLeaf::Constant(true)) => Some(ScanFilter::All(Vec::new())),
            Some(ResolvedLeaf::Constant(false)) => Some(ScanFilter::Any(Vec::new())),
            Some(ResolvedLeaf::Exact(id, test)) => {
                find_matching_codes(test, scan_node.model.dimension(*id), version.dictionary(*id), leaf.is_policy)
                    .map(|codes| ScanFilter::In(CodeSource::Dimension(*id), codes))
            }
            Some(ResolvedLeaf::Boundary(test)) => Some(test.build_filter(version, false)),
            Some(ResolvedLeaf::Upstream(_)) | None => None,
        };
        if filter.is_none() && leaf.is_policy {
            Err(Miss::Policy(scan_node.model.tables[0].name.clone()))
        } else {
            Ok(filter)
        }
    }
}

impl LeafFilters {
    pub fn has_leaves(&self) -> bool {
        !self.0.is_empty()
    }

    /// A copy in which each leaf that has one of `results` is constant.
    pub fn with_results(&self, results: impl Iterator<Item = Option<bool>>) -> LeafFilters {
        let filters = self.0.iter().zip(results).map(|(filter, result)| match result {
            Some(true) => ScanFilter::All(Vec::new()),
            Some(false) => ScanFilter::Any(Vec::new()),
            None => filter.clone(),
        });
        LeafFilters(filters.collect())
    }

    pub fn build_filter(&self, predicate: &Predicate, version: &CubeVersion) -> ScanFilter {
        combine_leaf_filters(predicate, &|leaf, _| self.0.get(leaf), false, version)
    }
}

/// A leaf that has no filter lets every row through, complemented or not.
fn combine_leaf_filters<'a>(
    predicate: &Predicate,
    leaf: &impl Fn(usize, bool) -> Option<&'a ScanFilter>,
    complement: bool,
    version: &CubeVersion,
) -> ScanFilter {
    match predicate {
        Predicate::Complement(inner) => combine_leaf_filters(inner, leaf, !complement, version),
        Predicate::All(terms) | Predicate::Any(terms) => {
            let filters = terms.iter().map(|term| combine_leaf_filters(term, leaf, complement, version));
            if matches!(predicate, Predicate::All(_)) != complement {
                flatten_conjunction(filters)
            } else {
                ScanFilter::Any(filters.collect())
            }
        }
        Predicate::Leaf(position) => match (leaf(*position, complement), complement) {
            (None, _) | (Some(ScanFilter::Any(_)), true) => ScanFilter::All(Vec::new()),
            (Some(filter), false) => filter.clone(),
            (Some(ScanFilter::All(_)), true) => ScanFilter::Any(Vec::new()),
            (Some(ScanFilter::In(source, codes)), true) => {
                ScanFilter::In(source.clone(), codes.complement(source.dictionary(version).len()))
            }
        },
    }
}

fn flatten_conjunction(filters: impl Iterator<Item = ScanFilter>) -> ScanFilter {
    let mut terms = Vec::new();
    for filter in filters {
        match filter {
            ScanFilter::All(more) => terms.extend(more),
            filter => terms.push(filter),
        }
    }
    ScanFilter::All(terms)
}

/// A test of an expression over one dimension becomes a test of that dimension, which the scan can seek by.
fn build_source_filter(source: CodeSource, accepted_codes: CodeSet) -> ScanFilter {
    match &source {
        CodeSource::Mapped(mapping) if let [dimension] = mapping.dimensions[..] => {
            let passing = (0..).zip(&mapping.codes).filter(|(_, code)| accepted_codes.contains(**code));
            ScanFilter::In(
                CodeSource::Dimension(dimension),
                CodeSet::from_ranges(passing.map(|(input, _)| input..input + 1)),
            )
        }
        _ => ScanFilter::In(source, accepted_codes),
    }
}

/// `None` where only the upstream can place an operand among the dictionary's values.
/// With `are_labels_valid`, the operands are known to be values of the dimension's type.
pub fn find_matching_codes(
    test: &ValueTest,
    dimension: &Dimension,
    dictionary: &Dictionary,
    are_labels_valid: bool,
) -> Option<CodeSet> {
    let (ty, end) = (dimension.ty(), dictionary.len() as u32);
    // The codes of the values that equal `value`: an empty range in its place if there are none.
    let equal = |value: &Value| {
        if dictionary.has_hash_lookup(value)
            && let Some(code) = dictionary.find_code(value)
        {
            return Some(code.0..code.0 + 1);
        }
        let order = |own: &Value| dictionary::compare_values(ty, own, value);
        dictionary.values().first().map_or(Some(Ordering::Equal), order).filter(|_| is_locally_ordered(dimension))?;
        let first = dictionary.values().partition_point(|own| order(own) == Some(Ordering::Less));
        let equals = dictionary.values()[first..].iter().take_while(|own| order(own) == Some(Ordering::Equal)).count();
        Some(first as u32 + 1..(first + equals) as u32 + 1)
    };
    // A label that no row has may be one that the enum lacks, which is an error.
    let may_be_absent = ty.is_string() || (matches!(ty, Type::Enum(_)) && are_labels_valid);
    let among = |values: &[Value]| {
        let ranges = values.iter().map(|value| equal(value).or(may_be_absent.then_some(0..0)));
        ranges.collect::<Option<Vec<_>>>()
    };
    Some(match test {
        ValueTest::IsNull => CodeSet::from_ranges(Some(0..1)),
        ValueTest::OneOf(values) => CodeSet::from_ranges(among(values)?),
        ValueTest::NoneOf(values) => {
            CodeSet::from_ranges(among(values)?.into_iter().chain(Some(0..1))).complement(end as usize)
        }
        ValueTest::Range(low, high) => {
            let low = match low {
                Bound::Unbounded => 1,
                Bound::Included(value) => equal(value)?.start,
                Bound::Excluded(value) => equal(value)?.end,
            };
            let high = match high {
                Bound::Unbounded => end,
                Bound::Included(value) => equal(value)?.end,
                Bound::Excluded(value) => equal(value)?.start,
            };
            CodeSet::from_ranges(Some(low..high))
        }
    })
}

fn is_locally_ordered(dimension: &Dimension) -> bool {
    !matches!(dimension.ty(), Type::Enum(_)) && dimension.collation().is_none_or(|collation| collation.is_bytewise)
}

/// A condition that every row the block counts passes.
pub fn build_condition(scan_node: &CubeScanNode, resolved_leaves: &[Option<ResolvedLeaf>]) -> Condition {
    fn of(predicate: &Predicate, scan_node: &CubeScanNode, resolved_leaves: &[Option<ResolvedLeaf>]) -> Condition {
        let each = |terms: &[Predicate]| terms.iter().map(|term| of(term, scan_node, resolved_leaves)).collect();
        match predicate {
            Predicate::All(terms) => Condition::All(each(terms)),
            Predicate::Any(terms) => Condition::Any(each(terms)),
            Predicate::Leaf(leaf) => match &resolved_leaves[*leaf] {
                Some(ResolvedLeaf::Boundary(test)) => test.to_condition(),
                Some(ResolvedLeaf::Constant(false)) => Condition::Any(Vec::new()),
                Some(ResolvedLeaf::Exact(id, test) | ResolvedLeaf::Upstream(Some((id, test))))
                    if is_locally_decidable(scan_node.model.dimension(*id), test) =>
                {
                    Condition::Test(*id, test.clone())
                }
                _ => Condition::All(Vec::new()),
            },
            Predicate::Complement(_) => Condition::All(Vec::new()),
        }
    }
    Condition::All(vec![
        of(&scan_node.policy, scan_node, resolved_leaves),
        of(&scan_node.filter, scan_node, resolved_leaves),
    ])
}

/// Whether [`Value::compare_values`] decides the test.
fn is_locally_decidable(dimension: &Dimension, test: &ValueTest) -> bool {
    match test {
        ValueTest::IsNull => true,
        _ if matches!(dimension.ty(), Type::Bpchar | Type::Enum(_)) => false,
        ValueTest::Range(..) => is_locally_ordered(dimension),
        ValueTest::OneOf(_) | ValueTest::NoneOf(_) => true,
    }
}
