//! Inference behind gRPC.

use std::{sync::Arc, time::Instant};

use anyhow::Result;
use cil_core::Actions;
use cil_nets::{EnvActions, Snapshot};
use cil_proto::{
    access::Access,
    server::Services,
    wire::{
        ActReply, ActRequest, DescribeRequest, Description,
        inference_server::{Inference, InferenceServer},
    },
};
use metrics::{counter, describe_counter, describe_gauge, describe_histogram, gauge, histogram};
use tokio::sync::watch;
use tonic::{Request, Response, Status};

use crate::batcher::Batcher;

const MAX_REQUEST_BYTES: usize = 256 << 20;

/// Clones share the policy.
#[derive(Clone)]
pub struct Server {
    threads: usize,
    current: watch::Sender<Option<Arc<Batcher>>>,
}

impl Server {
    /// Refuses calls until it has a snapshot.
    pub fn new(threads: usize) -> Self {
        describe_gauge!("cil_serve_version", "The step of the snapshot that is served.");
        describe_histogram!("cil_serve_call_seconds", "Time from a call's arrival to its actions.");
        for (name, help) in [
            ("cil_serve_observations_total", "Observations acted on."),
            ("cil_serve_batches_total", "The batches that they were gathered in."),
            ("cil_serve_refusals_total", "Calls with a wrong shape, or before there was a snapshot."),
        ] {
            describe_counter!(name, help);
            counter!(name).increment(0);
        }
        Self { threads, current: watch::Sender::new(None) }
    }

    /// Calls that are under way finish with the snapshot that they began with.
    pub fn switch_to(&self, snapshot: &Snapshot) -> Result<()> {
        let batcher = Batcher::start(snapshot, self.threads)?;
        tracing::info!("acting with the {} policy of step {}", batcher.config.env.name, batcher.version);
        gauge!("cil_serve_version").set(batcher.version as f64);
        self.current.send_replace(Some(Arc::new(batcher)));
        cil_deploy::set_ready(true);
        Ok(())
    }

    pub fn has_snapshot(&self) -> bool {
        self.current.borrow().is_some()
    }

    pub fn services(&self, access: &Access) -> Services {
        let inference = InferenceServer::new(self.clone()).max_decoding_message_size(MAX_REQUEST_BYTES);
        let (services, mut current) = (Services::new(access).with(inference), self.current.subscribe());
        if self.has_snapshot() { services } else { services.ready_after(async move { _ = current.changed().await }) }
    }

    fn batcher(&self) -> Result<Arc<Batcher>, Status> {
        let current = self.current.borrow().clone();
        current.ok_or_else(|| Status::unavailable("the learner has not sent a snapshot yet"))
    }

    async fn answer(&self, ActRequest { frames, shape, greedy }: ActRequest) -> Result<ActReply, Status> {
        let (arrived, batcher) = (Instant::now(), self.batcher()?);
        let layout = batcher.config.layout();
        let (rows, each @ [stack, height, width, _]) =
            (frames.len() / layout.observation_bytes(), layout.observation_shape());
        let fits = shape.iter().map(|&side| side as usize).eq([rows].into_iter().chain(each));
        if !fits || !frames.len().is_multiple_of(layout.observation_bytes()) {
            return Err(Status::invalid_argument(format!(
                "expected uint8 frames of shape [B, {stack}, {height}, {width}, 3], and got {} bytes with the shape {:?}",
                frames.len(),
                &shape[..shape.len().min(8)]
            )));
        }
        let mut reply = ActReply { version: batcher.version, ..ActReply::default() };
        match EnvActions::new(&batcher.config, batcher.act(frames, greedy).await?) {
            EnvActions::Discrete(indices) => reply.discrete = indices,
            EnvActions::Continuous(values) => reply.continuous = values,
        }
        counter!("cil_serve_observations_total").increment(rows as u64);
        histogram!("cil_serve_call_seconds").record(arrived.elapsed());
        Ok(reply)
    }
}

#[tonic::async_trait]
impl Inference for Server {
    async fn act(&self, request: Request<ActRequest>) -> Result<Response<ActReply>, Status> {
        let reply = self.answer(request.into_inner()).await;
        reply.map(Response::new).inspect_err(|_| counter!("cil_serve_refusals_total").increment(1))
    }

    async fn describe(&self, _: Request<DescribeRequest>) -> Result<Response<Description>, Status> {
        let batcher = self.batcher()?;
        let layout = batcher.config.layout();
        let (Actions::Discrete(actions) | Actions::Continuous(actions)) = layout.env.actions;
        Ok(Response::new(Description {
            env: batcher.config.env.name.to_string(),
            version: batcher.version,
            observation_shape: layout.observation_shape().map(|side| side as u32).into(),
            actions: actions as u32,
            repeat: batcher.config.env.repeat as u32,
            continuous: matches!(layout.env.actions, Actions::Continuous(_)),
        }))
    }
}
