//! Applies rules again, under the service account, after the warehouse has changed around them.
//!
//! It takes back the grants that expose what a rule hides, which reopens a table that a guard has blocked. It also restores
//! a dropped filter, puts guards on new partitions, and brings the policies of earlier releases up to date.
//! It never removes a policy.

use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cubegate_metastore::Metastore;
use cubegate_metastore::access::{AccessRule, RuleUpdate};

use super::transaction::{RuleTransaction, TextRow};
use super::{grants, guards, policy, row_security, rules, service_caller, verify};
use crate::admin::Caller;
use crate::error::PgError;
use crate::registry::CubeRegistry;

const MIN_PERIOD: Duration = Duration::from_millis(500);
const MAX_PERIOD: Duration = Duration::from_secs(10);
/// The pause after a pass is this many times its duration, which bounds the load on the warehouse.
const PAUSE_FACTOR: u32 = 20;
/// Queries on a table queue behind a statement that waits for it.
const SET_LOCK_TIMEOUT: &str = "SET LOCAL lock_timeout = '50ms'";

pub async fn run_reapply_loop(registry: Arc<CubeRegistry>) {
    let mut applied_at = None;
    loop {
        let started = Instant::now();
        let change_token = registry.read_change_token().await.ok();
        if change_token.is_some() && change_token != applied_at {
            let outcome = reapply_rules(&registry).await;
            let outcome = outcome.inspect_err(|error| tracing::debug!("could not apply access rules again: {error}"));
            applied_at = change_token.filter(|_| outcome.is_ok());
        }
        tokio::time::sleep((started.elapsed() * PAUSE_FACTOR).clamp(MIN_PERIOD, MAX_PERIOD)).await;
    }
}

async fn reapply_rules(registry: &CubeRegistry) -> Result<(), PgError> {
    let metastore = &registry.store()?.metastore;
    let rules: Vec<AccessRule> = metastore.list_rules().await?.into_iter().map(|record| record.rule).collect();
    if rules.is_empty() {
        return Ok(());
    }
    let client = registry.service_pool.acquire_client().await?;
    let (caller, request_loop) = service_caller::create_caller(&client).await?;
    let reapplying = async move {
        let caller = &caller;
        let pass = ReapplyPass { registry, metastore, caller };
        // A failure for one rule or table does not keep the others waiting.
        let mut outcomes = Vec::new();
        let (ready, without_exempt_roles): (Vec<_>, Vec<_>) =
            rules.into_iter().partition(|rule| rule.exempt_roles.is_some());
        let mut exposed: Vec<_> = find_exposing_grants(&RuleTransaction::new(caller), &ready).await?;
        exposed.dedup_by(|[one, ..], [other, ..]| one == other);
        let exposed = exposed.iter().filter_map(|[rule_index, ..]| ready.get(rule_index.parse::<usize>().ok()?));
        for rule in exposed.chain(&without_exempt_roles) {
            outcomes.push(pass.reapply(rule, Repair::RevokeGrants).await);
        }
        let unfiltered = policy::find_missing(&RuleTransaction::new(caller), &ready).await?;
        for rule in unfiltered.iter().filter_map(|[rule_index, _]| ready.get(rule_index.parse::<usize>().ok()?)) {
            outcomes.push(pass.reapply(rule, Repair::RestorePolicy).await);
        }
        for [table_sql] in RuleTransaction::new(caller).query(row_security::UNCONDITIONAL_TABLES_SQL).await? {
            let upgrade = async |transaction: &mut RuleTransaction<'_>, _: &mut RuleUpdate| {
                row_security::upgrade_allow_all(transaction, &table_sql).await
            };
            outcomes.push(pass.run_in_transaction(upgrade).await);
        }
        if !guards::find_missing_guards(&RuleTransaction::new(caller), &guards::list_guards(&ready)).await?.is_empty() {
            outcomes.push(pass.install_guards().await);
        }
        outcomes.into_iter().collect()
    };
    tokio::join!(reapplying, request_loop).0
}

/// Rows of the rule's index, whether the grant is on the rule's own table, the relation, the grantee and the privilege.
async fn find_exposing_grants(
    transaction: &RuleTransaction<'_>,
    rules: &[AccessRule],
) -> Result<Vec<TextRow<5>>, PgError> {
    transaction.query(&guards::format_query(&guards::list_guards(rules), include_str!("sql/exposing_grants.sql"))).await
}

/// Each has a transaction of its own, so that a policy which cannot be restored keeps no grant from being revoked.
enum Repair {
    RevokeGrants,
    RestorePolicy,
}

struct ReapplyPass<'a> {
    registry: &'a CubeRegistry,
    metastore: &'a Metastore,
    caller: &'a Caller,
}

impl ReapplyPass<'_> {
    /// Runs `action` in a transaction of the warehouse and one of the metastore, while no rule can be created or dropped.
    async fn run_in_transaction(
        &self,
        action: impl AsyncFnOnce(&mut RuleTransaction<'_>, &mut RuleUpdate) -> Result<(), PgError>,
    ) -> Result<(), PgError> {
        let (mut store, mut transaction) =
            (self.metastore.begin_rule_update().await?, RuleTransaction::new(self.caller));
        let changing = async {
            transaction.begin().await?;
            transaction.execute(SET_LOCK_TIMEOUT).await?;
            action(&mut transaction, &mut store).await
        };
        let outcome = changing.await;
        rules::finish_transaction(&transaction, outcome).await?;
        Ok(store.commit().await?)
    }

    async fn reapply(&self, listed: &AccessRule, repair: Repair) -> Result<(), PgError> {
        self.run_in_transaction(async |transaction, store| {
            let active_rules = store.list_rules().await?;
            let is_listed = |rule: &&AccessRule| (&rule.cube, &rule.name) == (&listed.cube, &listed.name);
            let Some(mut rule) = active_rules.iter().find(is_listed).cloned() else { return Ok(()) };
            if rule.exempt_roles.is_none() {
                rule.exempt_roles = Some(verify::list_exempt_roles(self.registry, transaction, &rule).await?);
                store.set_exempt_roles(&rule).await?;
            }
match repair { Repair::RevokeGrants => revoke_grants(transaction, store, &rule, &active_rules).await?, Repair::RestorePolicy => policy::restore(transaction, &rule).await? }
            if !transaction.ddl.is_empty() {
                store.add_audit_entry("reapply", &rule, &rules::build_audit_details(transaction, &rule).await?).await?;
                tracing::warn!(rule = rule.name, cube = rule.cube, ddl = ?transaction.ddl, "applying an access rule again");
            }
            Ok(())
        })
        .await
    }

    /// Commits after each table, so that it never waits for one table while it holds another.
    async fn install_guards(&self) -> Result<(), PgError> {
        self.run_in_transaction(async |transaction, store| {
            let mut active_rules = store.list_rules().await?;
            active_rules.retain(|rule| rule.exempt_roles.is_some());
            let (guards, mut outcomes) = (guards::list_guards(&active_rules), Vec::new());
            for missing in guards::find_missing_guards(transaction, &guards).await? {
                outcomes.push(install_guard_if_safe(transaction, &missing).await);
                transaction.execute("COMMIT AND CHAIN").await?;
                transaction.execute(SET_LOCK_TIMEOUT).await?;
            }
            outcomes.into_iter().collect()
        })
        .await
    }
}

async fn revoke_grants(
    transaction: &mut RuleTransaction<'_>,
    store: &mut RuleUpdate,
    rule: &AccessRule,
    active_rules: &[AccessRule],
) -> Result<(), PgError> {
    let exposing = find_exposing_grants(transaction, slice::from_ref(rule)).await?;
    let (on_target, on_others): (Vec<_>, Vec<_>) = exposing.into_iter().partition(|row| row[1] == "t");
    for [_, _, relation_sql, grantee_sql, privilege] in on_others {
        transaction.execute_ddl(format!("REVOKE {privilege} ON {relation_sql} FROM {grantee_sql}")).await?;
    }
    if !on_target.is_empty() {
        grants::reconcile_grants(transaction, store, rule, active_rules).await?;
    }
    Ok(())
}

/// Row security is not turned on where that needs `FORCE`, nor where the owner has turned it off. Both show as drift.
async fn install_guard_if_safe(
    transaction: &mut RuleTransaction<'_>,
    missing: &guards::MissingGuard<'_>,
) -> Result<(), PgError> {
    if let Some(side_effects) = missing.list_side_effects(transaction).await? {
        if side_effects.iter().any(|effect| !effect.is_minor)
            || row_security::has_allow_all(transaction, &missing.table_oid).await?
        {
            return Ok(());
        }
        row_security::enable_row_security(transaction, &missing.table_oid, &missing.table_sql).await?;
    }
    missing.install(transaction).await
}
