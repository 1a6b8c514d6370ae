//! PyTorch's files under the commands (docs/pytorch.md). `tests/lua` has the checks of the numbers.

use crate::common::{in_project, metrics};
use crate::project::Project;

fn with_files() -> Project {
    let project = Project::empty();
    for name in ["zipped.pt", "legacy.bin", "gru.safetensors"] {
        std::fs::copy(in_project("tests/files/pytorch").join(name), project.path(name)).unwrap();
    }
    project.write("config.lua", CONFIG);
    project
}

const CONFIG: &str = "
gconf = { lrate = 0.01, batch_size = 2, form = true }
local Model = nerv.define('Model', function(g, x)
    g:minimize('energy', g:rowsum(g:bgru('rnn', 2, x, { layers = 2, pytorch = gconf.form }) ^ 2))
end)
function nerv.Trainer:get_network()
    local model = Model('model', gconf, { dim_in = { 3 }, pr = self.param_repo })
    nerv.import_torch(model, 'gru.safetensors')
    return model
end
function nerv.Trainer:get_readers()
    local left = 8
    local function get_data()
        local x = nerv.MMatrixFloat(4, 3)
        x:fill(1)
        left = left - 1
        return left >= 0 and { x = x } or nil
    end
    return { { reader = { get_data = get_data }, data = { x = 3 } } }
end";

#[test]
fn a_config_that_imports_its_start_keeps_what_it_has_trained() {
    let project = with_files();
    project.succeed("nerv train --dir run --max-iter 1 config.lua");
    project.succeed("nerv train --resume run --max-iter 2");
    let results = metrics(&project.path("run"), "validate");
    assert!(results[2] < results[1] && results[1] < results[0], "{results:?}");
    project.succeed("rm gru.safetensors");
    let found: f64 = project.succeed("nerv eval run").rsplit(' ').next().unwrap().trim().parse().unwrap();
    assert!((found - results[2]).abs() < 1e-5, "{found} is not the last of {results:?}");
    project.fail(
        1,
        "nerv train --dir other --form false --initialized-param run/best.nerv config.lua",
        &["pytorch = true"],
    );
}

#[test]
fn every_command_says_what_to_do_with_a_pickle() {
    let project = with_files();
    for command in [
        "inspect FILE",
        "convert FILE out.nerv",
        "eval FILE",
        "transcribe FILE in.wav",
        "eval --model FILE config.lua",
        "forward FILE ark:in.ark ark:out.ark",
        "train --dir run --initialized-param FILE config.lua",
    ] {
        for name in ["zipped.pt", "legacy.bin"] {
            project.fail(
                1,
                &format!("nerv {}", command.replace("FILE", name)),
                &[name, "safetensors.torch.save_model"],
            );
        }
    }
}
