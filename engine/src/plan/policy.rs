//! Compiles row policies, and the conditions of views that are access boundaries, to filters on dimensions.
//!
//! The row-independent side of a comparison is evaluated upstream and the comparison itself in the gateway, so that no
//! value from a hidden row is sent on the role's connection. A policy that cannot be evaluated this way is a miss.

use super::bound_cube::{BoundCube, build_range_entry, collect_cube_columns};
use super::matcher::CubeMatcher;
use super::predicate::{Predicate, PredicateCompiler, PredicateLeaf};
use super::rewrite::is_closed;
use super::star_join::{StarJoin, match_table_oid, rebind_columns};
use crate::catalog::RelationAccess;
use crate::miss::Miss;
use crate::model::TableId;
use crate::sql::binder::{self, RangeEntry};
use crate::sql::tree::{Comparison, Expr, From, Op, Query, QueryBody, Select};

impl CubeMatcher<'_> {
    /// Whether row security binds any of the reads of `table` in `star`.
    pub fn is_restricted(&self, star: &StarJoin, table: TableId) -> bool {
        star.table_reads.iter().any(|read| read.table == table && self.find_policies(table, read.owner).is_some())
    }

    fn find_policies(&self, table: TableId, owner: Option<u32>) -> Option<&[u32]> {
        let access = RelationAccess { oid: self.bound_cube.model.table(table).oid, owner };
        self.context
            .restricted_tables
            .iter()
            .find(|(restricted, _)| *restricted == access)
            .map(|(_, policies)| &policies[..])
    }

    pub fn build_policy_miss(&self, table: TableId) -> Miss {
        Miss::Policy(self.bound_cube.model.table(table).name.clone())
    }

    /// The rows of the cube that pass `view_conditions`, and the policies of the fact table and the inner lookups of `star`.
    pub fn compile_policies(
        &mut self,
        star: &StarJoin,
        view_conditions: &[Expr],
        leaves: &mut Vec<PredicateLeaf>,
    ) -> Result<Predicate, Miss> {
        let mut terms = Vec::new();
        for read in
            star.table_reads.iter().filter(|it| it.table == TableId::FACT || star.inner_lookups.contains(&it.table))
        {
            let condition = self.build_visibility_condition(read.table, read.owner);
            terms.push(condition.ok_or_else(|| self.build_policy_miss(read.table))?);
        }
        for condition in view_conditions {
            let build_miss = |bound_cube: &BoundCube| match bound_cube.rewrite_to_dimensions(condition) {
                Err(column) => bound_cube.build_dimension_miss(&column, condition),
                Ok(_) => Miss::HiddenByView("its condition does not compare a dimension with a value"),
            };
            let term = self.rewrite_policy_expr(condition, true).filter(is_closed);
            terms.push(term.ok_or_else(|| build_miss(self.bound_cube))?);
        }
        Ok(PredicateCompiler { leaves, is_policy: true }.compile_conjunction(&terms))
    }

    /// A condition on dimensions: any permissive policy passes, and every restrictive one.
    fn build_visibility_condition(&mut self, table: TableId, owner: Option<u32>) -> Option<Expr> {
        let Some(policy_oids) = self.find_policies(table, owner).map(<[u32]>::to_vec) else {
            return Some(Expr::Bool(true));
        };
        let (model, catalog) = (&self.bound_cube.model, &self.cube_planner.catalog);
        let info = catalog.tables.get(&model.table(table).oid)?;
        let (mut permissive, mut restrictive) = (Vec::new(), Vec::new());
        for policy in info.policies.iter().filter(|policy| policy_oids.contains(&policy.oid)) {
            let ranges = vec![RangeEntry { name: info.name.clone(), ..build_range_entry(model, table, catalog) }];
            let sql = if policy.reads_only_catalog { "true" } else { &policy.using };
            let using = binder::bind_expression(sql, ranges, catalog, owner, self.relation_count).ok()?;
            let condition = self.rewrite_policy_expr(&using, true)?;
            if policy.permissive { &mut permissive } else { &mut restrictive }.push(condition);
        }
        restrictive.push(Expr::disjunction(permissive));
        Some(Expr::conjunction(restrictive))
    }

    /// Where `only_truth_matters`, the result may be false in place of NULL.
    fn rewrite_policy_expr(&mut self, expr: &Expr, treats_null_as_false: bool) -> Option<Expr> {
        let expr = expr.strip_view_marker();
        match expr {
            Expr::Apply(op @ (Op::And | Op::Or | Op::Not), terms) => {
                let terms =
                    terms.iter().map(|term| self.rewrite_policy_expr(term, treats_null_as_false && *op != Op::Not));
                Some(Expr::Apply(op.clone(), terms.collect::<Option<_>>()?))
            }
            _ => self.rewrite_local_comparison(expr).or_else(|| {
                let select = to_exists_select(expr, treats_null_as_false)?;
                let exists = self
                    .rewrite_lookup_exists(&select)
                    .or_else(|| self.rewrite_local_comparison(&as_membership(select)?))?;
                Some(Op::Is(true).apply([exists]))
            }),
        }
    }

    /// The condition on dimensions, if it can be tested without sending their values upstream.
    fn rewrite_local_comparison(&self, expr: &Expr) -> Option<Expr> {
        let expr = self.bound_cube.rewrite_to_dimensions(expr).ok()?;
        let mut leaves = Vec::new();
        PredicateCompiler { leaves: &mut leaves, is_policy: true }.compile_conjunction(std::slice::from_ref(&expr));
        let is_local =
            leaves.iter().all(|leaf| leaf.local_test.is_some() || leaf.expr.as_node().collect_dimensions().is_empty());
        (is_local
            && !super::reads_bucket(expr.as_node())
            && !expr.as_node().collect_dependencies().user_code
            && !self.cube_planner.contains_fact_table(expr.as_node()))
        .then_some(expr)
    }

    /// "This row's row of a lookup exists, is visible and passes a filter."
    fn rewrite_lookup_exists(&mut self, select: &Select) -> Option<Expr> {
        let model = &self.bound_cube.model;
        model.table_ids().skip(1).find_map(|lookup| {
            let from @ From::Table { owner, .. } = select.from.as_ref()? else { return None };
            let relation = match_table_oid(from, model.table(lookup).oid)?;
            let mut filter = Expr::conjunction(self.bound_cube.remove_join_terms(&select.filter, relation, lookup)?);
            rebind_columns(&mut filter, Some(relation), lookup);
            Some(Expr::conjunction(vec![
                self.bound_cube.build_matched_flag(lookup),
                self.rewrite_policy_expr(&filter, true)?,
                self.build_visibility_condition(lookup, *owner)?,
            ]))
        })
    }
}

/// A SELECT that has a row exactly when `expr` is true.
fn to_exists_select(expr: &Expr, treats_null_as_false: bool) -> Option<Select> {
    let Expr::Apply(op, operands) = expr else { return None };
    let Some(Expr::Query(query)) = operands.last() else { return None };
    let Query { body: QueryBody::Select(select), limit: None, offset: None, .. } = &**query else { return None };
    let mut select =
        Some((**select).clone()).filter(|select| select.grouping.is_none() && select.distinct_on.is_empty())?;
    match op {
        Op::Exists => {}
        Op::Any(Comparison::Equal) if treats_null_as_false => {
            select.filter.push(Op::Compare(Comparison::Equal).apply([operands[0].clone(), select.items[0].clone()]));
        }
        _ => return None,
    }
    Some(select)
}

/// `EXISTS (SELECT FROM e WHERE e.a = row.a AND p)` is true exactly when `row.a IN (SELECT e.a FROM e WHERE p)` is.
fn as_membership(mut select: Select) -> Option<Expr> {
    let index = select.filter.iter().position(|term| !collect_cube_columns(term).is_empty())?;
    let Expr::Apply(Op::Compare(Comparison::Equal), mut sides) =
        select.filter.remove(index).strip_view_marker().clone()
    else {
        return None;
    };
    if collect_cube_columns(&sides[0]).is_empty() {
        sides.reverse();
    }
    let [subject, member] =
        <[Expr; 2]>::try_from(sides).ok().filter(|[_, member]| !member.as_node().collect_free_columns().is_empty())?;
    let select =
        Select { items: vec![member], visible_count: 1, from: select.from, filter: select.filter, ..Select::default() };
    Some(Op::Any(Comparison::Equal).apply([subject, Expr::Query(Box::new(Query::from_select(select)))]))
}
