//! A table on a thread of its own, where it may wait for the disk.

use tokio::sync::{mpsc, oneshot, watch};
use tonic::Status;

use crate::table::{Failure, Table};

type Job = Box<dyn FnOnce(&mut Table) -> anyhow::Result<()> + Send>;

/// The thread ends when the last clone is dropped, or when the disk fails.
#[derive(Clone)]
pub struct Keeper {
    jobs: mpsc::Sender<Job>,
    fate: Fate,
}

/// Tells when and why a table's thread has ended, without keeping it alive.
#[derive(Clone)]
pub struct Fate(watch::Receiver<Option<String>>);

impl Keeper {
    /// `make` runs on the new thread, and calls wait for it.
    pub fn spawn(make: impl FnOnce() -> anyhow::Result<Option<Table>> + Send + 'static) -> std::io::Result<Self> {
        let (jobs, mut queued) = mpsc::channel::<Job>(64);
        let (failure, fate) = watch::channel(None);
        std::thread::Builder::new().name("cil-table".into()).spawn(move || {
            let worked = make().and_then(|table| {
                let Some(mut table) = table else { return Ok(()) };
                std::iter::from_fn(|| queued.blocking_recv()).try_for_each(|job| job(&mut table))
            });
            if let Err(error) = worked {
                tracing::error!("{error:#}");
                failure.send_replace(Some(format!("{error:#}")));
            }
            drop(queued);
        })?;
        Ok(Self { jobs, fate: Fate(fate) })
    }

    /// If the table has failed, the error is `DataLoss` with the cause.
    pub async fn call<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Table) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Status> {
        let (reply, answer) = oneshot::channel();
        let job = move |table: &mut Table| {
            let _ = reply.send(match job(table) {
                Ok(value) => Ok(value),
                Err(Failure::Refused(status)) => Err(status),
                Err(Failure::Disk(error)) => return Err(error),
            });
            Ok(())
        };
        let _ = self.jobs.send(Box::new(job)).await;
        match cil_proto::table::reply(answer, &self.jobs).await {
            Some(result) => result,
            None => Err(self.fate().ended().await.unwrap_or_else(|| Status::unavailable("the table is closed"))),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.jobs.is_closed()
    }

    pub fn fate(&self) -> Fate {
        self.fate.clone()
    }
}

impl Fate {
    /// Waits until the table's files are closed. Returns its failure, if it had one.
    pub async fn ended(mut self) -> Option<Status> {
        while self.0.changed().await.is_ok() {}
        self.0.borrow().clone().map(Status::data_loss)
    }
}
