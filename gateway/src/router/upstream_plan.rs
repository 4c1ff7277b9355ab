//! Reads what the router needs to know of a plan from `EXPLAIN (FORMAT json)`.

use serde::Deserialize;

/// The node that gives a scan's rows.
const INLINE_ROWS_NODE: &str = "Function Scan";

#[derive(Deserialize)]
struct ExplainOutput {
    #[serde(rename = "Plan")]
    plan: UpstreamPlan,
}

#[derive(Deserialize)]
pub struct UpstreamPlan {
    #[serde(rename = "Total Cost")]
    pub cost: f64,
    #[serde(rename = "Node Type")]
    node_type: String,
    #[serde(rename = "Parent Relationship", default)]
    relationship: String,
    #[serde(rename = "Plans", default)]
    children: Vec<UpstreamPlan>,
}

impl UpstreamPlan {
    pub fn parse(json: &[u8]) -> Option<UpstreamPlan> {
        let [output]: [ExplainOutput; 1] = serde_json::from_str(&String::from_utf8_lossy(json)).ok()?;
        Some(output.plan)
    }

    fn any(&self, test: &impl Fn(&UpstreamPlan) -> bool) -> bool {
        test(self) || self.children.iter().any(|child| child.any(test))
    }

    /// Whether a subquery that is run for each outer row reads a scan's rows.
    pub fn has_inline_rows_in_subplan(&self) -> bool {
        self.any(&|node| node.relationship == "SubPlan" && node.any(&|inner| inner.node_type == INLINE_ROWS_NODE))
    }

    /// Whether it has a join whose time is the product of the sizes of its sides.
    pub fn has_unindexed_nested_loop(&self) -> bool {
        let is_unindexed = |side: &UpstreamPlan| {
            side.relationship == "Inner" && side.any(&|node| matches!(&*node.node_type, INLINE_ROWS_NODE | "Seq Scan"))
        };
        self.any(&|node| node.node_type == "Nested Loop" && node.children.iter().any(is_unindexed))
    }
}
