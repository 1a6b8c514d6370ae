-- nerv.edit_counts: the errors of one hypothesis, as `nerv wer` counts them (docs/decoding.md).
local nerv, errors, native = require('nerv'), require('basics.errors'), require('native.scoring')

local OPTIONS = { characters = true, ignore_case = true }

---@param reference string|(string|integer)[]
---@param hypothesis string|(string|integer)[]
---@param conf? {characters?: boolean, ignore_case?: boolean}
---@return integer insertions, integer deletions, integer substitutions, integer length of the reference
function nerv.edit_counts(reference, hypothesis, conf)
    conf = errors.expect_options(conf, OPTIONS, 'nerv.edit_counts')
    return native.edit_counts(reference, hypothesis, conf.characters, conf.ignore_case)
end
