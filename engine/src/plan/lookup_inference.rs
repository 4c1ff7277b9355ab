//! Infers a star schema's lookups from a query's joins, for a cube that does not exist yet.

use foldhash::HashMap;

use super::star_join::{extract_equated_columns, flatten_joins};
use super::{CubePlanner, PlanContext};
use crate::lexer::{MAX_NAME_BYTES, Token};
use crate::model::{JoinKey, Table, TableId};
use crate::sql::parse;
use crate::sql::tree::{Column, Expr, From, Query, QueryBody, RelationId, Select};
use crate::sql::walk::Node;

/// For each table's OID, the lists of columns that are unique in it.
pub type UniqueKeys = HashMap<u32, Vec<Vec<String>>>;

impl CubePlanner {
    /// Adds to `tables`, which start with the fact table, each lookup that the query joins to one of them on a unique key.
    pub fn find_lookups(&self, tokens: &[Token], context: &PlanContext, unique: &UniqueKeys, tables: &mut Vec<Table>) {
        let Ok(statement) =
            parse::query(tokens).and_then(|parsed| self.bind_statement(tokens, &parsed, context, &[], &mut 0))
        else {
            return;
        };
        Node::Query(&statement.query).walk(&mut |node| {
            if let Node::Query(Query { body: QueryBody::Select(select), .. }) = node {
                self.find_select_lookups(select, unique, tables);
            }
        });
    }

    fn find_select_lookups(&self, select: &Select, unique: &UniqueKeys, tables: &mut Vec<Table>) {
        let (mut items, mut terms) = (Vec::new(), select.filter.clone());
        select.from.iter().for_each(|from| flatten_joins(from.clone(), &mut items, &mut terms));
        terms.extend(items.iter().flat_map(|item| item.left_join.iter().flatten().cloned()));
        let relations = items.iter().filter_map(|item| match item.from {
            From::Table { id, oid: Some(oid), .. } => Some((id, oid)),
            _ => None,
        });
        let (facts, mut others): (Vec<_>, Vec<_>) = relations.partition(|&(_, oid)| oid == tables[0].oid);
        let mut resolved_tables: Vec<_> = facts.iter().take(1).map(|&(id, _)| (id, TableId::FACT)).collect();
        while let Some((index, keys)) = others.iter().enumerate().find_map(|(index, &(id, oid))| {
            Some((
                index,
                unique.get(&oid)?.iter().find_map(|columns| find_join_keys(id, columns, &terms, &resolved_tables))?,
            ))
        }) {
            let (id, oid) = others.remove(index);
            let known = tables.iter().position(|table| table.oid == oid && table.keys == keys);
            resolved_tables.push((id, TableId(known.unwrap_or(tables.len()) as u16)));
            if known.is_none() {
                let info = &self.catalog.tables[&oid];
                let alias = generate_unique_alias(&info.name, tables);
                tables.push(Table {
                    schema: info.schema.clone(),
                    name: info.name.clone(),
                    alias,
                    oid,
                    keys,
                    condition: None,
                });
            }
        }
    }
}

/// The equalities that tie each of `columns` to a table that has its place.
fn find_join_keys(
    lookup: RelationId,
    columns: &[String],
    terms: &[Expr],
    resolved_tables: &[(RelationId, TableId)],
) -> Option<Vec<JoinKey>> {
    let pairs =
        || terms.iter().filter_map(extract_equated_columns).flat_map(|(left, right)| [(left, right), (right, left)]);
    let key = |column: &String| {
        let is_own = |(own, _): &(&Column, &Column)| own.relation == lookup && *own.name == **column;
        pairs().filter(is_own).find_map(|(_, other)| {
            let &(_, parent) = resolved_tables.iter().find(|(id, _)| *id == other.relation)?;
            Some(JoinKey { column: column.clone(), parent, parent_column: other.name.to_string() })
        })
    };
    columns.iter().map(key).collect()
}

fn generate_unique_alias(name: &str, tables: &[Table]) -> String {
    match tables.iter().any(|table| table.alias == name) {
        true => format!("{}_{}", &name[..name.floor_char_boundary(MAX_NAME_BYTES - 4)], tables.len()),
        false => name.to_owned(),
    }
}
