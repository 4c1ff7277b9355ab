//! [`CubeScanNode`]: one grouped scan of a cube, whose rows are the input of the residual query.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::bucket_checks::{BucketCheck, collect_bucket_checks};
use super::predicate::{Predicate, PredicateCompiler, PredicateLeaf};
use super::view_boundary::ViewRestrictions;
use crate::model::CubeId;
use crate::model::grain::Grain;
use crate::model::{DimensionId, Function, MeasureId, Model};
use crate::sql::tree::{Expr, Query};

pub struct CubeScanNode {
    pub cube: CubeId,
    pub model: Arc<Model>,
    /// The conditions that the predicates are made of.
    pub leaves: Vec<PredicateLeaf>,
    /// The rows that the role may see.
    pub policy: Predicate,
    pub filter: Predicate,
    pub outputs: Vec<ScanOutput>,
    /// The grouping sets, as positions of keys in `outputs`. Each gives rows of its own, with NULL for the other keys.
    pub grouping_sets: Vec<Vec<usize>>,
    /// Conditions on the outputs. If one is false of any row, or cannot be evaluated, the rows must not be used.
    pub guards: Vec<Expr>,
    /// Set when it gives only the leading groups by a `top_n` measure.
    pub top_n_limit: Option<TopNLimit>,
    /// Set when it gives fact rows: the output that says how many times each group is one.
    pub repeat_count_output: Option<usize>,
    /// Set when it reads a table through a view that is an access boundary.
    pub view: Option<ViewRestrictions>,
    /// They must hold for each bucket that it reads.
    pub bucket_checks: Vec<BucketCheck>,
    /// Pairs of a grain that it reads and a coarser one, whose cuboids may be smaller.
    pub coarser_grains: Vec<[Arc<Grain>; 2]>,
    /// Gives the arguments of each group's [`Op::MergedCount`](crate::sql::tree::Op::MergedCount), in the order of `outputs`.
    pub row_lists_query: Option<Query>,
    /// The subquery that reads nothing but its rows. Those that it discards need not be sent upstream.
    pub reading_subquery: Option<Query>,
    /// Set once an expression has failed on values that its filter may remove.
    pub needs_filtered_values: AtomicBool,
}

/// Which groups the query keeps. The ranked key and its sum are the block's first two outputs.
pub struct TopNLimit {
    pub having: Vec<Expr>,
    pub nulls_first: bool,
    pub limit: Expr,
    pub offset: Option<Expr>,
}

impl TopNLimit {
    pub const SUM_INDEX: usize = 1;
}

pub enum ScanOutput {
    /// An expression over dimensions.
    Key(Expr),
    Aggregate(AggregateOutput),
    States(StateOutput),
    /// `GROUPING` of these keys.
    Grouping(Vec<usize>),
}

pub struct AggregateOutput {
    pub function: Function,
    /// A sum in the type that `avg` adds up in, instead of the type that `sum` gives.
    pub is_wide: bool,
    pub input: AggregateArgument,
    pub filter: Option<Predicate>,
}

/// A value that the scan cannot finish by itself. It merges the measure's states once under each filter.
pub struct StateOutput {
    pub measure: MeasureId,
    pub filters: Vec<Option<Predicate>>,
    pub finalizer: StateFinalizer,
}

pub enum StateFinalizer {
    /// At this fraction.
    Percentile(Expr),
    /// How many ids all the sets have.
    Intersection,
    /// The index of the scan's row, by which its set is merged with others later.
    RowIndex,
    RankedKey,
    RankedSum,
}

#[derive(Clone, PartialEq)]
pub enum AggregateArgument {
    Measure(MeasureId),
    /// An expression over dimensions, once for each fact row.
    Values(Expr),
}

impl CubeScanNode {
    /// The expressions over dimensions that it groups by or aggregates.
    pub fn source_exprs(&self) -> impl Iterator<Item = &Expr> {
        self.outputs.iter().filter_map(|output| match output {
            ScanOutput::Key(expr)
            | ScanOutput::Aggregate(AggregateOutput { input: AggregateArgument::Values(expr), .. }) => Some(expr),
            _ => None,
        })
    }

    /// The checks of its expressions, but for the comparisons that the executor makes itself.
    pub(super) fn collect_bucket_checks(&self) -> Result<Vec<BucketCheck>, Arc<Grain>> {
        let leaves = self.leaves.iter().filter(|leaf| leaf.local_test.is_none()).map(|leaf| &leaf.expr);
        let mut checks = Vec::<BucketCheck>::new();
        for expr in leaves.chain(self.source_exprs()) {
            for check in collect_bucket_checks(expr)? {
                checks.extend(checks.iter().all(|own| own.condition != check.condition).then_some(check));
            }
        }
        Ok(checks)
    }

    /// Adds `conditions` to its filter, as leaves that the executor may ignore.
    pub(super) fn add_optional_conditions(&mut self, conditions: &[Expr]) {
        let required_count = self.leaves.len();
        let added = PredicateCompiler { leaves: &mut self.leaves, is_policy: false }.compile_conjunction(conditions);
        self.leaves[required_count..].iter_mut().for_each(|leaf| leaf.is_optional = true);
        if let (Predicate::All(terms), Predicate::All(added)) = (&mut self.filter, added) {
            terms.extend(added);
        }
    }

    /// Every expression that comes from the client's statement, and not from a policy.
    pub fn client_exprs(&self) -> impl Iterator<Item = &Expr> {
        let fractions = self.outputs.iter().filter_map(|output| match output {
            ScanOutput::States(StateOutput { finalizer: StateFinalizer::Percentile(fraction), .. }) => Some(fraction),
            _ => None,
        });
        self.leaves
            .iter()
            .filter(|leaf| !leaf.is_policy)
            .map(|leaf| &leaf.expr)
            .chain(self.source_exprs())
            .chain(fractions)
    }

    /// Whether the predicate can hold only where a condition on this one dimension does.
    pub(super) fn restricts_dimension(&self, predicate: &Predicate, dimension: DimensionId) -> bool {
        match predicate {
            Predicate::All(terms) => terms.iter().any(|term| self.restricts_dimension(term, dimension)),
            Predicate::Any(terms) => terms.iter().all(|term| self.restricts_dimension(term, dimension)),
            Predicate::Complement(_) => false,
            Predicate::Leaf(index) => {
                self.leaves[*index].expected && self.leaves[*index].expr.as_node().collect_dimensions() == [dimension]
            }
        }
    }

    pub fn dimensions(&self) -> impl Iterator<Item = DimensionId> {
        self.leaves
            .iter()
            .map(|leaf| &leaf.expr)
            .chain(self.source_exprs())
            .flat_map(|expr| expr.as_node().collect_dimensions())
    }

    pub fn measures(&self) -> impl Iterator<Item = MeasureId> {
        let stored = self.outputs.iter().filter_map(|output| match output {
            ScanOutput::Aggregate(AggregateOutput { input: AggregateArgument::Measure(measure), .. })
            | ScanOutput::States(StateOutput { measure, .. }) => Some(*measure),
            _ => None,
        });
        stored.chain([MeasureId::ROWS])
    }
}
