//! Queries on a warehouse with many cubes and roles, whose catalog never stops changing.

use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::harness::{Batch, Database, Fixture, rate_limit, run_with_background, start_private_server};
use crate::measure::{percentile, time_batch};
use crate::targets::TargetTable;

const CUBE_COUNT: usize = 200;
const ROLE_COUNT: usize = 5000;
const SESSION_COUNT: usize = 40;
const DDL_PERIOD: Duration = Duration::from_millis(100);
const QUERY_PAUSE: Duration = Duration::from_millis(5);

/// None of them concerns a cube or a role that queries.
const DDL: [&str; 10] = [
    "CREATE TABLE staging (id serial PRIMARY KEY, name text)",
    "CREATE OR REPLACE FUNCTION pg_temp.helper() RETURNS int RETURN 1",
    "CREATE ROLE visitor IN ROLE readers",
    "GRANT SELECT ON staging TO visitor",
    "CREATE OR REPLACE FUNCTION helper1(n int) RETURNS int RETURN n + 1",
    "CREATE VIEW staged AS TABLE staging",
    "CREATE SCHEMA scratch; CREATE TYPE scratch.mood AS ENUM ('sad', 'glad')",
    "ALTER TABLE staging ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON staging USING (name = current_user)",
    "DROP SCHEMA scratch CASCADE",
    "DROP TABLE staging CASCADE; DROP ROLE visitor",
];

fn create_fixture() -> Fixture {
    let setup = format!(
        "CREATE ROLE readers; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO readers;
         DO $$ BEGIN
             FOR n IN 1..{ROLE_COUNT} LOOP EXECUTE format('CREATE ROLE reader%s LOGIN IN ROLE readers', n); END LOOP;
             FOR n IN 1..500 LOOP EXECUTE format('CREATE FUNCTION helper%s(n int) RETURNS int RETURN n', n); END LOOP;
             FOR n IN 1..{CUBE_COUNT} LOOP
                 EXECUTE format('CREATE TABLE t%s AS SELECT v %% 100 AS k, v FROM generate_series(1, 5000) v', n);
             END LOOP;
         END $$; ANALYZE"
    );
    Fixture::on(Database::on(&start_private_server(&["work_mem = 256MB"])), &setup)
}

pub fn run(duration: Duration, targets: &mut TargetTable) {
    let (fixture, mut rng) = (create_fixture(), Rng::with_seed(1));
    let (mut admin, mut migration) = (fixture.gateway.connect(), fixture.db.connect());
    let create_cube = |number| {
        time_batch(
            &mut admin,
            &Batch::new().query(format!("CREATE CUBE c{number} FROM t{number} DIMENSIONS (k) MEASURES (sum(v))")),
        )
    };
    let creations: Vec<f64> = (1..=CUBE_COUNT).map(create_cube).collect();
    println!("\n== {CUBE_COUNT} cubes and {ROLE_COUNT} roles");
    println!("CREATE CUBE: {:.0} ms for the second, {:.0} ms for the last", creations[1], creations[CUBE_COUNT - 1]);

    let connect = |_| fixture.gateway.connect_as(&format!("reader{}", rng.usize(1..=ROLE_COUNT)));
    let mut sessions: Vec<_> = (0..SESSION_COUNT).map(connect).collect();
    let mut statements = DDL.iter().cycle();
    let run_ddl = rate_limit(DDL_PERIOD, || drop(statements.next().map(|sql| migration.run(sql))));
    let started = Instant::now();
    let run_query = || {
        std::thread::sleep(QUERY_PAUSE);
        let (table, bound) = (rng.usize(1..=CUBE_COUNT), rng.usize(1..100));
        let batch = Batch::new().query(format!("SELECT count(*), sum(v) FROM t{table} WHERE k < {bound}"));
        (started.elapsed() < duration).then(|| time_batch(&mut sessions[rng.usize(..SESSION_COUNT)], &batch))
    };
    let times: Vec<f64> = run_with_background(run_ddl, || std::iter::from_fn(run_query).collect());

    let shapes = admin.run("SHOW QUERY SHAPES LIMIT 10000");
    let counts = shapes.column("route").into_iter().zip(shapes.column("queries"));
    let hit_count: usize =
        counts.filter(|(route, _)| route == "cube").map(|(_, count)| count.parse::<usize>().unwrap()).sum();
    let [median, p99, worst] = [0.5, 0.99, 1.0].map(|fraction| percentile(times.iter().copied(), fraction));
    println!(
        "{hit_count} hits in {} queries: median {median:.2} ms, p99 {p99:.2} ms, worst {worst:.2} ms",
        times.len()
    );
    let forwarded_percent = 100.0 * (times.len() - hit_count) as f64 / times.len() as f64;
    targets.add_upper_limit("Forwarded among 200 cubes and 5,000 roles, beside DDL", "%", forwarded_percent, 1.0);
}
