//! The 13 queries of the Star Schema Benchmark as `QueryTemplate`s with parameters, and a summary table for each.

use fastrand::Rng;

#[derive(Clone, Copy)]
pub struct QueryTemplate {
    pub name: &'static str,
    group_keys: &'static [&'static str],
    measure: &'static str,
    filter: &'static str,
    /// The filter's columns, in the best order for an index: equalities first.
    index_columns: &'static [&'static str],
    order_by: &'static str,
    pub generate_constants: fn(&mut Rng) -> Vec<String>,
}

/// Each lookup's column prefix, table and join.
const LOOKUPS: [(&str, &str, &str); 4] = [
    ("d_", "dates", "lo_orderdate = d_datekey"),
    ("c_", "customer", "lo_custkey = c_custkey"),
    ("s_", "supplier", "lo_suppkey = s_suppkey"),
    ("p_", "part", "lo_partkey = p_partkey"),
];

impl QueryTemplate {
    pub fn raw_sql(&self) -> String {
        self.format_select(self.measure, &format!("{} AND", self.format_joins()))
    }

    pub fn summary_sql(&self) -> String {
        self.format_select("total", &format!("{} WHERE", self.summary_table()))
    }

    pub fn summary_table(&self) -> String {
        format!("summary_{}", self.name)
    }

    /// The query for a year's rows of the summary table.
    pub fn format_summary_query(&self, year: u32) -> String {
        let (columns, measure, joined) = (self.columns().join(", "), self.measure, self.format_joins());
        format!("SELECT {columns}, sum({measure}) AS total FROM {joined} AND d_year = {year} GROUP BY {columns}")
    }

    /// `sql`, which is one of this shape's texts, with new constants.
    pub fn instantiate(&self, sql: &str, rng: &mut Rng) -> String {
        substitute_constants(sql, &(self.generate_constants)(rng))
    }

    fn format_select(&self, measure: &str, source: &str) -> String {
        let QueryTemplate { filter, order_by, .. } = self;
        match self.group_keys.join(", ").as_str() {
            "" => format!("SELECT sum({measure}) AS amount FROM {source} {filter}"),
            keys => {
                format!(
                    "SELECT {keys}, sum({measure}) AS amount FROM {source} {filter} GROUP BY {keys} ORDER BY {order_by}"
                )
            }
        }
    }

    pub fn columns(&self) -> Vec<&str> {
        self.index_columns
            .iter()
            .chain(self.group_keys.iter().filter(|key| !self.index_columns.contains(key)))
            .copied()
            .collect()
    }

    fn format_joins(&self) -> String {
        let used = LOOKUPS.iter().filter(|(prefix, ..)| self.columns().iter().any(|column| column.starts_with(prefix)));
        let (tables, joins): (Vec<_>, Vec<_>) = used.map(|(_, table, join)| (*table, *join)).unzip();
        format!("lineorder, {} WHERE {}", tables.join(", "), joins.join(" AND "))
    }
}

/// Writes the constants in place of `$1`, `$2` and so on.
pub fn substitute_constants(sql: &str, constants: &[String]) -> String {
    constants.iter().enumerate().fold(sql.into(), |sql, (index, constant)| {
        let literal = if constant.parse::<i32>().is_ok() { constant.clone() } else { format!("'{constant}'") };
        sql.replace(&format!("${}", index + 1), &literal)
    })
}

const REVENUE: &str = "lo_revenue";
const DISCOUNTED: &str = "lo_extendedprice * lo_discount";
const PROFIT: &str = "lo_revenue - lo_supplycost";

pub const QUERY_TEMPLATES: [QueryTemplate; 13] = [
    QueryTemplate {
        name: "q1_1",
        group_keys: &[],
        measure: DISCOUNTED,
        filter: "d_year = $1 AND lo_discount BETWEEN $2 AND $3 AND lo_quantity < $4",
        index_columns: &["d_year", "lo_discount", "lo_quantity"],
        order_by: "",
        generate_constants: |rng| {
            [random_year(rng), random_range(rng, 0, 10, 2), random_range(rng, 20, 30, 0)].concat()
        },
    },
    QueryTemplate {
        name: "q1_2",
        group_keys: &[],
        measure: DISCOUNTED,
        filter: "d_yearmonthnum = $1 AND lo_discount BETWEEN $2 AND $3 AND lo_quantity BETWEEN $4 AND $5",
        index_columns: &["d_yearmonthnum", "lo_discount", "lo_quantity"],
        order_by: "",
        generate_constants: |rng| {
            let month = format!("{}{:02}", random_year(rng)[0], rng.u8(1..=12));
            [vec![month], random_range(rng, 0, 10, 2), random_range(rng, 1, 50, 9)].concat()
        },
    },
    QueryTemplate {
        name: "q1_3",
        group_keys: &[],
        measure: DISCOUNTED,
        filter: "d_weeknuminyear = $1 AND d_year = $2 AND lo_discount BETWEEN $3 AND $4 \
                 AND lo_quantity BETWEEN $5 AND $6",
        index_columns: &["d_year", "d_weeknuminyear", "lo_discount", "lo_quantity"],
        order_by: "",
        generate_constants: |rng| {
            [random_range(rng, 1, 52, 0), random_year(rng), random_range(rng, 0, 10, 2), random_range(rng, 1, 50, 9)]
                .concat()
        },
    },
    QueryTemplate {
        name: "q2_1",
        group_keys: &["d_year", "p_brand1"],
        measure: REVENUE,
        filter: "p_category = $1 AND s_region = $2",
        index_columns: &["s_region", "p_category"],
        order_by: "d_year, p_brand1",
        generate_constants: |rng| vec![random_category(rng), random_region_and_nation(rng).0],
    },
    QueryTemplate {
        name: "q2_2",
        group_keys: &["d_year", "p_brand1"],
        measure: REVENUE,
        filter: "p_brand1 BETWEEN $1 AND $2 AND s_region = $3",
        index_columns: &["s_region", "p_brand1"],
        order_by: "d_year, p_brand1",
        generate_constants: |rng| {
            let tens = format!("{}{}", random_category(rng), rng.u8(1..=3));
            vec![format!("{tens}1"), format!("{tens}8"), random_region_and_nation(rng).0]
        },
    },
    QueryTemplate {
        name: "q2_3",
        group_keys: &["d_year", "p_brand1"],
        measure: REVENUE,
        filter: "p_brand1 = $1 AND s_region = $2",
        index_columns: &["s_region", "p_brand1"],
        order_by: "d_year, p_brand1",
        generate_constants: |rng| {
            vec![format!("{}{}", random_category(rng), rng.u8(1..=40)), random_region_and_nation(rng).0]
        },
    },
    QueryTemplate {
        name: "q3_1",
        group_keys: &["c_nation", "s_nation", "d_year"],
        measure: REVENUE,
        filter: "c_region = $1 AND s_region = $2 AND d_year >= $3 AND d_year <= $4",
        index_columns: &["c_region", "s_region", "d_year"],
        order_by: "d_year, amount DESC",
        generate_constants: |rng| {
            [vec![random_region_and_nation(rng).0, random_region_and_nation(rng).0], random_range(rng, 1992, 1998, 5)]
                .concat()
        },
    },
    QueryTemplate {
        name: "q3_2",
        group_keys: &["c_city", "s_city", "d_year"],
        measure: REVENUE,
        filter: "c_nation = $1 AND s_nation = $2 AND d_year >= $3 AND d_year <= $4",
        index_columns: &["c_nation", "s_nation", "d_year"],
        order_by: "d_year, amount DESC",
        generate_constants: |rng| {
            [vec![random_region_and_nation(rng).1, random_region_and_nation(rng).1], random_range(rng, 1992, 1998, 5)]
                .concat()
        },
    },
    QueryTemplate {
        name: "q3_3",
        group_keys: &["c_city", "s_city", "d_year"],
        measure: REVENUE,
        filter: "(c_city = $1 OR c_city = $2) AND (s_city = $3 OR s_city = $4) AND d_year >= $5 AND d_year <= $6",
        index_columns: &["c_city", "s_city", "d_year"],
        order_by: "d_year, amount DESC",
        generate_constants: |rng| [random_cities(rng), random_cities(rng), random_range(rng, 1992, 1998, 5)].concat(),
    },
    QueryTemplate {
        name: "q3_4",
        group_keys: &["c_city", "s_city", "d_year"],
        measure: REVENUE,
        filter: "(c_city = $1 OR c_city = $2) AND (s_city = $3 OR s_city = $4) AND d_yearmonth = $5",
        index_columns: &["d_yearmonth", "c_city", "s_city"],
        order_by: "d_year, amount DESC",
        generate_constants: |rng| {
            let month = &"JanFebMarAprMayJunJulAugSepOctNovDec"[3 * rng.usize(..12)..][..3];
            [random_cities(rng), random_cities(rng), vec![format!("{month}{}", random_year(rng)[0])]].concat()
        },
    },
    QueryTemplate {
        name: "q4_1",
        group_keys: &["d_year", "c_nation"],
        measure: PROFIT,
        filter: "c_region = $1 AND s_region = $2 AND (p_mfgr = $3 OR p_mfgr = $4)",
        index_columns: &["c_region", "s_region", "p_mfgr"],
        order_by: "d_year, c_nation",
        generate_constants: |rng| {
            [vec![random_region_and_nation(rng).0, random_region_and_nation(rng).0], random_manufacturers(rng)].concat()
        },
    },
    QueryTemplate {
        name: "q4_2",
        group_keys: &["d_year", "s_nation", "p_category"],
        measure: PROFIT,
        filter: "c_region = $1 AND s_region = $2 AND (d_year = $3 OR d_year = $4) AND (p_mfgr = $5 OR p_mfgr = $6)",
        index_columns: &["c_region", "s_region", "p_mfgr", "d_year"],
        order_by: "d_year, s_nation, p_category",
        generate_constants: |rng| {
            [
                vec![random_region_and_nation(rng).0, random_region_and_nation(rng).0],
                random_range(rng, 1992, 1998, 1),
                random_manufacturers(rng),
            ]
            .concat()
        },
    },
    QueryTemplate {
        name: "q4_3",
        group_keys: &["d_year", "s_city", "p_brand1"],
        measure: PROFIT,
        filter: "c_region = $1 AND s_nation = $2 AND p_category = $3 AND (d_year = $4 OR d_year = $5)",
        index_columns: &["c_region", "s_nation", "p_category", "d_year"],
        order_by: "d_year, s_city, p_brand1",
        generate_constants: |rng| {
            [
                vec![random_region_and_nation(rng).0, random_region_and_nation(rng).1, random_category(rng)],
                random_range(rng, 1992, 1998, 1),
            ]
            .concat()
        },
    },
];

const REGIONS: [(&str, [&str; 5]); 5] = [
    ("AFRICA", ["ALGERIA", "ETHIOPIA", "KENYA", "MOROCCO", "MOZAMBIQUE"]),
    ("AMERICA", ["ARGENTINA", "BRAZIL", "CANADA", "PERU", "UNITED STATES"]),
    ("ASIA", ["CHINA", "INDIA", "INDONESIA", "JAPAN", "VIETNAM"]),
    ("EUROPE", ["FRANCE", "GERMANY", "ROMANIA", "RUSSIA", "UNITED KINGDOM"]),
    ("MIDDLE EAST", ["EGYPT", "IRAN", "IRAQ", "JORDAN", "SAUDI ARABIA"]),
];

/// The two ends of a range of this width between `low` and `high`, or one number if the width is 0.
fn random_range(rng: &mut Rng, low: u32, high: u32, width: u32) -> Vec<String> {
    let start = rng.u32(low..=high - width);
    let mut bounds = vec![start.to_string(), (start + width).to_string()];
    bounds.dedup();
    bounds
}

/// A year that has orders throughout.
fn random_year(rng: &mut Rng) -> Vec<String> {
    random_range(rng, 1992, 1997, 0)
}

/// A region and one of its nations.
fn random_region_and_nation(rng: &mut Rng) -> (String, String) {
    let (region, nations) = REGIONS[rng.usize(..5)];
    (region.into(), nations[rng.usize(..5)].into())
}

fn random_cities(rng: &mut Rng) -> Vec<String> {
    let nation = random_region_and_nation(rng).1;
    random_range(rng, 0, 9, 4).iter().map(|number| format!("{nation:<9.9}{number}")).collect()
}

fn random_manufacturers(rng: &mut Rng) -> Vec<String> {
    random_range(rng, 1, 5, 1).iter().map(|number| format!("MFGR#{number}")).collect()
}

fn random_category(rng: &mut Rng) -> String {
    format!("MFGR#{}{}", rng.u8(1..=5), rng.u8(1..=5))
}
