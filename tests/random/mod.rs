//! Seeded random queries must get PostgreSQL's answers, and nearly all of them must come from the cube.
//!
//! `CUBEGATE_TEST_SEED` and `CUBEGATE_TEST_QUERIES` choose another or a longer run.

mod columns;
mod generate;
mod grains;
mod protocol;
mod views;

use fastrand::Rng;

use self::columns::QueryColumn;
use self::generate::QueryGenerator;
use crate::harness::{Batch, Fixture, FormatCode, Reply, RowOrder, find_difference, read_env_u64};

const SETTINGS: [&str; 9] = [
    "SET TIME ZONE 'America/New_York'",
    "SET TIME ZONE 'Australia/Lord_Howe'",
    "SET TIME ZONE 5.5",
    "SET DateStyle = 'ISO, DMY'",
    "SET DateStyle = 'German'",
    "SET extra_float_digits = 0",
    "SET cubegate.result_cache = off",
    "RESET TimeZone; RESET DateStyle; RESET extra_float_digits",
    "RESET DateStyle; SET cubegate.result_cache = on",
];

fn create_fixture(cuboids: &str) -> Fixture {
    let fixture = Fixture::new(include_str!("schema.sql"));
    fixture.gateway.connect().run(&format!("{} {cuboids}", include_str!("cube.sql")));
    fixture
}

type GenerateQueryFn = fn(&mut QueryGenerator) -> String;

/// A query as some client might send it, and a description from which to repeat it.
fn generate_request(
    rng: &mut Rng,
    columns: &[QueryColumn],
    is_complex: bool,
    generate: GenerateQueryFn,
) -> (Batch, RowOrder, String) {
    let parameters = rng.bool().then(Vec::new);
    let mut generator = QueryGenerator { rng, columns, is_complex, parameters, tables: Vec::new() };
    let (sql, parameters) = (generate(&mut generator), generator.parameters);
    let encoding = if rng.bool() { FormatCode::Text } else { FormatCode::Binary };
    let in_transaction = rng.u8(..3) == 0;

    let mut batch = if in_transaction { Batch::new().query("BEGIN") } else { Batch::new() };
    batch = match &parameters {
        None => batch.query(&sql),
        Some(parameters) => {
            let oids: Vec<_> = parameters.iter().map(|parameter| parameter.oid).collect();
            let name = if rng.bool() { "" } else { "named" };
            batch = batch.close_statement(name).parse(name, &sql, &oids);
            batch = if rng.bool() { batch.describe_statement(name).sync() } else { batch };
            batch.bind("", name, parameters, &[encoding]).describe_portal("").execute("", 0).sync()
        }
    };
    batch = if in_transaction { batch.query("COMMIT") } else { batch };
    (
        batch,
        RowOrder::from_sql(&sql),
        format!("{sql}\n  {parameters:?}, {encoding:?}, in a transaction: {in_transaction}"),
    )
}

/// Why a session with `cubegate.pushdown` off was refused.
fn get_miss_reason(reply: &Reply) -> Option<String> {
    reply.error().filter(|error| error.code() == "0A000").map(|error| error.text().replace('\n', " "))
}

fn assert_random_queries_match(
    fixture: &Fixture,
    is_complex: bool,
    generate: GenerateQueryFn,
    min_percents: [usize; 2],
) {
    assert_session_queries_match(fixture, ("", 600), is_complex, generate, min_percents);
}

/// Each session first runs `setup_sql`.
fn assert_session_queries_match(
    fixture: &Fixture,
    (setup_sql, default_count): (&str, u64),
    is_complex: bool,
    generate: GenerateQueryFn,
    [min_valid_percent, min_hit_percent]: [usize; 2],
) {
    let [mut direct, mut proxied, mut strict] =
        [fixture.db.connect(), fixture.gateway.connect(), fixture.gateway.connect()];
    strict.run("SET cubegate.pushdown = off");
    let columns = QueryColumn::load_all(&mut direct);
    for client in [&mut direct, &mut proxied, &mut strict] {
        client.run(setup_sql);
    }
    let mut rng = Rng::with_seed(read_env_u64("CUBEGATE_TEST_SEED", 1));
    let count = read_env_u64("CUBEGATE_TEST_QUERIES", default_count) as usize;
    let (mut valid_count, mut mismatches, mut missed, mut settings) = (0, Vec::new(), Vec::new(), Vec::new());
    for number in 1..=count {
        if number % 40 == 0 {
            settings.push(rng.choice(SETTINGS).unwrap());
            for client in [&mut direct, &mut proxied, &mut strict] {
                client.run(settings.last().unwrap());
            }
        }
        let (batch, order, description) = generate_request(&mut rng, &columns, is_complex, generate);
        let [expected, actual, cube_only] =
            [&mut direct, &mut proxied, &mut strict].map(|client| client.exchange(&batch));
        let miss = get_miss_reason(&cube_only);
        let mismatch = find_difference(&expected, &actual, order);
        let mismatch = mismatch.or_else(|| find_difference(&expected, &cube_only, order).filter(|_| miss.is_none()));
        mismatches.extend(mismatch.map(|mismatch| format!("{description}, after {settings:?}\n{mismatch}")));
        if expected.error().is_none() {
            valid_count += 1;
            missed.extend(miss.map(|reason| format!("{description}\n  {reason}")));
        }
    }
    assert!(
        mismatches.is_empty(),
        "{} wrong answers; the shortest:\n{}",
        mismatches.len(),
        format_shortest_reports(mismatches.clone())
    );
    assert!(
        valid_count * 100 >= count * min_valid_percent,
        "PostgreSQL accepted only {valid_count} of {count} queries"
    );
    println!(
        "{} of {valid_count} queries missed; the shortest:\n{}",
        missed.len(),
        format_shortest_reports(missed.clone())
    );
    assert!((valid_count - missed.len()) * 100 >= valid_count * min_hit_percent);
}

fn format_shortest_reports(mut reports: Vec<String>) -> String {
    reports.sort_by_key(|report| report.find('\n'));
    reports.truncate(15);
    reports.join("\n\n")
}

#[test]
fn plain_aggregates() {
    let cuboids = "CUBOID (s.mood, s.paid, s.channel) CUBOID (region, s.day, s.small) CUBOID (s.maker, label, s.rate)";
    assert_random_queries_match(&create_fixture(cuboids), false, |generator| generator.generate_query(), [90, 97]);
}

#[test]
fn expressions_derived_aggregates_and_nested_queries() {
    assert_random_queries_match(&create_fixture(""), true, |generator| generator.generate_query(), [90, 90]);
}

#[test]
fn queries_whose_columns_an_outer_query_leaves_unused() {
    assert_random_queries_match(&create_fixture(""), true, |generator| generator.generate_wrapped_query(), [75, 65]);
}

#[test]
fn forms_that_the_parser_reads_differently_get_postgresqls_answer() {
    let fixture = create_fixture("");
    let mut pair = fixture.connect_pair();
    for sql in include_str!("misreadings.sql").lines().filter(|line| line.starts_with("SELECT")) {
        pair.assert_same_reply(sql);
    }
    let chain =
        |operator: &str| (0..3000).map(|number| format!("medium = {number}")).collect::<Vec<_>>().join(operator);
    let list = (0..50_000).map(|number| number.to_string()).collect::<Vec<_>>().join(", ");
    let nested = format!("{}paid{}", "(NOT ".repeat(2000), ")".repeat(2000));
    for filter in [chain(" OR "), chain(" AND "), format!("medium IN ({list})"), nested] {
        pair.assert_same_reply(&format!("SELECT count(*) FROM sales WHERE {filter}"));
    }
}
