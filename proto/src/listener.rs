//! Accepts connections within the limits that every listener shares.

use std::{
    io,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use futures::{Stream, stream};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
};
use tokio_io_timeout::TimeoutStream;
use tonic::transport::server::{Connected, TcpConnectInfo};

use crate::connection::{KEEPALIVE, KEEPALIVE_DEADLINE};

/// Twice the most groups that a run can have. Further connections wait in the kernel's backlog.
const MAX_CONNECTIONS: u64 = 8192;
/// A process has up to two listeners, and needs descriptors for its files, children and outgoing connections.
const DESCRIPTORS_PER_CONNECTION: u64 = 3;
/// The limit on open files at which a listener gets all of `MAX_CONNECTIONS`.
pub const PREFERRED_DESCRIPTOR_LIMIT: u64 = DESCRIPTORS_PER_CONNECTION * MAX_CONNECTIONS;
/// A connection that is idle for this long is closed. A live gRPC peer answers the keepalives sooner.
pub const IDLE_TIMEOUT: Duration = KEEPALIVE.saturating_add(KEEPALIVE_DEADLINE);

/// `read_timeout` closes a connection whose peer sends nothing. Writes always time out.
pub fn accept_connections(listener: TcpListener, read_timeout: Option<Duration>) -> impl Stream<Item = Connection> {
    let descriptor_limit = rlimit::Resource::NOFILE.get_soft().unwrap_or(PREFERRED_DESCRIPTOR_LIMIT);
    let capacity = (descriptor_limit / DESCRIPTORS_PER_CONNECTION).clamp(1, MAX_CONNECTIONS);
    stream::unfold((listener, Arc::new(Semaphore::new(capacity as usize))), move |(listener, permits)| async move {
        let permit = permits.clone().acquire_owned().await.ok()?;
        loop {
            match listener.accept().await.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream)) {
                Ok(stream) => {
                    let mut stream = TimeoutStream::new(stream);
                    stream.set_read_timeout(read_timeout);
                    stream.set_write_timeout(Some(IDLE_TIMEOUT));
                    return Some((Connection { stream: Box::pin(stream), _permit: permit }, (listener, permits)));
                }
                // Such as too many open files, which is temporary.
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    })
}

/// Counts towards its listener's limit until it is dropped.
pub struct Connection {
    stream: Pin<Box<TimeoutStream<TcpStream>>>,
    _permit: OwnedSemaphorePermit,
}

impl Connected for Connection {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        self.stream.get_ref().connect_info()
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_read(context, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.stream.as_mut().poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[io::IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.stream.as_mut().poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream.as_mut().poll_shutdown(context)
    }
}
