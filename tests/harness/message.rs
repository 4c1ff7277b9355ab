//! Backend messages, kept as they arrived and decoded on request.

use std::collections::BTreeMap;
use std::fmt;

use bytes::{Buf, Bytes};

#[derive(Clone, PartialEq)]
pub struct Message {
    pub tag: u8,
    pub body: Bytes,
}

/// A column of a RowDescription.
#[derive(Clone, Debug, PartialEq)]
pub struct ColumnDescription {
    pub name: String,
    pub table_oid: u32,
    pub attribute_number: i16,
    pub type_oid: u32,
    pub type_size: i16,
    pub type_modifier: i32,
    pub is_binary: bool,
}

/// An error or a notice, by field code.
#[derive(Clone, Debug, PartialEq)]
pub struct ErrorFields(pub BTreeMap<char, String>);

/// The messages that answered something.
#[derive(Clone, Default, PartialEq)]
pub struct Reply(pub Vec<Message>);

impl Message {
    /// The values of a DataRow.
    pub fn cells(&self) -> Vec<Option<Bytes>> {
        let mut body = self.body.clone();
        (0..body.get_u16()).map(|_| usize::try_from(body.get_i32()).ok().map(|size| body.split_to(size))).collect()
    }

    pub fn columns(&self) -> Vec<ColumnDescription> {
        let mut body = self.body.clone();
        (0..body.get_u16())
            .map(|_| ColumnDescription {
                name: take_string(&mut body),
                table_oid: body.get_u32(),
                attribute_number: body.get_i16(),
                type_oid: body.get_u32(),
                type_size: body.get_i16(),
                type_modifier: body.get_i32(),
                is_binary: body.get_i16() == 1,
            })
            .collect()
    }

    pub fn fields(&self) -> ErrorFields {
        let fields = self.body.split(|&byte| byte == 0).filter_map(<[u8]>::split_first);
        ErrorFields(fields.map(|(&code, text)| (code.into(), String::from_utf8_lossy(text).into())).collect())
    }
}

fn take_string(body: &mut Bytes) -> String {
    let text = body.split_to(body.iter().position(|&byte| byte == 0).unwrap());
    body.advance(1);
    String::from_utf8_lossy(&text).into()
}

impl fmt::Debug for Message {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} ", char::from(self.tag))?;
        match self.tag {
            b'T' => write!(formatter, "{:?}", self.columns()),
            b'D' => write!(formatter, "{:?}", self.cells()),
            b'E' | b'N' => write!(formatter, "{:?}", self.fields().0),
            _ => write!(formatter, "{:?}", self.body),
        }
    }
}

impl ErrorFields {
    /// A field, or "" if it is absent.
    pub fn get(&self, code: char) -> &str {
        self.0.get(&code).map_or("", String::as_str)
    }

    pub fn code(&self) -> &str {
        self.get('C')
    }

    pub fn message(&self) -> &str {
        self.get('M')
    }

    /// The message, detail and hint together.
    pub fn text(&self) -> String {
        ['M', 'D', 'H'].map(|code| self.get(code)).join("\n")
    }
}

impl Reply {
    pub fn with_tag(&self, tag: u8) -> impl Iterator<Item = &Message> {
        self.0.iter().filter(move |message| message.tag == tag)
    }

    /// The message tags in order, such as `TDDCZ`.
    pub fn tags(&self) -> String {
        self.0.iter().map(|message| char::from(message.tag)).collect()
    }

    pub fn error(&self) -> Option<ErrorFields> {
        self.with_tag(b'E').next().map(Message::fields)
    }

    pub fn notices(&self) -> Vec<ErrorFields> {
        self.with_tag(b'N').map(Message::fields).collect()
    }

    /// The columns of the last result.
    pub fn columns(&self) -> Vec<ColumnDescription> {
        self.with_tag(b'T').last().map(Message::columns).unwrap_or_default()
    }

    /// The rows as text, with `NULL` for a null.
    pub fn rows(&self) -> Vec<Vec<String>> {
        let text = |cell: Option<Bytes>| cell.map_or("NULL".into(), |bytes| String::from_utf8_lossy(&bytes).into());
        self.with_tag(b'D').map(|row| row.cells().into_iter().map(text).collect()).collect()
    }

    /// One column of the rows, by name.
    #[track_caller]
    pub fn column(&self, name: &str) -> Vec<String> {
        let index = self.columns().iter().position(|column| column.name == name);
        let index = index.unwrap_or_else(|| panic!("no column {name} in {self:?}"));
        self.rows().into_iter().map(|mut row| row.swap_remove(index)).collect()
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        const MAX_PRINTED_MESSAGES: usize = 25;
        self.0.iter().take(MAX_PRINTED_MESSAGES).try_for_each(|message| write!(formatter, "\n  {message:?}"))?;
        if self.0.len() > MAX_PRINTED_MESSAGES {
            write!(formatter, "\n  and {} more", self.0.len() - MAX_PRINTED_MESSAGES)
        } else {
            Ok(())
        }
    }
}
