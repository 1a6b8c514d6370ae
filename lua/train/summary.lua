-- `nerv train --summary`: builds a config's model as training would, and describes it (docs/own-layers.md).
local console, model, new_learner = require('train.console'), require('train.model'), require('train.learners')
local recipes, stepper, summary = require('train.recipe'), require('controls.stepper'), require('debugging.summary')

---@param options {record: table}
return function(options)
    console.start()
    local recipe = recipes.load(options.record.config, { given = options.record.settings })
    local built = new_learner(recipe, model.import(recipe.gconf.initialized_param, recipe.gconf)).model
    local text = summary.text(built.top, stepper.check(built))
    if require('dist').rank() == 0 then io.stdout:write(text, '\n') end
end
