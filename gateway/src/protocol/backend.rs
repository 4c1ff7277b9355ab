//! Backend messages: decoded from the upstream, and encoded for the client.

use bytes::{BufMut, BytesMut};
use pgwire::error::ErrorInfo;
use pgwire::messages::Message;
use pgwire::messages::response::{CommandComplete, ErrorResponse, NoticeResponse};

use super::frame::{self, BodyReader, put_string};
use super::frontend::FormatCodes;
use crate::error::{PgError, SqlState};

pub const AUTHENTICATION: u8 = b'R';
pub const BACKEND_KEY: u8 = b'K';
pub const PARAMETER_STATUS: u8 = b'S';
pub const READY: u8 = b'Z';
pub const PARSE_COMPLETE: u8 = b'1';
pub const BIND_COMPLETE: u8 = b'2';
pub const CLOSE_COMPLETE: u8 = b'3';
pub const PARAMETER_DESCRIPTION: u8 = b't';
pub const ROW_DESCRIPTION: u8 = b'T';
pub const NO_DATA: u8 = b'n';
pub const DATA_ROW: u8 = b'D';
pub const COMMAND_COMPLETE: u8 = b'C';
pub const EMPTY_QUERY: u8 = b'I';
pub const PORTAL_SUSPENDED: u8 = b's';
pub const COPY_IN: u8 = b'G';
pub const COPY_OUT: u8 = b'H';
pub const COPY_BOTH: u8 = b'W';
pub const COPY_DATA: u8 = b'd';
pub const ERROR: u8 = b'E';
pub const NOTICE: u8 = b'N';
pub const NOTIFICATION: u8 = b'A';

#[derive(Clone, Copy)]
pub enum Severity {
    Error,
    /// The connection ends.
    Fatal,
}

pub fn write_error(out: &mut BytesMut, severity: Severity, error: &PgError) {
    let severity = match severity {
        Severity::Error => "ERROR",
        Severity::Fatal => "FATAL",
    };
    encode_message(out, &ErrorResponse::from(build_error_info(severity, error)));
}

pub fn write_notice(out: &mut BytesMut, message: &str) {
    encode_message(
        out,
        &NoticeResponse::from(build_error_info("NOTICE", &PgError::new(SqlState::SUCCESSFUL_COMPLETION, message))),
    );
}

fn build_error_info(severity: &str, error: &PgError) -> ErrorInfo {
    let mut info = ErrorInfo::new(severity.to_owned(), error.code.code().to_owned(), error.message.clone());
    info.severity_nonlocalized = Some(severity.to_owned());
    info.detail.clone_from(&error.detail);
    info.hint.clone_from(&error.hint);
    info
}

pub fn encode_message(out: &mut BytesMut, message: &impl Message) {
    message.encode(out).expect("a message is no longer than the statement it is about, which is within the limit");
}

/// The fields of an error or a notice.
pub fn parse_error_fields(body: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    let mut reader = BodyReader(body);
    std::iter::from_fn(move || Some((reader.read_u8()?, reader.read_string()?)))
}

pub fn find_error_field(body: &[u8], field_code: u8) -> Option<&[u8]> {
    parse_error_fields(body).find_map(|(field, value)| (field == field_code).then_some(value))
}

pub fn is_fatal(error: &[u8]) -> bool {
    matches!(find_error_field(error, b'V'), Some(b"FATAL" | b"PANIC"))
}

pub fn read_error(body: &[u8]) -> PgError {
    let text = |field| find_error_field(body, field).map(|value| String::from_utf8_lossy(value).into_owned());
    PgError {
        code: SqlState::from_code(&text(b'C').unwrap_or_default()),
        message: text(b'M').unwrap_or_default(),
        detail: text(b'D'),
        hint: text(b'H'),
    }
}

pub fn write_command_complete(out: &mut BytesMut, tag: &str) {
    encode_message(out, &CommandComplete::new(tag.to_owned()));
}

pub fn write_select_complete(out: &mut BytesMut, row_count: usize) {
    encode_message(out, &CommandComplete::new(["SELECT ", itoa::Buffer::new().format(row_count)].concat()));
}

/// The values of a DataRow.
pub fn parse_data_row(body: &[u8]) -> Option<Vec<Option<&[u8]>>> {
    BodyReader(body).read_list(BodyReader::read_value)
}

/// One column of a RowDescription. Its name is in the client's encoding.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FieldDescription {
    pub name: Vec<u8>,
    pub table_oid: u32,
    pub column_number: i16,
    pub type_oid: u32,
    pub type_size: i16,
    pub type_modifier: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RowDescription(pub Vec<FieldDescription>);

impl RowDescription {
    pub fn read(body: &[u8]) -> Option<(Self, FormatCodes)> {
        let columns = BodyReader(body).read_list(|reader| {
            let field = FieldDescription {
                name: reader.read_string()?.to_vec(),
                table_oid: reader.read_u32()?,
                column_number: reader.read_i16()?,
                type_oid: reader.read_u32()?,
                type_size: reader.read_i16()?,
                type_modifier: reader.read_i32()?,
            };
            Some((field, reader.read_i16()? == 1))
        })?;
        let (fields, binary) = columns.into_iter().unzip();
        Some((RowDescription(fields), FormatCodes(binary)))
    }

    pub fn write(&self, out: &mut BytesMut, formats: &FormatCodes) {
        frame::write_frame(out, ROW_DESCRIPTION, |out| {
            out.put_u16(self.0.len() as u16);
            for (index, field) in self.0.iter().enumerate() {
                put_string(out, &field.name);
                out.put_u32(field.table_oid);
                out.put_i16(field.column_number);
                out.put_u32(field.type_oid);
                out.put_i16(field.type_size);
                out.put_i32(field.type_modifier);
                out.put_u16(formats.is_binary(index).into());
            }
        });
    }

    /// Whether the two agree in everything but where the columns come from and their type modifiers.
    pub fn has_same_columns(&self, other: &RowDescription) -> bool {
        self.0.iter().map(|f| (&f.name, f.type_oid)).eq(other.0.iter().map(|f| (&f.name, f.type_oid)))
    }
}
