//! The Star Schema Benchmark's database, with a gateway in front of it and one cube at a time.

use std::process::Stdio;
use std::time::Duration;

use crate::harness::{Batch, Client, Endpoint, Gateway, run_command, workloads};
use crate::measure::time_batch;
use crate::shapes::QUERY_TEMPLATES;

pub const MEMORY_LIMIT_MB: f64 = 2048.0;

pub struct SsbFixture {
    pub direct: Endpoint,
    pub gateway: Gateway,
    pub scale: f64,
    /// How many times a fast query is timed.
    pub run_count: usize,
    /// How long the present cube took to build.
    pub build_time_ms: f64,
    definition: String,
}

/// After work that took this long, rollups are made in the background, and would share the cores with what is timed.
pub fn wait_for_rollups(milliseconds: f64) {
    std::thread::sleep(Duration::from_secs_f64((milliseconds / 1000.0).clamp(1.0, 10.0)));
}

impl SsbFixture {
    pub fn new(direct: Endpoint, scale: f64, run_count: usize) -> SsbFixture {
        let gateway = Gateway::start_with(&direct, &[&format!("--memory-limit={MEMORY_LIMIT_MB}MB")]);
        SsbFixture { direct, gateway, scale, run_count, build_time_ms: 0.0, definition: String::new() }
    }

    /// Makes this the cube `ssb`, unless it is already. It does not optimize itself.
    pub fn define_cube(&mut self, definition: &str) {
        if self.definition != definition {
            let mut admin = self.gateway.connect();
            admin.run("DROP CUBE IF EXISTS ssb");
            let create = format!("{} WITH (optimize = 'manual')", definition.trim_end().trim_end_matches(';'));
            self.build_time_ms = time_batch(&mut admin, &Batch::new().query(create));
            wait_for_rollups(self.build_time_ms);
            self.definition = definition.to_owned();
        }
    }

    pub fn define_tuned_cube(&mut self) {
        self.define_cube(&workloads::read_file("ssb/cube-tuned.sql"));
    }

    /// A session in which every answer is computed from cuboids, or the query fails.
    pub fn connect_cube_only(&self, role: &str) -> Client {
        let mut client = self.gateway.connect_as(role);
        client.run("SET cubegate.result_cache = off; SET cubegate.pushdown = off");
        client
    }

    /// Gives each query a pre-aggregated table with an index that covers it.
    pub fn create_summary_tables(&self) {
        let mut client = self.direct.connect();
        for template in QUERY_TEMPLATES {
            let (table, columns) = (template.summary_table(), template.columns().join(", "));
            if client.value(&format!("SELECT to_regclass('{table}') IS NULL")) == "t" {
                client.run(&format!("CREATE TABLE {table} AS {} WITH NO DATA", template.format_summary_query(0)));
                (1992..=1998).for_each(|year| self.copy_from_cube(&template.format_summary_query(year), &table));
                client.run(&format!("CREATE INDEX ON {table} ({columns}) INCLUDE (total)"));
                client.run(&format!("VACUUM ANALYZE {table}"));
            }
        }
    }

    /// The cube has the rows in a small part of the time that PostgreSQL would need.
    fn copy_from_cube(&self, query: &str, table: &str) {
        let mut select = self.gateway.create_command("psql");
        let mut rows = select.args(["--no-psqlrc", "--csv", "-c", query]).stdout(Stdio::piped()).spawn().unwrap();
        let copy = format!("COPY {table} FROM STDIN (FORMAT csv, HEADER)");
        run_command(
            self.direct.create_command("psql").args(["--no-psqlrc", "-c", &copy]).stdin(rows.stdout.take().unwrap()),
        );
        assert!(rows.wait().unwrap().success());
    }

    pub fn close(self) {
        self.gateway.connect().run("DROP CUBE IF EXISTS ssb");
    }
}
