//! A cube's resolved definition.

use std::sync::Arc;

use cubegate_engine::model::{
    Collation, Dimension, DimensionOrigin, Expression, Function, JoinKey, Measure, Model, Partition, Table, TableId,
};
use cubegate_engine::value::Type;

use crate::CubeId;
use crate::Error;
use crate::connection::Connection;
use crate::design;
use crate::rows::{self, impl_from_row, values};

/// Besides `top_n`, which has a capacity, and those that are installed.
const FUNCTIONS: [Function; 6] =
    [Function::Count, Function::Sum, Function::Min, Function::Max, Function::CountDistinct, Function::Variance];

fn get_function_name(function: Function) -> &'static str {
    if function == Function::CountDistinct { "count distinct" } else { function.name() }
}

/// A model, and what it takes to read its expressions as its author did.
#[derive(Clone, Debug, PartialEq)]
pub struct ResolvedModel {
    pub model: Arc<Model>,
    /// Empty when the expressions need nothing outside `pg_catalog`.
    pub search_path: Vec<String>,
    /// In the order of their signatures' bytes.
    pub routines: Vec<Routine>,
}

/// A user-defined function that the definition calls.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Routine {
    pub signature: String,
    pub name: String,
}
impl_from_row!(Routine { signature, name });

struct ExpressionRow {
    sql: String,
    type_oid: Option<i64>,
    is_hashable: bool,
    type_sql: String,
    collation_sql: Option<String>,
    is_deterministic: Option<bool>,
    is_bytewise: Option<bool>,
}
impl_from_row!(ExpressionRow { sql, type_oid, is_hashable, type_sql, collation_sql, is_deterministic, is_bytewise });

struct TableRow {
    schema_name: String,
    table_name: String,
    alias: String,
    table_oid: i64,
    condition_expression: Option<i16>,
}
impl_from_row!(TableRow { schema_name, table_name, alias, table_oid, condition_expression });

struct MeasureRow {
    function: String,
    expression: Option<i16>,
    key_expression: Option<i16>,
    field_expressions: Vec<i16>,
    capacity: Option<i32>,
}
impl_from_row!(MeasureRow { function, expression, key_expression, field_expressions, capacity });

pub(crate) async fn insert_model(
    connection: &mut Connection,
    cube: CubeId,
    resolved: &ResolvedModel,
) -> Result<(), Error> {
    let model = &*resolved.model;
    let partition = model.partition.as_ref();
    connection
        .execute(
            "INSERT INTO model VALUES ($1, $2, $3, $4, $5)",
            &[
                &cube.0,
                &partition.map(|partition| &partition.column),
                &partition.map(|partition| i64::from(partition.ty.oid())),
                &resolved.search_path,
                &model.filter.is_some(),
            ],
        )
        .await?;
    let expressions: Vec<&Expression> = model.expressions().collect();
    let position_of = |expression: Option<&Expression>| {
        expressions.iter().position(|&other| Some(other) == expression).map(|position| position as i16)
    };
    insert_tables(connection, cube, &model.tables, &position_of).await?;
    insert_expressions(connection, cube, &expressions).await?;
    rows::insert(connection, "dimension", &model.dimensions, |position, dimension| {
        let lookup = if let DimensionOrigin::Matched(lookup) = dimension.origin { Some(lookup.0 as i16) } else { None };
        values![cube.0, position as i16, &dimension.name, position_of(dimension.expression()), lookup]
    })
    .await?;
    rows::insert(connection, "measure", &model.measures, |position, measure| {
        let fields: Vec<_> = measure.fields.iter().filter_map(|field| position_of(Some(field))).collect();
        let capacity = if let Function::TopN { capacity } = measure.function { Some(capacity as i32) } else { None };
        values![
            cube.0,
            position as i16,
            get_function_name(measure.function),
            position_of(measure.argument.as_ref()),
            position_of(measure.key.as_ref()),
            fields,
            capacity
        ]
    })
    .await?;
    design::insert_design(connection, cube, &model.design).await?;
    rows::insert(connection, "routine", &resolved.routines, |_, routine| {
        values![cube.0, &routine.signature, &routine.name]
    })
    .await
}

async fn insert_tables(
    connection: &mut Connection,
    cube: CubeId,
    tables: &[Table],
    position_of: &(impl Fn(Option<&Expression>) -> Option<i16> + Sync),
) -> Result<(), Error> {
    rows::insert(connection, "model_table", tables, |position, table| {
        values![
            cube.0,
            position as i16,
            &table.schema,
            &table.name,
            &table.alias,
            i64::from(table.oid),
            position_of(table.condition.as_ref())
        ]
    })
    .await?;
    for (table, lookup) in tables.iter().zip(0i16..) {
        rows::insert(connection, "join_key", &table.keys, |position, key| {
            values![cube.0, lookup, position as i16, &key.column, key.parent.0 as i16, &key.parent_column]
        })
        .await?;
    }
    Ok(())
}

async fn insert_expressions(connection: &mut Connection, cube: CubeId, all: &[&Expression]) -> Result<(), Error> {
    rows::insert(connection, "expression", all, |position, expression| {
        let collation = expression.collation.as_ref();
        values![
            cube.0,
            position as i16,
            &expression.sql,
            expression.ty.map(|ty| i64::from(ty.oid())),
            expression.is_hashable,
            &expression.type_sql,
            collation.map(|collation| &collation.sql),
            collation.map(|collation| collation.is_deterministic),
            collation.map(|collation| collation.is_bytewise)
        ]
    })
    .await?;
    for (expression, owner) in all.iter().zip(0i16..) {
        rows::insert(connection, "expression_column", &expression.columns, |position, (table, column)| {
            values![cube.0, owner, position as i16, table.0 as i16, column]
        })
        .await?;
    }
    Ok(())
}

pub(crate) async fn load_model(
    connection: &mut Connection,
    cube: CubeId,
    name: String,
) -> Result<ResolvedModel, Error> {
    let sql = "SELECT partition_column, partition_type, search_path, has_filter FROM model WHERE cube_id = $1";
    let (column, ty, search_path, has_filter): (Option<String>, Option<i64>, _, bool) =
        connection.query(sql, &[&cube.0]).await?.pop().ok_or(Error::UnknownValue("model"))?;
    let expressions = load_expressions(connection, cube).await?;
    let model = Model {
        name,
        tables: load_tables(connection, cube, &expressions).await?,
        dimensions: load_dimensions(connection, cube, &expressions).await?,
        measures: load_measures(connection, cube, &expressions).await?,
        partition: column.zip(ty).map(|(column, oid)| Partition { column, ty: decode_type(oid) }),
        filter: expressions.last().filter(|_| has_filter).cloned(),
        design: design::load_design(connection, cube).await?,
    };
    let mut routines: Vec<Routine> = connection.query("SELECT * FROM routine WHERE cube_id = $1", &[&cube.0]).await?;
    routines.sort();
    Ok(ResolvedModel { model: Arc::new(model), search_path, routines })
}

fn decode_type(oid: i64) -> Type {
    Type::from_oid(oid as u32).unwrap_or(Type::Enum(oid as u32))
}

async fn load_tables(
    connection: &mut Connection,
    cube: CubeId,
    expressions: &[Expression],
) -> Result<Vec<Table>, Error> {
    let rows: Vec<TableRow> =
        connection.query("SELECT * FROM model_table WHERE cube_id = $1 ORDER BY position", &[&cube.0]).await?;
    let tables = rows.into_iter().map(|row| {
        let condition = row.condition_expression.map(|position| get_expression(expressions, position)).transpose()?;
        let TableRow { schema_name: schema, table_name: name, alias, table_oid, .. } = row;
        Ok(Table { schema, name, alias, oid: table_oid as u32, keys: Vec::new(), condition })
    });
    let mut tables: Vec<Table> = tables.collect::<Result<_, Error>>()?;
    let sql = "SELECT lookup, column_name, parent, parent_column FROM join_key WHERE cube_id = $1 ORDER BY position";
    for (lookup, column, parent, parent_column) in connection.query::<(i16, _, i16, _)>(sql, &[&cube.0]).await? {
        let table = tables.get_mut(lookup as usize).ok_or(Error::UnknownValue("table"))?;
        table.keys.push(JoinKey { column, parent: TableId(parent as u16), parent_column });
    }
    Ok(tables)
}

async fn load_expressions(connection: &mut Connection, cube: CubeId) -> Result<Vec<Expression>, Error> {
    let rows: Vec<ExpressionRow> =
        connection.query("SELECT * FROM expression WHERE cube_id = $1 ORDER BY position", &[&cube.0]).await?;
    let mut expressions: Vec<Expression> = rows
        .into_iter()
        .map(|row| Expression {
            sql: row.sql,
            columns: Vec::new(),
            ty: row.type_oid.map(decode_type),
            is_hashable: row.is_hashable,
            type_sql: row.type_sql,
            collation: row.collation_sql.map(|sql| Collation {
                sql,
                is_deterministic: row.is_deterministic == Some(true),
                is_bytewise: row.is_bytewise == Some(true),
            }),
        })
        .collect();
    let sql = "SELECT expression, model_table, column_name FROM expression_column WHERE cube_id = $1 ORDER BY position";
    for (owner, table, column) in connection.query::<(i16, i16, _)>(sql, &[&cube.0]).await? {
        let expression = expressions.get_mut(owner as usize).ok_or(Error::UnknownValue("expression"))?;
        expression.columns.push((TableId(table as u16), column));
    }
    Ok(expressions)
}

fn get_expression(expressions: &[Expression], position: i16) -> Result<Expression, Error> {
    expressions.get(position as usize).cloned().ok_or(Error::UnknownValue("expression"))
}

async fn load_dimensions(
    connection: &mut Connection,
    cube: CubeId,
    expressions: &[Expression],
) -> Result<Vec<Dimension>, Error> {
    let sql = "SELECT name, expression, coalesce(matched_lookup, 0::smallint) FROM dimension WHERE cube_id = $1
               ORDER BY position";
    let rows: Vec<(String, Option<i16>, i16)> = connection.query(sql, &[&cube.0]).await?;
    let dimensions = rows.into_iter().map(|(name, expression, lookup)| {
        let origin = match expression {
            Some(position) => DimensionOrigin::Declared(get_expression(expressions, position)?),
            None => DimensionOrigin::Matched(TableId(lookup as u16)),
        };
        Ok(Dimension { name, origin })
    });
    dimensions.collect()
}

async fn load_measures(
    connection: &mut Connection,
    cube: CubeId,
    expressions: &[Expression],
) -> Result<Vec<Measure>, Error> {
    let rows: Vec<MeasureRow> =
        connection.query("SELECT * FROM measure WHERE cube_id = $1 ORDER BY position", &[&cube.0]).await?;
    let at = |position| get_expression(expressions, position);
    let measures = rows.into_iter().map(|row| {
        let ranking = row.capacity.map(|capacity| Function::TopN { capacity: capacity as u32 });
        let mut functions = FUNCTIONS.into_iter().chain(Function::INSTALLED).chain(ranking);
        Ok(Measure {
            function: functions
                .find(|&known| get_function_name(known) == row.function)
                .ok_or(Error::UnknownValue("measure"))?,
            argument: row.expression.map(at).transpose()?,
            key: row.key_expression.map(at).transpose()?,
            fields: row.field_expressions.into_iter().map(at).collect::<Result<_, _>>()?,
        })
    });
    measures.collect()
}
