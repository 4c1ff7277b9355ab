//! Counts of the rows that a cube's logs hold since its build, and what those rows mean for its measures and queries.
//!
//! The snapshots of one server are totally ordered, so two of them see the same entries exactly if they see equally many.
//! A count therefore identifies a state of the tables, whichever log reads it was summed from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cubegate_engine::build::RemovalEffect;
use cubegate_engine::cube::CubeVersion;
use cubegate_engine::lexer::{TokenKind, tokenize};
use cubegate_engine::model::condition::ScanRequirements;
use cubegate_engine::model::partition::PartitionRange;
use cubegate_engine::model::{Dimension, Expression, Model, TableId};
use cubegate_engine::value::Type;

use crate::postgres::capture::change_log::{LogEntry, MAX_COLUMN_BIT, RowChange};
use crate::postgres::catalog::source_schema::SourceSchema;

#[derive(Clone, Debug, Default)]
pub struct LoggedRows {
    /// All entries, including the updates of columns that only other cubes use.
    pub entry_count: u64,
    /// The entries that can change this cube.
    pub change_count: u64,
    /// Where fact rows have changed.
    pub ranges: Vec<PartitionRange>,
    /// The same as one range for each relation.
    pub extents: BTreeMap<u32, PartitionRange>,
    pub counts: ChangeCounts,
}

pub type ChangeCounts = BTreeMap<TableId, TableCounts>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TableCounts {
    inserts: u64,
    deletes: u64,
    /// By the bit of a column in [`RowChange::Update`].
    updates: BTreeMap<usize, u64>,
}

/// The kinds of change that one table has had between two snapshots.
pub struct TableChange<'a> {
    model: &'a Model,
    pub table: TableId,
    has_inserts: bool,
    has_deletes: bool,
    updated_columns: Vec<&'a str>,
}

impl LoggedRows {
    /// `entry` is an insert, an update or a delete.
    pub fn add_entry(&mut self, entry: &LogEntry) {
        if entry.change == RowChange::Update(0) {
            return;
        }
        self.change_count += 1;
        let counts = self.counts.entry(entry.table).or_default();
        match entry.change {
            RowChange::Update(bits) => {
                for bit in (0..=MAX_COLUMN_BIT).filter(|bit| bits >> bit & 1 == 1) {
                    *counts.updates.entry(bit).or_default() += 1;
                }
            }
            RowChange::Delete => counts.deletes += 1,
            _ => counts.inserts += 1,
        }
        for range in entry.ranges.into_iter().flatten().filter(|_| entry.table == TableId::FACT) {
            self.extents.entry(entry.relation).and_modify(|extent| *extent = extent.hull(range)).or_insert(range);
            if self.ranges.last() != Some(&range) {
                self.ranges.push(range);
            }
        }
    }

    /// The tables that have changed since their counts were `earlier`.
    pub fn list_table_changes<'a>(
        &'a self,
        model: &'a Model,
        earlier: &'a ChangeCounts,
    ) -> impl Iterator<Item = TableChange<'a>> {
        const NO_COUNTS: &TableCounts = &TableCounts { inserts: 0, deletes: 0, updates: BTreeMap::new() };
        self.counts.iter().filter_map(move |(&table, now)| {
            let before = Some(earlier.get(&table).unwrap_or(NO_COUNTS)).filter(|before| *before != now)?;
            let is_updated = |bit| now.updates.get(&bit) != before.updates.get(&bit);
            let columns = model.collect_used_columns(table).into_iter().enumerate();
            Some(TableChange {
                model,
                table,
                has_inserts: now.inserts != before.inserts,
                has_deletes: now.deletes != before.deletes,
                updated_columns: columns
                    .filter(|(index, _)| is_updated(MAX_COLUMN_BIT.min(*index)))
                    .map(|(_, name)| name)
                    .collect(),
            })
        })
    }

    /// The lookups that have changed since the build.
    pub fn list_lookup_changes<'a>(&'a self, model: &'a Model) -> impl Iterator<Item = TableChange<'a>> {
        self.list_table_changes(model, const { &ChangeCounts::new() }).filter(|change| change.table != TableId::FACT)
    }

    /// By measure. `has_moved_rows` says whether a changed lookup has moved fact rows to other groups.
    pub fn compute_removal_effects(
        &self,
        model: &Model,
        source_schema: &SourceSchema,
        has_moved_rows: bool,
    ) -> Arc<[RemovalEffect]> {
        let fact_change =
            self.list_table_changes(model, const { &ChangeCounts::new() }).find(|it| it.table == TableId::FACT);
        if !has_moved_rows && fact_change.as_ref().is_none_or(TableChange::has_only_inserts) {
            return model.measure_ids().map(|_| RemovalEffect::None).collect();
        }
        let has_left_group = has_moved_rows
            || fact_change.as_ref().is_some_and(|change| {
                change.has_deletes
                    || change.updates_join_key()
                    || model.partition.as_ref().is_some_and(|it| change.updated_columns.contains(&it.column.as_str()))
                    || model
                        .dimensions
                        .iter()
                        .filter_map(Dimension::expression)
                        .chain(&model.filter)
                        .any(|it| change.updates(it))
            });
        let compute_effect = |id| {
            let measure = model.measure(id);
            let is_updated =
                fact_change.as_ref().is_some_and(|change| measure.expressions().any(|it| change.updates(it)));
            let has_fixed_scale = measure.argument.as_ref().is_none_or(|it| has_fixed_scale(model, source_schema, it));
            RemovalEffect::new(model, id, has_left_group || is_updated, has_fixed_scale)
        };
        model.measure_ids().map(compute_effect).collect()
    }
}

impl TableChange<'_> {
    pub fn has_only_inserts(&self) -> bool {
        !self.has_deletes && self.updated_columns.is_empty()
    }

    /// Whether a lookup may now have a key that it did not have.
    pub fn may_add_keys(&self) -> bool {
        self.has_inserts || self.updates_join_key()
    }

    /// Whether a lookup's change can alter `version`. A new row matters only to a fact row that had no match, and the rows
    /// that a filter has left out are not there to show whether they had one.
    pub fn may_move_rows(&self, version: &CubeVersion) -> bool {
        !self.has_only_inserts()
            || self.model.has_join_condition(self.table)
            || version.may_have_unmatched_rows(self.table)
            || self.model.filter_depends_on(self.table)
    }

    /// Whether a lookup's change can alter the result of a scan.
    pub fn affects_scan(&self, requirements: &ScanRequirements) -> bool {
        let model = self.model;
        let dimensions = requirements.dimensions.iter().filter_map(|&id| model.dimension(id).expression());
        let measures = requirements.measures.iter().flat_map(|&id| model.measure(id).expressions());
        let mut expressions = dimensions.chain(measures).chain(&model.filter);
        if self.may_add_keys() && model.has_join_condition(self.table) {
            // Only the move shows that no fact row has a second match, which a join that reads no column would count.
            return true;
        } else if !self.has_deletes && !self.may_add_keys() {
            return expressions.any(|expression| self.updates(expression));
        }
        let mut tables: BTreeSet<_> = expressions.flat_map(|it| &it.columns).map(|(table, _)| *table).collect();
        tables.extend(
            model
                .table_ids()
                .skip(1)
                .filter(|&lookup| requirements.dimensions.contains(&model.matched_flag_id(lookup))),
        );
        model.with_parents(tables).contains(&self.table)
    }

    fn updates(&self, expression: &Expression) -> bool {
        expression.columns.iter().any(|(table, name)| self.updates_column(*table, name))
    }

    fn updates_join_key(&self) -> bool {
        let mut columns = self.model.table_ids().flat_map(|lookup| self.model.list_join_columns(lookup));
        columns.any(|(table, name)| self.updates_column(table, name))
    }

    fn updates_column(&self, table: TableId, name: &str) -> bool {
        table == self.table && self.updated_columns.contains(&name)
    }
}

/// False if two values of `expression` may differ in display scale. Sums, differences and products of literals and of
/// columns with a declared scale cannot.
fn has_fixed_scale(model: &Model, source_schema: &SourceSchema, expression: &Expression) -> bool {
    let is_fixed_column = |(table, name): &(TableId, String)| {
        source_schema.logs[table.index()].find_used_column(name).is_some_and(|column| column.has_fixed_scale)
    };
    let is_operand = |name: String| {
        expression.columns.iter().any(|(table, column)| *column == name || model.table(*table).alias == name)
    };
    let is_arithmetic = || {
        let tokens: Vec<_> = tokenize(&expression.sql).collect();
        tokens.iter().enumerate().all(|(index, token)| match token.to_identifier() {
            Some(name) => is_operand(name.into_owned()) && tokens.get(index + 1).is_none_or(|next| !next.is("(")),
            None => token.kind == TokenKind::Number || ["+", "-", "*", "(", ")", "."].contains(&token.text),
        })
    };
    expression.ty != Some(Type::Numeric) || (expression.columns.iter().all(is_fixed_column) && is_arithmetic())
}
