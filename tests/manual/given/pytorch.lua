nerv.export_torch(nerv.define('nerv.SavedTagger', function(g, words)
    return g:linear('head', 5, g:bgru('rnn', 16, g:embed('words', 100, 8, words), { layers = 2, pytorch = true }))
end)('saved', {}, { dim_in = { 1 } }), 'tagger.safetensors')
