//! The snapshots behind gRPC.

use std::time::Duration;

use cil_proto::{
    snapshots::{Parcel, Version},
    wire::{
        Choice, ListRequest, Listing, Part,
        snapshots_server::{Snapshots, SnapshotsServer},
    },
};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use tonic::{Request, Response, Status};

use super::{Shelf, Stock};

const MAX_CHOICE_BYTES: usize = 1 << 10;
/// The live weights can change many times a second.
const PAUSE: Duration = Duration::from_secs(1);

pub fn service(shelf: &Shelf) -> SnapshotsServer<Shelf> {
    SnapshotsServer::new(shelf.clone()).max_decoding_message_size(MAX_CHOICE_BYTES)
}

fn version(request: &Request<Choice>) -> Result<Version, Status> {
    request.get_ref().version.parse().map_err(Status::invalid_argument)
}

type Parts = BoxStream<'static, Result<Part, Status>>;

fn parts(parcel: Parcel) -> Parts {
    stream::iter(parcel.parts()).map(Ok).boxed()
}

#[tonic::async_trait]
impl Snapshots for Shelf {
    type GetStream = Parts;
    type FollowStream = Parts;

    async fn list(&self, _: Request<ListRequest>) -> Result<Response<Listing>, Status> {
        Ok(Response::new(self.listing()))
    }

    async fn get(&self, request: Request<Choice>) -> Result<Response<Parts>, Status> {
        let watching = self.stock.subscribe();
        let parts = parts(self.parcel(version(&request)?).await?);
        // The stream holds the subscription, which a learner that is complete waits for.
        Ok(Response::new(parts.inspect(move |_| drop(watching.has_changed())).boxed()))
    }

    async fn follow(&self, request: Request<Choice>) -> Result<Response<Parts>, Status> {
        let version = version(&request)?.followable().map_err(Status::invalid_argument)?;
        if version == Version::Best && self.config.learner.eval_episodes == 0 {
            self.parcel(version).await?;
        }
        let start = (self.clone(), self.stock.subscribe(), None);
        let parcels = stream::try_unfold(start, move |(shelf, mut stock, sent)| async move {
            if sent.is_some() {
                let _ = tokio::time::timeout(PAUSE, stock.wait_for(|stock| stock.complete)).await;
            }
            let is_new = |stock: &Stock| stock.step_of(version) != sent;
            let has_news =
                stock.wait_for(|stock| is_new(stock) || stock.complete).await.is_ok_and(|stock| is_new(&stock));
            if !has_news && sent.is_some() {
                return Ok::<_, Status>(None);
            }
            let parcel = shelf.parcel(version).await?;
            let sent = Some(parcel.label.version);
            Ok(Some((parcel, (shelf, stock, sent))))
        });
        Ok(Response::new(parcels.map_ok(parts).try_flatten().boxed()))
    }
}
