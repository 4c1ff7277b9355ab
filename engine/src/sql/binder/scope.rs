//! Name resolution scopes for expressions.
//!
//! The columns of a cube's tables are known. Those of another table, such as a temporary table, may be unknown: a name
//! that matches nothing else in its scope is assumed to be a column of that table. The generated SQL qualifies the
//! name, so if the assumption is wrong, PostgreSQL rejects the generated statement and the original is forwarded.

use std::cell::Cell;
use std::sync::Arc;

use super::NamedQuery;
use crate::miss::Miss;
use crate::sql::tree::{Column, Expr, RelationId};

pub type NamedColumns = Vec<(Arc<str>, Expr)>;

/// A table or subquery, by the name that qualifies its columns.
#[derive(Default)]
pub struct RangeEntry {
    pub name: String,
    pub columns: NamedColumns,
    /// Set when its columns are not known.
    pub opaque_relation: Option<RelationId>,
    /// Set unless it is a subquery or a view.
    pub table: Option<RelationId>,
    /// An outer join may find no row of it.
    pub is_nullable: bool,
}

/// The names that one FROM clause, or one side of a join, provides.
#[derive(Default)]
pub struct Namespace {
    pub ranges: Vec<RangeEntry>,
    /// What unqualified names and `*` see: a column of `USING` is here once.
    pub columns: NamedColumns,
}

pub(super) struct Cte {
    pub name: String,
    pub named: NamedQuery,
    /// `MATERIALIZED` or `NOT MATERIALIZED`, if either is written.
    pub is_materialized: Option<bool>,
    pub reference_count: Cell<usize>,
}

/// Where a column's name was resolved.
#[derive(Clone, Copy)]
pub(super) struct ColumnResolution {
    /// The [`Scope::depth`] of the FROM clause that provides it.
    pub depth: usize,
    /// It was taken to be a column of a table whose columns are not known, and could be an outer query's instead.
    pub may_be_outer: bool,
}

#[derive(Default)]
pub struct Scope<'p> {
    parent: Option<&'p Scope<'p>>,
    pub namespace: Namespace,
    pub(super) ctes: Vec<Cte>,
    pub windows: Vec<sqlparser::ast::NamedWindowDefinition>,
}

impl FromIterator<RangeEntry> for Namespace {
    fn from_iter<I: IntoIterator<Item = RangeEntry>>(ranges: I) -> Self {
        let ranges: Vec<RangeEntry> = ranges.into_iter().collect();
        Namespace { columns: ranges.iter().flat_map(|range| range.columns.clone()).collect(), ranges }
    }
}

impl Namespace {
    pub fn append(&mut self, mut other: Namespace) {
        self.ranges.append(&mut other.ranges);
        self.columns.append(&mut other.columns);
    }

    pub fn has_opaque_table(&self) -> bool {
        self.ranges.iter().any(|range| range.opaque_relation.is_some())
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.columns.iter().any(|(column, _)| **column == *name)
    }

    pub fn resolve_column(&self, name: &str) -> Result<Option<Expr>, Miss> {
        find_column(&self.columns, self.ranges.iter().filter_map(|range| range.opaque_relation), name)
    }
}

fn find_column(
    columns: &NamedColumns,
    opaque_relations: impl Iterator<Item = RelationId>,
    name: &str,
) -> Result<Option<Expr>, Miss> {
    let mut found: Vec<Expr> = columns.iter().filter(|(column, _)| **column == *name).map(|(_, e)| e.clone()).collect();
    if found.is_empty() {
        found.extend(opaque_relations.map(|relation| Expr::Column(Column { relation, name: name.into(), ty: None })));
    }
    if found.len() > 1 { Err(Miss::UnknownName(name.to_owned())) } else { Ok(found.pop()) }
}

impl Scope<'_> {
    pub fn create_child(&self, names: Namespace) -> Scope<'_> {
        Scope { parent: Some(self), namespace: names, ..Scope::default() }
    }

    fn ancestors(&self) -> impl Iterator<Item = &Scope<'_>> {
        std::iter::successors(Some(self), |scope| scope.parent)
    }

    /// How many scopes enclose this one.
    pub fn depth(&self) -> usize {
        self.ancestors().count() - 1
    }

    pub(super) fn find_cte(&self, name: &str) -> Option<&Cte> {
        self.ancestors().flat_map(|scope| &scope.ctes).find(|cte| cte.name == name)
    }

    pub fn resolve_range(&self, name: &str) -> Result<&RangeEntry, Miss> {
        let named = |scope: &Scope| scope.namespace.ranges.iter().filter(|range| range.name == name).count();
        let level = self.ancestors().find(|scope| named(scope) > 0).filter(|scope| named(scope) == 1);
        let range = level.and_then(|scope| scope.namespace.ranges.iter().find(|range| range.name == name));
        range.ok_or_else(|| Miss::UnknownName(name.to_owned()))
    }

    /// Whether `name` could be that of a column.
    pub(super) fn may_be_column(&self, name: &str) -> bool {
        self.ancestors().any(|scope| scope.namespace.has_column(name) || scope.namespace.has_opaque_table())
    }

    /// Whether just one table in reach has this name, so that a schema in front of it can make no difference.
    pub fn has_one_range(&self, name: &str) -> bool {
        self.ancestors().flat_map(|scope| &scope.namespace.ranges).filter(|range| range.name == name).count() == 1
    }

    pub(super) fn resolve_column(&self, qualifier: Option<&str>, name: &str) -> Result<(Expr, ColumnResolution), Miss> {
        let provides = |scope: &&Scope| match qualifier {
            Some(qualifier) => scope.namespace.ranges.iter().any(|range| range.name == qualifier),
            None => scope.namespace.has_column(name) || scope.namespace.has_opaque_table(),
        };
        let (mut levels, unknown) = (self.ancestors().filter(provides), || Miss::UnknownName(name.to_owned()));
        let (found, level) = match (qualifier, levels.next()) {
            (Some(qualifier), level) => {
                let range = self.resolve_range(qualifier)?;
                (find_column(&range.columns, range.opaque_relation.into_iter(), name)?, level.ok_or_else(unknown)?)
            }
            (None, Some(level)) => (level.namespace.resolve_column(name)?, level),
            (None, None) => return Err(unknown()),
        };
        let may_be_outer = qualifier.is_none() && !level.namespace.has_column(name) && levels.next().is_some();
        Ok((found.ok_or_else(unknown)?, ColumnResolution { depth: level.depth(), may_be_outer }))
    }
}
