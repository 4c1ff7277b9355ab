//! Message framing: a tag, a length that includes its own four bytes, and a body.

use bytes::{BufMut, BytesMut};

/// The tag and the length.
pub const HEADER_BYTES: usize = 5;

/// A frame's length is less than its own four bytes, or negative.
#[derive(Debug)]
pub struct InvalidLength;

/// The tag and whole size of the frame that `bytes` starts with, once its header has arrived.
pub fn parse_header(bytes: &[u8]) -> Result<Option<(u8, usize)>, InvalidLength> {
    let Some(&[tag, a, b, c, d]) = bytes.first_chunk() else { return Ok(None) };
    match i32::from_be_bytes([a, b, c, d]) {
        length @ 4.. => Ok(Some((tag, length as usize + 1))),
        _ => Err(InvalidLength),
    }
}

#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub tag: u8,
    pub body: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame that `bytes` starts with, if all of it has arrived.
    pub fn parse_first(bytes: &'a [u8]) -> Option<Self> {
        let (tag, size) = parse_header(bytes).ok()??;
        Some(Frame { tag, body: bytes.get(HEADER_BYTES..size)? })
    }

    /// The whole frames that `bytes` starts with.
    pub fn parse_all(mut bytes: &'a [u8]) -> impl Iterator<Item = Frame<'a>> {
        std::iter::from_fn(move || Frame::parse_first(bytes).inspect(|frame| bytes = &bytes[frame.size()..]))
    }

    pub fn size(&self) -> usize {
        HEADER_BYTES + self.body.len()
    }

    pub fn write(&self, out: &mut BytesMut) {
        write_frame(out, self.tag, |out| out.put_slice(self.body));
    }
}

/// Appends a frame whose body `body` writes.
pub fn write_frame(out: &mut BytesMut, tag: u8, body: impl FnOnce(&mut BytesMut)) {
    let length_offset = out.len() + 1;
    out.put_slice(&[tag, 0, 0, 0, 0]);
    body(out);
    let length = (out.len() - length_offset) as u32;
    out[length_offset..length_offset + 4].copy_from_slice(&length.to_be_bytes());
}

pub fn put_string(out: &mut BytesMut, text: impl AsRef<[u8]>) {
    out.put_slice(text.as_ref());
    out.put_u8(0);
}

/// Reads the fields of a body. Each read gives `None` if the body is too short.
pub struct BodyReader<'a>(pub &'a [u8]);

impl<'a> BodyReader<'a> {
    pub fn read_string(&mut self) -> Option<&'a [u8]> {
        let text = self.0.split_off(..memchr::memchr(0, self.0)?)?;
        self.0 = &self.0[1..];
        Some(text)
    }

    fn read_array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    pub fn read_u8(&mut self) -> Option<u8> {
        self.read_array().map(u8::from_be_bytes)
    }

    pub fn read_i16(&mut self) -> Option<i16> {
        self.read_array().map(i16::from_be_bytes)
    }

    pub fn read_i32(&mut self) -> Option<i32> {
        self.read_array().map(i32::from_be_bytes)
    }

    pub fn read_u32(&mut self) -> Option<u32> {
        self.read_array().map(u32::from_be_bytes)
    }

    /// A length and that many bytes, or NULL.
    pub fn read_value(&mut self) -> Option<Option<&'a [u8]>> {
        match self.read_i32()? {
            -1 => Some(None),
            length => self.0.split_off(..usize::try_from(length).ok()?).map(Some),
        }
    }

    /// A 16-bit count and that many items.
    pub fn read_list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..self.read_i16()? as u16).map(|_| item(self)).collect()
    }

    /// `value`, if the body has been read to its end.
    pub fn finish<T>(&self, value: T) -> Option<T> {
        self.0.is_empty().then_some(value)
    }
}
