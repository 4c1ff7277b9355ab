//! A query through three nested views, beside the same query on the tables.

use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::harness::{
    Batch, Client, Database, Fixture, rate_limit, run_with_background, start_private_server, wait_until,
};
use crate::measure::{geometric_mean, median, print_table, time_batch};
use crate::targets::TargetTable;

const SETUP: &str = "
    CREATE TABLE stores AS SELECT n AS id, 'region ' || n % 10 AS region FROM generate_series(0, 99) n;
    ALTER TABLE stores ADD PRIMARY KEY (id);
    CREATE TABLE sales AS SELECT date '2024-01-01' + n % 365 AS day, n / 7 % 100 AS store_id, 'status ' || n % 3 AS status,
        n % 9 AS quantity, (n % 500)::numeric(8, 2) AS price FROM generate_series(1, 500000) n;
    CREATE TABLE events (id int);
    CREATE VIEW stg_sales AS WITH source AS (SELECT * FROM sales)
        SELECT day AS sold_on, store_id, status, price * quantity AS revenue FROM source;
    CREATE VIEW orders AS SELECT s.*, t.region FROM stg_sales s JOIN stores t ON t.id = s.store_id;
    CREATE VIEW paid_orders AS SELECT * FROM orders WHERE status <> 'status 0';
    CREATE ROLE reader LOGIN; GRANT SELECT ON ALL TABLES IN SCHEMA public TO reader;
    CREATE ROLE viewer LOGIN; GRANT SELECT ON paid_orders TO viewer;
    ANALYZE";

const CUBE: &str = "CREATE CUBE c FROM sales JOIN stores ON id = store_id DIMENSIONS (day, status, region)
    MEASURES (sum(price * quantity))";

/// A name, then the query on the tables and on the views. `@` stands for a date.
const QUERIES: [(&str, &str, &str); 2] = [
    (
        "one day",
        "SELECT count(*), sum(price * quantity) FROM sales JOIN stores ON id = store_id WHERE status <> 'status 0' AND day = '@'",
        "SELECT count(*), sum(revenue) FROM paid_orders WHERE sold_on = '@'",
    ),
    (
        "by region",
        "SELECT region, sum(price * quantity) FROM sales JOIN stores ON id = store_id WHERE status <> 'status 0' AND day < '@' GROUP BY 1",
        "SELECT region, sum(revenue) FROM paid_orders WHERE sold_on < '@' GROUP BY 1",
    ),
];

/// Longer than the second after a catalog change in which no authorization is reused.
const WARM_UP: Duration = Duration::from_millis(1500);
const COMMIT_PERIOD: Duration = Duration::from_micros(500);

#[derive(Clone, Copy, PartialEq)]
enum Workload {
    Quiet,
    /// Another table takes commits, so the barrier reads the catalog digests.
    Commits,
    /// A forwarded statement precedes each query, so each is authorized again.
    Reauthorized,
}

/// The median time of each query for each of `clients`, which take turns. Only the first reads the tables.
fn time_queries(clients: &mut [Client; 3], workload: Workload, run_count: usize) -> [Vec<f64>; 3] {
    let (mut rng, mut medians) = (Rng::with_seed(1), [const { Vec::new() }; 3]);
    for (_, table_sql, view_sql) in QUERIES {
        let mut run_round = || {
            let date = format!("2024-{:02}-{:02}", rng.u8(1..=12), rng.u8(1..=28));
            [(0, table_sql), (1, view_sql), (2, view_sql)].map(|(index, sql)| {
                if workload == Workload::Reauthorized {
                    clients[index].run("SELECT 1");
                }
                time_batch(&mut clients[index], &Batch::new().query(sql.replace('@', &date)))
            })
        };
        let started_at = Instant::now();
        while started_at.elapsed() < WARM_UP {
            run_round();
        }
        let rounds: Vec<_> = (0..run_count).map(|_| run_round()).collect();
        medians.iter_mut().enumerate().for_each(|(index, it)| it.push(median(rounds.iter().map(|round| round[index]))));
    }
    medians
}

pub fn run(run_count: usize, targets: &mut TargetTable) {
    let fixture = Fixture::on(Database::on(&start_private_server(&[])), SETUP);
    let (mut admin, mut writer) = (fixture.gateway.connect(), fixture.db.connect());
    admin.run(CUBE);
    wait_until("the views are indexed", || admin.get_route("SELECT count(*) FROM paid_orders") == "cube");
    let mut clients = ["reader", "reader", "viewer"].map(|role| fixture.gateway.connect_as(role));
    for client in &mut clients {
        client.run("SET cubegate.pushdown = off; SET cubegate.result_cache = off");
    }
    for (workload, label) in [
        (Workload::Quiet, "Through three nested views"),
        (Workload::Commits, "Through three nested views, beside commits"),
        (Workload::Reauthorized, "Through three nested views, authorized for each query"),
    ] {
        let commit = rate_limit(COMMIT_PERIOD, || {
            if workload == Workload::Commits {
                writer.run("INSERT INTO events VALUES (1)");
            }
        });
        let [tables, views, views_only] =
            run_with_background(commit, || time_queries(&mut clients, workload, run_count));
        let columns = [("tables", &tables[..]), ("views", &views), ("views only", &views_only)];
        print_table(label, &QUERIES.map(|(name, ..)| name), &columns);
        let slower = geometric_mean(&views).max(geometric_mean(&views_only));
        targets.add_max_slowdown(label, slower, ("on the tables", geometric_mean(&tables)), 1.25);
    }
}
