//! Random writes from interleaved transactions, with every measure compared to PostgreSQL's after each commit.
//!
//! `CUBEGATE_TEST_SEED` and `CUBEGATE_TEST_WRITES` select other and longer runs.

use fastrand::Rng;

use crate::harness::sales::SalesFixture;
use crate::harness::{Batch, Client, Database, Gateway, SessionPair, read_env_u64};

const WRITER_COUNT: u32 = 3;
const JOINS: &str = "FROM sales s LEFT JOIN stores t ON t.id = s.store LEFT JOIN regions r ON r.id = t.region";
const GROUP_KEYS: [&str; 6] = ["1 + 0", "day", "kind", "city, kind", "name", "store, city"];
const FILTERS: [&str; 5] =
    ["true", "true", "day < '2024-01-20'", "kind = 'web'", "t.id IS NOT NULL AND city <> 'city 1'"];
/// A delta answers these without a fact row, whatever has been removed.
const SUBTRACTED_MEASURES: &str = "count(*), count(quantity), sum(quantity), avg(quantity), sum(price), avg(price),
    sum(price * (1 - t.rate)), sum(big), sum(span), stddev(quantity), max(day), count(DISTINCT store)";
const OTHER_MEASURES: [&str; 7] = [
    "sum(loose), avg(loose)",
    "sum(weight)",
    "stddev(weight)",
    "min(price)",
    "max(quantity)",
    "max(buyer)",
    "count(DISTINCT buyer)",
];
const TWO_CUBES_QUERY: &str = "SELECT * FROM (SELECT store, sum(quantity) FROM sales GROUP BY 1) a
    JOIN (SELECT store, sum(amount) FROM refunds f JOIN stores t ON t.id = f.store WHERE t.city <> 'city 0' GROUP BY 1) b USING (store)";

/// A session that writes only the rows whose ID is congruent to `index`, so that it never waits for another.
struct Writer {
    client: Client,
    index: u32,
    is_in_transaction: bool,
    prepared_name: Option<String>,
}

impl Writer {
    fn generate_id(&self, random: &mut Rng, bound: u32) -> u32 {
        random.u32(..bound / WRITER_COUNT) * WRITER_COUNT + self.index
    }

    fn generate_write(&self, random: &mut Rng) -> String {
        let [id, store, region] = [1000, 18, 6].map(|bound| self.generate_id(random, bound));
        let rows = format!("id % {WRITER_COUNT} = {} AND id BETWEEN {id} AND {}", self.index, id + random.u32(..40));
        let columns = random
            .choice(["day", "store, kind", "quantity, price", "loose, weight", "big, span", "buyer", "note"])
            .unwrap();
        let city = format!("nullif('city ' || {}, 'city 7')", random.u32(..8));
        match random.u32(..16) {
            0..3 => format!("INSERT INTO sales SELECT sale.* FROM generate_series({id}, {}, {WRITER_COUNT}) n, random_sale(n) sale", id + random.u32(..20)),
            3..7 => format!("UPDATE sales s SET ({columns}) = (SELECT {columns} FROM random_sale(s.id)) WHERE {rows}"),
            7 | 8 => format!("DELETE FROM sales WHERE {rows} AND random() < 0.5"),
            9 => format!(
                "MERGE INTO sales s USING random_sale({id}) n ON s.id = n.id WHEN MATCHED AND n.quantity < 20 THEN DELETE
                 WHEN MATCHED THEN UPDATE SET day = n.day, price = n.price WHEN NOT MATCHED THEN INSERT (id, day, quantity) VALUES (n.id, n.day, 1)"
            ),
            10 => format!("INSERT INTO stores VALUES ({store}, {region}, {city}, 0.5) ON CONFLICT (id) DO UPDATE SET city = excluded.city"),
            11 => format!("UPDATE stores SET {} WHERE id = {store}", random.choice(["region = random_int(6)", "rate = random()", "phone = 'x'"]).unwrap()),
            12 => format!("DELETE FROM {} WHERE id = {}", if random.bool() { "stores" } else { "regions" }, store),
            13 => format!("INSERT INTO regions VALUES ({region}, {city}) ON CONFLICT (id) DO UPDATE SET name = excluded.name"),
            14 => format!("INSERT INTO refunds VALUES ({id}, {store}, {id})"),
            _ => format!("UPDATE refunds SET store = {store}, amount = amount + 1 WHERE id = {}", self.generate_id(random, 90)),
        }
    }

    /// Takes one random step. Returns whether it has committed.
    fn run_step(&mut self, random: &mut Rng, database: &str) -> bool {
        if self.prepared_name.is_some() || (self.is_in_transaction && random.u32(..3) == 0) {
            return self.end_transaction(random, database);
        }
        let write = self.generate_write(random);
        match random.u32(..8) {
            0 => {
                let row = format!("{}\t2024-02-03\t3\t5\n", self.generate_id(random, 1000));
                let copy = Batch::new().query("COPY sales (id, day, store, quantity) FROM STDIN");
                assert_eq!(
                    self.client.exchange(&copy.message(b'd', &[row.as_bytes()]).message(b'c', &[])).error(),
                    None
                );
            }
            1 | 2 if self.is_in_transaction => {
                let end = if random.bool() { "RELEASE" } else { "ROLLBACK TO" };
                self.client.run(&format!("SAVEPOINT s; {write}; {end} s"));
            }
            1..4 if !self.is_in_transaction => {
                self.client.run(&format!("BEGIN; {write}"));
                self.is_in_transaction = true;
            }
            _ => drop(self.client.run(&write)),
        }
        !self.is_in_transaction
    }

    fn end_transaction(&mut self, random: &mut Rng, database: &str) -> bool {
        let command = if random.u32(..5) == 0 { "ROLLBACK" } else { "COMMIT" };
        if let Some(name) = self.prepared_name.take() {
            self.client.run(&format!("{command} PREPARED '{name}'"));
        } else if std::mem::take(&mut self.is_in_transaction) && random.u32(..4) == 0 {
            self.client.run(&format!(
                "PREPARE TRANSACTION '{}'",
                self.prepared_name.insert(format!("{database} {}", self.index))
            ));
        } else {
            self.client.run(command);
        }
        self.prepared_name.is_none()
    }
}

fn generate_query(random: &mut Rng, measures: &str) -> String {
    let (keys, filter) = (random.choice(GROUP_KEYS).unwrap(), random.choice(FILTERS).unwrap());
    format!("SELECT {keys}, {measures} {JOINS} WHERE {filter} GROUP BY {keys}")
}

fn compare_measures(pair: &mut SessionPair, random: &mut Rng) {
    pair.assert_cube_hit(&generate_query(random, SUBTRACTED_MEASURES));
    let measures = random.choice(OTHER_MEASURES).unwrap();
    assert_eq!(pair.assert_same_reply(&generate_query(random, measures)).error(), None);
}

fn wait_for_both_cubes(pair: &mut SessionPair) {
    pair.wait_for_cube_hit("SELECT sum(quantity) FROM sales");
    pair.wait_for_cube_hit(
        "SELECT sum(amount) FROM refunds f JOIN stores t ON t.id = f.store WHERE t.city <> 'city 0'",
    );
}

/// DDL and bulk writes, whose rows are not logged.
fn generate_unlogged_change(random: &mut Rng) -> &'static str {
    let changes = [
        "TRUNCATE january; INSERT INTO sales SELECT sale.* FROM generate_series(0, 299) n, random_sale(n) sale",
        "ALTER TABLE sales DETACH PARTITION february; UPDATE february SET quantity = 1 WHERE id % 5 = 0;
         ALTER TABLE sales ATTACH PARTITION february FOR VALUES FROM ('2024-02-01') TO ('2024-03-01')",
        "INSERT INTO sales (id, day, store, quantity) SELECT 9000 + n, date '2024-03-01' + n / 2100, 1, 1 FROM generate_series(0, 10400) n;
         DELETE FROM sales WHERE id > 9010 AND id < 19390; UPDATE sales SET day = '2024-01-09' WHERE id = 19395",
        "ALTER TABLE sales ADD extra int; ALTER TABLE sales DROP extra; CREATE INDEX ON sales (store)",
    ];
    random.choice(changes).unwrap()
}

#[test]
fn every_measure_agrees_after_random_writes_compactions_and_restarts() {
    let seed = read_env_u64("CUBEGATE_TEST_SEED", 1);
    let (mut random, db) = (Rng::with_seed(seed), Database::on_shared_server());
    let (role, database) = (db.create_role("analyst", ""), db.database.clone());
    let policy = format!(
        "GRANT SELECT ON ALL TABLES IN SCHEMA public TO {role}; ALTER TABLE sales ENABLE ROW LEVEL SECURITY;
         CREATE POLICY own_stores ON sales USING (store < 6)"
    );
    let mut sales =
        SalesFixture::with_cube(db, &format!("{}{policy}", include_str!("schema.sql")), include_str!("cubes.sql"));
    let data_directory = sales.fixture.gateway.data_dir();
    let peer =
        Gateway::start_with(&sales.fixture.db, &["--role", "query", "--data-dir", data_directory.to_str().unwrap()]);
    let mut restricted = SessionPair { direct: sales.fixture.db.connect_as(&role), gateway: peer.connect_as(&role) };
    let create_writer = |index| {
        let mut client = sales.fixture.db.connect();
        client.run(&format!("SELECT setseed({})", random.f64()));
        Writer { client, index, is_in_transaction: false, prepared_name: None }
    };
    let mut writers: Vec<_> = (0..WRITER_COUNT).map(create_writer).collect();
    wait_for_both_cubes(&mut restricted);

    for step in 1..=read_env_u64("CUBEGATE_TEST_WRITES", 240) {
        println!("seed {seed}, step {step}");
        // Several commits form one batch if no query comes between them.
        if writers[random.usize(..WRITER_COUNT as usize)].run_step(&mut random, &database) && random.u32(..3) > 0 {
            compare_measures(&mut sales.pair, &mut random);
            sales.pair.assert_cube_hit(TWO_CUBES_QUERY);
            compare_measures(&mut restricted, &mut random);
        }
        if step % 60 == 0 {
            for writer in &mut writers {
                while !writer.end_transaction(&mut random, &database) {}
            }
            writers[0].client.run(generate_unlogged_change(&mut random));
            sales.pair.assert_same_reply(&generate_query(&mut random, SUBTRACTED_MEASURES));
        }
        if step % 30 == 0 {
            sales.run_on_gateway("REFRESH CUBE c; REFRESH CUBE filtered");
            for measures in OTHER_MEASURES {
                sales.pair.assert_cube_hit(&generate_query(&mut random, measures));
            }
            let checks = sales.pair.gateway.run("VERIFY CUBE c").rows();
            assert!(checks.iter().all(|check| check[2] == "ok"), "{checks:?}");
            wait_for_both_cubes(&mut restricted);
        } else if step % 45 == 0 {
            sales.run_on_gateway("REFRESH CUBE c NOWAIT");
            sales.restart_gateway();
            wait_for_both_cubes(&mut sales.pair);
        }
    }
    for writer in &mut writers {
        while !writer.end_transaction(&mut random, &database) {}
    }
}
