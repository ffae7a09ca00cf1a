-- Adds entry `id` of `epoch` to the stream, only if the stream ends as the caller believes.
-- With no `last_id`, it replaces the stream of `last_epoch`. Returns 1 if the entry stands, however it got there.
local stream = KEYS[1]
local last_epoch, last_id, epoch, id, payload, keep_from = unpack(ARGV)

local last = redis.call('XREVRANGE', stream, '+', '-', 'COUNT', 1)[1]
if (last and last[2][2] or '') == last_epoch then
  if last_id == '' then
    redis.call('DEL', stream)
  end
  if last_id == '' or (last and last[1] == last_id) then
    redis.call('XADD', stream, 'MINID', keep_from, id, 'epoch', epoch, 'entry', payload)
    return 1
  end
end

local entry = redis.call('XRANGE', stream, id, id)[1]
return (entry and entry[2][2] == epoch and entry[2][4] == payload) and 1 or 0
