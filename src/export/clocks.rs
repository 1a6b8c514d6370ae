//! Works out, while the model runs, how many rows and steps each domain has. All sizes are lists of one integer.

use super::nodes::{Id, Nodes};
use crate::graph::{Clock, Domain};

pub struct Clocks<'a> {
    pub out: &'a Nodes,
    pub rows: Id,
    /// The steps of this call on each of the ports' clocks, if anything is on it.
    pub lengths: Vec<Option<Id>>,
    /// In a model of one step, the clock that goes on from call to call.
    pub streamed: Option<Domain>,
    /// The steps that earlier calls have had on that clock, if anything depends on it.
    pub count: Option<Id>,
    /// Whether the first input comes from a strided stream, and so may have no step in a call.
    pub may_get_nothing: bool,
}

impl Clocks<'_> {
    pub fn is_streamed(&self, domain: Domain) -> bool {
        self.streamed == Some(domain.base())
    }

    /// Whether a call can fall between two frames of `domain`.
    pub fn may_be_empty(&self, domain: Domain) -> bool {
        self.is_streamed(domain) && (self.may_get_nothing || domain != domain.base())
    }

    /// The frames of `domain` in earlier calls.
    pub fn earlier(&self, domain: Domain) -> Id {
        match (domain, self.count) {
            (Domain::Frames(clock), Some(count)) if self.is_streamed(domain) => self.strided(count, clock),
            _ => self.out.int(0),
        }
    }

    pub fn steps(&self, domain: Domain) -> Id {
        let Domain::Frames(clock) = domain else { return self.out.int(1) };
        let length = self.lengths[clock.base].expect("each clock in use has an input");
        match self.count {
            Some(count) if self.is_streamed(domain) && clock.stride > 1 => {
                let so_far = self.strided(self.out.op("Add", &[count, length]), clock);
                self.out.op("Sub", &[so_far, self.earlier(domain)])
            }
            _ => self.strided(length, clock),
        }
    }

    /// The place of each of this call's frames in its sequence.
    pub fn places(&self, domain: Domain) -> Id {
        let own = self.out.range(self.steps(domain));
        if self.is_streamed(domain) { self.out.op("Add", &[own, self.earlier(domain)]) } else { own }
    }

    /// For each frame of `to`, which has every `stride`-th frame of `from`, its place among this call's of `from`.
    pub fn sources(&self, from: Domain, to: Domain, stride: usize) -> Id {
        if stride == 1 {
            return self.out.range(self.steps(to));
        }
        let places = self.out.op("Mul", &[self.places(to), self.out.int(stride)]);
        if self.is_streamed(from) { self.out.op("Sub", &[places, self.earlier(from)]) } else { places }
    }

    /// `x` repeated for all rows and for that many steps.
    pub fn expand(&self, x: Id, steps: Id, width: usize) -> Id {
        self.out.op("Expand", &[x, self.out.along("Concat", 0, &[self.rows, steps, self.out.int(width)])])
    }

    /// The quotient by the stride, rounded up.
    fn strided(&self, frames: Id, Clock { stride, .. }: Clock) -> Id {
        let out = self.out;
        if stride == 1 {
            frames
        } else {
            out.op("Div", &[out.op("Add", &[frames, out.int(stride - 1)]), out.int(stride)])
        }
    }
}
