-- A script in the style of 2016 that drives a Trainer config.
--
-- It prints the share of frames that are wrong. With the digits' folder in $D (see ../digits/common.lua):
--   nerv stats --frm-ext 5 ark:$D/train.ark transform.nerv
--   nerv trainer.lua --dir trainer trainer_config.lua $D
--   nerv trainer.lua --dir more --resume-from trainer/iter_11.meta --max-iter 12 trainer_config.lua $D
local experiment = nerv.include('experiment.lua')
experiment.begin({
    lrate = 0.8, momentum = 0.9, wcost = 1e-6, batch_size = 256, chunk_size = 1, buffer_size = 81920,
    cur_iter = 1, max_iter = 20, hfactor = 0.5,
    cumat_tname = 'nerv.CuMatrixFloat', mmat_tname = 'nerv.MMatrixFloat', trainer_tname = 'nerv.Trainer',
})

local trainer = nerv.get_type(gconf.trainer_tname)(gconf)
trainer:training_preprocess()
gconf.best_cv = trainer:process('validate', false)
nerv.info('at the start: validate %.3f', gconf.best_cv)
experiment.loop(function()
    local trained, validated = trainer:process('train', true), trainer:process('validate', false)
    nerv.info('epoch %d: lrate %g, train %.3f, validate %.3f', gconf.cur_iter, gconf.lrate, trained, validated)
    trainer:save_params(trained, validated)
end)
nerv.info('at the end: test %.3f', trainer:process('test', false))
trainer:training_afterprocess()
