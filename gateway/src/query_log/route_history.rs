//! [`RouteHistory`]: how long the queries of one plan have taken on each route, and which route that recommends.
//!
//! One slow answer proves nothing, since it may have filled a cache. After two in a row, the query is forwarded for as long
//! as that is faster. The cube is tried again now and then, at a bounded share of the total time.

use std::time::Duration;

use cubegate_engine::miss::Miss;
use parking_lot::Mutex;

/// The cube is tried again once the forwarded queries have taken this many times as long as its last answer.
const RETRY_FACTOR: u32 = 20;
/// An answer may take this many times as long as forwarding, plus a margin.
pub const MAX_SLOWDOWN: f64 = 1.2;

const MEASURED_SLOWER: Miss = Miss::Slower("has taken longer than forwarding");

#[derive(Default)]
pub struct RouteHistory(Mutex<RouteTimes>);

#[derive(Default)]
struct RouteTimes {
    /// The last two attempts to answer, the newer first.
    attempt_times: [Duration; 2],
    /// Why the last attempt has failed.
    miss: Option<Miss>,
    /// Of the last forwarded query.
    forward_time: Option<Duration>,
    /// From the upstream's cost of the statement. It errs on the short side.
    estimated_forward_time: Option<Duration>,
    /// Of those forwarded since the last attempt.
    total_forward_time: Duration,
    accepted: Option<AcceptedCost>,
}

/// Of the largest statement that has passed the comparison of estimated costs.
#[derive(Clone, Copy)]
pub struct AcceptedCost {
    pub value_count: usize,
    pub avoids_nested_loops: bool,
}

pub enum RouteAdvice {
    Answer,
    /// It needs [`RouteHistory::record_estimate`] to decide.
    Estimate,
    Forward(Miss),
}

impl RouteHistory {
    /// An attempt that takes no longer than `margin` is always made.
    pub fn advise_route(&self, margin: Duration) -> RouteAdvice {
        let times = self.0.lock();
        let attempt_time = times.attempt_times[0].min(times.attempt_times[1]);
        if attempt_time <= margin || times.total_forward_time >= RETRY_FACTOR * attempt_time {
            return RouteAdvice::Answer;
        }
        match (&times.miss, times.forward_time.or(times.estimated_forward_time)) {
            (Some(miss), _) => RouteAdvice::Forward(miss.clone()),
            (None, Some(time)) if attempt_time > time.mul_f64(MAX_SLOWDOWN) + margin => {
                RouteAdvice::Forward(MEASURED_SLOWER)
            }
            (None, Some(_)) => RouteAdvice::Answer,
            (None, None) => RouteAdvice::Estimate,
        }
    }

    /// `miss` is set if the attempt has failed.
    pub fn record_attempt(&self, elapsed: Duration, miss: Option<Miss>) {
        let mut times = self.0.lock();
        (times.attempt_times, times.miss) = ([elapsed, times.attempt_times[0]], miss);
        times.total_forward_time = Duration::ZERO;
    }

    pub fn record_forward(&self, elapsed: Duration) {
        let mut times = self.0.lock();
        times.forward_time = Some(elapsed);
        times.total_forward_time += elapsed;
    }

    pub fn record_estimate(&self, forward_time: Duration) {
        self.0.lock().estimated_forward_time = Some(forward_time);
    }

    /// `None` unless a statement of about this size has been accepted.
    pub fn find_accepted_cost(&self, value_count: usize) -> Option<AcceptedCost> {
        self.0.lock().accepted.filter(|accepted| value_count <= 2 * accepted.value_count)
    }

    pub fn accept_cost(&self, cost: AcceptedCost) {
        let accepted = &mut self.0.lock().accepted;
        *accepted = accepted.filter(|earlier| earlier.value_count > cost.value_count).or(Some(cost));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MARGIN: Duration = Duration::from_millis(2);

    /// The total time of 1,000 queries that follow the advice.
    fn simulate_queries(answer_ms: u64, forward_ms: u64, estimate_ms: u64) -> u64 {
        let (history, mut total_ms) = (RouteHistory::default(), 0);
        for _ in 0..1000 {
            if matches!(history.advise_route(MARGIN), RouteAdvice::Estimate) {
                history.record_estimate(Duration::from_millis(estimate_ms));
            }
            if matches!(history.advise_route(MARGIN), RouteAdvice::Answer) {
                history.record_attempt(Duration::from_millis(answer_ms), None);
                total_ms += answer_ms;
            } else {
                history.record_forward(Duration::from_millis(forward_ms));
                total_ms += forward_ms;
            }
        }
        total_ms
    }

    #[test]
    fn the_total_time_is_near_that_of_the_faster_route() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (answer_ms, forward_ms) = (random.u64(1..300), random.u64(10..300));
            let total_ms = simulate_queries(answer_ms, forward_ms, random.u64(0..=forward_ms));
            let limit_ms = 1000.0 * (MAX_SLOWDOWN * answer_ms.min(forward_ms) as f64 + 2.0) + forward_ms as f64;
            assert!(total_ms as f64 <= limit_ms, "{answer_ms} ms against {forward_ms} ms: {total_ms} ms in all");
        }
    }
}
