//! Writes random aggregate queries over `schema.sql`.

use cubegate_engine::value::{FormatSettings, Type, Value};
use fastrand::Rng;

use super::columns::{LOOKUPS, QueryColumn};
use crate::harness::Parameter;

/// Aggregates that the cube stores or that follow from one that it stores.
const STORED_AGGREGATES: [&str; 30] = [
    "count(*)",
    "COUNT(1)",
    "count(s.quantity)",
    "sum(s.quantity)",
    "avg(s.quantity)",
    "min(s.quantity)",
    "max(s.quantity)",
    "sum(s.bytes)",
    "avg(s.bytes)",
    "max(s.bytes)",
    "sum(s.amount)",
    "avg(s.amount)",
    "min(s.amount)",
    "max(s.amount)",
    "sum(s.loose)",
    "avg(s.loose)",
    "sum(s.weight)",
    "avg(s.weight)",
    "min(s.weight)",
    "sum(s.returned)",
    "sum(s.quantity * s.amount)",
    "count(DISTINCT s.buyer)",
    "count(DISTINCT (s.buyer, s.loose))",
    "stddev(s.quantity)",
    "var_pop(s.bytes)",
    "stddev_pop(s.loose)",
    "approx_count_distinct(s.bytes)",
    "approx_percentile(s.amount, 0.75)",
    "intersect_count(s.buyer, s.paid, ARRAY[true, false])",
    "sum_last(s.amount, s.sold)",
];

/// What BI tools make of them.
const DERIVED_AGGREGATES: [&str; 20] = [
    "SUM(1)",
    "sum(s.medium)",
    "avg(s.rate)",
    "min(s.day)",
    "max(s.channel)",
    "max(s.mood)",
    "count(s.note)",
    "count(DISTINCT s.maker)",
    "count(DISTINCT date_trunc('month', s.day))",
    "bool_or(s.paid)",
    "AVG(CAST(s.quantity AS DOUBLE PRECISION))",
    "sum(s.quantity::bigint)",
    "sum(s.quantity) / nullif(sum(s.returned), 0)",
    "100.0 * sum(s.amount) / nullif(count(*), 0)",
    "ROUND(CAST(AVG(s.quantity) AS DECIMAL), 1)",
    "coalesce(sum(s.amount), 0) - 1",
    "CASE WHEN count(*) > 40 THEN 'many' ELSE 'few' END",
    "sqrt(count(*))",
    "stddev(s.rate)",
    "variance(s.large) - var_samp(s.quantity::numeric)",
];

/// Columns that nothing reads. Some fail for some rows, and some make their query an aggregate.
const UNUSED_COLUMNS: [&str; 9] = [
    "10 / x.small",
    "10 / x.returned",
    "x.medium * 3000",
    "x.note::int",
    "x.small + 0.5",
    "x.paid IS NULL",
    "generate_series(1, x.code)",
    "(SELECT y.city FROM stores y WHERE y.region_id = x.small)",
    "(SELECT max(y.floors) FROM stores y)",
];
const UNUSED_AGGREGATES: [&str; 5] = [
    "(SELECT max(x.small))",
    "EXISTS (SELECT min(x.medium))",
    "(SELECT count(*) FILTER (WHERE x.paid))",
    "1 / (count(*) - count(*))",
    "1 / min(x.returned)",
];

/// One query in the making. With `is_complex` off it keeps to plain columns, comparisons and stored aggregates.
pub struct QueryGenerator<'a> {
    pub rng: &'a mut Rng,
    pub columns: &'a [QueryColumn],
    pub is_complex: bool,
    /// `Some` if constants may become parameters.
    pub parameters: Option<Vec<Parameter>>,
    /// The tables of the block that is being written.
    pub tables: Vec<&'static str>,
}

impl<'a> QueryGenerator<'a> {
    /// Any `ORDER BY` in it sorts by every column, so it leaves no ties.
    pub fn generate_query(&mut self) -> String {
        let (mut sql, column_count) = self.generate_select();
        if self.is_complex {
            let names = (1..=column_count).map(|number| format!("c{number}")).collect::<Vec<_>>().join(", ");
            sql = match self.rng.u8(..16) {
                0 => return format!("SELECT count(*), count(DISTINCT c1) FROM ({sql}) AS t ({names})"),
                1 => return format!("SELECT *, rank() OVER (ORDER BY c1 DESC) FROM ({sql}) AS t ({names})"),
                2 => format!("WITH t ({names}) AS ({sql}) SELECT * FROM t WHERE c{column_count} IS NOT NULL"),
                3 => format!("({sql}) {} ({sql})", self.choose(&["UNION ALL", "UNION", "INTERSECT"])),
                _ => sql,
            };
        }
        if self.rng.bool() {
            let directions = ["", " DESC", " ASC NULLS FIRST", " DESC NULLS LAST"];
            let mut keys: Vec<_> =
                (1..=column_count).map(|number| format!("{number}{}", self.choose(&directions))).collect();
            self.rng.shuffle(&mut keys);
            let limit = self.choose(&["", "", " LIMIT 5", " LIMIT 3 OFFSET 2", " LIMIT 0", " FETCH FIRST 4 ROWS ONLY"]);
            sql += &format!(" ORDER BY {}{limit}", keys.join(", "));
        }
        sql
    }

    /// A query that reads few or none of the columns of the one inside it.
    pub fn generate_wrapped_query(&mut self) -> String {
        let filter = self.choose(&["", "", " WHERE x.small > 0", " WHERE x.returned > 0", " WHERE x.paid"]);
        let sql = match self.rng.u8(..6) {
            0 | 1 => format!("SELECT x.mood, {} FROM sales x{filter}", self.choose(&UNUSED_COLUMNS)),
            2 => format!("SELECT 1, {} FROM sales x{filter}", self.choose(&UNUSED_AGGREGATES)),
            _ => self.generate_query(),
        };
        let outer = self.choose(&["count(*)", "DISTINCT c1 IS NULL", "count(c1)", "DISTINCT 1"]);
        match self.rng.u8(..4) {
            0 => format!("SELECT {outer} FROM ({sql}) AS w (c1)"),
            1 => format!("WITH w (c1) AS ({sql}) SELECT {outer} FROM w"),
            2 => format!("WITH w (c1) AS MATERIALIZED ({sql}) SELECT {outer} FROM w"),
            _ => format!("WITH w (c1) AS ({sql}) SELECT {outer} FROM w UNION ALL SELECT {outer} FROM w"),
        }
    }

    /// An aggregate block, and how many columns it has.
    fn generate_select(&mut self) -> (String, usize) {
        let (from, mut conditions) = self.generate_from_clause();
        conditions.extend((0..self.rng.u8(..3)).map(|_| self.generate_condition(2)).collect::<Vec<_>>());
        if self.should_add_complex_form(8) {
            conditions.push(self.generate_subquery_filter());
        }
        let filter = if conditions.is_empty() { String::new() } else { format!(" WHERE {}", conditions.join(" AND ")) };
        let keys: Vec<_> = (0..self.rng.u8(..4)).map(|_| self.generate_group_key()).collect();
        if !keys.is_empty() && self.should_add_complex_form(12) {
            return (format!("SELECT DISTINCT {} FROM {from}{filter}", keys.join(", ")), keys.len());
        }
        let aggregates: Vec<_> = (0..self.rng.u8(1..4)).map(|_| self.generate_aggregate()).collect();
        let outputs = [keys.clone(), aggregates].concat();
        let named: Vec<_> = (0..)
            .zip(&outputs)
            .map(|(number, output)| match self.rng.bool() {
                true => format!("{output} AS \"Out {number}\""),
                false => output.clone(),
            })
            .collect();
        let having = match self.rng.u8(..6) {
            0 => format!(
                " HAVING {} {} {}",
                self.choose(&STORED_AGGREGATES),
                self.choose(&[">", "<="]),
                self.rng.u8(..40)
            ),
            1 => " HAVING (COUNT(1) > 0)".into(),
            _ => String::new(),
        };
        (
            format!("SELECT {} FROM {from}{filter}{}{having}", named.join(", "), self.generate_group_by(&keys)),
            outputs.len(),
        )
    }

    /// The FROM clause, and the join conditions that belong in WHERE.
    fn generate_from_clause(&mut self) -> (String, Vec<String>) {
        self.tables = vec!["s"];
        let fact = match self.rng.u8(..10) {
            0 if self.is_complex => format!("(SELECT * FROM sales s WHERE {}) AS s", self.generate_condition(1)),
            1 if self.is_complex => "(SELECT x.* FROM sales x LEFT JOIN stores y ON y.store_id = x.store_id) s".into(),
            _ => self.choose(&["sales s", "public.sales AS s", "\"sales\" /* the fact */ \"s\"", "SALES S"]).into(),
        };
        let (uses_comma_join, mut items, mut conditions) = (self.rng.u8(..4) == 0, vec![fact], Vec::new());
        for (alias, table, on, parent) in LOOKUPS {
            if !self.tables.contains(&parent) || self.rng.u8(..5) > 1 {
                continue;
            }
            self.tables.push(alias);
            let join = self.choose(&["JOIN", "INNER JOIN", "LEFT JOIN", "LEFT OUTER JOIN"]);
            if uses_comma_join {
                items.push(format!("{table} {alias}"));
                conditions.push(on.into());
            } else if alias == "r" && self.rng.bool() {
                items.push(format!("{join} regions r USING (region_id)"));
            } else {
                items.push(format!("{join} {table} {alias} ON {on}"));
            }
        }
        if uses_comma_join {
            self.rng.shuffle(&mut items);
            return (items.join(", "), conditions);
        }
        if self.should_add_complex_form(8) {
            items.push(self.generate_dimension_join());
        }
        (items.join(" "), conditions)
    }

    fn generate_dimension_join(&mut self) -> String {
        let join = self.choose(&["JOIN", "LEFT JOIN"]);
        let key = self.choose(&["channel", "maker", "mood", "medium"]);
        let top = format!("SELECT {key} AS k, sum(amount) AS total FROM sales GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 2");
        match self.rng.bool() {
            true => format!("{join} ({top}) AS top ON s.{key} = top.k"),
            false => format!("{join} targets ON targets.channel = s.channel"),
        }
    }

    fn generate_subquery_filter(&mut self) -> String {
        let filters = [
            "s.channel IN (SELECT channel FROM targets)",
            "s.channel NOT IN (SELECT channel FROM targets WHERE team = 'retail')",
            "EXISTS (SELECT 1 FROM targets t WHERE t.channel = s.channel AND t.team <> 'online')",
            "s.maker IN (SELECT maker FROM sales GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 2)",
            "s.day > (SELECT max(day) - 90 FROM sales)",
        ];
        self.choose(&filters).into()
    }

    fn generate_group_by(&mut self, keys: &[String]) -> String {
        let list = match self.rng.bool() {
            true => keys.join(", "),
            false => (1..=keys.len()).map(|number| number.to_string()).collect::<Vec<_>>().join(", "),
        };
        match self.rng.u8(..20) {
            _ if keys.is_empty() => String::new(),
            0 if self.is_complex => format!(" GROUP BY ROLLUP ({list})"),
            1 if self.is_complex => format!(" GROUP BY CUBE ({list})"),
            2 if self.is_complex => format!(" GROUP BY GROUPING SETS (({list}), ({}), ())", keys[0]),
            _ => format!(" GROUP BY {list}"),
        }
    }

    fn generate_group_key(&mut self) -> String {
        let column = self.choose_column();
        match self.rng.u8(..8) {
            0..3 if self.is_complex => self.generate_expression(column),
            3 if self.is_complex => format!("concat({}, '/', {})", column.sql, self.choose_column().sql),
            _ => column.sql.into(),
        }
    }

    fn generate_expression(&mut self, column: &QueryColumn) -> String {
        format!("({})", self.choose(column.expressions()).replace('@', column.sql))
    }

    fn generate_aggregate(&mut self) -> String {
        match self.rng.u8(..12) {
            0..4 if self.is_complex => self.choose(&DERIVED_AGGREGATES).into(),
            4 if self.is_complex => {
                format!("{} FILTER (WHERE {})", self.choose(&STORED_AGGREGATES), self.generate_condition(1))
            }
            5 if self.is_complex => {
                let forms = [
                    "sum(CASE WHEN @ THEN s.amount END)",
                    "sum(CASE WHEN @ THEN s.quantity ELSE 0 END)",
                    "sum(CASE WHEN @ THEN 1 ELSE 0 END)",
                    "count(DISTINCT CASE WHEN @ THEN s.buyer END)",
                ];
                self.choose(&forms).replace('@', &self.generate_condition(0))
            }
            _ => self.choose(&STORED_AGGREGATES).into(),
        }
    }

    fn generate_condition(&mut self, depth: u8) -> String {
        let column = self.choose_column();
        let (name, not) = (column.sql, self.choose(&["", "", "NOT "]));
        match self.rng.u8(if depth == 0 { 4 } else { 0 }..15) {
            0 => format!("({} AND {})", self.generate_condition(depth - 1), self.generate_condition(depth - 1)),
            1 | 2 => format!("({} OR {})", self.generate_condition(depth - 1), self.generate_condition(depth - 1)),
            3 => format!("NOT ({})", self.generate_condition(depth - 1)),
            4 => format!("{name} IS {not}NULL"),
            5 => {
                format!("{name} {not}BETWEEN {} AND {}", self.generate_constant(column), self.generate_constant(column))
            }
            6 | 7 => {
                let items: Vec<_> = (0..self.rng.u8(1..5)).map(|_| self.generate_constant(column)).collect();
                format!("{name} {not}IN ({})", items.join(", "))
            }
            8 => format!("{} {} {name}", self.generate_constant(column), self.choose(&["=", "<", ">=", "!="])),
            9 if self.is_complex => format!("{name} IS {not}DISTINCT FROM {}", self.generate_constant(column)),
            10 if self.is_complex => format!("{not}{}::text < 'f'", self.generate_expression(column)),
            _ => format!(
                "{name} {} {}",
                self.choose(&["=", "<>", "<>", "<", "<=", ">", ">="]),
                self.generate_constant(column)
            ),
        }
    }

    fn generate_constant(&mut self, column: &QueryColumn) -> String {
        let text = self.rng.choice(&column.constants).unwrap();
        let is_null = self.rng.u8(..30) == 0;
        if let Some(parameters) = self.parameters.as_mut().filter(|_| self.rng.u8(..4) > 0) {
            parameters.push(match Value::parse(column.ty, text, &FormatSettings::default()) {
                _ if is_null => Parameter::NULL,
                Some(value) if self.rng.bool() => {
                    let mut bytes = Vec::new();
                    value.write_binary(column.ty, &mut bytes);
                    Parameter::binary(column.ty.oid(), &bytes)
                }
                _ => Parameter::text(text),
            });
            return format!("${}", parameters.len());
        }
        let quoted = format!("'{}'", text.replace('\'', "''"));
        match (self.rng.u8(..6), column.ty) {
            _ if is_null => "NULL".into(),
            (0..3, ty) if ty.is_number() && text.parse::<f64>().is_ok_and(f64::is_finite) => text.clone(),
            (3, ty) if ty.is_integer() => format!("{text}.5"),
            (0, Type::Date | Type::Timestamp | Type::Timestamptz) => {
                format!("{} {quoted}", self.choose(&["DATE", "TIMESTAMP", "TIMESTAMPTZ"]))
            }
            (0, Type::Bpchar | Type::Varchar) => format!("{quoted}::text"),
            (4, ty) if !matches!(ty, Type::Enum(_)) => format!("{quoted}::{}", ty.sql_name()),
            _ => quoted,
        }
    }

    fn choose_column(&mut self) -> &'a QueryColumn {
        let usable =
            |column: &&QueryColumn| self.tables.contains(&column.table) && (column.is_dimension || self.is_complex);
        let usable: Vec<_> = self.columns.iter().filter(usable).collect();
        self.choose(&usable)
    }

    fn should_add_complex_form(&mut self, one_in: u8) -> bool {
        self.is_complex && self.rng.u8(..one_in) == 0
    }

    fn choose<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }
}
