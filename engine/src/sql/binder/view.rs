//! Expands a view into the bound tree of its definition.
//!
//! A view that can hide something from the role is an access boundary: see [`Catalog::is_access_boundary`]. Its tables
//! are flagged as hidden, its conditions are marked, and the outermost such view records what it exposes. Any other view
//! is a plain subquery, since the role could write that subquery itself.

use std::sync::Arc;

use foldhash::HashSet;

use super::scope::Scope;
use super::{Binder, NamedQuery, ResolvedRelation};
use crate::catalog::{Catalog, RelationAccess, ViewInfo};
use crate::lexer::{self, Token};
use crate::miss::Miss;
use crate::sql::implicit_casts::Spelling;
use crate::sql::parse;
use crate::sql::relations::RelationName;
use crate::sql::tree::{Expr, From, Query, QueryBody, Select};
use crate::sql::view_marker::ViewMarker;
use crate::sql::walk::Node;

/// Also ends the expansion of views that refer to each other.
const MAX_VIEW_DEPTH: usize = 32;
/// Each expansion parses the view's definition.
const MAX_EXPANSIONS: usize = 256;

/// Which views to expand, and with whose privileges.
#[derive(Clone, Copy, Default)]
pub struct ViewOptions<'a> {
    /// The accesses by a view's owner that the role could not make itself with the same result.
    pub owner_accesses: &'a [RelationAccess],
    /// The views of which the role may not read every column.
    pub partly_readable: &'a [u32],
    /// The views that are bound like tables outside every cube.
    pub unexpanded_views: &'a [u32],
}

/// Where the text that is being bound comes from. The default is the client's statement.
#[derive(Clone, Copy, Default)]
pub(super) struct ViewScope {
    pub depth: usize,
    /// The role that reads its relations, unless that is the current role.
    pub owner: Option<u32>,
    /// It is inside an access boundary.
    pub is_hidden: bool,
    pub spelling: Option<Spelling>,
}

impl Binder<'_> {
    /// Who reads the relation `oid` in this text. An owner that sees what the role does counts as the role.
    pub(super) fn resolve_access(&self, oid: u32) -> RelationAccess {
        RelationAccess { oid, owner: self.view.owner }.resolve(self.options.owner_accesses)
    }

    pub(super) fn mark_conditions(&self, terms: Vec<Expr>) -> Vec<Expr> {
        let mark = |term| if self.view.is_hidden { ViewMarker::Condition.create_term(vec![term]) } else { term };
        terms.into_iter().map(mark).collect()
    }

    /// A view's own text sees none of the statement's names.
    pub(super) fn bind_view(&mut self, oid: u32, view: &ViewInfo) -> Result<NamedQuery, Miss> {
        if self.view.depth == MAX_VIEW_DEPTH {
            return Err(Miss::TooLarge("levels of views", MAX_VIEW_DEPTH));
        } else if self.expanded_views.len() + self.view.depth >= MAX_EXPANSIONS {
            return Err(Miss::TooLarge("references to views", MAX_EXPANSIONS));
        }
        let tokens: Vec<_> = lexer::tokenize(view.sql.as_ref().map_err(|&reason| Miss::Declined(reason))?).collect();
        let (catalog, parsed) = (self.catalog, parse::view(&tokens)?);
        let resolve = |name: &RelationName| resolve_dependency(catalog, view, name);
        let scope = ViewScope {
            depth: self.view.depth + 1,
            owner: view.owner,
            is_hidden: self.view.is_hidden || catalog.is_access_boundary(oid, self.options.owner_accesses),
            spelling: view.is_deparsed.then_some(Spelling::Deparsed),
        };
        let mut binder = Binder {
            node_count: self.node_count,
            depth: self.depth,
            materialized_ctes: std::mem::take(&mut self.materialized_ctes),
            expanded_views: std::mem::take(&mut self.expanded_views),
            tokens: &tokens,
            options: self.options,
            view: scope,
            ..Binder::new(catalog, &resolve, &parsed.constants, self.relation_count)
        };
        let mut query = binder.bind_query(&parsed.tree, &Scope::default())?.query;
        (self.node_count, self.materialized_ctes, self.expanded_views) =
            (binder.node_count, binder.materialized_ctes, binder.expanded_views);
        if query.column_count() != view.columns.len() {
            return Err(Miss::Declined("a view has changed while it was read"));
        }
        let mut is_used = find_named_columns(self.tokens, view);
        let mut unused_items = remove_unused_columns(&mut query, &mut is_used);
        if scope.is_hidden && !self.view.is_hidden {
            unused_items.retain(|_| !self.options.partly_readable.contains(&oid));
            mark_exposed_values(&mut query, &unused_items);
        }
        let names = view.columns.iter().map(|(name, _)| name);
        let used_columns: Vec<Arc<str>> =
            names.clone().zip(is_used).filter(|(_, is_used)| *is_used).map(|(name, _)| name.clone()).collect();
        self.expanded_views.push((self.resolve_access(oid), used_columns));
        Ok(NamedQuery { query, column_names: names.map(ToString::to_string).collect() })
    }
}

fn resolve_dependency(catalog: &Catalog, view: &ViewInfo, name: &RelationName) -> Option<ResolvedRelation> {
    // The definition names a system catalog without its schema.
    let schema = name.schema.as_deref()?;
    let is_named =
        |oid: &&u32| catalog.view_relations.get(oid).is_some_and(|it| it.schema == schema && it.name == name.name);
    view.dependencies.iter().find(is_named).map(|&oid| ResolvedRelation::Known(oid))
}

/// For each column of `view`, whether the text `tokens` could refer to it.
fn find_named_columns(tokens: &[Token], view: &ViewInfo) -> Vec<bool> {
    let is_wildcard = |pair: &[Token]| pair[0].is("*") && (pair[1].is(",") || pair[1].is("from"));
    let names_all = tokens.windows(2).any(is_wildcard) || tokens.iter().any(|token| token.is("natural"));
    let names: HashSet<_> = tokens.iter().filter_map(Token::to_identifier).collect();
    view.columns.iter().map(|(name, _)| names_all || names.contains(&**name)).collect()
}

/// Replaces the items that are not used by a constant, where PostgreSQL does not compute them either, and returns them.
/// Sets `is_used` for those that have to stay.
fn remove_unused_columns(query: &mut Query, is_used: &mut [bool]) -> Vec<Expr> {
    match &mut query.body {
        QueryBody::Select(select) if !select.distinct => {
            let sort_keys = query.order.iter().map(|key| key.item_index).chain(select.distinct_on.iter().copied());
            sort_keys.filter(|&index| index < select.visible_count).for_each(|index| is_used[index] = true);
            let unused = select.items.iter_mut().zip(&*is_used).filter(|(_, is_used)| !**is_used);
            unused.map(|(item, _)| std::mem::replace(item, Expr::Integer(0))).collect()
        }
        _ => {
            is_used.fill(true);
            Vec::new()
        }
    }
}

/// Records what the role may learn from `query`, which is the whole of an access boundary or an arm of its UNION ALL.
/// `unused_items` have been removed from it, and are exposed all the same.
fn mark_exposed_values(query: &mut Query, unused_items: &[Expr]) {
    let is_unlimited = !query.has_limit();
    match &mut query.body {
        QueryBody::SetOperation { operator: "UNION", all: true, left, right } if is_unlimited => {
            [left, right].into_iter().for_each(|arm| mark_exposed_values(arm, &[]))
        }
        QueryBody::Select(select) => {
            let marker = match list_row_values(select, unused_items).filter(|_| is_unlimited) {
                Some(values) => ViewMarker::Columns.create_term(values),
                None => ViewMarker::Result.create_term(Vec::new()),
            };
            select.filter.push(marker);
        }
        _ => {}
    }
}

/// The values that `select` shows of each joined row of its tables, if it shows each row that passes its conditions.
fn list_row_values(select: &Select, unused_items: &[Expr]) -> Option<Vec<Expr>> {
    let from = select.from.as_ref().filter(|_| select.shows_each_row())?;
    let presence = Expr::create_presence_column(from.find_preserved_table()?.0);
    let reads_other_rows = |item: &Expr| item.contains(&|part| part.is_multi_row() || matches!(part, Expr::Query(_)));
    let items =
        select.items[..select.visible_count].iter().chain(unused_items).filter(|item| !reads_other_rows(item)).cloned();
    let has_derived_table = Node::From(from).any(|node| matches!(node, Node::From(From::Derived { .. })));
    (!has_derived_table).then(|| items.chain([presence]).collect())
}
