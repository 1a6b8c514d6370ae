//! Recorded time loops, which the CPU may cut by rows and run side by side, against their launches one by one.

use super::*;

const STEPS: usize = 12;
const WIDTH: usize = 70;

/// How a loop departs from one whose rows never meet.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Twist {
    None,
    /// Each row reads the state of the row after it.
    ShiftedRows,
    /// Each row reads the state of the first.
    BroadcastRow,
    /// Each row reads the state of the row that an index names.
    PickedRows,
    /// The sums run down the columns.
    ColumnSums,
    /// The second loop reads the first one's states from the last step to the first.
    ReadsNeighbour,
}

struct Cell {
    rows: usize,
    backwards: bool,
    twist: Twist,
    /// With a margin of one step on each side, and a row to spare.
    states: Matrix,
    inputs: Matrix,
    mask: Matrix,
    weight: Matrix,
    index: Matrix,
    /// These have room for one step.
    picked: Matrix,
    gate: Matrix,
    sums: Matrix,
}

impl Cell {
    fn new(maker: &mut Maker, rows: usize, backwards: bool, twist: Twist) -> Self {
        let dtype = maker.dtype;
        let column =
            |values: Vec<f64>| Matrix::from_f64(&Device::cpu(), dtype, Shape(values.len(), 1), &values).unwrap();
        let lengths: Vec<usize> = (0..rows).map(|row| (STEPS * row / rows + maker.below(4)).min(STEPS - 1)).collect();
        Self {
            rows,
            backwards,
            twist,
            states: maker.dense(Shape((STEPS + 2) * rows + 1, WIDTH)),
            inputs: maker.dense(Shape((STEPS + 2) * rows, WIDTH)),
            mask: column((0..(STEPS + 2) * rows).map(|cell| f64::from(cell / rows <= lengths[cell % rows])).collect()),
            weight: maker.view(Shape(WIDTH, WIDTH)),
            index: column((0..rows).rev().map(|row| row as f64).collect()),
            picked: maker.dense(Shape(rows, WIDTH)),
            gate: maker.dense(Shape(rows, WIDTH)),
            sums: maker.dense(if twist == Twist::ColumnSums { Shape(1, WIDTH) } else { Shape(rows, 1) }),
        }
    }

    fn at(&self, grid: &Matrix, k: usize) -> Matrix {
        let step = if self.backwards { STEPS + 1 - k } else { k };
        grid.rows(step * self.rows..(step + 1) * self.rows)
    }

    /// The launches of step `k`, from 1.
    fn step(&self, k: usize) -> Vec<Launch> {
        let (shape, previous) = (self.gate.shape(), self.at(&self.states, k - 1));
        let picking = match self.twist {
            Twist::ShiftedRows => {
                Rows::copy(self.picked.clone(), self.at(&self.states.rows(1..self.states.nrow()), k - 1))
            }
            Twist::BroadcastRow => Rows::copy(self.picked.clone(), previous.row(0).broadcast(shape)),
            Twist::PickedRows => Rows::pick(self.picked.clone(), previous, self.index.clone()),
            _ => Rows::copy(self.picked.clone(), previous),
        };
        let mask = self.at(&self.mask, k).broadcast(shape);
        let after =
            Mapping::new(&self.gate, Expr::single(Func::Select), [(&mask).into(), (&self.gate).into(), 0.5.into()]);
        let product = Product::new(self.gate.clone(), self.picked.clone(), self.weight.clone());
        let axis = if self.twist == Twist::ColumnSums { Axis::Down } else { Axis::Across };
        let mut e = ExprBuilder::default();
        let [gate, sums, input] = [e.input(), e.input(), e.input()];
        let mut state = e.apply(Func::MulAdd, &[sums, input, gate]);
        // These make the loop long enough to be worth several threads.
        for _ in 0..24 {
            state = e.apply(Func::Add, &[state, input]);
        }
        state = e.apply(Func::Tanh, &[state]);
        let sources = [self.gate.clone(), self.sums.broadcast(shape), self.at(&self.inputs, k)].map(Source::from);
        [
            Kernel::Gather(vec![picking]),
            Kernel::Gemm(vec![Product { after: Some(after), ..product }]),
            Kernel::Reduce(vec![Fold::of(FoldOp::Sum { axis, beta: 0.0 }, &self.gate, [self.sums.clone()])]),
            Kernel::Map(vec![Mapping::new(&self.at(&self.states, k), e.finish(&[state]), sources)]),
        ]
        .map(|kernel| Launch { label: "test", kernel })
        .into()
    }

    fn repeat(&self) -> Repeat {
        Repeat::between(self.step(1), &self.step(STEPS), STEPS).unwrap().with_mask(Some(self.at(&self.mask, 1)))
    }
}

/// The states of `count` loops after two runs, between which the weights change.
fn states(maker: &Maker, rows: usize, count: usize, twist: Twist, is_recorded: bool) -> Vec<Vec<f64>> {
    let mut maker = Maker { random: maker.random.clone(), ..*maker };
    let mut cells: Vec<Cell> = (0..count).map(|k| Cell::new(&mut maker, rows, k == 1, twist)).collect();
    if twist == Twist::ReadsNeighbour && count > 1 {
        cells[1].inputs = cells[0].states.clone();
    }
    let recording = record_repeats(&Device::cpu(), cells.iter().map(Cell::repeat).collect()).unwrap();
    for _ in 0..2 {
        cells.iter().for_each(|cell| cell.weight.copy_from(&maker.dense(Shape(WIDTH, WIDTH))).unwrap());
        if is_recorded {
            recording.run().unwrap();
            continue;
        }
        // A recording of all the steps multiplies by the same kernel, and has no loop to cut.
        let launches = cells.iter().flat_map(|cell| (1..=STEPS).flat_map(|k| cell.step(k)));
        record(&Device::cpu(), launches.collect()).unwrap().run().unwrap();
    }
    cells.iter().map(|cell| read(&cell.states)).collect()
}

#[test]
fn loops_give_the_bits_of_their_steps() {
    use Twist::*;
    each_path(1, |maker| {
        for twist in [None, ShiftedRows, BroadcastRow, PickedRows, ColumnSums, ReadsNeighbour] {
            for (rows, count) in [(2, 1), (61, 1), (29, 2), (61, 2), (13, 3)] {
                let [recorded, plain] = [true, false].map(|is_recorded| states(maker, rows, count, twist, is_recorded));
                assert!(recorded == plain, "{:?} {:?}: {count} of {rows} rows, {twist:?}", maker.level, maker.dtype);
            }
        }
    });
}

#[test]
fn threads_change_no_bit_of_recurrent_layers() {
    let script = crate::common::in_project("tests/engine/loop_bits.lua");
    let run =
        |threads| crate::common::succeed(crate::common::nerv().args(["--use-cpu", "--threads", threads]).arg(&script));
    let alone = run("1");
    assert!(alone == run("2") && alone == run("5"));
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn any_map_in_a_loop_gives_the_bits_of_its_launches(
        nrow in 1..40usize,
        ncol in prop_oneof![1..80usize, Just(64), 500..1100usize],
        seed: u64,
    ) {
        each_path(seed, |maker| {
            let [looped, plain] = [true, false].map(|is_loop| {
                let (maker, shape) = (&mut Maker { random: maker.random.clone(), ..*maker }, Shape(nrow, ncol));
                let (state, grid, source) = (maker.view(shape), maker.view(Shape(3 * nrow, ncol)), maker.source(shape));
                let mut outputs = vec![maker.view(shape), maker.view(shape)];
                outputs.insert(maker.below(3), state.clone());
                let inputs = |k: usize| [state.clone(), grid.rows(k * nrow..(k + 1) * nrow), source.clone()];
                let expr = random_expr(maker, &inputs(0), 3).0;
                let step = |k: usize| {
                    let (expr, inputs, outputs) = (expr.clone(), inputs(k).map(Source::from).into(), outputs.clone());
                    vec![Launch { label: "test", kernel: Kernel::Map(vec![Mapping { expr, inputs, outputs }]) }]
                };
                let repeats = match is_loop {
                    true => vec![Repeat::between(step(0), &step(2), 3).unwrap()],
                    false => (0..3).map(|k| Repeat::once(step(k))).collect(),
                };
                record_repeats(&Device::cpu(), repeats).unwrap().run().unwrap();
                outputs.iter().flat_map(read).map(f64::to_bits).collect::<Vec<_>>()
            });
            assert!(looped == plain, "{:?} {:?}", maker.level, maker.dtype);
        });
    }
}
