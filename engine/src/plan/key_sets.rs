//! Turns a filter on a lookup that is joined upstream into a set of keys for the scan.
//!
//! `f JOIN d ON d.id = f.k WHERE d.area > 30` reads only the cube's rows with `k IN (SELECT id FROM d WHERE area > 30)`.
//! If the query reads nothing else of `d`, and `id` is unique, that replaces the join. Otherwise the set only spares the
//! upstream some rows, and is ignored when it is large.

use super::bound_cube::BoundCube;
use super::star_join::{StarJoin, extract_equated_columns, match_table_oid, remove_join_predicates};
use crate::sql::tree::{Column, Comparison, Expr, From, Op, Query, RelationId, Select};

/// A set that does not replace a join is ignored if it has more keys.
pub const MAX_OPTIONAL_KEYS: usize = 20_000;

impl StarJoin {
    /// Replaces the inner joins to lookups of `bound_cube` that only filter.
    pub fn replace_filtering_joins(&mut self, bound_cube: &BoundCube) {
        for index in (0..self.remaining_joins.len()).rev() {
            let item = &self.remaining_joins[index];
            let find_lookup_term = |lookup| {
                let table = bound_cube.model.table(lookup);
                let relation = match_table_oid(&item.from, table.oid).filter(|_| item.left_join.is_none())?;
                let ([_], None) = (&table.keys[..], &table.condition) else { return None };
                let mut others = bound_cube.remove_join_terms(&self.select.filter, relation, lookup)?;
                let is_key =
                    |term: &&Expr| remove_join_predicates(std::slice::from_ref(term), relation, &table.keys).is_some();
                let term = build_key_set_term(&item.from, self.select.filter.iter().find(is_key)?, &others, None)?;
                others.retain(|term| !reads_only(term, relation));
                Some((relation, [others, vec![term]].concat()))
            };
            let Some((relation, filter)) = bound_cube.model.table_ids().skip(1).find_map(find_lookup_term) else {
                continue;
            };
            let original_filter = std::mem::replace(&mut self.select.filter, filter);
            let is_read = |expr: &&mut Expr| {
                expr.as_node().collect_free_columns().iter().any(|column| column.relation == relation)
            };
            if self.exprs_mut().iter().any(is_read) {
                self.select.filter = original_filter;
            } else {
                self.remaining_joins.remove(index);
            }
        }
    }

    /// Conditions on dimensions that follow from the remaining inner joins to lookups of `bound_cube`.
    pub fn list_optional_key_sets(&self, bound_cube: &BoundCube) -> Vec<Expr> {
        let is_lookup =
            |from: &From| bound_cube.model.tables[1..].iter().any(|it| match_table_oid(from, it.oid).is_some());
        let (terms, limit) = (&self.select.filter, Expr::Integer(MAX_OPTIONAL_KEYS as i64 + 1));
        let lookups = self.remaining_joins.iter().filter(|item| item.left_join.is_none() && is_lookup(&item.from));
        let conditions = lookups.filter_map(|item| {
            let condition = terms.iter().find_map(|it| build_key_set_term(&item.from, it, terms, Some(&limit)))?;
            bound_cube.rewrite_to_dimensions(&condition).ok().filter(|condition| {
                matches!(condition, Expr::Apply(_, sides) if matches!(sides[0].strip_lossless_casts(), Expr::Dimension(..)))
            })
        });
        conditions.collect()
    }
}

fn reads_only(term: &Expr, relation: RelationId) -> bool {
    let columns = term.as_node().collect_free_columns();
    !columns.is_empty() && columns.iter().all(|column| column.relation == relation)
}

/// `key = ANY (SELECT .. FROM lookup WHERE ..)`, if `equality` joins `lookup` to the cube and some of `terms` filter it.
fn build_key_set_term(lookup: &From, equality: &Expr, terms: &[Expr], limit: Option<&Expr>) -> Option<Expr> {
    let (From::Table { id, .. }, Expr::Apply(Op::Compare(_), sides)) = (lookup, equality) else { return None };
    let (key, member) = match extract_equated_columns(equality)? {
        (Column { relation: RelationId::Cube(_), .. }, own) if own.relation == *id => (&sides[0], &sides[1]),
        (own, Column { relation: RelationId::Cube(_), .. }) if own.relation == *id => (&sides[1], &sides[0]),
        _ => return None,
    };
    let filter: Vec<_> = terms.iter().filter(|term| reads_only(term, *id)).cloned().collect();
    (!filter.is_empty()).then(|| {
        let members = Select { from: Some(lookup.clone()), filter, ..Select::from_items(vec![member.clone()]) };
        let members = Query { limit: limit.cloned(), ..Query::from_select(members) };
        Op::Any(Comparison::Equal).apply([key.clone(), Expr::Query(Box::new(members))])
    })
}
