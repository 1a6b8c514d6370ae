//! Keeps recordings for the shapes that come again, in bounded memory.

use std::collections::VecDeque;
use std::hash::Hash;
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Device, profile};

/// Recordings, or lists of them, by key.
///
/// Once it is full, only its newest few entries make way. Among more shapes than it can hold, the others then still
/// serve, and each new entry is made in memory that the CPU has just used. After many misses it starts afresh.
pub struct RecordingCache<K, T> {
    /// Stands for all that the recordings have frozen and the keys leave out, such as the addresses of parameters.
    signature: Vec<usize>,
    entries: FxHashMap<K, Rc<T>>,
    launches: usize,
    /// The entries that came after it was full, from the oldest on, and how many of those there have been.
    passing: VecDeque<(K, Rc<T>)>,
    misses: usize,
}

impl<K, T> Default for RecordingCache<K, T> {
    fn default() -> Self {
        Self { signature: Vec::new(), entries: FxHashMap::default(), launches: 0, passing: VecDeque::new(), misses: 0 }
    }
}

impl<K: Eq + Hash, T> RecordingCache<K, T> {
    /// So many of the newest entries are kept however long they are.
    const PASSING: usize = 4;

    /// Forgets all entries if the signature is new. They would keep replaced matrices alive.
    pub fn sign(&mut self, signature: Vec<usize>) {
        if signature != self.signature {
            *self = Self { signature, ..Self::default() };
        }
    }

    /// `make` gives the entry and its number of launches.
    pub fn get(&mut self, device: &Device, key: K, make: impl FnOnce() -> Result<(T, usize)>) -> Result<Rc<T>> {
        let passing = || self.passing.iter().find(|(other, _)| *other == key).map(|(_, entry)| entry);
        if let Some(entry) = self.entries.get(&key).or_else(passing) {
            return Ok(entry.clone());
        }
        // The CPU records in microseconds and has a key for each frame count. A GPU has few keys, and each is dear.
        let (most_launches, most_misses) = if device.is_cpu() { (2_000, 1_000) } else { (100_000, Self::PASSING) };
        if self.misses >= most_misses {
            *self = Self { signature: std::mem::take(&mut self.signature), ..Self::default() };
        } else if self.passing.len() == Self::PASSING {
            self.passing.pop_front();
        }
        let started = Instant::now();
        let (entry, launches) = make().map(|(entry, launches)| (Rc::new(entry), launches))?;
        profile::add_calls(profile::RECORDING, 0, started.elapsed(), 0.0);
        if self.launches > most_launches {
            self.misses += 1;
            self.passing.push_back((key, entry.clone()));
        } else {
            self.launches += launches + 1;
            self.entries.insert(key, entry.clone());
        }
        Ok(entry)
    }
}
