-- Scores sentences with GPT-2, each between two end-of-text marks.
-- nerv score.lua FOLDER|RUN [FILE]    Without a file, it reads standard input.
-- For each line it prints the natural log of its probability, a tab, and the line.
-- The line is trimmed, no space is added, and `<|endoftext|>` in it is plain text. The closing mark is scored, so a
-- blank line has a score too. A line that does not fit the model's positions is scored in windows, with a warning.
if #arg < 1 or #arg > 2 then error('usage: nerv score.lua FOLDER|RUN [FILE]', 0) end

local layer, tokenizer, context = nerv.include('open.lua')(arg[1], { 1, 1 })
for score, line in nerv.score_lines(layer, tokenizer, arg[2] or '-', { context = context }) do
    io.write(('%.4f\t'):format(score), line, '\n')
end
