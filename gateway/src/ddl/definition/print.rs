//! Formats a definition as a `CREATE CUBE` statement.

use std::fmt;

use cubegate_engine::lexer::quote::identifier_if_needed as identifier;
use cubegate_engine::model::grain::GrainSeconds;
use cubegate_engine::model::{AggregationGroup, CuboidDesign};

use super::{ColumnName, DimensionText, Join, MeasureText, OptionSetting, ParsedDefinition, TableName};

fn join_items(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

/// One clause for each list. Only a cuboid may be empty.
fn format_clauses<'a>(keywords: &'a str, lists: &'a [Vec<String>]) -> impl Iterator<Item = String> {
    let given = lists.iter().filter(move |list| keywords == "CUBOID" || !list.is_empty());
    given.map(move |list| format!("{keywords} ({})", list.join(", ")))
}

fn format_group(
    AggregationGroup { dimensions, mandatory, hierarchies, joints, max_dimensions }: &AggregationGroup<String>,
) -> String {
    let mandatory = format_clauses("MANDATORY", std::slice::from_ref(mandatory));
    let rules = mandatory.chain(format_clauses("HIERARCHY", hierarchies)).chain(format_clauses("JOINT", joints));
    let limit = max_dimensions.map(|limit| format!(" MAX DIMENSIONS {limit}")).unwrap_or_default();
    format!("AGGREGATION GROUP ({}){limit}", join_items(dimensions.iter().cloned().chain(rules), ", "))
}

impl fmt::Display for ParsedDefinition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CREATE CUBE {}", identifier(&self.name))?;
        for (position, table) in self.tables.iter().enumerate() {
            match position {
                0 => write!(f, "\nFROM {table}")?,
                _ => write!(f, "\n    LEFT JOIN {table} {}", table.join)?,
            }
            table.condition.iter().try_for_each(|condition| write!(f, " AND {condition}"))?;
        }
        self.filter.iter().try_for_each(|filter| write!(f, "\nWHERE {filter}"))?;
        write!(f, "\nDIMENSIONS ({})", join_items(&self.dimensions, ", "))?;
        write!(f, "\nMEASURES ({})", join_items(self.declared_measures(), ", "))?;
        self.partition.iter().try_for_each(|column| write!(f, "\nPARTITION BY {column}"))?;
        let CuboidDesign { cuboids, groups, detail_indexes, shard } = &self.design;
        let shard = format_clauses("SHARD BY", std::slice::from_ref(shard));
        let named = format_clauses("CUBOID", cuboids).chain(format_clauses("DETAIL INDEX", detail_indexes));
        shard.chain(groups.iter().map(format_group)).chain(named).try_for_each(|clause| write!(f, "\n{clause}"))?;
        if self.settings.is_empty() { Ok(()) } else { write!(f, "\nWITH ({})", join_items(&self.settings, ", ")) }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.schema.iter().try_for_each(|schema| write!(f, "{}.", identifier(schema)))?;
        f.write_str(&identifier(&self.name))?;
        if self.alias == self.name { Ok(()) } else { write!(f, " AS {}", identifier(&self.alias)) }
    }
}

impl fmt::Display for Join {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Join::On(pairs) => write!(f, "ON {}", join_items(pairs.iter().map(|[a, b]| format!("{a} = {b}")), " AND ")),
            Join::Using(names) => {
                write!(f, "USING ({})", join_items(names.iter().map(|name| identifier(name)), ", "))
            }
        }
    }
}

impl fmt::Display for ColumnName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.table.iter().try_for_each(|table| write!(f, "{}.", identifier(table)))?;
        f.write_str(&identifier(&self.name))
    }
}

impl fmt::Display for DimensionText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match GrainSeconds::parse_call(&self.sql) {
            Some((subject_sql, width)) => write!(f, "{subject_sql} GRAIN '{width}'")?,
            None => f.write_str(&self.sql)?,
        }
        self.name.iter().try_for_each(|name| write!(f, " AS {}", identifier(name)))
    }
}

impl fmt::Display for OptionSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let OptionSetting(name, value) = self;
        write!(f, "{name} = '{}'", value.replace('\'', "''"))
    }
}

impl fmt::Display for MeasureText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.function.format_keyed_call(&self.argument, self.key.as_deref()))
    }
}
