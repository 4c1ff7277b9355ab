//! The request body that alters a cube, and its translation to `ALTER CUBE` clauses.

use std::collections::BTreeMap;

use serde::Deserialize;
use utoipa::ToSchema;

use super::input::{Constant, Fragment, Name, Wait, bad_request, format_clause};
use crate::http::error::ApiError;

/// One statement's worth: `enabled`, or `name`, or `set`, or `add_joins`, `add` and `drop`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Alteration {
    enabled: Option<bool>,
    /// The cube's new name.
    name: Option<Name>,
    /// Options, such as `freshness`, and their values.
    #[serde(default)]
    set: BTreeMap<String, Constant>,
    #[serde(default)]
    add_joins: Vec<LookupJoin>,
    #[serde(default)]
    add: Parts,
    #[serde(default)]
    drop: Parts,
    #[serde(default)]
    wait: Wait,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct LookupJoin {
    schema: Option<Name>,
    table: Name,
    alias: Option<Name>,
    /// The join condition, as in `CREATE CUBE`.
    on: Fragment,
}

/// Each as in `CREATE CUBE`. A cuboid or an index is its dimensions, with commas.
#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Parts {
    #[serde(default)]
    dimensions: Vec<Fragment>,
    #[serde(default)]
    measures: Vec<Fragment>,
    #[serde(default)]
    cuboids: Vec<Fragment>,
    #[serde(default)]
    detail_indexes: Vec<Fragment>,
    #[serde(default)]
    aggregation_groups: Vec<AggregationGroup>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct AggregationGroup {
    /// With commas, and with any `MANDATORY (..)`, `HIERARCHY (..)` and `JOINT (..)`.
    dimensions: Fragment,
    max_dimensions: Option<u16>,
}

impl Alteration {
    /// What follows the cube's name.
    pub fn into_sql(self) -> Result<String, ApiError> {
        let options: Vec<_> = self.set.into_iter().map(|(name, value)| format!("{} = {value}", Name(name))).collect();
        let joins = self.add_joins.iter().map(LookupJoin::format_action).collect();
        let changes = [self.drop.format_actions("DROP"), joins, self.add.format_actions("ADD")].concat();
        match (self.enabled, self.name, options.is_empty(), changes.is_empty()) {
            (None, Some(name), true, true) => Ok(format!("RENAME TO {name}")),
            (Some(enabled), None, true, true) => Ok(if enabled { "ENABLE" } else { "DISABLE" }.into()),
            (None, None, false, true) => Ok(format!("SET ({})", options.join(", "))),
            (None, None, true, false) => Ok(format!("{}{}", changes.join(", "), self.wait)),
            _ => Err(bad_request(
                "give either \"enabled\", or \"name\", or \"set\", or \"add_joins\", \"add\" and \"drop\"",
            )),
        }
    }
}

impl LookupJoin {
    fn format_action(&self) -> String {
        let schema = self.schema.as_ref().map(|schema| format!("{schema}.")).unwrap_or_default();
        format!("ADD JOIN {schema}{}{} ON ({})", self.table, format_clause("AS", self.alias.as_ref()), self.on)
    }
}

impl Parts {
    fn format_actions(&self, verb: &str) -> Vec<String> {
        let lists = [
            ("DIMENSION", &self.dimensions),
            ("MEASURE", &self.measures),
            ("CUBOID", &self.cuboids),
            ("DETAIL INDEX", &self.detail_indexes),
        ];
        let listed = lists.iter().flat_map(|(kind, list)| list.iter().map(move |sql| format!("{verb} {kind} ({sql})")));
        let groups = self.aggregation_groups.iter().map(|AggregationGroup { dimensions, max_dimensions }| {
            format!("{verb} AGGREGATION GROUP ({dimensions}){}", format_clause("MAX DIMENSIONS", *max_dimensions))
        });
        listed.chain(groups).collect()
    }
}
