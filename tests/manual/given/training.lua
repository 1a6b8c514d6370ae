-- What docs/training.md takes as given: a table for each data set.
for _, dataset in ipairs({ 'train', 'validate', 'test' }) do
    nerv.write_csv(dataset .. '.csv', { { 'height', 'kind' }, { 0.3, 'cat' }, { 0.6, 'dog' } })
end
