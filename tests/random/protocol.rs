//! Seeded random sequences of protocol messages around cube queries, valid or not, must get PostgreSQL's transcript.

use fastrand::Rng;

use crate::harness::{
    Batch, Database, Fixture, FormatCode, Parameter, RowOrder, find_difference, read_env_u64, start_private_server,
};

const TABLES: &str = "
    CREATE TABLE f AS SELECT n % 5 AS k, date '2024-03-01' + n % 2 AS day, n FROM generate_series(1, 50) n;
    CREATE TABLE log (n int)";

/// A cube answers these: alone, after asking about the dimension's values, and finished upstream.
const QUERIES: [&str; 4] = [
    "SELECT k, sum(n) FROM f WHERE k >= $1 GROUP BY k ORDER BY k",
    "SELECT day, count(*) FROM f WHERE day >= '03/01/2024' AND k <> $1 GROUP BY day ORDER BY day",
    "SELECT to_char(day, 'Dy'), sum(n) + $1 FROM f GROUP BY 1 ORDER BY 1",
    "SELECT k, rank() OVER (ORDER BY sum(n)) FROM f WHERE k <> $1 GROUP BY k ORDER BY k",
];

const OTHER_STATEMENTS: [&str; 22] = [
    "",
    "BEGIN",
    "BEGIN",
    "COMMIT",
    "ROLLBACK",
    "ROLLBACK",
    "SAVEPOINT s",
    "ROLLBACK TO s",
    "RELEASE s",
    "SELECT 1",
    "SELECT 1 / 0",
    "SELEC",
    "SET DateStyle = 'ISO, DMY'",
    "SET LOCAL DateStyle = 'ISO, MDY'",
    "RESET DateStyle",
    "INSERT INTO log VALUES (1)",
    "FETCH 2 FROM p",
    "MOVE 1 IN p",
    "CLOSE p",
    "DEALLOCATE s",
    "DEALLOCATE ALL",
    "PREPARE s (int) AS SELECT $1",
];

struct MessageGenerator {
    rng: Rng,
    /// What has been added to the batch, for a failure's report.
    steps: Vec<String>,
    /// The transaction block may have failed. PostgreSQL 15 can crash when an old portal is executed then.
    may_be_aborted: bool,
}

impl MessageGenerator {
    fn generate_statement(&mut self) -> String {
        let query = self.rng.choice(QUERIES).unwrap();
        match self.rng.u8(..12) {
            0..6 => query.into(),
            6 => format!("DECLARE p NO SCROLL CURSOR {}FOR {query}", self.rng.choice(["", "WITH HOLD "]).unwrap()),
            _ => self.rng.choice(OTHER_STATEMENTS).unwrap().into(),
        }
    }

    /// Adds a message or a usual run of them.
    fn append_messages(&mut self, batch: Batch) -> Batch {
        let (sql, limit) = (self.generate_statement(), self.rng.choice([0, 0, 1, 2, 9]).unwrap());
        let (name, portal) = (self.rng.choice(["", "", "s"]).unwrap(), self.rng.choice(["", "", "p"]).unwrap());
        let value = self.rng.choice(["0", "1", "1", "3", "7", "x"]).unwrap();
        // A Bind with both a bad value and a portal name in use may report either fault.
        let portal = if value == "x" && portal == "p" { "q" } else { portal };
        let results = [self.rng.choice([FormatCode::Text, FormatCode::Binary]).unwrap()];
        let parse = |batch: Batch| batch.parse(name, &sql, &[23]);
        let bind = |batch: Batch| batch.bind(portal, name, &[Parameter::text(value)], &results);
        let (kind, batch) = match self.rng.u8(..15) {
            0..3 => ("Parse Bind Execute", bind(parse(batch)).execute(portal, limit)),
            3 => ("Parse Bind Describe Execute", bind(parse(batch)).describe_portal(portal).execute(portal, limit)),
            4 | 5 => ("Bind Execute", bind(batch).execute(portal, limit)),
            6 => ("Parse", parse(batch)),
            7 => ("Bind", bind(batch)),
            8 if !self.may_be_aborted => ("Execute", batch.execute(portal, limit)),
            9 => ("Describe the portal", batch.describe_portal(portal)),
            10 => ("Describe the statement", batch.describe_statement(name)),
            11 => ("Close the portal", batch.close_portal(portal)),
            12 => ("Close the statement", batch.close_statement(name)),
            13 => ("Flush", batch.flush()),
            _ => ("Sync", batch.sync()),
        };
        self.may_be_aborted |= kind == "Sync";
        let sql = if kind.starts_with("Parse") { &sql } else { "" };
        self.steps.push(format!("{kind} (statement {name:?}, portal {portal:?}, limit {limit}, {value}) {sql}"));
        batch
    }

    fn generate_batch(&mut self) -> Batch {
        if self.rng.u8(..3) == 0 {
            let statements: Vec<_> =
                (0..self.rng.choice([1, 1, 2, 3]).unwrap()).map(|_| self.generate_statement()).collect();
            let sql = statements.join("; ").replace("$1", "1");
            self.steps.push(format!("Query {sql}"));
            return Batch::new().query(sql);
        }
        let batch = (0..self.rng.u8(1..4)).fold(Batch::new(), |batch, _| self.append_messages(batch));
        self.steps.push("Sync".into());
        batch.sync()
    }
}

#[test]
fn sequences_of_messages() {
    let fixture = Fixture::on(Database::on(&start_private_server(&[])), TABLES);
    fixture.gateway.connect().run("CREATE CUBE c FROM f DIMENSIONS (k, day) MEASURES (sum(n))");
    for query in QUERIES {
        fixture.connect_pair().assert_cube_hit(&query.replace("$1", "1"));
    }
    let mut generator = MessageGenerator {
        rng: Rng::with_seed(read_env_u64("CUBEGATE_TEST_SEED", 1)),
        steps: Vec::new(),
        may_be_aborted: false,
    };
    let mut failures = Vec::new();
    for _ in 0..read_env_u64("CUBEGATE_TEST_QUERIES", 600) / 4 {
        let mut pair = fixture.connect_pair();
        generator.steps.clear();
        let mismatch = (0..16).find_map(|_| {
            let batch = generator.generate_batch();
            let expected = pair.direct.exchange(&batch);
            generator.may_be_aborted = expected.0.last().unwrap().body == "E";
            find_difference(&expected, &pair.gateway.exchange(&batch), RowOrder::Fixed)
        });
        failures.extend(mismatch.map(|mismatch| format!("{}\n{mismatch}", generator.steps.join("\n"))));
    }
    failures.sort_by_key(|failure| failure.lines().count());
    assert!(
        failures.is_empty(),
        "{} sessions differed:\n\n{}",
        failures.len(),
        failures[..failures.len().min(12)].join("\n\n")
    );
}
