//! A cube's definition as it was written, before any name in it is resolved.

mod print;

use std::convert::Infallible;

use cubegate_engine::lexer::quote;
use cubegate_engine::model::{CuboidDesign, Dimension, DimensionId, Function, JoinKey, Measure, Model, Table};

use super::names::{is_same_expression, normalize_tokens};
use crate::error::{PgError, SqlState};

pub const MAX_TABLES: usize = 64;
const MAX_DIMENSIONS: usize = 256;
const MAX_MEASURES: usize = 512;
/// No `max_cuboids` can be higher.
pub const MAX_CUBOIDS: u16 = 10_000;
const MAX_GROUPS: usize = 256;
const MAX_JOIN_KEYS: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct ParsedDefinition {
    pub name: String,
    /// The fact table, then the lookups.
    pub tables: Vec<TableName>,
    pub dimensions: Vec<DimensionText>,
    pub measures: Vec<MeasureText>,
    pub partition: Option<ColumnName>,
    pub filter: Option<String>,
    /// With each dimension by its name or its expression.
    pub design: CuboidDesign<String>,
    pub settings: Vec<OptionSetting>,
}

#[derive(Clone, Debug)]
pub struct TableName {
    /// It must be the current database.
    pub database: Option<String>,
    pub schema: Option<String>,
    pub name: String,
    pub alias: String,
    pub join: Join,
    /// The terms of the ON clause that are not in `join`.
    pub condition: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Join {
    On(Vec<[ColumnName; 2]>),
    Using(Vec<String>),
}

#[derive(Clone, Debug)]
pub struct ColumnName {
    pub table: Option<String>,
    pub name: String,
}

#[derive(Clone, Debug)]
pub struct DimensionText {
    pub sql: String,
    pub name: Option<String>,
}

#[derive(Clone, Debug)]
pub struct MeasureText {
    pub function: Function,
    pub argument: String,
    pub key: Option<String>,
    /// The parts of an argument that is a row.
    pub fields: Vec<String>,
}

/// An option's name, and its value as it was written.
#[derive(Clone, Debug)]
pub struct OptionSetting(pub String, pub String);

impl ParsedDefinition {
    /// The definition that resolves to `model` while the catalog stays as it is.
    pub fn from_model(model: &Model, settings: Vec<OptionSetting>) -> ParsedDefinition {
        let measures = model.measures.iter().filter_map(MeasureText::from_measure);
        let reference =
            |&id: &DimensionId| DimensionText::from_dimension(model.dimension(id)).map(DimensionText::into_reference);
        let Ok(design) = model.design.try_map(|ids| Ok::<_, Infallible>(ids.iter().filter_map(reference).collect()));
        ParsedDefinition {
            name: model.name.clone(),
            tables: ParsedDefinition::to_table_names(&model.tables),
            dimensions: model.dimensions.iter().filter_map(DimensionText::from_dimension).collect(),
            measures: measures.collect(),
            partition: model
                .partition
                .as_ref()
                .map(|partition| ColumnName::from_table(&model.tables[0], &partition.column)),
            filter: model.filter.as_ref().map(|filter| filter.sql.clone()),
            design,
            settings,
        }
    }

    pub fn to_table_names(tables: &[Table]) -> Vec<TableName> {
        let name = |table: &Table| {
            let sides = |key: &JoinKey| {
                [
                    ColumnName::from_table(table, &key.column),
                    ColumnName::from_table(&tables[key.parent.index()], &key.parent_column),
                ]
            };
            let join = Join::On(table.keys.iter().map(sides).collect());
            TableName {
                condition: table.condition.as_ref().map(|condition| condition.sql.clone()),
                database: None,
                schema: Some(table.schema.clone()),
                name: table.name.clone(),
                alias: table.alias.clone(),
                join,
            }
        };
        tables.iter().map(name).collect()
    }

    /// The measures as they are declared, where `sum` stands for its count too.
    pub fn declared_measures(&self) -> impl Iterator<Item = String> {
        let is_summed = |argument: &String| {
            self.measures.iter().any(|measure| measure.function == Function::Sum && measure.argument == *argument)
        };
        let declared = self
            .measures
            .iter()
            .filter(move |measure| measure.function != Function::Count || !is_summed(&measure.argument));
        std::iter::once("count(*)".to_owned()).chain(declared.map(MeasureText::to_string))
    }

    /// With the columns of its detail indexes among its dimensions.
    pub fn finalize(mut self) -> Result<ParsedDefinition, PgError> {
        for column in self.design.detail_indexes.concat() {
            let is_same_dimension = |own: &DimensionText| {
                is_same_expression(&own.sql, &column)
                    || own.name.as_ref().is_some_and(|name| normalize_tokens(&column) == [name.as_str()])
            };
            if self.dimensions.len() <= MAX_DIMENSIONS && !self.dimensions.iter().any(is_same_dimension) {
                self.dimensions.push(DimensionText { sql: column, name: None });
            }
        }
        self.check_limits().map(|()| self)
    }

    fn check_limits(&self) -> Result<(), PgError> {
        let keys = self.tables.iter().map(|table| match &table.join {
            Join::On(equalities) => equalities.len(),
            Join::Using(columns) => columns.len(),
        });
        let counts = [
            ("tables", self.tables.len(), MAX_TABLES),
            ("join keys", keys.sum(), MAX_JOIN_KEYS),
            ("dimensions", self.dimensions.len(), MAX_DIMENSIONS),
            ("measures", self.measures.len(), MAX_MEASURES),
            ("cuboids", self.design.cuboids.len() + self.design.detail_indexes.len(), MAX_CUBOIDS.into()),
            ("aggregation groups", self.design.groups.len(), MAX_GROUPS),
        ];
        match counts.into_iter().find(|(_, count, limit)| count > limit) {
            Some((what, count, limit)) => {
                Err(PgError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, format!("a cube can have at most {limit} {what}"))
                    .detail(format!("This one has {count}."))
                    .hint("Split it into several cubes."))
            }
            None => Ok(()),
        }
    }
}

impl MeasureText {
    /// `None` for `count(*)`.
    fn from_measure(measure: &Measure) -> Option<MeasureText> {
        Some(MeasureText {
            function: measure.function,
            argument: measure.argument.as_ref()?.sql.clone(),
            key: measure.key.as_ref().map(|key| key.sql.clone()),
            fields: measure.fields.iter().map(|field| field.sql.clone()).collect(),
        })
    }

    /// In the order of [`Measure::expressions`].
    pub fn expressions(&self) -> impl Iterator<Item = &str> {
        [&self.argument].into_iter().chain(&self.key).chain(&self.fields).map(String::as_str)
    }
}

impl ColumnName {
    pub fn from_table(table: &Table, name: &str) -> ColumnName {
        ColumnName { table: Some(table.alias.clone()), name: name.to_owned() }
    }
}

impl DimensionText {
    fn from_dimension(dimension: &Dimension) -> Option<DimensionText> {
        let sql = dimension.expression()?.sql.clone();
        Some(DimensionText { name: (dimension.name != sql).then(|| dimension.name.clone()), sql })
    }

    /// How a `CUBOID` clause names it.
    fn into_reference(self) -> String {
        self.name.map_or(self.sql, |name| quote::identifier_if_needed(&name))
    }
}
