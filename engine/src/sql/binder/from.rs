//! Binds FROM clauses.
//!
//! A subquery that only joins, filters and projects is pulled up into its parent, so a BI tool's virtual dataset is
//! matched like the underlying join. On the nullable side of an outer join its filter would remove the outer row, so one
//! with a filter stays. There `coalesce(a, 0)` must also become NULL where the join finds no row, so it is guarded by a
//! test that the row exists.

use sqlparser::ast;

use super::scope::{NamedColumns, Namespace, RangeEntry, Scope};
use super::set_function::find_output_name;
use super::{Binder, NamedQuery, ResolvedRelation, split_object_name};
use crate::catalog::TableInfo;
use crate::lexer::TokenKind;
use crate::miss::Miss;
use crate::sql::relations::RelationName;
use crate::sql::tree::{
    Builtin, Column, Comparison, Expr, From, JoinKind, Op, Query, QueryBody, RelationId, Select, format_column_name,
};
use crate::sql::types::resolve_common_type;
use crate::sql::view_marker::ViewMarker;
use crate::sql::walk::Node;
use crate::value::Type;

pub struct BoundFrom {
    pub from: From,
    pub namespace: Namespace,
    /// The filters of merged subqueries.
    pub filter: Vec<Expr>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum JoinSide {
    Preserved,
    Nullable,
}

/// The names that an item of a FROM clause can use.
#[derive(Clone, Copy)]
struct FromScopes<'s> {
    outer: &'s Scope<'s>,
    /// Those, and the items before it.
    lateral: &'s Scope<'s>,
}

/// Runs `bind` in `parent` with the names of `left` added.
fn with_lateral_scope<T>(left: Option<&mut BoundFrom>, parent: &Scope, bind: impl FnOnce(&Scope) -> T) -> T {
    let Some(left) = left else { return bind(parent) };
    let scope = parent.create_child(std::mem::take(&mut left.namespace));
    let result = bind(&scope);
    left.namespace = scope.namespace;
    result
}

impl JoinSide {
    fn nullable_if(self, condition: bool) -> JoinSide {
        if condition { JoinSide::Nullable } else { self }
    }
}

/// PostgreSQL's planner is not made for more, and a join tree is as deep as it is long.
const MAX_JOINS: usize = 100;

impl Binder<'_> {
    pub(super) fn bind_from(
        &mut self,
        items: &[ast::TableWithJoins],
        outer: &Scope,
    ) -> Result<Option<BoundFrom>, Miss> {
        if items.iter().map(|item| 1 + item.joins.len()).sum::<usize>() > MAX_JOINS {
            return Err(Miss::TooLarge("tables in one FROM clause", MAX_JOINS));
        }
        let mut all: Option<BoundFrom> = None;
        for item in items {
            let next = with_lateral_scope(all.as_mut(), outer, |lateral| {
                self.bind_joins(item, JoinSide::Preserved, FromScopes { outer, lateral })
            })?;
            all = Some(match all {
                Some(left) => {
                    self.bind_join(left, next, (JoinKind::Inner, false), &ast::JoinConstraint::None, outer)?
                }
                None => next,
            });
        }
        Ok(all)
    }

    fn bind_joins(
        &mut self,
        item: &ast::TableWithJoins,
        side: JoinSide,
        scopes: FromScopes,
    ) -> Result<BoundFrom, Miss> {
        let outer = scopes.outer;
        let joins = item.joins.iter().map(|join| classify_join(&join.join_operator)).collect::<Result<Vec<_>, _>>()?;
        let makes_left_nullable =
            |from: usize| joins[from..].iter().any(|&(kind, right, _)| right || kind == JoinKind::Full);
        let mut left = self.bind_table_factor(&item.relation, side.nullable_if(makes_left_nullable(0)), scopes)?;
        for (index, (join, &(kind, right, constraint))) in item.joins.iter().zip(&joins).enumerate() {
            let nullable = makes_left_nullable(index + 1) || (kind != JoinKind::Inner && !right);
            let next = with_lateral_scope(Some(&mut left), scopes.lateral, |lateral| {
                self.bind_table_factor(&join.relation, side.nullable_if(nullable), FromScopes { outer, lateral })
            })?;
            left = self.bind_join(left, next, (kind, right), constraint, outer)?;
        }
        Ok(left)
    }

    /// A RIGHT JOIN is `swapped` into a LEFT JOIN.
    fn bind_join(
        &mut self,
        mut left: BoundFrom,
        mut right: BoundFrom,
        (kind, swapped): (JoinKind, bool),
        constraint: &ast::JoinConstraint,
        outer: &Scope,
    ) -> Result<BoundFrom, Miss> {
        let (mut on, mut merged) = (Vec::new(), NamedColumns::new());
        for name in collect_using_columns(constraint, &left.namespace, &right.namespace)? {
            let side = |names: &mut Namespace| {
                let column = names.resolve_column(&name)?.ok_or_else(|| Miss::UnknownName(name.clone()));
                names.columns.retain(|(other, _)| **other != *name);
                column
            };
            let (l, r) = (side(&mut left.namespace)?, side(&mut right.namespace)?);
            on.push(Op::Compare(Comparison::Equal).apply([self.copy_expr(&l)?, self.copy_expr(&r)?]));
            merged.push((name.into(), merge_using_column(kind, swapped, l, r)));
        }
        let mut names = Namespace { ranges: Vec::new(), columns: merged };
        names.append(left.namespace);
        names.append(right.namespace);
        let scope = outer.create_child(names);
        if let ast::JoinConstraint::On(condition) = constraint {
            on = self.bind_expr(condition, &scope)?.into_terms();
        }
        if kind == JoinKind::Inner {
            on = self.mark_conditions(on);
        }
        left.filter.append(&mut right.filter);
        let from = if swapped { right.from.join(kind, left.from, on) } else { left.from.join(kind, right.from, on) };
        Ok(BoundFrom { from, namespace: scope.namespace, filter: left.filter })
    }

    fn bind_table_factor(
        &mut self,
        factor: &ast::TableFactor,
        side: JoinSide,
        scopes: FromScopes,
    ) -> Result<BoundFrom, Miss> {
        let FromScopes { outer, lateral } = scopes;
        match factor {
            ast::TableFactor::Table { name, alias, args: None, sample: None, inheritance: None, .. } => {
                let (schema, name) = split_object_name(name)?;
                let Some(cte) = outer.find_cte(&name.value).filter(|_| schema.is_none()) else {
                    let schema = schema.map(|schema| schema.value.as_str().into());
                    return self.bind_table(
                        &RelationName { schema, name: name.value.as_str().into() },
                        alias.as_ref(),
                        side,
                    );
                };
                cte.reference_count.update(|count| count + 1);
                let named = NamedQuery {
                    query: self.instantiate_cte(&cte.named.query)?,
                    column_names: cte.named.column_names.clone(),
                };
                self.bind_derived_table(named, &name.value, alias.as_ref(), side)
            }
            ast::TableFactor::Table {
                name,
                alias,
                args: Some(ast::TableFunctionArgs { args, .. }),
                with_ordinality: false,
                ..
            }
            | ast::TableFactor::Function { name, args, alias, with_ordinality: false, .. } => {
                let (function, rows) = self.bind_set_function(name, args, lateral)?;
                let column = alias.as_ref().map_or(function, |alias| &alias.name.value);
                let column = find_output_name(function).unwrap_or(column).to_owned();
                let query = Query::from_select(Select::from_items(vec![rows]));
                self.bind_derived_table(
                    NamedQuery { query, column_names: vec![column] },
                    function,
                    alias.as_ref(),
                    side,
                )
            }
            ast::TableFactor::Derived { lateral: is_lateral, subquery, alias, sample: None } => {
                let named = self.bind_query(subquery, if *is_lateral { lateral } else { outer })?;
                self.bind_derived_table(named, "", alias.as_ref(), side)
            }
            ast::TableFactor::NestedJoin { table_with_joins, alias: None } => {
                self.with_depth_limit(|binder| binder.bind_joins(table_with_joins, side, scopes))
            }
            _ => Err(Miss::Unsupported("ONLY, or a kind of FROM item that is not matched")),
        }
    }

    fn bind_table(
        &mut self,
        name: &RelationName,
        alias: Option<&ast::TableAlias>,
        side: JoinSide,
    ) -> Result<BoundFrom, Miss> {
        if alias.is_some_and(|alias| !alias.columns.is_empty()) {
            return Err(Miss::Unsupported("new names for a table's columns"));
        }
        let (catalog, mut owner) = (self.catalog, self.view.owner);
        let (oid, known) = match (self.resolve)(name) {
            Some(ResolvedRelation::Known(oid)) => {
                let view = catalog.views.get(&oid);
                if let Some(view) = view.filter(|_| !self.options.unexpanded_views.contains(&oid)) {
                    let named = self.bind_view(oid, view)?;
                    return self.bind_derived_table(named, &name.name, alias, side);
                }
                owner = self.resolve_access(oid).owner;
                let columns =
                    |table: &TableInfo| table.columns.iter().map(|column| (column.name.clone(), column.ty)).collect();
                match catalog.tables.get(&oid) {
                    Some(table) => (Some(oid), Some(columns(table))),
                    None => (None, view.map(|view| view.columns.clone())),
                }
            }
            Some(ResolvedRelation::Other(columns)) => (None, Some(columns)),
            None if self.view.depth > 0 => return Err(Miss::Unsupported("a view that reads a system catalog")),
            None => (None, None),
        };
        let relation = self.allocate_relation_id();
        self.table_oids.extend(oid.map(|oid| (relation, oid)));
        let columns = known
            .iter()
            .flatten()
            .map(|(name, ty)| (name.clone(), Expr::Column(Column { relation, name: name.clone(), ty: *ty })));
        let range = RangeEntry {
            name: alias.map_or(&*name.name, |alias| &alias.name.value).to_owned(),
            columns: columns.collect(),
            opaque_relation: known.is_none().then_some(relation),
            table: Some(relation),
            is_nullable: side == JoinSide::Nullable,
        };
        self.count_nodes(range.columns.len())?;
        let from = From::Table { id: relation, sql: name.to_sql(), oid, owner, is_hidden: self.view.is_hidden };
        Ok(BoundFrom { from, namespace: [range].into_iter().collect(), filter: Vec::new() })
    }

    fn bind_derived_table(
        &mut self,
        named: NamedQuery,
        name: &str,
        alias: Option<&ast::TableAlias>,
        side: JoinSide,
    ) -> Result<BoundFrom, Miss> {
        let NamedQuery { query, column_names: mut names } = named;
        apply_column_aliases(&mut names, alias);
        let (from, exprs, filter) = match try_pull_up(query, side) {
            Ok((from, select)) => (from, select.items, select.filter),
            Err(query) if query.column_count() == 0 => return Err(Miss::Unsupported("a subquery without columns")),
            Err(query) => {
                let id = self.allocate_relation_id();
                let column =
                    |position| Expr::Column(Column { relation: id, name: format_column_name(position), ty: None });
                let columns: Vec<_> = (0..query.column_count()).map(column).collect();
                (From::Derived { id, query }, columns, Vec::new())
            }
        };
        let range = RangeEntry {
            name: alias.map_or(name, |alias| &alias.name.value).to_owned(),
            columns: names.into_iter().map(Into::into).zip(exprs).collect(),
            is_nullable: side == JoinSide::Nullable,
            ..RangeEntry::default()
        };
        Ok(BoundFrom { from, namespace: [range].into_iter().collect(), filter })
    }

    /// A copy of a CTE with relation ids of its own, since it may be joined to another copy.
    fn instantiate_cte(&mut self, cte: &Query) -> Result<Query, Miss> {
        let size = Node::Query(cte).count_nodes();
        self.check_size_limits(size, size.min(super::MAX_DEPTH / 2))?;
        let ids = Node::Query(cte).collect_relations();
        let renamed: foldhash::HashMap<RelationId, RelationId> =
            ids.into_iter().map(|id| (id, self.allocate_relation_id())).collect();
        let mut copy = cte.clone();
        copy.visit_relations_mut(&mut |id| *id = renamed.get(id).copied().unwrap_or(*id));
        Ok(copy)
    }
}

/// The kind, whether the sides are to be swapped, and the condition.
fn classify_join(operator: &ast::JoinOperator) -> Result<(JoinKind, bool, &ast::JoinConstraint), Miss> {
    use ast::JoinOperator::*;
    match operator {
        Join(on) | Inner(on) | CrossJoin(on) => Ok((JoinKind::Inner, false, on)),
        Left(on) | LeftOuter(on) => Ok((JoinKind::Left, false, on)),
        Right(on) | RightOuter(on) => Ok((JoinKind::Left, true, on)),
        FullOuter(on) => Ok((JoinKind::Full, false, on)),
        _ => Err(Miss::Unsupported("a kind of join that PostgreSQL lacks")),
    }
}

fn collect_using_columns(
    constraint: &ast::JoinConstraint,
    left: &Namespace,
    right: &Namespace,
) -> Result<Vec<String>, Miss> {
    match constraint {
        ast::JoinConstraint::On(_) | ast::JoinConstraint::None => Ok(Vec::new()),
        ast::JoinConstraint::Using(names) => {
            names.iter().map(|name| Ok(split_object_name(name)?.1.value.clone())).collect()
        }
        ast::JoinConstraint::Natural if !left.has_opaque_table() && !right.has_opaque_table() => Ok(left
            .columns
            .iter()
            .filter(|(name, _)| right.has_column(name))
            .map(|(name, _)| name.to_string())
            .collect()),
        ast::JoinConstraint::Natural => Err(Miss::UnknownName("NATURAL".to_owned())),
        _ => Err(Miss::Unsupported("USING with an alias")),
    }
}

/// The one column that `USING` makes of two. It has their common type.
fn merge_using_column(kind: JoinKind, swapped: bool, left: Expr, right: Expr) -> Expr {
    let common = left.ty().zip(right.ty()).and_then(|(left, right)| resolve_common_type(left, right));
    match common.filter(|ty| kind != JoinKind::Full && (left.ty() == right.ty() || ty.is_integer())) {
        Some(ty) if swapped => right.cast(ty),
        Some(ty) => left.cast(ty),
        None => Op::Call(Builtin::Coalesce).apply([left, right]),
    }
}

pub fn apply_column_aliases(names: &mut [String], alias: Option<&ast::TableAlias>) {
    for (name, column) in names.iter_mut().zip(alias.iter().flat_map(|alias| &alias.columns)) {
        name.clone_from(&column.name.value);
    }
}

/// The FROM clause and the rest of a subquery that can be merged into its parent.
fn try_pull_up(mut query: Query, side: JoinSide) -> Result<(From, Select), Box<Query>> {
    let is_unlimited = query.order.is_empty() && !query.has_limit();
    if let QueryBody::Select(select) = &mut query.body
        && is_unlimited
        && select.shows_each_row()
        && !ViewMarker::Result.is_in(select)
        && let Some(items) = match side {
            _ if select.from.is_none() => None,
            JoinSide::Preserved => Some(select.items.drain(..).map(to_typed_expr).collect()),
            JoinSide::Nullable => build_nullable_items(select),
        }
        && let Some(from) = select.from.take()
    {
        return Ok((from, Select { items, ..std::mem::take(select) }));
    }
    Err(Box::new(query))
}

/// The items of `select` as expressions that are NULL where an outer join finds no row of it.
fn build_nullable_items(select: &Select) -> Option<Vec<Expr>> {
    let has_filter = select.filter.iter().any(|term| !ViewMarker::Columns.is_marker_of(term));
    let from = select.from.as_ref().filter(|_| !has_filter)?;
    let own = Node::From(from).collect_relations();
    let convert = |item: &Expr| {
        if matches!(item, Expr::Column(column) if own.contains(&column.relation)) {
            return Some(item.clone());
        }
        let (table, _) = from.find_preserved_table().filter(|(_, oid)| oid.is_some())?;
        let is_present = Op::Not.apply([Op::IsNull.apply([Expr::create_presence_column(table)])]);
        Some(match is_strict(item, &own) {
            true => item.clone(),
            false => Op::Case.apply([is_present, to_typed_expr(item.clone()), Expr::Null]),
        })
    };
    select.items.iter().map(convert).collect()
}

/// Whether `expr` is NULL wherever all the columns of `relations` are.
fn is_strict(expr: &Expr, relations: &[RelationId]) -> bool {
    match expr {
        Expr::Column(column) => relations.contains(&column.relation),
        Expr::Apply(_, operands) => expr.is_strict() && operands.iter().any(|operand| is_strict(operand, relations)),
        _ => false,
    }
}

/// An expression that means the same wherever it is put. A bare string would take its type from its new neighbours,
/// and a bare number in GROUP BY would be a position.
pub fn to_typed_expr(expr: Expr) -> Expr {
    fn is_number(expr: &Expr) -> bool {
        match expr {
            Expr::Apply(Op::Negate, operand) => is_number(&operand[0]),
            _ => matches!(expr, Expr::Constant(constant) if constant.kind() == TokenKind::Number),
        }
    }
    match &expr {
        Expr::Null => expr.cast(Type::Text),
        Expr::Constant(constant) if constant.kind() == TokenKind::String => expr.cast(Type::Text),
        _ if is_number(&expr) || matches!(expr, Expr::Bool(_) | Expr::Integer(_)) => match expr.ty() {
            Some(ty) => Op::Cast(crate::sql::types::TypeName::from_type(ty)).apply([expr]),
            None => Op::Call(Builtin::Coalesce).apply([expr]),
        },
        _ => expr,
    }
}
