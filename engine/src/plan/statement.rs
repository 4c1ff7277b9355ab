//! Plans each SELECT of a statement, the innermost first, and collects what the whole plan depends on.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::bound_cube::BoundCube;
use super::bounds::Assumption;
use super::cube_choice::{count_known_columns, estimate_cost, is_fixable};
use super::fallback::Relaxation;
use super::matcher::CubeMatcher;
use super::ranking::SortLimit;
use super::rules::{Alternative, Alternatives, RuleContext};
use super::view_boundary::reject_hidden_tables;
use super::{CubePlanner, CubeScanNode, MAX_SCAN_NODES, Plan, PlanContext, collect_routines};
use crate::catalog::RelationAccess;
use crate::miss::Miss;
use crate::sql::binder::{self, RelationUse};
use crate::sql::inference::DerivedColumnTypes;
use crate::sql::merge::merge_derived_table;
use crate::sql::tree::{Column, Dependencies, Expr, From, Op, Query, QueryBody, RelationId, ScanNodeId, Select};
use crate::sql::view_marker::{PRESENCE_COLUMN, ViewMarker};
use crate::sql::walk::Node;

/// Each alternative plans its subqueries again, so without a limit nesting would take exponential time.
const MAX_ALTERNATIVES: usize = 128;

/// Whether a query's reader can tell two equal rows from one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DuplicateSensitivity {
    Significant,
    Ignored,
}

pub struct StatementPlanner<'a> {
    cube_planner: &'a CubePlanner,
    context: &'a PlanContext,
    relaxation: &'a Relaxation,
    /// The tables that are to be read from cubes.
    fact_oids: Vec<u32>,
    pub scan_nodes: Vec<CubeScanNode>,
    checks: Vec<Query>,
    relation_count: u32,
    alternative_count: usize,
}

impl<'a> StatementPlanner<'a> {
    pub fn new(
        cube_planner: &'a CubePlanner,
        context: &'a PlanContext,
        relaxation: &'a Relaxation,
        relation_count: u32,
    ) -> Self {
        let oids = cube_planner.models().map(|model| model.tables[0].oid);
        let fact_oids = oids.filter(|oid| !relaxation.upstream_oids.contains(oid)).collect();
        let (scan_nodes, checks, alternative_count) = Default::default();
        StatementPlanner {
            cube_planner,
            context,
            relaxation,
            fact_oids,
            scan_nodes,
            checks,
            relation_count,
            alternative_count,
        }
    }

    pub fn plan_statement(
        mut self,
        binder::BoundStatement { mut query, materialized_ctes, expanded_views }: binder::BoundStatement,
    ) -> Result<Plan, Miss> {
        let (mut routines, mut tables) = (Vec::new(), expanded_views);
        for node in materialized_ctes.iter().chain([&query]).map(Node::Query) {
            collect_routines(node, &mut routines);
            tables.extend(collect_used_tables(node));
        }
        self.plan_query(&mut query, DuplicateSensitivity::Significant)?;
        if self.scan_nodes.is_empty() {
            return Err(Miss::NoCube);
        }
        materialized_ctes.iter().try_for_each(|cte| self.add_checks(cte))?;
        self.assign_reading_subqueries(&query);
        let (checks, mut upstream_tables, mut reads_fact_table) = (self.checks, Vec::new(), false);
        let policies = self.scan_nodes.iter().flat_map(|scan_node| &scan_node.leaves).filter(|leaf| leaf.is_policy);
        let (mut policy_dependencies, mut depends_on_settings) = (Dependencies::NONE, false);
        for node in policies.map(|leaf| leaf.expr.as_node()) {
            reject_hidden_tables(node, true)?;
            policy_dependencies = policy_dependencies | node.collect_dependencies();
            depends_on_settings |= node.depends_on_settings(&self.cube_planner.catalog);
        }
        let (mut dependencies, mut parameters) = (Dependencies::NONE, BTreeSet::new());
        for view in self.scan_nodes.iter().filter_map(|scan_node| scan_node.view.as_ref()) {
            // The access fingerprint covers what the conditions make of the session.
            dependencies = dependencies | Dependencies { session: false, ..view.dependencies };
        }
        let view_results = self.scan_nodes.iter().filter_map(|node| node.view.as_ref()?.result_query.as_ref());
        let queries = checks.iter().chain([&query]).chain(view_results).map(Node::Query);
        for node in self.scan_nodes.iter().flat_map(CubeScanNode::client_exprs).map(Expr::as_node).chain(queries) {
            reject_hidden_tables(node, false)?;
            collect_routines(node, &mut routines);
            dependencies = dependencies | node.collect_dependencies();
            depends_on_settings |= node.depends_on_settings(&self.cube_planner.catalog);
            node.walk(&mut |node| match node {
                Node::Expr(Expr::Constant(constant)) => parameters.extend(constant.parameter_number()),
                Node::From(From::Table { sql, oid, .. }) if !upstream_tables.contains(sql) => {
                    upstream_tables.push(sql.clone());
                    reads_fact_table |= oid.is_some_and(|oid| self.relaxation.upstream_oids.contains(&oid));
                }
                _ => {}
            });
        }
        let Dependencies { session, clock, user_code, .. } = dependencies | policy_dependencies;
        let (scan_nodes, depends_on_session) = (self.scan_nodes, session || clock || user_code);
        Ok(Plan {
            query,
            checks,
            scan_nodes,
            routines,
            tables,
            dependencies,
            parameters,
            depends_on_settings,
            depends_on_session,
            upstream_tables,
            reads_fact_table,
            strict_miss: None,
        })
    }

    fn add_checks(&mut self, query: &Query) -> Result<(), Miss> {
        if Node::Query(query).is_correlated() {
            return Err(Miss::Unsupported("a column that can fail in a subquery that reads an outer query's columns"));
        }
        self.plan_checks(query).map(|checks| self.checks.extend(checks))
    }

    fn assign_reading_subqueries(&mut self, statement: &Query) {
        let exprs = self.scan_nodes.iter().flat_map(CubeScanNode::client_exprs).map(Expr::as_node);
        let mut readers = Vec::new();
        for root in exprs.chain([Node::Query(statement)]) {
            root.walk(&mut |node| {
                if let Node::Query(query @ Query { body: QueryBody::Select(select), .. }) = node
                    && let Some(From::ScanNode(id)) = select.from
                    && (query.limit.is_some() || !select.filter.is_empty())
                    && !std::ptr::eq(query, statement)
                {
                    readers.push((id, query.clone()));
                }
            });
        }
        readers.into_iter().for_each(|(id, query)| self.scan_nodes[id.0].reading_subquery = Some(query));
    }

    /// Runs `plan`, and takes back the scans and the checks that it has added if it fails.
    pub fn with_rollback(&mut self, plan: impl FnOnce(&mut Self) -> Result<(), Miss>) -> Result<(), Miss> {
        let (scan_node_count, check_count) = (self.scan_nodes.len(), self.checks.len());
        plan(self).inspect_err(|_| {
            self.scan_nodes.truncate(scan_node_count);
            self.checks.truncate(check_count);
        })
    }

    pub fn plan_query(&mut self, query: &mut Query, duplicates: DuplicateSensitivity) -> Result<(), Miss> {
        if let QueryBody::Select(select) = &mut query.body
            && ViewMarker::Result.is_in(select)
        {
            ViewMarker::Result.take_arguments(&mut select.filter);
            return self.plan_view_result(query);
        }
        let duplicates = match query.has_limit() {
            true if query.selects_extreme() => DuplicateSensitivity::Ignored,
            true => DuplicateSensitivity::Significant,
            false => duplicates,
        };
        query.limit.iter_mut().chain(&mut query.offset).try_for_each(|expr| self.plan_subqueries(expr))?;
        let sort_limit = SortLimit::from_query(query);
        match &mut query.body {
            QueryBody::Select(select) => {
                self.plan_select(select, duplicates, sort_limit.as_ref())?;
                merge_derived_table(query);
                Ok(())
            }
            QueryBody::Values(rows) => rows.iter_mut().flatten().try_for_each(|expr| self.plan_subqueries(expr)),
            QueryBody::SetOperation { all, left, right, .. } => {
                let duplicates = if *all { DuplicateSensitivity::Significant } else { DuplicateSensitivity::Ignored };
                [left, right].into_iter().try_for_each(|side| self.plan_query(side, duplicates))
            }
        }
    }

    fn plan_subqueries(&mut self, expr: &mut Expr) -> Result<(), Miss> {
        match expr {
            Expr::Query(query) => self.plan_query(query, DuplicateSensitivity::Significant),
            Expr::Apply(op, arguments) => {
                let last = arguments.len().saturating_sub(1);
                arguments.iter_mut().enumerate().try_for_each(|(index, argument)| match (&*op, argument) {
                    (Op::Any(_) | Op::All(_) | Op::Exists, Expr::Query(query)) if index == last => {
                        self.plan_query(query, DuplicateSensitivity::Ignored)
                    }
                    (_, argument) => self.plan_subqueries(argument),
                })
            }
            _ => Ok(()),
        }
    }

    /// Plans the subqueries of each grouping key once, so that its copies in the select list and HAVING stay equal to it.
    fn plan_key_subqueries(&mut self, select: &mut Select) -> Result<(), Miss> {
        for key in select.grouping.iter_mut().flat_map(|grouping| &mut grouping.keys) {
            if key.as_node().contains_table(&self.fact_oids) {
                let original = key.clone();
                self.plan_subqueries(key)?;
                for expr in select.items.iter_mut().chain(&mut select.having) {
                    expr.replace(&mut |part| (*part == original).then(|| key.clone()));
                }
            }
        }
        Ok(())
    }

    /// Plans the subqueries of a FROM clause, and lists its tables.
    fn plan_from(&mut self, from: &mut From, tables: &mut Vec<u32>) -> Result<(), Miss> {
        match from {
            From::Table { oid, .. } => tables.extend(*oid),
            From::Derived { query, .. } => self.plan_query(query, DuplicateSensitivity::Significant)?,
            From::Join { left, right, on, .. } => {
                [left, right].into_iter().try_for_each(|side| self.plan_from(side, tables))?;
                on.iter_mut().try_for_each(|term| self.plan_subqueries(term))?;
            }
            From::ScanNode(_) => {}
        }
        Ok(())
    }

    fn plan_select(
        &mut self,
        select: &mut Select,
        duplicates: DuplicateSensitivity,
        sort_limit: Option<&SortLimit>,
    ) -> Result<(), Miss> {
        reject_outer_aggregates(select)?;
        if !select.list_nodes().any(|node| node.contains_table(&self.fact_oids)) {
            return self.plan_unchanged_select(select, duplicates, sort_limit);
        }
        DerivedColumnTypes::new(select).annotate_columns(select);
        let (planner, plan_context, fact_oids) = (self.cube_planner, self.context, &self.fact_oids[..]);
        let mut rules = RuleContext { planner, plan_context, fact_oids, relation_count: &mut self.relation_count };
        let Alternatives { preferred, fallbacks } = if self.alternative_count < MAX_ALTERNATIVES {
            rules.list_alternatives(select)?
        } else {
            Alternatives::default()
        };
        if preferred.is_empty() && fallbacks.is_empty() {
            return self.plan_unchanged_select(select, duplicates, sort_limit);
        }
        self.alternative_count += preferred.len() + fallbacks.len();
        let (original_index, mut misses) = (preferred.len(), Vec::new());
        let candidates = preferred.into_iter().chain([Alternative::from(select.clone())]).chain(fallbacks);
        for (index, Alternative { select: mut candidate, checks }) in candidates.enumerate() {
            let result = self.with_rollback(|planner| match index == original_index {
                true => planner.plan_unchanged_select(&mut candidate, duplicates, sort_limit),
                false => {
                    planner.plan_select(&mut candidate, duplicates, sort_limit)?;
                    checks.iter().try_for_each(|check| planner.add_checks(check))
                }
            });
            match result {
                Ok(()) => {
                    *select = candidate;
                    return Ok(());
                }
                Err(miss) => misses.push(miss),
            }
        }
        let is_unknown_name =
            |miss: &Miss| matches!(miss, Miss::UnknownName(_)) && self.context.other_tables.is_empty();
        let index = misses.iter().position(is_unknown_name).or_else(|| misses.iter().position(is_fixable));
        Err(misses.swap_remove(index.unwrap_or(original_index)))
    }

    /// Plans the subqueries of `select`, and then matches it to the best cube if it reads a fact table itself.
    fn plan_unchanged_select(
        &mut self,
        select: &mut Select,
        duplicates: DuplicateSensitivity,
        sort_limit: Option<&SortLimit>,
    ) -> Result<(), Miss> {
        let (mut from, mut tables) = (select.from.take(), Vec::new());
        from.iter_mut().try_for_each(|from| self.plan_from(from, &mut tables))?;
        self.plan_key_subqueries(select)?;
        select.exprs_mut().into_iter().try_for_each(|expr| self.plan_subqueries(expr))?;
        select.from = from;
        tables.retain(|oid| self.fact_oids.contains(oid));
        if tables.is_empty() {
            return Ok(());
        } else if self.scan_nodes.len() == MAX_SCAN_NODES {
            return Err(Miss::TooLarge("aggregating subqueries", MAX_SCAN_NODES));
        }
        let ignores_duplicates =
            select.distinct || !select.distinct_on.is_empty() || duplicates == DuplicateSensitivity::Ignored;
        let reads_rows = select.grouping.is_none()
            && (!ignores_duplicates || select.items.iter().any(|item| item.contains(&Expr::is_multi_row)));
        let (cube_planner, context, node_id) = (self.cube_planner, self.context, ScanNodeId(self.scan_nodes.len()));
        let assumptions = match self.relaxation.assumes_bounds {
            true => &[Assumption::None, Assumption::Bounds, Assumption::BoundsWithoutNulls][..],
            false => &[Assumption::None],
        };
        let is_candidate = |cube: &&Arc<BoundCube>| {
            tables.contains(&cube.model.tables[0].oid) && !context.excluded_cubes.contains(&cube.id)
        };
        let (mut matches, mut misses) = (Vec::new(), Vec::new());
        for &assumption in assumptions {
            for bound_cube in cube_planner.bound_cubes.iter().filter(is_candidate) {
                let (relation_count, fact_oids) = (&mut self.relation_count, &self.fact_oids[..]);
                let mut matcher =
                    CubeMatcher { cube_planner, context, relation_count, bound_cube, node_id, fact_oids, assumption };
                match if reads_rows {
                    matcher.match_detail_rows(select)
                } else {
                    matcher.match_select(select, sort_limit)
                } {
                    Ok(matched) => matches.push((estimate_cost(bound_cube, &matched), matched)),
                    Err(miss) => misses.push((miss, bound_cube)),
                }
            }
            if let Some((_, (rewritten, scan_node))) = matches.drain(..).min_by_key(|(cost, _)| *cost) {
                *select = rewritten;
                self.scan_nodes.push(scan_node);
                return Ok(());
            }
        }
        let has_choice = misses.len() > 1;
        let nearest = misses.into_iter().min_by_key(|(miss, cube)| {
            (!is_fixable(miss), has_choice.then(|| Reverse(count_known_columns(cube, select))))
        });
        Err(nearest.map_or(Miss::Declined("no cube on this table can answer now"), |(miss, _)| miss))
    }
}

/// Merging a subquery can leave an aggregate with nothing but an outer query's columns. Printed, it would be that query's.
fn reject_outer_aggregates(select: &Select) -> Result<(), Miss> {
    let own = select.from.as_ref().map(|from| Node::From(from).collect_relations()).unwrap_or_default();
    let is_outer = |expr: &Expr| {
        expr.is_aggregate() && {
            let columns = expr.as_node().collect_free_columns();
            select.from.is_none()
                || !(columns.is_empty() || columns.iter().any(|column| own.contains(&column.relation)))
        }
    };
    let mut exprs = select.items.iter().chain(&select.filter).chain(&select.having);
    if exprs.any(|expr| expr.contains(&is_outer)) { Err(binder::OUTER_AGGREGATE) } else { Ok(()) }
}

fn collect_used_tables(node: Node) -> Vec<RelationUse> {
    let (mut tables, mut columns) = (Vec::new(), BTreeMap::<u32, Vec<_>>::new());
    node.walk(&mut |node| match node {
        Node::From(From::Table { id: RelationId::Query(id), oid: Some(oid), owner, .. }) => {
            tables.push((*id, RelationAccess { oid: *oid, owner: *owner }))
        }
        Node::Expr(Expr::Column(Column { relation: RelationId::Query(id), name, .. }))
            if **name != *PRESENCE_COLUMN =>
        {
            columns.entry(*id).or_default().push(name.clone())
        }
        _ => {}
    });
    tables.into_iter().map(|(id, access)| (access, columns.remove(&id).unwrap_or_default())).collect()
}
