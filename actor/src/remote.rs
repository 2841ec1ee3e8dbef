//! Joins an actor's channels to a learner and its replay shards over gRPC.

use anyhow::{Result, anyhow};
use cil_core::{ActorEvent, Lease, Order, Plan, Unroll, Weights, config::Config};
use cil_proto::{
    PROTOCOL_VERSION,
    access::Access,
    connection::{Channel, MAX_INSTRUCTION_BYTES, Retry, Url},
    required,
    unrolls::pieces,
    wire::{
        Hello, Instruction, Report, Welcome, instruction, learner_client::LearnerClient, replay_client::ReplayClient,
        report,
    },
};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use crate::{Ending, Link, Resources, work};

/// Works for the learner at `url` until its run is complete, and waits for it whenever it is away.
pub async fn serve(url: &Url, access: &Access, resources: Resources) -> Result<()> {
    let (mut retry, mut run) = (Retry::new("learner", url), 0);
    loop {
        cil_deploy::set_ready(false);
        let (events, reports) = mpsc::channel(resources.threads + 1);
        let hello = Hello { protocol_version: PROTOCOL_VERSION, threads: resources.threads as u32, run };
        let reports = ReceiverStream::new(reports).map(|event| match event {
            ActorEvent::Finished(ticket) => report::Kind::Finished(ticket.into()),
            ActorEvent::Received(version) => report::Kind::Received(version),
            ActorEvent::EnvRestarted(message) => report::Kind::EnvRestarted(message),
        });
        let reports = stream::iter([report::Kind::Hello(hello)]).chain(reports).map(|kind| Report { kind: Some(kind) });
        let (welcome, instructions) = match join(url.channel(access)?, reports).await {
            Ok(joined) => joined,
            Err(status) => {
                retry.after(status).await?;
                continue;
            }
        };
        let config = Config::from_toml(&welcome.config).map_err(|error| anyhow!("the learner's config: {error}"))?;
        let shards: Result<Vec<Url>, _> = welcome.replay_urls.iter().map(|url| url.parse()).collect();
        let shards = shards.map_err(|error| anyhow!("the learner's replay URL: {error}"))?;
        anyhow::ensure!(!shards.is_empty(), "the learner names no replay");
        run = welcome.run;
        tracing::info!("joined the learner at {url}, to play {} in run {run:016x}", config.env.name);
        cil_deploy::set_ready(true);

        let (order_sender, orders) = mpsc::channel(1);
        // With room for all, a replay that stalls cannot pass for threads that are still playing.
        let (unrolls, unroll_receiver) = mpsc::channel(resources.threads);
        let pumps = async {
            tokio::try_join!(
                receive_orders(instructions, order_sender, events.clone()),
                insert_unrolls(&shards, access, unroll_receiver)
            )?;
            std::future::pending().await
        };
        let ending = tokio::select! {
            ending = work(&config, resources, Link { orders, events: events.clone(), unrolls }) => ending,
            failure = pumps => failure,
        };
        if ending? == Ending::Complete {
            tracing::info!("the run is complete");
            return Ok(());
        }
        retry = Retry::new("learner", url);
        retry.after(Status::unavailable("the connection was lost")).await?;
    }
}

async fn join(
    channel: Channel,
    reports: impl futures::Stream<Item = Report> + Send + 'static,
) -> Result<(Welcome, Streaming<Instruction>), Status> {
    let mut client = LearnerClient::new(channel).max_decoding_message_size(MAX_INSTRUCTION_BYTES);
    let mut instructions = client.join(reports).await?.into_inner();
    match instructions.message().await?.and_then(|instruction| instruction.kind) {
        Some(instruction::Kind::Welcome(welcome)) => Ok((welcome, instructions)),
        _ => Err(Status::unavailable("it sent no welcome")),
    }
}

/// Ends, which closes `orders`, when the connection does or when it has damaged the weights.
async fn receive_orders(
    mut instructions: Streaming<Instruction>,
    orders: mpsc::Sender<Order>,
    events: mpsc::Sender<ActorEvent>,
) -> Result<()> {
    let mut weights = Weights::default();
    while let Ok(Some(instruction)) = instructions.message().await {
        let order = match required(instruction.kind, "instruction")? {
            instruction::Kind::Weights(new) => {
                match new.try_into() {
                    Ok(new) => weights = new,
                    Err(status) => {
                        tracing::warn!("{}; connecting again", status.message());
                        break;
                    }
                }
                let _ = events.send(ActorEvent::Received(weights.version)).await;
                continue;
            }
            instruction::Kind::Lease(lease) => Order::Work(Lease {
                ticket: required(lease.ticket, "ticket")?.into(),
                weights: weights.clone(),
                state: lease.state,
            }),
            instruction::Kind::Complete(_) => Order::Complete,
            instruction::Kind::Welcome(_) => anyhow::bail!("the learner sent a second welcome"),
        };
        if orders.send(order).await.is_err() {
            break;
        }
    }
    Ok(())
}

async fn insert_unrolls(shards: &[Url], access: &Access, unrolls: mpsc::Receiver<Unroll>) -> Result<()> {
    // A second insert keeps the link busy while the first is acknowledged.
    const IN_FLIGHT: usize = 2;
    let clients = &shards.iter().map(|url| url.channel(access).map(ReplayClient::new)).collect::<Result<Vec<_>>>()?;
    let insert = |unroll: Unroll| async move {
        let shard = Plan::shard_of(unroll.ticket().group, shards.len());
        let mut retry = Retry::new("replay", &shards[shard]);
        while let Err(status) = clients[shard].clone().insert(stream::iter(pieces(&unroll))).await {
            retry.after(status).await?;
        }
        Ok(())
    };
    ReceiverStream::new(unrolls).map(Ok).try_for_each_concurrent(IN_FLIGHT, insert).await
}
