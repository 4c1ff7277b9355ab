//! Executes one statement's [`Plan`].
//!
//! Evaluation that requires PostgreSQL is sent as an [`UpstreamQuery`] to an [`ExecutionContext`], which runs it on the
//! client's own connection. Execution has three phases: [`QueryExecution::resolve_operands`] evaluates the statement's
//! constants, [`QueryExecution::compute_requirements`] reports which part of a cube must be fresh, and
//! [`QueryExecution::execute`] runs the scans.

mod buckets;
mod detail_rows;
mod evaluate;
mod expression_cache;
mod filter;
mod fingerprint;
mod inputs;
mod local;
mod merged_counts;
mod operand;
mod ranking;
mod scalar;
mod sort;
mod states;
mod table;

use std::sync::Arc;

pub use self::buckets::{SliceRequest, SliceRows};
use roaring::RoaringBitmap;

use self::evaluate::TypedSource;
pub use self::evaluate::{UpstreamLoad, UpstreamQuery, UpstreamReply};
pub use self::expression_cache::{ExpressionCache, PolicyOperandCache};
pub(crate) use self::filter::find_matching_codes;
use self::filter::{LeafFilters, ResolvedLeaf};
pub use self::fingerprint::AccessFingerprint;
pub use self::inputs::{BoundParameter, ExecutionInputs};
use self::merged_counts::MergedCounts;
use self::ranking::TopNScan;
use self::table::{ColumnData, DeclaredType};
pub use self::table::{ResultColumn, ResultTable};
use crate::column::dictionary::Code;
use crate::cube::CubeVersion;
use crate::miss::Miss;
use crate::model::CubeId;
use crate::model::Function;
use crate::model::condition::{Condition, ScanRequirements};
use crate::plan::{self, CubeScanNode, Plan, ScanOutput};
use crate::scan::{self, CodeSource, PreparedScan, ScanRequest, ScanResult};
use crate::sql::print::Printer;
use crate::sql::tree::{Dependencies, Query};
use crate::sql::types::{resolve_average_type, resolve_min_max_type, resolve_sum_type};
use crate::sql::walk::Node;
use crate::value::{Type, Value};

const FAILED_GUARD: Miss =
    Miss::Declined("NULLs or a possible overflow or loss of digits keep an aggregate from being derived");

/// Whoever does the waiting.
pub trait ExecutionContext {
    type Error: From<Miss>;

    fn query_upstream(
        &mut self,
        query: UpstreamQuery<'_>,
    ) -> impl Future<Output = Result<UpstreamReply, Self::Error>> + Send;

    /// Fails if `query`, which is about to be run, would make the answer slower than the original statement.
    fn check_cost(
        &mut self,
        query: UpstreamQuery<'_>,
        load: UpstreamLoad,
    ) -> impl Future<Output = Result<(), Self::Error>> + Send;

    /// Whether a statement has failed on its data, and has been undone.
    fn is_data_error(error: &Self::Error) -> bool;

    fn run_scan(
        &mut self,
        version: &Arc<CubeVersion>,
        scan: PreparedScan,
    ) -> impl Future<Output = Result<ScanResult, Self::Error>> + Send;

    /// Runs work that takes time in proportion to `rows`.
    fn run_blocking<T>(rows: usize, work: impl FnOnce() -> T) -> T;
}

pub enum ExecutionResult {
    Rows(ResultTable),
    /// The statement that gives the rows. It holds the blocks' rows, and takes the client's parameters.
    Upstream {
        sql: String,
        reads_tables: bool,
    },
}

pub struct QueryExecution<'a, U> {
    pub context: U,
    plan: &'a Plan,
    inputs: &'a ExecutionInputs<'a>,
    expression_cache: &'a ExpressionCache,
    policy_operands: &'a mut PolicyOperandCache,
    /// By block and leaf. `None` until its operands have been read.
    resolved_leaves: Vec<Vec<Option<ResolvedLeaf>>>,
    /// The rows of the blocks that have been scanned.
    tables: Vec<ResultTable>,
    slices: Vec<SliceRows>,
    merged_counts: Vec<MergedCounts>,
    /// What the answer has come to depend on.
    dependencies: Dependencies,
}

impl<'a, U: ExecutionContext + Send> QueryExecution<'a, U> {
    pub fn new(
        plan: &'a Plan,
        inputs: &'a ExecutionInputs,
        expression_cache: &'a ExpressionCache,
        policy_operands: &'a mut PolicyOperandCache,
        context: U,
    ) -> Self {
        let resolved_leaves = plan.scan_nodes.iter().map(|scan_node| vec![None; scan_node.leaves.len()]).collect();
        QueryExecution {
            context,
            plan,
            inputs,
            expression_cache,
            policy_operands,
            resolved_leaves,
            tables: Vec::new(),
            slices: Vec::new(),
            merged_counts: Vec::new(),
            dependencies: plan.dependencies,
        }
    }

    /// Reads the values that conditions compare dimensions with, but for those that come from other blocks.
    pub async fn resolve_operands(&mut self) -> Result<(), U::Error> {
        for scan_node in 0..self.plan.scan_nodes.len() {
            self.resolve_leaves(scan_node, false).await?;
        }
        Ok(())
    }

    /// What the statement reads of `cube`.
    pub fn compute_requirements(&self, cube: CubeId) -> ScanRequirements {
        let scan_nodes =
            || self.plan.scan_nodes.iter().zip(&self.resolved_leaves).filter(|(scan_node, _)| scan_node.cube == cube);
        let mut requirements = ScanRequirements {
            dimensions: scan_nodes().flat_map(|(scan_node, _)| scan_node.dimensions()).collect(),
            measures: scan_nodes().flat_map(|(scan_node, _)| scan_node.measures()).collect(),
            condition: Condition::Any(
                scan_nodes()
                    .map(|(scan_node, resolved_leaves)| filter::build_condition(scan_node, resolved_leaves))
                    .collect(),
            ),
        };
        requirements.dimensions.sort_unstable();
        requirements.dimensions.dedup();
        requirements.measures.sort_unstable();
        requirements.measures.dedup();
        requirements
    }

    /// `versions` has one entry per block.
    pub async fn execute(&mut self, versions: &[Arc<CubeVersion>]) -> Result<ExecutionResult, U::Error> {
        for (scan_node, version) in versions.iter().enumerate() {
            self.resolve_leaves(scan_node, true).await?;
            let mut sets = Vec::new();
            let table = self.execute_scan_node(scan_node, version, &mut sets).await?;
            if !local::passes_guards(&self.plan.scan_nodes[scan_node].guards, &table, self.inputs) {
                return Err(self.plan.strict_miss.clone().unwrap_or(FAILED_GUARD).into());
            }
            self.tables.push(table);
            if !sets.is_empty() {
                Box::pin(self.merge_sets(scan_node, sets)).await?;
            }
            self.plan.scan_nodes[scan_node].reading_subquery.iter().for_each(|query| self.discard_unused_rows(query));
            if let Some(query) = self.plan.scan_nodes[scan_node].view.as_ref().and_then(|it| it.result_query.as_ref()) {
                let row_count = self.tables[scan_node].row_indexes.len();
                let result = U::run_blocking(row_count, || local::execute_query(query, &self.tables, self.inputs));
                let result = result.ok_or(Miss::HiddenByView("its columns cannot be computed in the gateway"))?;
                self.tables[scan_node] = result.take_rows(&result.row_indexes);
            }
        }
        let rows = self.tables.iter().map(|table| table.row_indexes.len()).sum();
        for check in &self.plan.checks {
            Box::pin(self.run_check(check, rows)).await?;
        }
        if let Some(rows) = U::run_blocking(rows, || local::execute_query(&self.plan.query, &self.tables, self.inputs))
        {
            return Ok(ExecutionResult::Rows(rows));
        }
        self.discard_unused_rows(&self.plan.query);
        let (sql, reads_tables) = Box::pin(self.deparse_query(&self.plan.query, rows)).await?;
        Ok(ExecutionResult::Upstream { sql, reads_tables })
    }

    /// The cube that is to blame if the execution has failed: the one being scanned, or else the one that gave the most rows.
    pub fn find_failed_cube(&self) -> Option<CubeId> {
        let largest = || (0..self.tables.len()).max_by_key(|&index| self.tables[index].row_indexes.len());
        let scan_nodes = &self.plan.scan_nodes;
        scan_nodes.get(self.tables.len()).or_else(|| scan_nodes.get(largest()?)).map(|node| node.cube)
    }

    fn discard_unused_rows(&mut self, query: &Query) {
        let row_count = self.tables.iter().map(|table| table.row_indexes.len()).sum();
        // Beside a view's result, an output is a column of that and not of the scan.
        if self.plan.scan_nodes.iter().all(|scan_node| scan_node.view.is_none()) {
            U::run_blocking(row_count, || local::discard_unused_rows(query, &mut self.tables, self.inputs));
        }
    }

    /// Whether the same statement, under the same settings and access, will always have the same answer from these cubes.
    pub fn is_repeatable(&self) -> bool {
        self.dependencies == Dependencies::NONE
    }

    /// Fails if evaluating some column of some row of `check` does.
    async fn run_check(&mut self, check: &Query, rows: usize) -> Result<(), U::Error> {
        if U::run_blocking(rows, || local::execute_query(check, &self.tables, self.inputs)).is_none() {
            let (sql, reads_tables) = self.deparse_query(check, rows).await?;
            let sql = format!("WITH checked AS MATERIALIZED ({sql}) SELECT pg_catalog.count(*) FROM checked");
            self.context.query_upstream(UpstreamQuery { sql: &sql, is_policy: false, reads_tables }).await?;
        }
        Ok(())
    }

    /// The query's text with the rows of its blocks, and whether it reads tables.
    async fn deparse_query(&mut self, query: &Query, rows: usize) -> Result<(String, bool), U::Error> {
        let load = self.check_inline_limit(Node::Query(query), 0)?;
        let reads_tables = self.record_dependencies(Node::Query(query)).tables;
        let sql = U::run_blocking(rows, || Printer(&self.deparse_context()).format_query(query));
        self.context.check_cost(UpstreamQuery { sql: &sql, is_policy: false, reads_tables }, load).await?;
        Ok((sql, reads_tables))
    }

    /// `sets` receives those that are to be merged across its rows.
    async fn execute_scan_node(
        &mut self,
        index: usize,
        version: &Arc<CubeVersion>,
        sets: &mut Vec<Vec<RoaringBitmap>>,
    ) -> Result<ResultTable, U::Error> {
        let scan_node = &self.plan.scan_nodes[index];
        if !scan_node.bucket_checks.is_empty() {
            Box::pin(self.check_buckets(index, version)).await?;
        }
        let leaves = self.build_leaf_filters(index, version).await?;
        let build_filter = |leaves: &LeafFilters, whole_buckets: Option<scan::ScanFilter>| {
            let filters =
                [&scan_node.policy, &scan_node.filter].map(|predicate| leaves.build_filter(predicate, version));
            scan::ScanFilter::All(filters.into_iter().chain(whole_buckets).collect())
        };
        let (whole_buckets, slices) = self.plan_slices(index, version, &leaves)?.unzip();
        let filter = build_filter(&leaves, whole_buckets);
        let mut sources = Vec::with_capacity(scan_node.outputs.len());
        for output in &scan_node.outputs {
            sources.push(match output {
                ScanOutput::Key(expr)
                | ScanOutput::Aggregate(plan::AggregateOutput {
                    input: plan::AggregateArgument::Values(expr), ..
                }) => Some(self.resolve_source(index, expr, version, Some(&leaves)).await?),
                _ => None,
            });
        }
        let columns = scan_node
            .outputs
            .iter()
            .zip(&sources)
            .map(|(output, source)| create_output_column(scan_node, output, source, version));
        let mut columns = columns.collect::<Result<Vec<_>, _>>()?;
        let aggregates = list_aggregates(scan_node, &sources, &leaves, version);
        let mut rows = 0;
        for (set, (filter, aggregates)) in
            scan_node.grouping_sets.iter().zip(std::iter::repeat_n((filter, aggregates), scan_node.grouping_sets.len()))
        {
            let mut set = set.clone();
            set.sort_unstable();
            set.dedup();
            let keys = set.iter().filter_map(|&key| Some(sources[key].as_ref()?.source.clone())).collect();
            let scan = ScanRequest { filter, keys, aggregates };
            if let Some(top_n_limit) = &scan_node.top_n_limit {
                return Box::pin(self.execute_top_n(
                    TopNScan { scan_node, top_n_limit, grouping_set: set, columns },
                    version,
                    scan,
                ))
                .await;
            }
            let extra_scans = slices.iter().flatten().map(|(rows, leaves)| scan::ExtraScan {
                rows: rows.clone(),
                filter: build_filter(leaves, None),
                aggregate_filters: list_aggregates(scan_node, &sources, leaves, version)
                    .into_iter()
                    .map(|it| it.filter)
                    .collect(),
            });
            let scan = match slices {
                Some(_) => version.prepare_scan(scan).with_extra_scans(extra_scans.collect()),
                None => version.prepare_coarsest_scan(scan, &scan_node.coarser_grains),
            };
            if scan_node.repeat_count_output.is_some() && scan.estimated_rows() > detail_rows::MAX_DETAIL_ROWS {
                return Err(detail_rows::TOO_MANY_DETAIL_ROWS.into());
            }
            let mut groups = self.context.run_scan(version, scan).await?;
            *sets = U::run_blocking(states::estimate_work(&groups), || {
                states::finalize_states(&scan_node.outputs, &mut groups, self.inputs)
            })?;
            rows += groups.group_count;
            U::run_blocking(groups.group_count, || append_groups(&mut columns, &scan_node.outputs, &set, groups))?;
        }
        let table = ResultTable::new(columns, rows);
        Ok(if let Some(count) = scan_node.repeat_count_output {
            detail_rows::expand_groups(table, count)?
        } else {
            table
        })
    }
}

/// `sources` is by output.
fn list_aggregates(
    scan_node: &CubeScanNode,
    sources: &[Option<TypedSource>],
    leaves: &LeafFilters,
    version: &CubeVersion,
) -> Vec<scan::ScanAggregate> {
    let mut aggregates = Vec::new();
    for (output, source) in scan_node.outputs.iter().zip(sources) {
        let mut add_aggregate = |input, filter: &Option<plan::Predicate>| {
            aggregates.push(scan::ScanAggregate {
                input,
                filter: filter.as_ref().map(|filter| leaves.build_filter(filter, version)),
            });
        };
        match (output, source) {
            (
                ScanOutput::Aggregate(plan::AggregateOutput {
                    input: plan::AggregateArgument::Measure(measure),
                    filter,
                    ..
                }),
                _,
            ) => {
                add_aggregate(scan::AggregateInput::Measure(*measure), filter);
            }
            (ScanOutput::Aggregate(aggregate), Some(values)) => {
                add_aggregate(
                    scan::AggregateInput::Codes(aggregate.function, values.source.clone()),
                    &aggregate.filter,
                );
            }
            (ScanOutput::States(states), _) => {
                states
                    .filters
                    .iter()
                    .for_each(|filter| add_aggregate(scan::AggregateInput::States(states.measure), filter));
            }
            _ => {}
        }
    }
    aggregates
}

/// An empty column for an output.
fn create_output_column(
    scan_node: &CubeScanNode,
    output: &ScanOutput,
    values: &Option<TypedSource>,
    version: &CubeVersion,
) -> Result<ResultColumn, Miss> {
    let argument = match (output, values) {
        (_, Some(values)) => Some(values.declared_type.clone()),
        (ScanOutput::Aggregate(plan::AggregateOutput { input: plan::AggregateArgument::Measure(measure), .. }), _) => {
            scan_node.model.measure(*measure).argument.as_ref().and_then(DeclaredType::from_expression)
        }
        (ScanOutput::States(states), _) => states::get_output_type(states, &scan_node.model),
        _ => None,
    };
    let typed = |result: fn(Type) -> Option<Type>| {
        let declared =
            argument.clone().and_then(|argument| Some(DeclaredType { ty: result(argument.ty)?, ..argument }));
        declared.ok_or(Miss::Declined("an aggregate's argument has a type that it is not computed for"))
    };
    let function = if let ScanOutput::Aggregate(aggregate) = output { Some(aggregate.function) } else { None };
    let declared = match output {
        ScanOutput::Key(_) | ScanOutput::States(_) => typed(Some)?,
        ScanOutput::Grouping(_) => DeclaredType::from_type(Type::Int4),
        ScanOutput::Aggregate(aggregate) => match aggregate.function {
            Function::Sum => typed(if aggregate.is_wide { resolve_average_type } else { resolve_sum_type })?,
            Function::Variance => typed(resolve_average_type)?,
            Function::SumLast => {
                typed(|ty| if ty.is_float() { resolve_average_type(ty) } else { resolve_sum_type(ty) })?
            }
            Function::Min | Function::Max => typed(resolve_min_max_type)?,
            _ => DeclaredType::from_type(Type::Int8),
        },
    };
    // The planner limits the terms of a sum of reals, but it does not know an expression's type.
    let is_computed = values.as_ref().is_some_and(|values| !matches!(values.source, CodeSource::Dimension(_)));
    if is_computed && function == Some(Function::Sum) && declared.ty == Type::Float4 {
        return Err(Miss::Declined("PostgreSQL rounds a sum of reals after each term"));
    }
    let dictionary = values.as_ref().map(|values| values.source.dictionary(version));
    let mut variants_of = None;
    if let Some(TypedSource { source: CodeSource::Dimension(dimension), .. }) = values
        && version.dictionary(*dimension).has_variants()
        && !matches!(function, Some(Function::Count | Function::CountDistinct))
    {
        // The dictionary's spelling is one that a group's rows have only if no row with that value is left out of it.
        let name = scan_node.model.dimension(*dimension).name.clone();
        let is_other_key = |other: &ScanOutput| matches!(other, ScanOutput::Key(key) if key.as_node().collect_dimensions() != [*dimension]);
        let is_split = version.contents.may_have_deleted_rows
            || !scan_node.leaves.is_empty()
            || scan_node.outputs.iter().any(is_other_key);
        if is_split || !declared.ty.is_number() || matches!(function, Some(Function::Sum | Function::Variance)) {
            return Err(Miss::Variants(name));
        }
        variants_of = Some(name);
    }
    let data = match dictionary.filter(|_| function.is_none()) {
        Some(dictionary) => ColumnData::Codes(dictionary.clone(), Vec::new()),
        None => ColumnData::Values(Vec::new()),
    };
    Ok(ResultColumn { declared_type: declared, data, variant_dimension: variants_of })
}

/// Adds one grouping set's groups to a block's columns.
fn append_groups(
    columns: &mut [ResultColumn],
    outputs: &[ScanOutput],
    set: &[usize],
    groups: ScanResult,
) -> Result<(), Miss> {
    let (mut keys, mut aggregates) = (groups.keys.into_iter(), groups.values.into_iter());
    for (position, (column, output)) in columns.iter_mut().zip(outputs).enumerate() {
        let ty = column.declared_type.ty;
        match (&mut column.data, output) {
            (ColumnData::Codes(_, codes), _) if set.contains(&position) => {
                codes.extend(keys.next().unwrap_or_default())
            }
            (ColumnData::Codes(_, codes), _) => codes.resize(codes.len() + groups.group_count, Code::NULL),
            (ColumnData::Values(values), ScanOutput::Grouping(grouping_keys)) => {
                let bits = grouping_keys.iter().fold(0, |bits, key| bits << 1 | i64::from(!set.contains(key)));
                values.resize(values.len() + groups.group_count, Value::Int(bits));
            }
            (ColumnData::Values(values), _) => {
                let mut scanned = aggregates.next().unwrap_or_default();
                for value in &mut scanned {
                    if matches!(
                        (&*value, ty),
                        (Value::Int(_), Type::Numeric) | (Value::Numeric(_), Type::Int8) | (_, Type::Float4)
                    ) {
                        *value = value.cast(Type::Float8, ty).ok_or(Miss::Declined("a sum is out of range"))?;
                    }
                }
                if values.is_empty() { *values = scanned } else { values.append(&mut scanned) }
            }
        }
    }
    Ok(())
}
