//! A blocking client that shows every message of the wire protocol.

use std::io::{self, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use bytes::{Buf, Bytes};
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};

use super::{Batch, ErrorFields, Message, Reply, TEST_TIMEOUT};

const PROTOCOL_3_0: u32 = 3 << 16;
const CANCEL_REQUEST: u32 = 80_877_102;

pub struct Client {
    socket: BufReader<TcpStream>,
    /// What the server sent at login.
    pub startup_reply: Reply,
}

impl Client {
    /// Opens a connection and sends nothing.
    pub fn open(address: SocketAddr) -> io::Result<Client> {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(TEST_TIMEOUT))?;
        Ok(Client { socket: BufReader::with_capacity(1 << 16, socket), startup_reply: Reply::default() })
    }

    /// Sends the startup message and answers any challenge. The server's refusal is the error.
    pub fn log_in(&mut self, parameters: &[(&str, &str)], password: &str) -> io::Result<Result<(), ErrorFields>> {
        let pairs: String = parameters.iter().map(|(name, value)| format!("{name}\0{value}\0")).collect();
        self.send_untagged(PROTOCOL_3_0, format!("{pairs}\0").as_bytes())?;
        let user = parameters.iter().rfind(|(name, _)| *name == "user").map_or("", |(_, user)| user);
        let mut scram = ScramSha256::new(password.as_bytes(), ChannelBinding::unsupported());
        loop {
            let message = self.try_receive()?;
            self.startup_reply.0.push(message.clone());
            match message.tag {
                b'E' => return Ok(Err(message.fields())),
                b'Z' => return Ok(Ok(())),
                b'R' => self.respond_to_auth_request(message.body, user, password, &mut scram)?,
                _ => {}
            }
        }
    }

    fn respond_to_auth_request(
        &mut self,
        mut body: Bytes,
        user: &str,
        password: &str,
        scram: &mut ScramSha256,
    ) -> io::Result<()> {
        let response = match body.get_u32() {
            0 => return Ok(()),
            3 => format!("{password}\0").into(),
            5 => (md5_hash(user.as_bytes(), password.as_bytes(), body.get_u32().to_be_bytes()) + "\0").into(),
            10 => {
                let length = (scram.message().len() as u32).to_be_bytes();
                [SCRAM_SHA_256.as_bytes(), b"\0", &length, scram.message()].concat()
            }
            11 => scram.update(&body).map(|()| scram.message().into())?,
            12 => return scram.finish(&body),
            method => panic!("unexpected authentication method {method}"),
        };
        self.send_bytes(&Batch::new().message(b'p', &[&response]).bytes)
    }

    pub fn send_bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.socket.get_mut().write_all(bytes)
    }

    /// Sends one of the messages that may open a connection.
    pub fn send_untagged(&mut self, code: u32, body: &[u8]) -> io::Result<()> {
        self.send_bytes(&[&(body.len() as u32 + 8).to_be_bytes(), &code.to_be_bytes(), body].concat())
    }

    /// Sends without waiting for the answer.
    pub fn send(&mut self, batch: &Batch) {
        self.send_bytes(&batch.bytes).unwrap();
    }

    pub fn try_receive(&mut self) -> io::Result<Message> {
        let mut header = [0; 5];
        self.socket.read_exact(&mut header)?;
        let mut body = vec![0; (&header[1..]).get_u32() as usize - 4];
        self.socket.read_exact(&mut body)?;
        Ok(Message { tag: header[0], body: body.into() })
    }

    /// Whether a read would not have to wait.
    pub fn has_input(&self) -> bool {
        let socket = self.socket.get_ref();
        socket.set_nonblocking(true).unwrap();
        let has_arrived = socket.peek(&mut [0]).is_ok();
        socket.set_nonblocking(false).unwrap();
        has_arrived || !self.socket.buffer().is_empty()
    }

    /// Reads up to and including the next message with this tag.
    #[track_caller]
    pub fn read_until(&mut self, tag: u8) -> Reply {
        let mut reply = Reply::default();
        while reply.0.last().is_none_or(|message| message.tag != tag) {
            match self.try_receive() {
                Ok(message) => reply.0.push(message),
                Err(error) => panic!("no {:?} message came ({error}), only {reply:?}", char::from(tag)),
            }
        }
        reply
    }

    /// Reads until the other side closes the connection.
    #[track_caller]
    pub fn read_to_end(&mut self) -> Reply {
        let mut reply = Reply::default();
        loop {
            match self.try_receive() {
                Ok(message) => reply.0.push(message),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => panic!("still open after {reply:?}"),
                Err(_) => return reply,
            }
        }
    }

    /// Sends the batch and reads the answer to each Query and Sync in it.
    #[track_caller]
    pub fn exchange(&mut self, batch: &Batch) -> Reply {
        self.send(batch);
        let mut reply = Reply::default();
        for _ in 0..batch.ready_count {
            reply.0.append(&mut self.read_until(b'Z').0);
        }
        reply
    }

    /// Like [`Client::exchange`], for a batch that must succeed and whose answer is not needed. Counts the rows.
    #[track_caller]
    pub fn count_rows(&mut self, batch: &Batch) -> usize {
        self.send(batch);
        let (mut pending_ready_count, mut row_count, mut header, mut body) = (batch.ready_count, 0, [0; 5], Vec::new());
        while pending_ready_count > 0 {
            self.socket.read_exact(&mut header).unwrap();
            body.resize((&header[1..]).get_u32() as usize - 4, 0);
            self.socket.read_exact(&mut body).unwrap();
            assert_ne!(header[0], b'E', "{}", String::from_utf8_lossy(&body));
            pending_ready_count -= usize::from(header[0] == b'Z');
            row_count += usize::from(matches!(header[0], b'D' | b'd'));
        }
        row_count
    }

    /// Sends a simple query, which may fail.
    #[track_caller]
    pub fn query(&mut self, sql: &str) -> Reply {
        self.exchange(&Batch::new().query(sql))
    }

    /// Like [`Client::query`], but a lost connection is an error and not a panic.
    pub fn try_query(&mut self, sql: &str) -> io::Result<Reply> {
        self.send_bytes(&Batch::new().query(sql).bytes)?;
        let mut reply = Reply::default();
        while reply.0.last().is_none_or(|message| message.tag != b'Z') {
            reply.0.push(self.try_receive()?);
        }
        Ok(reply)
    }

    /// Sends a simple query that must succeed.
    #[track_caller]
    pub fn run(&mut self, sql: &str) -> Reply {
        let reply = self.query(sql);
        assert_eq!(reply.error(), None, "{sql}");
        reply
    }

    /// Sends a simple query that must fail.
    #[track_caller]
    pub fn assert_fails(&mut self, sql: &str) -> ErrorFields {
        let reply = self.query(sql);
        let Some(error) = reply.error() else { panic!("{sql} succeeded: {reply:?}") };
        error
    }

    /// The first value of the first row.
    #[track_caller]
    pub fn value(&mut self, sql: &str) -> String {
        let Some(value) = self.run(sql).rows().into_iter().flatten().next() else { panic!("{sql} gave no row") };
        value
    }

    /// What `EXPLAIN CUBE` says, a line per row.
    #[track_caller]
    pub fn explain(&mut self, sql: &str) -> String {
        self.run(&format!("EXPLAIN CUBE {sql}")).rows().concat().join("\n")
    }

    /// The route from `EXPLAIN CUBE`, such as `cube` or `upstream`.
    #[track_caller]
    pub fn get_route(&mut self, sql: &str) -> String {
        self.value(&format!("EXPLAIN CUBE {sql}")).trim_start_matches("route: ").into()
    }

    pub fn into_socket(self) -> TcpStream {
        self.socket.into_inner()
    }

    /// Asks, on another connection, to cancel what this one is running.
    pub fn cancel(&self) {
        self.cancel_at(self.socket.get_ref().peer_addr().unwrap());
    }

    pub fn cancel_at(&self, address: SocketAddr) {
        let key = &self.startup_reply.with_tag(b'K').next().expect("no BackendKeyData").body;
        let mut cancel_client = Client::open(address).unwrap();
        cancel_client.send_untagged(CANCEL_REQUEST, key).unwrap();
        cancel_client.read_to_end();
    }
}
