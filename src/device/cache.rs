//! Keeps recordings for the shapes that come again, in bounded memory.

use std::hash::Hash;
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::{Device, profile};

/// Recordings, or lists of them, by key.
pub struct RecordingCache<K, T> {
    /// Stands for all that the recordings have frozen and the keys leave out, such as the addresses of parameters.
    signature: Vec<usize>,
    entries: FxHashMap<K, Rc<T>>,
    launches: usize,
}

impl<K, T> Default for RecordingCache<K, T> {
    fn default() -> Self {
        Self { signature: Vec::new(), entries: FxHashMap::default(), launches: 0 }
    }
}

impl<K: Eq + Hash, T> RecordingCache<K, T> {
    /// So many entries are kept however long they are.
    const FEWEST: usize = 4;

    /// Forgets all entries if the signature is new. They would keep replaced matrices alive.
    pub fn sign(&mut self, signature: Vec<usize>) {
        if signature != self.signature {
            *self = Self { signature, ..Self::default() };
        }
    }

    /// `make` gives the entry and its number of launches.
    pub fn get(&mut self, device: &Device, key: K, make: impl FnOnce() -> Result<(T, usize)>) -> Result<Rc<T>> {
        if let Some(entry) = self.entries.get(&key) {
            return Ok(entry.clone());
        }
        // The CPU records in microseconds and has a key for each frame count. A GPU has few keys, and each is dear.
        let most_launches = if device.is_cpu() { 2_000 } else { 100_000 };
        if self.launches > most_launches && self.entries.len() >= Self::FEWEST {
            self.entries.clear();
            self.launches = 0;
        }
        let started = Instant::now();
        let (entry, launches) = make()?;
        profile::add_calls(profile::RECORDING, 0, started.elapsed(), 0.0);
        self.launches += launches + 1;
        Ok(self.entries.entry(key).or_insert(Rc::new(entry)).clone())
    }
}
