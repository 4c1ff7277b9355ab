//! A columnar result table, and the SQL that produces the same rows upstream.

use std::sync::Arc;

use crate::column::dictionary::{Code, Dictionary};
use crate::lexer::quote;
use crate::model::Expression;
use crate::sql::tree::format_column_name;
use crate::value::{Type, Value};

const TYPICAL_VALUE_BYTES: usize = 12;

/// A type, with what the upstream needs to be told to treat values of it as it would the originals.
#[derive(Clone)]
pub struct DeclaredType {
    pub ty: Type,
    /// The name of an enum.
    pub type_sql: Option<Arc<str>>,
    pub collation: Option<Arc<str>>,
}

#[derive(Clone)]
pub enum ColumnData {
    /// Code order is the warehouse's sort order.
    Codes(Arc<Dictionary>, Vec<Code>),
    Values(Vec<Value>),
}

#[derive(Clone)]
pub struct ResultColumn {
    pub(super) declared_type: DeclaredType,
    pub(super) data: ColumnData,
    /// The dimension that it shows, if each value may be another spelling of the one that the rows had. It can be shown
    /// and sorted, but nothing may be computed from it.
    pub(super) variant_dimension: Option<String>,
}

pub struct ResultTable {
    pub columns: Vec<Arc<ResultColumn>>,
    /// The positions in the columns of the table's rows, in order.
    pub row_indexes: Vec<u32>,
}

impl DeclaredType {
    pub fn from_type(ty: Type) -> Self {
        DeclaredType { ty, type_sql: None, collation: None }
    }

    pub fn from_expression(expression: &Expression) -> Option<Self> {
        let ty = expression.ty?;
        Some(DeclaredType {
            ty,
            type_sql: matches!(ty, Type::Enum(_)).then(|| expression.type_sql.as_str().into()),
            collation: expression.collation.as_ref().map(|collation| collation.sql.as_str().into()),
        })
    }
}

impl ResultColumn {
    pub fn new(ty: Type, values: Vec<Value>) -> Self {
        ResultColumn {
            declared_type: DeclaredType::from_type(ty),
            data: ColumnData::Values(values),
            variant_dimension: None,
        }
    }

    pub fn ty(&self) -> Type {
        self.declared_type.ty
    }

    pub fn value(&self, row: u32) -> &Value {
        match &self.data {
            ColumnData::Codes(dictionary, codes) => dictionary.value(codes[row as usize]),
            ColumnData::Values(values) => &values[row as usize],
        }
    }

    fn format_array(&self, rows: &[u32]) -> String {
        let mut text = String::from("{");
        for (index, value) in rows.iter().map(|&row| self.value(row)).enumerate() {
            text.push_str(if index > 0 { "," } else { "" });
            match value {
                Value::Null => text.push_str("NULL"),
                Value::Int(number) => text.push_str(itoa::Buffer::new().format(*number)),
                _ => {
                    text.push('"');
                    for c in value.to_portable_text(self.ty()).chars() {
                        text.extend(matches!(c, '"' | '\\').then_some('\\').into_iter().chain([c]));
                    }
                    text.push('"');
                }
            }
        }
        text.push('}');
        let ty = self.declared_type.type_sql.as_deref().unwrap_or(self.ty().sql_name());
        format!("CAST({} AS {ty}[])", quote::literal(&text))
    }
}

impl ResultTable {
    pub fn new(columns: Vec<ResultColumn>, rows: usize) -> Self {
        ResultTable { columns: columns.into_iter().map(Arc::new).collect(), row_indexes: (0..rows as u32).collect() }
    }

    /// About how long the values are as text.
    pub fn estimate_text_bytes(&self) -> usize {
        let size = |value: &Value| TYPICAL_VALUE_BYTES + if let Value::Text(text) = value { text.len() } else { 0 };
        self.columns.iter().flat_map(|column| self.row_indexes.iter().map(|&row| size(column.value(row)))).sum()
    }

    /// A table of only these positions in the columns.
    pub(super) fn take_rows(&self, rows: &[u32]) -> ResultTable {
        let column = |column: &Arc<ResultColumn>| {
            let data = match &column.data {
                ColumnData::Codes(dictionary, codes) => {
                    ColumnData::Codes(dictionary.clone(), rows.iter().map(|&row| codes[row as usize]).collect())
                }
                ColumnData::Values(values) => {
                    ColumnData::Values(rows.iter().map(|&row| values[row as usize].clone()).collect())
                }
            };
            ResultColumn {
                data,
                declared_type: column.declared_type.clone(),
                variant_dimension: column.variant_dimension.clone(),
            }
        };
        ResultTable::new(self.columns.iter().map(column).collect(), rows.len())
    }

    /// A SELECT of these rows, in this order. `names` holds a quoted name for each column.
    pub fn to_sql(&self, names: impl Iterator<Item = String>) -> String {
        self.format_select(names, "")
    }

    /// With columns named by [`format_column_name`] after `numbers`, and `n`, which counts rows from 1.
    pub(super) fn to_numbered_sql(&self, numbers: impl Iterator<Item = usize>) -> String {
        self.format_select(numbers.map(|number| format_column_name(number).to_string()), "u.ordinality AS n")
    }

    fn format_select(&self, names: impl Iterator<Item = String>, counter: &str) -> String {
        let mut items: Vec<_> = (self.columns.iter().zip(names).enumerate())
            .map(|(position, (column, name))| {
                let collation = column.declared_type.collation.as_ref().filter(|_| column.ty().is_string());
                format!(
                    "u.c{position}{} AS {name}",
                    collation.map(|name| format!(" COLLATE {name}")).unwrap_or_default()
                )
            })
            .collect();
        items.extend((!counter.is_empty()).then(|| counter.to_owned()));
        let arrays: Vec<_> =
            self.columns.iter().map(|c| format!("pg_catalog.unnest({})", c.format_array(&self.row_indexes))).collect();
        let inner: Vec<_> = (0..arrays.len()).map(format_column_name).collect();
        let ordinality = if counter.is_empty() { "" } else { " WITH ORDINALITY" };
        format!(
            "SELECT {} FROM ROWS FROM ({}){ordinality} AS u ({})",
            items.join(", "),
            arrays.join(", "),
            inner.join(", ")
        )
    }
}
