//! Random time keys and ranges on grains, in time zones whose clocks change within a bucket, while rows are written.

use fastrand::Rng;

use super::{format_shortest_reports, get_miss_reason};
use crate::harness::{Batch, Fixture, RowOrder, find_difference, read_env_u64};

/// Rows from September 2024 to April 2025, most of them on or beside the edge of a bucket, and some at extreme times.
const SETUP: &str = "
    SELECT setseed(0.5);
    CREATE FUNCTION random_time() RETURNS timestamptz LANGUAGE sql RETURN timestamptz '2024-09-20 00:00Z'
        + (ARRAY[16, 37, 44, 170, 191, 198, floor(random() * 200), floor(random() * 200)])[1 + floor(random() * 8)] * interval '24 hours'
        + floor(random() * 144 - 48) * interval '15 min' + (ARRAY[0, 0, -1e-6, 1e-6, random() * 900])[1 + floor(random() * 5)] * interval '1 s';
    CREATE TABLE events (id int, at timestamptz, local timestamp, kind text, amount int, buyer int);
    INSERT INTO events SELECT n, random_time(), random_time() AT TIME ZONE 'UTC', 'kind ' || n % 3, n % 50, n % 17 FROM generate_series(1, 900) n;
    INSERT INTO events (at, local, amount) VALUES (NULL, NULL, 1), ('1969-12-31 23:00Z', '0044-03-15 12:00 BC', 2);
    CREATE INDEX ON events (at); CREATE INDEX ON events (local);
    CREATE TABLE wide AS TABLE events; CREATE INDEX ON wide (at); CREATE INDEX ON wide (local);";
const CUBES: &str = "
    CREATE CUBE fine FROM events DIMENSIONS (at GRAIN '15 min', local GRAIN '1 hour', kind) MEASURES (sum(amount), max(amount), count(DISTINCT buyer))
        PARTITION BY at CUBOID (at_1_day, kind) CUBOID (local_1_day);
    CREATE CUBE coarse FROM wide DIMENSIONS (at GRAIN '2 hours', date_trunc('week', local), kind) MEASURES (sum(amount), max(amount), count(DISTINCT buyer))";
const ZONES: [&str; 7] = [
    "UTC",
    "America/New_York",
    "Europe/Berlin",
    "Australia/Lord_Howe",
    "Asia/Kathmandu",
    "America/St_Johns",
    "America/Havana",
];
const UNITS: [&str; 7] = ["hour", "day", "day", "week", "month", "quarter", "year"];

fn choose<'a>(random: &mut Rng, options: &[&'a str]) -> &'a str {
    options[random.usize(..options.len())]
}

fn generate_shifted_time(random: &mut Rng, column: &str) -> String {
    match random.u32(..9) {
        0 => format!("({column} AT TIME ZONE '{}')", choose(random, &ZONES)),
        1 => format!(
            "({column} {} interval '{}')",
            choose(random, &["+", "-"]),
            choose(random, &["1 day", "3 hours", "1 month", "30 min", "7 min"])
        ),
        2 => format!("{column}::{}", choose(random, &["timestamp", "timestamptz"])),
        _ => column.to_owned(),
    }
}

fn generate_key(random: &mut Rng, column: &str) -> String {
    let (time, unit) = (generate_shifted_time(random, column), choose(random, &UNITS));
    match random.u32(..12) {
        0..3 => format!("date_trunc('{unit}', {time})"),
        3 => format!("{time}::date"),
        4 => format!(
            "extract({} FROM {time})",
            choose(random, &["hour", "dow", "day", "week", "month", "year", "isoyear", "minute"])
        ),
        5 => format!("date_part('{unit}', {time})"),
        6 => format!(
            "to_char({time}, '{}')",
            choose(random, &["YYYY-MM", "Dy HH24", "IYYY-IW", "YYYY-IW", "FMMonth", "HH12 am", "WW", "HH24:MI"])
        ),
        7 => {
            format!("floor(extract(epoch FROM {time}) / {0}) * {0}", choose(random, &["3600", "7200", "86400", "1000"]))
        }
        8 => format!("date_bin('{}', {time}, '2024-01-01')", choose(random, &["6 hours", "1 day", "7 days", "50 min"])),
        9 => format!("(date_trunc('week', {time} + interval '1 day') - interval '1 day')::date"),
        10 => format!("CASE WHEN {time} < '2024-11-03' THEN 'before' ELSE kind END"),
        _ => format!("date_trunc('{unit}', {time}::timestamptz, '{}')", choose(random, &ZONES)),
    }
}

fn generate_condition(random: &mut Rng, column: &str, times: &[String]) -> String {
    let [low, high] = [(); 2].map(|()| random.choice(times).unwrap());
    let comparison = choose(random, &["<", "<=", ">", ">="]);
    match random.u32(..10) {
        0..3 => format!("{column} {comparison} {} '{low}'", choose(random, &["", "timestamptz", "timestamp", "date"])),
        3 => format!("{column} {} BETWEEN '{low}' AND '{high}'", choose(random, &["", "", "NOT"])),
        4 => format!("'{low}' {comparison} {column} OR kind = 'kind 1'"),
        5 => format!("({column} {comparison} '{low}') IS NOT {}", choose(random, &["TRUE", "FALSE"])),
        6 => format!(
            "{column} >= timestamptz '{low}' - interval '25 min' AND {column} < timestamptz '{low}' + interval '5 min'"
        ),
        7 => format!("{}::date {comparison} '{low}'", generate_shifted_time(random, column)),
        8 => format!("{column} {}", choose(random, &["IS NULL", "IS NOT NULL", "< 'infinity'", "> NULL", "<= now()"])),
        _ => "true".to_owned(),
    }
}

#[test]
fn time_keys_and_ranges_in_every_zone() {
    let fixture = Fixture::new(SETUP);
    let (mut pair, mut random) = (fixture.connect_pair(), Rng::with_seed(read_env_u64("CUBEGATE_TEST_SEED", 1)));
    pair.gateway.run(CUBES);
    pair.disable_pushdown();
    let times = pair.direct.run("SELECT at::text FROM events WHERE id <= 60").column("at");
    let (query_count, mut mismatches, mut misses) =
        (read_env_u64("CUBEGATE_TEST_QUERIES", 400), Vec::new(), [Vec::new(), Vec::new()]);
    for number in 0..query_count {
        if number % 20 == 0 {
            pair.run_on_both(&format!("SET TIME ZONE '{}'", choose(&mut random, &ZONES)));
        }
        if number % 100 == 50 {
            pair.direct.run("INSERT INTO events SELECT 1000, random_time(), '2024-11-03 01:30', 'kind 1', 3, 2 FROM generate_series(1, 9)");
        }
        let (table_index, column) = (usize::from(number % 4 == 0), choose(&mut random, &["at", "at", "local"]));
        let [filter, aggregate_filter] = [(); 2].map(|()| generate_condition(&mut random, column, &times));
        let sql = format!(
            "SELECT {}, count(*), sum(amount) FILTER (WHERE {aggregate_filter}), max(amount), count(DISTINCT buyer) FROM {} WHERE {filter} GROUP BY {}",
            generate_key(&mut random, column),
            ["events", "wide"][table_index],
            choose(&mut random, &["1", "1", "1, kind", "ROLLUP (1)"]),
        );
        let [expected, actual] =
            [&mut pair.direct, &mut pair.gateway].map(|client| client.exchange(&Batch::new().query(&sql)));
        let description = format!("{sql}, in {}", pair.direct.value("SHOW TimeZone"));
        match get_miss_reason(&actual) {
            Some(reason) => misses[table_index].push(format!("{description}\n  {reason}")),
            None => mismatches
                .extend(find_difference(&expected, &actual, RowOrder::Any).map(|it| format!("{description}\n{it}"))),
        }
    }
    assert!(
        mismatches.is_empty(),
        "{} wrong answers; the shortest:\n{}",
        mismatches.len(),
        format_shortest_reports(mismatches.clone())
    );
    println!(
        "{} and {} misses; the shortest:\n{}",
        misses[0].len(),
        misses[1].len(),
        format_shortest_reports(misses[0].clone())
    );
    // Some keys are finer than the grain on purpose.
    assert!(misses[0].len() as u64 * 4 <= query_count);
}
