//! Encrypts the parts of a logged query that can hold its literals.
//!
//! Members of `pg_read_all_data` can read every table. Row security would stop them, but it would also fail their
//! `pg_dump`. So the text is encrypted, with a key that is not in the database.

use cubegate_engine::lexer::{self, TokenKind};
use cubegate_engine::sql::constant::is_literal;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use ring::digest::{SHA256, digest};

use crate::LoggedQuery;

pub struct QueryTextKey(LessSafeKey);

impl QueryTextKey {
    pub fn new(secret: &str) -> QueryTextKey {
        let key = UnboundKey::new(&CHACHA20_POLY1305, digest(&SHA256, secret.as_bytes()).as_ref());
        QueryTextKey(LessSafeKey::new(key.expect("a SHA-256 digest is as long as a ChaCha20 key")))
    }

    /// The nonce, then the ciphertext of the four texts. A zero byte, which no SQL text can hold, separates them.
    pub(crate) fn encrypt(&self, query: &LoggedQuery) -> Vec<u8> {
        let [reason, hint, fix] = [&query.reason, &query.hint, &query.fix].map(|it| it.as_deref().unwrap_or_default());
        let (nonce, mut bytes) = (rand::random(), [&query.statement, reason, hint, fix].join("\0").into_bytes());
        self.0
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes)
            .expect("a statement is under 256 GiB");
        [&nonce[..], &bytes].concat()
    }

    /// Restores the texts of `query`. Under another key it stays as it was stored, without its literals.
    pub(crate) fn decrypt(&self, query: &mut LoggedQuery) -> Option<()> {
        let mut encrypted = query.encrypted_text.take()?;
        let (nonce, bytes) = encrypted.split_first_chunk_mut()?;
        let text = self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), bytes).ok()?;
        let mut texts = str::from_utf8(text).ok()?.split('\0').map(str::to_owned);
        query.statement = texts.next()?;
        [query.reason, query.hint, query.fix] = [(); 3].map(|()| texts.next().filter(|text| !text.is_empty()));
        Some(())
    }
}

/// `sql` without its comments, and with `?` for each literal. The rest is left out after a token that is not understood,
/// such as a string that was truncated, or a string with a backslash, whose end depends on the session's settings.
pub(crate) fn remove_literals(sql: &str) -> String {
    let (mut text, mut previous_end) = (String::new(), 0);
    for token in lexer::tokenize(sql).take_while(|token| token.kind != TokenKind::Other && !token.text.contains('\\')) {
        text.extend((token.start > previous_end && !text.is_empty()).then_some(' '));
        text.push_str(if is_literal(&token) { "?" } else { token.text });
        previous_end = token.end();
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_literal_or_comment_remains() {
        for literal in ["'secret'", "$q$secret$q$", "E'a\\'secret'", "U&'secret'", "'secret", "$$secret", "/* secret"] {
            let text = remove_literals(&format!("SELECT /* secret */ sum(a) FROM t WHERE b = 12.5 AND c = {literal}"));
            assert!(text.starts_with("SELECT sum(a) FROM t WHERE b = ? AND c =") && !text.contains("secret"), "{text}");
        }
    }
}
