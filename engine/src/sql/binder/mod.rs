//! The binder: converts sqlparser's syntax tree to the bound tree, for the constructs on an allow-list.
//!
//! Only statements that PostgreSQL accepts are answered, so the binder need not reject invalid SQL. It must never
//! interpret valid SQL differently from PostgreSQL. Syntax of other dialects cannot reach it, because
//! [`parse`](super::parse) masks their keywords. Every syntax tree field that PostgreSQL's syntax can set is either
//! bound or rejected.

mod call;
mod expr;
mod from;
mod scope;
mod select;
mod set_function;
mod view;
mod whole_row;

use std::sync::Arc;

use sqlparser::ast;

use self::scope::{ColumnResolution, Cte, Scope};
use self::view::ViewScope;
use super::constant::Constant;
use super::implicit_casts::Spelling;
use super::merge::merge_derived_table;
use super::parse;
use super::relations::RelationName;
use super::tree::{Expr, Query, QueryBody, RelationId, SortKey};
use super::walk::Node;
use crate::catalog::{Catalog, RelationAccess};
use crate::lexer::{self, Token, keywords};
use crate::miss::Miss;

pub use self::from::to_typed_expr;
pub use self::scope::RangeEntry;
pub use self::select::find_or_push;
pub use self::view::ViewOptions;

/// Inlining a CTE or a subquery's column copies it, so a short text can stand for a huge tree.
const MAX_NODES: usize = 200_000;
/// Everything that walks a tree recurses.
const MAX_DEPTH: usize = 400;

pub const OUTER_AGGREGATE: Miss = Miss::Unsupported("an aggregate of an outer query's columns");

/// What is known of the table that a name means.
pub enum ResolvedRelation {
    /// A relation in the [`Catalog`], by its OID.
    Known(u32),
    Other(crate::catalog::OtherColumns),
}

pub struct Binder<'a> {
    catalog: &'a Catalog,
    resolve: &'a dyn Fn(&RelationName) -> Option<ResolvedRelation>,
    constants: &'a [Constant],
    relation_count: &'a mut u32,
    node_count: usize,
    depth: usize,
    /// Each column name so far, in the order of lowering.
    references: Vec<ColumnResolution>,
    /// Each table of a cube so far.
    table_oids: Vec<(RelationId, u32)>,
    materialized_ctes: Vec<Query>,
    expanded_views: Vec<RelationUse>,
    /// The text that is being bound.
    tokens: &'a [Token<'a>],
    options: ViewOptions<'a>,
    view: ViewScope,
}

/// A relation, and the columns of it that are used.
pub type RelationUse = (RelationAccess, Vec<Arc<str>>);

pub struct BoundStatement {
    pub query: Query,
    /// The CTEs that PostgreSQL computes in full and that could fail. They have been inlined into `query` as well.
    pub materialized_ctes: Vec<Query>,
    pub expanded_views: Vec<RelationUse>,
}

/// A query and the names of its columns.
struct NamedQuery {
    query: Query,
    column_names: Vec<String>,
}

/// `relations` counts the relation ids in use, here and in all that the result is combined with.
pub fn bind_statement(
    tokens: &[Token],
    parsed: &parse::Parsed<Box<ast::Query>>,
    catalog: &Catalog,
    resolve: &dyn Fn(&RelationName) -> Option<ResolvedRelation>,
    options: ViewOptions,
    relation_count: &mut u32,
) -> Result<BoundStatement, Miss> {
    let mut binder = Binder { tokens, options, ..Binder::new(catalog, resolve, &parsed.constants, relation_count) };
    let query = binder.bind_query(&parsed.tree, &Scope::default())?.query;
    Ok(BoundStatement { query, materialized_ctes: binder.materialized_ctes, expanded_views: binder.expanded_views })
}

/// An expression of a definition or a policy, over `ranges`. Its subqueries must qualify their tables, which are read by
/// `owner` if that is set.
pub fn bind_expression(
    sql: &str,
    ranges: Vec<RangeEntry>,
    catalog: &Catalog,
    owner: Option<u32>,
    relation_count: &mut u32,
) -> Result<Expr, Miss> {
    bind_expression_in(ViewScope { owner, ..ViewScope::default() }, sql, ranges, catalog, relation_count)
}

/// An expression that PostgreSQL has printed, bound as it is in a view.
pub fn bind_deparsed_expression(sql: &str, ranges: Vec<RangeEntry>, catalog: &Catalog) -> Result<Expr, Miss> {
    bind_expression_in(
        ViewScope { spelling: Some(Spelling::Deparsed), ..ViewScope::default() },
        sql,
        ranges,
        catalog,
        &mut 0,
    )
}

fn bind_expression_in(
    view: ViewScope,
    sql: &str,
    ranges: Vec<RangeEntry>,
    catalog: &Catalog,
    relation_count: &mut u32,
) -> Result<Expr, Miss> {
    let parsed = parse::expression(&lexer::tokenize(sql).collect::<Vec<_>>())?;
    let resolve =
        |name: &RelationName| catalog.find_table_oid(name.schema.as_ref()?, &name.name).map(ResolvedRelation::Known);
    let owner_accesses: Vec<_> = catalog.tables.keys().map(|&oid| RelationAccess { oid, owner: view.owner }).collect();
    let mut binder = Binder {
        options: ViewOptions { owner_accesses: &owner_accesses, ..ViewOptions::default() },
        view,
        ..Binder::new(catalog, &resolve, &parsed.constants, relation_count)
    };
    let root = Scope::default();
    binder.bind_expr(&parsed.tree, &root.create_child(ranges.into_iter().collect()))
}

impl<'a> Binder<'a> {
    fn new(
        catalog: &'a Catalog,
        resolve: &'a dyn Fn(&RelationName) -> Option<ResolvedRelation>,
        constants: &'a [Constant],
        relation_count: &'a mut u32,
    ) -> Self {
        let (references, materialized_ctes, expanded_views, tokens, options, view) = Default::default();
        Binder {
            catalog,
            resolve,
            constants,
            relation_count,
            node_count: 0,
            depth: 0,
            references,
            table_oids: Vec::new(),
            materialized_ctes,
            expanded_views,
            tokens,
            options,
            view,
        }
    }

    fn has_views(&self) -> bool {
        self.view.depth > 0 || !self.expanded_views.is_empty()
    }

    fn allocate_relation_id(&mut self) -> RelationId {
        RelationId::allocate(self.relation_count)
    }

    fn count_nodes(&mut self, node_count: usize) -> Result<(), Miss> {
        self.node_count += node_count;
        if self.node_count > MAX_NODES { Err(Miss::TooLarge("terms", MAX_NODES)) } else { Ok(()) }
    }

    /// Runs `step` one level further down the tree.
    fn with_depth_limit<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T, Miss>) -> Result<T, Miss> {
        self.check_size_limits(1, 1)?;
        self.depth += 1;
        let result = step(self);
        self.depth -= 1;
        result
    }

    fn check_size_limits(&mut self, node_count: usize, depth: usize) -> Result<(), Miss> {
        self.count_nodes(node_count)?;
        if self.depth + depth > MAX_DEPTH { Err(Miss::TooLarge("levels of nesting", MAX_DEPTH)) } else { Ok(()) }
    }

    /// A copy of an expression that is already in the tree.
    fn copy_expr(&mut self, expr: &Expr) -> Result<Expr, Miss> {
        self.check_size_limits(expr.as_node().count_nodes(), estimate_height(expr))?;
        Ok(expr.clone())
    }

    /// In a statement with views, merges `named` into the aggregating subquery that it reads.
    fn merge_query(&mut self, mut named: NamedQuery) -> Result<NamedQuery, Miss> {
        if self.has_views()
            && merge_derived_table(&mut named.query)
            && let QueryBody::Select(select) = &named.query.body
        {
            let heights = select.items.iter().chain(&select.filter).chain(&select.having).map(estimate_height);
            self.check_size_limits(Node::Query(&named.query).count_nodes(), heights.max().unwrap_or(0))?;
        }
        Ok(named)
    }

    fn bind_query(&mut self, query: &ast::Query, outer: &Scope) -> Result<NamedQuery, Miss> {
        let named = self.bind_unmerged_query(query, outer)?;
        self.merge_query(named)
    }

    /// The result has only its own ORDER BY and LIMIT, so those that follow its parentheses can still be added.
    fn bind_unmerged_query(&mut self, query: &ast::Query, outer: &Scope) -> Result<NamedQuery, Miss> {
        if !query.locks.is_empty() || query.for_clause.is_some() {
            return Err(Miss::Unsupported("a locking clause"));
        }
        self.with_depth_limit(|binder| {
            let scope = binder.bind_ctes(query.with.as_ref(), outer)?;
            let order = match query.order_by.as_ref().map(|order| &order.kind) {
                None => &[][..],
                Some(ast::OrderByKind::Expressions(order)) => order,
                Some(ast::OrderByKind::All(_)) => return Err(Miss::Unsupported("ORDER BY ALL")),
            };
            let mut named = binder.bind_body(&query.body, order, &scope)?;
            binder.bind_limits(query, &mut named.query, &scope)?;
            scope.ctes.into_iter().try_for_each(|cte| binder.record_if_materialized(cte))?;
            Ok(named)
        })
    }

    /// PostgreSQL materializes a CTE that is read twice, unless it is told not to.
    fn record_if_materialized(&mut self, cte: Cte) -> Result<(), Miss> {
        let (reference_count, node) = (cte.reference_count.get(), Node::Query(&cte.named.query));
        if reference_count > 0 && cte.is_materialized.unwrap_or(reference_count > 1) && node.may_fail() {
            if !node.collect_free_columns().is_empty() {
                return Err(Miss::Unsupported("a materialized CTE that reads an outer query's columns"));
            }
            self.materialized_ctes.push(cte.named.query);
        }
        Ok(())
    }

    fn bind_ctes<'s>(&mut self, with: Option<&ast::With>, outer: &'s Scope) -> Result<Scope<'s>, Miss> {
        let mut scope = outer.create_child(Default::default());
        if with.is_some_and(|with| with.recursive) {
            return Err(Miss::Unsupported("WITH RECURSIVE"));
        }
        for cte in with.iter().flat_map(|with| &with.cte_tables) {
            let mut named = self.bind_query(&cte.query, &scope)?;
            from::apply_column_aliases(&mut named.column_names, Some(&cte.alias));
            let is_materialized = cte.materialized.map(|choice| choice == ast::CteAsMaterialized::Materialized);
            let name = cte.alias.name.value.clone();
            scope.ctes.push(Cte { name, named, is_materialized, reference_count: Default::default() });
        }
        Ok(scope)
    }

    fn bind_body(
        &mut self,
        body: &ast::SetExpr,
        order: &[ast::OrderByExpr],
        scope: &Scope,
    ) -> Result<NamedQuery, Miss> {
        let mut named = match body {
            ast::SetExpr::Select(select) => return self.bind_select(select, order, scope),
            ast::SetExpr::Query(query) => self.bind_unmerged_query(query, scope)?,
            ast::SetExpr::SetOperation { left, op, set_quantifier, right } => {
                let operator = match op {
                    ast::SetOperator::Union => "UNION",
                    ast::SetOperator::Intersect => "INTERSECT",
                    ast::SetOperator::Except | ast::SetOperator::Minus => "EXCEPT",
                };
                let (left, right) =
                    self.with_depth_limit(|l| Ok((l.bind_body(left, &[], scope)?, l.bind_body(right, &[], scope)?)))?;
                let (left, right) = (self.merge_query(left)?, self.merge_query(right)?);
                let all = *set_quantifier == ast::SetQuantifier::All;
                let body =
                    QueryBody::SetOperation { operator, all, left: Box::new(left.query), right: Box::new(right.query) };
                NamedQuery { query: Query::from_body(body), column_names: left.column_names }
            }
            ast::SetExpr::Values(values) if !values.explicit_row => {
                let rows =
                    values.rows.iter().map(|row| self.bind_exprs(&row.content, scope)).collect::<Result<_, _>>()?;
                let query = Query::from_body(QueryBody::Values(rows));
                NamedQuery { column_names: (1..=query.column_count()).map(|n| format!("column{n}")).collect(), query }
            }
            _ => return Err(Miss::Unsupported("a statement that is not a SELECT")),
        };
        for key in order {
            let item = self.resolve_output_index(&key.expr, &named.column_names)?;
            named.query.order.push(bind_sort_order(item.ok_or(Miss::Unsupported("ORDER BY after parentheses"))?, key)?);
        }
        Ok(named)
    }

    fn bind_limits(&mut self, query: &ast::Query, into: &mut Query, scope: &Scope) -> Result<(), Miss> {
        match &query.limit_clause {
            None => {}
            Some(ast::LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                if let Some(limit) = limit {
                    into.limit = Some(self.bind_expr(limit, scope)?);
                }
                if let Some(offset) = offset {
                    into.offset = Some(self.bind_expr(&offset.value, scope)?);
                }
            }
            Some(_) => return Err(Miss::Unsupported("a form of LIMIT that PostgreSQL lacks")),
        }
        if let Some(fetch) = &query.fetch {
            if fetch.with_ties {
                return Err(Miss::Unsupported("WITH TIES"));
            }
            into.limit =
                Some(fetch.quantity.as_ref().map_or(Ok(Expr::Integer(1)), |count| self.bind_expr(count, scope))?);
        }
        Ok(())
    }

    fn find_constant(&self, value: &ast::ValueWithSpan) -> Result<&Constant, Miss> {
        let index = (value.span.start.line as usize).checked_sub(1);
        index.and_then(|index| self.constants.get(index)).ok_or(Miss::Unsupported("an unusual constant"))
    }

    /// The output column that a sort or grouping key means, if it is a position or an output's name.
    fn resolve_output_index(&self, key: &ast::Expr, names: &[String]) -> Result<Option<usize>, Miss> {
        Ok(match strip_parentheses(key) {
            ast::Expr::Identifier(name)
                if name.quote_style.is_none() && keywords::KEYWORD_VALUES.contains(&name.value) =>
            {
                None
            }
            ast::Expr::Identifier(name) => names.iter().position(|output| *output == name.value),
            ast::Expr::Value(value) if matches!(value.value, ast::Value::Number(..)) => {
                let position =
                    self.find_constant(value)?.inspect().parse().ok().filter(|n| (1..=names.len()).contains(n));
                Some(position.ok_or(Miss::Unsupported("a position outside the select list"))? - 1)
            }
            _ => None,
        })
    }
}

fn bind_sort_order(item: usize, key: &ast::OrderByExpr) -> Result<SortKey, Miss> {
    let descending = match key.options.sort {
        None | Some(ast::OrderBySort::Asc) => false,
        Some(ast::OrderBySort::Desc) => true,
        Some(ast::OrderBySort::Using(_)) => return Err(Miss::Unsupported("ORDER BY .. USING")),
    };
    Ok(SortKey { item_index: item, descending, nulls_first: key.options.nulls_first.unwrap_or(descending) })
}

/// PostgreSQL's grammar keeps no trace of parentheses.
fn strip_parentheses(mut expr: &ast::Expr) -> &ast::Expr {
    while let ast::Expr::Nested(inner) = expr {
        expr = inner;
    }
    expr
}

/// An upper bound on how deep the tree goes.
fn estimate_height(expr: &Expr) -> usize {
    match expr {
        Expr::Apply(_, arguments) => 1 + arguments.iter().map(estimate_height).max().unwrap_or(0),
        Expr::Query(_) => expr.as_node().count_nodes().min(MAX_DEPTH / 4),
        _ => 1,
    }
}

/// The schema and the name. PostgreSQL rejects a database before them unless it is the current one.
fn split_object_name(name: &ast::ObjectName) -> Result<(Option<&ast::Ident>, &ast::Ident), Miss> {
    use ast::ObjectNamePart::Identifier;
    match name.0.as_slice() {
        [Identifier(name)] => Ok((None, name)),
        [Identifier(schema), Identifier(name)] | [_, Identifier(schema), Identifier(name)] => Ok((Some(schema), name)),
        _ => Err(Miss::Unsupported("a name with more than three parts")),
    }
}
