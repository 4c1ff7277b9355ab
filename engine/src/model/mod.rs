//! A cube's definition, with every name resolved against PostgreSQL's catalog.
//!
//! A cube aggregates the fact table LEFT JOINed to each lookup on a unique key, so a fact row counts exactly once
//! regardless of which joins a query uses. An inner join is then a filter on that lookup's hidden *matched* dimension.

pub mod condition;
mod design;
pub mod grain;
mod groups;
pub mod manifest;
mod measure;
pub mod partition;
pub mod text_encoding;

pub use self::design::CuboidDesign;
pub use self::groups::AggregationGroup;
pub use self::measure::{Function, Measure};
use std::collections::BTreeSet;

use crate::value::Type;

macro_rules! index_type {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub u16);

        impl $name {
            pub fn index(self) -> usize {
                usize::from(self.0)
            }
        }
    };
}

index_type!(
    /// A position in [`Model::tables`].
    TableId
);
index_type!(
    /// A position in [`Model::dimensions`].
    DimensionId
);
index_type!(
    /// A position in [`Model::measures`].
    MeasureId
);

impl TableId {
    pub const FACT: TableId = TableId(0);
}

impl MeasureId {
    /// `count(*)`, which every cube has.
    pub const ROWS: MeasureId = MeasureId(0);
}

#[derive(Clone, Debug, PartialEq)]
pub struct Model {
    pub name: String,
    /// The fact table first. A lookup comes after every table that it is joined to.
    pub tables: Vec<Table>,
    /// The declared dimensions, then one matched flag per lookup.
    pub dimensions: Vec<Dimension>,
    pub measures: Vec<Measure>,
    pub partition: Option<Partition>,
    /// A boolean. The cube has only the joined rows of which it is true.
    pub filter: Option<Expression>,
    /// Without the matched flags.
    pub design: CuboidDesign,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub schema: String,
    pub name: String,
    /// What the definition's expressions call it: the table's name when no alias was given.
    pub alias: String,
    pub oid: u32,
    /// Empty for the fact table.
    pub keys: Vec<JoinKey>,
    /// The rest of the join's ON clause, such as a range of validity. It reads this table and earlier ones.
    pub condition: Option<Expression>,
}

/// One equality of a lookup's join: `column` of the lookup equals `parent_column` of an earlier table.
#[derive(Clone, Debug, PartialEq)]
pub struct JoinKey {
    pub column: String,
    pub parent: TableId,
    pub parent_column: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Dimension {
    pub name: String,
    pub origin: DimensionOrigin,
}

#[derive(Clone, Debug, PartialEq)]
pub enum DimensionOrigin {
    Declared(Expression),
    /// True where the fact row found a row in this lookup, and false elsewhere. Every cuboid keeps it.
    Matched(TableId),
}

/// An immutable expression over the cube's tables.
#[derive(Clone, Debug, PartialEq)]
pub struct Expression {
    /// As the definition spells it. It is valid under the definition's `FROM` clause.
    pub sql: String,
    /// The columns it reads.
    pub columns: Vec<(TableId, String)>,
    /// `None` for a type that the engine cannot read, whose values can only be counted.
    pub ty: Option<Type>,
    /// PostgreSQL has a hash function for the type.
    pub is_hashable: bool,
    /// The type as a cast spells it, with its schema and modifier: `pg_catalog.varchar(3)`.
    pub type_sql: String,
    pub collation: Option<Collation>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Collation {
    /// Quoted and with its schema: `pg_catalog."default"`.
    pub sql: String,
    /// Strings are equal only when their bytes are.
    pub is_deterministic: bool,
    /// Strings sort as their UTF-8 bytes do.
    pub is_bytewise: bool,
}

/// The fact column whose ranges are the cube's segments.
#[derive(Clone, Debug, PartialEq)]
pub struct Partition {
    pub column: String,
    pub ty: Type,
}

impl Model {
    pub fn table(&self, id: TableId) -> &Table {
        &self.tables[id.index()]
    }

    pub fn dimension(&self, id: DimensionId) -> &Dimension {
        &self.dimensions[id.index()]
    }

    pub fn measure(&self, id: MeasureId) -> &Measure {
        &self.measures[id.index()]
    }

    pub fn table_ids(&self) -> impl Iterator<Item = TableId> + use<> {
        (0..self.tables.len() as u16).map(TableId)
    }

    pub fn dimension_ids(&self) -> impl Iterator<Item = DimensionId> + use<> {
        (0..self.dimensions.len() as u16).map(DimensionId)
    }

    pub fn measure_ids(&self) -> impl Iterator<Item = MeasureId> + use<> {
        (0..self.measures.len() as u16).map(MeasureId)
    }

    /// Those of the dimensions, then those of the measures, then those of the joins, then the filter.
    pub fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let conditions = self.tables.iter().filter_map(|table| table.condition.as_ref());
        let arguments = self.measures.iter().flat_map(Measure::expressions);
        self.dimensions.iter().filter_map(Dimension::expression).chain(arguments).chain(conditions).chain(&self.filter)
    }

    /// The columns of one table that the cube depends on, sorted.
    pub fn collect_used_columns(&self, table: TableId) -> Vec<&str> {
        let read = self.expressions().flat_map(|expression| &expression.columns).map(|(id, column)| (*id, column));
        let keys = self.table_ids().flat_map(|lookup| self.list_join_columns(lookup));
        let partition = self.partition.iter().map(|partition| (TableId::FACT, &partition.column));
        let all = read.chain(keys).chain(partition);
        let mut columns: Vec<&str> = all.filter(|(id, _)| *id == table).map(|(_, column)| column.as_str()).collect();
        columns.sort_unstable();
        columns.dedup();
        columns
    }

    /// The columns on both sides of the join of `lookup`.
    pub fn list_join_columns(&self, lookup: TableId) -> impl Iterator<Item = (TableId, &String)> {
        let table = self.table(lookup);
        let keys = table.keys.iter().flat_map(move |key| [(lookup, &key.column), (key.parent, &key.parent_column)]);
        keys.chain(table.condition.iter().flat_map(|it| &it.columns).map(|(table, name)| (*table, name)))
    }

    /// The earlier tables that the join of `lookup` reads.
    pub fn list_parents(&self, lookup: TableId) -> impl Iterator<Item = TableId> {
        self.list_join_columns(lookup).map(|(table, _)| table).filter(move |&table| table != lookup)
    }

    pub fn has_join_condition(&self, lookup: TableId) -> bool {
        self.table(lookup).condition.is_some()
    }

    /// Whether it depends on the fact row which of the rows of one key of `lookup` it matches.
    pub fn has_row_dependent_join(&self, lookup: TableId) -> bool {
        self.table(lookup).condition.iter().flat_map(|it| &it.columns).any(|(table, _)| *table != lookup)
    }

    /// Whether it is more than a matched flag.
    pub fn is_declared(&self, dimension: DimensionId) -> bool {
        self.dimension(dimension).expression().is_some()
    }

    pub fn declared_ids(&self) -> impl Iterator<Item = DimensionId> + Clone + use<> {
        (0..(self.dimensions.len() + 1 - self.tables.len()) as u16).map(DimensionId)
    }

    /// The sort order of a cuboid with these declared dimensions.
    pub fn with_matched_flags(&self, declared: &[DimensionId]) -> Vec<DimensionId> {
        declared.iter().copied().chain(self.table_ids().skip(1).map(|lookup| self.matched_flag_id(lookup))).collect()
    }

    /// Whether the filter reads this table, or one that is joined through it.
    pub fn filter_depends_on(&self, table: TableId) -> bool {
        let read = self.filter.iter().flat_map(|filter| &filter.columns).map(|(table, _)| *table);
        self.with_parents(read.collect()).contains(&table)
    }

    /// `tables`, and every table on the way to them from the fact table.
    pub fn with_parents(&self, mut tables: BTreeSet<TableId>) -> BTreeSet<TableId> {
        for id in (0..self.tables.len() as u16).rev().map(TableId) {
            if tables.contains(&id) {
                tables.extend(self.list_parents(id));
            }
        }
        tables
    }

    /// The names of those that are declared.
    pub fn collect_dimension_names(&self, dimensions: &[DimensionId]) -> Vec<String> {
        dimensions.iter().filter(|&&id| self.is_declared(id)).map(|&id| self.dimension(id).name.clone()).collect()
    }

    /// The matched flag of a lookup.
    pub fn matched_flag_id(&self, lookup: TableId) -> DimensionId {
        DimensionId((self.dimensions.len() + lookup.index() - self.tables.len()) as u16)
    }
}

impl Expression {
    /// Whether it is text under a collation that takes different strings for equal.
    pub fn is_nondeterministic(&self) -> bool {
        self.collation.as_ref().is_some_and(|collation| !collation.is_deterministic)
    }

    /// Whether the two differ at most in white space, comments and the spelling of names.
    pub fn has_same_tokens(&self, other: &Expression) -> bool {
        let [own, other] = [self, other]
            .map(|it| crate::lexer::tokenize(&it.sql).map(|token| token.to_identifier().unwrap_or(token.text.into())));
        own.eq(other)
    }

    /// The column, if the expression is nothing more.
    pub fn as_bare_column(&self) -> Option<(TableId, &String)> {
        let [(table, name)] = &self.columns[..] else { return None };
        let tokens: Vec<_> =
            crate::lexer::tokenize(&self.sql).filter(|token| !token.is("(") && !token.is(")")).collect();
        let is_path = tokens.len() % 2 == 1 && tokens.iter().skip(1).step_by(2).all(|token| token.is("."));
        (is_path && tokens.last()?.to_identifier()? == **name).then_some((*table, name))
    }
}

impl Dimension {
    pub fn expression(&self) -> Option<&Expression> {
        match &self.origin {
            DimensionOrigin::Declared(expression) => Some(expression),
            DimensionOrigin::Matched(_) => None,
        }
    }

    pub fn ty(&self) -> Type {
        self.expression().and_then(|expression| expression.ty).unwrap_or(Type::Bool)
    }

    pub fn collation(&self) -> Option<&Collation> {
        self.expression()?.collation.as_ref()
    }
}

/// Empty until a cube is built.
#[derive(Default)]
pub struct CubeStatistics {
    pub fact_row_count: u64,
    /// The dimensions and the row count of each.
    pub cuboids: Vec<(std::sync::Arc<[DimensionId]>, u64)>,
}

/// The metastore's instance in the high half and a random low half, so that it is unique in a warehouse too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CubeId(pub i64);
