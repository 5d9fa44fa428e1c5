//! The socket under a [`super::StompClient`]: TLS, frames and heart-beats.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use belfry_codec::stomp::{Command, FRAME_END, Frame, FrameDecoder, HeadWriter, Limits, Version};
use bytes::{Bytes, BytesMut};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufWriter, ReadHalf, WriteHalf};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_util::codec::Decoder;

use super::{RemoteError, RemoteUrl};
use crate::config::cryptography;

const BEAT: Bytes = Bytes::from_static(b"\n");

const READ_BYTES: usize = 16 * 1024;

/// A write must make this much progress within the timeout.
const WRITE_BYTES: usize = 64 * 1024;

/// The connection is considered dead after this many missed heart-beats.
const MISSED_BEATS: u32 = 3;

/// A TCP or TLS stream.
trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

/// A socket that carries STOMP frames. It reads only when asked. A separate task writes, so that
/// heart-beats are sent while the caller is busy.
pub(super) struct Connection {
    input: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
    decoder: FrameDecoder,
    version: Version,
    last_heard: Instant,
    max_silence: Option<Duration>,
    /// Unbounded, but limited in practice by the caller's prefetch and its waits for receipts.
    output: mpsc::UnboundedSender<Output>,
    /// The writing task. It ends only on an error, or when the connection is dropped.
    writer: JoinSet<Result<(), RemoteError>>,
}

/// An instruction to the writing task.
enum Output {
    Frame(Bytes),
    BeatEvery(Duration),
}

impl Connection {
    pub(super) async fn open(
        url: &RemoteUrl,
        limits: Limits,
        write_timeout: Duration,
    ) -> Result<Self, RemoteError> {
        let (input, output) = tokio::io::split(connect(url).await.map_err(RemoteError::Connect)?);
        let (sender, frames) = mpsc::unbounded_channel();
        let mut writer = JoinSet::new();
        writer.spawn(write_all(output, frames, write_timeout));
        Ok(Self {
            input,
            buffer: BytesMut::new(),
            decoder: FrameDecoder::new(limits),
            version: Version::V1_0,
            last_heard: Instant::now(),
            max_silence: None,
            output: sender,
            writer,
        })
    }

    /// Applies the negotiated version, and the heart-beat interval of each side.
    pub(super) fn set_negotiated(
        &mut self,
        version: Version,
        ours: Option<Duration>,
        theirs: Option<Duration>,
    ) {
        self.version = version;
        self.decoder.set_version(version);
        self.max_silence = theirs.map(|interval| interval * MISSED_BEATS);
        if let Some(interval) = ours {
            // ActiveMQ allows no lateness at all.
            self.output.send(Output::BeatEvery(interval / 2)).ok();
        }
    }

    pub(super) fn version(&self) -> Version {
        self.version
    }

    /// Queues a frame without a body. A failure is reported by the next read.
    pub(super) fn write(&self, command: Command, headers: &[(&str, &str)]) {
        let mut frame = BytesMut::new();
        let mut head = HeadWriter::new(&mut frame, command, self.version);
        for (name, value) in headers {
            head.header(name, value);
        }
        head.end_head();
        frame.extend_from_slice(FRAME_END);
        self.output.send(Output::Frame(frame.freeze())).ok();
    }

    pub(super) fn heart_beat(&self) {
        self.output.send(Output::Frame(BEAT)).ok();
    }

    /// Waits for the next frame. This is cancel safe.
    pub(super) async fn read(&mut self) -> Result<Frame, RemoteError> {
        loop {
            if let Some(frame) = self.decoder.decode(&mut self.buffer)? {
                return Ok(frame);
            }
            self.buffer.reserve(READ_BYTES);
            let silence = self.max_silence.unwrap_or_default();
            // What the socket holds comes first: an ERROR says more than a failed write, and the
            // caller may have been away for longer than the broker may be silent.
            tokio::select! {
                biased;
                count = self.input.read_buf(&mut self.buffer) => match count? {
                    0 => return Err(RemoteError::Closed),
                    _ => self.last_heard = Instant::now(),
                },
                ended = self.writer.join_next() => {
                    return Err(ended.and_then(|ended| ended.ok()?.err()).unwrap_or(RemoteError::Closed));
                }
                () = sleep_until(self.last_heard + silence), if self.max_silence.is_some() => {
                    return Err(RemoteError::Silent(silence));
                }
            }
        }
    }
}

async fn connect(url: &RemoteUrl) -> io::Result<Box<dyn Socket>> {
    let (host, port) = url.host_and_port();
    let socket = TcpStream::connect((host, port)).await?;
    socket.set_nodelay(true)?;
    if !url.has_tls() {
        return Ok(Box::new(socket));
    }
    let config = ClientConfig::builder_with_provider(cryptography())
        .with_safe_default_protocol_versions()
        .and_then(BuilderVerifierExt::with_platform_verifier)
        .map_err(io::Error::other)?;
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    Ok(Box::new(TlsConnector::from(Arc::new(config.with_no_client_auth())).connect(name, socket).await?))
}

async fn write_all(
    socket: WriteHalf<Box<dyn Socket>>,
    mut outputs: mpsc::UnboundedReceiver<Output>,
    write_timeout: Duration,
) -> Result<(), RemoteError> {
    let (mut socket, mut heart_beat) = (BufWriter::new(socket), None);
    let stalled = |_| RemoteError::Silent(write_timeout);
    loop {
        let bytes = tokio::select! {
            output = outputs.recv() => match output {
                Some(Output::Frame(frame)) => frame,
                Some(Output::BeatEvery(interval)) => {
                    heart_beat = Some(interval);
                    Bytes::new()
                }
                None => return Ok(()),
            },
            () = sleep(heart_beat.unwrap_or_default()), if heart_beat.is_some() => BEAT,
        };
        for piece in bytes.chunks(WRITE_BYTES) {
            timeout(write_timeout, socket.write_all(piece)).await.map_err(stalled)??;
        }
        if outputs.is_empty() {
            timeout(write_timeout, socket.flush()).await.map_err(stalled)??;
        }
    }
}
