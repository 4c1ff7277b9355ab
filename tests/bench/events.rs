//! The time queries of the event workload on a cube with a grain, at rest and during appends, with the result cache off.

use std::time::Duration;

use crate::harness::{Batch, Client, Endpoint, Gateway, rate_limit, run_with_background, workloads};
use crate::measure::{geometric_mean, median, print_table, time_batch};
use crate::targets::TargetTable;

pub const ROW_COUNT: u64 = 2_000_000;
const QUERY_PAUSE: Duration = Duration::from_millis(20);
const APPEND_SQL: &str = r#"INSERT INTO events SELECT nextval('event_ids'), now(), 1 + n, 'view', n, 1, n, '{"os": "web"}' FROM generate_series(1, 20) n"#;

pub fn run(database: &Endpoint, targets: &mut TargetTable) {
    let gateway = Gateway::start(database);
    let (mut direct, mut proxied, queries) =
        (database.connect(), gateway.connect(), workloads::read_event_time_queries());
    direct.run(&format!("CREATE TEMP SEQUENCE event_ids START {}", ROW_COUNT + 1));
    proxied.run("DROP CUBE IF EXISTS events");
    let build_ms = time_batch(&mut proxied, &Batch::new().query(workloads::read_file("events/cube.sql")));
    println!("The cube of the events was built in {:.1} s.", build_ms / 1000.0);
    proxied.run("SET cubegate.result_cache = off; SET cubegate.pushdown = off");
    let time_queries = |client: &mut Client, run_count: usize| -> Vec<f64> {
        let mut time_once = |sql: &str| {
            std::thread::sleep(QUERY_PAUSE);
            time_batch(client, &Batch::new().query(sql))
        };
        queries.iter().map(|query| median((0..run_count).map(|_| time_once(&query.sql)))).collect()
    };
    for zone in ["UTC", "America/New_York", "Asia/Tokyo"] {
        for client in [&mut direct, &mut proxied] {
            client.run(&format!("SET TIME ZONE '{zone}'"));
        }
        let (raw, first, at_rest) =
            (time_queries(&mut direct, 3), time_queries(&mut proxied, 1), time_queries(&mut proxied, 15));
        let append = rate_limit(Duration::from_millis(100), || drop(direct.run(APPEND_SQL)));
        let during_appends = run_with_background(append, || time_queries(&mut proxied, 15));
        let names: Vec<_> = queries.iter().map(|query| query.name.as_str()).collect();
        print_table(
            &format!("Events in {zone}"),
            &names,
            &[("direct", &raw[..]), ("first seen", &first), ("at rest", &at_rest), ("appends", &during_appends)],
        );
        for (label, times) in [("at rest", &at_rest), ("during appends", &during_appends)] {
            targets.add_min_speedup(
                &format!("Events in {zone}, {label}"),
                geometric_mean(times),
                ("direct", geometric_mean(&raw)),
                50.0,
            );
        }
    }
    proxied.run("DROP CUBE events");
    direct.run(&format!("DELETE FROM events WHERE id > {ROW_COUNT}"));
}
