//! Unrolls as streams of small messages.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use cil_core::{Columns, Layout, Ticket, Unroll, UnrollError};
use futures::{Stream, StreamExt};
use tonic::Status;

use crate::{
    required,
    wire::{self, Piece, piece::Kind},
};

const PIECE_BYTES: usize = 256 << 10;
/// A sender that goes quiet inside an unroll gives up the memory that was set aside for it.
const PIECE_DEADLINE: Duration = Duration::from_secs(30);

pub fn header(unroll: &Unroll) -> wire::Header {
    wire::Header {
        ticket: Some(unroll.ticket().into()),
        weights_version: unroll.weights_version(),
        layout: Some(unroll.layout().into()),
        column_lengths: unroll.lengths().each().map(|&length| length as u32).into(),
    }
}

/// The messages of `unroll`, which share its memory.
pub fn pieces(unroll: &Unroll) -> Vec<Piece> {
    let data = unroll.columns().each().into_iter();
    let data = data.flat_map(|column| column.chunks(PIECE_BYTES).map(|chunk| Kind::Data(column.slice_ref(chunk))));
    [Kind::Header(header(unroll))].into_iter().chain(data).map(|kind| Piece { kind: Some(kind) }).collect()
}

/// An unroll whose header has been read and checked.
pub struct Announced {
    pub ticket: Ticket,
    pub layout: Layout,
    weights_version: u64,
    lengths: Columns<usize>,
}

fn invalid(error: UnrollError) -> Status {
    Status::invalid_argument(error.to_string())
}

pub trait Pieces: Stream<Item = Result<Piece, Status>> + Unpin {}
impl<S: Stream<Item = Result<Piece, Status>> + Unpin> Pieces for S {}

impl Announced {
    /// `None` at the end of the stream.
    pub async fn read(stream: &mut impl Pieces) -> Result<Option<Self>, Status> {
        match stream.next().await.transpose()? {
            None => Ok(None),
            Some(Piece { kind: Some(Kind::Header(header)) }) => Self::new(header).map(Some),
            Some(_) => Err(Status::invalid_argument("data came where an unroll's header was due")),
        }
    }

    pub fn new(header: wire::Header) -> Result<Self, Status> {
        let lengths: Vec<_> = header.column_lengths.iter().map(|&length| length as usize).collect();
        let announced = Self {
            ticket: required(header.ticket, "ticket")?.into(),
            layout: required(header.layout, "layout")?.into(),
            weights_version: header.weights_version,
            lengths: Columns::from_array(required(lengths.try_into().ok(), "length for each column")?),
        };
        announced.layout.check_lengths(&announced.lengths).map_err(invalid)?;
        Ok(announced)
    }

    pub fn bytes(&self) -> usize {
        self.lengths.total()
    }

    pub async fn read_columns(self, stream: &mut impl Pieces) -> Result<Unroll, Status> {
        let total = self.bytes();
        let mut body = BytesMut::with_capacity(total);
        let mismatch =
            |actual| Status::invalid_argument(format!("the unroll has {actual} bytes where its shape needs {total}"));
        while body.len() < total {
            let next = tokio::time::timeout(PIECE_DEADLINE, stream.next()).await;
            match next.map_err(|_| Status::deadline_exceeded("the sender stalled inside an unroll"))?.transpose()? {
                Some(Piece { kind: Some(Kind::Data(data)) }) if body.len() + data.len() <= total => {
                    body.extend_from_slice(&data)
                }
                Some(Piece { kind: Some(Kind::Data(data)) }) => return Err(mismatch(body.len() + data.len())),
                _ => return Err(mismatch(body.len())),
            }
        }
        self.with_columns(body.freeze())
    }

    /// `body` is the columns, end to end.
    pub fn with_columns(self, mut body: Bytes) -> Result<Unroll, Status> {
        let columns = Columns::from_array(self.lengths.each().map(|&length| body.split_to(length.min(body.len()))));
        Unroll::new(self.ticket, self.weights_version, self.layout, columns).map_err(invalid)
    }
}

#[cfg(test)]
mod tests {
    use cil_core::config::Config;

    use super::*;

    fn example() -> Unroll {
        let layout = Config::load("procgen-ppo", &["algo.unroll=16".into()]).unwrap().plan().layout;
        Unroll::example(Ticket { epoch: 7, rollout: 3, group: 2 }, layout)
    }

    async fn receive(pieces: Vec<Piece>) -> Result<Unroll, Status> {
        let mut stream = futures::stream::iter(pieces).map(Ok);
        Announced::read(&mut stream).await?.unwrap().read_columns(&mut stream).await
    }

    #[tokio::test]
    async fn an_unroll_crosses_in_pieces_unchanged() {
        let sent = pieces(&example());
        assert!(sent.len() > 10);
        assert_eq!(receive(sent).await.unwrap(), example());
    }

    #[tokio::test]
    async fn a_body_that_disagrees_with_its_header_is_refused() {
        let [mut short, mut long, mut headless, mut lying] = [(); 4].map(|()| pieces(&example()));
        short.pop();
        *long.last_mut().unwrap() = long[1].clone();
        headless.remove(0);
        let Some(Kind::Header(header)) = &mut lying[0].kind else { unreachable!() };
        header.column_lengths[0] = u32::MAX;
        for (pieces, part) in [(short, "shape needs"), (long, "shape needs"), (headless, "header"), (lying, "`frames`")]
        {
            let status = receive(pieces).await.unwrap_err();
            assert!(status.code() == tonic::Code::InvalidArgument && status.message().contains(part), "{status}");
        }
    }
}
