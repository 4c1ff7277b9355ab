//! Matches one SELECT to one cube: finds the joins that the cube has absorbed, and the kind of scan that can serve the rest.

use super::bound_cube::BoundCube;
use super::bounds::Assumption;
use super::bucket_checks::reads_bucket;
use super::predicate::PredicateCompiler;
use super::ranking::SortLimit;
use super::rewrite::{AggregationMode, MatchFailure, NEEDS_UPSTREAM, ScanNodeBuilder, get_output_index};
use super::scan_node::CubeScanNode;
use super::star_join::StarJoin;
use super::view_boundary::ViewExposure;
use super::{CubePlanner, PlanContext};
use crate::miss::Miss;
use crate::model::TableId;
use crate::sql::tree::{Expr, Query, ScanNodeId, Select};
use crate::sql::walk::Node;

/// Matches SELECTs to one cube.
pub struct CubeMatcher<'a> {
    pub cube_planner: &'a CubePlanner,
    pub context: &'a PlanContext,
    pub relation_count: &'a mut u32,
    pub bound_cube: &'a BoundCube,
    pub node_id: ScanNodeId,
    /// The fact tables that no statement may read upstream.
    pub fact_oids: &'a [u32],
    pub assumption: Assumption,
}

/// With no more rows than this, sending them all upstream is quicker than a round trip for a set of keys.
const MAX_UNFILTERED_ROWS: u64 = 1000;

/// What a block's rows are to be.
#[derive(Clone, Copy)]
enum ScanKind<'a> {
    Complete,
    Partial,
    /// Partial, with the sets of its distinct counts kept for merging.
    MergedSets,
    /// Only the first of the query's groups.
    TopN(&'a SortLimit),
    /// The fact rows themselves.
    DetailRows,
}

impl CubeMatcher<'_> {
    pub fn match_select(
        &mut self,
        select: &Select,
        sort_limit: Option<&SortLimit>,
    ) -> Result<(Select, CubeScanNode), Miss> {
        match (self.match_all_groups(select), sort_limit) {
            (Err(miss), Some(sort_limit)) => self
                .try_match(select, &[], ScanKind::TopN(sort_limit))
                .map_err(|_| self.add_top_n_hint(miss, select, sort_limit)),
            (result, _) => result,
        }
    }

    /// A SELECT of single rows. A detail index has a group for each distinct row, which is repeated by its count.
    pub fn match_detail_rows(&mut self, select: &Select) -> Result<(Select, CubeScanNode), Miss> {
        let model = &self.bound_cube.model;
        let attempt =
            (!model.design.detail_indexes.is_empty()).then(|| self.try_match(select, &[], ScanKind::DetailRows).ok());
        let is_indexed = |(_, scan_node): &(Select, CubeScanNode)| {
            model.design.detail_indexes.iter().any(|index| {
                scan_node.restricts_dimension(&scan_node.filter, index[0])
                    && scan_node.dimensions().all(|id| index.contains(&id) || !model.is_declared(id))
            })
        };
        attempt.flatten().filter(is_indexed).ok_or(Miss::DetailRows)
    }

    fn match_all_groups(&mut self, select: &Select) -> Result<(Select, CubeScanNode), Miss> {
        let (mut retained_lookups, mut first_miss) = (Vec::new(), None);
        loop {
            let whole = self.try_match(select, &retained_lookups, ScanKind::Complete);
            let failure = match whole.or_else(|_| self.try_match(select, &retained_lookups, ScanKind::Partial)) {
                Ok(rewritten) => return Ok(rewritten),
                Err(MatchFailure { miss: Miss::UnsupportedAggregate(_), .. })
                    if let Ok(rewritten) = self.try_match(select, &retained_lookups, ScanKind::MergedSets) =>
                {
                    return Ok(rewritten);
                }
                Err(MatchFailure { miss: miss @ Miss::UnknownName(_), .. }) if self.context.other_tables.is_empty() => {
                    return Err(miss);
                }
                Err(failure) => failure,
            };
            let miss = first_miss.get_or_insert(failure.miss);
            if failure.lookups.is_empty() {
                return Err(miss.clone());
            }
            retained_lookups.extend(failure.lookups);
        }
    }

    fn try_match(
        &mut self,
        select: &Select,
        retained_lookups: &[TableId],
        scan_kind: ScanKind,
    ) -> Result<(Select, CubeScanNode), MatchFailure> {
        let (bound_cube, model) = (self.bound_cube, &self.bound_cube.model);
        let mut star = StarJoin::new(select, bound_cube, &self.cube_planner.catalog, retained_lookups)?;
        if star.remaining_joins.iter().any(|item| Node::From(&item.from).contains_table(self.fact_oids)) {
            return Err(Miss::Unsupported("a join of two fact tables' rows").into());
        } else if star.nullable_fact.is_none() {
            star.replace_filtering_joins(bound_cube);
        }
        // Under a LEFT JOIN a policy blanks the lookup's columns, where under an inner join it removes the row.
        let exposure = ViewExposure::take_from(&mut star);
        let used = star.collect_used_tables(model);
        if let Some(&lookup) =
            star.outer_lookups.iter().find(|&&lookup| self.is_restricted(&star, lookup) && used.contains(&lookup))
        {
            return Err(MatchFailure { miss: self.build_policy_miss(lookup), lookups: vec![lookup] });
        }
        bound_cube.apply_filter(star.nullable_fact.as_mut().map_or(&mut star.select.filter, |(_, on)| on))?;
        let mode = match (
            matches!(scan_kind, ScanKind::Partial | ScanKind::MergedSets | ScanKind::DetailRows),
            &star.nullable_fact,
        ) {
            (true, Some(_)) => AggregationMode::Nullable,
            (true, None) => AggregationMode::Partial,
            (false, None) if star.remaining_joins.is_empty() => AggregationMode::Complete,
            (false, _) => return Err(NEEDS_UPSTREAM.into()),
        };
        let mut builder = ScanNodeBuilder::new(bound_cube, self.node_id, mode);
        builder.returns_detail_rows = matches!(scan_kind, ScanKind::DetailRows);
        builder.row_lists = matches!(scan_kind, ScanKind::MergedSets).then(Vec::new);
        let view_conditions = exposure.take_conditions(&mut star, bound_cube);
        let policy = self.compile_policies(&star, &view_conditions, &mut builder.leaves)?;
        if let ScanKind::TopN(sort_limit) = scan_kind {
            builder.add_top_n_outputs(&mut star.select, sort_limit).ok_or(NEEDS_UPSTREAM)?;
        }
        let key_sets =
            if mode == AggregationMode::Partial { star.list_optional_key_sets(bound_cube) } else { Vec::new() };
        if mode != AggregationMode::Nullable {
            builder.assume_bounds(&mut star.select.filter, self.assumption);
        }
        let (select, filter, sets) = builder.rewrite_select(star)?;
        let row_lists_query =
            builder.row_lists.take().map(|lists| build_row_lists_query(&select, lists)).transpose()?;
        let top_n_limit = match scan_kind {
            ScanKind::TopN(sort_limit) => Some(builder.build_top_n_limit(&select, sort_limit).ok_or(NEEDS_UPSTREAM)?),
            _ => None,
        };
        let filter = PredicateCompiler { leaves: &mut builder.leaves, is_policy: false }.compile_conjunction(&filter);
        let repeat_count_output =
            builder.returns_detail_rows.then(|| builder.add_row_count_output()).as_ref().and_then(get_output_index);
        let ScanNodeBuilder { leaves, outputs, guards, .. } = builder;
        if select.clone().exprs_mut().iter().any(|expr| reads_bucket(expr.as_node())) {
            return Err(Miss::Unsupported("a grain's column in a subquery or among single rows").into());
        }
        let mut scan_node = CubeScanNode {
            cube: self.bound_cube.id,
            model: model.clone(),
            leaves,
            policy,
            filter,
            outputs,
            grouping_sets: sets,
            guards,
            top_n_limit,
            repeat_count_output,
            view: None,
            bucket_checks: Vec::new(),
            coarser_grains: Vec::new(),
            row_lists_query,
            reading_subquery: None,
            needs_filtered_values: Default::default(),
        };
        if bound_cube.estimate_scan_rows(&scan_node.dimensions().collect::<Vec<_>>()) > MAX_UNFILTERED_ROWS {
            scan_node.add_optional_conditions(&key_sets);
        }
        scan_node.view = exposure.build_restrictions(&scan_node, &view_conditions, bound_cube);
        scan_node.bucket_checks =
            scan_node.collect_bucket_checks().map_err(|grain| Miss::ExactTime(grain.subject_sql.clone()))?;
        scan_node.coarser_grains = bound_cube.list_coarser_grains(&scan_node.dimensions().collect::<Vec<_>>());
        Ok((select, scan_node))
    }
}

/// The query for `lists`, which are aggregates of the groups of `select`.
fn build_row_lists_query(select: &Select, lists: Vec<Expr>) -> Result<Query, Miss> {
    let Select { from, filter, grouping, .. } = select.clone();
    let query = Query::from_select(Select { from, filter, grouping, distinct: true, ..Select::from_items(lists) });
    if Node::Query(&query).is_correlated() { Err(NEEDS_UPSTREAM) } else { Ok(query) }
}
