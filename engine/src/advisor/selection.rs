//! Selects the cuboids with the greatest query speedup per unit of storage.
//!
//! Costs are logarithms, so that a tenfold speedup has the same weight for a fast query as for a slow one.

const SELECTION_ROUNDS: usize = 3;
/// The chosen cuboids may have as many cells as the base cuboid, and this many more, up to three times as many.
const EXTRA_CELL_BUDGET: f64 = 32e6;

pub struct WeightedQuery {
    pub weight: f64,
    /// Without any of the candidates.
    pub cost: f64,
}

pub struct CuboidCandidate {
    pub cell_count: f64,
    /// The positions of the queries that it can answer, each with its cost there.
    pub query_costs: Vec<(usize, f64)>,
}

pub struct CuboidSelector {
    pub queries: Vec<WeightedQuery>,
    pub candidates: Vec<CuboidCandidate>,
    pub base_cells: f64,
    pub max_cuboids: usize,
    /// What a cuboid must take off the weighted sum of the costs.
    pub min_gain: f64,
    /// Positions of candidates. Those that are here at the start stay while they earn their place.
    pub chosen: Vec<usize>,
}

impl CuboidSelector {
    /// A late, wide cuboid can leave little for an early one to do. So those are dropped, and their places filled again.
    pub fn select_cuboids(mut self) -> Vec<usize> {
        for _ in 0..SELECTION_ROUNDS {
            self.add_greedily();
            self.drop_redundant();
        }
        self.chosen
    }

    fn add_greedily(&mut self) {
        let budget = self.base_cells + EXTRA_CELL_BUDGET.min(2.0 * self.base_cells);
        while self.chosen.len() < self.max_cuboids {
            let costs = self.compute_query_costs();
            let remaining_cells =
                budget - self.chosen.iter().map(|&index| self.candidates[index].cell_count).sum::<f64>();
            // A cuboid also pays for taking one of the places, whatever its size.
            let weighted_size = |index: usize| self.candidates[index].cell_count + budget / self.max_cuboids as f64;
            let within_budget =
                (0..self.candidates.len()).filter(|&index| self.candidates[index].cell_count <= remaining_cells);
            let gains = within_budget
                .map(|index| (index, self.compute_gain(index, &costs)))
                .filter(|&(_, gain)| gain >= self.min_gain);
            match gains.map(|(index, gain)| (index, gain / weighted_size(index))).max_by(|a, b| a.1.total_cmp(&b.1)) {
                Some((best, _)) => self.chosen.push(best),
                None => return,
            }
        }
    }

    fn drop_redundant(&mut self) {
        for _ in 0..self.chosen.len() {
            let oldest = self.chosen.remove(0);
            if self.compute_gain(oldest, &self.compute_query_costs()) >= self.min_gain {
                self.chosen.push(oldest);
            }
        }
    }

    /// What each query costs on the best of the chosen cuboids.
    fn compute_query_costs(&self) -> Vec<f64> {
        let mut costs: Vec<_> = self.queries.iter().map(|query| query.cost).collect();
        for &(query, cost) in self.chosen.iter().flat_map(|&index| &self.candidates[index].query_costs) {
            costs[query] = costs[query].min(cost);
        }
        costs
    }

    fn compute_gain(&self, candidate: usize, costs: &[f64]) -> f64 {
        let query_costs = self.candidates[candidate].query_costs.iter();
        query_costs.map(|&(query, cost)| self.queries[query].weight * (costs[query] - cost).max(0.0)).sum()
    }
}
