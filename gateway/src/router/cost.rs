//! Compares the cost of an answer from a cube with that of forwarding.
//!
//! Before a costly statement is sent upstream, PostgreSQL estimates both it and the original. Estimates can be far off, so
//! the [measured times](crate::query_log::RouteHistory) have the last word. `cubegate.pushdown = off` skips both.

use std::time::Duration;

use cubegate_engine::executor::{UpstreamLoad, UpstreamQuery};
use cubegate_engine::miss::Miss;

use super::RouteError;
use super::execution_context::GatewayExecutionContext;
use super::upstream_plan::UpstreamPlan;
use crate::protocol::frontend::FormatCodes;
use crate::query_log::{AcceptedCost, MAX_SLOWDOWN, RouteAdvice};

/// The least time that one unit of PostgreSQL's cost is taken to stand for.
const MIN_UNIT_TIME: Duration = Duration::from_micros(2);
/// Printing, sending and parsing one value, in those units.
const VALUE_COST: f64 = 0.1;
/// About two milliseconds.
const COST_MARGIN: f64 = 500.0;
/// The original's subquery may use an index, whose cost PostgreSQL overrates when it cannot see the outer values.
const MAX_CORRELATED_RATIO: f64 = 0.2;
/// A join with no more values than this is quick under any plan.
const MAX_UNCHECKED_JOIN_VALUES: usize = 1000;

/// Releases before 18 add this to the cost of a nested loop that is disabled and cannot be avoided.
const DISABLED_NODE_COST: f64 = 1e10;
/// That cost would otherwise have the statement compiled.
pub const AVOID_NESTED_LOOPS: [&str; 2] = ["SET LOCAL enable_nestloop = off", "SET LOCAL jit = off"];

const ESTIMATED_SLOWER: Miss = Miss::Slower("is estimated to take longer than forwarding");

/// In the units of PostgreSQL's planner.
#[derive(Clone, Copy)]
pub struct CostComparison {
    pub rewritten: f64,
    pub original: f64,
}

impl GatewayExecutionContext<'_> {
    /// Fails if the earlier queries of this plan speak for forwarding.
    pub async fn check_history(&mut self) -> Result<(), RouteError> {
        while self.bind_check.settings.pushdown {
            match self.history.advise_route(self.router.slow_answer_time) {
                RouteAdvice::Answer => break,
                RouteAdvice::Forward(miss) => return Err(miss.into()),
                RouteAdvice::Estimate => {
                    let cost = self.explain_upstream(self.request.query.sql()).await?.cost;
                    self.history.record_estimate(MIN_UNIT_TIME.saturating_mul(cost as u32));
                }
            }
        }
        Ok(())
    }

    /// The rows that are sent have no index and no statistics, so a join of many is planned without nested loops.
    pub async fn compare_costs(&mut self, query: UpstreamQuery<'_>, load: UpstreamLoad) -> Result<(), RouteError> {
        let UpstreamLoad { value_count, scan_count, has_correlated_scan } = load;
        let (transfer_cost, is_large) = (VALUE_COST * value_count as f64, value_count > MAX_UNCHECKED_JOIN_VALUES);
        let needs_plan = match query.reads_tables {
            true => value_count > 0 && (is_large || has_correlated_scan || self.reads_fact_table),
            false => is_large && (has_correlated_scan || scan_count > 1),
        };
        self.avoids_nested_loops = false;
        if !needs_plan && transfer_cost <= COST_MARGIN {
            return Ok(());
        } else if let Some(accepted) = self.history.find_accepted_cost(value_count).filter(|_| !self.request.is_explain)
        {
            self.avoids_nested_loops = needs_plan && accepted.avoids_nested_loops;
            return Ok(());
        }
        let original = match self.bind_check.settings.pushdown {
            true => Some(self.explain_upstream(self.request.query.sql()).await?.cost),
            false => None,
        };
        let is_within = |cost: f64, ratio: f64| original.is_none_or(|original| cost <= ratio * original + COST_MARGIN);
        let (mut rewritten, mut max_ratio) = (transfer_cost, MAX_SLOWDOWN);
        if needs_plan && is_within(rewritten, max_ratio) {
            let mut plan = self.explain_upstream(query.sql).await?;
            if is_large && self.may_change_settings && plan.has_unindexed_nested_loop() {
                self.avoids_nested_loops = true;
                plan = Some(self.explain_upstream(query.sql).await?)
                    .filter(|it| it.cost < DISABLED_NODE_COST)
                    .unwrap_or(plan);
            }
            rewritten += plan.cost;
            max_ratio = if plan.has_inline_rows_in_subplan() { MAX_CORRELATED_RATIO } else { max_ratio };
        }
        if let Some(original) = original {
            self.trace.costs = Some(CostComparison { rewritten, original });
            is_within(rewritten, max_ratio).ok_or(ESTIMATED_SLOWER)?;
            self.history.accept_cost(AcceptedCost { value_count, avoids_nested_loops: self.avoids_nested_loops });
        }
        Ok(())
    }

    async fn explain_upstream(&mut self, sql: &str) -> Result<UpstreamPlan, RouteError> {
        let query =
            UpstreamQuery { sql: &format!("EXPLAIN (FORMAT json) {sql}"), is_policy: false, reads_tables: false };
        let result = self.run_query(query, FormatCodes::default()).await??;
        let plan = result.values().next().and_then(|row| UpstreamPlan::parse((*row.first()?)?));
        Ok(plan.ok_or(Miss::Declined("the upstream has given no estimate of its cost"))?)
    }
}
