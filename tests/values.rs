//! The engine's values against PostgreSQL's: text, binary, comparison, arithmetic and casts, on seeded random input.

use cubegate_engine::value::{FormatSettings, Interval, Operator, Type, Value, ZoneRules, apply_arithmetic};
use fastrand::Rng;

use crate::harness::{Batch, Client, Database, FormatCode, Parameter, read_env_u64};

const NUMERIC_TYPES: [Type; 6] = [Type::Int2, Type::Int4, Type::Int8, Type::Numeric, Type::Float4, Type::Float8];
const MICROS_PER_DAY: i64 = 86_400_000_000;

fn create_client_and_rng() -> (Client, Rng) {
    (Database::on_shared_server().connect(), Rng::with_seed(read_env_u64("CUBEGATE_TEST_SEED", 1)))
}

/// A number whose size is as likely to be small as large.
fn random_integer(rng: &mut Rng, bits: u32) -> i64 {
    let largest = i64::MAX >> (64 - bits);
    match rng.u8(..20) {
        0 => largest,
        1 => -largest - 1,
        _ => rng.i64(..) >> rng.u32(64 - bits..64),
    }
}

fn random_decimal(rng: &mut Rng) -> String {
    let mut digits = || {
        let (count, alphabet) = ([0, 1, 2, 4, 9, 20, 45][rng.usize(..7)], ["0123456789", "09", "05"][rng.usize(..3)]);
        (0..count).map(|_| rng.choice(alphabet.as_bytes()).map(|&digit| char::from(digit)).unwrap()).collect::<String>()
    };
    let unsigned = format!("0{}.{}", digits(), digits());
    match rng.u8(..30) {
        0 => rng.choice(["NaN", "Infinity", "-Infinity", "-0.0", "1e23", "0.5", "2.5"]).unwrap().into(),
        1..5 => format!("{unsigned}e{}", rng.i16(-330..330)),
        5..15 => format!("-{unsigned}"),
        _ => unsigned,
    }
}

fn random_value(rng: &mut Rng, ty: Type) -> Value {
    let float = |rng: &mut Rng| match rng.u8(..4) {
        0 => Some(f64::from_bits(rng.u64(..))).filter(|float| !float.is_nan()).unwrap_or(0.0),
        1 => 2f64.powi(rng.i32(-150..130)),
        2 => f64::from(rng.u16(..)) * 10f64.powi(rng.i32(-8..24)),
        _ => random_decimal(rng).parse().unwrap(),
    };
    let value = match ty {
        Type::Bool => Value::Bool(rng.bool()),
        Type::Int2 | Type::Int4 | Type::Int8 => Value::Int(random_integer(rng, 8 * ty.size() as u32)),
        Type::Numeric => Value::Numeric(random_decimal(rng).parse().unwrap()),
        Type::Float4 => Value::Float((float(rng) as f32).into()),
        Type::Float8 => Value::Float(float(rng)),
        Type::Uuid => Value::Uuid(rng.u128(..).to_be_bytes()),
        Type::Date => Value::Date(random_integer(rng, 32) as i32),
        Type::Time => Value::Time(rng.i64(0..MICROS_PER_DAY) / 10i64.pow(rng.u32(..3)) * 10i64.pow(rng.u32(..3))),
        Type::Timestamp | Type::Timestamptz => Value::Timestamp(match rng.u8(..3) {
            0 => random_integer(rng, 64),
            _ => rng.i64(-150 * 365 * MICROS_PER_DAY..60 * 365 * MICROS_PER_DAY) / 100_000 * 100_000,
        }),
        Type::Interval => Value::Interval(random_interval(rng)),
        _ => Value::Text(
            (0..rng.usize(..4)).map(|_| rng.choice(['a', 'B', 'é', '\'', '\\']).unwrap()).collect::<String>().into(),
        ),
    };
    // Draw again when the value is outside the type's range.
    Value::from_binary(ty, &encode_binary(&value, ty)).unwrap_or_else(|| random_value(rng, ty))
}

fn random_interval(rng: &mut Rng) -> Interval {
    Interval {
        months: random_integer(rng, 12) as i32,
        days: random_integer(rng, 12) as i32,
        micros: random_integer(rng, 48),
    }
}

fn encode_binary(value: &Value, ty: Type) -> Vec<u8> {
    let mut bytes = Vec::new();
    value.write_binary(ty, &mut bytes);
    bytes
}

fn to_binary_parameter(value: &Value, ty: Type) -> Parameter {
    Parameter::binary(ty.oid(), &encode_binary(value, ty))
}

fn to_text_parameter(text: &str, ty: Type) -> Parameter {
    Parameter { oid: ty.oid(), ..Parameter::text(text) }
}

/// PostgreSQL's answer, or `None` for an error in the data.
fn evaluate_in_postgres(
    client: &mut Client,
    expression: &str,
    parameters: &[Parameter],
    encoding: FormatCode,
) -> Option<Vec<u8>> {
    let reply = client.exchange(&Batch::extended(&format!("SELECT {expression}"), parameters, encoding));
    let code = reply.error().map_or("22".into(), |error| error.code().to_owned());
    assert!(code.starts_with("22") || code == "0A000", "{expression}: {reply:?}");
    reply.with_tag(b'D').next().map(|row| row.cells()[0].as_deref().unwrap().into())
}

fn evaluate_as_text(client: &mut Client, expression: &str, parameters: &[Parameter]) -> Option<String> {
    evaluate_in_postgres(client, expression, parameters, FormatCode::Text).map(|text| String::from_utf8(text).unwrap())
}

fn read_session_format(client: &mut Client) -> FormatSettings {
    let [dates, zone, intervals, digits] = ["DateStyle", "TimeZone", "IntervalStyle", "extra_float_digits"]
        .map(|name| client.value(&format!("SHOW {name}")));
    let format = FormatSettings::new(&dates, &zone, &intervals, &digits);
    ZoneRules::load(&zone).filter(|_| !format.has_zone()).into_iter().fold(format, FormatSettings::with_zone_rules)
}

/// Checks random values of a type under the session's settings, and says how many we were able to print.
fn check_formatting(client: &mut Client, rng: &mut Rng, ty: Type, count: usize) -> usize {
    let format = read_session_format(client);
    let printed = (0..count).map(|_| random_value(rng, ty)).filter(|value| {
        let expected = evaluate_as_text(client, "$1", &[to_binary_parameter(value, ty)]).unwrap();
        let portable = value.to_portable_text(ty);
        assert_eq!(
            evaluate_in_postgres(client, "$1", &[to_text_parameter(&portable, ty)], FormatCode::Binary),
            Some(encode_binary(value, ty)),
            "{portable}"
        );
        check_parsing(client, &format, &expected, ty);
        let mut text = Vec::new();
        format.write_text(value, ty, &mut text).map(|()| assert_eq!(str::from_utf8(&text), Ok(&*expected))).is_some()
    });
    printed.count()
}

/// Checks that if we read this text, PostgreSQL reads the same value. Says whether we did.
fn check_parsing(client: &mut Client, format: &FormatSettings, text: &str, ty: Type) -> bool {
    let Some(value) = Value::parse(ty, text, format) else { return false };
    assert_eq!(
        evaluate_in_postgres(client, "$1", &[to_text_parameter(text, ty)], FormatCode::Binary),
        Some(encode_binary(&value, ty)),
        "{ty:?} {text:?}"
    );
    true
}

#[test]
fn every_type_prints_and_reads_as_in_postgresql() {
    let (mut client, mut rng) = create_client_and_rng();
    for ty in Type::BUILT_IN {
        let count = if ty.is_number() { 1500 } else { 300 };
        assert_eq!(check_formatting(&mut client, &mut rng, ty, count), count, "{ty:?}");
        let row = client.run(&format!("SELECT NULL::{}", ty.sql_name())).columns().remove(0);
        assert_eq!((Type::from_oid(row.type_oid), row.type_size), (Some(ty), ty.size()));
    }
}

#[test]
fn settings_change_the_text_or_make_us_decline() {
    let (mut client, mut rng) = create_client_and_rng();
    for digits in [-15, -3, 0, 3] {
        client.run(&format!("SET extra_float_digits = {digits}"));
        assert_eq!([Type::Float4, Type::Float8].map(|ty| check_formatting(&mut client, &mut rng, ty, 200)), [200, 200]);
    }
    for (dates, intervals) in [("SQL, DMY", "sql_standard"), ("German", "iso_8601"), ("Postgres", "postgres_verbose")] {
        client.run(&format!("SET DateStyle = '{dates}'; SET IntervalStyle = {intervals}"));
        for ty in [Type::Date, Type::Timestamp, Type::Timestamptz, Type::Interval] {
            assert_eq!(check_formatting(&mut client, &mut rng, ty, 50), 0, "{ty:?} under {dates}");
        }
    }
}

#[test]
fn timestamps_follow_the_time_zone() {
    let (mut client, mut rng) = create_client_and_rng();
    let named = ["'America/New_York'", "'Europe/Dublin'", "'australia/lord_howe'", "'Pacific/Apia'", "'Etc/GMT+3'"];
    let fixed = ["'UTC+3'", "'GMT-05:00'", "'+05:30'", "-7", "5.75", "INTERVAL '+05:30' HOUR TO MINUTE"];
    for zone in named.into_iter().chain(fixed) {
        client.run(&format!("SET TIME ZONE {zone}"));
        assert!(check_formatting(&mut client, &mut rng, Type::Timestamptz, 200) > 180, "{zone}");
        let format = read_session_format(&mut client);
        let locals = (0..200).map(|_| random_value(&mut rng, Type::Timestamp).to_portable_text(Type::Timestamp));
        assert!(locals.filter(|local| check_parsing(&mut client, &format, local, Type::Timestamptz)).count() > 180);
    }
    client.run("SET TIME ZONE 'America/New_York'");
    for skipped_or_repeated in ["2013-03-10 02:30", "2013-11-03 01:30"] {
        assert_eq!(Value::parse(Type::Timestamptz, skipped_or_repeated, &read_session_format(&mut client)), None);
    }
}

#[test]
fn what_drivers_and_people_write_is_read_and_near_misses_are_never_misread() {
    let (mut client, mut rng) = create_client_and_rng();
    client.run("SET DateStyle = 'ISO, DMY'; SET TIME ZONE 'Asia/Kolkata'");
    let format = read_session_format(&mut client);
    let timestamps =
        ["2013-01-05 -05", "2013-1-5", " 2012-02-29T23:59:59.120Z ", "2013-01-20 00:00:00-05:30", "-Infinity"];
    let literals: [(&[Type], &[&str]); 6] = [
        (&[Type::Date, Type::Timestamp, Type::Timestamptz], &timestamps),
        (&NUMERIC_TYPES, &[" +12 ", "-007", "32767"]),
        (&NUMERIC_TYPES[3..], &["1.50", ".5", "5.", "1.5E+3", "-inf", "nan"]),
        (&[Type::Bool], &["TRUE", " off", "y", "0"]),
        (&[Type::Time], &["7:05", "23:59:59.999999"]),
        (&[Type::Uuid], &["A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", "a0eebc999c0b4ef8bb6d6bb9bd380a11"]),
    ];
    for (types, texts) in literals {
        for (&ty, text) in types.iter().flat_map(|ty| texts.iter().map(move |text| (ty, text))) {
            assert!(check_parsing(&mut client, &format, text, ty), "{ty:?} {text:?}");
            for _ in 0..300 {
                let (mut mutant, at) = (text.to_string(), rng.usize(..text.len()));
                let replacement =
                    rng.choice(["", " ", "0", "9", "3", "-", "+", ".", ":", "e", "T", "Z", "_", " BC"]).unwrap();
                mutant.replace_range(at..at + rng.usize(..2), replacement);
                check_parsing(&mut client, &format, &mutant, ty);
            }
        }
    }
}

#[test]
fn arithmetic_gives_postgresqls_digits_and_fails_where_it_fails() {
    let (mut client, mut rng) = create_client_and_rng();
    let operators = [
        ("+", Operator::Add),
        ("-", Operator::Subtract),
        ("*", Operator::Multiply),
        ("/", Operator::Divide),
        ("%", Operator::Remainder),
    ];
    for ty in NUMERIC_TYPES {
        for (symbol, operator) in &operators[..if ty.is_float() { 4 } else { 5 }] {
            for _ in 0..if ty == Type::Numeric { 800 } else { 150 } {
                let [left, right] = [(); 2].map(|()| random_value(&mut rng, ty));
                let expected = evaluate_as_text(
                    &mut client,
                    &format!("$1 {symbol} $2"),
                    &[&left, &right].map(|x| to_binary_parameter(x, ty)),
                );
                let result = apply_arithmetic(*operator, &left, &right, ty).map(|result| result.to_portable_text(ty));
                assert_eq!(result, expected, "{ty:?}: {left:?} {symbol} {right:?}");
            }
        }
    }
}

#[test]
fn casts_and_rounding_match() {
    let (mut client, mut rng) = create_client_and_rng();
    for (from, to) in NUMERIC_TYPES.into_iter().flat_map(|from| NUMERIC_TYPES.map(|to| (from, to))) {
        for value in (0..150).map(|_| random_value(&mut rng, from)) {
            let expected =
                evaluate_as_text(&mut client, &format!("$1::{}", to.sql_name()), &[to_binary_parameter(&value, from)]);
            assert_eq!(value.cast(from, to).map(|cast| cast.to_portable_text(to)), expected, "{value:?} to {to:?}");
        }
    }
    for _ in 0..1000 {
        let (text, digits) = (random_decimal(&mut rng), rng.i32(-25..50));
        let Some(Value::Numeric(number)) = Value::parse(Type::Numeric, &text, &FormatSettings::default()) else {
            panic!("{text}")
        };
        let expected =
            evaluate_as_text(&mut client, &format!("round($1, {digits})"), &[to_text_parameter(&text, Type::Numeric)]);
        assert_eq!(Some(number.round(digits).to_string()), expected, "round({text}, {digits})");
    }
}

#[test]
fn comparison_matches_within_and_across_types() {
    let (mut client, mut rng) = create_client_and_rng();
    let mixed = NUMERIC_TYPES.into_iter().flat_map(|left| NUMERIC_TYPES.map(|right| (left, right)));
    let pairs = Type::BUILT_IN.map(|ty| (ty, ty)).into_iter().chain(mixed).chain([(Type::Date, Type::Timestamp)]);
    for (left_type, right_type) in pairs {
        for _ in 0..100 {
            let left = random_value(&mut rng, left_type);
            let near = left.cast(left_type, right_type).filter(|_| rng.bool());
            let right = near.unwrap_or_else(|| random_value(&mut rng, right_type));
            let parameters = [to_binary_parameter(&left, left_type), to_binary_parameter(&right, right_type)];
            let expected = evaluate_as_text(&mut client, "($1 > $2)::int - ($1 < $2)::int", &parameters);
            assert_eq!(left.compare(&right).map(|order| (order as i8).to_string()), expected, "{left:?}, {right:?}");
        }
    }
}

#[test]
fn the_average_of_intervals_matches() {
    let (mut client, mut rng) = create_client_and_rng();
    for _ in 0..500 {
        let intervals: Vec<_> = (0..rng.usize(1..8)).map(|_| random_interval(&mut rng)).collect();
        let sum = intervals.iter().try_fold(Interval::default(), |sum, next| sum.checked_add(*next)).unwrap();
        let average = Value::Interval(sum.divide(intervals.len() as i64).unwrap());
        let texts: Vec<_> =
            intervals.into_iter().map(|x| Value::Interval(x).to_portable_text(Type::Interval)).collect();
        let array = Parameter::text(&format!("{{{}}}", texts.join(",")));
        let expected =
            evaluate_in_postgres(&mut client, "avg(x) FROM unnest($1::interval[]) x", &[array], FormatCode::Binary);
        assert_eq!(Some(encode_binary(&average, Type::Interval)), expected, "{texts:?}");
    }
}
