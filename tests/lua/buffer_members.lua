-- The fields and methods of the buffers that recipes use (docs/porting.md).
local h = nerv.include('helpers.lua')
local M, rejects = nerv.MMatrixFloat, h.rejects

--- Utterances of those lengths, whose frames count up from 0.
local function reader(lengths)
    local at, frame = 0, -1
    return { get_data = function()
        at = at + 1
        if not lengths[at] then return nil end
        local x = M(lengths[at], 1)
        x:generate(function()
            frame = frame + 1
            return frame
        end)
        return { x = x }
    end }
end

local function frames(Class, conf)
    conf = conf or {}
    conf.buffer_size, conf.readers = 4, { { reader = reader({ 3, 3, 2 }), data = { x = 1 } } }
    return Class({ batch_size = 2, mmat_type = M, cumat_type = h.Cu }, conf)
end

local function drain(buffer)
    local all = {}
    for batch in buffer.get_data, buffer do check.flat(batch.x or batch.data.x[1], all) end
    return all
end

local function backwards(n)
    local order = nerv.MMatrixInt(1, n)
    order:generate(function(_, j) return n - 1 - j end)
    return order
end

for _, name in ipairs({ 'nerv.SGDBuffer', 'nerv.FrmBuffer' }) do
    local Buffer = nerv.get_type(name)
    check.group(name, function()
        local buffer = frames(Buffer, { randomize = true })
        check.list('head and tail at first', { buffer.head, buffer.tail }, '0 0')
        local batch = buffer:get_data()
        check.list('after a mini-batch', { buffer.head, buffer.tail, buffer.rand_map:ncol() }, '2 4 4')
        check.list('rand_map is the order', check.flat(batch.x or batch.data.x[1]),
            buffer.rand_map[0][0] .. ' ' .. buffer.rand_map[0][1])
        buffer.rand_map[0][2], buffer.rand_map[0][3] = 1, 1
        check.list('and can be written', { unpack(drain(buffer), 1, 2) }, '1 1')

        buffer = frames(Buffer)
        buffer:get_data()
        buffer.head = 0
        check.list('head can be set back', drain(buffer), '0 1 2 3 4 5 6 7')
        buffer = frames(Buffer, { randomize = true })
        buffer:saturate()
        buffer.rand_map[0][0] = 9
        rejects('a frame that is not there', function() buffer:get_data() end, 'rand_map', '9')

        buffer = frames(Buffer, { randomize = true })
        buffer.perm_gen = backwards
        check.list('perm_gen', drain(buffer), '3 2 1 0 7 6 5 4')
        local perm_gen = nerv.MMatrixInt.perm_gen
        nerv.MMatrixInt.perm_gen = backwards
        check.list("the matrix class's perm_gen", drain(frames(Buffer, { randomize = true })), '3 2 1 0 7 6 5 4')
        nerv.MMatrixInt.perm_gen = perm_gen

        local Halving, results = nerv.class('nerv.HalvingBuffer', name), {}
        function Halving:saturate()
            results[#results + 1] = tostring(Buffer.saturate(self))
            self.tail = self.tail / 2
            return self.tail > 0
        end
        check.list('saturate', drain(frames(Halving)), '0 1 4 5')
        check.list('its results', results, 'true true false')
    end)
end

check.group('the pool', function()
    local buffer = frames(nerv.SGDBuffer)
    buffer:get_data()
    local entry = buffer.readers[1]
    local buff = entry.buffs.x
    check.list('data, leftover, width and tail',
        check.flat(buff.leftover, check.flat(buff.data, { buff.width, entry.tail })), '1 4 0 1 2 3 4 5')
    check.equal('has_leftover', entry.has_leftover, true)
    buff.data[2][0] = 20
    check.list('data can be written', drain(buffer), '20 3 4 5 6 7')

    local Own = nerv.class('nerv.OwnBuffer', 'nerv.SGDBuffer')
    function Own:saturate()
        local utterance = self.readers[1].reader:get_data()
        if not utterance then return false end
        self.readers[1].buffs.x.data:copy_from(utterance.x, 0, 2)
        self.head, self.tail, self.rand_map = 0, 2, backwards(2)
        return true
    end
    check.list('a saturate that fills it', drain(frames(Own, { randomize = true })), '1 0 4 3 7 6')

    buffer = frames(nerv.SGDBuffer)
    buffer:saturate()
    buffer.readers[1].has_leftover = buffer.readers[1].has_leftover and nil
    buffer.readers[1].buffs.x.leftover = nil
    rejects('dropping what was left over', function() buffer:saturate() end, 'leftover')
    buffer = frames(nerv.SGDBuffer)
    buffer:saturate()
    buffer.readers[1].reader = reader({ 1 })
    rejects('another reader', function() buffer:saturate() end, 'readers[1]')
end)

check.group('SeqBuffer', function()
    local function sequences(Class)
        return Class({ batch_size = 2, chunk_size = 2 }, { readers = { reader({ 3, 1, 1 }) } })
    end
    local function cells(buffer)
        local all = {}
        for batch in buffer.get_data, buffer do
            for _, m in ipairs(batch.data.x) do check.flat(m, all) end
            table.extend(all, { batch.tag or '|', unpack(batch.new_seq) })
        end
        return all
    end
    local Own, rows = nerv.class('nerv.OwnSequences', 'nerv.SeqBuffer'), {}
    function Own:saturate(row)
        rows[#rows + 1] = row
        return nerv.SeqBuffer.saturate(self, row)
    end
    check.list('an override of saturate', cells(sequences(Own)), table.concat(cells(sequences(nerv.SeqBuffer)), ' '))
    check.list('is asked for each row', rows, '1 2 1 2 1 2')
    function Own:new_mini_batch()
        local batch, padding = nerv.SeqBuffer.new_mini_batch(self), M(2, 1)
        padding:fill(-1)
        batch.tag, batch.data.x = 'tag', { padding, padding }
        return batch
    end
    check.list('new_mini_batch', cells(sequences(Own)), '0 3 1 -1 tag 1 2 2 4 -1 -1 tag 2')
    function Own.saturate() return true end
    rejects('a saturate that gives nothing', function() sequences(Own):get_data() end, 'saturate')
end)

check.done()
