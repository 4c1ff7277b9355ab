//! Prints a [tree](super::tree) as SQL. Every operator gets parentheses, and every relation a new alias.

use super::constant::Constant;
use super::tree::{
    Column, Expr, From, Grouping, JoinKind, Op, Query, QueryBody, RelationId, ScanNodeId, Select, format_column_name,
    operator_symbol,
};
use super::view_marker::ViewMarker;
use super::walk::Node;
use crate::lexer::{Token, TokenKind, quote};
use crate::model::DimensionId;
use crate::value::Type;

/// What the parts of a tree that are not in the original text stand for.
pub trait DeparseContext {
    fn format_constant(&self, constant: &Constant) -> String;

    fn format_column(&self, column: &Column) -> String {
        format!("{}.{}", format_alias(column.relation), quote::identifier(&column.name))
    }

    fn format_dimension(&self, dimension: DimensionId) -> String {
        format!("d.{}", format_column_name(dimension.index()))
    }

    /// A subquery that gives the block's rows, in columns named by [`format_column_name`].
    fn format_scan_node(&self, node_id: ScanNodeId) -> String;

    fn output_type(&self, node_id: ScanNodeId, column: usize) -> Type;

    /// The JSON object in which an [`Op::MergedCount`] finds its value.
    fn format_merged_counts(&self, _node_id: ScanNodeId, _column: usize) -> &str {
        "{}"
    }
}

/// A constant as the upstream reads it under any settings.
pub fn format_token(token: Token) -> String {
    match token.to_string_value() {
        Some(text) if token.kind == TokenKind::String => quote::literal(&text),
        _ => token.text.to_owned(),
    }
}

fn format_alias(relation: RelationId) -> String {
    match relation {
        RelationId::Query(number) => format!("r{number}"),
        RelationId::Cube(table) => format!("t{}", table.0),
    }
}

pub struct Printer<'a>(pub &'a dyn DeparseContext);

impl Printer<'_> {
    pub fn format_expr(&self, expr: &Expr) -> String {
        match expr {
            Expr::Column(column) => self.0.format_column(column),
            Expr::Dimension(dimension, _) => self.0.format_dimension(*dimension),
            Expr::Output(node_id, column) => format!("b{}.{}", node_id.0, format_column_name(*column)),
            Expr::Constant(constant) => self.0.format_constant(constant),
            Expr::Integer(number) => format!("({number})"),
            Expr::Bool(value) => value.to_string(),
            Expr::Null => "NULL".to_owned(),
            Expr::Query(query) => format!("({})", self.format_query(query)),
            Expr::Apply(op, arguments) => self.format_operation(op, arguments),
        }
    }

    /// Without the parentheses around the whole.
    pub fn format_bare_expr(&self, expr: &Expr) -> String {
        let sql = self.format_expr(expr);
        let is_wrapped = matches!(expr, Expr::Apply(..)) && sql.starts_with('(');
        if is_wrapped { sql[1..sql.len() - 1].to_owned() } else { sql }
    }

    fn format_list(&self, exprs: &[Expr], separator: &str) -> String {
        exprs.iter().map(|expr| self.format_expr(expr)).collect::<Vec<_>>().join(separator)
    }

    fn format_operation(&self, op: &Op, arguments: &[Expr]) -> String {
        let nth = |index: usize| self.format_expr(&arguments[index]);
        let infix = |operator: &str| format!("({})", self.format_list(arguments, &format!(" {operator} ")));
        match op {
            Op::And => infix("AND"),
            Op::Or => infix("OR"),
            Op::NotDistinct => infix("IS NOT DISTINCT FROM"),
            Op::Compare(comparison) => infix(comparison.symbol()),
            Op::Arithmetic(operator) => infix(operator_symbol(*operator)),
            Op::Not => format!("(NOT {})", nth(0)),
            Op::Negate => format!("(- {})", nth(0)),
            Op::IsNull => format!("({} IS NULL)", nth(0)),
            Op::Is(value) => format!("({} IS {value})", nth(0)),
            Op::In => format!("({} IN ({}))", nth(0), self.format_list(&arguments[1..], ", ")),
            Op::Any(comparison) => format!("({} {} ANY ({}))", nth(0), comparison.symbol(), nth(1)),
            Op::All(comparison) => format!("({} {} ALL ({}))", nth(0), comparison.symbol(), nth(1)),
            Op::View(ViewMarker::Condition) => nth(0),
            Op::View(_) => "true".to_owned(),
            Op::Exists => format!("(EXISTS {})", nth(0)),
            Op::Case => {
                let whens = (0..arguments.len() / 2).map(|n| format!("WHEN {} THEN {} ", nth(2 * n), nth(2 * n + 1)));
                format!("CASE {}ELSE {} END", whens.collect::<String>(), nth(arguments.len() - 1))
            }
            Op::Cast(name) => format!("CAST({} AS {})", nth(0), name.sql),
            Op::CastLike => match arguments[1] {
                Expr::Output(node_id, column) => {
                    format!("CAST({} AS {})", nth(0), self.0.output_type(node_id, column).sql_name())
                }
                _ => nth(0),
            },
            Op::Call(builtin) => format!("{}({})", builtin.name(), self.format_list(arguments, ", ")),
            // Given twice the digits, `sqrt` cannot round so that rounding again goes the wrong way.
            Op::SquareRoot(Type::Numeric) => format!(
                "pg_catalog.round(pg_catalog.sqrt(pg_catalog.round({0}, \
                 pg_catalog.length(pg_catalog.concat({0}, {0}, '..')))), COALESCE(pg_catalog.scale({0}), 0))",
                nth(0)
            ),
            Op::SquareRoot(_) => format!("pg_catalog.sqrt({})", nth(0)),
            Op::Aggregate { name, distinct } => {
                let argument =
                    if arguments.len() > 1 { self.format_list(&arguments[1..], ", ") } else { "*".to_owned() };
                let call =
                    format!("{}({}{argument})", quote::identifier(name), if *distinct { "DISTINCT " } else { "" });
                if arguments[0] == Expr::Bool(true) { call } else { format!("{call} FILTER (WHERE {})", nth(0)) }
            }
            // A list that the object lacks fails the cast, so the query is forwarded.
            Op::MergedCount(node_id, column) => format!(
                "CAST(COALESCE(pg_catalog.jsonb_object_field_text({}, {list}), {list}) AS pg_catalog.int8)",
                quote::literal(self.0.format_merged_counts(*node_id, *column)),
                list = nth(0)
            ),
            Op::BucketBound { grain, is_last } => grain.format_bound(&nth(0), *is_last),
            Op::Syntax(syntax) => {
                let rest = syntax.fragments[1..].iter().enumerate().map(|(index, fragment)| nth(index) + fragment);
                syntax.fragments[0].clone() + &rest.collect::<String>()
            }
        }
    }

    pub fn format_query(&self, query: &Query) -> String {
        let mut sql = match &query.body {
            QueryBody::Select(select) => self.format_select(select),
            QueryBody::SetOperation { operator, all, left, right } => {
                format!(
                    "({}) {operator} {}({})",
                    self.format_query(left),
                    if *all { "ALL " } else { "" },
                    self.format_query(right)
                )
            }
            QueryBody::Values(rows) => {
                let rows: Vec<_> = rows.iter().map(|row| format!("({})", self.format_list(row, ", "))).collect();
                format!("VALUES {}", rows.join(", "))
            }
        };
        for (index, order) in query.order.iter().enumerate() {
            sql += if index == 0 { " ORDER BY " } else { ", " };
            sql += &match &query.body {
                QueryBody::Select(select) => self.format_sort_item(select, order.item_index),
                _ => (order.item_index + 1).to_string(),
            };
            sql += order.direction_sql();
        }
        sql.extend(query.limit.iter().map(|limit| format!(" LIMIT {}", self.format_expr(limit))));
        sql.extend(query.offset.iter().map(|offset| format!(" OFFSET {}", self.format_expr(offset))));
        sql
    }

    fn format_sort_item(&self, select: &Select, item: usize) -> String {
        if item < select.visible_count { (item + 1).to_string() } else { self.format_expr(&select.items[item]) }
    }

    fn format_select(&self, select: &Select) -> String {
        let mut sql = String::from(if select.distinct { "SELECT DISTINCT " } else { "SELECT " });
        if !select.distinct_on.is_empty() {
            let items: Vec<_> = select.distinct_on.iter().map(|&item| self.format_sort_item(select, item)).collect();
            sql += &format!("DISTINCT ON ({}) ", items.join(", "));
        }
        sql += &self.format_list(&select.items[..select.visible_count], ", ");
        sql.extend(select.from.iter().map(|from| format!(" FROM {}", self.format_from(from))));
        if !select.filter.is_empty() {
            sql += &format!(" WHERE {}", self.format_list(&select.filter, " AND "));
        }
        sql.extend(select.grouping.iter().map(|grouping| format!(" GROUP BY {}", self.format_grouping(grouping))));
        if !select.having.is_empty() {
            sql += &format!(" HAVING {}", self.format_list(&select.having, " AND "));
        }
        sql
    }

    fn format_grouping(&self, grouping: &Grouping) -> String {
        let set = |set: &Vec<usize>| {
            set.iter().map(|&key| self.format_expr(&grouping.keys[key])).collect::<Vec<_>>().join(", ")
        };
        match grouping.sets.as_slice() {
            [only] if !only.is_empty() => set(only),
            sets => format!("GROUPING SETS (({}))", sets.iter().map(set).collect::<Vec<_>>().join("), (")),
        }
    }

    fn format_from(&self, from: &From) -> String {
        match from {
            From::Table { id, sql, .. } => format!("{sql} AS {}", format_alias(*id)),
            From::Derived { id, query } => {
                let columns: Vec<_> = (0..query.column_count()).map(format_column_name).collect();
                let lateral = if Node::From(from).is_correlated() { "LATERAL " } else { "" };
                format!("{lateral}({}) AS {} ({})", self.format_query(query), format_alias(*id), columns.join(", "))
            }
            From::ScanNode(node_id) => format!("({}) AS b{}", self.0.format_scan_node(*node_id), node_id.0),
            From::Join { kind, left, right, on } => {
                let kind = match kind {
                    JoinKind::Inner => "INNER",
                    JoinKind::Left => "LEFT",
                    JoinKind::Full => "FULL",
                };
                let on = if on.is_empty() { "true".to_owned() } else { self.format_list(on, " AND ") };
                format!("({} {kind} JOIN {} ON {on})", self.format_from(left), self.format_from(right))
            }
        }
    }
}
