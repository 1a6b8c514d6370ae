//! Writes the loops of a routine as x86-64 instructions, for AVX2 or for AVX-512.

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};
use memmap2::{Mmap, MmapMut};
use rustc_hash::FxHashMap;

use super::registers::{Action, Value, allocate};
use super::trace::{Primitive, Symbol, Trace};
use super::{Form, Operand};
use crate::device::cpu::lanes::MAX_LANES;
use crate::device::cpu::memory::{LINE, Scratch, scratch};

/// The arguments of `Entry`, in order, and then two working registers.
const OPERANDS: Register = Register::RDI;
const ROWS: Register = Register::RSI;
const FIRST: Register = Register::RDX;
const END: Register = Register::RCX;
const LAST_LANES: Register = Register::R8;
const SLOTS: Register = Register::R9;
const COLUMN: Register = Register::R10;
const POINTER: Register = Register::RAX;

/// AVX2 has no mask registers, so two of its sixteen vectors serve as those.
const AVX2_MASKS: [Register; 2] = [Register::YMM14, Register::YMM15];
/// The most vectors in a turn of the loop.
const MOST_VECTORS: usize = 4;
const SLOT_BYTES: usize = MAX_LANES * size_of::<f32>();

/// For AVX-512 `last_lanes` has a bit for each lane of a row's last vector. For AVX2 it is the address of their mask.
type Entry = unsafe extern "sysv64" fn(*mut Operand, usize, usize, usize, usize, *mut f32);

#[derive(Debug)]
pub struct Routine {
    /// The numbers 0, 1, 2, ..., the constants, and then the instructions.
    memory: Mmap,
    entry: usize,
    /// Slot 0 holds the loop's column, and the others hold spilled values.
    slots: usize,
    lanes: usize,
}

impl Routine {
    /// Gives nothing if the system refuses the memory.
    pub fn new(trace: &Trace, form: Form, operands: usize) -> Option<Self> {
        let mut writer = Writer::new(trace, form, operands);
        let entry = writer.bytes.len();
        writer.loops(trace).expect("the instructions are valid");
        let mut memory = MmapMut::map_anon(writer.bytes.len()).ok()?;
        memory.copy_from_slice(&writer.bytes);
        Some(Self { memory: memory.make_exec().ok()?, entry, slots: 1 + writer.slots.len(), lanes: form.lanes })
    }

    /// # Safety
    /// The operands must be those of the routine's form, and be valid in these columns of at least one row.
    pub unsafe fn run(&self, operands: *mut Operand, rows: usize, first: usize, end: usize) {
        static MASKS: [i32; 16] = [-1, -1, -1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0, 0];
        let rest = (end - first) & (self.lanes - 1);
        let last_lanes = if self.lanes > 8 { (1 << rest) - 1 } else { MASKS[8 - rest..].as_ptr() as usize };
        // SAFETY: `Writer::loops` wrote such a function there, and the caller vouches for the operands.
        unsafe {
            let entry = std::mem::transmute::<*const u8, Entry>(self.memory.as_ptr().add(self.entry));
            entry(operands, rows, first, end, last_lanes, scratch(Scratch::Tile, self.slots * SLOT_BYTES));
        }
    }
}

struct Writer {
    form: Form,
    /// The inputs, the outputs, and then what is only fetched.
    operands: usize,
    outputs: usize,
    encoder: Encoder,
    bytes: Vec<u8>,
    /// Where each constant lies in `bytes`.
    constants: FxHashMap<u32, usize>,
    slots: FxHashMap<Value, usize>,
    /// The operand whose row is in `POINTER`.
    pointed: Option<usize>,
}

type Written<T = ()> = Result<T, IcedError>;

macro_rules! put {
    ($writer:ident, $code:expr, $a:expr) => {
        $writer.put(Instruction::with1($code, $a)?)?
    };
    ($writer:ident, $code:expr, $a:expr, $b:expr) => {
        $writer.put(Instruction::with2($code, $a, $b)?)?
    };
    ($writer:ident, $code:expr, $a:expr, $b:expr, $c:expr) => {
        $writer.put(Instruction::with3($code, $a, $b, $c)?)?
    };
}

fn at(base: Register, offset: usize) -> MemoryOperand {
    MemoryOperand::with_base_displ(base, offset as i64)
}

impl Writer {
    fn new(trace: &Trace, form: Form, operands: usize) -> Self {
        let mut bytes = Vec::from_iter((0..MOST_VECTORS * MAX_LANES).flat_map(|lane| (lane as f32).to_le_bytes()));
        let mut constants = FxHashMap::default();
        for &symbol in trace.instructions.iter().flat_map(|(_, args)| args).chain(&trace.results) {
            if let Symbol::Constant(bits) = symbol {
                constants.entry(bits).or_insert_with(|| {
                    bytes.extend(bits.to_le_bytes());
                    bytes.len() - size_of::<f32>()
                });
            }
        }
        // Data on a cache line with instructions would be taken for instructions too.
        bytes.resize(bytes.len().next_multiple_of(SLOT_BYTES), 0);
        let (outputs, encoder, slots) = (trace.results.len(), Encoder::new(64), FxHashMap::default());
        Self { form, operands, outputs, encoder, bytes, constants, slots, pointed: None }
    }

    fn is_wide(&self) -> bool {
        self.form.lanes > 8
    }

    /// Chooses between an instruction of AVX2 and its counterpart in AVX-512.
    fn either(&self, narrow: Code, wide: Code) -> Code {
        if self.is_wide() { wide } else { narrow }
    }

    fn vector(&self, register: usize) -> Register {
        (if self.is_wide() { Register::ZMM0 } else { Register::YMM0 }) + register as u32
    }

    fn put(&mut self, instruction: Instruction) -> Written {
        self.encoder.encode(&instruction, self.bytes.len() as u64)?;
        self.bytes.append(&mut self.encoder.take_buffer());
        Ok(())
    }

    fn jump(&mut self, code: Code, target: usize) -> Written {
        self.put(Instruction::with_branch(code, target as u64)?)
    }

    /// Writes a jump with a distance of four bytes, and then `body`, over which it leads.
    fn skip_if(&mut self, code: Code, body: impl FnOnce(&mut Self) -> Written) -> Written {
        self.jump(code, 0)?;
        let start = self.bytes.len();
        body(self)?;
        let distance = (self.bytes.len() - start) as u32;
        self.bytes[start - 4..start].copy_from_slice(&distance.to_le_bytes());
        Ok(())
    }

    /// For each row: turns of several vectors, turns of one, and a masked one for what is left.
    fn loops(&mut self, trace: &Trace) -> Written {
        let (form, registers) = (self.form, if self.is_wide() { 32 } else { 16 - AVX2_MASKS.len() });
        let turn = |vectors| allocate(trace, vectors, registers, |symbol| form.is_repeated(symbol));
        let spills = |(_, actions): &(usize, Vec<Action>)| actions.iter().any(|own| matches!(own, Action::Spill(..)));
        let several = [MOST_VECTORS, 2].into_iter().map(|vectors| (vectors, turn(vectors))).find(|own| !spills(own));
        let single = (1, turn(1));
        match self.is_wide() {
            true => put!(self, Code::VEX_Kmovw_kr_r32, Register::K1, Register::R8D),
            false => put!(self, Code::VEX_Vmovups_ymm_ymmm256, AVX2_MASKS[0], at(LAST_LANES, 0)),
        }
        let next_row = self.bytes.len();
        put!(self, Code::Mov_r64_rm64, COLUMN, FIRST);
        for (vectors, actions) in several.iter().chain([&single]) {
            let (next_turn, columns) = (self.bytes.len(), vectors * form.lanes);
            put!(self, Code::Lea_r64_m, POINTER, at(COLUMN, columns));
            put!(self, Code::Cmp_r64_rm64, POINTER, END);
            self.skip_if(Code::Ja_rel32_64, |writer| {
                writer.turn(actions, columns, false)?;
                put!(writer, Code::Add_rm64_imm32, COLUMN, columns as i32);
                writer.jump(Code::Jmp_rel32_64, next_turn)
            })?;
        }
        put!(self, Code::Cmp_r64_rm64, COLUMN, END);
        self.skip_if(Code::Jae_rel32_64, |writer| writer.turn(&single.1, form.lanes, true))?;
        for place in (0..self.operands).map(|k| k * size_of::<Operand>()) {
            put!(self, Code::Mov_r64_rm64, POINTER, at(OPERANDS, place + std::mem::offset_of!(Operand, row_bytes)));
            put!(self, Code::Add_rm64_r64, at(OPERANDS, place), POINTER);
        }
        put!(self, Code::Dec_rm64, ROWS);
        self.jump(Code::Jne_rel32_64, next_row)?;
        self.put(Instruction::with(Code::VEX_Vzeroupper))?;
        self.put(Instruction::with(Code::Retnq))
    }

    fn turn(&mut self, actions: &[Action], columns: usize, is_masked: bool) -> Written {
        self.pointed = None;
        let first_fetched = self.operands - self.form.fetched;
        for operand in first_fetched..self.operands {
            for column in (0..columns).step_by(LINE) {
                let line = self.element(operand, Some(column))?;
                put!(self, Code::Prefetcht1_m8, line);
            }
        }
        for action in actions {
            match *action {
                Action::Load(register, value) => self.load(self.vector(register), value, is_masked)?,
                Action::Spill(value, register) => {
                    let slot = self.slot(value);
                    self.store(slot, self.vector(register), false)?
                }
                Action::Compute(register, primitive, ref args) => self.compute(register, primitive, args)?,
                Action::Store { output, vector, register } => {
                    let to = self.element(first_fetched - self.outputs + output, Some(vector * self.form.lanes))?;
                    self.store(to, self.vector(register), is_masked)?
                }
            }
        }
        Ok(())
    }

    /// The element so many columns past the loop's, or without a `column` the row's only one.
    fn element(&mut self, operand: usize, column: Option<usize>) -> Written<MemoryOperand> {
        if self.pointed.replace(operand) != Some(operand) {
            put!(self, Code::Mov_r64_rm64, POINTER, at(OPERANDS, operand * size_of::<Operand>()));
        }
        let indexed = |column| MemoryOperand::with_base_index_scale_displ_size(POINTER, COLUMN, 4, 4 * column, 1);
        Ok(column.map_or(at(POINTER, 0), |column| indexed(column as i64)))
    }

    fn slot(&mut self, value: Value) -> MemoryOperand {
        let next = 1 + self.slots.len();
        at(SLOTS, *self.slots.entry(value).or_insert(next) * SLOT_BYTES)
    }

    fn load(&mut self, to: Register, value @ (symbol, vector): Value, is_masked: bool) -> Written {
        let (is_repeated, column) = (self.form.is_repeated(symbol), vector * self.form.lanes);
        let from = match symbol {
            Symbol::Constant(bits) => at(Register::RIP, self.constants[&bits]),
            Symbol::Input(k) => self.element(k, (!is_repeated).then_some(column))?,
            Symbol::LoopColumn => {
                put!(self, Code::Mov_rm64_r64, at(SLOTS, 0), COLUMN);
                at(SLOTS, 0)
            }
            Symbol::LaneOffset => at(Register::RIP, column * size_of::<f32>()),
            Symbol::Result(_) => self.slot(value),
        };
        let whole = self.either(Code::VEX_Vmovups_ymm_ymmm256, Code::EVEX_Vmovups_zmm_k1z_zmmm512);
        if is_repeated {
            put!(self, self.either(Code::VEX_Vbroadcastss_ymm_m32, Code::EVEX_Vbroadcastss_zmm_k1z_xmmm32), to, from)
        } else if !(is_masked && matches!(symbol, Symbol::Input(_))) {
            put!(self, whole, to, from)
        } else if self.is_wide() {
            let mut instruction = Instruction::with2(whole, to, from)?;
            instruction.set_zeroing_masking(true);
            self.put_masked(instruction, Register::K1)?
        } else {
            put!(self, Code::VEX_Vmaskmovps_ymm_ymm_m256, to, AVX2_MASKS[0], from)
        }
        Ok(())
    }

    fn store(&mut self, to: MemoryOperand, from: Register, is_masked: bool) -> Written {
        let whole = self.either(Code::VEX_Vmovups_ymmm256_ymm, Code::EVEX_Vmovups_zmmm512_k1z_zmm);
        match (is_masked, self.is_wide()) {
            (false, _) => put!(self, whole, to, from),
            (true, true) => self.put_masked(Instruction::with2(whole, to, from)?, Register::K1)?,
            (true, false) => put!(self, Code::VEX_Vmaskmovps_m256_ymm_ymm, to, AVX2_MASKS[0], from),
        }
        Ok(())
    }

    fn put_masked(&mut self, mut instruction: Instruction, mask: Register) -> Written {
        instruction.set_op_mask(mask);
        self.put(instruction)
    }

    fn compute(&mut self, register: usize, primitive: Primitive, args: &[usize]) -> Written {
        use Code::*;
        const MANTISSA_BITS: u32 = f32::MANTISSA_DIGITS - 1;
        let (to, args) = (self.vector(register), Vec::from_iter(args.iter().map(|&arg| self.vector(arg))));
        let (narrow, wide) = match primitive {
            Primitive::MulAdd => return self.mul_add(to, [args[0], args[1], args[2]]),
            Primitive::IfLess => return self.select(to, std::arch::x86_64::_CMP_LT_OQ, &args),
            Primitive::IfEqual => return self.select(to, std::arch::x86_64::_CMP_EQ_OQ, &args),
            Primitive::Copy => (VEX_Vmovups_ymm_ymmm256, EVEX_Vmovups_zmm_k1z_zmmm512),
            Primitive::Add => (VEX_Vaddps_ymm_ymm_ymmm256, EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er),
            Primitive::Sub => (VEX_Vsubps_ymm_ymm_ymmm256, EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er),
            Primitive::Mul => (VEX_Vmulps_ymm_ymm_ymmm256, EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er),
            Primitive::Div => (VEX_Vdivps_ymm_ymm_ymmm256, EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er),
            Primitive::Max => (VEX_Vmaxps_ymm_ymm_ymmm256, EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae),
            Primitive::Min => (VEX_Vminps_ymm_ymm_ymmm256, EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae),
            Primitive::Sqrt => (VEX_Vsqrtps_ymm_ymmm256, EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er),
            Primitive::SubIntegers => (VEX_Vpsubd_ymm_ymm_ymmm256, EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32),
            Primitive::IntegerToFloat => (VEX_Vcvtdq2ps_ymm_ymmm256, EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er),
            Primitive::ShiftUp => (VEX_Vpslld_ymm_ymm_imm8, EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8),
            Primitive::ShiftDown => (VEX_Vpsrad_ymm_ymm_imm8, EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8),
        };
        let code = self.either(narrow, wide);
        match (primitive, &args[..]) {
            (Primitive::ShiftUp | Primitive::ShiftDown, _) => put!(self, code, to, args[0], MANTISSA_BITS),
            (_, &[a, b]) => put!(self, code, to, a, b),
            _ => put!(self, code, to, args[0]),
        }
        Ok(())
    }

    /// The instruction's result replaces one of its factors (213) or its addend (231).
    fn mul_add(&mut self, to: Register, [a, b, addend]: [Register; 3]) -> Written {
        use Code::*;
        if to == a || to == b {
            let code = self.either(VEX_Vfmadd213ps_ymm_ymm_ymmm256, EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er);
            put!(self, code, to, if to == a { b } else { a }, addend);
            return Ok(());
        }
        if to != addend {
            put!(self, self.either(VEX_Vmovups_ymm_ymmm256, EVEX_Vmovups_zmm_k1z_zmmm512), to, addend);
        }
        put!(self, self.either(VEX_Vfmadd231ps_ymm_ymm_ymmm256, EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er), to, a, b);
        Ok(())
    }

    fn select(&mut self, to: Register, comparison: i32, args: &[Register]) -> Written {
        use Code::*;
        let &[a, b, then, otherwise] = args else { unreachable!("a selection has four arguments") };
        let mask = if self.is_wide() { Register::K2 } else { AVX2_MASKS[1] };
        let compare = self.either(VEX_Vcmpps_ymm_ymm_ymmm256_imm8, EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae);
        self.put(Instruction::with4(compare, mask, a, b, comparison)?)?;
        if self.is_wide() {
            self.put_masked(Instruction::with3(EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32, to, otherwise, then)?, mask)
        } else {
            self.put(Instruction::with4(VEX_Vblendvps_ymm_ymm_ymmm256_ymm, to, otherwise, then, mask)?)
        }
    }
}
