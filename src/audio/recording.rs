//! A recording of any format as blocks of samples, with the checks that none are missing.
//!
//! A wav file may hold integers of 8 to 32 bits, floats, A-law or µ-law, and may come from a pipe.

use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail, ensure};
use symphonia::core::codecs::audio::{AudioDecoder, AudioDecoderOptions};

use super::codecs::{Packets, explain};
use super::source::Bytes;
use crate::formats::panics::catch_quietly;
use crate::formats::pcm::CONVERT;
use crate::formats::quote;

/// The sample rates that nerv reads and makes, in Hz.
pub(super) const RATES: RangeInclusive<u32> = 100..=1_000_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Container {
    Wav,
    Sphere,
    Aiff,
    Flac,
    Ogg,
    Mp3,
    /// An ID3 tag of this size, which the audio follows.
    Tag(u64),
}

impl Container {
    /// How many bytes tell the formats apart.
    pub const HEAD: usize = 36;

    /// Only the first bytes count, since a search would find what looks like MP3 in any file.
    pub fn of(head: &[u8]) -> Result<Self> {
        Ok(match head {
            [] => bail!("it is empty"),
            [b'R', b'I', b'F', b'F', ..] | [b'R', b'F', b'6', b'4', ..] => Self::Wav,
            [b'N', b'I', b'S', b'T', b'_', b'1', b'A', ..] => Self::Sphere,
            [b'F', b'O', b'R', b'M', ..] => Self::Aiff,
            [b'f', b'L', b'a', b'C', ..] => Self::Flac,
            [b'O', b'g', b'g', b'S', ..] if head.get(28..36) == Some(b"OpusHead") => {
                bail!("nerv does not decode Opus: {CONVERT}")
            }
            [b'O', b'g', b'g', b'S', ..] => Self::Ogg,
            [0xff, second, ..] if second & 0xe6 == 0xe2 => Self::Mp3,
            [b'I', b'D', b'3', _, _, flags, size @ ..] if size.len() >= 4 => {
                let frame = if flags & 0x10 == 0 { 10 } else { 20 };
                Self::Tag(frame + size[..4].iter().fold(0, |size, byte| size << 7 | u64::from(byte & 0x7f)))
            }
            [_] | [_, _] | [_, _, _] => bail!("it is cut short within its header"),
            _ => bail!(
                "it starts with {}, so is not wav, FLAC, MP3, Ogg Vorbis, AIFF or SPHERE. If it is audio, {CONVERT}",
                quote(&head[..head.len().min(12)])
            ),
        })
    }

    /// The format, and the bytes behind any tags and their padding.
    fn find(mut bytes: Bytes) -> Result<(Self, Bytes)> {
        loop {
            match Self::of(&bytes.part(0, Self::HEAD)?)? {
                Self::Tag(size) => {
                    let padding = bytes.part(size, 1 << 14)?.iter().take_while(|&&byte| byte == 0).count();
                    bytes = bytes.after(size + padding as u64);
                    ensure!(bytes.size > 0, "it is cut short: no audio follows its ID3 tag");
                }
                container => return Ok((container, bytes)),
            }
        }
    }
}

pub(super) struct Recording {
    packets: Packets,
    decoder: Box<dyn AudioDecoder>,
    pub rate: u32,
    pub channels: usize,
    /// The number of samples in each channel, if the header tells it.
    pub length: Option<u64>,
    /// Of the next sample. After a seek, it is unknown until a packet has been decoded.
    position: Option<u64>,
    /// Where the first block after a seek must start at the latest.
    sought: u64,
}

impl Recording {
    pub fn open(bytes: Bytes) -> Result<Self> {
        let (container, bytes) = Container::find(bytes)?;
        // Symphonia checks parts of a Vorbis header with assertions.
        catch_quietly(|| Self::read_header(container, bytes)).context("its header is damaged")?
    }

    fn read_header(container: Container, bytes: Bytes) -> Result<Self> {
        let (packets, parameters, length) = Packets::open(container, bytes)?;
        let rate = parameters.sample_rate.unwrap_or(0);
        ensure!(RATES.contains(&rate), "its sample rate of {rate} Hz is not from {} to {}", RATES.start(), RATES.end());
        let channels = parameters.channels.as_ref().map_or(0, |channels| channels.count());
        ensure!(channels > 0, "its header is damaged: it has no channels");
        ensure!(length != Some(0), "it is empty: it holds no samples");
        let options = AudioDecoderOptions::default().gapless(true);
        let decoder = symphonia::default::get_codecs().make_audio_decoder(&parameters, &options).map_err(explain)?;
        Ok(Self { packets, decoder, rate, channels, length, position: Some(0), sought: 0 })
    }

    /// Before the first block, goes to `sample` or to some place before it.
    pub fn skip_towards(&mut self, sample: u64) -> Result<()> {
        if self.packets.skip_towards(sample)? {
            (self.position, self.sought) = (None, sample);
        }
        Ok(())
    }

    /// Fills `planes` with the next samples of each channel, from -1 to 1. Returns the number of the first sample.
    pub fn next_block(&mut self, planes: &mut Vec<Vec<f32>>) -> Result<Option<u64>> {
        let (rate, reached) = (self.rate, self.position.unwrap_or(self.sought));
        let seconds = |sample: u64| sample as f64 / f64::from(rate);
        let place = || format!("after {:.2} s", seconds(reached));
        while let Some((start, packet)) = self.packets.next_packet().with_context(place)? {
            let block = match self.decoder.decode(&packet) {
                // An MP3 frame may refer to bytes of the frames that a seek has passed over.
                Err(_) if self.position.is_none() && start + packet.dur.get() <= self.sought => continue,
                result => result.map_err(explain).with_context(place)?,
            };
            if block.frames() == 0 {
                continue;
            }
            let is_alike = block.spec().rate() == rate && block.spec().channels().count() == self.channels;
            ensure!(is_alike, "{}: its sample rate or its channels change", place());
            let follows = self.position.map_or(start <= self.sought, |position| position == start);
            ensure!(follows, "{}: it is damaged, and goes on at {:.2} s", place(), seconds(start));
            self.position = Some(start + block.frames() as u64);
            block.copy_to_vecs_planar(planes);
            return Ok(Some(start));
        }
        if let Some(length) = self.length {
            ensure!(
                reached >= length && self.position.is_some(),
                "it is cut short or damaged: its header promises {length} samples, but it holds {}",
                self.position.map_or("fewer".into(), |position| position.to_string())
            );
        }
        ensure!(self.position != Some(0), "it is empty: it holds no samples");
        Ok(None)
    }
}
