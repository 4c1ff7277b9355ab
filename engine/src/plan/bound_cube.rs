//! [`BoundCube`]: a cube's dimensions and measures as bound expression trees, for matching a query's expressions.

use std::sync::Arc;

use super::bucket_checks::collect_bucket_checks;
use super::grains::list_grains;
use super::implication;
use super::join_conditions::simplify_null_safe_equalities;
use super::star_join::{rebind_columns, remove_join_predicates};
use crate::catalog::{Catalog, ColumnInfo};
use crate::miss::Miss;
use crate::model::CubeId;
use crate::model::grain::{BucketWidth, Grain, GrainSeconds};
use crate::model::text_encoding;
use crate::model::{CubeStatistics, DimensionId, Expression, Function, MeasureId, Model, TableId};
use crate::sql::binder::{self, RangeEntry};
use crate::sql::constant::Constant;
use crate::sql::implicit_casts::simplify_written_expr;
use crate::sql::print::{DeparseContext, Printer};
use crate::sql::tree::{Column, Expr, ExprRole, Op, OpaqueSyntax, RelationId, ScanNodeId};
use crate::sql::view_marker::PRESENCE_COLUMN;
use crate::sql::walk::Node;
use crate::value::Type;

pub struct BoundCube {
    pub id: CubeId,
    pub model: Arc<Model>,
    pub statistics: CubeStatistics,
    /// The terms of its filter. `None` if that is in a form that queries are not matched on.
    filter: Option<Vec<Expr>>,
    /// An expression in a form that queries are not matched on is left out.
    dimensions: Vec<(Expr, DimensionId)>,
    /// By subject, the finest first.
    grains: Vec<(Expr, Arc<Grain>)>,
    measures: Vec<(Expr, MeasureId)>,
    measure_keys: Vec<(Expr, MeasureId)>,
    /// By table, the terms of its join's condition. `None` if that is in a form that queries are not matched on.
    join_conditions: Vec<Option<Vec<Expr>>>,
    /// The columns that are NULL only where their table's join found no row.
    not_null_columns: Vec<(TableId, Arc<str>)>,
    pub catalog: Arc<Catalog>,
}

impl BoundCube {
    pub fn new(id: CubeId, model: Arc<Model>, statistics: CubeStatistics, catalog: &Arc<Catalog>) -> Self {
        let tree = |expression: Option<&Expression>| {
            let expression = expression?;
            // Only the columns it was defined on are in scope, so that one added since cannot make a name ambiguous.
            let ranges = model.table_ids().map(|id| {
                let is_read =
                    |name: &str| expression.columns.iter().any(|(table, column)| *table == id && column == name);
                let mut range = build_range_entry(&model, id, catalog);
                range.columns.retain(|(name, _)| is_read(name));
                range
            });
            binder::bind_expression(&expression.sql, ranges.collect(), catalog, None, &mut 0).ok()
        };
        let bind_terms = |condition: &Option<Expression>| {
            condition.as_ref().map_or(Some(Vec::new()), |it| tree(Some(it)).map(Expr::into_terms))
        };
        let dimensions = model.dimension_ids().filter_map(|id| Some((tree(model.dimension(id).expression())?, id)));
        let measures = model.measure_ids().filter_map(|id| Some((tree(model.measure(id).argument.as_ref())?, id)));
        let keys = model.measure_ids().filter_map(|id| Some((tree(model.measure(id).key.as_ref())?, id)));
        let required = model.table_ids().flat_map(|id| {
            let table = model.table(id);
            let columns = catalog.tables.get(&table.oid).into_iter().flat_map(|info| &info.columns);
            let is_key = |name: &str| table.keys.iter().any(|key| key.column == name);
            columns.filter(move |column| column.not_null || is_key(&column.name)).map(move |c| (id, c.name.clone()))
        });
        let mut cube = BoundCube {
            id,
            grains: Vec::new(),
            join_conditions: model.tables.iter().map(|table| bind_terms(&table.condition)).collect(),
            dimensions: add_view_spellings(dimensions.collect()),
            measures: add_view_spellings(measures.collect()),
            measure_keys: add_view_spellings(keys.collect()),
            not_null_columns: required.chain(model.table_ids().map(|id| (id, PRESENCE_COLUMN.into()))).collect(),
            filter: bind_terms(&model.filter),
            statistics,
            catalog: catalog.clone(),
            model: model.clone(),
        };
        let dimensions = cube.dimensions.iter().filter(|(expr, _)| !cube.may_be_overloaded(expr));
        let grains = dimensions
            .flat_map(|(expr, id)| list_grains(expr, *id, model.dimension(*id).ty(), |it| cube.format_expr(it)));
        cube.grains = grains.collect();
        cube.grains.sort_by_key(|(_, grain)| grain.estimate_seconds());
        cube
    }

    /// Takes out of a query's conditions those that the cube has applied, provided that they imply its filter.
    pub fn apply_filter(&self, terms: &mut Vec<Expr>) -> Result<(), Miss> {
        let mut is_implied_as = |adapt: fn(&mut Expr)| {
            let (mut filter, mut remaining) = (self.filter.clone()?, terms.clone());
            filter.iter_mut().for_each(adapt);
            implication::remove_implied_predicates(&mut remaining, &filter).then(|| *terms = remaining)
        };
        let is_implied = self.filter.as_ref().is_some_and(Vec::is_empty)
            || is_implied_as(|_| {}).or_else(|| is_implied_as(simplify_written_expr)).is_some();
        if is_implied { Ok(()) } else { Err(Miss::Filter { cube: self.model.name.clone() }) }
    }

    /// The other terms, if `terms` has the whole ON clause that joins `lookup`, which the query calls `relation`.
    pub fn remove_join_terms(&self, terms: &[Expr], relation: RelationId, lookup: TableId) -> Option<Vec<Expr>> {
        let (mut terms, oid) = (terms.to_vec(), self.model.table(lookup).oid);
        simplify_null_safe_equalities(&mut terms, |column| {
            column.relation == relation && self.catalog.find_column(oid, &column.name).is_some_and(|it| it.not_null)
        });
        let mut others = remove_join_predicates(&terms, relation, &self.model.table(lookup).keys)?;
        for required in self.join_conditions[lookup.index()].as_ref()? {
            let is_required = |term: &Expr| {
                let mut term = term.clone();
                rebind_columns(&mut term, Some(relation), lookup);
                implication::is_equivalent(&term, required)
            };
            others.remove(others.iter().position(is_required)?);
        }
        Some(others)
    }

    /// The rows of the smallest cuboid that has these dimensions.
    pub fn estimate_scan_rows(&self, dimensions: &[DimensionId]) -> u64 {
        let covering =
            self.statistics.cuboids.iter().filter(|(order, _)| dimensions.iter().all(|id| order.contains(id)));
        covering.map(|&(_, rows)| rows).min().unwrap_or(u64::MAX)
    }

    pub fn build_matched_flag(&self, lookup: TableId) -> Expr {
        Expr::Dimension(self.model.matched_flag_id(lookup), Type::Bool)
    }

    pub fn find_dimension(&self, expr: &Expr) -> Option<Expr> {
        let found = self.dimensions.iter().find(|(known, _)| self.is_equivalent(known, expr));
        found.map(|&(_, id)| Expr::Dimension(id, self.model.dimension(id).ty()))
    }

    /// The spellings of a dimension's expression.
    pub fn list_dimension_exprs(&self, dimension: DimensionId) -> impl Iterator<Item = &Expr> {
        self.dimensions.iter().filter(move |(_, id)| *id == dimension).map(|(expr, _)| expr)
    }

    /// Whether the measure's argument and key, where it has them, pass `test` in some spelling.
    pub fn has_measure_inputs(&self, measure: MeasureId, test: impl Fn(&Expr) -> bool) -> bool {
        let passes = |exprs: &[(Expr, MeasureId)]| exprs.iter().any(|(expr, id)| *id == measure && test(expr));
        let definition = self.model.measure(measure);
        (definition.argument.is_none() || passes(&self.measures))
            && (definition.key.is_none() || passes(&self.measure_keys))
    }

    pub fn find_measure(&self, function: Function, argument: &Expr) -> Option<MeasureId> {
        let mut measures =
            self.measures.iter().filter(|(_, id)| self.model.measure(*id).function.state_function() == function);
        let is_alike = |known| function == Function::CountDistinct && have_same_fields(known, argument);
        measures.find(|(known, _)| self.is_equivalent(known, argument) || is_alike(known)).map(|&(_, id)| id)
    }

    pub fn find_keyed_measure(
        &self,
        accepts_function: impl Fn(Function) -> bool,
        argument: &Expr,
        key: &Expr,
    ) -> Option<MeasureId> {
        let is_in =
            |list: &[(Expr, MeasureId)], expr: &Expr, id| list.iter().any(|(known, own)| *own == id && known == expr);
        let mut measures = self.model.measure_ids().filter(|&id| accepts_function(self.model.measure(id).function));
        measures.find(|&id| is_in(&self.measure_keys, key, id) && is_in(&self.measures, argument, id))
    }

    /// The type of an expression that is a dimension or the argument of a measure.
    pub fn find_type(&self, expr: &Expr) -> Option<Type> {
        let measure = self.measures.iter().find(|(known, _)| self.is_equivalent(known, expr));
        measure
            .and_then(|&(_, id)| self.model.measure(id).argument.as_ref()?.ty)
            .or_else(|| self.find_dimension(expr)?.ty())
    }

    /// Whether a function or an operator in it may be a user's, though it has the name of a built-in one.
    pub fn may_be_overloaded(&self, expr: &Expr) -> bool {
        let mut names = Vec::new();
        super::collect_routines(expr.as_node(), &mut names);
        let has_other_types = collect_cube_columns(expr).iter().any(|column| column.ty.is_none());
        let mut routines = names.iter().flat_map(|used| self.catalog.find_routines(&used.name));
        routines.any(|routine| routine.is_user_defined() && (routine.overlaps_built_in || has_other_types))
    }

    pub fn find_column_info(&self, column: &Column) -> Option<&ColumnInfo> {
        self.catalog.find_column(self.model.table(column.relation.cube_table()?).oid, &column.name)
    }

    /// The column of an earlier table that a lookup's key equals wherever the join has found a row.
    pub fn find_joined_column(&self, key_column: &Column) -> Option<Expr> {
        let keys = &self.model.table(key_column.relation.cube_table()?).keys;
        let key = keys.iter().find(|key| key.column == *key_column.name)?;
        let parent = Column {
            relation: RelationId::Cube(key.parent),
            name: key.parent_column.as_str().into(),
            ty: key_column.ty,
        };
        let (own, other) = (self.find_column_info(key_column)?, self.find_column_info(&parent)?);
        (own.type_signature == other.type_signature).then_some(Expr::Column(parent))
    }

    /// Whether any dimension or measure reads this column.
    pub fn references_column(&self, table: TableId, name: &str) -> bool {
        let mut expressions = self.model.expressions();
        expressions.any(|expression| expression.columns.iter().any(|(own, column)| *own == table && column == name))
    }

    /// A condition on dimensions that holds exactly where this column is not NULL.
    pub fn build_not_null_condition(&self, expr: &Expr) -> Option<Expr> {
        let Expr::Column(Column { relation: RelationId::Cube(table), name, .. }) = expr else { return None };
        self.not_null_columns.iter().find(|(own, column)| own == table && column == name)?;
        Some(if *table == TableId::FACT { Expr::Bool(true) } else { self.build_matched_flag(*table) })
    }

    /// The expression with dimensions in place of the cube's columns, or the first column that has none.
    pub fn rewrite_to_dimensions(&self, expr: &Expr) -> Result<Expr, Column> {
        let rewritten = self.substitute_dimensions(expr, &self.grains);
        let is_servable = collect_bucket_checks(&rewritten).is_ok();
        let rewritten = if is_servable { rewritten } else { self.substitute_dimensions(expr, &[]) };
        match collect_cube_columns(&rewritten).first() {
            Some(&column) => Err(column.clone()),
            None => Ok(rewritten),
        }
    }

    fn substitute_dimensions(&self, expr: &Expr, grains: &[(Expr, Arc<Grain>)]) -> Expr {
        let find_grain = |subject: &Expr| grains.iter().find(|(own, _)| own == subject).map(|(_, grain)| grain);
        let to_dimension = |grain: &Grain| Expr::Dimension(grain.dimension, grain.dimension_type);
        let mut rewritten = expr.clone();
        rewritten.replace(&mut |part| {
            self.find_dimension(part).or_else(|| match part {
                Expr::Apply(Op::IsNull, operand) => match self.build_not_null_condition(&operand[0]) {
                    Some(condition) => Some(Op::Not.apply([condition])),
                    None => Some(Op::IsNull.apply([to_dimension(find_grain(&operand[0])?)])),
                },
                Expr::Column(column) if column.ty.is_none() => self.decode_text_dimension(column),
                _ => find_grain(part).map(|grain| {
                    Op::BucketBound { grain: Arc::clone(grain), is_last: false }.apply([to_dimension(grain)])
                }),
            })
        });
        rewritten
    }

    /// The value of an array or JSON column whose text is a dimension.
    fn decode_text_dimension(&self, column: &Column) -> Option<Expr> {
        let type_name = text_encoding::find_type_name(self.find_column_info(column)?.type_signature.0)?;
        let dimension = self.find_dimension(&Expr::Column(column.clone()).cast(Type::Text))?;
        let fragments = vec!["CAST(".to_owned(), format!(" AS pg_catalog.{type_name})")];
        let syntax =
            OpaqueSyntax { fragments, routine: None, role: ExprRole::Inseparable, dependencies: Default::default() };
        Some(Op::Syntax(Box::new(syntax)).apply([dimension]))
    }

    /// Each grain among `dimensions`, paired with each coarser one.
    pub fn list_coarser_grains(&self, dimensions: &[DimensionId]) -> Vec<[Arc<Grain>; 2]> {
        let grains = || self.grains.iter().map(|(_, grain)| grain);
        let pairs = grains().filter(|fine| dimensions.contains(&fine.dimension)).flat_map(|fine| {
            grains().filter(move |coarse| fine.is_finer_than(coarse)).map(move |coarse| [fine, coarse].map(Arc::clone))
        });
        let mut pairs: Vec<_> = pairs.collect();
        pairs.dedup_by_key(|[fine, coarse]| (fine.dimension, coarse.dimension));
        pairs
    }

    /// For a timestamp it proposes the grain that `expr` needs, since the column itself would store a row for each fact row.
    pub fn build_dimension_miss(&self, column: &Column, expr: &Expr) -> Miss {
        let subject = Expr::Column(column.clone());
        let mut sql = self.format_expr(&subject);
        expr.as_node().walk(&mut |node| {
            if let Node::Expr(part) = node
                && self.is_json_text(part)
                && collect_cube_columns(part) == [column]
                && self.find_dimension(part).is_none()
            {
                sql = self.format_expr(part);
            }
        });
        if let Some(ty @ (Type::Timestamp | Type::Timestamptz)) = column.ty {
            let (dimension, width) = (DimensionId(u16::MAX), BucketWidth::Months(1));
            let grain = Grain {
                dimension,
                dimension_type: ty,
                subject_type: ty,
                subject_sql: sql.clone(),
                fact_column: None,
                width,
            };
            let checks = collect_bucket_checks(&self.substitute_dimensions(expr, &[(subject, Arc::new(grain))]));
            let Ok(checks) = checks else { return Miss::ExactTime(sql) };
            let seconds = checks.iter().map(|check| check.sufficient_width.0).reduce(num_integer::gcd);
            sql = format!("{sql} GRAIN '{}'", GrainSeconds(seconds.unwrap_or(3600)));
        }
        Miss::MissingDimension { cube: self.model.name.clone(), column: sql, ranking: None, fix: None }
    }

    /// An expression as the cube's definition would spell it.
    pub fn format_expr(&self, expr: &Expr) -> String {
        Printer(self).format_bare_expr(expr)
    }
}

/// Adds each expression as it is bound in a view, where that differs.
fn add_view_spellings<Id: Copy>(mut exprs: Vec<(Expr, Id)>) -> Vec<(Expr, Id)> {
    for index in 0..exprs.len() {
        let (mut simplified, id) = exprs[index].clone();
        simplify_written_expr(&mut simplified);
        exprs.extend((simplified != exprs[index].0).then_some((simplified, id)));
    }
    exprs
}

/// Whether both are rows of the same values in some order, which are only ever counted.
fn have_same_fields(left: &Expr, right: &Expr) -> bool {
    let within = |some: &[Expr], all: &[Expr]| some.iter().all(|field| all.contains(field));
    let fields = left.as_constructor(OpaqueSyntax::ROW).zip(right.as_constructor(OpaqueSyntax::ROW));
    fields.is_some_and(|(left, right)| within(left, right) && within(right, left))
}

pub fn collect_cube_columns(expr: &Expr) -> Vec<&Column> {
    let mut columns = expr.as_node().collect_free_columns();
    columns.retain(|column| matches!(column.relation, RelationId::Cube(_)));
    columns
}

/// One of the cube's tables, under its alias.
pub fn build_range_entry(model: &Model, id: TableId, catalog: &Catalog) -> RangeEntry {
    let table = model.table(id);
    let columns = catalog.tables.get(&table.oid).into_iter().flat_map(|info| &info.columns).map(|column| {
        let name = column.name.clone();
        (name.clone(), Expr::Column(Column { relation: RelationId::Cube(id), name, ty: column.ty }))
    });
    RangeEntry { name: table.alias.clone(), columns: columns.collect(), ..RangeEntry::default() }
}

impl DeparseContext for BoundCube {
    fn format_constant(&self, constant: &Constant) -> String {
        constant.inspect().to_owned()
    }

    fn format_column(&self, column: &Column) -> String {
        use crate::lexer::quote::identifier_if_needed as name;
        match column.relation {
            RelationId::Cube(table) => format!("{}.{}", name(&self.model.table(table).alias), name(&column.name)),
            RelationId::Query(_) => name(&column.name),
        }
    }

    fn format_scan_node(&self, _: ScanNodeId) -> String {
        "..".to_owned()
    }

    fn output_type(&self, _: ScanNodeId, _: usize) -> Type {
        Type::Numeric
    }
}
