//! Packs jobs into launches. A launch's table lists its jobs, and each block looks up its own.

use rustc_hash::FxHashMap;

use super::source::{Design, Routine};
use crate::device::{DType, Matrix, Source};

/// The sizes, in words, in which a table travels as the kernel's argument and so needs no copy of its own.
/// Arguments end at 4096 bytes, and the whole of one is sent with each launch.
const CAPACITIES: [usize; 3] = [32, 128, 508];
/// No table has more words.
pub const MAX_WORDS: usize = 1 << 17;
const MAX_BLOCKS: usize = i32::MAX as usize;
/// Each routine adds to the time that its kernel takes to compile.
const MAX_ROUTINES: usize = 16;

/// One job, as the struct that its routine declares.
pub struct Task {
    pub routine: Routine,
    pub dtype: DType,
    pub blocks: usize,
    pub words: Vec<u64>,
    suits_tf32: bool,
}

impl Task {
    pub fn new(routine: Routine, dtype: DType, blocks: usize) -> Self {
        Self { routine, dtype, blocks, words: Vec::with_capacity(16), suits_tf32: false }
    }

    /// Says whether the job has products that gain from tensor cores.
    pub fn suiting_tf32(self, gains: bool) -> Self {
        Self { suits_tf32: gains && self.dtype == DType::F32, ..self }
    }

    pub fn word(mut self, word: u64) -> Self {
        self.words.push(word);
        self
    }

    /// Two fields of 32 bits.
    pub fn pair(self, first: usize, second: usize) -> Self {
        self.word(first as u64 | (second as u64) << 32)
    }

    /// A number of the task's element type.
    pub fn scalar(self, x: f64) -> Self {
        let bits = match self.dtype {
            DType::F32 => (x as f32).to_bits().into(),
            DType::F64 => x.to_bits(),
            DType::I64 => x as i64 as u64,
        };
        self.word(bits)
    }

    pub fn view(self, matrix: &Matrix) -> Self {
        let [rows, columns] = used_strides(matrix);
        self.word(matrix.address() as u64).pair(rows, columns)
    }

    pub fn views<'a>(self, matrices: impl IntoIterator<Item = &'a Matrix>) -> Self {
        matrices.into_iter().fold(self, Self::view)
    }

    pub fn sources(self, sources: &[Source]) -> Self {
        sources.iter().fold(self, |task, source| match source {
            Source::Matrix(matrix) => task.view(matrix),
            Source::Scalar(x) => task.word(0).scalar(*x),
        })
    }

    pub fn index(self, column: &Matrix) -> Self {
        self.word(column.address() as u64).pair(used_strides(column)[0], column.dtype() as usize)
    }
}

/// The strides, with 0 for one that is never taken and so may be any number.
pub fn used_strides(matrix: &Matrix) -> [usize; 2] {
    let [rows, columns] = matrix.strides();
    [if matrix.nrow() > 1 { rows } else { 0 }, if matrix.ncol() > 1 { columns } else { 0 }]
}

pub struct Packed {
    pub design: Design,
    pub blocks: usize,
    /// Padded to the design's capacity.
    pub table: Vec<u64>,
    /// Whether `--tf32` changes the design. One job that gains is enough.
    pub suits_tf32: bool,
}

/// Tasks of different routines share a launch only if `mixed`, as each mixture is a kernel to compile.
pub fn pack(tasks: Vec<Task>, mixed: bool) -> Vec<Packed> {
    let mut launches: Vec<Group> = Vec::new();
    #[allow(clippy::mutable_key_type, reason = "an Expr's machine code has no part in its hash or its equality")]
    let mut open = FxHashMap::default();
    for task in tasks {
        let place = open.entry((task.dtype, (!mixed).then(|| task.routine.clone()))).or_insert(usize::MAX);
        if !launches.get(*place).is_some_and(|group| group.has_room(&task)) {
            *place = launches.len();
            launches.push(Group::default());
        }
        launches[*place].add(task);
    }
    launches.into_iter().map(Group::finish).collect()
}

#[derive(Default)]
struct Group {
    routines: Vec<Routine>,
    /// Each with the position of its routine.
    tasks: Vec<(usize, Task)>,
    blocks: usize,
    words: usize,
}

impl Group {
    fn has_room(&self, task: &Task) -> bool {
        self.blocks + task.blocks <= MAX_BLOCKS
            && self.words + task.words.len() + 2 <= MAX_WORDS
            && (self.routines.len() < MAX_ROUTINES || self.routines.contains(&task.routine))
    }

    fn add(&mut self, task: Task) {
        let routine = self.routines.iter().position(|known| *known == task.routine).unwrap_or_else(|| {
            self.routines.push(task.routine.clone());
            self.routines.len() - 1
        });
        self.blocks += task.blocks;
        self.words += task.words.len() + 1;
        self.tasks.push((routine, task));
    }

    /// The layout that `find_share` reads.
    fn finish(self) -> Packed {
        let capacity = CAPACITIES.into_iter().find(|&capacity| self.words < capacity);
        let length = capacity.unwrap_or(self.words + 1);
        let mut table = Vec::with_capacity(length);
        table.push(self.tasks.len() as u64);
        let (mut block, mut place) = (0, 1 + self.tasks.len());
        for (routine, task) in &self.tasks {
            table.push(block as u64 | (*routine as u64) << 32 | (place as u64) << 40);
            (block, place) = (block + task.blocks, place + task.words.len());
        }
        table.extend(self.tasks.iter().flat_map(|(_, task)| &task.words));
        table.resize(length, 0);
        let design = Design { dtype: self.tasks[0].1.dtype, routines: self.routines, capacity, tf32: false };
        let suits_tf32 = self.tasks.iter().any(|(_, task)| task.suits_tf32);
        Packed { design, blocks: self.blocks, table, suits_tf32 }
    }
}
