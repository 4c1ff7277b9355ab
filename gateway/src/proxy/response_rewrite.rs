//! Rewrites the responses to substitute SQL so that they match the client's original statement.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bytes::{BufMut, BytesMut};

use crate::error::PgError;
use crate::protocol::backend::{self, RowDescription, Severity};
use crate::protocol::frame::{self, Frame, put_string};

/// Names our statements, portals and savepoints on a client's connection, apart from any the client would choose.
pub static INTERNAL_STATEMENT_NAME: LazyLock<String> = LazyLock::new(|| format!("cubegate_{:016x}", fastrand::u64(..)));

/// A statement that fails while it is parsed. Sending it aborts the transaction as an error of the server's own would.
pub fn format_failing_statement() -> String {
    format!("SELECT '{}'::pg_catalog.int4", *INTERNAL_STATEMENT_NAME)
}

#[derive(Default)]
pub struct ResponseRewrite {
    /// A stand-in's columns come from no table, so these are sent in place of descriptions with the same columns.
    pub descriptions: Vec<Arc<RowDescription>>,
    /// Sent in place of the error that [`format_failing_statement`] raises.
    pub error: Option<PgError>,
    /// Where each stand-in lies in the text that was sent, in order, and how long the original was, in characters.
    pub substitutions: Vec<(Range<usize>, usize)>,
}

impl ResponseRewrite {
    /// Writes the reply as the client should see it.
    pub fn write(&self, response: Frame, out: &mut BytesMut) {
        match response.tag {
            backend::ROW_DESCRIPTION => match self.find_description(response.body) {
                Some((description, formats)) => description.write(out, &formats),
                None => response.write(out),
            },
            backend::ERROR | backend::NOTICE => match &self.error {
                Some(error) if is_internal_error(response.body) => backend::write_error(out, Severity::Error, error),
                _ => self.write_with_original_position(response, out),
            },
            _ => response.write(out),
        }
    }

    fn find_description(&self, body: &[u8]) -> Option<(&RowDescription, crate::protocol::frontend::FormatCodes)> {
        let (sent, formats) = RowDescription::read(body)?;
        Some((self.descriptions.iter().find(|original| original.has_same_columns(&sent))?, formats))
    }

    fn write_with_original_position(&self, response: Frame, out: &mut BytesMut) {
        frame::write_frame(out, response.tag, |out| {
            for (field, value) in backend::parse_error_fields(response.body) {
                out.put_u8(field);
                match str::from_utf8(value).ok().filter(|_| field == b'P').and_then(|text| text.parse().ok()) {
                    Some(position) => put_string(out, self.original_position(position).to_string()),
                    None => put_string(out, value),
                }
            }
            out.put_u8(0);
        });
    }

    fn original_position(&self, position: usize) -> usize {
        let before = self.substitutions.iter().filter(|(sent, _)| sent.end < position);
        before.fold(position, |position, (sent, original)| position + original - sent.len())
    }
}

/// Writes an error from binding our portal as the server would have worded it for the client's.
pub fn write_portal_error(error: &[u8], portal: &[u8], out: &mut BytesMut) {
    let internal_portal = format!("portal \"{}\"", *INTERNAL_STATEMENT_NAME);
    frame::write_frame(out, backend::ERROR, |out| match memchr::memmem::find(error, internal_portal.as_bytes()) {
        Some(offset) => {
            let client_portal =
                if portal.is_empty() { b"unnamed portal".into() } else { [b"portal \"", portal, b"\""].concat() };
            [&error[..offset], &client_portal, &error[offset + internal_portal.len()..]]
                .into_iter()
                .for_each(|part| out.put_slice(part));
        }
        None => out.put_slice(error),
    });
}

fn is_internal_error(error: &[u8]) -> bool {
    backend::find_error_field(error, b'M')
        .is_some_and(|text| memchr::memmem::find(text, INTERNAL_STATEMENT_NAME.as_bytes()).is_some())
}
