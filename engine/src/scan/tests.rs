//! Randomized tests: compares scans of random cubes with the same aggregates computed row by row.

mod remote;

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use fastrand::Rng;

use super::{AggregateInput, CodeMapping, CodeSource, ScanAggregate, ScanError, ScanFilter, ScanRequest};
use crate::build::{self, BuildError, ChunkEncoder, Collator, FieldData, RowChunk, SegmentLoader};
use crate::column::dictionary::{Code, CodeSet, Dictionary};
use crate::cube::CubeVersion;
use crate::memory::{MemoryManager, MemoryPoolKind};
use crate::model::manifest::Field;
use crate::model::partition::PartitionRange;
use crate::model::{Dimension, DimensionId, DimensionOrigin, Expression, Function, Measure, MeasureId, Model, Table};
use crate::storage::Storage;
use crate::value::{Interval, Numeric, Type, Value};

/// Each with how many values it takes. The last seven make a key wider than a word.
const DIMENSIONS: [(Type, i64); 11] = [
    (Type::Int2, 3),
    (Type::Text, 7),
    (Type::Date, 40),
    (Type::Numeric, 5),
    (Type::Int8, 100_000),
    (Type::Int4, 3000),
    (Type::Timestamp, 3000),
    (Type::Uuid, 3000),
    (Type::Float8, 3000),
    (Type::Interval, 3000),
    (Type::Text, 3000),
];

const MEASURES: [(Function, Type); 13] = [
    (Function::Count, Type::Int4),
    (Function::Sum, Type::Int8),
    (Function::Sum, Type::Numeric),
    (Function::Sum, Type::Float8),
    (Function::Sum, Type::Interval),
    (Function::Min, Type::Float8),
    (Function::Max, Type::Date),
    (Function::Min, Type::Text),
    (Function::Max, Type::Text),
    (Function::Max, Type::Numeric),
    (Function::Min, Type::Interval),
    (Function::CountDistinct, Type::Int8),
    (Function::CountDistinct, Type::Text),
];

/// The dimensions, then the measures' arguments, `count(*)` first.
type Row = Vec<Value>;

/// Sorts text backwards, so that nothing passes by relying on the order of bytes.
struct ReverseCollator;

impl Collator for ReverseCollator {
    fn rank_texts(&self, _: Field, texts: &[&str]) -> Result<Vec<u32>, BuildError> {
        let mut sorted = texts.to_vec();
        sorted.sort_unstable();
        Ok(texts.iter().map(|text| (texts.len() - sorted.partition_point(|other| other < text)) as u32).collect())
    }
}

fn compare_reversed_text(left: &Value, right: &Value) -> Ordering {
    let ordering = left.compare(right).unwrap();
    if matches!(left, Value::Text(_)) { ordering.reverse() } else { ordering }
}

fn create_model(cuboids: &[&[u16]]) -> Arc<Model> {
    let expression = |ty| Expression {
        sql: "x".into(),
        columns: Vec::new(),
        ty: Some(ty),
        is_hashable: true,
        type_sql: String::new(),
        collation: None,
    };
    let dimension = |(ty, _)| Dimension { name: "d".into(), origin: DimensionOrigin::Declared(expression(ty)) };
    let measures = MEASURES.map(|(function, ty)| Measure { function, argument: Some(expression(ty)), ..Measure::ROWS });
    Arc::new(Model {
        name: "c".into(),
        tables: vec![Table {
            schema: "s".into(),
            name: "f".into(),
            alias: "f".into(),
            oid: 0,
            keys: Vec::new(),
            condition: None,
        }],
        dimensions: DIMENSIONS.map(dimension).into(),
        measures: [Measure::ROWS].into_iter().chain(measures).collect(),
        partition: None,
        filter: None,
        design: crate::model::CuboidDesign {
            cuboids: cuboids.iter().map(|order| order.iter().copied().map(DimensionId).collect()).collect(),
            ..Default::default()
        },
    })
}

fn create_value(ty: Type, n: i64) -> Value {
    match ty {
        Type::Text => Value::Text(format!("t{n}").into()),
        Type::Date => Value::Date(n as i32),
        Type::Timestamp => Value::Timestamp(n << 30),
        Type::Uuid => Value::Uuid(i128::from(n).to_le_bytes()),
        Type::Float8 => Value::Float(n as f64 / 4.0),
        Type::Numeric => Value::Numeric(Numeric::from_scaled(i128::from(n) * 10 + 1, n.rem_euclid(4) as u32)),
        Type::Interval => Value::Interval(Interval { months: 0, days: (n % 5) as i32, micros: n }),
        _ => Value::Int(n),
    }
}

fn random_row(random: &mut Rng, has_extremes: bool) -> Row {
    let mut value = |ty, values: i64, is_measure| match ty {
        _ if random.u8(..10) == 0 => Value::Null,
        Type::Int8 if has_extremes && random.u8(..20) == 0 => Value::Int(random.i64(..)),
        Type::Numeric if has_extremes && is_measure && random.u8(..) == 0 => {
            let spelling = random.choice(["NaN", "Infinity", "1e45", "-0.1234567890123456789012"]).unwrap();
            Value::Numeric(spelling.parse().unwrap())
        }
        _ => create_value(ty, random.i64(-1..values - 1)),
    };
    let dimensions = DIMENSIONS.map(|(ty, values)| value(ty, values, false));
    dimensions.into_iter().chain([Value::Int(1)]).chain(MEASURES.map(|(_, ty)| value(ty, 5000, true))).collect()
}

fn encode_chunk(encoder: &mut ChunkEncoder, rows: &[Row]) -> RowChunk {
    let model = encoder.model().clone();
    let mut chunk = RowChunk::new(rows.len());
    let fields = model.dimension_ids().map(Field::Dimension).chain(model.measure_ids().map(Field::Measure));
    for (column, field) in fields.enumerate() {
        let values = rows.iter().map(|row| &row[column]);
        let cells = match (encoder.get_or_create_interner(field).unwrap(), field) {
            (Some(interner), _) => {
                let id = |value: &Value| {
                    let mut bytes = Vec::new();
                    value.write_binary(field.expression(&model).unwrap().ty.unwrap(), &mut bytes);
                    interner.intern((!value.is_null()).then_some(&bytes)).unwrap()
                };
                FieldData::Ids(values.map(id).collect())
            }
            (None, Field::Measure(id)) if model.measure(id).function == Function::Count => {
                FieldData::Counts(values.map(|value| (!value.is_null()).into()).collect())
            }
            (None, _) => FieldData::Values(values.cloned().collect()),
        };
        chunk.set_field(&model, field, cells);
    }
    chunk
}

/// Adds `rows` as `segments` new segments.
fn load_segments(encoder: ChunkEncoder, rows: &[Row], segments: usize) -> Arc<CubeVersion> {
    let mut loader = SegmentLoader::new(encoder, &ReverseCollator, Arc::default());
    for (position, rows) in rows.chunks(700).enumerate() {
        let chunk = encode_chunk(&mut loader.encoder, rows);
        loader.add_chunks(vec![(position % segments, chunk)]).unwrap();
    }
    loader.finish(&vec![PartitionRange::ALL; segments]).unwrap()
}

fn get_dictionary<'a>(version: &'a CubeVersion, source: &'a CodeSource) -> &'a Dictionary {
    source.dictionary(version)
}

fn random_source(random: &mut Rng, version: &CubeVersion) -> CodeSource {
    if random.u8(..5) > 0 {
        let dimensions = if random.u8(..4) == 0 { DIMENSIONS.len() } else { 4 };
        return CodeSource::Dimension(DimensionId(random.u16(..dimensions as u16)));
    }
    let dimensions: Vec<_> = (0..4).filter(|_| random.u8(..3) == 0).map(DimensionId).collect();
    let cells: usize = dimensions.iter().map(|&id| version.dictionary(id).len()).product();
    let dictionary = Arc::new(Dictionary::new(Type::Int4, (1..=4).map(Value::Int)));
    CodeSource::Mapped(Arc::new(CodeMapping::create_dense(
        dimensions,
        (0..cells).map(|_| Code(random.u32(..5))).collect(),
        dictionary,
    )))
}

fn random_filter(random: &mut Rng, version: &CubeVersion, depth: u8) -> ScanFilter {
    if depth > 0 && random.u8(..3) > 0 {
        let terms = (0..random.u8(..4)).map(|_| random_filter(random, version, depth - 1)).collect();
        return if random.u8(..4) == 0 { ScanFilter::Any(terms) } else { ScanFilter::All(terms) };
    }
    let source = random_source(random, version);
    let len = get_dictionary(version, &source).len() as u32;
    let ranges = (0..random.u8(1..4)).map(|_| {
        let start = random.u32(..len);
        start..if random.bool() { start + 1 } else { random.u32(start..=len) }
    });
    ScanFilter::In(source, CodeSet::from_ranges(ranges))
}

fn random_scan(random: &mut Rng, version: &CubeVersion) -> ScanRequest {
    let keys = match random.u8(..12) {
        0 => version.model().dimension_ids().map(CodeSource::Dimension).collect(),
        keys => (0..keys % 4).map(|_| random_source(random, version)).collect(),
    };
    let aggregate = |random: &mut Rng| {
        let source = random_source(random, version);
        let input = match random.choice([
            Function::Count,
            Function::Sum,
            Function::Min,
            Function::Max,
            Function::CountDistinct,
        ]) {
            Some(Function::Sum) if !get_dictionary(version, &source).ty().is_number() => {
                AggregateInput::Measure(MeasureId::ROWS)
            }
            Some(function) if random.u8(..3) == 0 => AggregateInput::Codes(function, source),
            _ => AggregateInput::Measure(MeasureId(random.u16(..=MEASURES.len() as u16))),
        };
        ScanAggregate { input, filter: (random.u8(..5) == 0).then(|| random_filter(random, version, 1)) }
    };
    let aggregates = (0..random.u8(..5)).map(|_| aggregate(random)).collect();
    ScanRequest { filter: random_filter(random, version, 2), keys, aggregates }
}

fn compute_code(version: &CubeVersion, source: &CodeSource, row: &Row) -> Code {
    let of = |id: DimensionId| version.dictionary(id).find_code(&row[id.index()]).unwrap();
    match source {
        CodeSource::Dimension(id) => of(*id),
        CodeSource::Mapped(mapping) => {
            mapping.codes
                [mapping.dimensions.iter().fold(0, |cell, &id| cell * version.dictionary(id).len() + of(id).index())]
        }
    }
}

fn matches_filter(version: &CubeVersion, filter: &ScanFilter, row: &Row) -> bool {
    match filter {
        ScanFilter::In(source, set) => set.contains(compute_code(version, source, row)),
        ScanFilter::All(terms) => terms.iter().all(|term| matches_filter(version, term, row)),
        ScanFilter::Any(terms) => terms.iter().any(|term| matches_filter(version, term, row)),
    }
}

fn add_values(left: Value, right: Value) -> Value {
    match (left, right) {
        (Value::Float(left), Value::Float(right)) => Value::Float(left + right),
        (Value::Interval(left), Value::Interval(right)) => Value::Interval(left.checked_add(right).unwrap()),
        (Value::Numeric(left), Value::Numeric(right)) => Value::Numeric(left.add(&right)),
        other => panic!("cannot add {other:?}"),
    }
}

fn compute_expected_value(version: &CubeVersion, aggregate: &ScanAggregate, rows: &[&Row]) -> Value {
    let rows = rows.iter().filter(|row| aggregate.filter.iter().all(|filter| matches_filter(version, filter, row)));
    let (function, mut values): (_, Vec<Value>) = match &aggregate.input {
        AggregateInput::Measure(id) | AggregateInput::States(id) => (
            version.model().measure(*id).function,
            rows.map(|row| row[DIMENSIONS.len() + id.index()].clone()).collect(),
        ),
        AggregateInput::Codes(function, source) => (
            *function,
            rows.map(|row| get_dictionary(version, source).value(compute_code(version, source, row)).clone()).collect(),
        ),
    };
    values.retain(|value| !value.is_null());
    let result = match (function, values.first()) {
        (Function::Count, _) => Some(Value::Int(values.len() as i64)),
        (Function::CountDistinct, _) => Some(Value::Int(values.iter().collect::<HashSet<_>>().len() as i64)),
        (Function::Min, _) => values.into_iter().min_by(compare_reversed_text),
        (Function::Max, _) => values.into_iter().max_by(compare_reversed_text),
        (Function::Sum, Some(Value::Int(_))) => {
            let sum: i128 = values.iter().filter_map(crate::value::encode_i64).map(i128::from).sum();
            Some(sum.try_into().map_or(Value::Numeric(Numeric::from_scaled(sum, 0)), Value::Int))
        }
        (Function::Sum, _) => values.into_iter().reduce(add_values),
        _ => unreachable!("the model has no other function"),
    };
    result.unwrap_or(Value::Null)
}

fn assert_scan_matches(version: &Arc<CubeVersion>, scan: &ScanRequest, rows: &[Row]) {
    let mut groups: BTreeMap<Vec<Code>, Vec<&Row>> = scan.keys.is_empty().then(Default::default).into_iter().collect();
    for row in rows.iter().filter(|row| matches_filter(version, &scan.filter, row)) {
        groups.entry(scan.keys.iter().map(|key| compute_code(version, key, row)).collect()).or_default().push(row);
    }
    let actual = version.prepare_scan(scan.clone()).run(&AtomicBool::new(false)).unwrap();
    assert_eq!(actual.group_count, groups.len(), "{scan:?}");
    for group in 0..actual.group_count {
        let key: Vec<_> = actual.keys.iter().map(|codes| codes[group]).collect();
        let rows = groups.remove(&key).unwrap_or_else(|| panic!("no group {key:?} in {scan:?}"));
        for (requested, values) in scan.aggregates.iter().zip(&actual.values) {
            assert_eq!(
                values[group],
                compute_expected_value(version, requested, &rows),
                "{requested:?} for {key:?} in {scan:?}"
            );
        }
    }
}

fn assert_random_scans_match(random: &mut Rng, version: &Arc<CubeVersion>, rows: &[Row], scans: usize) {
    for scan in 0..scans {
        if scan % 4 == 0 {
            // This pushes every column out of the cache.
            version.memory().reserve(MemoryPoolKind::BuildBuffer).force_resize(1 << 40);
        }
        assert_scan_matches(version, &random_scan(random, version), rows);
    }
}

/// A cube of random rows in three segments, in a directory that goes with it.
fn build_random_cube(
    random: &mut Rng,
    model: &Arc<Model>,
    rows: usize,
) -> (tempfile::TempDir, Vec<Row>, Arc<CubeVersion>) {
    let directory = tempfile::tempdir().unwrap();
    let rows: Vec<_> = (0..rows).map(|row| random_row(random, row < 700)).collect();
    let version = load_segments(
        ChunkEncoder::new(&Storage::open(directory.path(), MemoryManager::new(1 << 30)).unwrap(), model),
        &rows,
        3,
    );
    (directory, rows, version)
}

fn create_grouped_scan(dimensions: &[u16]) -> ScanRequest {
    let keys = dimensions.iter().map(|&id| CodeSource::Dimension(DimensionId(id))).collect();
    let aggregates = (0..=MEASURES.len() as u16)
        .map(|id| ScanAggregate { input: AggregateInput::Measure(MeasureId(id)), filter: None });
    ScanRequest { filter: ScanFilter::All(Vec::new()), keys, aggregates: aggregates.collect() }
}

#[test]
fn scans_match_the_rows_after_reopen_extend_merge_and_overlay() {
    let mut random = Rng::with_seed(1);
    let model = create_model(&[&[2, 0, 1, 3], &[1, 2], &[0], &[5, 0]]);
    let (directory, mut rows, built) = build_random_cube(&mut random, &model, 4000);
    assert_random_scans_match(&mut random, &built, &rows, 150);

    let restarted = Storage::open(directory.path(), MemoryManager::new(1 << 30)).unwrap();
    let reopened = CubeVersion::open(&restarted, model.clone(), built.to_manifest(), None).unwrap();
    assert_random_scans_match(&mut random, &reopened, &rows, 100);

    built.warm_cache();
    rows.extend((0..1000).map(|_| random_row(&mut random, true)));
    let extended = load_segments(ChunkEncoder::from_version(&built), &rows[4000..], 1);
    assert_random_scans_match(&mut random, &extended, &rows, 100);

    let ids: Vec<_> = extended.segments().map(|segment| segment.id).collect();
    let merged = extended.merge_segments(&ids[1..], &AtomicBool::new(false)).unwrap();
    let merged = CubeVersion::open(&restarted, model.clone(), merged.to_manifest(), Some(&reopened)).unwrap();
    assert_random_scans_match(&mut random, &merged, &rows, 50);

    rows.extend((0..300).map(|_| random_row(&mut random, true)));
    let mut encoder = ChunkEncoder::from_version(&merged);
    let chunks = vec![encode_chunk(&mut encoder, &rows[5000..])];
    let with_overlay =
        build::build_overlay(encoder, chunks, &model.dimension_ids().collect::<Vec<_>>(), &ReverseCollator).unwrap();
    assert_random_scans_match(&mut random, &with_overlay, &rows, 50);
    assert_random_scans_match(&mut random, &built, &rows[..4000], 50);
}

#[test]
fn a_scan_that_is_shared_among_threads_agrees_with_the_rows() {
    let mut random = Rng::with_seed(2);
    let (_directory, rows, version) = build_random_cube(&mut random, &create_model(&[&[0]]), 140_000);
    assert_scan_matches(&version, &create_grouped_scan(&[3, 1]), &rows);
    assert_random_scans_match(&mut random, &version, &rows, 10);
}

#[test]
fn a_build_with_little_memory_writes_shorter_runs() {
    let (mut random, model, directory) = (Rng::with_seed(7), create_model(&[&[1, 2]]), tempfile::tempdir().unwrap());
    let rows: Vec<_> = (0..20_000).map(|_| random_row(&mut random, false)).collect();
    let [large_storage, small_storage] =
        [1 << 30, 20 << 20].map(|bytes| Storage::open(directory.path(), MemoryManager::new(bytes)).unwrap());
    let [few, many] = [&large_storage, &small_storage]
        .map(|storage| load_segments(ChunkEncoder::new(storage, &model), &rows, 1).to_manifest());
    assert!(few.files().count() < many.files().count());
    assert_random_scans_match(&mut random, &CubeVersion::open(&large_storage, model, many, None).unwrap(), &rows, 10);
}

#[test]
fn coarse_queries_use_default_cuboids_instead_of_the_base_cuboid() {
    let (_directory, rows, version) = build_random_cube(&mut Rng::with_seed(3), &create_model(&[]), 20_000);
    for dimensions in [&[0][..], &[2], &[1, 3], &[0, 2]] {
        let scan = create_grouped_scan(dimensions);
        assert_ne!(version.prepare_scan(scan.clone()).format_cuboid_name(), "base", "{dimensions:?}");
        assert_scan_matches(&version, &scan, &rows);
    }
}

#[test]
fn a_filter_on_the_sort_order_reads_only_its_rows() {
    let (_directory, rows, version) = build_random_cube(&mut Rng::with_seed(4), &create_model(&[&[0, 5]]), 9000);
    version.warm_cache();
    let filter = ScanFilter::In(CodeSource::Dimension(DimensionId(5)), CodeSet::from_codes([Code(7), Code(900)]));
    let scan = ScanRequest { filter, ..create_grouped_scan(&[0, 5]) };
    let groups = version.prepare_scan(scan.clone()).run(&AtomicBool::new(false)).unwrap();
    assert_eq!(groups.rows_read, groups.group_count as u64);
    assert_scan_matches(&version, &scan, &rows);
}

#[test]
fn a_scan_stops_when_cancelled_or_too_large() {
    let (_directory, _, version) = build_random_cube(&mut Rng::with_seed(5), &create_model(&[&[0]]), 2000);
    let scan = version.prepare_scan(create_grouped_scan(&[4]));
    assert!(matches!(scan.run(&AtomicBool::new(true)), Err(ScanError::Cancelled)));
    let mut others = version.memory().reserve(MemoryPoolKind::Query);
    others.force_resize(version.memory().pool_limit(MemoryPoolKind::Query));
    assert!(matches!(scan.run(&AtomicBool::new(false)), Err(ScanError::TooLarge)));
    drop(others);
    assert!(scan.run(&AtomicBool::new(false)).is_ok());
}

#[test]
fn a_changed_byte_gives_an_error_or_the_right_answer() {
    let (mut random, model) = (Rng::with_seed(6), create_model(&[&[0]]));
    let (directory, rows, version) = build_random_cube(&mut random, &model, 60);
    let manifest = version.to_manifest();
    let scan = create_grouped_scan(&(0..DIMENSIONS.len() as u16).collect::<Vec<_>>());
    let mut errors = 0;
    for _ in 0..100 {
        let stored = random.choice(manifest.files().collect::<Vec<_>>()).unwrap();
        let file = std::fs::File::options().read(true).write(true).open(directory.path().join(&stored.name)).unwrap();
        let (position, mut byte) = (random.u64(..stored.size_bytes), [0]);
        file.read_exact_at(&mut byte, position).unwrap();
        file.write_all_at(&[byte[0] ^ 1 << random.u8(..8)], position).unwrap();
        match CubeVersion::open(
            &Storage::open(directory.path(), MemoryManager::new(1 << 20)).unwrap(),
            model.clone(),
            manifest.clone(),
            None,
        ) {
            Ok(damaged) if damaged.prepare_scan(scan.clone()).run(&AtomicBool::new(false)).is_ok() => {
                assert_scan_matches(&damaged, &scan, &rows)
            }
            _ => errors += 1,
        }
        file.write_all_at(&byte, position).unwrap();
    }
    assert!(errors > 50);
}
