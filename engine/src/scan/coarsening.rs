//! Restates a scan of a grain as one of a coarser grain, so that a query by month need not read hours.
//!
//! That is possible if every filter and key treats all fine buckets within a coarse bucket alike.

use std::ops::Range;
use std::sync::Arc;

use super::{AggregateInput, CodeMapping, CodeSource, PreparedScan, ScanAggregate, ScanFilter, ScanRequest};
use crate::column::dictionary::{Code, CodeSet};
use crate::cube::CubeVersion;
use crate::model::DimensionId;
use crate::model::grain::{Grain, to_finite_position, to_position};

struct Coarsening {
    fine: DimensionId,
    coarse: DimensionId,
    /// By coarse code, the fine codes within it.
    fine_codes: Vec<Range<u32>>,
}

impl CubeVersion {
    /// As [`CubeVersion::prepare_scan`], but with the coarser grain of any pair in `grains` where that costs no more.
    pub fn prepare_coarsest_scan(self: &Arc<Self>, request: ScanRequest, grains: &[[Arc<Grain>; 2]]) -> PreparedScan {
        // An overlay has only the dimensions that the query names.
        if grains.is_empty() || self.contents.overlay.is_some() {
            return self.prepare_scan(request);
        }
        let mut best = self.prepare_scan(request.clone());
        for [fine, coarse] in grains {
            let Some(coarsened) = Coarsening::new(self, fine, coarse).convert_request(&request) else { continue };
            let scan = self.prepare_scan(coarsened);
            if scan.access_path.cost <= best.access_path.cost {
                best = scan;
            }
        }
        best
    }
}

impl Coarsening {
    fn new(version: &CubeVersion, fine: &Grain, coarse: &Grain) -> Coarsening {
        let fine_values = version.dictionary(fine.dimension).values();
        let find_code = |position| fine_values.partition_point(|value| to_position(value) < Some(position)) as u32 + 1;
        let ranges = version.dictionary(coarse.dimension).values().iter().filter_map(to_position).map(|start| {
            let end = to_finite_position(start).map_or(start + 1, |start| coarse.find_bucket(start).end.into());
            find_code(start)..find_code(end)
        });
        Coarsening {
            fine: fine.dimension,
            coarse: coarse.dimension,
            fine_codes: std::iter::once(0..1).chain(ranges).collect(),
        }
    }

    fn convert_request(&self, request: &ScanRequest) -> Option<ScanRequest> {
        let convert_aggregate = |ScanAggregate { input, filter }: &ScanAggregate| {
            let input = match input {
                AggregateInput::Codes(function, source) => {
                    AggregateInput::Codes(*function, self.convert_source(source)?)
                }
                input => input.clone(),
            };
            Some(ScanAggregate {
                input,
                filter: filter.as_ref().map_or(Some(None), |it| self.convert_filter(it).map(Some))?,
            })
        };
        Some(ScanRequest {
            filter: self.convert_filter(&request.filter)?,
            keys: request.keys.iter().map(|key| self.convert_source(key)).collect::<Option<_>>()?,
            aggregates: request.aggregates.iter().map(convert_aggregate).collect::<Option<_>>()?,
        })
    }

    fn convert_filter(&self, filter: &ScanFilter) -> Option<ScanFilter> {
        let convert_terms =
            |terms: &[ScanFilter]| terms.iter().map(|term| self.convert_filter(term)).collect::<Option<_>>();
        Some(match filter {
            ScanFilter::In(CodeSource::Dimension(dimension), set) if *dimension == self.fine => {
                let mut passing = Vec::new();
                for (code, fine_codes) in (0..).zip(&self.fine_codes) {
                    match set.clip_ranges(fine_codes.clone()).next() {
                        Some(part) if part != *fine_codes => return None,
                        part => passing.extend(part.map(|_| Code(code))),
                    }
                }
                ScanFilter::In(CodeSource::Dimension(self.coarse), CodeSet::from_codes(passing))
            }
            ScanFilter::In(source, set) => ScanFilter::In(self.convert_source(source)?, set.clone()),
            ScanFilter::All(terms) => ScanFilter::All(convert_terms(terms)?),
            ScanFilter::Any(terms) => ScanFilter::Any(convert_terms(terms)?),
        })
    }

    fn convert_source(&self, source: &CodeSource) -> Option<CodeSource> {
        match source {
            _ if !source.dimensions().contains(&self.fine) => Some(source.clone()),
            CodeSource::Mapped(mapping) if mapping.dimensions.len() == 1 => {
                let codes = self.fine_codes.iter().map(|range| {
                    match &mapping.codes[range.start as usize..range.end as usize] {
                        [first, rest @ ..] => rest.iter().all(|code| code == first).then_some(*first),
                        [] => Some(Code::NULL),
                    }
                });
                let (codes, dictionary) = (codes.collect::<Option<_>>()?, Arc::clone(&mapping.dictionary));
                Some(CodeSource::Mapped(Arc::new(CodeMapping::create_dense(vec![self.coarse], codes, dictionary))))
            }
            _ => None,
        }
    }
}
