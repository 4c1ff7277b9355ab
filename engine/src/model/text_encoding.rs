//! Dimensions of arrays and JSON, which are stored as their text.
//!
//! For these types the text reads back as the same value under any settings. Equal values can have different texts, as
//! `{1.0}` and `{1.00}` do, so only the upstream may group by such a column, after casting the text back.

/// Their OIDs and their names in `pg_catalog`.
const TYPES: [(u32, &str); 10] = [
    (114, "json"),
    (3802, "jsonb"),
    (1000, "_bool"),
    (1005, "_int2"),
    (1007, "_int4"),
    (1016, "_int8"),
    (1231, "_numeric"),
    (1009, "_text"),
    (1015, "_varchar"),
    (2951, "_uuid"),
];

/// The name of the type, if it is one of them.
pub fn find_type_name(oid: u32) -> Option<&'static str> {
    TYPES.iter().find(|(own, _)| *own == oid).map(|&(_, name)| name)
}

pub fn is_array(oid: u32) -> bool {
    find_type_name(oid).is_some_and(|name| name.starts_with('_'))
}

/// `type_sql` is as [`Expression::type_sql`](super::Expression::type_sql) has it.
pub fn is_supported(type_sql: &str) -> bool {
    let name = type_sql.strip_prefix("pg_catalog.").and_then(|name| name.split('(').next());
    TYPES.iter().any(|(_, own)| name.is_some_and(|name| name.trim_matches('"') == *own))
}

/// The expression that is stored for such a column.
pub fn format_stored_sql(column_sql: &str) -> String {
    format!("CAST({column_sql} AS pg_catalog.text)")
}
