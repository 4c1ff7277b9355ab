//! The SQL types that the engine supports, and their properties in PostgreSQL's catalog.

/// A type whose values the engine can read, compare and print. A domain counts as its base type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Bool,
    Int2,
    Int4,
    Int8,
    Numeric,
    Float4,
    Float8,
    Text,
    Varchar,
    Bpchar,
    /// An enum, by its type's OID.
    Enum(u32),
    Uuid,
    Date,
    Time,
    Timestamp,
    Timestamptz,
    Interval,
}

impl Type {
    /// Every type but the enums.
    pub const BUILT_IN: [Type; 16] = [
        Type::Bool,
        Type::Int2,
        Type::Int4,
        Type::Int8,
        Type::Numeric,
        Type::Float4,
        Type::Float8,
        Type::Text,
        Type::Varchar,
        Type::Bpchar,
        Type::Uuid,
        Type::Date,
        Type::Time,
        Type::Timestamp,
        Type::Timestamptz,
        Type::Interval,
    ];

    /// The built-in type with this OID.
    pub fn from_oid(oid: u32) -> Option<Type> {
        Type::BUILT_IN.into_iter().find(|ty| ty.oid() == oid)
    }

    pub fn oid(self) -> u32 {
        self.catalog_row().0
    }

    /// `pg_type.typlen`: the size in bytes, or -1 when it varies.
    pub fn size(self) -> i16 {
        self.catalog_row().1
    }

    /// The qualified name. An enum's name is not known here, so it gives the type of its labels, `text`.
    pub fn sql_name(self) -> &'static str {
        self.catalog_row().2
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Type::Int2 | Type::Int4 | Type::Int8)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Type::Float4 | Type::Float8)
    }

    pub fn is_number(self) -> bool {
        self.is_integer() || self.is_float() || self == Type::Numeric
    }

    pub fn is_string(self) -> bool {
        matches!(self, Type::Text | Type::Varchar | Type::Bpchar)
    }

    fn catalog_row(self) -> (u32, i16, &'static str) {
        match self {
            Type::Bool => (16, 1, "pg_catalog.bool"),
            Type::Int2 => (21, 2, "pg_catalog.int2"),
            Type::Int4 => (23, 4, "pg_catalog.int4"),
            Type::Int8 => (20, 8, "pg_catalog.int8"),
            Type::Numeric => (1700, -1, "pg_catalog.numeric"),
            Type::Float4 => (700, 4, "pg_catalog.float4"),
            Type::Float8 => (701, 8, "pg_catalog.float8"),
            Type::Text => (25, -1, "pg_catalog.text"),
            Type::Varchar => (1043, -1, "pg_catalog.varchar"),
            Type::Bpchar => (1042, -1, "pg_catalog.bpchar"),
            Type::Enum(oid) => (oid, 4, "pg_catalog.text"),
            Type::Uuid => (2950, 16, "pg_catalog.uuid"),
            Type::Date => (1082, 4, "pg_catalog.date"),
            Type::Time => (1083, 8, "pg_catalog.time"),
            Type::Timestamp => (1114, 8, "pg_catalog.timestamp"),
            Type::Timestamptz => (1184, 8, "pg_catalog.timestamptz"),
            Type::Interval => (1186, 16, "pg_catalog.interval"),
        }
    }
}
