//! Runs a reader on a thread of its own, so that training need not wait for it (docs/data.md).
//!
//! Results come in the order that they were made in, so an error waits behind the utterances that were read before it.
//!
//! Only the built-in speech readers run here. Any other, or a subclass with its own `get_data`, runs Lua code, and is
//! called between mini-batches.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, sync_channel};

use anyhow::{Context, Result};

/// The thread hands its results over in this many parts, so that it is not woken for each short utterance.
const PARTS: usize = 8;

/// Dropping it ends the thread once that has finished its present part. Nothing waits for that, as a pipe may be stuck.
pub struct Ahead<T> {
    parts: Receiver<VecDeque<T>>,
    part: VecDeque<T>,
}

impl<T: Send + 'static> Ahead<T> {
    /// Calls `read` until about `frames` are waiting. It gives a result and its frames, or no frames with the last.
    pub fn start(frames: usize, mut read: impl FnMut() -> (T, Option<usize>) + Send + 'static) -> Result<Self> {
        let (sender, parts) = sync_channel(PARTS - 1);
        let work = move || {
            let (mut part, mut held) = (VecDeque::new(), 0);
            loop {
                let (result, more) = read();
                part.push_back(result);
                held += more.unwrap_or(0);
                if more.is_none() || held >= frames / PARTS {
                    held = 0;
                    if sender.send(std::mem::take(&mut part)).is_err() || more.is_none() {
                        return;
                    }
                }
            }
        };
        crate::memory::spawn("reader", work).context("cannot start the thread that reads ahead")?;
        Ok(Self { parts, part: VecDeque::new() })
    }

    pub fn take(&mut self) -> Result<T> {
        if self.part.is_empty() {
            self.part = self.parts.recv().unwrap_or_default();
        }
        self.part.pop_front().context("the thread that reads ahead has ended early")
    }
}
