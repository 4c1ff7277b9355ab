//! Evaluates upstream the expressions that the engine does not implement: once per statement for a row-independent
//! expression, and once per distinct value for an expression over dimensions.
//!
//! Dimension values are sent on the client's connection, where the client can observe them. Under a row policy, only
//! the values of visible rows are therefore sent. A result stays cached until one of its dependencies changes.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};

use super::expression_cache::{CachedExpression, ExpressionCacheKey};
use super::filter::LeafFilters;
use super::merged_counts::MergedCounts;
use super::table::{ColumnData, DeclaredType, ResultColumn, ResultTable};
use super::{ExecutionContext, ExecutionInputs, QueryExecution};
use crate::column::dictionary::{Code, Dictionary};
use crate::cube::CubeVersion;
use crate::miss::Miss;
use crate::model::{DimensionId, Model};
use crate::scan::{CodeMapping, CodeSource, ScanFilter, ScanRequest};
use crate::sql::constant::{Constant, contains_clock_keyword};
use crate::sql::print::{self, DeparseContext, Printer};
use crate::sql::tree::{Dependencies, Expr, From, Op, ScanNodeId, format_column_name};
use crate::sql::walk::Node;
use crate::value::{Type, Value};

/// With more combinations than this, only those that pass the query's filter are evaluated, though the result can then
/// not serve a query with another filter.
const MAX_UNFILTERED_COMBINATIONS: usize = 1 << 15;

const NAME_OID: u32 = 19;

#[derive(Clone, Copy)]
pub struct UpstreamQuery<'a> {
    pub sql: &'a str,
    /// It is a policy's text, which names things as `search_path = pg_catalog, pg_temp` resolves them. Otherwise it is
    /// the client's, and takes the client's parameters.
    pub is_policy: bool,
    /// Its result depends on the snapshot that it runs at.
    pub reads_tables: bool,
}

/// What makes a statement costly that the gateway has written.
#[derive(Clone, Copy)]
pub struct UpstreamLoad {
    /// The values of scans or dictionaries in its text.
    pub value_count: usize,
    pub scan_count: usize,
    pub has_correlated_scan: bool,
}

pub struct UpstreamReply {
    pub type_oids: Vec<u32>,
    /// In binary form, row after row.
    pub values: Vec<Option<Vec<u8>>>,
}

impl UpstreamReply {
    /// The rows, if every column has a built-in type that the engine knows or an enum of one of these cubes.
    pub fn decode_table(&self, versions: &[Arc<CubeVersion>]) -> Option<ResultTable> {
        let width = self.type_oids.len();
        let column = |(position, &oid)| {
            let declared = versions.iter().find_map(|version| find_type_by_oid(oid, version.model()))?;
            let values = self.values.iter().skip(position).step_by(width).map(|bytes| decode_value(declared.ty, bytes));
            Some(ResultColumn {
                data: ColumnData::Values(values.collect::<Option<_>>()?),
                declared_type: declared,
                variant_dimension: None,
            })
        };
        let columns = self.type_oids.iter().enumerate().map(column).collect::<Option<_>>()?;
        Some(ResultTable::new(columns, self.values.len().checked_div(width)?))
    }
}

pub struct EvaluatedOperands {
    pub type_oid: u32,
    /// `None` for a type that the engine cannot read.
    pub ty: Option<Type>,
    pub values: Vec<Value>,
    /// Its collation, which may win over the column's, is one under which strings are equal only when their bytes are.
    pub has_plain_collation: bool,
}

/// An expression over dimensions, ready to be scanned.
#[derive(Clone)]
pub struct TypedSource {
    pub source: CodeSource,
    pub declared_type: DeclaredType,
}

pub(super) struct ExecutionDeparseContext<'a> {
    inputs: &'a ExecutionInputs<'a>,
    tables: &'a [ResultTable],
    merged_counts: &'a [MergedCounts],
}

impl DeparseContext for ExecutionDeparseContext<'_> {
    fn format_constant(&self, constant: &Constant) -> String {
        print::format_token(constant.resolve_token(self.inputs.literals))
    }

    fn format_scan_node(&self, block: ScanNodeId) -> String {
        self.tables[block.0].to_sql((0..).map(|column| format_column_name(column).to_string()))
    }

    fn output_type(&self, block: ScanNodeId, column: usize) -> Type {
        self.tables[block.0].columns[column].ty()
    }

    fn format_merged_counts(&self, node_id: ScanNodeId, column: usize) -> &str {
        let counts = self.merged_counts.iter().find(|it| (it.node_id, it.output_index) == (node_id, column));
        counts.map_or("{}", |counts| &counts.json)
    }
}

impl<U: ExecutionContext + Send> QueryExecution<'_, U> {
    pub(super) fn deparse_context(&self) -> ExecutionDeparseContext<'_> {
        ExecutionDeparseContext { inputs: self.inputs, tables: &self.tables, merged_counts: &self.merged_counts }
    }

    /// Refuses to send more than the limit, counting `values` and the rows of the blocks that `node` reads.
    pub(super) fn check_inline_limit(&self, node: Node, mut values: usize) -> Result<UpstreamLoad, Miss> {
        let (mut variants, mut has_hidden_rows, mut scan_count) = (None, false, 0);
        node.walk(&mut |node| {
            if let Node::From(From::ScanNode(block)) = node {
                let view = self.plan.scan_nodes[block.0].view.as_ref();
                has_hidden_rows |= view.is_some_and(|view| view.has_hidden_rows && view.result_query.is_none());
                let table = &self.tables[block.0];
                scan_count += 1;
                values += table.row_indexes.len() * table.columns.len();
                variants = variants
                    .take()
                    .or_else(|| table.columns.iter().find_map(|column| column.variant_dimension.clone()));
            }
        });
        match variants {
            _ if has_hidden_rows => Err(Miss::HiddenByView("finishing the query upstream would show some of it")),
            Some(dimension) => Err(Miss::Variants(dimension)),
            None if values > self.inputs.inline_value_limit => {
                Err(Miss::Declined("sending its rows upstream would cost more than the query"))
            }
            None => {
                Ok(UpstreamLoad { value_count: values, scan_count, has_correlated_scan: node.has_correlated_scan() })
            }
        }
    }

    /// Notes that `node` is about to be evaluated upstream, and returns what it depends on.
    pub(super) fn record_dependencies(&mut self, node: Node) -> Dependencies {
        let dependencies = self.compute_dependencies(node);
        self.dependencies = self.dependencies | dependencies;
        dependencies
    }

    fn compute_dependencies(&self, node: Node) -> Dependencies {
        let is_clock = |node: Node| {
            let Node::Expr(Expr::Constant(constant)) = node else { return false };
            let parameter = self.inputs.get_parameter(constant).map(|parameter| parameter.bytes.unwrap_or_default());
            contains_clock_keyword(parameter.unwrap_or(constant.resolve_token(self.inputs.literals).text.as_bytes()))
        };
        node.collect_dependencies() | Dependencies { clock: node.any(is_clock), ..Dependencies::NONE }
    }

    /// What to keep the answer under, if it depends on nothing else.
    fn build_cache_key(&self, node: Node, sql: String, mut arguments: Vec<u8>) -> Option<ExpressionCacheKey> {
        if self.compute_dependencies(node) != Dependencies::NONE {
            return None;
        }
        node.walk(&mut |node| {
            if let Node::Expr(Expr::Constant(constant)) = node
                && let Some(parameter) = self.inputs.get_parameter(constant)
            {
                arguments.extend(parameter.type_oid.to_le_bytes());
                arguments.push(parameter.is_binary.into());
                arguments.extend(parameter.bytes.map_or(usize::MAX, <[u8]>::len).to_le_bytes());
                arguments.extend(parameter.bytes.unwrap_or_default());
            }
        });
        Some(ExpressionCacheKey {
            catalog_version: self.expression_cache.catalog_version,
            sql,
            arguments,
            settings: self.inputs.settings.clone(),
        })
    }

    /// The value of an expression that depends on no row, or the values of a query of one column.
    pub(super) async fn evaluate_operands(
        &mut self,
        node: Node<'_>,
        is_policy: bool,
    ) -> Result<Arc<EvaluatedOperands>, U::Error> {
        let load = self.check_inline_limit(node, 0)?;
        let rows = match node {
            Node::Query(query) => Printer(&self.deparse_context()).format_query(query),
            Node::Expr(expr) => format!("SELECT {}", Printer(&self.deparse_context()).format_expr(expr)),
            Node::From(_) => return Err(Miss::Unsupported("a table where a value is expected").into()),
        };
        let key = self.build_cache_key(node, rows.clone(), vec![is_policy.into()]);
        if let Some(CachedExpression::Operands(operands)) =
            key.as_ref().and_then(|key| self.expression_cache.cache.get(key))
        {
            return Ok(operands);
        } else if let Some(operands) = self.policy_operands.0.get(&rows).filter(|_| is_policy) {
            return Ok(operands.clone());
        }
        let limit = self.inputs.inline_value_limit;
        let sql = format!("SELECT v, {COLLATION_SQL} FROM ({rows}) AS s (v) LIMIT {}", limit.saturating_add(1));
        let dependencies = if is_policy { self.compute_dependencies(node) } else { self.record_dependencies(node) };
        let query = UpstreamQuery { sql: &sql, is_policy, reads_tables: dependencies.tables };
        if !is_policy {
            self.context.check_cost(query, load).await?;
        }
        let reply = self.context.query_upstream(query).await?;
        let operands = Arc::new(
            decode_operands(&reply).filter(|operands| operands.values.len() <= limit).ok_or(UNDECODABLE_VALUES)?,
        );
        self.policy_operands.0.extend((is_policy && !dependencies.clock).then(|| (rows, operands.clone())));
        key.into_iter()
            .for_each(|key| self.expression_cache.cache.insert(key, CachedExpression::Operands(operands.clone())));
        Ok(operands)
    }

    /// An expression over the dimensions of the block at `index`. If it fails for some value, it is evaluated again on just
    /// the rows that pass the block's filter, given its `leaves`: `10 / n` is no error under `WHERE n <> 0`.
    pub(super) async fn resolve_source(
        &mut self,
        index: usize,
        expr: &Expr,
        version: &Arc<CubeVersion>,
        leaves: Option<&LeafFilters>,
    ) -> Result<TypedSource, U::Error> {
        match (expr.strip_lossless_casts(), expr.ty()) {
            (Expr::Dimension(dimension, _), Some(ty)) => {
                let declared = DeclaredType { ty, ..get_dimension_type(version.model(), *dimension) };
                Ok(TypedSource { source: CodeSource::Dimension(*dimension), declared_type: declared })
            }
            // The future of the rare case is large.
            _ => Box::pin(self.evaluate_filtered_mapping(index, expr, version, leaves)).await,
        }
    }

    async fn evaluate_filtered_mapping(
        &mut self,
        index: usize,
        expr: &Expr,
        version: &Arc<CubeVersion>,
        leaves: Option<&LeafFilters>,
    ) -> Result<TypedSource, U::Error> {
        // A failed statement is in the server's log, so a shape does not repeat it.
        let needs_filter = &self.plan.scan_nodes[index].needs_filtered_values;
        if leaves.is_none() || !needs_filter.load(Ordering::Relaxed) {
            match self.evaluate_mapping(index, expr, version, None).await {
                Err(error) if leaves.is_some_and(LeafFilters::has_leaves) && U::is_data_error(&error) => {
                    needs_filter.store(true, Ordering::Relaxed)
                }
                result => return result,
            }
        }
        self.evaluate_mapping(index, expr, version, leaves).await
    }

    async fn evaluate_mapping(
        &mut self,
        index: usize,
        expr: &Expr,
        version: &Arc<CubeVersion>,
        leaves: Option<&LeafFilters>,
    ) -> Result<TypedSource, U::Error> {
        let (model, dimensions) = (version.model(), expr.as_node().collect_dimensions());
        let view = self.plan.scan_nodes[index].view.as_ref();
        if view.is_some_and(|view| dimensions.iter().any(|dimension| view.hidden_dimensions.contains(dimension))) {
            return Err(Miss::HiddenByView("an expression would be evaluated upstream on some of it").into());
        }
        if let Some(&dimension) = dimensions.iter().find(|&&dimension| version.dictionary(dimension).has_variants()) {
            return Err(Miss::Variants(model.dimension(dimension).name.clone()).into());
        }
        let size = dimensions
            .iter()
            .try_fold(1, |size: usize, &dimension| size.checked_mul(version.dictionary(dimension).len()));
        let size = size.ok_or(Miss::Declined("an expression has too many combinations of inputs"))?;
        let is_narrowed = leaves.is_some() || size > MAX_UNFILTERED_COMBINATIONS;
        let filter = self.build_visibility_filter(index, version, is_narrowed, leaves)?;
        // A dictionary keeps the values of rows that have been deleted, which nobody may see any more. A view may also
        // hide the rows of a lookup that no fact row joins.
        let is_sparse = dimensions.len() > 1 || version.contents.may_have_deleted_rows || view.is_some();
        let filter = filter.or(is_sparse.then(|| ScanFilter::All(Vec::new()))).filter(|_| !dimensions.is_empty());
        self.check_inline_limit(expr.as_node(), 0)?;
        let sql = Printer(&self.deparse_context()).format_expr(expr);
        let mut exact_key = build_dictionaries_key(version, &dimensions);
        let mut stable_key = exact_key.clone();
        if let Some(filter) = &filter {
            exact_key.push(b'v');
            exact_key.extend(version.id().to_le_bytes());
            super::fingerprint::write_filter(filter, &mut exact_key);
        }
        let mut keys = Vec::from_iter(self.build_cache_key(expr.as_node(), sql.clone(), exact_key));
        if let Some(values) = self.expression_cache.get_mapping(&keys) {
            return Ok(values);
        }
        let is_scanned = filter.is_some();
        let domain = self.compute_domain(version, &dimensions, filter).await?;
        if is_scanned {
            // Most new versions of a cube have the values that the last one had.
            stable_key.push(b'c');
            stable_key.extend(hash_domain_codes(&domain).to_le_bytes());
            keys.extend(self.build_cache_key(expr.as_node(), sql.clone(), stable_key));
            if let Some(values) = self.expression_cache.get_mapping(&keys) {
                return Ok(self.expression_cache.insert_mapping(keys, values));
            }
        }
        // An answer that is kept pays for itself over several queries.
        let load = self.check_inline_limit(
            expr.as_node(),
            domain.row_indexes.len() * dimensions.len() / if keys.is_empty() { 1 } else { 4 },
        )?;
        let rows = if dimensions.is_empty() {
            "SELECT 1 AS n".to_owned()
        } else {
            domain.to_numbered_sql(dimensions.iter().map(|d| d.index()))
        };
        if reads_dates_from_text(expr) && contains_clock_keyword(rows.as_bytes()) {
            (keys, self.dependencies.clock) = (Vec::new(), true);
        }
        let reads_tables = self.record_dependencies(expr.as_node()).tables;
        let sql = format!(
            "SELECT v, pg_catalog.dense_rank() OVER (ORDER BY v), n, CASE WHEN n OPERATOR(pg_catalog.=) 1 THEN {COLLATION_SQL} END \
             FROM (SELECT {sql}, d.n::pg_catalog.int8 FROM ({rows}) AS d) AS s (v, n) ORDER BY 2"
        );
        let query = UpstreamQuery { sql: &sql, is_policy: false, reads_tables };
        self.context.check_cost(query, load).await?;
        let reply = self.context.query_upstream(query).await?;
        let values = decode_mapping(&reply, version, dimensions, &domain, size).ok_or(UNDECODABLE_VALUES)?;
        Ok(self.expression_cache.insert_mapping(keys, values))
    }

    /// The combinations of values that rows passing `filter` have. Without a filter, a whole dictionary.
    async fn compute_domain(
        &mut self,
        version: &Arc<CubeVersion>,
        dimensions: &[DimensionId],
        filter: Option<ScanFilter>,
    ) -> Result<ResultTable, U::Error> {
        let (codes, rows) = match (filter, dimensions) {
            (Some(filter), _) => {
                let keys = dimensions.iter().copied().map(CodeSource::Dimension).collect();
                let scan = version.prepare_scan(ScanRequest { filter, keys, aggregates: Vec::new() });
                let groups = self.context.run_scan(version, scan).await?;
                (groups.keys, groups.group_count)
            }
            (None, [only]) => {
                let len = version.dictionary(*only).len();
                (vec![(0..len as u32).map(Code).collect()], len)
            }
            (None, _) => (Vec::new(), 1),
        };
        let column = |(&dimension, codes)| ResultColumn {
            declared_type: get_dimension_type(version.model(), dimension),
            data: ColumnData::Codes(version.dictionary(dimension).clone(), codes),
            variant_dimension: None,
        };
        Ok(ResultTable::new(dimensions.iter().zip(codes).map(column).collect(), rows))
    }
}

/// A cast to text keeps a string's collation, and gives any other value the default one.
const COLLATION_SQL: &str = "pg_catalog.pg_collation_for(v::pg_catalog.text)";

const UNDECODABLE_VALUES: Miss =
    Miss::Declined("an expression's values are too many, of a type that cubes lack, or print differently when equal");

fn get_dimension_type(model: &Model, dimension: DimensionId) -> DeclaredType {
    model
        .dimension(dimension)
        .expression()
        .and_then(DeclaredType::from_expression)
        .unwrap_or(DeclaredType::from_type(Type::Bool))
}

fn find_type_by_oid(oid: u32, model: &Model) -> Option<DeclaredType> {
    let enums = model.dimension_ids().map(|dimension| get_dimension_type(model, dimension));
    Type::from_oid(oid)
        .map(DeclaredType::from_type)
        .into_iter()
        .chain(enums)
        .find(|exact_key| exact_key.ty.oid() == oid)
}

/// Names the values that an expression is evaluated on.
fn build_dictionaries_key(version: &CubeVersion, dimensions: &[DimensionId]) -> Vec<u8> {
    let mut key = vec![b'm'];
    for &dimension in dimensions {
        let DeclaredType { type_sql, collation, .. } = get_dimension_type(version.model(), dimension);
        key.extend(version.dictionary(dimension).id().to_le_bytes());
        key.extend(
            [type_sql, collation].iter().flat_map(|text| text.as_deref().unwrap_or_default().bytes().chain([0])),
        );
    }
    key
}

/// The same for two domains of this process when they have the same codes in the same order.
fn hash_domain_codes(domain: &ResultTable) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    let mut hasher = KEY.build_hasher();
    for column in &domain.columns {
        if let ColumnData::Codes(_, codes) = &column.data {
            codes.hash(&mut hasher);
        }
    }
    hasher.finish()
}

/// Whether a dimension's text could be read as a date, as `'today'::date` is.
fn reads_dates_from_text(expr: &Expr) -> bool {
    expr.as_node().any(|node| match node {
        Node::Expr(Expr::Apply(Op::Cast(name), _)) => {
            !name.unmodified_type.is_some_and(|ty| ty.is_string() || ty.is_number())
        }
        Node::Expr(Expr::Apply(op, _)) => matches!(op.routine_name(), Some("date" | "timestamp" | "timestamptz")),
        _ => false,
    })
}

fn decode_value(ty: Type, bytes: &Option<Vec<u8>>) -> Option<Value> {
    bytes.as_ref().map_or(Some(Value::Null), |bytes| Value::from_binary(ty, bytes))
}

fn decode_operands(reply: &UpstreamReply) -> Option<EvaluatedOperands> {
    let type_oid = *reply.type_oids.first()?;
    let ty = if type_oid == NAME_OID { Some(Type::Text) } else { Type::from_oid(type_oid) };
    // An enum's binary form is its label. What else reads as text is never compared.
    let value = |bytes| decode_value(ty.unwrap_or(Type::Text), bytes).or(ty.is_none().then_some(Value::Null));
    let (rows, _) = reply.values.as_chunks();
    Some(EvaluatedOperands {
        type_oid,
        ty,
        values: rows.iter().map(|[bytes, _]| value(bytes)).collect::<Option<_>>()?,
        has_plain_collation: rows
            .iter()
            .all(|[_, collation]| matches!(collation.as_deref(), Some(b"\"default\"" | b"\"C\""))),
    })
}

fn decode_mapping(
    reply: &UpstreamReply,
    version: &CubeVersion,
    dimensions: Vec<DimensionId>,
    domain: &ResultTable,
    size: usize,
) -> Option<TypedSource> {
    let mut declared = find_type_by_oid(*reply.type_oids.first()?, version.model())?;
    let integer =
        |bytes: &Option<Vec<u8>>| usize::try_from(i64::from_be_bytes(bytes.as_deref()?.try_into().ok()?)).ok();
    let (mut sorted, mut entries) = (Vec::<Value>::new(), Vec::new());
    for [value, rank, input, collation] in reply.values.as_chunks().0 {
        let (value, rank, input) = (decode_value(declared.ty, value)?, integer(rank)?, integer(input)?.checked_sub(1)?);
        if let Some(collation) = collation {
            declared.collation = Some(str::from_utf8(collation).ok()?.into());
        }
        // NULL sorts last, so the ranks of the other values are their codes.
        match sorted.get(rank.checked_sub(1)?) {
            _ if value.is_null() => continue,
            Some(equal) if *equal != value => return None,
            Some(_) => {}
            None => sorted.push(value),
        }
        let code_index = domain.columns.iter().try_fold(0, |code_index, column| match &column.data {
            ColumnData::Codes(dictionary, inputs) => Some(code_index * dictionary.len() + inputs.get(input)?.index()),
            ColumnData::Values(_) => None,
        });
        entries.push((code_index?, Code(rank as u32)));
    }
    let dictionary = Arc::new(Dictionary::new(declared.ty, sorted));
    Some(TypedSource {
        source: CodeSource::Mapped(Arc::new(CodeMapping::from_entries(dimensions, size, entries, dictionary))),
        declared_type: declared,
    })
}
