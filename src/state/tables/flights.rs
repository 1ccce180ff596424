use std::collections::BTreeMap;

use imbl::{OrdMap, OrdSet};
use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};

use crate::state::Time;

/// The instances that an update has in flight, each with the time from which its deadline runs. A whole job may be, so
/// neither a clone nor a look at the oldest reads them all.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "BTreeMap<u32, Time>", into = "BTreeMap<u32, Time>")]
pub struct Flights {
    since: OrdMap<u32, Time>,
    by_age: OrdSet<(Time, u32)>,
    numbers: RoaringBitmap,
}

impl Flights {
    pub fn len(&self) -> usize {
        self.since.len()
    }

    pub fn is_empty(&self) -> bool {
        self.since.is_empty()
    }

    pub fn numbers(&self) -> &RoaringBitmap {
        &self.numbers
    }

    pub fn since(&self, number: u32) -> Option<Time> {
        self.since.get(&number).copied()
    }

    pub fn oldest_first(&self) -> impl Iterator<Item = (Time, u32)> {
        self.by_age.iter().copied()
    }

    pub(in crate::state) fn insert(&mut self, number: u32, since: Time) {
        self.remove(number);
        self.since.insert(number, since);
        self.by_age.insert((since, number));
        self.numbers.insert(number);
    }

    pub(in crate::state) fn remove(&mut self, number: u32) {
        if self.numbers.remove(number)
            && let Some(since) = self.since.remove(&number)
        {
            self.by_age.remove(&(since, number));
        }
    }
}

impl From<BTreeMap<u32, Time>> for Flights {
    fn from(stored: BTreeMap<u32, Time>) -> Self {
        let mut flights = Self::default();
        stored.into_iter().for_each(|(number, since)| flights.insert(number, since));
        flights
    }
}

impl From<Flights> for BTreeMap<u32, Time> {
    fn from(flights: Flights) -> Self {
        flights.since.into_iter().collect()
    }
}
