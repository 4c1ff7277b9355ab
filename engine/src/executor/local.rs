//! Executes the residual query in the gateway when it is only HAVING, arithmetic, ORDER BY and LIMIT over one scan
//! node.

use std::ops::Range;
use std::sync::Arc;

use super::inputs::{ExecutionInputs, Literal};
use super::scalar::compile_scalar;
use super::sort::sort_rows;
use super::table::{ResultColumn, ResultTable};
use crate::sql::tree::{Expr, From, Query, QueryBody, Select};
use crate::sql::walk::Node;
use crate::value::Value;

/// `None` when the upstream has to.
pub fn execute_query(query: &Query, tables: &[ResultTable], inputs: &ExecutionInputs) -> Option<ResultTable> {
    let (mut result, offset) = execute_without_offset(query, tables, inputs)?;
    result.row_indexes.drain(..offset.min(result.row_indexes.len()));
    Some(result)
}

/// Removes from the scan that `query` reads the rows that `query` discards, as far as the gateway can tell which.
pub fn discard_unused_rows(query: &Query, tables: &mut [ResultTable], inputs: &ExecutionInputs) {
    let QueryBody::Select(select) = &query.body else { return };
    let Some(From::ScanNode(node_id)) = select.from else { return };
    let table = &tables[node_id.0];
    let is_local = |term: &Expr| {
        !term.contains(&|part| matches!(part, Expr::Output(id, _) if *id != node_id))
            && compile_scalar(term, table, inputs).is_some()
    };
    let filter = || {
        let (local, others): (Vec<_>, Vec<_>) = select.filter.iter().cloned().partition(is_local);
        // PostgreSQL may test another term first, and fail on a row that would be discarded.
        (!local.is_empty() && !others.iter().any(|term| term.as_node().may_fail())).then_some(())?;
        filter_rows(&local, table, inputs)
    };
    let is_whole = query.limit.is_some() && !Node::Query(query).is_correlated();
    let limited = is_whole.then(|| execute_without_offset(query, tables, inputs)).flatten();
    if let Some(rows) = limited.map(|(result, _)| result.row_indexes).or_else(filter) {
        tables[node_id.0] = table.take_rows(&rows);
    }
}

/// The result with the rows that its OFFSET skips, and how many those are.
fn execute_without_offset(
    query: &Query,
    tables: &[ResultTable],
    inputs: &ExecutionInputs,
) -> Option<(ResultTable, usize)> {
    let QueryBody::Select(select) = &query.body else { return None };
    let Select {
        items,
        visible_count: visible,
        distinct: false,
        distinct_on,
        from: Some(From::ScanNode(node_id)),
        filter,
        grouping: None,
        ..
    } = &**select
    else {
        return None;
    };
    let table = tables.get(node_id.0).filter(|_| distinct_on.is_empty())?;
    let mut rows = filter_rows(filter, table, inputs)?;
    let mut columns =
        items.iter().map(|item| evaluate_column(item, table, &rows, inputs)).collect::<Option<Vec<_>>>()?;
    let kept = evaluate_row_range(query.limit.as_ref(), query.offset.as_ref(), inputs)?;
    sort_rows(&mut rows, &query.order, &columns, kept.end)?;
    rows.truncate(kept.end);
    columns.truncate(*visible);
    Some((ResultTable { columns, row_indexes: rows }, kept.start))
}

/// The rows of which every term is true.
pub fn filter_rows(terms: &[Expr], table: &ResultTable, inputs: &ExecutionInputs) -> Option<Vec<u32>> {
    let mut rows = table.row_indexes.clone();
    for term in terms {
        let predicate = compile_scalar(term, table, inputs)?.eval;
        let results = rows.iter().map(|&row| predicate(row)).collect::<Option<Vec<_>>>()?;
        let mut results = results.into_iter();
        rows.retain(|_| results.next() == Some(Value::Bool(true)));
    }
    Some(rows)
}

/// The positions that a LIMIT and an OFFSET keep.
pub fn evaluate_row_range(
    limit: Option<&Expr>,
    offset: Option<&Expr>,
    inputs: &ExecutionInputs,
) -> Option<Range<usize>> {
    let offset = evaluate_row_count(offset, inputs)?.unwrap_or(0);
    Some(offset..evaluate_row_count(limit, inputs)?.map_or(usize::MAX, |limit| offset.saturating_add(limit)))
}

pub fn passes_guards(guards: &[Expr], table: &ResultTable, inputs: &ExecutionInputs) -> bool {
    guards.iter().all(|guard| {
        let predicate =
            |eval: &dyn Fn(u32) -> Option<Value>, row| matches!(eval(row), Some(Value::Bool(true) | Value::Null));
        compile_scalar(guard, table, inputs)
            .is_some_and(|guard| table.row_indexes.iter().all(|&row| predicate(&guard.eval, row)))
    })
}

fn evaluate_column(
    item: &Expr,
    table: &ResultTable,
    rows: &[u32],
    inputs: &ExecutionInputs,
) -> Option<Arc<ResultColumn>> {
    if let Expr::Output(_, column) = item {
        return table.columns.get(*column).cloned();
    }
    if let Some(Literal::Untyped(text)) = inputs.evaluate_literal(item) {
        return Some(Arc::new(ResultColumn::new(
            crate::value::Type::Text,
            vec![Value::Text(text.into()); table.row_indexes.len()],
        )));
    }
    let (scalar, mut values) = (compile_scalar(item, table, inputs)?, vec![Value::Null; table.row_indexes.len()]);
    for &row in rows {
        values[row as usize] = (scalar.eval)(row)?;
    }
    Some(Arc::new(ResultColumn::new(scalar.ty?, values)))
}

/// A LIMIT or OFFSET. NULL is the same as none.
fn evaluate_row_count(expr: Option<&Expr>, inputs: &ExecutionInputs) -> Option<Option<usize>> {
    match expr.map_or(Some(Literal::Null), |expr| inputs.evaluate_literal(expr))? {
        Literal::Null | Literal::Typed(Value::Null, _) => Some(None),
        Literal::Typed(Value::Int(count), _) => usize::try_from(count).ok().map(Some),
        _ => None,
    }
}
