//! The text of a Query, through the lexer and the parsers of our statements and of queries.

#![no_main]

use cubegate::ddl::{AdminStatement, parse_statement};
use cubegate::protocol::statement;
use cubegate_engine::lexer::{self, Token};
use cubegate_engine::sql::{constant, parse, relations};

libfuzzer_sys::fuzz_target!(|text: &str| {
    statement::needs_inspection(text);
    let tokens: Vec<Token> = lexer::tokenize(text).collect();
    for token in &tokens {
        assert_eq!(&text[token.start..token.end()], token.text);
        token.to_identifier();
        token.to_string_value();
    }
    for statement in statement::split_statements(text, &tokens) {
        statement.kind();
        constant::normalize_tokens(statement.tokens);
        relations::find_relation_names(statement.tokens).count();
        parse::query(statement.tokens).ok();
        if let Some(Ok(AdminStatement::Create { definition, .. })) = parse_statement(statement.sql()) {
            // A definition is exported as it is printed, so that must be one statement, and must parse.
            let printed = definition.to_string();
            assert!(
                statement::single_statement(&printed, &lexer::tokenize(&printed).collect::<Vec<_>>()).is_some(),
                "{printed}"
            );
            assert!(parse_statement(&printed).is_some_and(|parsed| parsed.is_ok()), "{printed}");
        }
    }
});
