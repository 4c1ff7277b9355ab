//! [`BufferedStream`]: a socket with read and write buffers.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::stream::BoxedStream;

const MIN_READ_BYTES: usize = 4 * 1024;
const MAX_READ_BYTES: usize = 256 * 1024;

/// With this much waiting to be written, whoever produces it must pause.
const OUTPUT_LIMIT_BYTES: usize = 256 * 1024;

pub struct BufferedStream {
    stream: BoxedStream,
    pub input: BytesMut,
    pub output: BytesMut,
    /// To be written before `output`: large pieces that were not worth copying, and what came before each.
    queued_chunks: VecDeque<Bytes>,
    /// Grows while reads fill the buffer, so that bulk transfers take few system calls and idle sessions little memory.
    read_size: usize,
}

impl BufferedStream {
    pub fn new(stream: BoxedStream) -> Self {
        let (input, output, queued_chunks) = Default::default();
        BufferedStream { stream, input, output, queued_chunks, read_size: MIN_READ_BYTES }
    }

    /// Appends to the output, without a copy if the bytes are many.
    pub fn queue_output(&mut self, bytes: Bytes) {
        if bytes.len() < OUTPUT_LIMIT_BYTES {
            self.output.extend_from_slice(&bytes);
        } else {
            self.queued_chunks.extend([self.output.split().freeze(), bytes]);
        }
    }

    pub fn is_output_full(&self) -> bool {
        self.output.len() >= OUTPUT_LIMIT_BYTES || !self.queued_chunks.is_empty()
    }

    /// Reads more input. The end of the stream is an error.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.input.reserve(self.read_size);
        match ready!(pin!(self.stream.read_buf(&mut self.input)).poll(cx))? {
            0 => return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into())),
            read if read >= self.read_size => self.read_size = MAX_READ_BYTES.min(self.read_size * 4),
            _ => {}
        }
        Poll::Ready(Ok(()))
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(chunk) = self.queued_chunks.front_mut() {
            ready!(poll_write_all(&mut self.stream, chunk, cx))?;
            self.queued_chunks.pop_front();
        }
        ready!(poll_write_all(&mut self.stream, &mut self.output, cx))?;
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    pub async fn fill(&mut self) -> io::Result<()> {
        poll_fn(|cx| self.poll_fill(cx)).await
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        poll_fn(|cx| self.poll_flush(cx)).await
    }

    /// Sends what is left and closes the sending side.
    pub async fn shut_down(&mut self) -> io::Result<()> {
        self.flush().await?;
        self.stream.shutdown().await
    }

    /// Gives back the memory that a large transfer needed.
    pub fn shrink_buffers(&mut self) {
        self.read_size = MIN_READ_BYTES;
        for buffer in [&mut self.input, &mut self.output] {
            if buffer.is_empty() && buffer.try_reclaim(OUTPUT_LIMIT_BYTES / 4) {
                *buffer = BytesMut::new();
            }
        }
    }
}

fn poll_write_all(stream: &mut BoxedStream, bytes: &mut impl Buf, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
    while bytes.has_remaining() {
        match ready!(Pin::new(&mut *stream).poll_write(cx, bytes.chunk()))? {
            0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            written => bytes.advance(written),
        }
    }
    Poll::Ready(Ok(()))
}
