//! `SalesFixture`: a small star schema with one cube, for tests of the cube lifecycle.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::{Client, Database, Fixture, SessionPair, wait_until};

pub const COLUMNS: &str = "(id int, day date, store int, amount int, buyer text, note text)";

/// 1,200 sales, ten a day from 1 January to 29 April 2024, and one with no day. Only 10 February has an unknown store.
pub const ROWS: &str = "
    CREATE TABLE stores (id int PRIMARY KEY, region text, phone text);
    INSERT INTO stores SELECT n, 'region ' || n % 3 FROM generate_series(0, 5) n;
    CREATE TABLE days (day date PRIMARY KEY, month int);
    INSERT INTO days SELECT d, extract(month FROM d) FROM generate_series(date '2024-01-01', '2024-06-30', '1 day') d;
    INSERT INTO sales SELECT n, date '2024-01-01' + n / 10, CASE n WHEN 400 THEN 99 ELSE n % 6 END, n % 50, 'b' || n % 70
        FROM generate_series(0, 1199) n;
    INSERT INTO sales VALUES (-1, NULL, 1, 7, 'b1');";

pub const CUBE: &str = "CREATE CUBE c FROM sales s JOIN stores t ON t.id = s.store JOIN days d ON d.day = s.day
    DIMENSIONS (s.day, d.month, t.region) MEASURES (sum(amount), min(amount), max(amount), count(DISTINCT buyer))
    PARTITION BY s.day";

/// Reads every row and every measure.
pub const ALL_MEASURES_QUERY: &str = "SELECT region, count(*), sum(amount), avg(amount), min(amount), max(amount),
    count(DISTINCT buyer) FROM sales s LEFT JOIN stores t ON t.id = s.store GROUP BY region";

/// A dimension whose evaluation waits while [`SalesFixture::block_builds`] is in force.
pub const BLOCKING_FUNCTION: &str = "CREATE FUNCTION gate(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql
    AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN n % 2; END';";

pub struct SalesFixture {
    pub pair: SessionPair,
    pub fixture: Fixture,
}

impl SalesFixture {
    /// With a plain fact table and the cube.
    pub fn new() -> SalesFixture {
        SalesFixture::with_cube(Database::on_shared_server(), &format_setup_sql(), CUBE)
    }

    /// With the fact table partitioned by month, and the cube.
    pub fn partitioned() -> SalesFixture {
        let tables = format!(
            "CREATE TABLE sales {COLUMNS} PARTITION BY RANGE (day);
             CREATE TABLE january PARTITION OF sales FOR VALUES FROM ('2024-01-01') TO ('2024-02-01');
             CREATE TABLE february PARTITION OF sales FOR VALUES FROM ('2024-02-01') TO ('2024-03-01');
             CREATE TABLE spring PARTITION OF sales FOR VALUES FROM ('2024-03-01') TO ('2024-06-01');
             CREATE TABLE undated PARTITION OF sales DEFAULT; {ROWS}"
        );
        SalesFixture::with_cube(Database::on_shared_server(), &tables, CUBE)
    }

    #[track_caller]
    pub fn with_cube(db: Database, setup: &str, cube: &str) -> SalesFixture {
        let mut sales = SalesFixture::from_fixture(Fixture::on(db, setup));
        sales.run_on_gateway(cube);
        sales
    }

    pub fn from_fixture(fixture: Fixture) -> SalesFixture {
        SalesFixture { pair: fixture.connect_pair(), fixture }
    }

    /// Runs SQL on the warehouse, behind the gateway's back.
    #[track_caller]
    pub fn run_direct(&mut self, sql: &str) {
        self.pair.direct.run(sql);
    }

    #[track_caller]
    pub fn run_on_gateway(&mut self, sql: &str) {
        self.pair.gateway.run(sql);
    }

    #[track_caller]
    pub fn show_column(&mut self, target: &str, column: &str) -> Vec<String> {
        self.pair.gateway.run(&format!("SHOW {target}")).column(column)
    }

    #[track_caller]
    pub fn wait_for_state(&mut self, state: &str) {
        wait_until(&format!("the cube is {state}"), || {
            let reply = self.pair.gateway.query("SHOW CUBES");
            reply.error().is_none() && reply.column("state") == [state]
        });
    }

    /// Asserts that answers are right at once, and that the cube comes back by itself.
    #[track_caller]
    pub fn assert_recovers(&mut self) {
        self.pair.assert_same_reply(ALL_MEASURES_QUERY);
        self.wait_for_state("ready");
        self.pair.assert_cube_hit(ALL_MEASURES_QUERY);
    }

    /// Runs SQL and a refresh, and gives the lower bounds of the segments that were replaced.
    #[track_caller]
    pub fn write_and_refresh(&mut self, sql: &str) -> Vec<String> {
        let before = self.pair.gateway.run("SHOW SEGMENTS");
        self.run_direct(sql);
        self.pair.assert_same_reply(ALL_MEASURES_QUERY);
        self.run_on_gateway("REFRESH CUBE c");
        self.pair.assert_cube_hit(ALL_MEASURES_QUERY);
        let after: BTreeSet<String> = self.show_column("SEGMENTS", "segment").into_iter().collect();
        let segments = before.column("segment").into_iter().zip(before.column("low"));
        segments.filter(|(id, _)| !after.contains(id)).map(|(_, low)| low).collect()
    }

    /// No job starts until the returned session is dropped.
    pub fn block_jobs(&self) -> Client {
        let mut lock_session = self.fixture.db.connect();
        lock_session.run("BEGIN; LOCK cubegate.job IN EXCLUSIVE MODE");
        lock_session
    }

    /// Builds that call [`BLOCKING_FUNCTION`] wait until the returned session is dropped.
    pub fn block_builds(&self) -> Client {
        let mut lock_session = self.fixture.db.connect();
        lock_session.run("SELECT pg_advisory_lock(1)");
        lock_session
    }

    #[track_caller]
    pub fn wait_for_blocked_build(&mut self) {
        let waiting = "SELECT count(*) FROM pg_locks l JOIN pg_database d ON d.oid = l.database
            WHERE datname = current_database() AND locktype = 'advisory' AND NOT granted";
        wait_until("a build waits at the gate", || self.pair.direct.value(waiting) != "0");
    }

    /// `kill -9`, a new start, and new sessions.
    pub fn restart_gateway(&mut self) {
        self.fixture.gateway.restart();
        self.reconnect();
    }

    pub fn reconnect(&mut self) {
        self.pair = self.fixture.connect_pair();
    }

    /// The triggers and the schema that tracking has in the warehouse.
    pub fn count_tracking_objects(&mut self) -> usize {
        let sql = "SELECT (SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal AND tgname LIKE 'cubegate%')
            + (SELECT count(*) FROM pg_namespace WHERE nspname = 'cubegate_tracking')";
        self.pair.direct.value(sql).parse().unwrap()
    }

    /// The qualified name of the log of `table`.
    pub fn find_log(&mut self, table: &str) -> String {
        let sql = format!(
            "SELECT regexp_replace(tgname, 'insert$', 'log') FROM pg_trigger WHERE tgrelid = '{table}'::regclass AND tgname ~ '^cubegate_.*insert$'"
        );
        format!("cubegate_tracking.{}", self.pair.direct.value(&sql))
    }

    /// Those of the fact table.
    pub fn count_log_entries(&mut self) -> u64 {
        let log = self.find_log("sales");
        self.pair.direct.value(&format!("SELECT count(*) FROM {log}")).parse().unwrap()
    }

    /// The files in the data directory.
    pub fn list_files(&self) -> BTreeSet<PathBuf> {
        let entries = |path: &Path| path.read_dir().unwrap().map(|entry| entry.unwrap().path());
        entries(&self.fixture.gateway.data_dir())
            .filter(|path| path.is_dir())
            .flat_map(|directory| entries(&directory))
            .filter(|path| path.extension().is_some_and(|extension| extension == "parquet"))
            .collect()
    }

    #[track_caller]
    pub fn wait_for_file_cleanup(&mut self) {
        let published = "SELECT name FROM cubegate.cuboid_file UNION SELECT name FROM cubegate.dictionary_file";
        wait_until("the files are those that the metastore lists", || {
            let names = self.list_files().into_iter().map(|path| path.file_name().unwrap().display().to_string());
            names.collect::<BTreeSet<_>>() == self.pair.direct.run(published).column("name").into_iter().collect()
        });
    }
}

impl Default for SalesFixture {
    fn default() -> SalesFixture {
        SalesFixture::new()
    }
}

/// The tables, with a plain fact table.
pub fn format_setup_sql() -> String {
    format!("CREATE TABLE sales {COLUMNS}; {ROWS}")
}

/// The cube, with a dimension that calls [`BLOCKING_FUNCTION`].
pub fn format_blocking_cube() -> String {
    CUBE.replace("t.region)", "t.region, gate(s.id))")
}
