//! `EXPLAIN CUBE`: reports a query's route by running the query through the router.

use std::sync::Arc;

use cubegate_engine::cube::CubeVersion;
use cubegate_engine::miss::Miss;
use cubegate_engine::model::Model;
use cubegate_engine::plan::Plan;
use cubegate_engine::scan::{PreparedScan, ScanResult};
use cubegate_engine::value::{Type, Value};

use super::cost::CostComparison;
use super::{QueryContext, RouteDecision, RouteError, encode};
use crate::query_log::ScanRecord;

const EXPLAIN_COLUMNS: [(&str, Type); 1] = [("QUERY PLAN", Type::Text)];

/// What an answer took, for the query log and for an explanation.
#[derive(Default)]
pub struct ExecutionTrace {
    pub cube: Option<Arc<Model>>,
    pub scans: Vec<ScanRecord>,
    /// Each scan's cuboid and number of segments, if it is to be explained.
    pub scan_descriptions: Vec<(String, usize)>,
    pub upstream_range_count: usize,
    /// The parts of split buckets that were read upstream.
    pub slice_count: usize,
    pub finished_upstream: bool,
    /// The tables that the plan reads upstream, if it is to be explained.
    upstream_tables: Vec<String>,
    /// Of the last statement whose cost was estimated.
    pub costs: Option<CostComparison>,
}

impl ExecutionTrace {
    pub fn new(plan: &Plan, is_explained: bool) -> Self {
        let upstream_tables = if is_explained { plan.upstream_tables.clone() } else { Vec::new() };
        ExecutionTrace { cube: Some(plan.scan_nodes[0].model.clone()), upstream_tables, ..ExecutionTrace::default() }
    }

    pub fn record_scan_start(&mut self, version: &CubeVersion, scan: &PreparedScan, is_explained: bool) {
        let (model, cuboid) = (version.model().clone(), scan.cuboid_order().clone());
        self.scans.push(ScanRecord { model, cuboid, usage: scan.to_access_pattern(), rows_read: 0 });
        self.scan_descriptions
            .extend(is_explained.then(|| (scan.format_cuboid_name(), scan.count_matching_segments())));
    }

    pub fn record_scan_end(&mut self, groups: &ScanResult) {
        self.scans.last_mut().into_iter().for_each(|scan| scan.rows_read = groups.rows_read);
    }

    /// The figures, and even the choice of cuboid, tell of rows and columns that a role may not be allowed to see.
    fn format_lines(&self, with_statistics: bool) -> Vec<String> {
        let route = match (self.upstream_range_count, self.finished_upstream) {
            (1.., _) if with_statistics => "cube, merged with upstream ranges",
            (_, true) => "cube, finished upstream",
            (_, false) => "cube",
        };
        let mut lines = vec![format!("route: {route}")];
        for (ScanRecord { model, rows_read, .. }, (cuboid, segment_count)) in
            self.scans.iter().zip(&self.scan_descriptions)
        {
            lines.push(format!("cube: {}", model.name));
            if with_statistics {
                lines.extend([
                    format!("cuboid: {cuboid}"),
                    format!("segments: {segment_count}"),
                    format!("rows read: {rows_read}"),
                ]);
            }
        }
        lines.extend(
            (with_statistics && self.upstream_range_count > 0)
                .then(|| format!("upstream ranges: {}", self.upstream_range_count)),
        );
        lines.extend(
            (with_statistics && self.slice_count > 0).then(|| format!("partial buckets: {}", self.slice_count)),
        );
        lines.extend(
            (!self.upstream_tables.is_empty()).then(|| format!("upstream tables: {}", self.upstream_tables.join(", "))),
        );
        lines.dedup();
        lines
    }
}

/// A statement with the explanation's columns and the query's parameters, for the upstream to prepare in its place.
pub fn format_explain_substitute(query: &str) -> String {
    format!("WITH explained AS ({query}\n) {}", encode::format_empty_select(&EXPLAIN_COLUMNS))
}

impl QueryContext<'_> {
    pub(super) async fn explain_route(&mut self, miss: Option<Miss>) -> Result<RouteDecision, RouteError> {
        // A role that may not run the query gets the error that running it would give.
        let bind_check = self.ensure_bind_check().await?;
        let mut lines = match miss.map(|miss| if bind_check.reads_fact_table { miss } else { Miss::NoCube }) {
            None => self.trace.format_lines(bind_check.has_full_access),
            Some(miss) => {
                let hint = miss.format_hint().map(|hint| format!("hint: {hint}"));
                ["route: upstream".to_owned(), format!("reason: {miss}")]
                    .into_iter()
                    .chain(hint)
                    .chain(miss.get_fix().map(|fix| format!("fix: {fix}")))
                    .collect()
            }
        };
        if let Some(CostComparison { rewritten, original }) = self.trace.costs.filter(|_| bind_check.has_full_access) {
            lines.push(format!("estimated cost: {rewritten:.0} with the cube, {original:.0} without"));
        }
        let rows = lines.into_iter().map(|line| vec![Value::Text(line.into())]).collect();
        Ok(encode::build_admin_response(self.connection, &EXPLAIN_COLUMNS, rows, &self.request.result_format).await?)
    }
}
