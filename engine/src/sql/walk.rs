//! Traversal of the nodes of a bound [tree](super::tree).

use super::tree::{Column, Dependencies, Expr, From, Op, OpaqueSyntax, Query, QueryBody, RelationId, Select};
use crate::model::DimensionId;
use crate::value::Type;

#[derive(Clone, Copy)]
pub enum Node<'a> {
    Expr(&'a Expr),
    From(&'a From),
    Query(&'a Query),
}

impl<'a> Node<'a> {
    /// Visits this and all that it holds, subqueries included, parents first.
    pub fn walk(self, visit: &mut impl FnMut(Node<'a>)) {
        visit(self);
        let mut each = |exprs: &mut dyn Iterator<Item = &'a Expr>| exprs.for_each(|expr| Node::Expr(expr).walk(visit));
        match self {
            Node::Expr(Expr::Apply(_, arguments)) => each(&mut arguments.iter()),
            Node::Expr(Expr::Query(query)) | Node::From(From::Derived { query, .. }) => Node::Query(query).walk(visit),
            Node::From(From::Join { left, right, on, .. }) => {
                each(&mut on.iter());
                Node::From(left).walk(visit);
                Node::From(right).walk(visit);
            }
            Node::Query(query) => {
                each(&mut query.limit.iter().chain(&query.offset));
                match &query.body {
                    QueryBody::Select(select) => select.list_nodes().for_each(|node| node.walk(visit)),
                    QueryBody::SetOperation { left, right, .. } => {
                        [left, right].into_iter().for_each(|q| Node::Query(q).walk(visit))
                    }
                    QueryBody::Values(rows) => each(&mut rows.iter().flatten()),
                }
            }
            Node::Expr(_) | Node::From(_) => {}
        }
    }

    pub fn count_nodes(self) -> usize {
        let mut size = 0;
        self.walk(&mut |_| size += 1);
        size
    }

    pub fn collect_dependencies(self) -> Dependencies {
        let mut dependencies = Dependencies::NONE;
        self.walk(&mut |node| match node {
            // A time of day is given a zone by today's offset.
            Node::Expr(Expr::Apply(Op::Syntax(syntax), operands)) => {
                dependencies = dependencies | syntax.dependencies;
                dependencies.clock |=
                    syntax.changes_zone() && operands.iter().any(|it| it.contains(&Expr::may_be_time_of_day));
            }
            Node::Expr(Expr::Apply(Op::Cast(name), _)) if name.sql.starts_with("pg_catalog.timetz") => {
                dependencies.clock = true
            }
            // A domain can have any check, and the reg* types look names up.
            Node::Expr(Expr::Apply(Op::Cast(name), _)) if !name.is_built_in => dependencies.session = true,
            Node::From(From::Table { .. }) => dependencies.tables = true,
            _ => {}
        });
        dependencies
    }

    /// The relations that it defines.
    pub fn collect_relations(self) -> Vec<RelationId> {
        let mut relations = Vec::new();
        self.walk(&mut |node| {
            if let Node::From(From::Table { id, .. } | From::Derived { id, .. }) = node {
                relations.push(*id);
            }
        });
        relations
    }

    /// The columns it takes from relations that it does not itself define.
    pub fn collect_free_columns(self) -> Vec<&'a Column> {
        let (mut columns, defined) = (Vec::new(), self.collect_relations());
        self.walk(&mut |node| match node {
            Node::Expr(Expr::Column(column)) if !defined.contains(&column.relation) => columns.push(column),
            _ => {}
        });
        columns
    }

    /// Whether it reads a column, a dimension or a scan's output that is defined outside it.
    pub fn is_correlated(self) -> bool {
        let mut scan_nodes = Vec::new();
        self.walk(&mut |node| {
            scan_nodes.extend(if let Node::From(From::ScanNode(id)) = node { Some(*id) } else { None })
        });
        !self.collect_free_columns().is_empty()
            || self.any(|node| match node {
                Node::Expr(Expr::Output(id, _)) => !scan_nodes.contains(id),
                _ => matches!(node, Node::Expr(Expr::Dimension(..))),
            })
    }

    /// Whether a scan's rows are in a subquery that the upstream may run again for each outer row.
    pub fn has_correlated_scan(self) -> bool {
        self.any(|node| {
            matches!(node, Node::Expr(Expr::Query(_)) | Node::From(From::Derived { .. }))
                && node.any(|inner| matches!(inner, Node::From(From::ScanNode(_))))
                && node.is_correlated()
        })
    }

    pub fn contains_table(self, oids: &[u32]) -> bool {
        self.any(|node| matches!(node, Node::From(From::Table { oid: Some(oid), .. }) if oids.contains(oid)))
    }

    /// Whether `test` holds for this or anything in it, subqueries included.
    pub fn any(self, test: impl Fn(Node) -> bool) -> bool {
        let mut found = false;
        self.walk(&mut |node| found = found || test(node));
        found
    }

    /// The dimensions it reads, in ascending order.
    pub fn collect_dimensions(self) -> Vec<DimensionId> {
        let mut dimensions = Vec::new();
        self.walk(&mut |node| {
            if let Node::Expr(Expr::Dimension(dimension, _)) = node {
                dimensions.push(*dimension);
            }
        });
        dimensions.sort_unstable();
        dimensions.dedup();
        dimensions
    }
}

impl Expr {
    pub fn as_node(&self) -> Node<'_> {
        Node::Expr(self)
    }

    /// Its arguments, or every outermost expression of its subquery.
    pub fn children_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            Expr::Apply(_, arguments) => arguments.iter_mut().collect(),
            Expr::Query(query) => query.exprs_mut(),
            _ => Vec::new(),
        }
    }

    /// Replaces each outermost part for which `replacement` gives something, in subqueries too.
    pub fn replace(&mut self, replacement: &mut impl FnMut(&Expr) -> Option<Expr>) {
        match replacement(self) {
            Some(replaced) => *self = replaced,
            None => self.children_mut().into_iter().for_each(|child| child.replace(replacement)),
        }
    }
}

impl From {
    /// The outermost expressions of its conditions and subqueries.
    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        match self {
            From::Derived { query, .. } => query.exprs_mut(),
            From::Join { left, right, on, .. } => {
                on.iter_mut().chain(left.exprs_mut()).chain(right.exprs_mut()).collect()
            }
            From::Table { .. } | From::ScanNode(_) => Vec::new(),
        }
    }
}

impl Select {
    /// Whether `test` holds for anything in it.
    pub fn any(&self, test: impl Fn(Node) -> bool) -> bool {
        self.list_nodes().any(|node| node.any(&test))
    }

    /// The outermost expressions of every clause but FROM, and then that.
    pub fn list_nodes(&self) -> impl Iterator<Item = Node<'_>> {
        let keys = self.grouping.iter().flat_map(|grouping| &grouping.keys);
        let exprs = self.items.iter().chain(&self.filter).chain(keys).chain(&self.having);
        exprs.map(Node::Expr).chain(self.from.iter().map(Node::From))
    }

    /// The outermost expressions of every clause.
    pub fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        let keys = self.grouping.iter_mut().flat_map(|grouping| &mut grouping.keys);
        let from = self.from.iter_mut().flat_map(From::exprs_mut);
        self.items.iter_mut().chain(&mut self.filter).chain(keys).chain(&mut self.having).chain(from).collect()
    }
}

impl Query {
    fn exprs_mut(&mut self) -> Vec<&mut Expr> {
        let mut exprs = match &mut self.body {
            QueryBody::Select(select) => select.exprs_mut(),
            QueryBody::SetOperation { left, right, .. } => {
                left.exprs_mut().into_iter().chain(right.exprs_mut()).collect()
            }
            QueryBody::Values(rows) => rows.iter_mut().flatten().collect(),
        };
        exprs.extend(self.limit.iter_mut().chain(&mut self.offset));
        exprs
    }
}

impl Query {
    /// Visits every place where a relation is defined or used.
    pub fn visit_relations_mut(&mut self, visit: &mut dyn FnMut(&mut RelationId)) {
        fn in_expr(expr: &mut Expr, visit: &mut dyn FnMut(&mut RelationId)) {
            match expr {
                Expr::Column(column) => visit(&mut column.relation),
                Expr::Query(query) => query.visit_relations_mut(visit),
                _ => expr.children_mut().into_iter().for_each(|child| in_expr(child, visit)),
            }
        }
        self.visit_definitions_mut(visit);
        self.exprs_mut().into_iter().for_each(|expr| in_expr(expr, visit));
    }

    /// Visits the relations of its FROM clauses, but not those inside expressions.
    fn visit_definitions_mut(&mut self, visit: &mut dyn FnMut(&mut RelationId)) {
        fn in_from(from: &mut From, visit: &mut dyn FnMut(&mut RelationId)) {
            match from {
                From::Table { id, .. } => visit(id),
                From::Derived { id, query } => {
                    visit(id);
                    query.visit_definitions_mut(visit);
                }
                From::Join { left, right, .. } => [left, right].into_iter().for_each(|side| in_from(side, visit)),
                From::ScanNode(_) => {}
            }
        }
        match &mut self.body {
            QueryBody::Select(select) => select.from.iter_mut().for_each(|from| in_from(from, visit)),
            QueryBody::SetOperation { left, right, .. } => {
                [left, right].into_iter().for_each(|side| side.visit_definitions_mut(visit))
            }
            QueryBody::Values(_) => {}
        }
    }
}

impl OpaqueSyntax {
    pub const AT_TIME_ZONE: &str = " AT TIME ZONE ";

    fn changes_zone(&self) -> bool {
        self.routine.as_deref() == Some("timezone")
            || self.fragments.iter().any(|piece| piece == OpaqueSyntax::AT_TIME_ZONE)
    }
}

impl Expr {
    fn may_be_time_of_day(&self) -> bool {
        match self {
            Expr::Apply(Op::Cast(name), _) => name.sql.split('(').next() == Some(Type::Time.sql_name()),
            Expr::Apply(op, _) => op.routine_name() == Some("make_time"),
            _ => self.ty() == Some(Type::Time),
        }
    }
}
