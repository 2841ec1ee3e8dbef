//! Joins the dispatcher's channels to actors over gRPC.

use cil_core::{ActorEvent, Order, config::Config};
use cil_proto::{
    check_version,
    connection::Url,
    wire::{
        self, Instruction, Report, Standing, StatusRequest, Welcome,
        instruction::Kind,
        learner_server::{Learner, LearnerServer},
        report,
    },
};
use futures::{StreamExt, future::ready, stream, stream::BoxStream};
use metrics::{counter, describe_counter};

use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::dispatch::Roster;

const MAX_REPORT_BYTES: usize = 16 << 10;

pub struct Service {
    roster: Roster,
    welcome: Welcome,
}

#[tonic::async_trait]
impl Learner for Service {
    type JoinStream = BoxStream<'static, Result<Instruction, Status>>;

    async fn join(&self, request: Request<Streaming<Report>>) -> Result<Response<Self::JoinStream>, Status> {
        let address = request.remote_addr().map_or_else(String::new, |address| address.to_string());
        let mut reports = request.into_inner();
        let Some(Report { kind: Some(report::Kind::Hello(hello)) }) = reports.message().await? else {
            return Err(Status::invalid_argument("an actor's first report must be a hello"));
        };
        check_version(hello.protocol_version)?;
        if self.welcome.replay_urls.is_empty() {
            return Err(Status::failed_precondition("it is `cil train`, which has its own actor: use `cil learner`"));
        }
        if ![0, self.welcome.run].contains(&hello.run) {
            return Err(Status::failed_precondition(format!(
                "this actor has been working for run {:016x}, and the learner now has run {:016x}: start the actor again to join that",
                hello.run, self.welcome.run
            )));
        }
        let events = reports.scan((), |(), report| {
            ready(match report.ok().and_then(|report| report.kind) {
                Some(report::Kind::Finished(ticket)) => Some(ActorEvent::Finished(ticket.into())),
                Some(report::Kind::Received(version)) => Some(ActorEvent::Received(version)),
                Some(report::Kind::EnvRestarted(message)) => Some(ActorEvent::EnvRestarted(message)),
                Some(report::Kind::Hello(_)) | None => None,
            })
        });
        let orders = self.roster.join(address, hello.threads as usize, events).await;

        let mut sent_version = None;
        let instructions = ReceiverStream::new(orders).flat_map(move |order| {
            stream::iter(match order {
                Order::Work(lease) => {
                    let new = sent_version.replace(lease.weights.version) != Some(lease.weights.version);
                    counter!("cil_weights_sent_bytes_total")
                        .increment(u64::from(new) * lease.weights.values.len() as u64);
                    let work = Kind::Lease(wire::Lease { ticket: Some(lease.ticket.into()), state: lease.state });
                    new.then(|| Kind::Weights(lease.weights.into())).into_iter().chain([work]).collect()
                }
                Order::Complete => vec![Kind::Complete(wire::Complete {})],
            })
        });
        let all = stream::iter([Kind::Welcome(self.welcome.clone())]).chain(instructions);
        Ok(Response::new(all.map(|kind| Ok(Instruction { kind: Some(kind) })).boxed()))
    }

    async fn status(&self, _: Request<StatusRequest>) -> Result<Response<Standing>, Status> {
        self.roster.standing().await.map(Response::new).ok_or_else(|| Status::unavailable("the run has ended"))
    }
}

/// Seats actors and says where the run stands. Without `shards` the run is in one process, and takes no actors.
pub fn service(roster: &Roster, config: &Config, run: u64, shards: &[Url]) -> LearnerServer<Service> {
    describe_counter!("cil_weights_sent_bytes_total", "Bytes of weights pushed to actors.");
    let welcome = Welcome { config: config.to_toml(), replay_urls: shards.iter().map(Url::to_string).collect(), run };
    LearnerServer::new(Service { roster: roster.clone(), welcome }).max_decoding_message_size(MAX_REPORT_BYTES)
}
