-- The small language model of Zaremba, Sutskever and Vinyals (2014), as TensorFlow's tutorial trains it.
-- nerv train small.lua TRAIN.txt VALID.txt [TEST.txt]
-- trainer.lua explains the settings.
gconf = {
    vocab_size = 10000, min_count = 1, width = 200, depth = 2, dropout = 0, samples = 0,
    batch_size = 20, chunk_size = 20, by_sentence = false,
    -- nerv divides the gradient by batch_size, before clip_norm too, so the loss is summed over steps as theirs is.
    lrate = 1, steady_epochs = 4, decay = 2, max_iter = 13, clip_norm = 5, momentum = 0, wcost = 0,
    param_random = function() return 0.1 * (2 * math.random() - 1) end,
}
nerv.include('trainer.lua')
