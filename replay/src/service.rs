//! The replay behind gRPC.

use std::path::PathBuf;

use cil_proto::{
    access::Access,
    check_version, required,
    server::Services,
    table::Opening,
    unrolls::{Announced, pieces},
    wire::{
        self, Answer, Inserted, Piece, Question,
        replay_server::{Replay, ReplayServer},
    },
};
use futures::{StreamExt, stream, stream::BoxStream};
use tokio::net::TcpListener;
use tonic::{Request, Response, Status, Streaming};

use crate::hub::Hub;

/// Above a piece of an unroll, and above the largest draw.
const MAX_MESSAGE_BYTES: usize = 4 << 20;

pub struct Service(Hub);

#[tonic::async_trait]
impl Replay for Service {
    type ConsumeStream = BoxStream<'static, Result<Piece, Status>>;

    async fn consume(&self, request: Request<wire::Opening>) -> Result<Response<Self::ConsumeStream>, Status> {
        check_version(request.get_ref().protocol_version)?;
        let opening = Opening::try_from(request.into_inner())?;
        let (session, consumer) = self.0.open(opening).await?;
        let kind = if opening.plan.table.is_some() { "table" } else { "queue" };
        tracing::info!("a learner opened a {kind} of {} MiB", opening.plan.table_bytes >> 20);

        let state = (consumer, Box::pin(session.failure()), None);
        // An unroll keeps its reservation until all its pieces have left.
        let unrolls = stream::try_unfold(state, |(mut consumer, mut failure, sent)| async move {
            drop(sent);
            let next = tokio::select! {
                next = consumer.next() => next,
                status = &mut failure => return Err(status),
            };
            Ok(next.map(|(unroll, reservation)| (pieces(&unroll), (consumer, failure, Some(reservation)))))
        });
        let pieces = unrolls.flat_map(|pieces| match pieces {
            Ok(pieces) => stream::iter(pieces).map(Ok).left_stream(),
            Err(status) => stream::iter([Err(status)]).right_stream(),
        });
        Ok(Response::new(pieces.boxed()))
    }

    async fn insert(&self, request: Request<Streaming<Piece>>) -> Result<Response<Inserted>, Status> {
        let mut stream = request.into_inner();
        let announced = required(Announced::read(&mut stream).await?, "header")?;
        let session = self.0.session(announced.ticket.epoch).await?;
        let reservation = session.reserve(announced.layout, announced.bytes()).await?;
        let unroll = announced.read_columns(&mut stream).await?;
        if stream.message().await?.is_some() {
            return Err(Status::invalid_argument("the unroll has more bytes than its shape needs"));
        }
        // A failed table stops the learner. The actor only waits for the next one.
        session.insert(unroll, reservation).await.map_err(|status| match status.code() {
            tonic::Code::DataLoss => Status::unavailable(status.message()),
            _ => status,
        })?;
        Ok(Response::new(Inserted {}))
    }

    async fn ask(&self, request: Request<Question>) -> Result<Response<Answer>, Status> {
        let Question { epoch, kind } = request.into_inner();
        Ok(Response::new(self.0.answer(epoch, required(kind, "question")?).await?))
    }
}

impl Service {
    /// With `dir`, tables are durable.
    pub async fn new(dir: Option<PathBuf>) -> anyhow::Result<Self> {
        Ok(Self(Hub::new(dir.as_deref()).await?))
    }

    pub async fn serve(self, listener: TcpListener, access: Access) -> anyhow::Result<()> {
        let service = ReplayServer::new(self).max_decoding_message_size(MAX_MESSAGE_BYTES);
        Services::new(&access).with(service).serve(listener, std::future::pending()).await
    }
}
