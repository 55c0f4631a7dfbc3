-- The two implementations of a host's queue. This file is prepended to exchange.lua.

local function to_set(values)
  local set = {}
  for _, value in ipairs(values) do set[value] = true end
  return set
end

-- First in, first out, unless an entry is pushed to the front.
local fifo_queue = {}

function fifo_queue.push(key, entries, front)
  if not front then return redis.call('RPUSH', key, unpack(entries)) end
  for n = #entries, 1, -1 do redis.call('LPUSH', key, entries[n]) end
end

function fifo_queue.pop(key, count) return redis.call('LPOP', key, count) or {} end

function fifo_queue.remove(key, entry)
  return redis.call('LPOS', key, entry, 'MAXLEN', 512) and redis.call('LREM', key, 1, entry)
end

-- Returns how many of `entries` were in the queue. One pass is faster than an LREM for each.
function fifo_queue.remove_all(key, entries)
  local is_removed, queued = to_set(entries), redis.call('LRANGE', key, 0, -1)
  redis.call('DEL', key)
  for _, entry in ipairs(queued) do
    if not is_removed[entry] then redis.call('RPUSH', key, entry) end
  end
  return #queued - redis.call('LLEN', key)
end

function fifo_queue.get_size(key) return redis.call('LLEN', key) end

-- For entries that start with `@PRIORITY:ORDER`: highest priority first, then in text order.
local priority_queue = {}

function priority_queue.push(key, entries)
  for _, entry in ipairs(entries) do
    redis.call('ZADD', key, -tonumber(string.match(entry, '^@(-?%d+)')), entry)
  end
end

function priority_queue.pop(key, count)
  local popped, entries = redis.call('ZPOPMIN', key, count), {}
  for n = 1, #popped, 2 do table.insert(entries, popped[n]) end
  return entries
end

function priority_queue.remove(key, entry) return redis.call('ZREM', key, entry) == 1 end

function priority_queue.remove_all(key, entries)
  local count = 0
  for _, entry in ipairs(entries) do count = count + redis.call('ZREM', key, entry) end
  return count
end

function priority_queue.get_size(key) return redis.call('ZCARD', key) end
