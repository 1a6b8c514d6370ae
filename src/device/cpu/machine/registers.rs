//! Gives registers to the values of one turn of the loop.
//!
//! A turn takes several vectors through each instruction, so that no instruction waits for the one just before it.
//! When the registers run out, the value that is needed latest gives way. All stores come last, so an input can always
//! be read again, even if an output replaces it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::trace::{Primitive, Symbol, Trace};

/// A symbol in one of the turn's vectors. One that is the same in all is always in vector 0.
pub type Value = (Symbol, usize);

pub enum Action {
    /// A `Symbol::Result` has been spilled before.
    Load(usize, Value),
    Spill(Value, usize),
    /// The first register gets the result. It may be that of an argument.
    Compute(usize, Primitive, Vec<usize>),
    Store {
        output: usize,
        vector: usize,
        register: usize,
    },
}

struct Allocator {
    held: Vec<Option<Value>>,
    /// For each value, the times at which it is still to be read, with the soonest last.
    reads: FxHashMap<Value, Vec<usize>>,
    spilled: FxHashSet<Value>,
    actions: Vec<Action>,
}

/// `is_repeated` says whether a symbol is the same in all of the turn's `vectors`.
pub fn allocate(trace: &Trace, vectors: usize, registers: usize, is_repeated: impl Fn(Symbol) -> bool) -> Vec<Action> {
    let computed = trace.instructions.iter().map(|(_, args)| &args[..]);
    let readers = Vec::from_iter(computed.chain(trace.results.chunks(1)));
    let args_at = |time: usize| {
        let in_vector = |&symbol: &Symbol| (symbol, if is_repeated(symbol) { 0 } else { time % vectors });
        Vec::from_iter(readers[time / vectors].iter().map(in_vector))
    };
    let (times, mut reads) = (0..readers.len() * vectors, FxHashMap::<Value, Vec<usize>>::default());
    for time in times.clone().rev() {
        args_at(time).into_iter().for_each(|arg| reads.entry(arg).or_default().push(time));
    }
    let mut allocator =
        Allocator { held: vec![None; registers], reads, spilled: FxHashSet::default(), actions: Vec::new() };
    for time in times {
        let (position, vector, args) = (time / vectors, time % vectors, args_at(time));
        let places = Vec::from_iter(args.iter().map(|&arg| allocator.load(arg)));
        args.iter().for_each(|arg| _ = allocator.reads.get_mut(arg).and_then(Vec::pop));
        let action = match trace.instructions.get(position) {
            Some(&(primitive, _)) => {
                // A multiply-add overwrites an argument, and so needs a copy unless it takes the register of one.
                let ended = places.iter().copied().rfind(|&register| allocator.next_read(register).is_none());
                let register = ended.unwrap_or_else(|| allocator.make_room());
                allocator.held[register] = Some((Symbol::Result(position), vector));
                Action::Compute(register, primitive, places)
            }
            None => Action::Store { output: position - trace.instructions.len(), vector, register: places[0] },
        };
        allocator.actions.push(action);
    }
    allocator.actions
}

impl Allocator {
    fn next_read(&self, register: usize) -> Option<usize> {
        self.reads.get(&self.held[register]?)?.last().copied()
    }

    /// The arguments that are being loaded are read soonest, so none of them gives way to another.
    fn make_room(&mut self) -> usize {
        let wait = |&register: &usize| self.next_read(register).unwrap_or(usize::MAX);
        let register = (0..self.held.len()).max_by_key(wait).expect("there are registers");
        if let Some(value @ (Symbol::Result(_), _)) = self.next_read(register).and(self.held[register])
            && self.spilled.insert(value)
        {
            self.actions.push(Action::Spill(value, register));
        }
        register
    }

    fn load(&mut self, value: Value) -> usize {
        self.held.iter().position(|&held| held == Some(value)).unwrap_or_else(|| {
            let register = self.make_room();
            self.held[register] = Some(value);
            self.actions.push(Action::Load(register, value));
            register
        })
    }
}
