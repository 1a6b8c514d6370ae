//! Finds an utterance's entry in an MLF, whose names may have wildcards (docs/htk.md).
//!
//! A plain name before the first pattern is an error if a pattern with other labels matches it too, because TNet would
//! take the pattern's labels although they come later. Under HTK's rules, a plain name may be listed only once.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use anyhow::{Result, bail, ensure};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::store::{Store, StoreBuilder};
use crate::formats::htk::Rules;
use crate::formats::htk::mlf::read_transcriptions;
use crate::formats::htk::pattern::{MAX_NAME, Pattern};
use crate::formats::quote;
use crate::formats::stream::Lines;

pub struct Transcriptions {
    rules: Rules,
    /// By name, the entries without wildcards other than a `*/` at the start.
    plain: Store,
    /// The others, by the hash of their fixed parts.
    patterns: Store,
    parts: FixedParts,
    /// The number of the first entry that TNet takes for a pattern.
    first_pattern: Option<u64>,
}

/// An entry as the stores hold it: its number in the MLF, the length of its pattern, the pattern, and its lines.
struct Entry {
    number: u64,
    /// Empty for a plain name.
    pattern: Vec<u8>,
    body: Vec<u8>,
}

impl Entry {
    fn pack(number: u64, pattern: &[u8], body: &[u8]) -> Vec<u8> {
        [bytemuck::bytes_of(&[number, pattern.len() as u64]), pattern, body].concat()
    }

    fn unpack(bytes: &[u8]) -> Self {
        let (head, rest) = bytes.split_at(size_of::<[u64; 2]>());
        let [number, length]: [u64; 2] = bytemuck::pod_read_unaligned(head);
        let (pattern, body) = rest.split_at(length as usize);
        Self { number, pattern: pattern.into(), body: body.into() }
    }
}

/// TNet does not see a wildcard that is a name's first byte, as in `*.lab`, unless another follows.
fn is_pattern_to_tnet(name: &[u8]) -> bool {
    name.iter().skip(1).any(|byte| b"*?%".contains(byte))
}

impl Transcriptions {
    pub fn read(lines: Lines, rules: Rules) -> Result<Self> {
        let (mut plain, mut patterns, mut parts) = (StoreBuilder::new(), StoreBuilder::new(), FixedParts::default());
        let (mut number, mut first_pattern) = (0, None);
        read_transcriptions(lines, rules, |name, body| {
            number += 1;
            if !Pattern::has_wildcards(name, rules) {
                return plain.add(name, &Entry::pack(number, b"", body));
            }
            first_pattern = first_pattern.or(is_pattern_to_tnet(name).then_some(number));
            let hash = parts.add(&Pattern::parse(name, rules)?);
            patterns.add(&hash.to_ne_bytes(), &Entry::pack(number, name, body))
        })?;
        let plain = if rules == Rules::Tnet { plain.finish_with_repeats()? } else { plain.finish()? };
        Ok(Self { rules, plain, patterns: patterns.finish_with_repeats()?, parts, first_pattern })
    }

    /// The lines of the entry for a label file's name.
    pub fn find(&mut self, name: &[u8]) -> Result<Option<Vec<u8>>> {
        let (rules, tails) = (self.rules, memchr::memchr_iter(b'/', name).map(|slash| &name[slash + 1..]));
        let starred = |tail: &[u8]| [b"*/", tail].concat();
        // For HTK's rules, the `*/` may also stand for nothing.
        let whole = (rules == Rules::Htk).then(|| starred(name));
        let plain = self.find_plain([name.to_vec()].into_iter().chain(whole).chain(tails.map(starred)))?;
        if plain.is_some() && (self.parts.is_empty() || rules == Rules::Htk) {
            return Ok(plain.map(|entry| entry.body));
        }
        ensure!(
            self.parts.is_empty() || name.len() <= MAX_NAME,
            "a name for patterns is over the limit of {MAX_NAME} bytes"
        );
        let rooted = [b"/", name].concat();
        let hashes = self.parts.found_in(&rooted);
        let as_in_tnet = |text: &[u8], pattern: &Pattern| is_pattern_to_tnet(text) && pattern.capture(name).is_some();
        let pattern = if rules == Rules::Tnet { self.find_pattern(&hashes, as_in_tnet)? } else { None };
        let entry = match (plain, pattern) {
            (Some(plain), Some(pattern)) if pattern.number < plain.number => Some(pattern),
            (Some(plain), Some(pattern)) if self.first_pattern > Some(plain.number) && plain.body != pattern.body => {
                bail!(
                    "{} has an entry of its own, but TNet would give it the labels of the later pattern {}; remove one \
                     of the two, or give rules = 'htk' for its own",
                    quote(name),
                    quote(&pattern.pattern)
                )
            }
            (Some(entry), _) | (None, Some(entry)) => Some(entry),
            // TNet stops here, so HTK's way to match contradicts nothing.
            (None, None) => match self.find_plain([starred(name)].into_iter())? {
                None => self.find_pattern(&hashes, |_, pattern| pattern.spans(name) || pattern.spans(&rooted))?,
                found => found,
            },
        };
        Ok(entry.map(|entry| entry.body))
    }

    /// Among the entries with one of these names: the first in the file for TNet, and else that of the first name.
    fn find_plain(&mut self, candidates: impl Iterator<Item = Vec<u8>>) -> Result<Option<Entry>> {
        let mut first: Option<Entry> = None;
        for candidate in candidates {
            let found = self.plain.find_map(&candidate, |bytes| Some(Entry::unpack(bytes)))?;
            first = first.into_iter().chain(found).min_by_key(|entry| entry.number);
            if first.is_some() && self.rules == Rules::Htk {
                break;
            }
        }
        Ok(first)
    }

    /// The first in the file that `fits`, among the patterns whose fixed parts have one of the `hashes`.
    fn find_pattern(&mut self, hashes: &[u64], fits: impl Fn(&[u8], &Pattern) -> bool) -> Result<Option<Entry>> {
        let rules = self.rules;
        let fits =
            |entry: &Entry| Pattern::parse(&entry.pattern, rules).is_ok_and(|parsed| fits(&entry.pattern, &parsed));
        let mut first: Option<Entry> = None;
        for hash in hashes {
            let found = self.patterns.find_map(&hash.to_ne_bytes(), |bytes| Some(Entry::unpack(bytes)).filter(fits))?;
            first = first.into_iter().chain(found).min_by_key(|entry| entry.number);
        }
        Ok(first)
    }
}

/// Narrows a million patterns down to the few that may match a name, without holding any of their text.
///
/// It is a tree whose edges are the fixed parts of the patterns. A node is only the hash of the parts that lead to it.
#[derive(Default)]
struct FixedParts {
    nodes: FxHashSet<u64>,
    lengths: BTreeSet<usize>,
}

impl FixedParts {
    const ROOT: u64 = 0;

    fn child(node: u64, part: &[u8]) -> u64 {
        FxBuildHasher.hash_one((node, part))
    }

    fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    /// Returns the pattern's node.
    fn add(&mut self, pattern: &Pattern) -> u64 {
        let mut node = Self::ROOT;
        self.nodes.insert(node);
        for part in pattern.fixed_parts() {
            node = Self::child(node, &part);
            self.nodes.insert(node);
            self.lengths.insert(part.len());
        }
        node
    }

    /// The nodes whose parts all occur in `name`, in their order.
    fn found_in(&self, name: &[u8]) -> Vec<u64> {
        // Only a part's first occurrence is followed, as that leaves the most room for the parts after it.
        let (mut found, mut pending) = (FxHashSet::from_iter([Self::ROOT]), vec![(Self::ROOT, name)]);
        while let Some((node, rest)) = pending.pop() {
            for &length in self.lengths.range(..=rest.len()) {
                for (start, part) in rest.windows(length).enumerate() {
                    let child = Self::child(node, part);
                    if self.nodes.contains(&child) && found.insert(child) {
                        pending.push((child, &rest[start + length..]));
                    }
                }
            }
        }
        found.into_iter().collect()
    }
}
