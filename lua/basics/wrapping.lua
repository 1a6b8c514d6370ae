-- Breaks text into lines that fit a terminal. Widths are in bytes, which are never fewer than columns.
local WIDTH = 100

--- Where the first line of `text` ends. A separator near the start would leave that line nearly empty.
local function end_of_line(text, separators)
    for _, separator in ipairs(separators) do
        local after = text:sub(1, WIDTH + 1):match('^.*' .. separator .. '()')
        if after and after > WIDTH / 3 then return after - 2 end
    end
    -- The bytes of one character stay together.
    return (text:sub(1, WIDTH + 1):match('^' .. ('.'):rep(WIDTH - 3) .. '.*()[^\128-\191]') or WIDTH + 1) - 1
end

---@param text string of one line
---@param indent string for the lines after the first
---@param separators string[] patterns that end in a space, with the best place for a break first
---@return string
return function(text, indent, separators)
    local lines = {}
    while #text > WIDTH do
        local last = end_of_line(text, separators)
        lines[#lines + 1], text = text:sub(1, last), indent .. text:sub(last + 1):gsub('^ ', '')
    end
    lines[#lines + 1] = text
    return table.concat(lines, '\n')
end
