//! Rewrites one SELECT over a cube's fact table into a SELECT over a [`CubeScanNode`].
//!
//! When the cube covers all of the SELECT's joins, filters and keys, the node's rows are the SELECT's groups. Otherwise
//! the node is a *partial* aggregate: it groups by the keys that the remaining joins and conditions read, and the
//! SELECT re-aggregates. This is correct because the rest of the query treats fact rows with equal keys identically, so
//! one row of the node can represent all of them, provided that it is weighted by its fact row count.

use super::bound_cube::{BoundCube, collect_cube_columns};
use super::expressions::build_coalesce;
use super::predicate::{Predicate, PredicateCompiler, PredicateLeaf, is_inseparable};
use super::scan_node::{AggregateArgument, AggregateOutput, ScanOutput};
use super::star_join::{JoinItem, StarJoin, build_join_tree};
use crate::miss::Miss;
use crate::model::{Function, MeasureId, TableId};
use crate::sql::binder::to_typed_expr;
use crate::sql::tree::{Builtin, Column, Comparison, Expr, From, Grouping, Op, RelationId, ScanNodeId, Select};

/// A miss, and the lookups that might avoid it by being joined upstream instead.
pub struct MatchFailure {
    pub miss: Miss,
    pub lookups: Vec<TableId>,
}

impl std::convert::From<Miss> for MatchFailure {
    fn from(miss: Miss) -> Self {
        MatchFailure { miss, lookups: Vec::new() }
    }
}

impl MatchFailure {
    pub fn from_columns<'a>(miss: Miss, columns: impl IntoIterator<Item = &'a Column>) -> Self {
        let tables = columns.into_iter().filter_map(|column| column.relation.cube_table());
        MatchFailure { miss, lookups: tables.filter(|&table| table != TableId::FACT).collect() }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AggregationMode {
    Complete,
    Partial,
    /// Partial, and LEFT JOINed. An expression need not be NULL where its columns are, so only columns can be keys.
    Nullable,
}

/// Ends the attempt at a whole match. It is never shown, since the partial attempt follows.
pub const NEEDS_UPSTREAM: Miss = Miss::Declined("the upstream must join or aggregate again");

/// A block in the making.
pub struct ScanNodeBuilder<'a> {
    pub bound_cube: &'a BoundCube,
    pub mode: AggregationMode,
    /// Its rows are fact rows, whose expressions are cheaper to evaluate for the few that pass than for every value.
    pub returns_detail_rows: bool,
    pub node_id: ScanNodeId,
    pub leaves: Vec<PredicateLeaf>,
    pub outputs: Vec<ScanOutput>,
    /// The filter of each aggregate in `outputs`, to find it again by.
    filters: Vec<Vec<Expr>>,
    pub guards: Vec<Expr>,
    /// The terms of WHERE that test a measure for NULL. They become a filter of every aggregate.
    pub null_tests: Vec<Expr>,
    /// A partial block has this aggregate, which cannot be added up.
    pub non_additive_aggregate: Option<String>,
    /// Set if distinct counts are merged across its rows: the argument of each [`Op::MergedCount`].
    pub row_lists: Option<Vec<Expr>>,
}

type GroupingSets = Vec<Vec<usize>>;

impl<'a> ScanNodeBuilder<'a> {
    pub fn new(bound_cube: &'a BoundCube, id: ScanNodeId, mode: AggregationMode) -> Self {
        let (leaves, outputs, filters, guards) = Default::default();
        ScanNodeBuilder {
            bound_cube,
            mode,
            returns_detail_rows: false,
            node_id: id,
            leaves,
            outputs,
            filters,
            guards,
            null_tests: Vec::new(),
            non_additive_aggregate: None,
            row_lists: None,
        }
    }

    pub fn with_mode<T>(&mut self, mode: AggregationMode, build: impl FnOnce(&mut Self) -> T) -> T {
        let own_mode = std::mem::replace(&mut self.mode, mode);
        let result = build(self);
        self.mode = own_mode;
        result
    }

    /// The new SELECT, the block's filter and its grouping sets.
    pub fn rewrite_select(&mut self, star: StarJoin) -> Result<(Select, Vec<Expr>, GroupingSets), MatchFailure> {
        let StarJoin { mut select, remaining_joins: mut rest, nullable_fact: nullable, inner_lookups: inner, .. } =
            star;
        let mut filter: Vec<Expr> = inner.iter().map(|&lookup| self.bound_cube.build_matched_flag(lookup)).collect();
        for item in &mut rest {
            for expr in item.from.exprs_mut().into_iter().chain(item.left_join.iter_mut().flatten()) {
                *expr = self.rewrite_for_upstream(expr)?;
            }
        }
        let (fact_index, mut on) = nullable.unwrap_or_default();
        if self.mode == AggregationMode::Nullable {
            // The condition of its own join sees only real rows.
            on = self.with_mode(AggregationMode::Partial, |builder| builder.split_filter(&on, &mut filter))?;
            select.filter =
                select.filter.iter().map(|term| self.rewrite_for_upstream(term)).collect::<Result<_, _>>()?;
        } else {
            if self.mode == AggregationMode::Complete
                && select.grouping.as_ref().is_some_and(|grouping| grouping.sets.len() == 1)
            {
                (self.null_tests, select.filter) =
                    select.filter.into_iter().partition(|term| self.match_null_test(term).is_some());
            }
            select.filter = self.split_filter(&select.filter, &mut filter)?;
        }
        let sets = self.rewrite_grouping(&mut select)?;
        if !self.null_tests.is_empty() && !sets[0].is_empty() {
            // A group none of whose rows pass is no group.
            let passing = self.derive_row_count(&self.null_tests.clone()).ok_or(NEEDS_UPSTREAM)?;
            select.filter.insert(0, Op::Compare(Comparison::Greater).apply([passing, Expr::Integer(0)]));
        }
        if self.mode != AggregationMode::Complete && sets[0].is_empty() {
            // Without keys a scan gives one row even over nothing, and that row would join.
            let has_rows = Op::Compare(Comparison::Greater).apply([self.add_row_count_output(), Expr::Integer(0)]);
            if self.mode == AggregationMode::Nullable { &mut on } else { &mut select.filter }.push(has_rows);
        } else if self.outputs.is_empty() {
            self.add_row_count_output();
        }
        rest.insert(
            fact_index,
            JoinItem {
                from: From::ScanNode(self.node_id),
                left_join: (self.mode == AggregationMode::Nullable).then_some(on),
            },
        );
        select.from = build_join_tree(rest);
        Ok((select, filter, sets))
    }

    /// Adds the terms that the scan can test to `scanned`, and returns the others as the upstream is to test them.
    pub fn split_filter(&mut self, terms: &[Expr], scanned: &mut Vec<Expr>) -> Result<Vec<Expr>, MatchFailure> {
        let mut others = Vec::new();
        for term in terms {
            match self.rewrite_to_dimensions(term)? {
                term if is_closed(&term) => scanned.push(term),
                _ => others.push(self.rewrite_for_upstream(term)?),
            }
        }
        Ok(others)
    }

    /// Rewrites the select list, HAVING and GROUP BY, and returns the block's grouping sets.
    fn rewrite_grouping(&mut self, select: &mut Select) -> Result<GroupingSets, MatchFailure> {
        let mut grouping = match select.grouping.take() {
            Some(grouping) => grouping,
            None if self.mode == AggregationMode::Complete => {
                select.distinct = false;
                select.items = std::mem::take(&mut select.items).into_iter().map(to_typed_expr).collect();
                Grouping::from_keys(select.items.clone())
            }
            None => {
                select.items =
                    select.items.iter().map(|item| self.rewrite_for_upstream(item)).collect::<Result<_, _>>()?;
                return Ok(vec![self.collect_key_indexes()]);
            }
        };
        self.add_dependent_columns(select, &mut grouping);
        let rewrite = |key: &Expr| match self.mode {
            AggregationMode::Complete => {
                let key = Some(self.rewrite_to_dimensions(key)?).filter(is_closed).ok_or(NEEDS_UPSTREAM)?;
                if is_inseparable(&key) { Err(NEEDS_UPSTREAM.into()) } else { Ok(self.add_key_output(key)) }
            }
            _ => self.rewrite_for_upstream(key),
        };
        let keys = grouping.keys.iter().map(rewrite).collect::<Result<Vec<_>, _>>()?;
        if grouping.sets.len() > 1 && (1..keys.len()).any(|key| keys[..key].contains(&keys[key])) {
            return Err(Miss::Unsupported("grouping sets over two names for one column").into());
        }
        for expr in select.items.iter_mut().chain(&mut select.having) {
            self.rewrite_grouped_expr(expr, &grouping.keys, &keys, true)?;
        }
        if self.mode == AggregationMode::Complete {
            select.filter.append(&mut select.having);
            let positions = |set: &Vec<usize>| set.iter().filter_map(|&key| get_output_index(&keys[key])).collect();
            return Ok(grouping.sets.iter().map(positions).collect());
        }
        let is_whole = |set: &Vec<usize>| {
            self.collect_key_indexes()
                .iter()
                .all(|&own| set.iter().any(|&key| get_output_index(&keys[key]) == Some(own)))
        };
        if let Some(aggregate) = self.non_additive_aggregate.clone().filter(|_| !grouping.sets.iter().all(is_whole)) {
            return Err(Miss::UnsupportedAggregate(format!("{aggregate} across this join")).into());
        }
        select.grouping = Some(Grouping { keys, sets: grouping.sets });
        Ok(vec![self.collect_key_indexes()])
    }

    /// PostgreSQL lets a query select any column of a table whose primary key it groups by. Grouping by that column too
    /// changes nothing, and a lookup's join key is as unique as its primary key.
    fn add_dependent_columns(&self, select: &Select, grouping: &mut Grouping) {
        let [set] = grouping.sets.as_mut_slice() else { return };
        let model = &self.bound_cube.model;
        let is_grouped = |keys: &[Expr], table, name: &str| {
            keys.iter()
                .any(|key| matches!(key, Expr::Column(c) if c.relation == RelationId::Cube(table) && *c.name == *name))
        };
        let mut outside = select.items.iter().chain(&select.having).cloned().collect::<Vec<_>>();
        for expr in &mut outside {
            expr.replace(&mut |part| (part.is_aggregate() || grouping.keys.contains(part)).then_some(Expr::Null));
            for column in collect_cube_columns(expr) {
                let Some(table) = column.relation.cube_table().filter(|&table| table != TableId::FACT) else {
                    continue;
                };
                let keys = &grouping.keys;
                let fixes = |key: &crate::model::JoinKey| {
                    is_grouped(keys, table, &key.column) || is_grouped(keys, key.parent, &key.parent_column)
                };
                if model.table(table).keys.iter().all(fixes) && !is_grouped(keys, table, &column.name) {
                    set.push(grouping.keys.len());
                    grouping.keys.push(Expr::Column(column.clone()));
                }
            }
        }
    }

    /// Replaces the keys and aggregates of an expression over groups. An aggregate in a subquery is not `own`.
    fn rewrite_grouped_expr(
        &mut self,
        expr: &mut Expr,
        keys: &[Expr],
        rewritten: &[Expr],
        own: bool,
    ) -> Result<(), MatchFailure> {
        if let Some(key) = keys.iter().position(|key| key == expr) {
            *expr = rewritten[key].clone();
            return Ok(());
        } else if own && expr.is_aggregate() {
            *expr = self.rewrite_aggregate(expr)?;
            return Ok(());
        } else if let Expr::Column(column @ Column { relation: RelationId::Cube(_), .. }) = expr {
            return Err(MatchFailure::from_columns(
                Miss::Unsupported("a column that is neither grouped nor aggregated"),
                [&*column],
            ));
        }
        let own = own && !matches!(expr, Expr::Query(_));
        for child in expr.children_mut() {
            self.rewrite_grouped_expr(child, keys, rewritten, own)?;
        }
        if let Expr::Apply(Op::Call(Builtin::Grouping), arguments) = expr
            && self.mode == AggregationMode::Complete
        {
            let keys = arguments.iter().map(get_output_index).collect::<Option<_>>().filter(|_| own);
            *expr = self.push_output(
                ScanOutput::Grouping(keys.ok_or(Miss::Unsupported("GROUPING in a subquery"))?),
                Vec::new(),
            );
        }
        Ok(())
    }

    pub fn rewrite_to_dimensions(&self, expr: &Expr) -> Result<Expr, MatchFailure> {
        let failure =
            |column: Column| MatchFailure::from_columns(self.bound_cube.build_dimension_miss(&column, expr), [&column]);
        self.bound_cube.rewrite_to_dimensions(expr).map_err(failure)
    }

    /// An expression over single rows, with keys of the block in place of its largest parts that read only dimensions.
    pub fn rewrite_for_upstream(&mut self, expr: &Expr) -> Result<Expr, MatchFailure> {
        let mut rewritten = expr.clone();
        match self.mode {
            AggregationMode::Complete => return Err(NEEDS_UPSTREAM.into()),
            AggregationMode::Partial => rewritten = self.rewrite_to_dimensions(expr)?,
            AggregationMode::Nullable => {
                for column in collect_cube_columns(expr).into_iter().cloned().map(Expr::Column) {
                    let dimension = self.rewrite_to_dimensions(&column)?;
                    rewritten.replace(&mut |part| (*part == column).then(|| dimension.clone()));
                }
            }
        }
        self.extract_keys(&mut rewritten, self.mode == AggregationMode::Partial && !self.returns_detail_rows);
        Ok(rewritten)
    }

    fn extract_keys(&mut self, expr: &mut Expr, largest: bool) {
        let is_plain =
            !expr.contains(&|part| part.is_aggregate() || part.is_multi_row() || matches!(part, Expr::Query(_)));
        let is_key = largest
            && is_plain
            && is_closed(expr)
            && !is_inseparable(expr)
            && !expr.as_node().collect_dimensions().is_empty();
        if is_key || matches!(expr, Expr::Dimension(..)) {
            *expr = self.add_key_output(expr.clone());
        } else {
            // A subquery may group by a part of what would be taken whole.
            let largest = largest && !matches!(expr, Expr::Query(_));
            expr.children_mut().into_iter().for_each(|child| self.extract_keys(child, largest));
        }
    }

    fn collect_key_indexes(&self) -> Vec<usize> {
        (0..self.outputs.len()).filter(|&output| matches!(self.outputs[output], ScanOutput::Key(_))).collect()
    }

    fn add_key_output(&mut self, expr: Expr) -> Expr {
        match self.outputs.iter().position(|output| matches!(output, ScanOutput::Key(key) if *key == expr)) {
            Some(output) => Expr::Output(self.node_id, output),
            None => self.push_output(ScanOutput::Key(expr), Vec::new()),
        }
    }

    /// How many fact rows a row of the block stands for.
    pub fn add_row_count_output(&mut self) -> Expr {
        self.add_aggregate_output(Function::Count, false, AggregateArgument::Measure(MeasureId::ROWS), Vec::new())
    }

    /// How many rows of the original query a row of the residual join stands for.
    pub fn build_weight(&mut self) -> Expr {
        let row_count = self.add_row_count_output();
        if self.mode == AggregationMode::Nullable { build_coalesce(row_count, 1) } else { row_count }
    }

    /// The block's column for an aggregate of the rows that pass `filter`, which reads only dimensions.
    pub fn add_aggregate_output(
        &mut self,
        function: Function,
        wide: bool,
        input: AggregateArgument,
        filter: Vec<Expr>,
    ) -> Expr {
        let is_same = |(output, known): (&ScanOutput, &Vec<Expr>)| {
            matches!(output, ScanOutput::Aggregate(a) if (a.function, a.is_wide) == (function, wide) && a.input == input)
                && *known == filter
        };
        if let Some(output) = self.outputs.iter().zip(&self.filters).position(is_same) {
            return Expr::Output(self.node_id, output);
        }
        let predicate = self.compile_filter(&filter);
        self.push_output(
            ScanOutput::Aggregate(AggregateOutput { function, is_wide: wide, input, filter: predicate }),
            filter,
        )
    }

    pub fn compile_filter(&mut self, filter: &[Expr]) -> Option<Predicate> {
        (!filter.is_empty())
            .then(|| PredicateCompiler { leaves: &mut self.leaves, is_policy: false }.compile_conjunction(filter))
    }

    pub fn push_output(&mut self, output: ScanOutput, filter: Vec<Expr>) -> Expr {
        self.outputs.push(output);
        self.filters.push(filter);
        Expr::Output(self.node_id, self.outputs.len() - 1)
    }
}

/// Whether an expression reads no column, but at most dimensions.
pub fn is_closed(expr: &Expr) -> bool {
    expr.as_node().collect_free_columns().is_empty()
}

pub fn get_output_index(output: &Expr) -> Option<usize> {
    if let Expr::Output(_, position) = output { Some(*position) } else { None }
}
