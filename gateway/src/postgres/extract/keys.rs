//! Join keys: when the gateway can compare them for equality, and whether a lookup's keys are unique.
//!
//! A fact row that matched two lookup rows would be counted twice, even in queries that do not join that lookup.

use cubegate_engine::model::{JoinKey, Model, Table, TableId};
use cubegate_engine::value::Type;
use tokio_postgres::Client;
use tokio_postgres::types::Type as WireType;

use super::copy::{self, CopyRow};
use super::select;
use crate::error::{PgError, SqlState};

const DEFAULT_COLLATION: u32 = 100;

/// How one side of an equality is brought to bytes that are equal exactly when PostgreSQL's `=` is true.
#[derive(Clone, Copy, PartialEq)]
pub enum KeyEncoding {
    Integer,
    Bytes,
    /// Without trailing spaces.
    Unpadded,
}

/// The index and the encoding of each part of a key, in the rows of a query.
pub struct KeyColumns(pub Vec<(usize, KeyEncoding)>);

struct KeyColumn {
    type_oid: u32,
    collation: u32,
    is_deterministic: bool,
}

/// The two sides of one equality.
pub struct KeyColumnPair {
    lookup: KeyColumn,
    parent: KeyColumn,
}

impl KeyColumns {
    /// The key, if it is one integer and not NULL.
    #[inline]
    pub fn decode_integer(&self, row: CopyRow) -> Option<i64> {
        let [(column, KeyEncoding::Integer)] = self.0[..] else { return None };
        copy::decode_integer(row[column]?)
    }

    /// `None` if a part is NULL, for then the key equals nothing.
    #[inline]
    pub fn encode_bytes<'b>(&self, row: CopyRow, buffer: &'b mut Vec<u8>) -> Option<&'b [u8]> {
        buffer.clear();
        for &(column, encoding) in &self.0 {
            let cell = row[column]?;
            match encoding {
                KeyEncoding::Integer => buffer.extend_from_slice(&copy::decode_integer(cell)?.to_be_bytes()),
                KeyEncoding::Bytes => buffer.extend_from_slice(cell),
                KeyEncoding::Unpadded => {
                    buffer.extend_from_slice(
                        &cell[..cell.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)],
                    );
                }
            }
            // Only text varies in length, and it holds no zero byte.
            if self.0.len() > 1 {
                buffer.push(0);
            }
        }
        Some(buffer)
    }
}

impl KeyColumnPair {
    pub async fn read_all(client: &Client, model: &Model, lookup: &Table) -> Result<Vec<KeyColumnPair>, PgError> {
        let mut pairs = Vec::new();
        for JoinKey { column, parent, parent_column } in &lookup.keys {
            let sides =
                (describe_column(client, lookup, column), describe_column(client, model.table(*parent), parent_column));
            let (lookup, parent) = tokio::try_join!(sides.0, sides.1)?;
            pairs.push(KeyColumnPair { lookup, parent });
        }
        Ok(pairs)
    }

    /// The forms of the lookup's side and of its parent's. `None` if only the warehouse can compare them.
    pub fn choose_encodings(&self) -> Option<(KeyEncoding, KeyEncoding)> {
        let (lookup, parent) = (Type::from_oid(self.lookup.type_oid)?, Type::from_oid(self.parent.type_oid)?);
        let collations = [self.lookup.collation, self.parent.collation];
        let is_bytewise = self.lookup.is_deterministic
            && self.parent.is_deterministic
            && (collations[0] == collations[1] || collations.contains(&DEFAULT_COLLATION));
        // Against `text` a `char(n)` loses its padding. Against `varchar` it is the other that becomes a `char(n)`.
        let encoding = |own, other| match (own, other) {
            (Type::Bpchar, _) | (Type::Varchar, Type::Bpchar) => KeyEncoding::Unpadded,
            _ => KeyEncoding::Bytes,
        };
        match lookup {
            _ if lookup.is_integer() && parent.is_integer() => Some((KeyEncoding::Integer, KeyEncoding::Integer)),
            _ if lookup.is_string() && parent.is_string() => {
                is_bytewise.then(|| (encoding(lookup, parent), encoding(parent, lookup)))
            }
            Type::Bool | Type::Uuid | Type::Date | Type::Time | Type::Timestamp | Type::Timestamptz => {
                (lookup == parent).then_some((KeyEncoding::Bytes, KeyEncoding::Bytes))
            }
            _ => None,
        }
    }

    /// Whether keys that differ by the lookup column's own `=` also differ by the join's.
    fn preserves_uniqueness(&self) -> bool {
        let has_same_type =
            (self.lookup.type_oid, self.lookup.collation) == (self.parent.type_oid, self.parent.collation);
        has_same_type
            || self.choose_encodings().is_some_and(|(encoding, _)| {
                encoding != KeyEncoding::Unpadded || self.lookup.type_oid == Type::Bpchar.oid()
            })
    }
}

async fn describe_column(client: &Client, table: &Table, column: &str) -> Result<KeyColumn, PgError> {
    let sql = "SELECT CASE WHEN t.typtype OPERATOR(pg_catalog.=) 'd' THEN t.typbasetype ELSE t.oid END,
                      a.attcollation, c.collisdeterministic IS NOT FALSE
               FROM pg_catalog.pg_attribute a
               JOIN pg_catalog.pg_type t ON t.oid OPERATOR(pg_catalog.=) a.atttypid
               LEFT JOIN pg_catalog.pg_collation c ON c.oid OPERATOR(pg_catalog.=) a.attcollation
               WHERE a.attrelid OPERATOR(pg_catalog.=) $1 AND a.attname OPERATOR(pg_catalog.=) $2";
    let rows = client.query_typed(sql, &[(&table.oid, WireType::OID), (&column, WireType::NAME)]).await?;
    let row = rows.first().ok_or_else(|| {
        PgError::new(SqlState::UNDEFINED_COLUMN, format!("column \"{column}\" of \"{}\" does not exist", table.name))
    })?;
    Ok(KeyColumn { type_oid: row.get(0), collation: row.get(1), is_deterministic: row.get(2) })
}

/// Fails unless each fact row matches at most one row of each lookup. With a unique index it reads only the catalog.
/// `are_joined_rows_checked` says that each changed fact row has passed [`select::format_single_match_check`].
pub async fn verify_keys(client: &Client, model: &Model, are_joined_rows_checked: bool) -> Result<(), PgError> {
    for id in model.table_ids().skip(1) {
        let lookup = model.table(id);
        let is_unique = has_unique_index(client, lookup).await?;
        if !is_unique && model.has_row_dependent_join(id) {
            if !are_joined_rows_checked && multiplies_rows(client, model, id).await? {
                return Err(not_unique_error(
                    lookup,
                    "A fact row passes the join's condition with two rows of one key.",
                )
                .hint(
                    "A fact row must match at most one row of a lookup. Keep the ranges of a key from overlapping.",
                ));
            }
        } else if !is_unique && let Some(key) = find_duplicate_key(client, lookup).await? {
            return Err(not_unique_error(lookup, format!("More than one row has the key ({key}).")));
        }
        let preserves_uniqueness =
            KeyColumnPair::read_all(client, model, lookup).await?.iter().all(KeyColumnPair::preserves_uniqueness);
        if !preserves_uniqueness && multiplies_rows(client, model, id).await? {
            return Err(not_unique_error(
                lookup,
                "Keys that differ become equal in the type or collation of the join.",
            ));
        }
    }
    Ok(())
}

pub fn not_unique_error(lookup: &Table, detail: impl Into<String>) -> PgError {
    let key: Vec<_> = lookup.keys.iter().map(|key| key.column.as_str()).collect();
    let message = format!("key ({}) of lookup table \"{}\" is not unique", key.join(", "), lookup.name);
    PgError::new(SqlState::UNIQUE_VIOLATION, message)
        .detail(detail)
        .hint("A fact row must match at most one row of a lookup. Remove the duplicates, or join on more columns.")
}

/// An index does not cover the children of a table that is not partitioned, and one in another collation or with
/// another operator class has another idea of equality.
async fn has_unique_index(client: &Client, lookup: &Table) -> Result<bool, PgError> {
    let sql = "SELECT FROM pg_catalog.pg_index i
               JOIN pg_catalog.pg_class c ON c.oid OPERATOR(pg_catalog.=) i.indrelid
               WHERE c.oid OPERATOR(pg_catalog.=) $1 AND (c.relkind OPERATOR(pg_catalog.=) 'p' OR NOT c.relhassubclass)
                 AND i.indisunique AND i.indisvalid AND i.indimmediate AND i.indpred IS NULL
                 AND NOT EXISTS (
                     SELECT FROM pg_catalog.generate_series(0, i.indnkeyatts OPERATOR(pg_catalog.-) 1) AS k
                     WHERE NOT EXISTS (
                         SELECT FROM pg_catalog.pg_attribute a, pg_catalog.pg_opclass o
                         WHERE a.attrelid OPERATOR(pg_catalog.=) c.oid AND a.attnum OPERATOR(pg_catalog.=) i.indkey[k]
                           AND a.attname OPERATOR(pg_catalog.=) ANY ($2)
                           AND a.attcollation OPERATOR(pg_catalog.=) i.indcollation[k]
                           AND o.oid OPERATOR(pg_catalog.=) i.indclass[k] AND o.opcdefault))";
    let columns: Vec<_> = lookup.keys.iter().map(|key| key.column.as_str()).collect();
    Ok(!client.query_typed(sql, &[(&lookup.oid, WireType::OID), (&columns, WireType::NAME_ARRAY)]).await?.is_empty())
}

async fn find_duplicate_key(client: &Client, lookup: &Table) -> Result<Option<String>, PgError> {
    let key = lookup.keys.iter().map(|key| select::format_column(lookup, &key.column)).collect::<Vec<_>>().join(", ");
    let sql = format!(
        "SELECT pg_catalog.concat_ws(', ', {key}) FROM {} WHERE ROW({key}) IS NOT NULL AND {}
         GROUP BY {key} HAVING pg_catalog.count(*) OPERATOR(pg_catalog.>) 1 LIMIT 1",
        select::format_table(lookup),
        lookup.condition.as_ref().map_or("true".to_owned(), select::format_expression)
    );
    Ok(client.query_typed(&sql, &[]).await?.first().map(|row| row.get(0)))
}

async fn multiplies_rows(client: &Client, model: &Model, lookup: TableId) -> Result<bool, PgError> {
    let joined = select::format_from(model, model.with_parents([lookup].into()));
    let sql = format!(
        "SELECT (SELECT pg_catalog.count(*) FROM {joined}) OPERATOR(pg_catalog.>) (SELECT pg_catalog.count(*) FROM {})",
        select::format_from(model, [])
    );
    Ok(client.query_typed(&sql, &[]).await?.iter().any(|row| row.get(0)))
}
