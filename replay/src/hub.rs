//! All that one replay holds: a session for each learner that is connected, and a table for each off-policy run.

use std::{collections::HashMap, path::Path, time::SystemTime};

use cil_core::Unroll;
use cil_proto::{
    table::Opening,
    wire::{Answer, question::Kind},
};
use tokio::sync::Mutex;
use tonic::Status;

use crate::{
    disk::{Disk, Folder},
    keeper::{Fate, Keeper},
    queue::{self, Closed, Consumer, Producer, Reservation},
    table::{Table, meter},
};

/// Unrolls that are on their way into a table, and receipts on their way out, may take this share of its budget.
const TRANSIT_SHARE: usize = 32;

pub struct Hub {
    folder: Option<Folder>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By epoch.
    sessions: HashMap<u64, Session>,
    /// By run, with the time of their last use.
    tables: HashMap<u64, (Keeper, SystemTime)>,
}

#[derive(Clone)]
pub struct Session {
    pub opening: Opening,
    producer: Producer,
    table: Option<Keeper>,
}

impl From<Closed> for Status {
    fn from(Closed: Closed) -> Self {
        Status::unavailable("the learner is not connected to the replay")
    }
}

impl Hub {
    /// With `dir`, tables are durable, and each comes back when its learner does.
    pub async fn new(dir: Option<&Path>) -> anyhow::Result<Self> {
        queue::describe_metrics();
        meter::describe();
        let Some(dir) = dir.map(Path::to_owned) else { return Ok(Self { folder: None, state: Mutex::default() }) };
        let folder = tokio::task::spawn_blocking(move || Folder::lock(&dir)).await??;
        Ok(Self { folder: Some(folder), state: Mutex::default() })
    }

    /// Starts a session, which lasts as long as its consumer.
    pub async fn open(&self, opening: Opening) -> Result<(Session, Consumer), Status> {
        let mut state = self.state.lock().await;
        state.sessions.retain(|_, session| !session.producer.is_closed());
        let (mut table, mut budget) = (None, opening.plan.table_bytes);
        if opening.plan.table.is_some() {
            table = Some(self.open_table(&mut state, opening).await?);
            state.sessions.retain(|_, session| !session.uses_table(opening.run));
            budget = budget.div_ceil(TRANSIT_SHARE);
        }
        let (producer, consumer) = queue::queue(budget);
        let session = Session { opening, producer, table };
        state.sessions.insert(opening.epoch, session.clone());
        Ok((session, consumer))
    }

    async fn open_table(&self, state: &mut State, opening: Opening) -> Result<Keeper, Status> {
        let known = state.tables.get(&opening.run).map(|(keeper, _)| keeper.clone());
        if known.is_none() {
            self.copy_parent_table(state, opening).await?;
            self.close_abandoned(state).await;
        }
        let folder = self.folder.as_ref().map(|folder| folder.of_run(opening.run));
        let keeper = match known.filter(|keeper| !keeper.has_ended()) {
            Some(keeper) => keeper,
            None => Keeper::spawn(move || {
                let Some(folder) = folder else { return Ok(Some(Table::new(opening, None))) };
                Ok(Some(match Table::restore(folder.clone(), opening)? {
                    Some(table) => table,
                    None => Table::new(opening, Some(Disk::new(folder, opening.plan.table_bytes)?)),
                }))
            })?,
        };
        state.tables.insert(opening.run, (keeper.clone(), SystemTime::now()));
        keeper.call(move |table| table.open(opening)).await?;
        Ok(keeper)
    }

    /// Gives a copied run its own copy of the original's durable table, so that neither can rewind the other's.
    async fn copy_parent_table(&self, state: &State, opening: Opening) -> Result<(), Status> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let [source, target] = [opening.parent_run, opening.run].map(|run| folder.of_run(run));
        if opening.parent_run == 0 || target.path().exists() || !source.path().exists() {
            return Ok(());
        }
        let copy = move || source.copy_to(&target).map_err(|error| Status::data_loss(format!("{error:#}")));
        match state.tables.get(&opening.parent_run).filter(|(keeper, _)| !keeper.has_ended()) {
            // On the table's own thread, nothing changes its files during the copy.
            Some((keeper, _)) => keeper.call(move |_| Ok(copy()?)).await,
            None => tokio::task::spawn_blocking(copy).await.map_err(|error| Status::internal(error.to_string()))?,
        }
    }

    /// Frees the memory of the tables without a learner. Those on disk stay there. Without a disk, the one that was used
    /// last is kept, since its run may yet be resumed.
    async fn close_abandoned(&self, state: &mut State) {
        let is_abandoned = |run: u64| !state.sessions.values().any(|session| session.uses_table(run));
        let mut abandoned: Vec<_> = state.tables.iter().map(|(&run, &(_, last_use))| (last_use, run)).collect();
        abandoned.retain(|&(_, run)| is_abandoned(run));
        abandoned.sort();
        for &(_, run) in abandoned.iter().rev().skip(usize::from(self.folder.is_none())) {
            if self.folder.is_none() {
                tracing::warn!(
                    "deleting the table of run {run:016x}, which has no learner, to make room for a new run"
                );
            }
            let fate = state.tables.remove(&run).map(|(keeper, _)| keeper.fate().ended());
            futures::future::OptionFuture::from(fate).await;
        }
    }

    pub async fn session(&self, epoch: u64) -> Result<Session, Closed> {
        let mut state = self.state.lock().await;
        let session = state.sessions.get(&epoch).filter(|session| !session.producer.is_closed()).ok_or(Closed)?.clone();
        state.tables.entry(session.opening.run).and_modify(|(_, last_use)| *last_use = SystemTime::now());
        Ok(session)
    }

    pub async fn answer(&self, epoch: u64, question: Kind) -> Result<Answer, Status> {
        let Session { opening, table, .. } = self.session(epoch).await?;
        let table = table.ok_or_else(|| Status::failed_precondition("the run has a queue and no table"))?;
        let is_last = matches!(question, Kind::Discard(_));
        let answer = table.call(move |table| table.answer(epoch, question)).await?;
        if is_last {
            self.state.lock().await.tables.remove(&opening.run);
        }
        Ok(answer)
    }

    /// Waits until all files are closed. Every session must have been dropped.
    pub async fn close(self) {
        let fates: Vec<_> = self.state.into_inner().tables.into_values().map(|(keeper, _)| keeper.fate()).collect();
        futures::future::join_all(fates.into_iter().map(Fate::ended)).await;
    }
}

impl Session {
    fn uses_table(&self, run: u64) -> bool {
        self.table.is_some() && self.opening.run == run
    }

    /// Waits for room for an unroll of `bytes`, if it has the run's layout.
    pub async fn reserve(&self, layout: cil_core::Layout, bytes: usize) -> Result<Reservation, Status> {
        let expected = self.opening.plan.layout;
        if layout != expected {
            return Err(Status::invalid_argument(format!("the unroll's shape is {layout:?}, not {expected:?}")));
        }
        Ok(self.producer.reserve(bytes).await?)
    }

    /// Queues the unroll for the learner, or gives it to the table and queues the receipt.
    pub async fn insert(&self, unroll: Unroll, reservation: Reservation) -> Result<(), Status> {
        let queued = match &self.table {
            Some(keeper) => keeper.call(move |table| table.insert(&unroll)).await?,
            None => Some(unroll),
        };
        Ok(queued.map_or(Ok(()), |unroll| self.producer.insert(unroll, reservation))?)
    }

    /// Ends only if the session's table fails.
    pub fn failure(&self) -> impl Future<Output = Status> + use<> {
        let fate = self.table.as_ref().map(Keeper::fate);
        async move {
            match futures::future::OptionFuture::from(fate.map(Fate::ended)).await.flatten() {
                Some(status) => status,
                None => std::future::pending().await,
            }
        }
    }
}
