-- The medium language model of Zaremba, Sutskever and Vinyals (2014), which has dropout.
-- nerv train medium.lua TRAIN.txt VALID.txt [TEST.txt]
-- trainer.lua explains the settings. On Penn Treebank, TensorFlow's tutorial reports a test perplexity of 82.07.
gconf = {
    vocab_size = 10000, min_count = 1, width = 650, depth = 2, dropout = 0.5, samples = 0,
    batch_size = 20, chunk_size = 35, by_sentence = false,
    lrate = 1, steady_epochs = 6, decay = 1.2, max_iter = 39, clip_norm = 5, momentum = 0, wcost = 0,
    param_random = function() return 0.05 * (2 * math.random() - 1) end,
}
nerv.include('trainer.lua')
