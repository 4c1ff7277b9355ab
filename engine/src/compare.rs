//! Compares the groups that two versions of a cube return for the same [`ScanRequirements`].
//!
//! Both sides use the scan that executes queries. They may differ only as PostgreSQL's own results may: in the
//! representation of equal values, and in the rounding of float sums. A [`VersionComparison`] contains no data values,
//! so it may be logged.

use std::cmp::Ordering;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use foldhash::HashMap;

use crate::aggregate::{AggregateSignature, CuboidColumn};
use crate::column::dictionary::{self, Code};
use crate::cube::{CubeVersion, OpenSegment};
use crate::executor::find_matching_codes;
use crate::model::condition::{Condition, ScanRequirements};
use crate::model::manifest::{CuboidId, Field, SegmentId};
use crate::model::{Function, MeasureId};
use crate::scan::{AggregateInput, CodeSource, ScanAggregate, ScanError, ScanFilter, ScanRequest, ScanResult};
use crate::storage::{FetchTimeout, StorageError};
use crate::value::Value;

#[derive(Debug, Default, PartialEq)]
pub struct VersionComparison {
    /// On either side.
    pub group_count: usize,
    /// The groups that one side lacks, or in which a measure differs.
    pub mismatch_count: usize,
}

impl CubeVersion {
    /// The version that has only these segments.
    pub fn with_segments(&self, segment_ids: &[SegmentId]) -> Arc<CubeVersion> {
        self.without_segments(
            &self.segments().map(|segment| segment.id).filter(|id| !segment_ids.contains(id)).collect::<Vec<_>>(),
        )
    }

    /// The version that has only one cuboid, and can be scanned for only its dimensions.
    pub fn with_cuboid(&self, cuboid: CuboidId) -> Arc<CubeVersion> {
        let mut contents = self.contents.clone();
        contents.cuboids = vec![contents.cuboids.swap_remove(cuboid.index())];
        for segment in &mut contents.segments {
            let parts = segment.cuboid_parts(cuboid).map(|part| (CuboidId::BASE, part.clone())).collect();
            *segment = Arc::new(OpenSegment { description: segment.description.clone(), parts });
        }
        CubeVersion::new(contents)
    }

    /// `other` must have every value of this version's dictionaries, as a patch of it does.
    pub fn compare(
        self: &Arc<Self>,
        other: &Arc<CubeVersion>,
        requirements: &ScanRequirements,
        cancelled: &AtomicBool,
    ) -> Result<VersionComparison, ScanError> {
        let measures: Vec<MeasureId> =
            requirements.measures.iter().copied().filter(|&id| other.is_comparable(id)).collect();
        let (left, right) = (
            self.scan_groups(requirements, &measures, cancelled)?,
            other.scan_groups(requirements, &measures, cancelled)?,
        );
        let tolerances = measures.iter().map(|&id| self.compute_rounding_bound(id)).collect::<Result<Vec<f64>, _>>()?;
        let agree = |left_index: usize, right_index: usize| {
            measures.iter().zip(&tolerances).enumerate().all(|(index, (&id, &tolerance))| {
                is_equivalent(
                    AggregateSignature::from_measure(self.model().measure(id)),
                    &left.values[index][left_index],
                    &right.values[index][right_index],
                    tolerance,
                )
            })
        };
        let by_key: HashMap<Vec<Code>, usize> = (0..right.group_count)
            .map(|group| (right.keys.iter().map(|codes| codes[group]).collect(), group))
            .collect();
        let translations: Vec<_> = requirements
            .dimensions
            .iter()
            .map(|&id| other.dictionary(id).translate_codes(self.dictionary(id)))
            .collect();
        let (mut shared, mut equal) = (0, 0);
        for left_index in 0..left.group_count {
            let key: Option<Vec<Code>> =
                left.keys.iter().zip(&translations).map(|(codes, to)| to[codes[left_index].index()]).collect();
            if let Some(&right_index) = key.and_then(|key| by_key.get(&key)) {
                shared += 1;
                equal += usize::from(agree(left_index, right_index));
            }
        }
        let groups = left.group_count + right.group_count - shared;
        Ok(VersionComparison { group_count: groups, mismatch_count: groups - equal })
    }

    /// The rounding of a float's variance or balance has no simple bound. No query is answered from the least or greatest
    /// of text that has several spellings.
    fn is_comparable(&self, measure: MeasureId) -> bool {
        let signature = AggregateSignature::from_measure(self.model().measure(measure));
        let has_variants = self.contents.dictionaries.get(Field::Measure(measure)).is_some_and(|it| it.has_variants());
        !(has_variants
            || (signature.ty.is_float() && matches!(signature.function, Function::Variance | Function::SumLast)))
    }

    fn scan_groups(
        self: &Arc<Self>,
        requirements: &ScanRequirements,
        measures: &[MeasureId],
        cancelled: &AtomicBool,
    ) -> Result<ScanResult, ScanError> {
        let scan = ScanRequest {
            filter: self.build_filter(&requirements.condition).ok_or(StorageError::Incomplete)?,
            keys: requirements.dimensions.iter().copied().map(CodeSource::Dimension).collect(),
            aggregates: measures
                .iter()
                .map(|&id| ScanAggregate { input: AggregateInput::Measure(id), filter: None })
                .collect(),
        };
        self.prepare_scan(scan).run_with_timeout(FetchTimeout::Unlimited, cancelled)
    }

    fn build_filter(&self, condition: &Condition) -> Option<ScanFilter> {
        let each = |terms: &[Condition]| terms.iter().map(|term| self.build_filter(term)).collect::<Option<_>>();
        Some(match condition {
            Condition::All(terms) => ScanFilter::All(each(terms)?),
            Condition::Any(terms) => ScanFilter::Any(each(terms)?),
            Condition::Bucket(grain, test) => self.build_filter(&Condition::Test(grain.dimension, test.clone()))?,
            Condition::Test(id, test) => {
                let codes = find_matching_codes(test, self.model().dimension(*id), self.dictionary(*id), true)?;
                ScanFilter::In(CodeSource::Dimension(*id), codes)
            }
        })
    }

    /// How far apart two orders of adding up the same floats can end: each addition rounds a total that is no larger
    /// than the sum of the terms' magnitudes.
    fn compute_rounding_bound(&self, measure: MeasureId) -> Result<f64, StorageError> {
        let (contents, field) = (&self.contents, Field::Measure(measure));
        let smallest =
            contents.cuboid_ids().min_by_key(|&id| contents.parts(id).map(|part| part.row_count).sum::<usize>());
        let mut magnitude = 0.0;
        for part in smallest.into_iter().flat_map(|cuboid| contents.parts(cuboid)) {
            let table = part.load(&contents.model, [field].into_iter(), &contents.dictionaries)?;
            let CuboidColumn::FloatSums(sums) = &**table.column(field) else { break };
            magnitude += sums.iter().map(|sum| sum.magnitude).sum::<f64>();
        }
        Ok(self.count_fact_rows() as f64 * f64::EPSILON * magnitude)
    }
}

fn is_equivalent(signature: AggregateSignature, left: &Value, right: &Value, tolerance: f64) -> bool {
    match (left, right) {
        (Value::Float(left), Value::Float(right)) if (left - right).abs() <= tolerance => true,
        _ => left == right || dictionary::compare_values(signature.ty, left, right) == Some(Ordering::Equal),
    }
}
