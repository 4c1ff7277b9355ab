//! `cubegate uninstall`: removes the objects that gateways installed in the upstream database, and the metastore.
//!
//! The metastore is removed last, so a failed run can be retried. No user object is dropped together with cubegate's,
//! and no role gains access unless a flag explicitly requests it.

use std::time::Duration;

use cubegate_metastore::Metastore;
use tokio_postgres::Client;

use super::{Databases, with_hint};
use crate::admin::access;
use crate::config::args::UninstallArgs;
use crate::error::{PgError, SqlState};
use crate::postgres::capture::tracking;
use crate::postgres::{flat_view, functions};
use crate::util::retry::retry;

/// How long each try for a lock may make a table's users queue. It is under the default `deadlock_timeout`.
const LOCK_TIMEOUT: Duration = Duration::from_millis(400);

/// The role belongs to the whole server, so it stays while anyone was given it. Its creator's own grant gives no rights.
const DROP_ROLE_SQL: &str = "DO $$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_auth_members m WHERE roleid = to_regrole('cubegate_admin')
                   AND coalesce(to_jsonb(m) -> 'inherit_option' = 'true' OR to_jsonb(m) -> 'set_option' = 'true', true))
    THEN DROP ROLE IF EXISTS cubegate_admin; END IF;
    EXCEPTION WHEN insufficient_privilege OR dependent_objects_still_exist OR read_only_sql_transaction THEN NULL; END $$";

pub async fn run(args: &UninstallArgs) -> anyhow::Result<()> {
    uninstall(&Databases::new(&args.database)?, args).await.map_err(with_hint)
}

async fn uninstall(databases: &Databases, args: &UninstallArgs) -> Result<(), PgError> {
    let client = databases.pool.acquire_client().await?;
    let metastore = databases.open_existing_metastore().await?;
    check_no_gateway(&client, metastore.as_ref()).await?;
    if let Some(metastore) = metastore.as_ref().filter(|_| !args.keep_access_rules) {
        drop_rules(metastore, &client, args.drop_access_rules).await?;
    }
    flat_view::uninstall_views(&client).await?;
    functions::uninstall_aggregates(&client).await?;
    remove_tracking(&client).await?;
    match metastore {
        Some(metastore) => println!(
            "Removed the metastore{}.",
            if metastore.destroy().await? { "" } else { ", but not its schema cubegate" }
        ),
        None => println!("There is no metastore. If it is in another database, run this again with --metastore."),
    }
    client.batch_execute(DROP_ROLE_SQL).await?;
    if client.query_one_scalar("SELECT to_regrole('cubegate_admin') IS NOT NULL", &[]).await? {
        println!(
            "The role cubegate_admin stays. Unless another database's gateway needs it, run DROP ROLE cubegate_admin."
        );
    }
    println!("The gateway's --data-dir is no longer needed, and can be deleted.");
    Ok(())
}

/// A gateway would install its triggers again.
async fn check_no_gateway(client: &Client, metastore: Option<&Metastore>) -> Result<(), PgError> {
    let in_use = |what| {
        Err(PgError::new(SqlState::OBJECT_IN_USE, format!("a gateway is connected to {what}")).hint("Stop it first."))
    };
    if let Some(metastore) = metastore {
        metastore.delete_dead_gateways().await?;
        if !metastore.list_members().await?.is_empty() {
            return in_use("the metastore");
        }
    }
    let sql = "SELECT EXISTS (SELECT FROM pg_stat_activity
               WHERE datname = current_database() AND application_name = 'cubegate' AND pid <> pg_backend_pid())";
    if client.query_one_scalar(sql, &[]).await? { in_use("this database") } else { Ok(()) }
}

async fn drop_rules(metastore: &Metastore, client: &Client, is_drop_requested: bool) -> Result<(), PgError> {
    for record in metastore.list_rules().await? {
        if !is_drop_requested {
            let message = format!("access rules such as \"{}\" are in force", record.rule.name);
            return Err(PgError::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message).hint(
                "--drop-access-rules lets their roles read what they hid. --keep-access-rules leaves their policies and grants.",
            ));
        }
        access::drop_rule_with_client(metastore, client, &record.rule).await?;
        println!("Dropped the access rule \"{}\".", record.rule.name);
    }
    Ok(())
}

async fn remove_tracking(client: &Client) -> Result<(), PgError> {
    let prefixes = tracking::list_installed_prefixes(client).await?;
    for prefix in &prefixes {
        for step in tracking::plan_removal(client, prefix).await? {
            let get_delay = |error: &PgError| {
                error.is_lock_conflict().then(|| {
                    println!("Waiting for a lock on {}.", step.relation);
                    3 * LOCK_TIMEOUT
                })
            };
            retry(|| step.run(client, LOCK_TIMEOUT), get_delay).await?;
        }
    }
    println!("Removed the triggers and the change logs. Tables that had them: {}.", prefixes.len());
    Ok(())
}
