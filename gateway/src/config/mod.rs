//! Parses the command line together with the configuration file that `--config` names.
//!
//! Each line of the file is a flag without its dashes, and is passed to the same parser. Every flag is therefore valid
//! in the file, with the same meaning.

pub mod allow_list;
pub mod args;
pub mod memory;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use clap::builder::{BoolishValueParser, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Arg, CommandFactory, Parser};

use self::args::Command;

/// Reads the process's arguments, and the file as it is now. The command line overrides the file.
pub fn parse_command_line() -> Result<Command, clap::Error> {
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    if let Some((subcommand, path)) = find_config_file(&arguments) {
        let flags = read_config_flags(&path, &subcommand)
            .map_err(|error| clap::Error::raw(ErrorKind::InvalidValue, format!("{}: {error:#}\n", path.display())))?;
        arguments.splice(2..2, flags.into_iter().map(OsString::from));
    }
    Command::try_parse_from(arguments)
}

fn find_config_file(arguments: &[OsString]) -> Option<(String, PathBuf)> {
    let (name, matches) =
        Command::command().ignore_errors(true).try_get_matches_from(arguments).ok()?.remove_subcommand()?;
    Some((name, matches.try_get_one::<PathBuf>("config").ok()??.clone()))
}

/// One file serves every subcommand, so the flags that only `serve` has are checked and then left out for the others.
fn read_config_flags(path: &Path, subcommand: &str) -> anyhow::Result<Vec<String>> {
    let (text, parser) = (std::fs::read_to_string(path)?, Command::command());
    let find = |subcommand: &str, name: &str| {
        parser.find_subcommand(subcommand)?.get_arguments().find(|flag| flag.get_long() == Some(name))
    };
    let mut flags = Vec::new();
    for (line, number) in text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..) {
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        // A line may hold a password, so no message quotes more of it than a name.
        let (name, value) =
            parse_line(line).with_context(|| format!("line {number} is not of the form name = value"))?;
        let serve_flag = find("serve", &name).filter(|_| name != "config");
        let serve_flag =
            serve_flag.with_context(|| format!("line {number}: \"{name}\" is not a flag of cubegate serve"))?;
        let flag = format_flag(serve_flag, &name, value).with_context(|| format!("line {number}"))?;
        flags.extend(flag.filter(|_| find(subcommand, &name).is_some()));
    }
    Ok(flags)
}

/// A name as its flag spells it, and a value without its quotes or comment.
fn parse_line(line: &str) -> Option<(String, &str)> {
    let (name, value) = line.split_once('=').unwrap_or((line, "on"));
    let name = name.trim().trim_start_matches("--").to_ascii_lowercase().replace('_', "-");
    let value = value.trim();
    let value = match value.chars().next() {
        Some(quote @ ('"' | '\'')) => {
            let (inside, rest) = value[1..].split_once(quote)?;
            rest.trim_start().chars().next().is_none_or(|next| next == '#').then_some(inside)?
        }
        _ => value.split(" #").next()?.split("\t#").next()?.trim_end(),
    };
    let is_name = name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-');
    is_name.then(|| (name.trim_start_matches("cubegate-").to_owned(), value))
}

/// The argument that sets a flag, which is none for a switch that is off.
fn format_flag(flag: &Arg, name: &str, value: &str) -> anyhow::Result<Option<String>> {
    if flag.get_action().takes_values() {
        return Ok(Some(format!("--{name}={value}")));
    }
    let is_on = BoolishValueParser::new().parse_ref(&Command::command(), None, value.as_ref());
    Ok(is_on.map_err(|_| anyhow!("{name} is either on or off"))?.then(|| format!("--{name}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_may_be_spelled_in_the_usual_ways() {
        for line in [
            "max-connections=5",
            "--max-connections = '5' # few",
            "CUBEGATE_MAX_CONNECTIONS=\"5\"",
            "max_connections = 5\t# few",
        ] {
            assert_eq!(parse_line(line), Some(("max-connections".to_owned(), "5")), "{line}");
        }
        assert_eq!(
            parse_line("upstream = postgres://u:a#b@h/d?sslmode=require").unwrap().1,
            "postgres://u:a#b@h/d?sslmode=require"
        );
        for line in ["upstream postgres://u:secret@h/d?sslmode=require", "allow = 'a", "allow = \"a\" all all"] {
            assert_eq!(parse_line(line), None, "{line}");
        }
    }
}
