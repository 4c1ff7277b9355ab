//! A module imports only modules of a lower layer. `docs/architecture.md` has the same tables, with each module's job.

use std::fs;
use std::path::{Path, PathBuf};

use cubegate_engine::lexer::{self, TokenKind};

/// From the lowest layer up. The modules of one layer do not import each other.
const ENGINE_LAYERS: [&str; 11] = [
    "value lexer",
    "model column catalog miss",
    "sql aggregate pruning",
    "plan cuboid",
    "memory",
    "storage",
    "cube",
    "scan",
    "executor advisor",
    "build compare",
    "lib",
];

const GATEWAY_LAYERS: [&str; 16] = [
    "error",
    "metrics util",
    "config",
    "protocol ddl",
    "proxy object_store alerts",
    "postgres query_log cluster",
    "registry",
    "jobs verify",
    "router",
    "admin",
    "database",
    "session",
    "http",
    "server",
    "cli",
    "lib main",
];

fn list_source_files(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let files = entries.flat_map(|path| if path.is_dir() { list_source_files(&path) } else { vec![path] });
    files.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

/// The top-level modules that `source` names. `depth` is the number of `super::` that lead from it to the crate root.
fn find_imports(source: &str, depth: usize) -> Vec<String> {
    let code: String =
        source.lines().filter(|line| !line.trim_start().starts_with("//")).flat_map(|line| [line, "\n"]).collect();
    let mut imports = Vec::new();
    for root in ["crate::".to_owned(), "super::".repeat(depth)] {
        for path in code.split(&root).skip(1) {
            let (mut nesting, mut starts_path) = (0, true);
            for token in lexer::tokenize(path) {
                imports.extend((starts_path && token.kind == TokenKind::Word).then(|| token.text.to_owned()));
                nesting += i32::from(token.text == "{") - i32::from(token.text == "}");
                starts_path = nesting == 1 && matches!(token.text, "{" | ",");
                if nesting == 0 {
                    break;
                }
            }
        }
    }
    imports
}

fn find_violations(layers: &[&str], module: &str, imports: &[String]) -> Vec<String> {
    let find_layer = |name: &str| layers.iter().position(|layer| layer.split(' ').any(|member| member == name));
    let Some(own_layer) = find_layer(module) else { return vec![format!("module {module} is in no layer")] };
    let upward =
        imports.iter().filter(|import| *import != module && find_layer(import).is_some_and(|layer| layer >= own_layer));
    upward.map(|import| format!("imports {import}")).collect()
}

fn assert_layered(crate_directory: &str, layers: &[&str]) {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(crate_directory).join("src");
    let mut violations = Vec::new();
    for path in list_source_files(&root) {
        let relative_path = path.strip_prefix(&root).unwrap().with_extension("");
        let names: Vec<_> =
            relative_path.iter().map(|name| name.to_str().unwrap()).filter(|name| *name != "mod").collect();
        // Tests may build their fixtures with any layer.
        let source = fs::read_to_string(&path).unwrap();
        let code = source.split("#[cfg(test)]\nmod tests {").next().filter(|_| !names.contains(&"tests"));
        let found = find_violations(layers, names[0], &find_imports(code.unwrap_or_default(), names.len()));
        violations.extend(found.iter().map(|violation| format!("{}: {violation}", path.display())));
    }
    assert!(violations.is_empty(), "{}", violations.join("\n"));
}

#[test]
fn engine_modules_import_only_lower_layers() {
    assert_layered("engine", &ENGINE_LAYERS);
}

#[test]
fn gateway_modules_import_only_lower_layers() {
    assert_layered("gateway", &GATEWAY_LAYERS);
}

#[test]
fn an_upward_import_is_found_in_every_spelling() {
    for source in ["use crate::jobs::Job;", "use crate::{error::{A, B}, jobs};", "let x = super::super::jobs::run();"] {
        assert_eq!(
            find_violations(&GATEWAY_LAYERS, "registry", &find_imports(source, 2)),
            ["imports jobs"],
            "{source}"
        );
    }
}
