//! `cubegate export` and `cubegate import`.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Context;
use cubegate_engine::lexer::{self, Token};

use super::{Databases, with_hint};
use crate::admin;
use crate::config::args::{DatabaseArgs, ImportArgs};
use crate::protocol::statement;
use crate::proxy::upstream::Upstream;
use crate::util::task;

pub async fn export(args: &DatabaseArgs) -> anyhow::Result<()> {
    let metastore = Databases::new(args)?.open_existing_metastore().await.map_err(with_hint)?;
    let metastore = metastore.context("that database has no metastore; check --upstream and --metastore")?;
    let statements = admin::export(&metastore).await.map_err(with_hint)?;
    Ok(statements.iter().try_for_each(|statement| writeln!(io::stdout(), "{statement}"))?)
}

/// Goes through a running gateway, which builds the cubes and installs the rules under the importer's own login.
pub async fn import(args: &ImportArgs) -> anyhow::Result<()> {
    let script =
        if args.file == Path::new("-") { io::read_to_string(io::stdin()) } else { std::fs::read_to_string(&args.file) };
    let script = script.with_context(|| format!("could not read {}", args.file.display()))?;
    let script = script.trim_start_matches('\u{feff}');
    let Upstream { config, tls, .. } = Upstream::from_flag("--gateway", &args.gateway)?;
    let (client, connection) =
        config.connect(tls.service_connector()).await.context("could not connect to --gateway")?;
    task::spawn(connection);
    client
        .batch_execute("SHOW CUBES")
        .await
        .context("--gateway must name a gateway, and the database that has cubes")?;
    let tokens: Vec<Token> = lexer::tokenize(script).collect();
    for statement in statement::split_statements(script, &tokens) {
        let line = || 1 + script[..statement.span().start].matches('\n').count();
        writeln!(io::stdout(), "{}", statement.sql().lines().next().unwrap_or_default())?;
        let result = client.batch_execute(statement.sql()).await.map_err(with_hint);
        result
            .with_context(|| format!("the statement at line {} failed; those before it have taken effect", line()))?;
    }
    Ok(())
}
