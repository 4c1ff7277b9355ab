//! Constructors and accessors of the queries and FROM clauses of a bound [tree](super::tree).

use super::tree::{Expr, From, Grouping, JoinKind, Query, QueryBody, RelationId, Select};

impl From {
    pub fn join(self, kind: JoinKind, right: From, on: Vec<Expr>) -> From {
        From::Join { kind, left: Box::new(self), right: Box::new(right), on }
    }

    /// The tables, derived tables and scans that it joins.
    pub fn list_items(&self) -> Vec<&From> {
        match self {
            From::Join { left, right, .. } => [left.list_items(), right.list_items()].concat(),
            item => vec![item],
        }
    }

    fn defines(&self, relation: RelationId) -> bool {
        matches!(self, From::Table { id, .. } | From::Derived { id, .. } if *id == relation)
    }

    pub fn find_item(&self, relation: RelationId) -> Option<&From> {
        self.list_items().into_iter().find(|item| item.defines(relation))
    }

    pub fn find_item_mut(&mut self, relation: RelationId) -> Option<&mut From> {
        match self {
            From::Join { left, right, .. } => left.find_item_mut(relation).or_else(|| right.find_item_mut(relation)),
            item => item.defines(relation).then_some(item),
        }
    }

    /// A table that has a row in every row of this, with its OID if it is a table of some cube.
    pub fn find_preserved_table(&self) -> Option<(RelationId, Option<u32>)> {
        match self {
            From::Table { id, oid, .. } => Some((*id, *oid)),
            From::Join { kind: JoinKind::Inner | JoinKind::Left, left, .. } => left.find_preserved_table(),
            _ => None,
        }
    }
}

impl Grouping {
    /// A plain GROUP BY.
    pub fn from_keys(keys: Vec<Expr>) -> Grouping {
        Grouping { sets: vec![(0..keys.len()).collect()], keys }
    }
}

impl Select {
    pub fn from_items(items: Vec<Expr>) -> Select {
        Select { visible_count: items.len(), items, ..Select::default() }
    }

    /// Whether it gives one row for each row that passes its filter, computed from that row alone.
    pub fn shows_each_row(&self) -> bool {
        self.grouping.is_none()
            && !self.distinct
            && self.distinct_on.is_empty()
            && !self.items.iter().any(|item| item.contains(&Expr::is_multi_row))
    }
}

impl Query {
    pub fn from_body(body: QueryBody) -> Query {
        Query { body, order: Vec::new(), limit: None, offset: None }
    }

    pub fn from_select(select: Select) -> Query {
        Query::from_body(QueryBody::Select(Box::new(select)))
    }

    pub fn union_all(self, right: Query) -> Query {
        let (left, right) = (Box::new(self), Box::new(right));
        Query::from_body(QueryBody::SetOperation { operator: "UNION", all: true, left, right })
    }

    pub fn has_limit(&self) -> bool {
        self.limit.is_some() || self.offset.is_some()
    }

    /// Whether it is `SELECT x .. ORDER BY x LIMIT 1`, whose result does not depend on how often a row comes.
    pub fn selects_extreme(&self) -> bool {
        matches!(&self.body, QueryBody::Select(select) if select.items.len() == 1 && select.grouping.is_none())
            && !self.order.is_empty()
            && self.offset.is_none()
            && matches!(&self.limit, Some(Expr::Constant(limit)) if limit.inspect() == "1")
    }

    /// The number of columns.
    pub fn column_count(&self) -> usize {
        match &self.body {
            QueryBody::Select(select) => select.visible_count,
            QueryBody::SetOperation { left, .. } => left.column_count(),
            QueryBody::Values(rows) => rows.first().map_or(0, Vec::len),
        }
    }
}
