//! Matches a cube's joins in a FROM clause.
//!
//! A join that the cube has precomputed is *eliminated*: it is removed from the query, and its table's columns are
//! rebound to the cube. This is correct because the lookup's key is unique, so the join does not duplicate fact rows
//! and, if it is a LEFT JOIN, does not remove any. An inner join is replaced by a test of the lookup's matched flag. A
//! LEFT JOIN with an additional condition is not the cube's join: it returns NULL for some lookup values that the cube
//! stores. Such a join stays in the query, like a join to any other table.

use std::collections::BTreeSet;

use super::bound_cube::{BoundCube, collect_cube_columns};
use super::join_conditions::factor_disjunctions;
use crate::catalog::Catalog;
use crate::miss::Miss;
use crate::model::{JoinKey, Model, TableId};
use crate::sql::tree::{Column, Comparison, Expr, From, JoinKind, Op, RelationId, Select};
use crate::value::Type;

/// One step of a left-deep chain of joins.
pub struct JoinItem {
    pub from: From,
    /// The condition of a LEFT JOIN. An inner join's is moved to the WHERE clause.
    pub left_join: Option<Vec<Expr>>,
}

pub struct StarJoin {
    /// The SELECT without its FROM clause, with the cube's columns in place of the absorbed tables'.
    pub select: Select,
    /// The joins that stay.
    pub remaining_joins: Vec<JoinItem>,
    /// Set when the fact table is itself LEFT JOINed: its place in `rest`, and its condition.
    pub nullable_fact: Option<(usize, Vec<Expr>)>,
    /// The absorbed lookups whose rows must exist.
    pub inner_lookups: Vec<TableId>,
    /// The absorbed lookups that are LEFT JOINed.
    pub outer_lookups: Vec<TableId>,
    /// The fact table and the absorbed lookups, once for each time that the query reads them.
    pub table_reads: Vec<TableRead>,
}

/// How a query reads one of the cube's tables. The fields are those of [`From::Table`].
#[derive(Clone, Copy)]
pub struct TableRead {
    pub table: TableId,
    pub owner: Option<u32>,
    pub is_hidden: bool,
}

impl StarJoin {
    /// Absorbs every join it can, but for those of the lookups in `kept`.
    pub fn new(
        select: &Select,
        bound_cube: &BoundCube,
        catalog: &Catalog,
        retained_lookups: &[TableId],
    ) -> Result<StarJoin, Miss> {
        let (model, mut select, mut rest) = (&*bound_cube.model, select.clone(), Vec::new());
        if let Some(from) = select.from.take() {
            flatten_joins(from, &mut rest, &mut select.filter);
        }
        factor_disjunctions(&mut select.filter);
        rest.iter_mut().filter_map(|item| item.left_join.as_mut()).for_each(factor_disjunctions);
        let index = rest.iter().position(|item| match_table_oid(&item.from, model.tables[0].oid).is_some());
        let index = index.ok_or(Miss::Unsupported("a fact table in a FULL JOIN, or in a join that is LEFT JOINed"))?;
        let fact = rest.remove(index);
        let nullable = fact.left_join.map(|on| (index, on));
        let mut star = StarJoin {
            select,
            remaining_joins: rest,
            nullable_fact: nullable,
            inner_lookups: Vec::new(),
            outer_lookups: Vec::new(),
            table_reads: Vec::new(),
        };
        star.rebind_relation(&fact.from, TableId::FACT);
        for lookup in model.table_ids().skip(1).filter(|lookup| !retained_lookups.contains(lookup)) {
            star.eliminate_join(bound_cube, lookup);
        }
        star.unify_keys(bound_cube, catalog);
        Ok(star)
    }

    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        let mut exprs = self.select.exprs_mut();
        for item in &mut self.remaining_joins {
            exprs.extend(item.from.exprs_mut().into_iter().chain(item.left_join.iter_mut().flatten()));
        }
        exprs.extend(self.nullable_fact.iter_mut().flat_map(|(_, on)| on));
        exprs
    }

    /// The absorbed tables whose columns or rows the query depends on, with the tables that they are reached through.
    pub fn collect_used_tables(&mut self, model: &Model) -> BTreeSet<TableId> {
        let mut used = self.inner_lookups.clone();
        for expr in self.exprs_mut() {
            used.extend(collect_cube_columns(expr).iter().filter_map(|column| column.relation.cube_table()));
        }
        model.with_parents(used.into_iter().collect())
    }

    fn rebind_relation(&mut self, from: &From, table: TableId) {
        let From::Table { id, owner, is_hidden, .. } = *from else { return };
        self.table_reads.push(TableRead { table, owner, is_hidden });
        self.exprs_mut().into_iter().for_each(|expr| rebind_columns(expr, Some(id), table));
    }

    fn eliminate_join(&mut self, bound_cube: &BoundCube, lookup: TableId) {
        let table = bound_cube.model.table(lookup);
        for index in (0..self.remaining_joins.len()).rev() {
            let item = &mut self.remaining_joins[index];
            let Some(relation) = match_table_oid(&item.from, table.oid) else { continue };
            match &mut item.left_join {
                Some(on) if bound_cube.remove_join_terms(on, relation, lookup).is_some_and(|more| more.is_empty()) => {
                    self.outer_lookups.push(lookup)
                }
                Some(_) => continue,
                None if self.nullable_fact.is_some() => continue,
                None => {
                    let Some(filter) = bound_cube.remove_join_terms(&self.select.filter, relation, lookup) else {
                        continue;
                    };
                    self.select.filter = filter;
                    self.inner_lookups.push(lookup);
                }
            }
            let item = self.remaining_joins.remove(index);
            self.rebind_relation(&item.from, lookup);
        }
    }

    /// After an inner join the two sides of a key are one column, so the side that the cube knows serves for both.
    fn unify_keys(&mut self, bound_cube: &BoundCube, catalog: &Catalog) {
        let model = &bound_cube.model;
        for lookup in self.inner_lookups.clone() {
            for key in &model.table(lookup).keys {
                let side = |table: TableId, name: &str| {
                    let info = catalog.find_column(model.table(table).oid, name)?;
                    let column = Column { relation: RelationId::Cube(table), name: info.name.clone(), ty: info.ty };
                    Some((Expr::Column(column), info, bound_cube.references_column(table, name)))
                };
                let (known, other) = match (side(lookup, &key.column), side(key.parent, &key.parent_column)) {
                    (Some(a), Some(b)) if a.1.type_signature != b.1.type_signature || !a.1.equal_means_identical => {
                        continue;
                    }
                    (Some((known, _, true)), Some((other, _, false)))
                    | (Some((other, _, false)), Some((known, _, true))) => (known, other),
                    _ => continue,
                };
                for expr in self.exprs_mut() {
                    expr.replace(&mut |part| (*part == other).then(|| known.clone()));
                }
            }
        }
    }
}

pub fn flatten_joins(from: From, items: &mut Vec<JoinItem>, filter: &mut Vec<Expr>) {
    match from {
        From::Join { kind: JoinKind::Inner, left, right, on } => {
            flatten_joins(*left, items, filter);
            flatten_joins(*right, items, filter);
            filter.extend(on);
        }
        From::Join { kind: JoinKind::Left, left, right, on } => {
            flatten_joins(*left, items, filter);
            items.push(JoinItem { from: *right, left_join: Some(on) });
        }
        from => items.push(JoinItem { from, left_join: None }),
    }
}

/// The inverse of [`flatten_joins`]. The first item is not LEFT JOINed.
pub fn build_join_tree(items: Vec<JoinItem>) -> Option<From> {
    let mut items = items.into_iter();
    let first = items.next()?.from;
    Some(items.fold(first, |left, item| match item.left_join {
        Some(on) => left.join(JoinKind::Left, item.from, on),
        None => left.join(JoinKind::Inner, item.from, Vec::new()),
    }))
}

pub fn match_table_oid(from: &From, table_oid: u32) -> Option<RelationId> {
    match from {
        From::Table { id, oid, .. } if *oid == Some(table_oid) => Some(*id),
        _ => None,
    }
}

pub fn rebind_columns(expr: &mut Expr, relation: Option<RelationId>, table: TableId) {
    expr.replace(&mut |part| match part {
        Expr::Column(column) if Some(column.relation) == relation => {
            Some(Expr::Column(Column { relation: RelationId::Cube(table), ..column.clone() }))
        }
        _ => None,
    });
}

/// The other terms, if `terms` has every equality that joins `relation` to the cube by `keys`.
pub fn remove_join_predicates(terms: &[Expr], relation: RelationId, keys: &[JoinKey]) -> Option<Vec<Expr>> {
    let is_key = |term: &Expr, key: &JoinKey| {
        let is = |column: &Column, relation, name: &str| column.relation == relation && *column.name == *name;
        let joins = |own, parent| {
            is(own, relation, &key.column) && is(parent, RelationId::Cube(key.parent), &key.parent_column)
        };
        extract_equated_columns(term).is_some_and(|(left, right)| joins(left, right) || joins(right, left))
    };
    let has_all = keys.iter().all(|key| terms.iter().any(|term| is_key(term, key)));
    has_all.then(|| terms.iter().filter(|term| !keys.iter().any(|key| is_key(term, key))).cloned().collect())
}

/// The columns of an equality that holds exactly when they are equal, whatever casts it has.
pub fn extract_equated_columns(term: &Expr) -> Option<(&Column, &Column)> {
    fn column(side: &Expr) -> Option<&Column> {
        match side.strip_lossless_casts() {
            Expr::Column(column) => Some(column),
            // Casting to text removes the padding that comparing two `char(n)` values ignores.
            Expr::Apply(Op::Cast(name), operand) if name.unmodified_type == Some(Type::Text) => {
                column(&operand[0]).filter(|_| operand[0].ty() == Some(Type::Bpchar))
            }
            _ => None,
        }
    }
    let Expr::Apply(Op::Compare(Comparison::Equal), sides) = term.strip_view_marker() else { return None };
    let (left, right) = (column(&sides[0])?, column(&sides[1])?);
    // Beside a `char(n)`, a `varchar` loses its trailing spaces and a `text` does not.
    let is_padded = |column: &Column| column.ty == Some(Type::Bpchar);
    let is_uncast = sides.iter().all(|side| matches!(side, Expr::Column(_)));
    (is_uncast || is_padded(left) == is_padded(right)).then_some((left, right))
}
