//! Unrolls that have been inserted and not yet committed.

use std::collections::BTreeMap;

use bytes::Bytes;
use cil_core::{Columns, Ticket, Unroll};

use super::{
    arena::Arena,
    record::{Key, Record},
};

pub struct Arrival {
    pub record: Record,
    receipt: Unroll,
}

impl Arrival {
    /// The map's node and the allocator's headers for each column.
    const OVERHEAD: usize = 2 * size_of::<(Key, Self)>() + 512;

    /// Copies what it keeps, so that nothing holds on to the buffer that `unroll` came in.
    pub fn new(unroll: &Unroll, arena: &mut Arena) -> Self {
        let receipt = unroll.clone().into_packed(Bytes::new());
        let columns = Columns::from_array(receipt.columns().each().map(|column| Bytes::copy_from_slice(column)));
        Self { record: Record::new(unroll, arena), receipt: with(&receipt, unroll.ticket(), columns) }
    }

    /// Under `ticket`, whose epoch may be later than the arrival's.
    pub fn receipt(&self, ticket: Ticket) -> Unroll {
        with(&self.receipt, ticket, self.receipt.columns().clone())
    }

    pub fn bytes(&self) -> usize {
        self.record.bytes().len() + self.receipt.lengths().total() + Self::OVERHEAD
    }
}

fn with(unroll: &Unroll, ticket: Ticket, columns: Columns) -> Unroll {
    Unroll::new(ticket, unroll.weights_version(), unroll.layout(), columns).expect("the columns of a valid unroll")
}

#[derive(Default)]
pub struct Pending {
    arrivals: BTreeMap<Key, Arrival>,
    bytes: usize,
}

impl Pending {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&self, key: Key) -> Option<&Arrival> {
        self.arrivals.get(&key)
    }

    pub fn insert(&mut self, arrival: Arrival) {
        self.bytes += arrival.bytes();
        self.arrivals.insert(arrival.record.key(), arrival);
    }

    /// Takes out the arrivals of the rollouts that are `chosen`, in order.
    pub fn take(&mut self, chosen: impl Fn(u64) -> bool) -> Vec<Arrival> {
        let taken: Vec<_> = self.arrivals.extract_if(.., |key, _| chosen(key.0)).map(|(_, arrival)| arrival).collect();
        self.bytes -= taken.iter().map(Arrival::bytes).sum::<usize>();
        taken
    }
}
