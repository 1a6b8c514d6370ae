//! Finds what must run step by step: the cycles of the graph, operation by operation, and the layers written in Lua.
//!
//! Input projections and weight gradients lie on no cycle, so they leave the loop with no pass of their own.

use anyhow::{Result, bail};

use super::flow::Flow;
use crate::graph::{Graph, Op, Pass, Value};

pub struct Loops {
    /// The loop of each node.
    pub of: Vec<Option<usize>>,
    /// For each loop, whether it runs from the last step to the first.
    pub backwards: Vec<bool>,
}

/// In the plain order, each operation outside the cycles is a loop too, unless it works across time.
pub fn find(graph: &Graph, flow: &Flow, optimize: bool, names: &[String]) -> Result<Loops> {
    let mut loops = Loops { of: vec![None; graph.nodes.len()], backwards: Vec::new() };
    // Forward loops come first, so that an error speaks of the shifts as the recipe wrote them.
    for mut members in graph.components(flow.order.iter().copied()) {
        members.sort();
        let (op, Some(pass)) = (&graph[members[0]].op, flow.pass[members[0].0]) else { continue };
        let computes = !(op.is_uniform() || op.is_given() || op.is_free() || matches!(op, Op::Gradient(..)));
        if members.len() > 1 || matches!(op, Op::Call { .. }) || computes && !op.needs_all_steps() && !optimize {
            members.iter().for_each(|member| loops.of[member.0] = Some(loops.backwards.len()));
            loops.backwards.push(direction(graph, &members, names)?.unwrap_or(pass == Pass::Backward));
        }
    }
    Ok(loops)
}

/// Whether the delays read later steps, if there are any.
pub fn direction(graph: &Graph, members: &[Value], names: &[String]) -> Result<Option<bool>> {
    let find = |sign: isize| {
        members.iter().find_map(|&member| match &graph[member].op {
            Op::Delay { shift, edge, .. } if shift.signum() == sign => Some((edge, &names[graph[member].layer])),
            _ => None,
        })
    };
    match (find(1), find(-1)) {
        (Some((earlier, first)), Some((later, second))) => {
            bail!(
                "a loop has shifts of both signs: layer {first} reads an earlier step through {earlier}, and layer {second} a later one through {later}"
            )
        }
        (None, None) => Ok(None),
        (_, later) => Ok(Some(later.is_some())),
    }
}
