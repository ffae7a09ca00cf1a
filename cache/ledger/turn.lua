-- Adds an entry that begins a turn, however many entries the caller has yet to read, unless the last of those begins
-- another's. Returns 1 if it did.
local stream = KEYS[1]
local epoch, known, payload = unpack(ARGV)

local last = redis.call('XREVRANGE', stream, '+', '-', 'COUNT', 1)[1]
if not last or last[2][2] ~= epoch then
  return 0
end
local number = tonumber(string.match(last[1], '^%d+'))
if number < tonumber(known) or (number > tonumber(known) and last[2][5] == 'turn') then
  return 0
end
redis.call('XADD', stream, string.format('%d-0', number + 1), 'epoch', epoch, 'entry', payload, 'turn', 1)
return 1
