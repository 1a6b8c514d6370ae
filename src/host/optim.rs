//! Binds the update rule. A source of gradients is a network's plan, a direct call, or one outer product.

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use mlua::{Table, UserDataRef, Value};

use super::Module;
use super::args::{Args, mismatch};
use super::network::LuaPlan;
use super::userdata::LuaMatrix;
use crate::device::{Matrix, Shape};
use crate::optim::{self, Backward, Gradient, Input, Rates, Rule, SharedGradient, State, Target, Term, TermKind};

struct LuaGradient {
    shared: SharedGradient,
    value: LuaMatrix,
}

pub fn register(module: &Module) -> Result<()> {
    module.add("expect_like", |args| like(&args.get(0)?, args.value(1), &args.get::<String>(2)?).map(drop))?;
    module.add("outer_product", |args| {
        let (value, id) = (args.get::<LuaMatrix>(0)?, args.get::<String>(3)?);
        let [err, input] = [(1, "err"), (2, "input")].map(|(k, name)| args.matrix(k, name)?.expect(value.kind, name));
        let (err, input) = (err?, input?);
        let fits = err.nrow() == input.nrow() && Shape(input.ncol(), err.ncol()) == value.matrix.shape();
        ensure!(
            fits,
            "an input of {} and an error of {} do not fit the parameter {id} of {}",
            input.shape(),
            err.shape(),
            value.matrix.shape()
        );
        let term = Term { kind: TermKind::Outer { input, err }, diagonal: false };
        Ok(args.lua.create_any_userdata(Backward::of_call(vec![vec![term]]))?)
    })?;
    module.add("new_gradient", |args| {
        let value: LuaMatrix = args.get(0)?;
        let shared = Rc::new(RefCell::new(Gradient::new(value.matrix.clone())));
        Ok(args.lua.create_any_userdata(LuaGradient { shared, value })?)
    })?;
    module.add("bind", |args| {
        let mut own = args.object_mut::<LuaGradient>(0)?;
        own.value = args.get(1)?;
        own.shared.borrow_mut().bind(own.value.matrix.clone(), args.get::<Option<LuaMatrix>>(2)?.map(|m| m.matrix));
        Ok(())
    })?;
    for (name, get) in [("store", Gradient::store as fn(&mut _) -> _), ("take_correction", Gradient::take_correction)] {
        module.add(name, move |args| {
            let own = args.object::<LuaGradient>(0)?;
            Ok(own.value.kind.wrap(get(&mut own.shared.borrow_mut())?))
        })?;
    }
    let gradient = |args: &Args| args.object::<LuaGradient>(0).map(|own| own.shared.clone());
    module.add("discard", move |args| gradient(args)?.borrow_mut().discard())?;
    module.add("forget_rows", move |args| gradient(args).map(|gradient| gradient.borrow_mut().forget_rows()))?;
    module.add("set_applied", move |args| {
        args.get(1).and_then(|flag| gradient(args).map(|g| g.borrow_mut().set_applied(flag)))
    })?;
    module.add("state", move |args| {
        Ok(match gradient(args)?.borrow().state() {
            State::None => "none",
            State::Deferred(..) => "deferred",
            State::Stored => "stored",
            State::Applied => "applied",
        })
    })?;
    module.add("hand_out", |args| {
        let read = |table: Table| Ok((gradient_in(&table)?.shared.clone(), slots(table.raw_get("slots")?)));
        source(args)?.hand_out(args.get::<Vec<Table>>(1)?.into_iter().map(read).collect::<Result<_>>()?)
    })?;
    module.add("add_to", |args| source(args)?.add_to(&[(args.get::<LuaMatrix>(1)?.matrix, slots(args.get(2)?))]))?;
    module.add("apply", |args| {
        let (source, most_norm) = (source(args)?, args.get::<Option<f64>>(2)?);
        let read = |table: Table| {
            target(&table, &source, most_norm.is_some())
                .with_context(|| format!("the parameter {}", id_in(&table).unwrap_or_default()))
        };
        let targets = args.get::<Vec<Table>>(1)?.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        source.apply(&targets, most_norm, alarm(args)?.as_ref())
    })?;
    // For an override: copies of (err, input) if the slot's one term is their product, and otherwise nothing.
    module.add("factors", |args| {
        let (slot, kind) = (args.get::<usize>(1)? - 1, args.get::<LuaMatrix>(2)?.kind);
        let terms = source(args)?.terms(&[slot]);
        let (err, input) = match &terms[..] {
            [Term { kind: TermKind::Outer { input, err }, .. }] => (err, input.duplicate()?),
            [Term { kind: TermKind::Windows { windows, images, err }, .. }] => (err, windows.written_out(images)?),
            _ => return Ok((None, None)),
        };
        Ok((Some(kind.wrap(err.duplicate()?)), Some(kind.wrap(input))))
    })?;
    module.add("clip", |args| {
        let gradients: Vec<_> = args.get::<Vec<LuaMatrix>>(0)?.into_iter().map(|m| m.matrix).collect();
        optim::clip(&gradients, args.get(1)?)
    })?;
    // Frees the matrices that a direct call's gradients hold, without waiting for the collector.
    module.add("release", |args| Ok(args.get::<mlua::AnyUserData>(0)?.destroy()?))
}

/// Argument 0, which may be nil.
fn source(args: &Args) -> Result<Rc<Backward>> {
    Ok(match args.value(0) {
        Value::Nil => Rc::default(),
        Value::UserData(source) if source.is::<LuaPlan>() => args.object::<LuaPlan>(0)?.plan.gradients(),
        _ => args.object::<Rc<Backward>>(0)?.clone(),
    })
}

/// Of argument 0, if that is a plan.
fn alarm(args: &Args) -> Result<Option<Matrix>> {
    let is_plan = matches!(args.value(0), Value::UserData(source) if source.is::<LuaPlan>());
    Ok(if is_plan { args.object::<LuaPlan>(0)?.plan.alarm() } else { None })
}

fn id_in(target: &Table) -> mlua::Result<String> {
    target.raw_get::<Table>("param")?.get::<Value>("id")?.to_string()
}

fn gradient_in(table: &Table) -> Result<UserDataRef<LuaGradient>> {
    Ok(table.raw_get("gradient")?)
}

fn like(model: &LuaMatrix, value: &Value, name: &str) -> Result<Matrix> {
    let fits = |m: &LuaMatrix| m.kind == model.kind && m.matrix.shape() == model.matrix.shape();
    let found = LuaMatrix::of(value).filter(fits).map(|m| m.matrix);
    found.ok_or_else(|| mismatch(name, &format!("a {}", model.describe()), value))
}

/// Lua counts them from 1.
fn slots(numbers: Vec<usize>) -> Vec<usize> {
    numbers.into_iter().map(|slot| slot - 1).collect()
}

/// Reads what `updates.target` in lua/params/updates.lua wrote.
fn target(table: &Table, source: &Rc<Backward>, clips: bool) -> Result<Target> {
    let LuaGradient { shared, value } = &*gradient_in(table)?;
    value.kind.expect_real()?;
    let number = |key: &str| table.raw_get::<f64>(key);
    let matrix = |key: &str, name: &str| match table.raw_get(key)? {
        Value::Nil => Ok(None),
        other => like(value, &other, name).map(Some),
    };
    let mut rates =
        Rates { lrate: number("lrate")?, wcost: number("wcost")?, divisor: number("divisor")?, ..Rates::default() };
    let rule = if let Some(momentum) = table.raw_get("momentum")? {
        rates.momentum = momentum;
        matrix("correction", "its correction")?.map(|correction| Rule::Sgd { correction })
    } else {
        (rates.betas, rates.epsilon) = ([number("beta1")?, number("beta2")?], number("epsilon")?);
        let moment = |key| like(value, &table.raw_get(key)?, key);
        Some(Rule::AdamW { moments: [moment("first_moment")?, moment("second_moment")?], steps: number("steps")? })
    };
    let input = match (table.raw_get("is_lookup")?, table.raw_get("slots")?) {
        (_, Some(numbers)) => Input::Terms(slots(numbers)),
        (is_lookup, None) => matrix("given", "the gradient")?.map_or(Input::Pending { is_lookup }, Input::Given),
    };
    let had_no_rule = rule.is_none();
    let target = Gradient::target(shared, (source, clips), input, rule, rates, table.raw_get("diagonal")?)?;
    if let (true, Rule::Sgd { correction }) = (had_no_rule, &target.rule) {
        table.raw_get::<Table>("param")?.raw_set("correction", value.kind.wrap(correction.clone()))?;
    }
    Ok(target)
}
