//! The replay inside the learner's process.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use cil_core::Unroll;
use cil_proto::table::{IN_FLIGHT, Inbox, Opening};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tonic::Status;

use crate::hub::Hub;

/// Serves one epoch until `to_learner` closes. A table is durable in `dir`, if there is one.
pub async fn relay(
    opening: Opening,
    dir: Option<PathBuf>,
    from_actors: mpsc::Receiver<Unroll>,
    to_learner: mpsc::Sender<Unroll>,
    inbox: Inbox,
) -> Result<()> {
    let hub = Hub::new(dir.filter(|_| opening.plan.table.is_some()).as_deref()).await?;
    let served = serve(&hub, opening, from_actors, to_learner, inbox).await;
    hub.close().await;
    served.map_err(|status| anyhow!("{}", status.message()))
}

async fn serve(
    hub: &Hub,
    opening: Opening,
    mut from_actors: mpsc::Receiver<Unroll>,
    to_learner: mpsc::Sender<Unroll>,
    inbox: Inbox,
) -> Result<(), Status> {
    let (session, mut consumer) = hub.open(opening).await?;
    let fill = async {
        while let Some(unroll) = from_actors.recv().await {
            let reservation = session.reserve(unroll.layout(), unroll.lengths().total()).await?;
            session.insert(unroll, reservation).await?;
        }
        Ok(())
    };
    let drain = async {
        while let Some((unroll, _reservation)) = consumer.next().await {
            let _ = to_learner.send(unroll).await;
        }
    };
    let answer = inbox.questions().map(Ok).try_for_each_concurrent(IN_FLIGHT, |(question, reply)| async move {
        let _ = reply.send(hub.answer(opening.epoch, question).await?);
        Ok(())
    });
    tokio::select! {
        Err(status) = fill => Err(status),
        Err(status) = answer => Err(status),
        () = drain => Ok(()),
        () = to_learner.closed() => Ok(()),
    }
}
