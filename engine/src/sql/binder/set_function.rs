//! Binds the set-returning functions that give one column: in FROM, and in a select list or GROUP BY.
//!
//! In FROM, a function that returns rows of a composite type has a column for each field, so the type must be known.

use sqlparser::ast;

use super::scope::Scope;
use super::{Binder, split_object_name};
use crate::miss::Miss;
use crate::model::text_encoding;
use crate::sql::tree::{Column, Expr, ExprRole, From, JoinKind, Op, OpaqueSyntax, Query, Select, format_column_name};
use crate::sql::walk::Node;

/// The name of the function's column in FROM, unless the alias gives that.
pub(super) fn find_output_name(function: &str) -> Option<&'static str> {
    function.ends_with("_array_elements_text").then_some("value")
}

impl Binder<'_> {
    pub(super) fn is_single_column_set(&self, name: &str, arguments: &[Expr]) -> bool {
        match (name, arguments) {
            ("unnest", [Expr::Column(column)]) => self.is_scalar_array(column),
            ("unnest", [Expr::Apply(Op::Cast(name), _)]) => name.is_built_in,
            ("unnest", [array]) if let Some(elements) = array.as_constructor(OpaqueSyntax::ARRAY) => elements
                .iter()
                .all(|element| element.ty().is_some() || matches!(element, Expr::Constant(_) | Expr::Null)),
            ("unnest", [Expr::Apply(op, _)]) => {
                matches!(op.routine_name(), Some("string_to_array" | "regexp_split_to_array"))
            }
            ("generate_series" | "regexp_split_to_table" | "string_to_table" | "jsonb_object_keys", _) => true,
            _ => find_output_name(name).is_some(),
        }
    }

    fn is_scalar_array(&self, column: &Column) -> bool {
        let table = self.table_oids.iter().find(|(relation, _)| *relation == column.relation);
        let info = table.and_then(|&(_, oid)| self.catalog.find_column(oid, &column.name));
        info.is_some_and(|info| text_encoding::is_array(info.type_signature.0))
    }

    /// A function in FROM that gives rows of one column.
    pub(super) fn bind_set_function<'n>(
        &mut self,
        name: &'n ast::ObjectName,
        list: &[ast::FunctionArg],
        scope: &Scope,
    ) -> Result<(&'n str, Expr), Miss> {
        const UNSUPPORTED: Miss = Miss::Unsupported("a function in FROM");
        let (schema, name) = split_object_name(name)?;
        let name = name.value.as_str();
        let routine = self.catalog.resolve_routine(schema.map(|schema| schema.value.as_str()), name);
        routine.filter(|routine| routine.is_built_in && routine.returns_set).ok_or(UNSUPPORTED)?;
        let arguments = self.bind_argument_values(name, false, list, scope)?;
        self.is_single_column_set(name, &arguments).then_some(()).ok_or(UNSUPPORTED)?;
        Ok((name, self.resolve_callee(None, name)?.0.list(arguments).text(")").finish(ExprRole::SetReturning)))
    }

    /// A set-returning function in GROUP BY is evaluated before the grouping, so it is a lateral join. Two would advance
    /// together, which a join does not.
    pub(super) fn join_set_returning_key(&mut self, select: &mut Select) -> Result<(), Miss> {
        let (Some(grouping), mut calls) = (&mut select.grouping, Vec::new()) else { return Ok(()) };
        for key in &grouping.keys {
            key.clone().replace(&mut |part| {
                calls.extend(part.is_multi_row().then(|| part.clone()));
                matches!(part, Expr::Query(_)).then_some(Expr::Null)
            });
        }
        let Some(call) = calls.pop() else { return Ok(()) };
        let has_subquery = call.as_node().any(|node| matches!(node, Node::Query(_)));
        let Some(from) = select.from.take().filter(|_| calls.is_empty() && !has_subquery) else {
            return Err(Miss::Unsupported("several set-returning functions in GROUP BY"));
        };
        let id = self.allocate_relation_id();
        let column = Expr::Column(Column { relation: id, name: format_column_name(0), ty: None });
        for expr in select.items.iter_mut().chain(&mut grouping.keys) {
            expr.replace(&mut |part| match part {
                Expr::Query(_) => Some(part.clone()),
                _ => (*part == call).then(|| column.clone()),
            });
        }
        let query = Box::new(Query::from_select(Select::from_items(vec![call])));
        select.from = Some(from.join(JoinKind::Inner, From::Derived { id, query }, Vec::new()));
        Ok(())
    }
}
