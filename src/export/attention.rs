//! Attention as its formula reads, on the scores of all pairs of a query and a key.

use super::nodes::{END, Id, STEPS, WIDTH};
use super::state::State;
use super::translator::Translator;
use crate::device::Attention;
use crate::graph::Value;

impl Translator<'_> {
    pub fn attention(&mut self, value: Value, options: Attention) -> Id {
        let (graph, out) = (self.graph, self.out);
        let operands @ [queries, keys, _] = [0, 1, 2].map(|k| graph[value].args[k]);
        let [on_queries, on_keys] = [queries, keys].map(|operand| graph[operand].domain);
        let [q, k, v] = [(0, on_queries), (1, on_keys), (2, on_keys)].map(|(k, on)| self.full_on(operands[k], on));
        let (k, v, first_key) = match self.clocks.is_streamed(on_keys) {
            true => {
                let [(k, first), (v, _)] = [(1, k), (2, v)].map(|(arg, x)| self.with_earlier(value, arg, x, options));
                (k, v, Some(first))
            }
            false => (k, v, None),
        };
        let by_head = |x: Id, operand: Value, axes: &[i64]| {
            let shape = [0, 0, options.heads as i64, (graph.width(operand) / options.heads) as i64];
            out.transpose(out.reshape(x, &shape), axes)
        };
        // This is rows x heads x queries x keys.
        let products = out.op("MatMul", &[by_head(q, queries, &[0, 2, 1, 3]), by_head(k, keys, &[0, 2, 3, 1])]);
        let scores = out.op("Mul", &[products, out.number(options.scale)]);
        let shares = if options.before.min(options.after) == Attention::UNLIMITED {
            out.along("Softmax", WIDTH, &[scores])
        } else {
            let kept = out.range(out.size(k, STEPS));
            let key_places = first_key.map_or(kept, |first| out.op("Add", &[kept, first]));
            let ahead = out.op("Sub", &[key_places, out.at_axis("Unsqueeze", self.clocks.places(on_queries), 1)]);
            let not_early = out.op("GreaterOrEqual", &[ahead, out.ints(&[-(options.before as i64)])]);
            let is_seen = out.op("And", &[not_early, out.op("LessOrEqual", &[ahead, out.int(options.after)])]);
            let seen = out.op("Where", &[is_seen, scores, out.number(f64::NEG_INFINITY)]);
            let shares = out.along("Softmax", WIDTH, &[seen]);
            // On another clock a query may see no key. Its softmax is then NaN, and its result must be 0.
            if on_queries == on_keys { shares } else { out.op("Where", &[is_seen, shares, out.number(0.0)]) }
        };
        let mixed = out.op("MatMul", &[shares, by_head(v, operands[2], &[0, 2, 1, 3])]);
        out.reshape(out.transpose(mixed, &[0, 2, 1, 3]), &[0, 0, graph.width(value) as i64])
    }

    /// Puts those of earlier calls before `x`, which is the keys (`arg` 1) or the values (2) of an attention. Also
    /// gives the place of the first one in the sequence. What no later query can see is not handed on.
    fn with_earlier(&mut self, attention: Value, arg: usize, x: Id, options: Attention) -> (Id, Id) {
        let (graph, out, clocks) = (self.graph, self.out, &self.clocks);
        let [on_queries, on_keys] = [0, 1].map(|k| graph[graph[attention].args[k]].domain);
        let name = format!("{}.{}", self.network.layer_of(attention), if arg == 1 { "keys" } else { "values" });
        let mut state = State { name, kind: out.real, steps: None, width: graph.width(graph[attention].args[arg]) };
        let kept = state.declare(out);
        let all = out.along("Concat", STEPS, &[kept, x]);
        let first = out.op("Sub", &[clocks.earlier(on_keys), out.size(kept, STEPS)]);
        let next = if options.before == Attention::UNLIMITED {
            all
        } else {
            let next_query = out.op("Add", &[clocks.earlier(on_queries), clocks.steps(on_queries)]);
            let unseen = out.op("Sub", &[out.op("Sub", &[next_query, out.int(options.before)]), first]);
            out.op("Slice", &[all, out.op("Max", &[unseen, out.int(0)]), out.ints(&[END]), out.ints(&[STEPS])])
        };
        self.states.hand_on(state, next);
        (all, first)
    }
}
