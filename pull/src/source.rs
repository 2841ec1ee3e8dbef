//! The calls to a learner.

use anyhow::{Result, ensure};
use cil_proto::{
    access::Access,
    connection::{Channel, Retry, Url, call_once, failure},
    snapshots::{Parcel, Version},
    wire::{Choice, ListRequest, Listing, snapshots_client::SnapshotsClient},
};
use tonic::Status;

pub struct Source {
    url: Url,
    client: SnapshotsClient<Channel>,
    /// The one that has been followed so far.
    run: Option<u64>,
}

impl Source {
    pub fn new(url: &Url, access: &Access) -> Result<Self> {
        Ok(Self { url: url.clone(), client: SnapshotsClient::new(url.channel(access)?), run: None })
    }

    pub async fn list(mut self) -> Result<Listing> {
        call_once("learner", &self.url, self.client.list(ListRequest {})).await
    }

    pub async fn get(mut self, version: Version) -> Result<Parcel> {
        let fetch = async {
            let mut parts = self.client.get(Choice { version: version.to_string() }).await?.into_inner();
            Parcel::read(&mut parts).await?.ok_or_else(|| Status::unavailable("it sent no snapshot"))
        };
        fetch.await.map_err(|status| failure("learner", &self.url, &status))
    }

    /// Calls `take` with each new snapshot of one run until that is complete, and waits for the learner whenever it is
    /// away.
    pub async fn follow(&mut self, version: Version, mut take: impl AsyncFnMut(Parcel) -> Result<()>) -> Result<()> {
        let mut retry = Retry::new("learner", &self.url);
        tracing::info!("following the {version} snapshot at {}, from when it has one", self.url);
        loop {
            let status = match self.client.follow(Choice { version: version.to_string() }).await {
                Err(status) => status,
                Ok(mut parts) => loop {
                    let parcel = match Parcel::read(parts.get_mut()).await {
                        Ok(Some(parcel)) => parcel,
                        Ok(None) => return Ok(()),
                        Err(status) => break status,
                    };
                    let (ours, theirs) = (*self.run.get_or_insert(parcel.label.run), parcel.label.run);
                    ensure!(ours == theirs, "the learner at {} now has run {theirs:016x}, not {ours:016x}", self.url);
                    take(parcel).await?;
                    retry = Retry::new("learner", &self.url);
                },
            };
            retry.after(status).await?;
        }
    }
}
