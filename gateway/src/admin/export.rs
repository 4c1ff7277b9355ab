//! Exports every definition in a metastore as the SQL that recreates it.
//!
//! The meaning of a definition's text depends on its author's session settings, so those are set before it.

use std::collections::BTreeMap;

use cubegate_engine::lexer::quote::{identifier, literal};
use cubegate_metastore::access::AccessRule;
use cubegate_metastore::{CubeRecord, Metastore};

use super::access;
use crate::ddl::definition::ParsedDefinition;
use crate::error::PgError;
use crate::postgres::catalog::options;
use crate::postgres::format_search_path;

#[derive(Default)]
struct ExportScript {
    statements: Vec<String>,
    /// What the statements so far have set.
    settings: BTreeMap<&'static str, String>,
}

/// Each statement ends in a semicolon. Cubes come before rules, and both in the order of their creation.
pub async fn export_statements(metastore: &Metastore) -> Result<Vec<String>, PgError> {
    let (mut cubes, mut rules) = (metastore.list_cubes().await?, metastore.list_rules().await?);
    cubes.retain(|cube| cube.replaces.is_none());
    rules.sort_by(|a, b| a.created_at.total_cmp(&b.created_at));
    let mut script = ExportScript::default();
    cubes.iter().for_each(|cube| script.add_cube(cube));
    for record in &rules {
        script.add_rule(
            &record.rule,
            cubes.iter().any(|cube| access::is_rule_on_model(&record.rule, &cube.resolved.model)),
        );
    }
    script.statements.extend(script.settings.keys().map(|name| format!("RESET {name};")));
    Ok(script.statements)
}

impl ExportScript {
    fn add_cube(&mut self, CubeRecord { resolved, options, .. }: &CubeRecord) {
        if !resolved.search_path.is_empty() {
            self.add_setting("search_path", format_search_path(&resolved.search_path));
        }
        self.statements
            .push(format!("{};", ParsedDefinition::from_model(&resolved.model, options::to_settings(options))));
        if !options.is_enabled {
            self.statements.push(format!("ALTER CUBE {} DISABLE;", identifier(&resolved.model.name)));
        }
    }

    /// A rule outlives its cube, but cannot be made again without it.
    fn add_rule(&mut self, rule: &AccessRule, has_cube: bool) {
        let definition = access::format_definition(rule);
        if !has_cube {
            let comment = format!("-- In force, but its cube has been dropped: {definition};");
            return self.statements.push(comment.replace(['\r', '\n'], " "));
        }
        if let Some(policy) = &rule.policy {
            self.add_setting("search_path", format_search_path(&policy.search_path));
            self.add_setting("DateStyle", literal(&policy.date_style));
            self.add_setting("TimeZone", literal(&policy.time_zone));
        }
        self.statements.push(definition + ";");
    }

    fn add_setting(&mut self, name: &'static str, value: String) {
        if self.settings.get(name) != Some(&value) {
            self.statements.push(format!("SET {name} = {value};"));
            self.settings.insert(name, value);
        }
    }
}
