//! The columns that random queries use, with constants to compare them to.

use cubegate_engine::value::Type;

use crate::harness::Client;

/// Each lookup's alias, table, join condition and parent, parents first.
pub const LOOKUPS: [(&str, &str, &str, &str); 5] = [
    ("st", "stores", "st.store_id = s.store_id", "s"),
    ("r", "regions", "st.region_id = r.region_id", "st"),
    ("p", "products", "p.code = s.code AND s.maker = p.maker", "s"),
    ("ordered", "calendar", "ordered.date = s.day", "s"),
    ("sent", "calendar", "sent.date = s.shipped", "s"),
];

const DIMENSIONS: &str = "s.small s.medium s.large s.rate s.single s.twice s.paid s.note s.channel s.mood s.token s.day
    s.shipped s.seen s.sold s.store_id s.maker st.city r.region p.label p.price ordered.quarter sent.quarter sent.weekend";

/// Lookup columns that are not dimensions, but whose join key is one.
const DERIVED_COLUMNS: &str = "st.floors st.store_id ordered.weekend";

pub struct QueryColumn {
    pub sql: &'static str,
    pub table: &'static str,
    pub ty: Type,
    pub is_dimension: bool,
    /// Values that the column has, and some that it lacks.
    pub constants: Vec<String>,
}

impl QueryColumn {
    pub fn load_all(client: &mut Client) -> Vec<QueryColumn> {
        let joins = LOOKUPS.map(|(alias, table, on, _)| format!("LEFT JOIN {table} {alias} ON {on}")).join(" ");
        let read = |sql: &'static str| {
            let reply =
                client.run(&format!("SELECT DISTINCT {sql} FROM sales s {joins} WHERE {sql} IS NOT NULL ORDER BY 1"));
            let oid = reply.columns()[0].type_oid;
            let ty = Type::from_oid(oid).unwrap_or(Type::Enum(oid));
            let mut constants = reply.rows().concat();
            constants.extend(get_absent_constants(ty).iter().map(|&constant| constant.into()));
            QueryColumn {
                sql,
                table: sql.split('.').next().unwrap(),
                ty,
                is_dimension: DIMENSIONS.contains(sql),
                constants,
            }
        };
        DIMENSIONS.split_whitespace().chain(DERIVED_COLUMNS.split_whitespace()).map(read).collect()
    }

    /// Expressions over the column, which is written as `@`.
    pub fn expressions(&self) -> &'static [&'static str] {
        match self.ty {
            Type::Int2 | Type::Int4 | Type::Int8 | Type::Numeric => &[
                "@ % 3",
                "@ / 2",
                "sign(@)",
                "CAST(@ AS text)",
                "coalesce(@, 0)",
                "CAST(FLOOR(CAST(@ AS DOUBLE PRECISION) / 4) AS numeric)",
                "@ > 1",
            ],
            Type::Text | Type::Varchar | Type::Bpchar => &[
                "lower(@)",
                "CAST(@ AS TEXT)",
                "coalesce(@, 'none')",
                "length(@)",
                "@ || '''''s'",
                "substring(@ FROM 1 FOR 1)",
                "@ ILIKE '%E%'",
                "@ ~ '^[a-z]'",
                "CASE WHEN @ IN ('web', 'a', 'x') THEN 'few' WHEN @ IS NULL THEN NULL ELSE 'rest' END",
            ],
            Type::Date | Type::Timestamp | Type::Timestamptz => &[
                "date_trunc('month', @)",
                "DATE_TRUNC('WEEK', CAST(@ AS TIMESTAMP))",
                "extract(dow FROM @)",
                "CAST(TRUNC(EXTRACT(YEAR FROM @)) AS INTEGER)",
                "@::date",
                "@::text",
                "to_char(@, 'YYYY-MM')",
                "@ + interval '1 month'",
                "@ AT TIME ZONE 'Asia/Tokyo'",
                "@ >= TO_DATE('2023-06-01', 'YYYY-MM-DD')",
                "@ < now() - interval '7 days'",
            ],
            Type::Bool => &["NOT @", "@::int", "@ IS NOT TRUE"],
            _ => &["@::text", "@ IS NULL"],
        }
    }
}

fn get_absent_constants(ty: Type) -> &'static [&'static str] {
    match ty {
        Type::Int2 | Type::Int4 | Type::Int8 => &["6", "-2"],
        Type::Numeric | Type::Float4 | Type::Float8 => &["2.500", "0.015", "-0"],
        Type::Text | Type::Varchar | Type::Bpchar => &["absent", "O", "x", "unused"],
        Type::Date | Type::Timestamp | Type::Timestamptz => {
            &["2023-04-21", "2023-11-05 01:30", "infinity", "May 3, 2023"]
        }
        Type::Enum(_) => &["unused"],
        _ => &[],
    }
}
