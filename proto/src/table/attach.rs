//! Joins a learner's channels to one shard over gRPC.

use anyhow::Result;
use cil_core::Unroll;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tonic::Status;

use super::{Asked, IN_FLIGHT, Inbox, Opening};
use crate::{
    access::Access,
    connection::{Channel, MAX_INSTRUCTION_BYTES, Retry, Url},
    unrolls::Announced,
    wire::{self, Question, replay_client::ReplayClient},
};

/// Opens the epoch at the replay, passes its unrolls on and has it answer `inbox`, until `unrolls` closes. It tells
/// `on_change` whenever it has connected or lost the connection, and with that the unrolls that were on their way.
pub async fn attach(
    url: &Url,
    access: &Access,
    opening: Opening,
    unrolls: mpsc::Sender<Unroll>,
    inbox: Inbox,
    on_change: impl AsyncFnOnce(bool) + Clone,
) -> Result<()> {
    let client = ReplayClient::new(url.channel(access)?).max_decoding_message_size(MAX_INSTRUCTION_BYTES);
    let answers =
        inbox.questions().map(Ok).try_for_each_concurrent(IN_FLIGHT, |asked| ask(url, &client, opening.epoch, asked));
    tokio::select! {
        biased;
        () = unrolls.closed() => Ok(()),
        failure = consume(url, client.clone(), opening, &unrolls, on_change) => failure,
        Err(error) = answers => Err(error),
    }
}

async fn consume(
    url: &Url,
    mut client: ReplayClient<Channel>,
    opening: Opening,
    unrolls: &mpsc::Sender<Unroll>,
    on_change: impl AsyncFnOnce(bool) + Clone,
) -> Result<()> {
    let mut retry = Retry::new("replay", url);

    loop {
        let attempt = async {
            let mut pieces = client.consume(wire::Opening::from(opening)).await?.into_inner();
            tracing::info!("connected to the replay at {url}");
            retry = Retry::new("replay", url);
            on_change.clone()(true).await;
            while let Some(announced) = Announced::read(&mut pieces).await? {
                let _ = unrolls.send(announced.read_columns(&mut pieces).await?).await;
            }
            Ok(Status::unavailable("it closed the queue"))
        };
        let (Ok(status) | Err(status)) = attempt.await;
        on_change.clone()(false).await;
        retry.after(status).await?;
    }
}

async fn ask(url: &Url, client: &ReplayClient<Channel>, epoch: u64, (kind, reply): Asked) -> Result<()> {
    let mut retry = None;
    loop {
        match client.clone().ask(Question { epoch, kind: Some(kind.clone()) }).await {
            Ok(answer) => {
                let _ = reply.send(answer.into_inner());
                return Ok(());
            }
            Err(status) => retry.get_or_insert_with(|| Retry::new("replay", url)).after(status).await?,
        }
    }
}
